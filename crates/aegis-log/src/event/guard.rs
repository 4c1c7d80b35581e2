//! The guard's entries. `docs/guard.md` lists their fields.

use aegis_common::digest::Digest;

use super::cause::Cause;
use crate::EntryKind;
use crate::record::Record;

/// The fields that every entry of the guard has.
#[derive(Clone)]
pub struct GuardContext {
    pub workspace: String,
    pub actor: String,
    pub note: Option<String>,
}

/// What the guard observed or did to a file. None of these changes an approval.
pub enum GuardEvent {
    Drift(Box<Drift>),
    Revert { path: String },
    Restore { path: String, restored_sha: Option<Digest>, actual_sha: Option<Digest> },
    Corruption { path: String, is_repaired: bool },
}

pub struct Drift {
    pub path: String,
    pub mode: &'static str,
    pub status: &'static str,
    pub approved_sha: Option<Digest>,
    pub actual_sha: Option<Digest>,
    /// Lines added and removed.
    pub line_counts: Option<(u64, u64)>,
    /// The name and the digest of the patch file.
    pub patch: Option<(String, Digest)>,
    pub cause: Cause,
}

/// A change to what is approved in a workspace.
pub enum GuardApproval {
    /// The first approved version of a file. `mode` is `None` if the version was imported.
    Baseline {
        path: String,
        sha: Digest,
        mode: Option<&'static str>,
    },
    /// The number of further baselines, which have no entries of their own.
    OmittedBaselines(usize),
    InitialPolicy {
        path: String,
        sha: Digest,
    },
    /// `via` is `None` for a change made in the first run. `sha` is `None` for a deletion.
    Change {
        path: String,
        is_policy: bool,
        via: Option<&'static str>,
        previous_sha: Option<Digest>,
        sha: Option<Digest>,
    },
    FirstRun {
        status: &'static str,
        session: String,
    },
    Import {
        source: &'static str,
        head: Digest,
        record_count: u64,
        is_verified: bool,
    },
    Forget,
}

impl GuardContext {
    pub fn to_record(&self, kind: EntryKind) -> Record {
        let record = Record::new(kind).with_text("workspace", &self.workspace).with_text("actor", &self.actor);
        record.with_optional_text("note", self.note.as_ref())
    }
}

impl GuardEvent {
    pub(crate) fn into_record(self, context: &GuardContext) -> Record {
        let create_record = |kind, path: String| context.to_record(kind).with_text("path", path);
        match self {
            Self::Drift(drift) => (drift.cause.add_fields(create_record(EntryKind::Drift, drift.path)))
                .with_text("mode", drift.mode)
                .with_text("status", drift.status)
                .with_optional_text("approved_sha", drift.approved_sha)
                .with_optional_text("found_sha", drift.actual_sha)
                .with_optional_field(drift.line_counts, |record, (added_count, removed_count)| {
                    record.with_integer("added", added_count).with_integer("removed", removed_count)
                })
                .with_optional_field(drift.patch, |record, (name, sha)| {
                    record.with_text("patch", name).with_text("patch_sha", sha)
                }),
            Self::Revert { path } => create_record(EntryKind::Revert, path),
            Self::Restore { path, restored_sha, actual_sha } => create_record(EntryKind::Restore, path)
                .with_optional_text("restored_sha", restored_sha)
                .with_optional_text("found_sha", actual_sha),
            Self::Corruption { path, is_repaired } => create_record(EntryKind::GuardDamage, path)
                .with_text("reason", if is_repaired { "mended" } else { "lost" }),
        }
    }
}

impl GuardApproval {
    pub(crate) fn into_record(self, context: &GuardContext) -> Record {
        let create_record = |kind, path: String| context.to_record(kind).with_text("path", path);
        match self {
            Self::Baseline { path, sha, mode } => create_record(EntryKind::Baseline, path)
                .with_text("approved_sha", sha)
                .with_optional_text("mode", mode)
                .with_optional_text("via", mode.is_none().then_some("import")),
            Self::OmittedBaselines(count) => context.to_record(EntryKind::Baseline).with_integer("more_files", count),
            Self::InitialPolicy { path, sha } => create_record(EntryKind::Policy, path).with_text("approved_sha", sha),
            Self::Change { path, is_policy, via, previous_sha, sha } => {
                create_record(if is_policy { EntryKind::Policy } else { EntryKind::Approve }, path)
                    .with_text("via", via.unwrap_or("first-run"))
                    .with_optional_text("previous_sha", previous_sha)
                    .with_optional_text("approved_sha", sha)
            }
            Self::FirstRun { status, session } => {
                context.to_record(EntryKind::FirstRun).with_text("status", status).with_id("session", session)
            }
            Self::Import { source, head, record_count, is_verified } => (context.to_record(EntryKind::Import))
                .with_text("source", source)
                .with_text("head", head)
                .with_integer("records", record_count)
                .with_text("chain", if is_verified { "verified" } else { "broken" }),
            Self::Forget => context.to_record(EntryKind::Forget),
        }
    }
}
