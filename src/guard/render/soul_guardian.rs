//! The output formats that scripts written for soul-guardian parse.

use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::text::{escape_unprintable_chars, is_invisible};
use serde_json::{Value, json};

use crate::guard::decide::ApprovedFile;
use crate::guard::finding::{Finding, FindingStatus};
use crate::guard::manifest::{FileState, POLICY_KEY};
use crate::guard::overview::FileStatus;
use crate::guard::workspace::Workspace;
use crate::terminal::palette::Palette;

const DRIFT_MARKER: &str = "SOUL_GUARDIAN_DRIFT";

/// One line, spaced as Python spaces JSON. Empty when all is clean.
pub fn format_drift_line(findings: &[Finding]) -> String {
    let format_row = |finding: &Finding| {
        let error = format_error(finding);
        let is_restored = error.is_none().then_some(finding.status == FindingStatus::Restored);
        let patch = finding.patch.as_deref().filter(|_| error.is_none()).map(Path::to_string_lossy);
        let [path, mode, is_restored, patch, error] =
            [json!(finding.path), json!(finding.mode), json!(is_restored), json!(patch), json!(error)];
        format!(r#"{{"path": {path}, "mode": {mode}, "restored": {is_restored}, "patch": {patch}, "error": {error}}}"#)
    };
    if findings.is_empty() {
        return String::new();
    }
    let (count, files) = (findings.len(), findings.iter().map(format_row).collect::<Vec<_>>().join(", "));
    let line = format!(r#"{DRIFT_MARKER} {{"event": "{DRIFT_MARKER}", "count": {count}, "files": [{files}]}}"#);
    escape_json_chars(&line, |character| character.is_control() || is_invisible(character))
}

fn format_error(finding: &Finding) -> Option<String> {
    match finding.status {
        FindingStatus::Missing => Some(format!("Missing {}", finding.path)),
        FindingStatus::New => Some(format!("Not initialized for {} (missing baseline)", finding.path)),
        _ => finding.error.as_ref().map(|error| format!("{}: {error}", finding.path)),
    }
}

pub fn format_alert(findings: &[Finding], palette: Palette) -> String {
    let files: Vec<_> = findings.iter().map(|finding| super::format_finding(finding, palette)).collect();
    if files.is_empty() {
        String::new()
    } else {
        format!("{}\n\n{}", palette.style_error("SOUL GUARDIAN SECURITY ALERT"), files.join("\n"))
    }
}

pub fn format_status(workspace: &Workspace, log_path: &Path, files: &[FileStatus]) -> String {
    let format_row = |file: &FileStatus| {
        let is_link = file.absolute_path.is_symlink();
        let is_approved_link =
            is_link && file.approved_version.as_ref().is_some_and(|approved| approved.version.link.is_some());
        let current_version =
            file.file_state.as_ref().and_then(FileState::version).filter(|_| !is_link || is_approved_link);
        let exists = file.absolute_path.exists();
        json!({
            "path": file.path,
            "mode": file.mode,
            "exists": exists,
            "isSymlink": is_link && exists,
            "approvedSha": file.approved_version.as_ref().map(|approved| approved.version.sha.to_hex()),
            "currentSha": current_version.map(|version| version.sha.to_hex()),
            "approvedSnapshot": file.snapshot.as_deref().map(Path::to_string_lossy),
            "ok": file.is_ok,
        })
    };
    let status = json!({
        "workspace": workspace.paths.workspace.to_string_lossy(),
        "stateDir": workspace.paths.state.to_string_lossy(),
        "policyPath": workspace.paths.resolve_key(POLICY_KEY).to_string_lossy(),
        "baselinesPath": workspace.baselines_path().to_string_lossy(),
        "auditLog": log_path.to_string_lossy(),
        "files": files.iter().map(format_row).collect::<Value>(),
    });
    escape_json_chars(&format!("{status:#}"), |character| character > '~')
}

pub fn format_approved_file(approved: &ApprovedFile) -> String {
    let (path, patch) = (escape_unprintable_chars(&approved.path), format_optional_path(approved.patch.as_deref()));
    let line = format!("Approved {path}: sha256={} patch={patch}", format_optional_digest(approved.sha));
    match (approved.sha, approved.brought_back) {
        (None, _) => format!("{line} (deleted)"),
        (_, true) => format!("{line} (the displaced version is back on disk)"),
        _ => line,
    }
}

pub fn format_restored_file(finding: &Finding) -> String {
    let (approved, previous_sha) =
        (format_optional_digest(finding.approved_sha), format_optional_digest(finding.found_sha));
    let (quarantine_path, patch) =
        (format_optional_path(finding.quarantine.as_deref()), format_optional_path(finding.patch.as_deref()));
    let path = escape_unprintable_chars(&finding.path);
    format!(
        "RESTORED {path} approvedSha={approved} previousSha={previous_sha} quarantine={quarantine_path} patch={patch}"
    )
}

fn format_optional_digest(sha: Option<Digest>) -> String {
    sha.map_or("-".into(), |sha| sha.to_hex())
}

fn format_optional_path(path: Option<&Path>) -> String {
    path.map_or("-".into(), |path| escape_unprintable_chars(&path.to_string_lossy()).into_owned())
}

/// Escapes as `\uXXXX` each character of `json` that satisfies `must_escape`.
fn escape_json_chars(json: &str, must_escape: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match must_escape(character) {
            true => text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => text.push(character),
        }
    }
    text
}
