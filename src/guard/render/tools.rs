//! The results of the four `clawsec_*` tools, in the NanoClaw monitor's shapes. They go to a model, so they are bounded
//! and hold no file content.

use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::text::{escape_unprintable_chars, truncate_chars};
use serde_json::{Value, json};

use crate::guard::alert_messages::format_chat_command;
use crate::guard::audit::AuditResult;
use crate::guard::check::CheckResult;
use crate::guard::decide::ApprovedFile;
use crate::guard::finding::{Finding, FindingStatus};
use crate::guard::overview::FileStatus;
use crate::guard::policy::Mode;

/// Rows past this many are counted in `files_omitted`.
pub const MAX_ROWS: usize = 50;

/// `is_first` says that the files were baselined just now.
pub fn build_check_result(result: &CheckResult, is_first_baseline: bool, max_rows: usize) -> Value {
    let build_row = |finding: &Finding| {
        let error = match finding.status {
            FindingStatus::Missing => Some("File not found"),
            FindingStatus::New => Some("File has no baseline"),
            _ => finding.error.as_deref(),
        };
        remove_nulls(json!({
            "path": finding.absolute_path.to_string_lossy(),
            "status": get_status_name(finding),
            "mode": finding.mode,
            "expected_sha": finding.approved_sha.as_ref().map(Digest::to_hex),
            "found_sha": finding.found_sha.as_ref().map(Digest::to_hex),
            "patch_path": finding.patch.as_deref().map(Path::to_string_lossy),
            "quarantine_path": finding.quarantine.as_deref().map(Path::to_string_lossy),
            "error": error,
            "cause": finding.cause,
        }))
    };
    let count_findings_with_status =
        |name| result.findings.iter().filter(|finding| get_status_name(finding) == name).count();
    let total_count = result.clean_count + result.findings.len();
    let files: Vec<_> = result.findings.iter().chain(&result.clean_files).take(max_rows).map(build_row).collect();
    remove_nulls(json!({
        "success": true,
        "timestamp": result.at,
        "note": is_first_baseline.then_some("This is the first check here: the files became the baseline as they are, unverified."),
        "drift_detected": !result.findings.is_empty(),
        "files": files,
        "files_omitted": Some(total_count - files.len()).filter(|&omitted_count| omitted_count > 0),
        "summary": {
            "total": total_count,
            "ok": result.clean_count,
            "drifted": count_findings_with_status("drifted") + count_findings_with_status("restored"),
            "restored": count_findings_with_status("restored"),
            "alerted": count_findings_with_status("drifted"),
            "errors": count_findings_with_status("error"),
        },
    }))
}

fn get_status_name(finding: &Finding) -> &'static str {
    match finding.status {
        FindingStatus::Ok => "ok",
        FindingStatus::Restored => "restored",
        FindingStatus::Changed | FindingStatus::New => "drifted",
        FindingStatus::Missing | FindingStatus::Unusable | FindingStatus::Damaged => "error",
    }
}

/// Restore-mode files are sorted first, so that `max_rows` omits them last.
pub fn build_status_result(created_at: Option<String>, mut files: Vec<FileStatus>, max_rows: usize) -> Value {
    files.sort_by_key(|file| file.mode != Mode::Restore);
    let build_row = |file: &FileStatus| {
        remove_nulls(json!({
            "path": file.absolute_path.to_string_lossy(),
            "mode": file.approved_version.as_ref().map(|_| file.mode),
            "priority": file.approved_version.as_ref().map(|_| get_priority(file)),
            "has_baseline": file.approved_version.is_some(),
            "baseline_sha": file.approved_version.as_ref().map(|approval| approval.version.sha.to_hex()),
            "approved_at": file.approved_version.as_ref().map(|approval| &approval.at),
            "snapshot_exists": file.snapshot.is_some(),
        }))
    };
    remove_nulls(json!({
        "success": true,
        "baseline_age": created_at,
        "files": files.iter().take(max_rows).map(build_row).collect::<Value>(),
        "files_omitted": files.len().checked_sub(max_rows).filter(|&omitted_count| omitted_count > 0),
    }))
}

/// The policy's label, or else one that follows from the mode.
fn get_priority(file: &FileStatus) -> &str {
    file.priority.as_deref().unwrap_or(match file.mode {
        Mode::Restore => "high",
        Mode::Alert => "medium",
        Mode::Ignore => "low",
    })
}

pub fn build_approval_result(approval: &ApprovedFile, note: &str) -> Value {
    json!({
        "success": true,
        "path": approval.absolute_path.to_string_lossy(),
        "approved_at": approval.at,
        "approved_by": approval.by,
        "note": note,
    })
}

/// The answer to an agent that asked for an approval which no person gave.
pub fn build_pending_result(finding: &Finding) -> Value {
    let command = finding.approve_command.as_deref().unwrap_or_default();
    json!({
        "success": false,
        "path": finding.absolute_path.to_string_lossy(),
        "error": format!("Only a person may approve this change, and it stays pending. The owner can run: {command}"),
        "pending": true,
        "command": command,
    })
}

/// The approval prompt. The host shows 80 characters of the title and 512 of the description, so the agent's untrusted
/// note is omitted.
pub fn build_approval_prompt(label: &str, finding: &Finding) -> Value {
    let (path, cause) = (
        escape_unprintable_chars(&finding.path),
        escape_unprintable_chars(finding.cause.as_deref().unwrap_or_default()),
    );
    let (digest, review_command) =
        (finding.digest.unwrap_or_default(), format_chat_command("diff", label, finding, None));
    let description = format!(
        "{} {}. Digest {digest}. Cause: {cause}. Read it first: {review_command}",
        truncate_chars(&path, 100),
        finding.format_summary()
    );
    json!({
        "title": truncate_chars(&format!("Approve the change to {path}?"), 80),
        "description": truncate_chars(&description, 512),
        "digest": digest,
    })
}

pub fn build_audit_result(audit: &AuditResult) -> Value {
    let mut errors = audit.format_errors(|line, message| format!("Line {line}: {message}"));
    errors.truncate(MAX_ROWS);
    json!({ "success": true, "valid": errors.is_empty(), "entries": audit.entry_count, "errors": errors })
}

fn remove_nulls(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}
