//! Verifies the log while a gateway runs, queues alerts for it and its witnesses, and queues the daily checkpoint.

use std::sync::Arc;
use std::time::Duration;

use aegis_common::error::Result;
use aegis_common::problem::ActiveWarnings;
use aegis_common::text::to_code_span;
use aegis_common::time;
use serde_json::json;

use super::periodic::PeriodicTask;
use super::witness::read_witness_statuses;
use crate::alerts::outbox;
use crate::alerts::outbox::AlertSettings;
use crate::app::App;
use crate::history::incremental_verify::IncrementalVerifier;

const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// A shorter outage of a witness causes no alert.
const WITNESS_ALERT_DELAY: Duration = Duration::from_secs(3600);

pub fn start_log_monitor(app: Arc<App>, verifier: Arc<IncrementalVerifier>) -> Result<PeriodicTask> {
    let (mut verified_state, mut warnings) = (None, ActiveWarnings::default());
    PeriodicTask::spawn("aegis-monitor", move || {
        let paths = [app.log_path.active_path().to_owned(), app.log_path.get_checkpoint_path()];
        let files =
            paths.map(|path| path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok());
        let current_state = Some((files, jiff::ZonedDateTime::now().date()));
        let log_existed = verified_state.is_some_and(|(files, _): ([Option<_>; 2], _)| files[0].is_some());
        if current_state != verified_state && (log_existed || app.has_log()) {
            verified_state = warnings
                .run_operation_or_warn("the log", &*app.warn, || verify_log_and_alert(&app, &verifier))
                .and(current_state);
        }
        warnings.run_operation_or_warn("the witnesses", &*app.warn, || check_witnesses(&app));
        // A new log's first checkpoint is sent sooner.
        if verified_state.is_some() { CHECK_INTERVAL } else { CHECK_INTERVAL / 4 }
    })
}

/// Queues an alert if verification fails, and otherwise the daily checkpoint.
fn verify_log_and_alert(app: &App, verifier: &IncrementalVerifier) -> Result<()> {
    let checkpoint = app.read_checkpoint();
    let failure = match verifier.verify(app, None, |verdict, _| verdict) {
        Ok(verdict) => verdict.and_then(|verdict| verdict.failure).map(|failure| (failure.index, failure.message)),
        Err(error) => Some((0, error.to_string())),
    };
    if let Some((index, message)) = failure {
        let warning = format_log_failure(&message);
        if outbox::queue_alert(app, &format!("log broken {index} {warning}"), &format!("AEGIS: {warning}."))? {
            (app.warn)(warning);
        }
        return Ok(());
    }
    let settings = AlertSettings::load(app)?;
    if let Some(checkpoint) = checkpoint?.filter(|_| settings.is_checkpoint_enabled()) {
        // `key` includes the log and the recipient, so a change to either sends a checkpoint immediately.
        let (today, path) = (jiff::ZonedDateTime::now().date(), app.log_path.active_path());
        let key = format!("checkpoint {today} {path:?} {} {}", checkpoint.origin, json!(settings));
        let text = format!(
            "AEGIS: daily checkpoint. The log verifies. Keep this message: saved to a file, it lets `aegis verify \
             --checkpoint` prove that nothing before it was rewritten.\n```\n{}```",
            String::from(checkpoint)
        );
        outbox::queue_alert(app, &key, &text)?;
    }
    Ok(())
}

/// The chat message for a log whose verification failed with `message`.
pub fn format_log_failure(message: &str) -> String {
    format!("the signed log does not verify: {}; run `aegis verify` on that machine", to_code_span(message))
}

/// Queues an alert for a witness that conflicts with the log, or has been failing for `WITNESS_ALERT_DELAY`.
fn check_witnesses(app: &App) -> Result<()> {
    let cutoff = time::format_timestamp(jiff::Timestamp::now() - WITNESS_ALERT_DELAY);
    for witness in read_witness_statuses(app)? {
        let problem = witness.problem.filter(|problem| problem.conflict || problem.since < cutoff);
        let Some(problem) = problem else { continue };
        let state = if problem.conflict { "remembers another history than the log's" } else { "is not cosigning" };
        let subject = format!("AEGIS: the witness {} {state}", to_code_span(&witness.name));
        let text = format!("{subject}: {}\nRun `aegis status` on that machine.", to_code_span(&problem.message));
        outbox::queue_alert(app, &format!("{subject} {}", problem.since), &text)?;
    }
    Ok(())
}
