//! The verdict at the top of the page, and the pending decisions.

use aegis_common::text::format_count;
use aegis_log::verify::Reason;
use maud::{Markup, html};

use super::markup::{format_line, render_command, render_omitted_count, take_items_within_limit};
use super::runs::CallLinks;
use super::{files, skills};
use crate::report::assemble::Report;
use crate::report::status::Status;

const MAX_DECISIONS_BYTES: usize = 300_000;

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Severity {
    Success,
    Neutral,
    Warning,
    Error,
}

struct Tile {
    title: &'static str,
    severity: Severity,
    state: String,
    detail: String,
}

impl Severity {
    fn css_class(self) -> &'static str {
        ["good", "unset", "caution", "bad"][self as usize]
    }

    /// Shows the severity without relying on colour.
    fn symbol(self) -> &'static str {
        ["✓", "–", "!", "✗"][self as usize]
    }
}

pub fn get_headline(status: &Status) -> &'static str {
    compute_verdict(status).1
}

fn compute_verdict(status: &Status) -> (Severity, &'static str) {
    match &status.log.verdict {
        Some(verdict) if !verdict.ok => (Severity::Error, "No. The log has been tampered with."),
        _ if status.not_signing.as_ref().is_some_and(|signing| signing.is_fault) => {
            (Severity::Error, "No. Calls are not being signed.")
        }
        _ if !status.ok => (Severity::Warning, "Not yet. Something needs your attention."),
        None => (Severity::Neutral, "Too early to say. Nothing has been recorded."),
        Some(_) if !status.guard.obstacles.is_empty() => {
            (Severity::Warning, "The log is whole, but changes are not held.")
        }
        Some(_) => (Severity::Success, "Yes. The log is whole, and nothing awaits you."),
    }
}

pub fn render_section(report: &Report) -> Markup {
    let status = &report.status;
    let (severity, headline) = compute_verdict(status);
    html! {
        p.answer.(severity.css_class()) { (headline) }
        ul.tiles {
            @for tile in [build_chain_tile(status), build_checkpoint_tile(status), build_witness_tile(status), build_guard_tile(status), build_skills_tile(status)] {
                li.(tile.severity.css_class()) {
                    h2 { (tile.title) }
                    p.state { span aria-hidden="true" { (tile.severity.symbol()) " " } (tile.state) }
                    p { (format_line(&tile.detail)) }
                }
            }
        }
        @for note in status.log.verdict.iter().flat_map(|verdict| &verdict.notes) { p.note { "Note: " (render_message(&note.message)) "." } }
    }
}

