//! Replies to `/aegis`, in Markdown.

use aegis_common::text::{format_count, to_code_span, truncate_chars};

use crate::guard::alert_messages::describe_finding;
use crate::guard::audit::AuditResult;
use crate::guard::overview::ChangeReview;

const MAX_LISTED_ERRORS: usize = 10;
const MAX_DIFF_CHARS: usize = 3000;

/// A truncated diff carries a warning, because an attacker could hide text past the limit.
pub fn format_review(label: &str, review: &ChangeReview, command: &str) -> String {
    let description = describe_finding(label, &review.finding);
    let Some(diff) = &review.diff else { return description };
    let truncated_diff = truncate_chars(diff, MAX_DIFF_CHARS);
    let fence =
        "`".repeat(truncated_diff.split(|character| character != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let warning = format!(
        "\nThis is NOT the whole change. Read the rest before you approve: {}",
        to_code_span(&format!("{command} diff"))
    );
    let warning = if truncated_diff == *diff { "" } else { &warning };
    format!("{fence}diff\n{}\n{fence}{warning}\n{description}", truncated_diff.trim_end())
}

pub fn format_audit(audit: &AuditResult) -> String {
    let errors = audit.format_errors(|line, message| format!("line {line} of the log: {message}"));
    if errors.is_empty() {
        return format!("OK: {} verified.", format_count(audit.entry_count, "entry", "entries"));
    }
    let errors: Vec<_> = errors.iter().take(MAX_LISTED_ERRORS).map(|error| to_code_span(error)).collect();
    format!("Verification FAILED:\n{}", errors.join("\n"))
}
