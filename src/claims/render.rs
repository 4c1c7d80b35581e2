//! Formats replay reports for the owner, and replies for an agent.

use std::fmt::Write;

use aegis_common::text::{escape_unprintable_chars, format_count};
use aegis_transcript::excerpt::to_excerpt;
use aegis_transcript::replay::{AlteredPart, ReplayStatus};
use aegis_transcript::trail::CallCitation;
use aegis_transcript::verdict::ClaimVerdict;

use super::question::QuestionReply;
use super::replay::{ReplayReport, ReplaySummary};
use super::row::ReplayRow;
use crate::terminal::palette::Palette;

/// `include_all` also lists the matched, pruned and before-log calls.
pub fn format_replay_report(report: &ReplayReport, include_all: bool, palette: Palette) -> String {
    match report {
        ReplayReport::Completed(summary) => format_calls(summary, include_all, palette),
        ReplayReport::VerificationFailed { failure, .. } => {
            let failure = failure.to_string();
            format!(
                "{}: the log does not verify, so nothing was replayed\n  {}",
                palette.style_error("FAILED"),
                escape_unprintable_chars(&failure)
            )
        }
    }
}

fn format_calls(summary: &ReplaySummary, include_all: bool, palette: Palette) -> String {
    let get_count = |status| summary.counts.get(&status).copied().unwrap_or(0);
    let matched_text = format!(
        "{} of {} matched",
        get_count(ReplayStatus::Matched),
        format_count(summary.calls.len() as u64, "call", "calls")
    );
    let other_counts = summary.counts.iter().filter(|(status, _)| **status != ReplayStatus::Matched);
    let totals = other_counts
        .fold(matched_text, |totals, (status, count)| format!("{totals}, {count} {}", get_status_label(*status)));
    let is_complete =
        get_count(ReplayStatus::Matched) + get_count(ReplayStatus::Inherited) == summary.calls.len() as u64;
    let verdict = match (summary.ok, is_complete) {
        (false, _) => palette.style_error("FAILED"),
        (true, true) => palette.style_success("OK"),
        (true, false) => palette.style_warning("INCOMPLETE"),
    };
    let mut text = format!("{verdict}: {totals}\n");
    for row in summary.calls.iter().filter(|row| {
        include_all || !matches!(row.status, ReplayStatus::Matched | ReplayStatus::BeforeLog | ReplayStatus::Pruned)
    }) {
        let _ = writeln!(text, "  {}", format_replay_row(row, palette));
    }
    for explanation in summary
        .counts
        .keys()
        .filter_map(|status| Some(format!("{}: {}", get_status_label(*status), explain_status(*status)?)))
    {
        let _ = writeln!(text, "{}", palette.style_dimmed(explanation));
    }
    for note in &summary.notes {
        let _ = writeln!(text, "Note: {}", escape_unprintable_chars(&note.message));
    }
    text += &palette.style_dimmed(match summary.verified_from {
        Some(seq) => {
            format!("The log was verified from entry {seq}, before these calls, to its end; --full verifies all.")
        }
        None => "The whole log was verified.".into(),
    });
    text
}

fn format_replay_row(row: &ReplayRow, palette: Palette) -> String {
    let status = format!("{:<14}", get_status_label(row.status));
    let status = match row.status {
        ReplayStatus::Matched => palette.style_success(status),
        other_status if other_status.indicates_tampering() => palette.style_error(status),
        _ => palette.style_warning(status),
    };
    let entry = row.seq.map(|seq| format!("  entry {seq}")).unwrap_or_default();
    let parts: Vec<_> = row.altered.iter().map(|part| get_part_name(*part)).collect();
    let parts = if parts.is_empty() { String::new() } else { format!("  changed: {}", parts.join(", ")) };
    let id = to_excerpt(row.call.as_deref().unwrap_or_default());
    format!(
        "{status} {}  {}{entry}{parts}",
        escape_unprintable_chars(&to_excerpt(&row.tool)),
        escape_unprintable_chars(&id)
    )
}