/// Renders the spans of `text` that are in backticks as code.
fn render_message(text: &str) -> Markup {
    html! { @for (index, part) in format_line(text).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn build_tile(title: &'static str, severity: Severity, state: impl Into<String>, detail: impl Into<String>) -> Tile {
    Tile { title, severity, state: state.into(), detail: detail.into() }
}

fn build_chain_tile(status: &Status) -> Tile {
    match status.log.verdict.as_ref().map(|verdict| (verdict.entries, &verdict.failure)) {
        None => build_tile("Chain", Severity::Neutral, "Empty", "The first tool call starts it"),
        Some((entries, None)) => {
            build_tile("Chain", Severity::Success, "Whole", format_count(entries, "entry verified", "entries verified"))
        }
        Some((_, Some(failure))) => build_tile(
            "Chain",
            Severity::Error,
            "Broken",
            format!("Entry {}: {}", failure.index, failure.reason.label()),
        ),
    }
}

fn build_checkpoint_tile(status: &Status) -> Tile {
    let failure =
        status.log.verdict.as_ref().and_then(|verdict| verdict.failure.as_ref()).map(|failure| failure.reason);
    match (failure, status.log.checkpoint) {
        (Some(reason @ (Reason::TailCut | Reason::CheckpointMissing | Reason::CheckpointForged)), _) => {
            build_tile("Checkpoint", Severity::Error, "Fails", reason.label())
        }
        (Some(_), _) => build_tile("Checkpoint", Severity::Neutral, "Not checked", "The chain fails first"),
        (None, Some(size)) => build_tile(
            "Checkpoint",
            Severity::Success,
            "Matches",
            format!("Covers {}", format_count(size, "entry", "entries")),
        ),
        (None, None) => build_tile("Checkpoint", Severity::Neutral, "None", "A cut tail would not show"),
    }
}

fn build_witness_tile(status: &Status) -> Tile {
    let problems = status.witnesses.iter().filter_map(|witness| Some((&witness.name, witness.problem.as_ref()?)));
    let cosigned = status.witnesses.iter().filter_map(|witness| witness.cosigned).max();
    match (problems.max_by_key(|(_, problem)| problem.conflict), cosigned) {
        (Some((name, problem)), _) if problem.conflict => build_tile("Witness", Severity::Error, "Disagrees", name),
        (Some((name, _)), _) => build_tile("Witness", Severity::Warning, "Failing", name),
        (None, Some(size)) => {
            build_tile("Witness", Severity::Success, "Cosigned", format_count(size, "entry", "entries"))
        }
        (None, None) if status.witnesses.is_empty() => {
            build_tile("Witness", Severity::Neutral, "Not set", "An optional outside check")
        }
        (None, None) => build_tile("Witness", Severity::Neutral, "Waiting", "It has not cosigned yet"),
    }
}

fn build_guard_tile(status: &Status) -> Tile {
    let (title, guard) = ("Held changes", &status.guard);
    let pending_count = guard.list_pending_changes().count();
    let held_count = guard.list_pending_changes().filter(|(_, review)| review.finding.is_held()).count();
    if !guard.obstacles.is_empty() {
        build_tile(title, Severity::Warning, "Not holding", "A setting prevents it")
    } else if pending_count > 0 {
        build_tile(
            title,
            Severity::Warning,
            format!("{held_count} held"),
            format_count(pending_count as u64, "change awaits you", "changes await you"),
        )
    } else if guard.workspaces.is_empty() {
        build_tile(title, Severity::Neutral, "No baseline", "The gateway makes one")
    } else {
        build_tile(
            title,
            Severity::Success,
            "None",
            format_count(guard.count_guarded_files(), "file as approved", "files as approved"),
        )
    }
}

fn build_skills_tile(status: &Status) -> Tile {
    let (title, skills) = ("Risky skills", &status.skills);
    let audit_summary = format_count(skills.skills.len() as u64, "skill audited", "skills audited");
    match skills.list_urgent_skills().count() {
        _ if !skills.problems.is_empty() => build_tile(title, Severity::Warning, "Unknown", "The audit cannot run"),
        0 if skills.updated_at.is_none() => {
            build_tile(title, Severity::Neutral, "Not scanned", "The gateway scans them")
        }
        0 => build_tile(title, Severity::Success, "None", audit_summary),
        count => build_tile(title, Severity::Error, format!("{count} to review"), audit_summary),
    }
}

pub fn render_decisions(report: &Report, links: &CallLinks) -> Markup {
    let status = &report.status;
    let failure = status.log.verdict.iter().filter_map(|verdict| verdict.failure.as_ref()).map(|failure| {
        html! {
            article.bad {
                h3 { "The log fails at " (format_line(&failure.to_string())) }
                p { "Only the entries before that are shown below. Recording goes on." }
                (render_command("See where", "aegis verify"))
                (render_command("Keep it as evidence, and start a new log", "aegis archive"))
            }
        }
    });
    let warnings = status.list_warnings().into_iter();
    let signing_problem = status.not_signing.iter().filter(|signing| signing.is_fault).map(|signing| {
        html! { article.bad { h3 { "Calls are not being signed: " (format_line(&signing.problem.message)) } (render_command("Fix", &signing.problem.fix)) } }
    });
    let items: Vec<_> = failure
        .chain(signing_problem)
        .chain(warnings.map(|text| html! { article.caution { p { (render_message(&text)) } } }))
        .chain(status.skills.list_urgent_skills().map(|skill| skills::render_decision(report, skill)))
        .chain(
            status
                .guard
                .list_pending_changes()
                .map(|(workspace, review)| files::render_decision(workspace, review, links)),
        )
        .collect();
    let item_count = items.len();
    let rendered_items = take_items_within_limit(items.into_iter(), MAX_DECISIONS_BYTES);
    html! {
        @if !rendered_items.is_empty() {
            section #decisions {
                h2 { "Needs your decision" }
                @for item in &rendered_items { (item) }
                (render_omitted_count((item_count - rendered_items.len()) as u64, "more decision", "more decisions", "aegis status"))
            }
        }
    }
}
