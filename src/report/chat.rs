//! The reply to `/aegis status`, in Markdown.

use aegis_common::error::Result;
use aegis_common::text::{format_count, to_code_span};

use super::status::{Status, build_status};
use crate::app::App;
use crate::guard::alert_messages::describe_finding;
use crate::history::activity::Activity;
use crate::history::incremental_verify::IncrementalVerifier;
use crate::maintenance::log_monitor::format_log_failure;
use crate::skills::overview::SkillsOverview;
use crate::skills::render::audit::format_summary;

const MAX_LISTED_ITEMS: usize = 10;

/// An error from verifying the log becomes a warning, so that it does not hide the pending changes.
pub fn build_status_reply(app: &App, verifier: &IncrementalVerifier) -> Result<String> {
    let (verdict, failure) = match verifier.verify(app, None, |verdict, _| verdict) {
        Ok(verdict) => {
            let failure = verdict.as_ref().and_then(|verdict| Some(verdict.failure.as_ref()?.message.clone()));
            (verdict, failure)
        }
        Err(error) => (None, Some(error.to_string())),
    };
    Ok(format_status(&build_status(app, verdict, &Activity::default(), false)?, failure))
}

fn format_status(status: &Status, log_failure: Option<String>) -> String {
    let warnings = status.list_warnings().into_iter().map(|warning| to_code_span(&warning));
    let warnings = log_failure.as_deref().map(format_log_failure).into_iter().chain(warnings);
    let mut paragraphs: Vec<_> = warnings.map(|warning| format!("Warning: {warning}.")).collect();
    for workspace in &status.guard.workspaces {
        let files = format_count(workspace.guarded as u64, "guarded file", "guarded files");
        let state = match workspace.pending.len() {
            0 => "all as approved".into(),
            pending_count => format!("{pending_count} to decide"),
        };
        paragraphs.push(format!("{}: {files}, {state}.", to_code_span(&workspace.label)));
        paragraphs.extend(
            workspace
                .pending
                .iter()
                .take(MAX_LISTED_ITEMS)
                .map(|review| describe_finding(&workspace.label, &review.finding)),
        );
    }
    paragraphs.extend(status.guard.workspaces.is_empty().then(|| "No workspace has a baseline yet.".into()));
    paragraphs.extend(status.skills.problems.is_empty().then(|| format_skills(&status.skills)));
    paragraphs.extend(
        status.alerts.channel.is_none().then(|| "No alert channel is set: set alerts.channel and alerts.to.".into()),
    );
    let undelivered_count = Some(status.alerts.undelivered.len() as u64).filter(|&count| count > 0);
    paragraphs.extend(
        undelivered_count.map(|count| format!("{} undelivered.", format_count(count, "alert is", "alerts are"))),
    );
    paragraphs.join("\n\n")
}

fn format_skills(overview: &SkillsOverview) -> String {
    if overview.updated_at.is_none() {
        return "No skills have been scanned yet.".into();
    }
    let risky_skills = overview.list_urgent_skills().take(MAX_LISTED_ITEMS);
    let lines: String =
        risky_skills.map(|skill| format!("\n{}: {} risk", to_code_span(&skill.key), skill.level)).collect();
    format!("{}. See `/aegis skills`.{lines}", format_summary(overview))
}
