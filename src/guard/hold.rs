//! Keeps unapproved text out of the prompt. It compares the text that the host has read, not the file on disk, so a
//! concurrent write cannot bypass the check.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::{fs, time};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;

use super::check::FIRST_RUN_FILE;
use super::file_reader::FileReader;
use super::manifest::{DriftState, FirstRun};
use super::policy::Mode;
use super::settings::GuardSettings;
use super::transaction::ManifestTransaction;
use super::workspace::{LoadedManifest, Workspace, WorkspaceState};
use crate::app::App;
use crate::host::agents;
use crate::host::settings::expand_home;
use crate::review::actor::Actor;

/// The host reads no larger file into a prompt.
const MAX_PROMPT_BYTES: u64 = 2 << 20;
/// Each sandboxed conversation may have its own source directory. Eviction only costs the next turn a full check.
const MAX_CACHED_DIRECTORIES: usize = 256;
const MAX_FIRST_RUN_DURATION: SignedDuration = SignedDuration::from_hours(24);
const PENDING_APPROVAL_NOTICE: &str =
    "[AEGIS: a change to this file awaits the owner's approval. Only approved text is shown here.]";
const UNAVAILABLE_NOTICE: &str =
    "[AEGIS: this file is withheld, because its approved text cannot be checked. Tell the owner.]";

pub struct Turn {
    /// The agent's workspace.
    pub workspace: PathBuf,
    /// The directory that the files were read from: the workspace, a sandbox's copy of it, or a project.
    pub source_directory: PathBuf,
    pub session: String,
    pub files: Vec<PromptFile>,
}

#[derive(Serialize)]
pub struct PromptFile {
    pub path: String,
    /// `None` for a file that is missing.
    pub content: Option<String>,
}

/// Caches the approved texts, so that a clean turn costs one `stat` and a comparison.
#[derive(Default)]
pub struct PromptFilter {
    cache: Mutex<HashMap<PathBuf, CachedPrompt>>,
}

struct CachedPrompt {
    /// Every commit updates this file's mtime.
    baselines_path: PathBuf,
    baselines_version: Option<(SystemTime, u64)>,
    /// Keyed by the path relative to the workspace.
    expected: HashMap<PathBuf, ExpectedContent>,
}

#[derive(Clone)]
enum ExpectedContent {
    Any,
    Text(Option<String>),
    /// The approved text is lost.
    Unavailable,
}

impl ExpectedContent {
    fn matches(&self, file: &PromptFile) -> bool {
        match self {
            Self::Any => true,
            Self::Text(approved_content) => *approved_content == file.content,
            Self::Unavailable => false,
        }
    }
}

impl Turn {
    fn get_relative_path<'a>(&self, file: &'a PromptFile) -> &'a Path {
        Path::new(&file.path).strip_prefix(&self.source_directory).unwrap_or(Path::new(&file.path))
    }
}

impl PromptFilter {
    /// True if the cache shows that no file needs replacing. Otherwise call [`Self::filter_files`].
    pub fn is_clean(&self, turn: &Turn) -> bool {
        let cache = self.cache.lock();
        cache.get(&turn.source_directory).is_some_and(|cached_prompt| {
            let is_expected = |file| {
                cached_prompt.expected.get(turn.get_relative_path(file)).is_some_and(|expected| expected.matches(file))
            };
            turn.files.iter().all(is_expected)
                && cached_prompt.baselines_version.is_some()
                && cached_prompt.baselines_version == read_mtime_and_size(&cached_prompt.baselines_path)
        })
    }

