//! Changes to guarded files, each with its diff and the call that made it.

use aegis_log::EntryKind;
use maud::{Markup, html};

use super::markup::{
    find_agent_index, format_line, format_local_time, format_name, render_command, render_omitted_count,
    take_items_within_limit,
};
use super::runs::CallLinks;
use crate::guard::overview::{ChangeReview, WorkspaceOverview};
use crate::report::assemble::{Report, ReportedChange};

const MAX_CHANGES_BYTES: usize = 300_000;
const MAX_RESTORED_ITEMS_BYTES: usize = 50_000;
const MAX_DIFF_LINES: usize = 80;

pub fn render_section(report: &Report, links: &CallLinks) -> Markup {
    let workspaces = report.status.guard.workspaces.iter();
    let restored_items = workspaces
        .flat_map(|workspace| workspace.restored.iter().map(|review| render_decision(workspace, review, links)));
    let changes = take_items_within_limit(
        report.changes.iter().map(|change| render_change(report, change, links)),
        MAX_CHANGES_BYTES,
    );
    html! {
        section #files {
            h2 { "File changes" }
            @for item in take_items_within_limit(restored_items, MAX_RESTORED_ITEMS_BYTES) { (item) }
            @if changes.is_empty() { p.empty { "No guarded file has changed." } }
            @for item in &changes { (item) }
            (render_omitted_count(report.change_count - changes.len() as u64, "older change", "older changes", "aegis log --kind drift"))
        }
    }
}

pub fn render_decision(
    workspace: &WorkspaceOverview,
    ChangeReview { finding, diff, .. }: &ChangeReview,
    links: &CallLinks,
) -> Markup {
    html! {
        article.caution {
            h3 { code { (format_line(&finding.path)) } " " (finding.format_summary()) " " span.tag { (format_name(&workspace.label)) } }
            @if let Some(error) = &finding.error { p { (format_line(error)) } }
            @if let Some(cause) = &finding.cause { p { "Cause: " (format_line(cause)) "." (links.render_links(&finding.calls)) } }
            @if let Some(diff) = diff { (render_diff(diff)) }
            @if let Some(command) = &finding.approve_command { (render_command("Approve", command)) }
            @if let Some(command) = &finding.restore_command { (render_command("Put back", command)) }
        }
    }
}

fn render_change(report: &Report, ReportedChange { entry, diff, calls }: &ReportedChange, links: &CallLinks) -> Markup {
    let get_text = |field| entry.get_text(field).unwrap_or_default();
    let is_drift = entry.kind() == Some(EntryKind::Drift);
    let description = match (entry.kind(), &*get_text("status")) {
        (Some(EntryKind::Drift), "missing") => "was deleted",
        (Some(EntryKind::Drift), "new") => "appeared",
        (Some(EntryKind::Drift), "unusable") => "cannot be read",
        (Some(EntryKind::Drift), _) => "changed",
        (Some(EntryKind::Revert), _) => "is as approved again",
        (Some(EntryKind::Restore), _) => "was restored",
        _ => "was approved",
    };
    let agent = entry.get_text("cause_agent").map(|agent| find_agent_index(report, &agent));
    html! {
        details.normal[!is_drift] data-agent=[agent] {
            summary {
                time { (format_local_time(report, &entry.ts(), "%b %-d %H:%M")) }
                b { (format_name(&get_text("path"))) }
                span { (description) }
                @if let Some((added_count, removed_count)) = entry.get_u64("added").zip(entry.get_u64("removed")) {
                    span.tag { "+" (added_count) " −" (removed_count) }
                }
            }
            p {
                "Entry " (entry.seq) ". "
                @match &*get_text("cause") {
                    "call" => { "Made by " (format_name(&get_text("cause_agent"))) " with " code { (format_name(&get_text("cause_tool"))) } "." },
                    "several" => "Several calls were running.",
                    "none" => "No call was running.",
                    _ if is_drift => "The cause is not known.",
                    _ => { "By " (format_name(&get_text("actor"))) ". " (format_line(&get_text("note"))) },
                }
                (links.render_links(calls))
            }
            @if let Some(diff) = diff { (render_diff(diff)) }
        }
    }
}

fn render_diff(diff: &str) -> Markup {
    let mut lines = diff.lines().skip_while(|line| line.starts_with("--- ") || line.starts_with("+++ "));
    html! {
        pre.diff {
            @for line in lines.by_ref().take(MAX_DIFF_LINES) {
                @let escaped_line = format_line(&line.replace('\t', "    ")).into_owned();
                @match line.as_bytes().first() {
                    Some(b'+') => ins { (escaped_line) },
                    Some(b'-') => del { (escaped_line) },
                    _ => span { (escaped_line) },
                }
            }
        }
        (render_omitted_count(lines.count() as u64, "more line", "more lines", "aegis guard diff"))
    }
}
