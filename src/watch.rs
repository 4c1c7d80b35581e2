//! Waits for changes in directories. Events are hints: callers rescan after each, and on a timer as well.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

/// A burst ends after this long without an event, so that a file is not read between its truncation and its write.
const BURST_IDLE_TIMEOUT: Duration = Duration::from_millis(40);
const MAX_BURST_DURATION: Duration = Duration::from_millis(400);
const MAX_DEBOUNCE_TIME: Duration = Duration::from_secs(5);
const MAX_RESCAN_INTERVAL: Duration = Duration::from_secs(3600);
const QUEUE_CAPACITY: usize = 4096;

/// A directory to watch. One that does not exist yet is noticed when it appears.
#[derive(Clone, Debug)]
pub struct WatchTarget {
    pub path: PathBuf,
    pub is_recursive: bool,
}

#[derive(Debug, PartialEq)]
enum WakeReason {
    /// These paths may have changed.
    Changed(Vec<PathBuf>),
    /// Anything may have changed: events were lost, or [`WatcherHandle::request_rescan`] was called.
    Unknown,
    Timeout,
    Stopped,
}

pub struct Watcher {
    /// An error if the operating system could not create a watcher; timeouts still work.
    system_watcher: notify::Result<RecommendedWatcher>,
    active_watches: BTreeMap<PathBuf, bool>,
    events: Receiver<Vec<PathBuf>>,
    handle: WatcherHandle,
}

/// Wakes a [`Watcher`] from another thread.
#[derive(Clone)]
pub struct WatcherHandle {
    events: SyncSender<Vec<PathBuf>>,
    needs_rescan: Arc<AtomicBool>,
    is_stopped: Arc<AtomicBool>,
}

impl WatcherHandle {
    pub fn request_rescan(&self) {
        self.needs_rescan.store(true, Ordering::SeqCst);
        // A full queue wakes the watcher anyway.
        let _ = self.events.try_send(Vec::new());
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.request_rescan();
    }

    fn forward_event(&self, event: notify::Result<Event>) {
        let paths = event.ok().filter(|event| !event.need_rescan()).map(|event| event.paths);
        if paths.is_none_or(|paths| self.events.try_send(paths).is_err()) {
            self.request_rescan();
        }
    }
}

impl Default for Watcher {
    fn default() -> Self {
        let (sender, events) = sync_channel(QUEUE_CAPACITY);
        let handle = WatcherHandle { events: sender, needs_rescan: Arc::default(), is_stopped: Arc::default() };
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(EventKindMask::CORE);
        let forwarder = handle.clone();
        let system_watcher = RecommendedWatcher::new(move |event| forwarder.forward_event(event), config);
        Self { system_watcher, active_watches: BTreeMap::new(), events, handle }
    }
}

impl Watcher {
    pub fn handle(&self) -> WatcherHandle {
        self.handle.clone()
    }

    /// Replaces the watched directories with `targets`, and returns an error message for each failure. Call it before
    /// each scan: it costs one `stat` per unchanged target, and adds directories that were created or replaced.
    pub fn set_targets(&mut self, targets: impl IntoIterator<Item = WatchTarget>) -> Vec<String> {
        let system_watcher = match &mut self.system_watcher {
            Ok(system_watcher) => system_watcher,
            Err(error) => return vec![format!("cannot watch for changes: {error}")],
        };
        let mut requested_watches = BTreeMap::<PathBuf, bool>::new();
        for target in targets {
            if let Some(ancestor) = target.path.ancestors().find(|path| path.is_dir()) {
                *requested_watches.entry(ancestor.to_owned()).or_default() |=
                    target.is_recursive && ancestor == target.path;
            }
        }
        for (path, _) in
            self.active_watches.extract_if(.., |path, is_recursive| requested_watches.get(path) != Some(is_recursive))
        {
            // The watch of a deleted directory is already gone.
            let _ = system_watcher.unwatch(&path);
        }
        requested_watches.retain(|path, _| !self.active_watches.contains_key(path));
        let mut failures = Vec::new();
        for (path, is_recursive) in requested_watches {
            match system_watcher
                .watch(&path, if is_recursive { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive })
            {
                Ok(()) => drop(self.active_watches.insert(path, is_recursive)),
                Err(error) => failures.push(format!("cannot watch {}: {error}", path.display())),
            }
        }
        failures
    }

