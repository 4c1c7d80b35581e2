//! The result of checking one file.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::text::quote_shell_word;
use serde::Serialize;

use super::manifest::{FileChange, FileState, Manifest, POLICY_KEY, TrackedFile};
use super::policy::{Mode, Policy};
use super::store::SeekableRead;
use super::workspace::Workspace;
use crate::diff::{Diff, DiffAnnotation};
use crate::review::digest_prefix::DigestPrefix;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingStatus {
    #[default]
    Ok,
    Changed,
    /// It had changed, and the approved version is back. The displaced one can still be approved.
    Restored,
    Missing,
    /// It has no baseline.
    New,
    /// A link that nobody approved, or something that cannot be read as a file.
    Unusable,
    /// The fault is in the guard's own state.
    Damaged,
}

impl FindingStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Changed => "changed",
            Self::Restored => "restored",
            Self::Missing => "missing",
            Self::New => "new",
            Self::Unusable => "unusable",
            Self::Damaged => "damaged",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    #[serde(skip)]
    pub key: String,
    /// From the workspace, or absolute for a file outside it.
    pub path: String,
    pub absolute_path: PathBuf,
    pub mode: Mode,
    pub priority: Option<String>,
    pub status: FindingStatus,
    pub approved_sha: Option<Digest>,
    pub found_sha: Option<Digest>,
    /// The digest that an approval of this change must name.
    pub digest: Option<Digest>,
    pub at: Option<String>,
    pub cause: Option<String>,
    /// The `seq` of each call that `cause` names.
    pub calls: Vec<u64>,
    pub added: u64,
    pub removed: u64,
    pub remark: Option<DiffAnnotation>,
    /// Set when the file lost over half its bytes: its size before and after.
    pub shrank: Option<[u64; 2]>,
    /// The version that was on disk just before.
    pub previous: Option<Digest>,
    pub patch: Option<PathBuf>,
    pub quarantine: Option<PathBuf>,
    pub error: Option<String>,
    pub approve_command: Option<String>,
    pub restore_command: Option<String>,
}

impl Finding {
    pub fn from_corruption(path: &Path, error: String) -> Self {
        let (path, absolute_path) = (path.display().to_string(), path.to_owned());
        Self {
            key: path.clone(),
            path,
            absolute_path,
            status: FindingStatus::Damaged,
            error: Some(error),
            ..Self::default()
        }
    }

    /// A description that follows the file's name in a message. It contains no untrusted text.
    pub fn format_summary(&self) -> String {
        let description = match self.status {
            FindingStatus::Ok => return "is as approved".into(),
            FindingStatus::Damaged => return "has a fault in the guard's state".into(),
            FindingStatus::Changed => "changed",
            FindingStatus::Restored if self.found_sha.is_none() => return "was deleted, and has been restored".into(),
            FindingStatus::Restored => "changed, and has been restored",
            FindingStatus::Missing => "was deleted",
            FindingStatus::New => "has no baseline",
            FindingStatus::Unusable => "is no longer a plain file",
        };
        let line_counts = (self.added + self.removed > 0).then(|| format!("+{} -{} lines", self.added, self.removed));
        let size_change =
            self.shrank.map(|[old_value, new_value]| format!("it shrank from {old_value} to {new_value} bytes"));
        let details: Vec<_> = [line_counts, self.remark.map(|annotation| annotation.description().into()), size_change]
            .into_iter()
            .flatten()
            .collect();
        let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join("; ")) };
        format!(
            "{description}{details}{}",
            if self.is_held() && self.at.is_some() { " and awaits approval" } else { "" }
        )
    }

    pub fn is_policy(&self) -> bool {
        self.key == POLICY_KEY
    }

    /// Whether the gateway gives the model the approved text in place of what is on disk.
    pub fn is_held(&self) -> bool {
        self.mode == Mode::Restore
            && !matches!(self.status, FindingStatus::Ok | FindingStatus::Restored | FindingStatus::Damaged)
    }
}