    /// The files to give the model in place of the host's.
    pub fn filter_files(&self, app: &App, turn: &Turn) -> Result<Vec<PromptFile>> {
        let (directory, actor) = (fs::canonicalize_existing_prefix(&turn.source_directory), Actor::gateway());
        let is_agent_workspace = turn.source_directory == turn.workspace
            || directory == fs::canonicalize_existing_prefix(&turn.workspace)
            || is_sandbox(app, &directory);
        // A project that the agent works in is guarded only if someone baselined it.
        let workspace = if is_agent_workspace {
            Workspace::for_agent(app, &turn.workspace)?
        } else {
            Workspace::from_real_path(app, directory)
        };
        // Errors in recording are only warnings: the turn is still compared with the signed state.
        let log_warning = |reason: &dyn Display| (app.warn)(format!("the guard needs attention: {reason}"));
        let warn_on_error = |result: Result<()>| result.unwrap_or_else(|error| log_warning(&error));
        if is_agent_workspace {
            warn_on_error(workspace.ensure_agent_baseline(&turn.workspace, &actor));
        }
        let mut baselines_version = read_mtime_and_size(&workspace.baselines_path());
        let mut state = workspace.load();
        if matches!(&state, Ok(WorkspaceState::Verified(loaded_manifest)) if loaded_manifest.manifest.first_run.is_some())
        {
            warn_on_error(workspace.with_transaction(&actor, |transaction| transaction.advance_first_run(turn)));
            (baselines_version, state) = (read_mtime_and_size(&workspace.baselines_path()), workspace.load());
        }
        let loaded_manifest = match state {
            Ok(WorkspaceState::Verified(loaded_manifest)) => loaded_manifest,
            Ok(WorkspaceState::Uninitialized) => return Ok(Vec::new()),
            Ok(WorkspaceState::Corrupt(reason)) => {
                log_warning(&reason);
                warn_on_error(workspace.check(false, &actor).map(drop));
                return self.filter_files_from_cache(&workspace, turn);
            }
            Err(error) => {
                log_warning(&error);
                return self.filter_files_from_cache(&workspace, turn);
            }
        };

        let (mut expected, mut replacements, mut is_recorded) = (HashMap::new(), Vec::new(), true);
        for file in &turn.files {
            let key = workspace.to_key(&turn.get_relative_path(file).to_string_lossy());
            let expected_content = workspace.get_expected_content(&loaded_manifest, &key, file);
            if !expected_content.matches(file) {
                let tracked_file = loaded_manifest.manifest.get_file(&key);
                let drift_state =
                    tracked_file.classify_drift(&FileReader::new().hash_file(&workspace.paths.resolve_key(&key)));
                is_recorded &= drift_state != DriftState::New;
                let is_pending = matches!(drift_state, DriftState::New | DriftState::Recorded);
                // The host refuses to read some symlinks, and the guard must not bypass that.
                let is_rejected_link = !is_pending
                    && tracked_file.baseline().is_some_and(|expected_content| expected_content.link.is_some());
                replacements.push(build_replacement(
                    file,
                    if is_rejected_link { &ExpectedContent::Text(None) } else { &expected_content },
                    is_pending,
                ));
            }
            expected.insert(turn.get_relative_path(file).to_owned(), expected_content);
        }
        if !is_recorded {
            warn_on_error(
                GuardSettings::load(app).and_then(|settings| workspace.check(settings.auto_restore, &actor)).map(drop),
            );
        }
        // While the first run is open, each turn must bypass the cache to detect its end.
        let is_cacheable = !matches!(loaded_manifest.manifest.first_run, Some(FirstRun::Open { .. }));
        self.update_cache(&workspace, turn, baselines_version.filter(|_| is_cacheable), expected);
        Ok(replacements)
    }

    fn update_cache(
        &self,
        workspace: &Workspace,
        turn: &Turn,
        baselines_version: Option<(SystemTime, u64)>,
        mut expected: HashMap<PathBuf, ExpectedContent>,
    ) {
        let mut cache = self.cache.lock();
        // A subagent's turn has fewer files than its parent's.
        if let Some(previous_prompt) = cache
            .remove(&turn.source_directory)
            .filter(|cached_prompt| baselines_version.is_some() && cached_prompt.baselines_version == baselines_version)
        {
            expected = previous_prompt.expected.into_iter().chain(expected).collect();
        }
        if cache.len() >= MAX_CACHED_DIRECTORIES {
            cache.clear();
        }
        cache.insert(
            turn.source_directory.clone(),
            CachedPrompt { baselines_path: workspace.baselines_path(), baselines_version, expected },
        );
    }

