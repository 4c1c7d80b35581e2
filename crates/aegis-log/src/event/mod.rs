//! All that can be submitted to the log: an [`Event`] is an observation, and a [`Decision`] changes what is trusted.
//!
//! Each state that the log anchors has two digests. Events can set only that of the observations, so no event grants
//! an approval.

mod call;
mod cause;
mod guard;
mod skill;

use std::path::PathBuf;

use aegis_common::digest::Digest;
pub use call::{Call, CallResult, Outcome, StoredCall, StoredForm};
pub use cause::{CandidateCall, Cause};
pub use guard::{Drift, GuardApproval, GuardContext, GuardEvent};
pub use skill::{SkillApproval, SkillChangeKind, SkillEvent, SkillVersion};

use crate::EntryKind;
use crate::anchors::{Anchors, Subject};
use crate::record::Record;

pub enum Event {
    CallStart(Call),
    CallEnd(Call, CallResult),
    StoredCall(StoredCall),
    Guard(GuardContext, GuardEvent),
    Skill { actor: String, event: SkillEvent },
}

/// Events about `subject`, and the digest of its observations after them if that changed.
pub struct Observation {
    pub subject: Subject,
    pub events: Vec<Event>,
    pub digest: Option<Digest>,
}

pub enum ApprovalChange {
    Guard(GuardContext, GuardApproval),
    Skill {
        actor: String,
        approval: SkillApproval,
    },
    /// The approvals of a version 1 document move to their own anchor.
    Migration,
}

pub enum Decision {
    /// Records `observation` and then `changes`, after which the subject's approvals have this `digest`.
    Approve { observation: Observation, changes: Vec<ApprovalChange>, digest: Digest },
    /// Binds the configured path with the digest `path` to the workspace in `context`.
    PinWorkspace { context: GuardContext, path: Digest },
    /// Copies the anchors of the log named `origin`.
    Inherit { origin: String, anchors: Anchors },
    /// Replaces the signing key inside the chain, and deletes the old private key.
    Rotate,
    /// Moves the chain to an archive and begins a linked one, under new keys if `is_compromised`.
    Archive { is_compromised: bool },
    /// Deletes `segments`, which hold the entries numbered below `before_seq`.
    Prune { before_seq: u64, segments: Vec<PathBuf> },
}

impl Event {
    pub fn into_record(self) -> Record {
        match self {
            Self::CallStart(call) => call.into_start_record(),
            Self::CallEnd(call, result) => call.into_end_record(&result),
            Self::StoredCall(call) => call.into_record(),
            Self::Guard(context, event) => event.into_record(&context),
            Self::Skill { actor, event } => event.into_record().with_id("actor", actor),
        }
    }
}

impl Observation {
    /// The last record sets the anchor. If there is no event, an `observations` record does.
    pub fn into_records(self) -> Vec<Record> {
        let mut records: Vec<_> = self.events.into_iter().map(Event::into_record).collect();
        if let Some(digest) = self.digest {
            let last_record = records.pop().unwrap_or_else(|| Record::new(EntryKind::Observations));
            records.push(last_record.with_anchor(self.subject.format_observations_anchor(), digest));
        }
        records
    }
}

impl ApprovalChange {
    pub fn into_record(self) -> Record {
        match self {
            Self::Guard(context, approval) => approval.into_record(&context),
            Self::Skill { actor, approval } => approval.into_record().with_id("actor", actor),
            Self::Migration => Record::new(EntryKind::Migration),
        }
    }
}

impl Decision {
    /// False for automatic decisions: first baselines, the first run, imports, migrations, workspace pins, inherited
    /// anchors and the removal of a skill's approval.
    pub fn requires_authorization(&self) -> bool {
        match self {
            Self::Approve { changes, .. } => changes.iter().any(|change| {
                matches!(
                    change,
                    ApprovalChange::Guard(_, GuardApproval::Change { via: Some(_), .. } | GuardApproval::Forget)
                        | ApprovalChange::Skill { approval: SkillApproval::Approve(_), .. }
                )
            }),
            Self::PinWorkspace { .. } | Self::Inherit { .. } => false,
            Self::Rotate | Self::Archive { .. } | Self::Prune { .. } => true,
        }
    }
}
