//! `aegis status`, one row for each component.

use aegis_common::text::{escape_unprintable_chars, format_count, quote_shell_word};

use super::status::{GuardStatus, LogStatus, Status};
use crate::alerts::outbox::AlertStatus;
use crate::guard::render::format_finding;
use crate::history::render::{format_failure, format_path};
use crate::maintenance::witness::WitnessStatus;
use crate::skills::overview::SkillsOverview;
use crate::terminal::palette::{Palette, format_bytes};

/// Changes and skills beyond this limit are only counted.
const MAX_LISTED: usize = 20;

pub fn format_status(status: &Status, palette: Palette) -> String {
    let signing = status.not_signing.as_ref().map_or("a running gateway signs each call".into(), |signing| {
        let text =
            format!("not now: {}; `aegis doctor` has the fix", escape_unprintable_chars(&signing.problem.message));
        if signing.is_fault { palette.style_error(text) } else { palette.style_warning(text) }
    });
    let mut rows = vec![("Signing", signing)];
    rows.extend(format_log_rows(&status.log, palette));
    rows.push(("Key", status.key.clone().unwrap_or_else(|| "none yet; the first tool call makes one".into())));
    rows.extend(status.witnesses.iter().map(|witness| ("Witness", format_witness_row(witness, palette))));
    rows.extend(format_guard_rows(&status.guard, palette));
    rows.extend(format_skill_rows(&status.skills, palette));
    rows.push(("Alerts", format_alerts_row(&status.alerts, palette)));
    rows.extend(
        status.warnings.iter().map(|warning| ("Warning", palette.style_warning(escape_unprintable_chars(warning)))),
    );
    rows.iter().map(|(label, text)| format!("{label:<11} {text}\n")).collect()
}

fn format_log_rows(log: &LogStatus, palette: Palette) -> Vec<(&'static str, String)> {
    let mut rows = vec![("Log", format!("{} ({})", format_path(&log.path), format_bytes(log.bytes)))];
    let Some(verdict) = &log.verdict else {
        rows.push(("Chain", "no entries yet".into()));
        return rows;
    };
    rows.push(match &verdict.failure {
        Some(failure) => ("Chain", format!("{}; run `aegis verify`", format_failure(failure, palette))),
        None => {
            let (entries, calls) =
                (format_count(verdict.entries, "entry", "entries"), format_count(log.calls, "call", "calls"));
            let last_ts = escape_unprintable_chars(log.last_entry_at.as_deref().unwrap_or("an unknown time"));
            ("Chain", format!("{} {entries} verified, {calls}, the last at {last_ts}", palette.style_success("OK:")))
        }
    });
    rows.extend(verdict.notes.iter().map(|note| ("", format!("note: {}", escape_unprintable_chars(&note.message)))));
    let format_coverage = |size| format!("covers {}", format_count(size, "entry", "entries"));
    rows.push(("Checkpoint", log.checkpoint.map_or("none".into(), format_coverage)));
    rows
}

fn format_witness_row(witness: &WitnessStatus, palette: Palette) -> String {
    let cosigned = match (witness.cosigned, &witness.cosigned_at) {
        (Some(size), Some(timestamp)) => {
            format!("cosigned {} at {timestamp}", format_count(size, "entry", "entries"))
        }
        _ => "has not cosigned yet".into(),
    };
    let problem = witness.problem.as_ref().map(|problem| {
        let text = format!(
            "; failing since {}: {}",
            escape_unprintable_chars(&problem.since),
            escape_unprintable_chars(&problem.message)
        );
        if problem.conflict { palette.style_error(text) } else { palette.style_warning(text) }
    });
    format!("{} {cosigned}{}", escape_unprintable_chars(&witness.name), problem.unwrap_or_default())
}

fn format_guard_rows(guard: &GuardStatus, palette: Palette) -> Vec<(&'static str, String)> {
    let summary = match guard.workspaces.len() as u64 {
        0 => "no baseline yet; the gateway makes one for each agent".into(),
        count => {
            let (files, workspaces) = (
                format_count(guard.count_guarded_files(), "file", "files"),
                format_count(count, "workspace", "workspaces"),
            );
            format!(
                "{files} in {workspaces}, {}",
                format_count(guard.list_pending_changes().count() as u64, "change pending", "changes pending")
            )
        }
    };
    let mut rows = vec![("Guard", summary)];
    rows.extend(guard.obstacles.iter().map(|problem| ("", palette.style_warning(problem))));
    for (workspace, review) in guard.list_pending_changes().take(MAX_LISTED) {
        let text =
            format!("{}: {}", escape_unprintable_chars(&workspace.label), format_finding(&review.finding, palette));
        rows.extend(text.lines().map(|line| ("", line.to_owned())));
    }
    rows
}

fn format_skill_rows(skills: &SkillsOverview, palette: Palette) -> Vec<(&'static str, String)> {
    let summary = match skills.updated_at {
        None => "not scanned yet; the gateway scans them, and so does `aegis skills scan`".into(),
        Some(_) => {
            let (skill_count, risky_count, unreviewed_count) =
                (skills.skills.len(), skills.list_urgent_skills().count(), skills.count_pending_reviews());
            format!(
                "{skill_count} audited, {risky_count} to review, {unreviewed_count} without the agent's second opinion"
            )
        }
    };
    let mut rows = vec![("Skills", summary)];
    rows.extend(
        skills
            .problems
            .iter()
            .map(|problem| ("", palette.style_warning(escape_unprintable_chars(&problem.to_string())))),
    );
    for skill in skills.list_urgent_skills().take(MAX_LISTED) {
        let shadowing_suffix = if skill.shadows.is_empty() { "" } else { ", and loaded in place of another" };
        rows.push((
            "",
            palette.style_error(format_args!(
                "{}: {} risk{shadowing_suffix}",
                escape_unprintable_chars(&skill.key),
                skill.level
            )),
        ));
        rows.push((
            "",
            format!("  see why:    aegis skills inspect {}", escape_unprintable_chars(&quote_shell_word(&skill.path))),
        ));
        rows.extend(
            skill.command.iter().map(|command| ("", format!("  approve:    {}", escape_unprintable_chars(command)))),
        );
        rows.push(("", format!("  or delete:  {}", escape_unprintable_chars(&skill.path))));
    }
    rows
}

fn format_alerts_row(alerts: &AlertStatus, palette: Palette) -> String {
    match (&alerts.channel, alerts.undelivered.len()) {
        (None, _) => "no channel is set; `aegis doctor` says how to set one".into(),
        (Some(channel), 0) => escape_unprintable_chars(channel).into(),
        (Some(channel), undelivered_count) => palette.style_warning(format_args!(
            "{}: {undelivered_count} not delivered yet",
            escape_unprintable_chars(channel)
        )),
    }
}
