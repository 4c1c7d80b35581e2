//! Watches the directories that contain guarded files, and maps events to workspaces.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aegis_common::fs::get_parent;

use super::check::FIRST_RUN_FILE;
use super::manifest::{POLICY_KEY, TrackedFile};
use super::policy;
use super::policy::{Mode, Policy};
use super::workspace::{BINDING_FILE_NAME, Workspace, WorkspaceState, get_guard_directory};
use crate::app::App;
use crate::watch::{WatchTarget, Watcher, WatcherHandle};

/// The id of the watch set for new workspaces.
const NEW_WORKSPACES_ID: &str = "";

#[derive(Default)]
pub struct WorkspaceWatcher {
    watcher: Watcher,
    watch_sets: Vec<WatchSet>,
}

/// The watched paths of one workspace.
struct WatchSet {
    id: String,
    workspace: PathBuf,
    /// Individual files: `path` targets, tracked files, symlink targets and the guard's state files.
    files: BTreeSet<PathBuf>,
    roots: Vec<WatchTarget>,
    policy: Option<Policy>,
}

impl WorkspaceWatcher {
    pub fn handle(&self) -> WatcherHandle {
        self.watcher.handle()
    }

    pub fn file_count(&self) -> usize {
        self.watch_sets.iter().map(|watch_set| watch_set.files.len()).sum()
    }

    /// Watches the paths that the workspace's policy covers, and returns an error message for each failure. Call it
    /// before each check, so that no change is missed between the two.
    pub fn update_watches(&mut self, workspace: &Workspace) -> Vec<String> {
        self.replace_watch_set(WatchSet::new(workspace))
    }

    /// Triggers a full scan whenever any process initializes a workspace.
    pub fn watch_new_workspaces(&mut self, app: &App) {
        let root = get_guard_directory(app);
        let entries = std::fs::read_dir(&root).into_iter().flatten().flatten();
        let files = entries.map(|entry| entry.path().join(BINDING_FILE_NAME)).collect();
        let roots = vec![WatchTarget { path: root.clone(), is_recursive: false }];
        self.replace_watch_set(WatchSet { id: NEW_WORKSPACES_ID.into(), workspace: root, files, roots, policy: None });
    }

    fn replace_watch_set(&mut self, watch_set: WatchSet) -> Vec<String> {
        self.watch_sets.retain(|other| other.id != watch_set.id);
        self.watch_sets.push(watch_set);
        let parents: HashSet<_> =
            self.watch_sets.iter().flat_map(|watch_set| &watch_set.files).map(|file| get_parent(file)).collect();
        let parents = parents.into_iter().map(|path| WatchTarget { path: path.into(), is_recursive: false });
        self.watcher.set_targets(parents.chain(self.watch_sets.iter().flat_map(|watch_set| watch_set.roots.clone())))
    }

    /// Blocks until a guarded path may have changed, and returns the ids of the workspaces to check. An empty list
    /// means all: `deadline` has passed or a rescan was requested. `None` means that the watcher was stopped.
    pub fn wait_for_changes(&mut self, deadline: Instant) -> Option<Vec<String>> {
        let is_relevant = |path: &Path| self.watch_sets.iter().any(|watch_set| watch_set.is_affected_by(path));
        let paths = self.watcher.wait_for_changes(deadline, Duration::ZERO, is_relevant)?;
        let affected_sets =
            self.watch_sets.iter().filter(|watch_set| paths.iter().any(|path| watch_set.is_affected_by(path)));
        let ids: Vec<_> = affected_sets.map(|watch_set| watch_set.id.clone()).collect();
        Some(if ids.iter().any(|id| id == NEW_WORKSPACES_ID) { Vec::new() } else { ids })
    }
}

impl WatchSet {
    fn new(workspace: &Workspace) -> Self {
        let paths = &workspace.paths;
        let files =
            [paths.resolve_key(POLICY_KEY), paths.resolve_key(FIRST_RUN_FILE), workspace.baselines_path()].into();
        let mut watch_set = Self {
            id: workspace.id.clone(),
            workspace: paths.workspace.clone(),
            files,
            roots: Vec::new(),
            policy: None,
        };
        // The check that follows reports state that cannot be loaded.
        let Ok(WorkspaceState::Verified(loaded_manifest)) = workspace.load() else { return watch_set };
        let keys = loaded_manifest.policy.paths().chain(loaded_manifest.manifest.files.keys().map(String::as_str));
        watch_set.files.extend(
            keys.filter(|key| loaded_manifest.policy.find_guarding_target(key).is_some())
                .map(|key| paths.resolve_key(key)),
        );
        let links = loaded_manifest
            .manifest
            .files
            .values()
            .flat_map(TrackedFile::last_observed_version)
            .filter_map(|version| version.link.as_ref());
        watch_set.files.extend(links.map(PathBuf::from));
        let roots = loaded_manifest.policy.list_search_roots(|target| target.mode != Mode::Ignore).into_iter();
        watch_set
            .roots
            .extend(roots.map(|root| WatchTarget { path: paths.resolve_key(root.key), is_recursive: root.depth > 1 }));
        watch_set.policy = Some(loaded_manifest.policy);
        watch_set
    }

    /// A directory is relevant if it contains, or may later contain, a guarded file.
    fn is_affected_by(&self, path: &Path) -> bool {
        let affects_root = |root: &WatchTarget| {
            root.path.starts_with(path) || (root.is_recursive && path.starts_with(&root.path) && path.is_dir())
        };
        self.files.range(path.to_owned()..).next().is_some_and(|file| file.starts_with(path))
            || self.roots.iter().any(affects_root)
            || (self.id == NEW_WORKSPACES_ID && get_parent(path) == self.workspace)
            || self
                .policy
                .as_ref()
                .is_some_and(|policy| policy.find_guarding_target(&policy::to_key(&self.workspace, path)).is_some())
    }
}
