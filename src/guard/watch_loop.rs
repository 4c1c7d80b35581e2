//! Watches every workspace while a gateway runs.

use std::time::{Duration, Instant};

use aegis_common::error::Result;
use aegis_common::problem::ActiveWarnings;

use super::obstacles::find_prompt_filter_conflicts;
use super::settings::GuardSettings;
use super::watcher::WorkspaceWatcher;
use super::workspace::Workspace;
use crate::app::App;
use crate::host::agents;
use crate::review::actor::Actor;
use crate::watch::compute_rescan_interval;

const MIN_RESCAN_INTERVAL: Duration = Duration::from_secs(60);
/// The rescan interval is at least this many times the duration of the previous scan.
const RESCAN_INTERVAL_FACTOR: u32 = 20_000;
/// The host may still be writing the initial files of a workspace that changed this recently.
const MIN_WORKSPACE_AGE: Duration = Duration::from_secs(2);

/// Runs until `watcher` is stopped. Each failure is reported once, and none ends the loop.
pub fn run_watch_loop(app: &App, mut watcher: WorkspaceWatcher) {
    let (warn, mut warnings) = (&*app.warn, ActiveWarnings::default());
    let settings =
        warnings.run_operation_or_warn("the guard's settings", warn, || GuardSettings::load(app)).unwrap_or_default();
    find_prompt_filter_conflicts(app).unwrap_or_default().iter().for_each(|conflict| warn(conflict.to_string()));
    let (mut deadline, mut changed_ids) = (Instant::now(), Vec::new());
    loop {
        let start_time = Instant::now();
        let is_full_scan = changed_ids.is_empty() && settings.enabled;
        if is_full_scan {
            watcher.watch_new_workspaces(app);
        }
        let is_baseline_deferred = is_full_scan
            && warnings.run_operation_or_warn("the first baseline", warn, || create_agent_baselines(app))
                == Some(false);
        for workspace in
            Workspace::list_all(app).iter().filter(|workspace| is_full_scan || changed_ids.contains(&workspace.id))
        {
            let watch_error = watcher.update_watches(workspace).into_iter().next();
            let warning = watch_error.map(|reason| format!("{reason}; changes are found each period instead"));
            warnings.update_warning("watching", warning).into_iter().for_each(warn);
            warnings.run_operation_or_warn(&workspace.id, warn, || {
                workspace.check(settings.auto_restore, &Actor::gateway())
            });
        }
        if changed_ids.is_empty() {
            // A scan that is slow because the machine is busy does not lengthen the interval of a small policy.
            let scan_duration = if watcher.file_count() < 200 { Duration::ZERO } else { start_time.elapsed() };
            deadline = Instant::now()
                + if is_baseline_deferred {
                    MIN_WORKSPACE_AGE
                } else {
                    compute_rescan_interval(scan_duration, RESCAN_INTERVAL_FACTOR, MIN_RESCAN_INTERVAL)
                };
        }
        let Some(ids) = watcher.wait_for_changes(deadline) else { return };
        changed_ids = ids;
    }
}

/// Baselines the agents' workspaces that have content. Returns false if one was deferred.
fn create_agent_baselines(app: &App) -> Result<bool> {
    let mut results = Vec::new();
    for agent in agents::list_agents(&app.settings)? {
        if ["AGENTS.md", "SOUL.md"].iter().any(|file| agent.workspace.join(file).exists()) {
            let mtime = agent.workspace.metadata().and_then(|metadata| metadata.modified());
            let age = mtime.ok().and_then(|mtime| mtime.elapsed().ok());
            results.push(Workspace::for_agent(app, &agent.workspace).and_then(|workspace| match age {
                Some(age) if age < MIN_WORKSPACE_AGE => Ok(workspace.baselines_path().exists()),
                _ => workspace.ensure_agent_baseline(&agent.workspace, &Actor::gateway()).map(|()| true),
            }));
        }
    }
    results.into_iter().try_fold(true, |is_complete, result| Ok(is_complete & result?))
}
