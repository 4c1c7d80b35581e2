//! The results of key and log maintenance, as text.

use std::fmt::Write;

use aegis_common::text::{escape_unprintable_chars, format_count, quote_shell_word};

use super::operations::{ArchiveResult, KeyReport, PruneResult, RotationResult};
use crate::history::render::format_path;
use crate::terminal::palette::{Palette, format_bytes};

pub fn format_key_report(report: &KeyReport, _: Palette) -> String {
    let mut text = format!("Fingerprint  {}\nFile         {}\n", report.fingerprint, format_path(&report.path));
    text.extend(report.verifier_key.iter().map(|key| format!("For witnesses  {}\n", escape_unprintable_chars(key))));
    for retired in &report.retired {
        let (fingerprint, last_seq, file) = (&retired.fingerprint, retired.last_entry, format_path(&retired.path));
        let _ = writeln!(text, "Retired      {fingerprint}, which signed up to entry {last_seq}: {file}");
    }
    text + "\n" + &report.pem
}

pub fn format_rotation(report: &RotationResult, palette: Palette) -> String {
    let mut text = format!("The key changed from {} to {}.\n", report.from, report.to);
    if let Some(entry) = report.entry {
        let _ = writeln!(text, "Entry {entry} hands over, so the whole log verifies with either public key.");
    }
    if let Some(archive) = &report.archive {
        text += &format_archive(archive, palette);
        text += "replay.key is new too. The old one is kept beside it, and still replays the old log.\n";
        text += "Give auditors the new keys, and review what was approved while the old ones were exposed.\n";
    }
    text.extend(
        report
            .verifier_key
            .iter()
            .map(|key| format!("Give each witness the new key: {}\n", escape_unprintable_chars(key))),
    );
    text
}

pub fn format_archive(report: &ArchiveResult, _: Palette) -> String {
    let [key, log] = [&report.public_key, &report.log].map(|file| quote_shell_word(&format_path(file)).into_owned());
    let directory = format_path(&report.directory);
    format!(
        "A new log has begun, linked to the old one, which is kept in {directory}.\nTo check it: aegis verify {key} {log}\n"
    )
}

pub fn format_prune(report: &PruneResult, _: Palette) -> String {
    let Some(before) = report.before else {
        return "Nothing to prune: only whole segments are deleted, and none is that old.".into();
    };
    let (verb, size) = (if report.dry_run { "Would delete" } else { "Deleted" }, format_bytes(report.bytes));
    format!(
        "{verb} {} ({size}): the entries before {before}.",
        format_count(report.files.len() as u64, "segment", "segments")
    )
}
