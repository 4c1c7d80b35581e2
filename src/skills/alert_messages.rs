//! Alert text for changed skills. It contains no skill content, and quotes every name that a skill's author controls.

use std::path::Path;

use aegis_common::fs::canonicalize_existing_prefix;
use aegis_common::text::{format_count, to_code_span};
use aegis_detect::Level;
use aegis_log::event::SkillChangeKind;

use super::bundled_skills;
use super::ledger::{FileChangeKind, Ledger, SkillChange, format_short_digest};
use super::overview::format_approve_command;
use super::root_config::read_host_version;
use super::roots::split_key;
use super::update::SkillUpdate;

/// A change of more files than this lists only the first `TRUNCATED_LIST_FILES`.
const MAX_FULL_LIST_FILES: usize = 5;
const TRUNCATED_LIST_FILES: usize = 3;
const LARGE_CHANGE_FILES: usize = 20;
/// With more skills than this, only those that need attention are listed in detail.
const MAX_DETAILED_SKILLS: usize = 8;
const SKILLS_PER_LINE: usize = 4;
const MAX_LISTED_FINDINGS: usize = 3;
/// The maximum number of skills in one scan that get a separate alert.
const MAX_SEPARATE_ALERTS: usize = 10;

pub type KeyedChange<'a> = (&'a String, &'a SkillChange);

/// The interface for which a suggested command is formatted.
#[derive(Clone, Copy)]
pub enum CommandSyntax {
    Terminal,
    Chat,
}

/// Returns the subject and text of each alert for `updates`. A skill that predates the first scan, or is bundled with
/// the host or this plugin, raises one only if it needs attention.
pub fn build_scan_alerts(ledger: &Ledger, updates: &[SkillUpdate], is_first_scan: bool) -> Vec<(String, String)> {
    let changes = updates.iter().filter_map(|update| Some((&update.key, update.change.as_ref()?)));
    let undecided_changes = changes.filter(|(key, _)| ledger.is_undecided(key));
    let (mut urgent_changes, mut other_changes): (Vec<_>, Vec<_>) =
        undecided_changes.partition(|(key, _)| ledger.is_urgent(key));
    other_changes.retain(|(key, change)| {
        let is_expected = change.kind == SkillChangeKind::Added && (is_first_scan || is_bundled_with_host(ledger, key));
        !(is_expected || bundled_skills::is_unmodified_bundled_skill(ledger, key))
    });
    urgent_changes.sort_by_key(|(key, _)| std::cmp::Reverse(get_level(ledger, key)));
    other_changes.splice(..0, urgent_changes.drain(urgent_changes.len().min(MAX_SEPARATE_ALERTS)..));
    let build_alert = |changes: &[KeyedChange]| {
        let versions =
            changes.iter().map(|(key, _)| (key, ledger.skills.get(*key).map(|skill| skill.fingerprint.digest)));
        (
            format!("{:?}", Vec::from_iter(versions)),
            format!("Skills: {}", format_sections(ledger, changes, CommandSyntax::Chat)),
        )
    };
    urgent_changes.chunks(1).chain((!other_changes.is_empty()).then_some(&other_changes[..])).map(build_alert).collect()
}

/// A skill's rating, findings and shadowing, and the command that approves it.
pub fn format_skill_lines(ledger: &Ledger, key: &str, syntax: CommandSyntax) -> Vec<String> {
    let Some(skill) = ledger.skills.get(key) else { return vec![format!("⚪ {}", to_code_span(key))] };
    let level = skill.get_level();
    let mut lines = vec![format!("{}: {level}, {}", format_skill_label(ledger, key), level.to_decision())];
    lines.extend(skill.findings.iter().take(MAX_LISTED_FINDINGS).map(|finding| {
        format!(
            "  {} at {}",
            finding.rule_id,
            to_code_span(&format!("{}:{}", finding.evidence.file, finding.evidence.line))
        )
    }));
    lines.extend(skill.findings.get(MAX_LISTED_FINDINGS).map(|_| "  and more findings".into()));
    if let Some(review) = skill.review.as_ref().filter(|review| review.level > skill.detected_level) {
        lines.push(format!(
            "  raised from {} by agent {}: {}",
            skill.detected_level,
            to_code_span(&review.agent),
            to_code_span(&review.reason)
        ));
    }
    lines.extend(
        skill.shadows.iter().take(MAX_LISTED_FINDINGS).map(|other| format!("  ⚠️ shadows {}", to_code_span(other))),
    );
    lines.extend(
        ledger
            .find_shadowing_skills(key)
            .take(MAX_LISTED_FINDINGS)
            .map(|other| format!("  shadowed by {}", to_code_span(other))),
    );
    lines.extend(ledger.is_urgent(key).then(|| format!("  to remove: delete {}", to_code_span(&skill.path))));
    if ledger.is_undecided(key) {
        let command = match syntax {
            CommandSyntax::Terminal => format_approve_command(key, skill.fingerprint.digest),
            CommandSyntax::Chat => {
                format!("/aegis skills approve {key} {}", format_short_digest(skill.fingerprint.digest))
            }
        };
        lines.push(format!("  to approve: {}", to_code_span(&command)));
    }
    lines
}

