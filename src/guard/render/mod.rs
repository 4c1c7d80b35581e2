//! The guard's reports for a terminal. The formats of the tools that it replaces are in `soul_guardian` and `tools`.

pub mod chat;
pub mod schedule;
pub mod soul_guardian;
pub mod tools;

use aegis_common::text::{escape_unprintable_chars, format_count};

use super::finding::{Finding, FindingStatus};
use super::import::ImportResult;
use super::init::InitResult;
use super::overview::{ChangeReview, VersionSummary};
use crate::review::digest_prefix::DigestPrefix;
use crate::terminal::palette::Palette;

/// Formats a finding's status, its cause and the commands that resolve it.
pub fn format_finding(finding: &Finding, palette: Palette) -> String {
    let headline = format!("{} {}", escape_unprintable_chars(&finding.path), finding.format_summary());
    let mut text = if finding.is_held() { palette.style_error(headline) } else { palette.style_warning(headline) };
    let format_path = |path: &Option<std::path::PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let abbreviate_digest = |sha: Option<aegis_common::digest::Digest>| sha.map(|sha| sha.to_hex()[..16].to_owned());
    for (name, value) in [
        ("mode", (finding.status != FindingStatus::Damaged).then(|| finding.mode.name().to_owned())),
        ("problem", finding.error.clone()),
        ("cause", finding.cause.clone()),
        ("approved", abbreviate_digest(finding.approved_sha)),
        ("found", abbreviate_digest(finding.found_sha)),
        ("patch", format_path(&finding.patch)),
        ("quarantine", format_path(&finding.quarantine)),
        ("approve", finding.approve_command.clone()),
        ("restore", finding.restore_command.clone()),
    ] {
        text.extend(value.map(|value| format!("\n  {:<12}{}", format!("{name}:"), escape_unprintable_chars(&value))));
    }
    text + "\n"
}

pub fn format_reviews(reviews: &[ChangeReview], palette: Palette) -> String {
    let style_line = |line: &str| match line.as_bytes().first() {
        Some(b'+') => palette.style_success(line) + "\n",
        Some(b'-') => palette.style_error(line) + "\n",
        Some(b'@') => palette.style_dimmed(line) + "\n",
        _ => format!("{line}\n"),
    };
    let format_review = |review: &ChangeReview| {
        let diff: String = review.diff.iter().flat_map(|diff| diff.lines()).map(style_line).collect();
        format!("{}\n{diff}", format_finding(&review.finding, palette))
    };
    if reviews.is_empty() {
        "Nothing is pending.".into()
    } else {
        reviews.iter().map(format_review).collect::<Vec<_>>().join("\n")
    }
}

pub fn format_history(versions: &[VersionSummary], command: &str, palette: Palette) -> String {
    let format_row = |version: &VersionSummary| {
        let labels = [
            (version.is_approved, "approved"),
            (version.was_approved && !version.is_approved, "approved earlier"),
            (version.is_on_disk, "on disk"),
        ];
        let labels: Vec<_> =
            labels.iter().filter(|(is_applicable, _)| *is_applicable).map(|(_, label)| *label).collect();
        let line = format!(
            "  {}  {}  {:>10} B  {}",
            DigestPrefix::from_digest(version.digest),
            escape_unprintable_chars(&version.at),
            version.size,
            labels.join(", ")
        );
        format!("{}\n", line.trim_end())
    };
    let format_file = |versions: &[VersionSummary]| {
        format!(
            "{}\n{}",
            escape_unprintable_chars(&versions[0].path),
            versions.iter().map(format_row).collect::<String>()
        )
    };
    let files: String = versions.chunk_by(|left, right| left.path == right.path).map(format_file).collect();
    files
        + &palette.style_dimmed(format_args!(
            "Bring one back with: {} restore --file FILE --to DIGEST",
            escape_unprintable_chars(command)
        ))
}

pub fn format_init_result(report: &InitResult, _: Palette) -> String {
    let state_directory = escape_unprintable_chars(&report.state_dir.to_string_lossy()).into_owned();
    match report.is_first || report.baselined > 0 {
        true => format!("Initialized baselines in {state_directory}"),
        false => format!("Already initialized in {state_directory}"),
    }
}

pub fn format_import_result(report: &ImportResult, palette: Palette) -> String {
    let warnings =
        report.warnings.iter().map(|warning| format!("\n{}", palette.style_warning(escape_unprintable_chars(warning))));
    format!(
        "Imported {} from {} into {}\nVerified {} of the old log, and signed its head {}{}",
        format_count(report.files as u64, "baseline", "baselines"),
        report.tool.name(),
        escape_unprintable_chars(&report.state_dir.to_string_lossy()),
        format_count(report.records, "record", "records"),
        report.head,
        warnings.collect::<String>()
    )
}