/// Formats `reply` for a model. Text from another agent appears only in JSON strings.
pub fn format_reply(reply: &QuestionReply) -> String {
    let (mut lines, calls) = match reply {
        QuestionReply::Claim(result) => {
            let verdict = match result.verdict {
                ClaimVerdict::Confirmed => "confirmed",
                ClaimVerdict::Contradicted => "contradicted",
                ClaimVerdict::NoRecord => "no_record",
            };
            let notes = result.notes.iter().map(|note| format!("Note: {}", escape_unprintable_chars(note)));
            (Vec::from_iter([format!("{verdict}: {}", result.reason)].into_iter().chain(notes)), &result.evidence)
        }
        QuestionReply::Trail(trail) => {
            let total_text = format_count((trail.calls.len() + trail.omitted_count) as u64, "call", "calls");
            let suffix = if trail.omitted_count > 0 {
                format!("; the last {} follow", trail.calls.len())
            } else {
                String::new()
            };
            (vec![format!("{total_text} in the selected runs{suffix}.")], &trail.calls)
        }
    };
    let mut current_run = None;
    for call in calls {
        if call.run.is_some() && current_run.replace((&call.run, &call.subagent)) != Some((&call.run, &call.subagent)) {
            let subagent =
                call.subagent.as_deref().map(|key| format!(" of subagent {}", to_json_string(key))).unwrap_or_default();
            lines.push(format!("In run {}{subagent}:", to_json_string(call.run.as_deref().unwrap_or_default())));
        }
        lines.push(format_citation(call));
    }
    lines.join("\n")
}

fn format_citation(call: &CallCitation) -> String {
    let entry = call
        .seq
        .zip(call.ts.as_ref())
        .map(|(seq, timestamp)| format!("entry {seq} at {timestamp}: "))
        .unwrap_or_default();
    let summary = call.summary.as_deref().map(|summary| format!(" {}", to_json_string(summary))).unwrap_or_default();
    let outcome = match (call.exit_code, &call.outcome) {
        (Some(code), _) => format!(", exit {code}"),
        (None, Some(outcome)) => format!(", {}", escape_unprintable_chars(outcome)),
        (None, None) => String::new(),
    };
    let is_identifier = call.tool.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let tool = if is_identifier { call.tool.clone() } else { to_json_string(&call.tool) };
    let replay = if call.replay == ReplayStatus::Matched {
        String::new()
    } else {
        format!(" [{}]", get_status_label(call.replay))
    };
    format!("- {entry}{tool}{summary}{outcome}{replay}")
}

fn to_json_string(text: &str) -> String {
    escape_unprintable_chars(&serde_json::Value::from(text).to_string()).into()
}

fn get_status_label(status: ReplayStatus) -> &'static str {
    match status {
        ReplayStatus::Matched => "matched",
        ReplayStatus::Altered => "altered",
        ReplayStatus::NeverSigned => "never signed",
        ReplayStatus::Missing => "missing",
        ReplayStatus::Pruned => "pruned",
        ReplayStatus::BeforeLog => "before the log",
        ReplayStatus::Unfinished => "unfinished",
        ReplayStatus::Unconfirmed => "unconfirmed",
        ReplayStatus::Inherited => "inherited",
    }
}

fn explain_status(status: ReplayStatus) -> Option<&'static str> {
    Some(match status {
        ReplayStatus::Matched => return None,
        ReplayStatus::Altered => "the transcript differs from what was signed.",
        ReplayStatus::NeverSigned => {
            "in the transcript and not in this log. It was forged, made while the plugin was disabled, or signed \
             in an earlier or later log."
        }
        ReplayStatus::Missing => {
            "signed but no longer in the transcript. It was deleted, or made after this copy was taken."
        }
        ReplayStatus::Pruned => {
            "signed before this transcript begins. The host prunes old messages and sessions.get has a limit, but a \
             deleted beginning looks the same; --all lists them."
        }
        ReplayStatus::BeforeLog => {
            "older than the log, so from before the plugin was installed or the log was pruned or archived."
        }
        ReplayStatus::Unfinished => "no end was signed. The call is still running, was interrupted, or never started.",
        ReplayStatus::Unconfirmed => {
            "the call is signed but its stored form is not, as after a crash, so the two cannot be compared."
        }
        ReplayStatus::Inherited => "signed in the conversation that this one was forked from.",
    })
}

fn get_part_name(part: AlteredPart) -> &'static str {
    match part {
        AlteredPart::Tool => "tool",
        AlteredPart::Arguments => "arguments",
        AlteredPart::Result => "result",
        AlteredPart::ExitCode => "exit code",
        AlteredPart::Time => "time",
    }
}
