//! The guard's chat alerts. No message contains file content.

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::text::{format_count, to_code_span};

use super::finding::{Finding, FindingStatus};
use super::policy::Mode;
use super::workspace::Workspace;
use crate::alerts::outbox;
use crate::review::digest_prefix::DigestPrefix;
use crate::review::store::Revision;

/// One check raises an alert for each of this many files, and one more for all the rest.
const MAX_ALERTS: usize = 10;

/// Queues alerts for changes that the transaction is about to commit. A retry after a crash produces the same
/// deduplication keys.
pub fn queue_change_alerts(
    workspace: &Workspace,
    revision: Revision,
    findings: impl IntoIterator<Item = Finding>,
) -> Result<()> {
    let (mut listed_findings, mut finding_count) = (Vec::<Finding>::new(), 0usize);
    for finding in findings {
        listed_findings.push(finding);
        listed_findings.sort_by_key(|finding| finding.mode != Mode::Restore);
        listed_findings.truncate(MAX_ALERTS);
        finding_count += 1;
    }
    if listed_findings.is_empty() {
        return Ok(());
    }
    let (app, label) = (workspace.app, workspace.find_label());
    for finding in &listed_findings {
        let key = format!("guard {} {} {:?} {:?}", revision.id(), finding.key, finding.digest, finding.error);
        outbox::queue_alert(app, &key, &format!("AEGIS: {}", describe_finding(&label, finding)))?;
    }
    if let Some(omitted_count) = finding_count.checked_sub(MAX_ALERTS).filter(|&omitted_count| omitted_count > 0) {
        let count_text = format_count(omitted_count as u64, "more file", "more files");
        let text = format!("AEGIS: {count_text} of {} changed. See `/aegis status`.", to_code_span(&label));
        outbox::queue_alert(app, &format!("guard {} {count_text}", revision.id()), &text)?;
    }
    Ok(())
}

pub fn queue_restore_failure_alerts(workspace: &Workspace, failures: &[Finding]) -> Result<()> {
    for finding in failures.iter().take(MAX_ALERTS) {
        let (file_label, error) =
            (format_file_label(&workspace.find_label(), finding), finding.error.as_deref().unwrap_or_default());
        let text = format!("AEGIS: {file_label} could not be restored: {}", to_code_span(error));
        outbox::queue_alert(workspace.app, &format!("guard unrestored {file_label} {:?}", finding.at), &text)?;
    }
    Ok(())
}

pub fn queue_first_run_alert(workspace: &Workspace, finding: &Finding) -> Result<()> {
    if finding.mode == Mode::Restore {
        let file_label = format_file_label(&workspace.find_label(), finding);
        let text =
            format!("AEGIS: {file_label} was written in the agent's first conversation, and is its baseline now.");
        outbox::queue_alert(workspace.app, &format!("guard first run {file_label} {:?}", finding.digest), &text)?;
    }
    Ok(())
}

/// Returns false if this alert was already queued.
pub fn queue_corruption_alert(workspace: &Workspace, finding: &Finding) -> Result<bool> {
    let (revision, reason) =
        (workspace.open_manifest_store().read_revision()?, finding.error.as_deref().unwrap_or_default());
    let text = format!(
        "AEGIS: the guard's state for {} is lost, and the agent runs without its guarded instructions: {reason}",
        to_code_span(&workspace.find_label())
    );
    outbox::queue_alert(workspace.app, &format!("guard lost {} {revision:?}", workspace.id), &text)
}

pub fn queue_import_alert(workspace: &Workspace, warnings: &[String]) -> Result<()> {
    let lines: Vec<_> = warnings.iter().map(|warning| to_code_span(warning)).collect();
    let text = format!("AEGIS: took over soul-guardian's state, with warnings:\n{}", lines.join("\n"));
    if warnings.is_empty() { Ok(()) } else { outbox::queue_alert(workspace.app, &text, &text).map(drop) }
}

/// A finding in Markdown, with the commands that decide it.
pub fn describe_finding(label: &str, finding: &Finding) -> String {
    let mut lines = vec![format!("{} {}.", format_file_label(label, finding), finding.format_summary())];
    lines.extend(finding.error.as_deref().map(to_code_span));
    lines.extend(finding.cause.as_ref().map(|cause| format!("Cause: {}.", to_code_span(cause))));
    let format_action = |caption: &str, subcommand: &str, digest| {
        format!("{caption}: {}", format_chat_command(subcommand, label, finding, digest))
    };
    if finding.digest.is_some() {
        lines.extend([format_action("Review", "diff", None), format_action("Approve", "approve", finding.digest)]);
    }
    if finding.restore_command.is_some() && finding.status != FindingStatus::Restored {
        lines.push(format_action(
            "Undo",
            "restore",
            finding.previous.filter(|_| finding.mode == Mode::Alert && !finding.is_policy()),
        ));
    }
    lines.join("\n")
}

/// An `/aegis` command about one file, ready to copy.
pub fn format_chat_command(subcommand: &str, label: &str, finding: &Finding, digest: Option<Digest>) -> String {
    let digest = digest.map(|digest| format!(" {}", DigestPrefix::from_digest(digest))).unwrap_or_default();
    to_code_span(&format!("/aegis {subcommand} {label}:{}{digest}", get_short_name(finding)))
}

fn format_file_label(label: &str, finding: &Finding) -> String {
    format!("{} of {}", to_code_span(get_short_name(finding)), to_code_span(label))
}

fn get_short_name(finding: &Finding) -> &str {
    if finding.is_policy() { "policy.json" } else { &finding.path }
}