/// Formats `SKILLS_PER_LINE` skills per line, each with the icon of its rating.
pub fn format_compact_lines(ledger: &Ledger, keys: &[&String]) -> Vec<String> {
    let format_line =
        |keys: &[&String]| keys.iter().map(|key| format_skill_label(ledger, key)).collect::<Vec<_>>().join("  ");
    keys.chunks(SKILLS_PER_LINE).map(format_line).collect()
}

/// The host links a plugin's skills only when it loads the plugin, which can be after the first scan.
fn is_bundled_with_host(ledger: &Ledger, key: &str) -> bool {
    let host_directory = ledger
        .roots
        .bundled
        .as_deref()
        .and_then(Path::parent)
        .filter(|directory| read_host_version(directory).is_some());
    match (split_key(key).0, host_directory.zip(ledger.skills.get(key))) {
        ("plugin", Some((host_directory, skill))) => {
            canonicalize_existing_prefix(Path::new(&skill.path)).starts_with(host_directory)
        }
        (label, _) => matches!(label, "bundled" | "custodian"),
    }
}

pub fn format_sections(ledger: &Ledger, changes: &[KeyedChange], syntax: CommandSyntax) -> String {
    let format_section = |(kind, title)| {
        let mut section_changes: Vec<_> = changes.iter().filter(|(_, change)| change.kind == kind).collect();
        section_changes.sort_by_key(|(key, _)| std::cmp::Reverse(get_level(ledger, key)));
        let mut lines = vec![format!("{title} ({})", section_changes.first().map(|_| section_changes.len())?)];
        let mut compact_keys = Vec::new();
        for &(key, change) in section_changes {
            if changes.len() > MAX_DETAILED_SKILLS && !ledger.is_urgent(key) {
                compact_keys.push(key);
                continue;
            }
            let mut skill_lines = format_skill_lines(ledger, key, syntax);
            let cause = change.cause.iter().map(|cause| format!("  cause: {}", to_code_span(cause)));
            skill_lines.splice(1..1, format_file_lines(change).into_iter().chain(cause));
            lines.extend(skill_lines);
        }
        lines.extend(format_compact_lines(ledger, &compact_keys));
        Some(lines.join("\n"))
    };
    let titles = [
        (SkillChangeKind::Added, "Added"),
        (SkillChangeKind::Changed, "Changed"),
        (SkillChangeKind::Removed, "Removed"),
        (SkillChangeKind::Rerated, "Rated anew"),
    ];
    titles.into_iter().filter_map(format_section).collect::<Vec<_>>().join("\n\n")
}

fn format_file_lines(change: &SkillChange) -> Vec<String> {
    let file_count = change.files.len();
    let listed_count = if file_count <= MAX_FULL_LIST_FILES { file_count } else { TRUNCATED_LIST_FILES };
    let mut lines = Vec::from_iter(change.files.iter().take(listed_count).map(|(path, file)| {
        let suffix = match file.status {
            FileChangeKind::Added if change.kind == SkillChangeKind::Changed => " (new)",
            FileChangeKind::Deleted if change.kind == SkillChangeKind::Changed => " (deleted)",
            _ => "",
        };
        format!("  {} +{} -{}{suffix}", to_code_span(path), file.added, file.deleted)
    }));
    lines.extend((file_count > listed_count).then(|| format!("  {} more omitted", file_count - listed_count)));
    let (added_count, deleted_count) = change.count_lines();
    let files = format_count(file_count as u64, "file", "files");
    lines.extend(
        (file_count > LARGE_CHANGE_FILES)
            .then(|| format!("  ⚠️ large-scale change: {files}, +{added_count} -{deleted_count}")),
    );
    lines
}

fn format_skill_label(ledger: &Ledger, key: &str) -> String {
    let icon = match get_level(ledger, key) {
        None => "⚪",
        Some(Level::Low | Level::Medium) => "🟢",
        Some(Level::High) => "🟡",
        Some(Level::Extreme) => "🔴",
    };
    format!("{icon} {}", to_code_span(key))
}

fn get_level(ledger: &Ledger, key: &str) -> Option<Level> {
    ledger.skills.get(key).map(|skill| skill.get_level())
}