    /// Used when the signed state cannot be loaded: applies the cached texts, and the default policy to other files.
    fn filter_files_from_cache(&self, workspace: &Workspace, turn: &Turn) -> Result<Vec<PromptFile>> {
        let (policy, cache) = (workspace.load_default_policy()?, self.cache.lock());
        let filter_file = |file| {
            let path = turn.get_relative_path(file);
            let is_held =
                policy.find_target(&path.to_string_lossy()).is_some_and(|target| target.mode == Mode::Restore);
            let fallback = if is_held { &ExpectedContent::Unavailable } else { &ExpectedContent::Any };
            let expected = cache
                .get(&turn.source_directory)
                .and_then(|cached_prompt| cached_prompt.expected.get(path))
                .unwrap_or(fallback);
            (!expected.matches(file)).then(|| build_replacement(file, expected, true))
        };
        Ok(turn.files.iter().filter_map(filter_file).collect())
    }
}

fn build_replacement(file: &PromptFile, expected: &ExpectedContent, is_pending: bool) -> PromptFile {
    let content = match expected {
        ExpectedContent::Text(approved_content) if is_pending => Some(format!(
            "{}\n\n{PENDING_APPROVAL_NOTICE}\n",
            approved_content.as_deref().unwrap_or_default().trim_end()
        )),
        ExpectedContent::Text(approved_content) => approved_content.clone(),
        ExpectedContent::Any | ExpectedContent::Unavailable => Some(UNAVAILABLE_NOTICE.into()),
    };
    PromptFile { path: file.path.clone(), content }
}

/// Each agent may configure its own sandbox root.
fn is_sandbox(app: &App, directory: &Path) -> bool {
    let agents = agents::list_agent_configs(&app.settings).into_iter().map(|(_, entry)| entry);
    (agents.chain([&app.settings.host["agents"]["defaults"]]))
        .filter_map(|entry| expand_home(entry["sandbox"]["workspaceRoot"].as_str()?.trim()).ok())
        .chain([app.settings.state_dir.join("sandboxes")])
        .any(|root| root.canonicalize().is_ok_and(|root| directory.starts_with(root)))
}

fn read_mtime_and_size(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

impl Workspace<'_> {
    fn get_expected_content(&self, loaded_manifest: &LoadedManifest, key: &str, file: &PromptFile) -> ExpectedContent {
        if loaded_manifest.policy.find_target(key).is_none_or(|target| target.mode != Mode::Restore) {
            return ExpectedContent::Any;
        }
        let Some(approved_content) = loaded_manifest.manifest.get_file(key).baseline() else {
            return ExpectedContent::Text(None);
        };
        if file.content.as_ref().is_some_and(|content| Digest::hash(content) == approved_content.sha) {
            return ExpectedContent::Text(file.content.clone());
        }
        let snapshot = (approved_content.size <= MAX_PROMPT_BYTES)
            .then(|| self.open_object_store().read(approved_content.sha).ok())
            .flatten();
        snapshot.map_or(ExpectedContent::Unavailable, |bytes| {
            ExpectedContent::Text(Some(String::from_utf8_lossy(&bytes).into_owned()))
        })
    }
}

impl ManifestTransaction<'_> {
    /// Opens the first run for the first conversation whose prompt includes `BOOTSTRAP.md`. Closes it permanently at
    /// the first turn after that file is deleted, or after `MAX_FIRST_RUN_DURATION`.
    fn advance_first_run(&mut self, turn: &Turn) -> Result<()> {
        self.check(false)?;
        let has_first_run_file = turn
            .files
            .iter()
            .any(|file| turn.get_relative_path(file) == Path::new(FIRST_RUN_FILE) && file.content.is_some());
        match &self.manifest.first_run {
            Some(FirstRun::Awaited) if has_first_run_file && !turn.session.is_empty() => {
                let until = time::format_timestamp(Timestamp::now() + MAX_FIRST_RUN_DURATION);
                self.set_first_run(Some(FirstRun::Open { session: turn.session.clone(), until, ending: false }));
            }
            Some(FirstRun::Open { session, until, ending })
                if *ending || self.timestamp >= *until || (*session == turn.session && !has_first_run_file) =>
            {
                self.set_first_run(None);
            }
            _ => {}
        }
        Ok(())
    }
}