impl Workspace<'_> {
    /// Builds the finding for `key` with `change`, or a clean finding if `change` is `None`.
    pub fn build_finding(
        &self,
        manifest: &Manifest,
        policy: &Policy,
        key: &str,
        change: Option<&FileChange>,
    ) -> Finding {
        let (file, target) = (manifest.get_file(key), policy.find_target(key).filter(|_| key != POLICY_KEY));
        let approved_sha = file.baseline().map(|version| version.sha);
        let clean_finding = Finding {
            key: key.into(),
            path: self.paths.format_key(key),
            absolute_path: self.paths.resolve_key(key),
            mode: target.map(|target| target.mode).unwrap_or_default(),
            priority: target.and_then(|target| target.priority.clone()),
            approved_sha,
            found_sha: approved_sha,
            ..Finding::default()
        };
        let Some(change) = change else { return clean_finding };
        let (status, error) = match &change.file_state {
            FileState::Missing => (FindingStatus::Missing, None),
            FileState::Unusable(reason) => (FindingStatus::Unusable, Some(reason.clone())),
            FileState::File(version) if !file.has_trusted_path(version) => {
                (FindingStatus::Unusable, version.link.as_ref().map(|link| format!("it is now a symlink to {link}")))
            }
            FileState::File(_) => {
                (if approved_sha.is_some() { FindingStatus::Changed } else { FindingStatus::New }, None)
            }
        };
        let sizes = change
            .before
            .as_ref()
            .zip(change.file_state.version())
            .map(|(old_value, new_value)| [old_value.size, new_value.size]);
        let digest = (!matches!(change.file_state, FileState::Unusable(_))).then(|| change.file_state.id());
        let can_restore = matches!(status, FindingStatus::Changed | FindingStatus::Missing);
        Finding {
            status,
            found_sha: change.file_state.version().map(|version| version.sha),
            digest,
            at: Some(change.at.clone()),
            cause: Some(change.cause.clone()),
            calls: change.calls.clone(),
            added: change.added,
            removed: change.removed,
            remark: change.remark,
            shrank: sizes.filter(|[old_value, new_value]| new_value * 2 < *old_value),
            previous: change.before.as_ref().map(|version| version.id()),
            patch: change.patch.as_ref().map(|name| self.get_patch_path(name)),
            error: error.or_else(|| change.fault.clone()),
            approve_command: digest.map(|id| {
                format!("{} --digest {}", self.format_file_command("approve", key), DigestPrefix::from_digest(id))
            }),
            restore_command: can_restore.then(|| self.format_file_command("restore", key) + " --to approved"),
            ..clean_finding
        }
    }

    pub fn format_file_command(&self, subcommand: &str, key: &str) -> String {
        let file_argument =
            if key == POLICY_KEY { "--policy".into() } else { format!("--file={}", quote_shell_word(key)) };
        format!("{} {subcommand} {file_argument}", self.format_command())
    }

    /// Hashes the approved snapshot, and sets `error` if it is damaged or missing.
    pub fn with_snapshot_error(&self, finding: Finding) -> Finding {
        if finding.error.is_some() || finding.approved_sha.is_none_or(|sha| self.open_object_store().is_intact(sha)) {
            return finding;
        }
        let error = Some("its approved snapshot is damaged or missing, so it cannot be restored".into());
        Finding { error, restore_command: None, ..finding }
    }

    /// Describes the change that the last restore of `key` undid.
    pub fn build_displaced_finding(&self, manifest: &Manifest, policy: &Policy, key: &str) -> Option<Finding> {
        let change = manifest.get_file(key).displaced.as_deref()?;
        let quarantine = Some(self.get_quarantine_path(key, change.file_state.id()));
        let finding = self.build_finding(manifest, policy, key, Some(change));
        Some(Finding { status: FindingStatus::Restored, quarantine, restore_command: None, error: None, ..finding })
    }

    /// The diff from the approved version to `file_state`, whose bytes come from `source` or else from the store.
    pub fn compute_diff(
        &self,
        key: &str,
        file: &TrackedFile,
        file_state: &FileState,
        source: Option<Box<dyn SeekableRead>>,
    ) -> Option<Diff> {
        let store = self.open_object_store();
        let new_stream = match file_state {
            FileState::Missing => store.open_object(None),
            FileState::File(version) if file.has_trusted_path(version) => {
                source.or_else(|| store.open_object(Some(version.sha)))
            }
            _ => None,
        };
        let (new_stream, old_stream) = (new_stream?, store.open_object(file.baseline().map(|version| version.sha))?);
        let name = self.paths.format_key(key);
        Diff::from_streams(old_stream, new_stream, [&format!("approved/{}", name.trim_start_matches('/')), &name]).ok()
    }
}