    /// Sleeps until relevant paths have changed and then stayed unchanged for `debounce_delay`, and returns them. No paths
    /// mean that everything is due: `deadline` has passed, or events were lost. `None` means that the watcher was stopped.
    pub fn wait_for_changes(
        &mut self,
        mut deadline: Instant,
        debounce_delay: Duration,
        is_relevant: impl Fn(&Path) -> bool,
    ) -> Option<Vec<PathBuf>> {
        let (mut changed_paths, mut debounce_end) = (Vec::new(), None);
        while let Some(timeout) = deadline.checked_duration_since(Instant::now()) {
            let mut paths = match self.wait_for_burst(timeout) {
                WakeReason::Changed(paths) => paths,
                WakeReason::Timeout => break,
                WakeReason::Unknown => return Some(Vec::new()),
                WakeReason::Stopped => return None,
            };
            paths.retain(|path| is_relevant(path));
            if !paths.is_empty() {
                changed_paths.extend(paths);
                deadline = (Instant::now() + debounce_delay)
                    .min(*debounce_end.get_or_insert(Instant::now() + MAX_DEBOUNCE_TIME));
            }
        }
        Some(changed_paths)
    }

    /// Sleeps until a burst of events has ended, or for `timeout`.
    fn wait_for_burst(&mut self, timeout: Duration) -> WakeReason {
        let mut paths = match self.events.recv_timeout(timeout) {
            Ok(paths) => paths,
            Err(RecvTimeoutError::Timeout) => return WakeReason::Timeout,
            Err(RecvTimeoutError::Disconnected) => return WakeReason::Stopped,
        };
        let start_time = Instant::now();
        while start_time.elapsed() < MAX_BURST_DURATION
            && let Ok(more_paths) = self.events.recv_timeout(BURST_IDLE_TIMEOUT)
        {
            paths.extend(more_paths);
        }
        paths.sort();
        paths.dedup();
        paths.iter().for_each(|path| self.remove_watch(path));
        if self.handle.is_stopped.load(Ordering::SeqCst) {
            WakeReason::Stopped
        } else if self.handle.needs_rescan.swap(false, Ordering::SeqCst) {
            WakeReason::Unknown
        } else {
            WakeReason::Changed(paths)
        }
    }

    /// An event that names a watched directory may mean that it was replaced, and its watch lost with it.
    fn remove_watch(&mut self, path: &Path) {
        if let (Some(_), Ok(system_watcher)) = (self.active_watches.remove(path), &mut self.system_watcher) {
            let _ = system_watcher.unwatch(path);
        }
    }
}

/// The time between full scans, which keeps their share of one core near 1 / `factor`.
pub fn compute_rescan_interval(scan_duration: Duration, factor: u32, min_interval: Duration) -> Duration {
    (scan_duration * factor).clamp(min_interval, MAX_RESCAN_INTERVAL)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn watches_a_directory_that_is_created_and_replaced() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().canonicalize().unwrap().join("notes");
        let targets = [WatchTarget { path: path.clone(), is_recursive: false }];
        let mut watcher = Watcher::default();
        for name in ["first", "second"] {
            assert!(watcher.set_targets(targets.clone()).is_empty());
            let _ = fs::remove_dir_all(&path);
            fs::create_dir(&path).unwrap();
            let contains_changed_path =
                |wake_reason| matches!(wake_reason, WakeReason::Changed(paths) if paths.contains(&path));
            assert!((0..3).any(|_| contains_changed_path(watcher.wait_for_burst(TIMEOUT))));
            assert!(watcher.set_targets(targets.clone()).is_empty());
            fs::write(path.join(name), "x").unwrap();
            assert!(
                matches!(watcher.wait_for_burst(TIMEOUT), WakeReason::Changed(paths) if paths.contains(&path.join(name)))
            );
        }
        watcher.handle().stop();
        assert_eq!(watcher.wait_for_burst(TIMEOUT), WakeReason::Stopped);
    }
}
