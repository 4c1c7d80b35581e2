//! Replies to `/aegis skills`, in Markdown.

use aegis_common::text::{to_code_span, truncate_chars};

use super::audit;
use crate::alerts::outbox::MAX_MESSAGE_CHARS;
use crate::skills::alert_messages;
use crate::skills::alert_messages::CommandSyntax;
use crate::skills::ledger::Ledger;
use crate::skills::overview::SkillsOverview;
use crate::skills::show::SnapshotDiff;

const MAX_SKILLS: usize = 5;
const MAX_LISTED_NAMES: usize = 24;
const MAX_FILES: usize = 15;

pub fn format_status(ledger: &Ledger) -> String {
    let overview = SkillsOverview::from_ledger(ledger);
    let mut lines = vec![audit::format_summary(&overview)];
    let mut urgent_keys = overview.list_urgent_skills().map(|skill| &skill.key);
    lines.extend(
        urgent_keys
            .by_ref()
            .take(MAX_SKILLS)
            .flat_map(|key| alert_messages::format_skill_lines(ledger, key, CommandSyntax::Chat)),
    );
    let approved_keys = overview.skills.iter().filter(|skill| skill.approval.is_some()).map(|skill| &skill.key);
    for (title, keys) in
        [("Also needing attention", Vec::from_iter(urgent_keys)), ("Approved", approved_keys.collect())]
    {
        lines.extend(keys.first().map(|_| format!("{title}:")));
        lines.extend(alert_messages::format_compact_lines(ledger, &keys[..keys.len().min(MAX_LISTED_NAMES)]));
        lines.extend(keys.get(MAX_LISTED_NAMES).map(|_| format!("and {} more", keys.len() - MAX_LISTED_NAMES)));
    }
    lines.join("\n")
}

/// Formats the summary of `diff`, and its patch if it has one.
pub fn format_snapshot_diff(diff: &SnapshotDiff) -> String {
    let mut lines = vec![audit::format_totals(diff)];
    lines.extend(
        diff.files
            .iter()
            .take(MAX_FILES)
            .map(|file| format!("{} {}", to_code_span(&file.file), audit::format_file_counts(file))),
    );
    lines.extend(diff.files.get(MAX_FILES).map(|_| format!("and {} more", diff.files.len() - MAX_FILES)));
    let patch: String = diff.files.iter().filter_map(|file| file.patch.as_deref()).collect();
    if !patch.is_empty() {
        let escaped_patch = truncate_chars(&patch, MAX_MESSAGE_CHARS).replace("``", r"`\u{60}");
        lines.push(format!("{}\n```diff\n{}\n```", audit::RAW_CONTENT_WARNING, escaped_patch.trim_end()));
        let is_truncated = patch.chars().nth(MAX_MESSAGE_CHARS).is_some();
        lines.extend(is_truncated.then(|| "That is only the start; `aegis skills show --raw` prints it all.".into()));
    }
    lines.join("\n")
}
