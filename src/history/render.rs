//! Verdicts and entries as text.

use std::fmt::Write;
use std::path::Path;

use aegis_common::text::{escape_unprintable_chars, format_count};
use aegis_log::event::Outcome;
use aegis_log::verify::{Failure, Reason, Verdict};
use aegis_log::{Entry, EntryKind, field};

use super::proof::ProofVerdict;
use crate::terminal::palette::Palette;

/// The first line is fixed: scripts match it.
pub fn format_verdict(verdict: &Verdict, palette: Palette) -> String {
    let mut lines = match &verdict.failure {
        None => vec![palette.style_success(format_args!("OK: {} entries verified", verdict.entries))],
        Some(failure) => {
            let mut lines = vec![format_failure(failure, palette)];
            if let (Some(file), Some(line)) = (&failure.file, failure.line) {
                lines.push(format!("  at line {line} of {}", format_path(file)));
            }
            lines.push(format!("  {} before it passed.", format_count(verdict.entries, "entry", "entries")));
            if !matches!(
                (failure.reason, verdict.entries),
                (Reason::OtherKey | Reason::Forked, 0) | (Reason::NotWitnessed, _)
            ) {
                lines.push("  If this log is yours, `aegis archive` keeps it as evidence and starts a new one.".into());
            }
            lines
        }
    };
    lines.extend(verdict.notes.iter().map(|note| format!("note: {}", escape_unprintable_chars(&note.message))));
    lines.join("\n")
}

pub fn format_failure(failure: &Failure, palette: Palette) -> String {
    format!("{} {}", palette.style_error("FAIL:"), escape_unprintable_chars(&failure.to_string()))
}

pub fn format_proof_verdict(verdict: &ProofVerdict, palette: Palette) -> String {
    if let Some(failure) = &verdict.failure {
        return format_failure(failure, palette);
    }
    let ProofVerdict { index, size, .. } = verdict;
    let mut text = palette.style_success(format_args!("OK: entry {index} is in a signed log of {size} entries\n"));
    if let Some(entry) = verdict.entry.as_ref().and_then(|line| Entry::parse(line.get().as_bytes())) {
        write_entry(&mut text, &entry, palette);
    }
    text.extend(verdict.matched_fields.iter().map(|name| format!("note: the given file matches its {name}\n")));
    text
}

/// Appends one line: `seq`, timestamp, kind, and the fields specific to that kind.
pub fn write_entry(output: &mut String, entry: &Entry, palette: Palette) {
    let get_text = |name| entry.get_text(name).unwrap_or_default();
    let _ = write!(
        output,
        "{:>6}  {}  {:<8}",
        entry.seq,
        escape_unprintable_chars(&entry.ts()),
        escape_unprintable_chars(&entry.kind_name())
    );
    if matches!(entry.kind(), Some(EntryKind::Start | EntryKind::Tool)) {
        let (agent, tool) = (get_text(field::AGENT), get_text(field::TOOL));
        let _ = write!(output, "  {:<8}  {}", escape_unprintable_chars(&agent), escape_unprintable_chars(&tool));
        if let Some(outcome) = Outcome::from_entry(entry) {
            *output += "  ";
            *output += &match (outcome, entry.get_integer(field::EXIT_CODE)) {
                (Outcome::Ok, _) => palette.style_success("ok"),
                (Outcome::Running, _) => palette.style_warning("running"),
                (Outcome::Exit, Some(code)) => palette.style_error(format_args!("exit {code}")),
                _ => palette.style_error(outcome.name()),
            };
        }
        if let Some(duration) = entry.get_integer(field::DURATION_MS) {
            let _ = write!(output, "  {duration} ms");
        }
    } else {
        *output += &format_details(entry, &[field::SEQ, field::TS, field::KIND]);
    }
    output.truncate(output.trim_end().len());
    output.push('\n');
}

/// The fields that are not internal, empty or in `excluded_fields`, each as `  name=value`.
pub fn format_details(entry: &Entry, excluded_fields: &[&str]) -> String {
    let internal_fields = [field::VERSION, field::SALT, field::HANDOVERS, field::ANCHOR, field::CONVERSATION];
    let is_displayed = |&(name, value): &(&str, &str)| {
        let is_internal =
            internal_fields.contains(&name) || name.starts_with("mark_") || value.starts_with("\"sha256:");
        !is_internal && !excluded_fields.contains(&name) && value != "\"\""
    };
    entry
        .fields()
        .filter(is_displayed)
        .map(|(name, value)| format!("  {}={}", escape_unprintable_chars(name), escape_unprintable_chars(value)))
        .collect()
}

pub fn format_path(path: &Path) -> String {
    escape_unprintable_chars(&path.to_string_lossy()).into_owned()
}
