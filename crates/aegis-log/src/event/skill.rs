//! The skill audit's entries. `docs/skills.md` lists their fields.

use aegis_common::digest::Digest;
use serde::{Deserialize, Serialize};

use super::cause::Cause;
use crate::EntryKind;
use crate::record::Record;

/// One version of a skill, and the id of its record in `logs.ndjson`.
pub struct SkillVersion {
    pub key: String,
    pub sha: Digest,
    pub level: String,
    pub log_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SkillChangeKind {
    Added,
    Changed,
    Removed,
    /// The same files under other rules.
    Rerated,
}

/// What the skill audit observed. None of these grants an approval.
pub enum SkillEvent {
    Init,
    Change {
        kind: SkillChangeKind,
        version: SkillVersion,
        file_count: usize,
        cause: Cause,
    },
    /// The end of a scan that found changes.
    Scan {
        commit: String,
        change_count: usize,
        skill_count: usize,
    },
    /// An agent's review. `reason` is the unsalted digest of its text.
    Review {
        version: SkillVersion,
        agent: String,
        verdict: String,
        reason: Digest,
    },
    /// The gate's result for an install or a proposal. `rating` is the skill's digest and level, if it could be rated.
    Gate {
        is_proposal: bool,
        name: String,
        decision: &'static str,
        rating: Option<(Digest, String)>,
    },
}

/// A change to which skills are approved.
pub enum SkillApproval {
    Approve(SkillVersion),
    Revoke(SkillVersion),
    /// The ledger is recreated, with only those approvals that still verify.
    Reset {
        reason: String,
    },
    /// Skill Auditor's approvals are imported, or are bound to the versions that the first scan found.
    Import {
        skill_count: usize,
        approval_count: usize,
        state_sha: Option<Digest>,
        baseline_sha: Option<Digest>,
    },
}

impl SkillVersion {
    fn into_record(self, kind: EntryKind) -> Record {
        let Self { key, sha, level, log_id } = self;
        Record::new(kind)
            .with_text("skill", key)
            .with_text("sha", sha)
            .with_text("level", level)
            .with_text("log_id", log_id)
    }
}

impl SkillEvent {
    pub(crate) fn into_record(self) -> Record {
        match self {
            Self::Init => Record::new(EntryKind::SkillsInit),
            Self::Change { kind, version, file_count, cause } => {
                let kind = match kind {
                    SkillChangeKind::Added => EntryKind::SkillAdded,
                    SkillChangeKind::Changed => EntryKind::SkillChanged,
                    SkillChangeKind::Removed => EntryKind::SkillRemoved,
                    SkillChangeKind::Rerated => EntryKind::SkillRerated,
                };
                cause.add_fields(version.into_record(kind).with_integer("files", file_count))
            }
            Self::Scan { commit, change_count, skill_count } => Record::new(EntryKind::SkillsScan)
                .with_text("commit", commit)
                .with_integer("changes", change_count)
                .with_integer("skills", skill_count),
            Self::Review { version, agent, verdict, reason } => version
                .into_record(EntryKind::SkillReview)
                .with_text("agent", agent)
                .with_text("verdict", verdict)
                .with_salted_digest("reason", reason),
            Self::Gate { is_proposal, name, decision, rating } => {
                Record::new(if is_proposal { EntryKind::SkillProposal } else { EntryKind::SkillInstall })
                    .with_id("skill", name)
                    .with_text("decision", decision)
                    .with_optional_field(rating, |record, (sha, level)| {
                        record.with_text("sha", sha).with_text("level", level)
                    })
            }
        }
    }
}

impl SkillApproval {
    pub(crate) fn into_record(self) -> Record {
        match self {
            Self::Approve(version) => version.into_record(EntryKind::SkillApprove),
            Self::Reset { reason } => Record::new(EntryKind::SkillsReset).with_text("reason", reason),
            Self::Revoke(version) => version.into_record(EntryKind::SkillRevoke),
            Self::Import { skill_count, approval_count, state_sha, baseline_sha } => {
                Record::new(EntryKind::SkillsImport)
                    .with_integer("skills", skill_count)
                    .with_integer("approvals", approval_count)
                    .with_optional_text("state_sha", state_sha)
                    .with_optional_text("baseline_sha", baseline_sha)
            }
        }
    }
}
