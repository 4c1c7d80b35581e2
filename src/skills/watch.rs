//! The gateway's watcher for every skill root.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aegis_common::error::{IoContext, Result, catch_panic};
use aegis_common::problem::ActiveWarnings;
use aegis_common::text::to_code_span;
use parking_lot::Mutex;

use super::root_config::RootHints;
use super::update::ScanResult;
use super::{ledger_store, root_config};
use crate::alerts::outbox;
use crate::app::App;
use crate::review::actor::Actor;
use crate::watch::{WatchTarget, Watcher, WatcherHandle, compute_rescan_interval};

/// The interval between full scans: its minimum, and its multiple of one scan's duration.
const MIN_RESCAN_INTERVAL: Duration = Duration::from_secs(600);
const RESCAN_INTERVAL_FACTOR: u32 = 30_000;
/// The interval while a scan fails or a directory cannot be watched.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// An install writes many files. It is reported as one change if no gap between writes exceeds this.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(300);

/// The thread stops when this is dropped.
pub struct SkillWatcher {
    handle: WatcherHandle,
    hints: Arc<Mutex<RootHints>>,
}

struct WatchLoop {
    app: Arc<App>,
    hints: Arc<Mutex<RootHints>>,
    watcher: Watcher,
    directories: BTreeSet<PathBuf>,
}

impl SkillWatcher {
    /// `host_entry_point` is the host's program, from which its bundled skills are located.
    pub fn start(app: Arc<App>, host_entry_point: PathBuf) -> Result<Self> {
        let (watcher, hints) = (Watcher::default(), Arc::<Mutex<RootHints>>::default());
        let skill_watcher = Self { handle: watcher.handle(), hints: hints.clone() };
        let run_loop = move || {
            let (bundled, host_directory) =
                (root_config::find_bundled_directory(&host_entry_point), std::env::current_dir().ok());
            hints.lock().bundled = bundled;
            hints.lock().host_directory = host_directory;
            WatchLoop { app, hints, watcher, directories: BTreeSet::new() }.run();
        };
        std::thread::Builder::new()
            .name("aegis-skills".into())
            .spawn(run_loop)
            .with_io_context("start", "the skill watcher")?;
        Ok(skill_watcher)
    }

    /// Adds the skills in a session's working directory `dir` to the scans.
    pub fn add_session_directory(&self, directory: PathBuf) {
        let sessions = &mut self.hints.lock().sessions;
        if !sessions.contains(&directory) {
            sessions.push(directory);
            self.handle.request_rescan();
        }
    }
}

impl Drop for SkillWatcher {
    fn drop(&mut self) {
        self.handle.stop();
    }
}

impl WatchLoop {
    fn run(mut self) {
        let (mut deadline, mut changed_paths) = (Instant::now(), Vec::new());
        let (mut warnings, mut has_failed) = (ActiveWarnings::default(), false);
        loop {
            let started_at = Instant::now();
            let path_filter =
                (!changed_paths.is_empty() && started_at < deadline && !has_failed).then_some(&changed_paths[..]);
            let targets = self.directories.iter().map(|path| WatchTarget { path: path.clone(), is_recursive: true });
            let watch_error = self.watcher.set_targets(targets).into_iter().next();
            let scan_result = catch_panic(|| self.scan(path_filter));
            let failure =
                scan_result.as_ref().err().map(|error| format!("skills cannot be scanned: {error}")).or(watch_error);
            has_failed = failure.is_some();
            if let Some(text) = warnings.update_warning("scan", failure) {
                // If the alert cannot be written either, only the warning is emitted.
                let _ = outbox::queue_alert(&self.app, &text, &format!("⚠️ Skills: {}", to_code_span(&text)));
                (self.app.warn)(text);
            }
            if path_filter.is_none() || has_failed {
                let interval =
                    compute_rescan_interval(started_at.elapsed(), RESCAN_INTERVAL_FACTOR, MIN_RESCAN_INTERVAL);
                deadline = Instant::now() + if has_failed { RETRY_INTERVAL } else { interval };
            }
            // A root that does not exist yet is watched through an ancestor, which has unrelated events too.
            let is_relevant = |path: &Path| {
                self.directories.iter().any(|directory| path.starts_with(directory) || directory.starts_with(path))
            };
            match scan_result {
                // A directory may change before its watch is registered, so new ones are scanned again.
                Ok(directories) if directories != self.directories => {
                    changed_paths = directories.symmetric_difference(&self.directories).cloned().collect();
                    self.directories = directories;
                }
                _ => match self.watcher.wait_for_changes(deadline, DEBOUNCE_DELAY, is_relevant) {
                    Some(paths) => changed_paths = paths,
                    None => return,
                },
            }
        }
    }

    /// Returns the directories to watch: the roots, and the targets of symlinked skills.
    fn scan(&self, changed_paths: Option<&[PathBuf]>) -> Result<BTreeSet<PathBuf>> {
        let (hints, actor) = (self.hints.lock().clone(), Actor::gateway());
        let ScanResult { roots, skill_directories, .. } =
            ledger_store::with_transaction(&self.app, &actor, |transaction| transaction.scan(&hints, changed_paths))?;
        let missing_roots = root_config::list_missing_workspaces(&self.app)?
            .flat_map(|directory| [directory.join("skills"), directory.join(".agents/skills")]);
        let mut directories: BTreeSet<_> = roots.into_iter().map(|root| root.path).chain(missing_roots).collect();
        for directory in
            skill_directories.values().map(|directory| aegis_common::fs::canonicalize_existing_prefix(directory))
        {
            if !directory.ancestors().any(|ancestor| directories.contains(ancestor)) {
                directories.insert(directory);
            }
        }
        Ok(directories)
    }
}
