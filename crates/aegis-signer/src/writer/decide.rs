//! Applies the owner's decisions, while other writers continue to append.

use std::path::PathBuf;
use std::sync::Arc;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs;
use aegis_common::fs::LockFile;
use aegis_log::anchors::format_pin_anchor;
use aegis_log::chain::Chain;
use aegis_log::event::{ApprovalChange, Decision, Observation};
use aegis_log::handover::Handover;
use aegis_log::keys::PublicKey;
use aegis_log::{EntryKind, Reader, Record, field};

use super::state::{LOCK_TIMEOUT, WriterState};
use crate::archive::{ArchiveReason, begin_archive};
use crate::keys::Keys;
use crate::sign::{sign_handover, sign_next_entry};
use crate::tail::{ScanLimit, Tail};

/// What a decision produced.
pub enum DecisionResult {
    Signed,
    Rotated(Handover),
    /// The directory of the old chain, and the keys of the old and the new chain.
    Archived {
        directory: PathBuf,
        keys: [PublicKey; 2],
    },
}

impl WriterState {
    pub(super) fn apply_decision(self: &Arc<Self>, decision: Decision) -> Result<DecisionResult> {
        match decision {
            Decision::Approve { observation, changes, digest } => {
                self.commit_records(|chain| build_approval_records(observation, changes, digest, chain))?;
            }
            Decision::PinWorkspace { context, path } => {
                let record = context
                    .to_record(EntryKind::Workspace)
                    .with_anchor(format_pin_anchor(path), Digest::hash(&context.workspace));
                self.commit_records(|_| vec![record])?;
            }
            Decision::Inherit { origin, anchors } => {
                let create_record = |(name, digest)| {
                    Record::new(EntryKind::Inherited).with_text("origin", &origin).with_anchor(name, digest)
                };
                self.commit_records(|_| anchors.into_iter().map(create_record).collect())?;
            }
            Decision::Rotate => return self.rotate_key(),
            Decision::Archive { is_compromised: true } => {
                return self.archive_chain(ArchiveReason::Compromised);
            }
            Decision::Archive { is_compromised: false } => return self.archive_chain(ArchiveReason::Archived),
            Decision::Prune { before_seq, segments } => self.prune_segments(before_seq, &segments)?,
        }
        Ok(DecisionResult::Signed)
    }

    fn rotate_key(&self) -> Result<DecisionResult> {
        let config = &self.config;
        let handover = self.with_exclusive_lock(|tail| {
            ensure_no_break_entry(tail)?;
            let next_keys =
                Keys { private_key: config.keys.stage_successor_key()?, replay_key: tail.keys.replay_key.clone() };
            let handover = sign_handover(&tail.chain, &tail.keys.private_key, &next_keys.private_key);
            let key_history = Reader::open(&config.path)?.read_key_history()?.with_handover(handover.clone());
            tail.write(config, |chain, keys, output| {
                let record = Record::new(EntryKind::Rotate).with_text(field::HANDOVERS, key_history.encode());
                sign_next_entry(chain, record, keys, config.digest_mode, output)?;
                chain.request_mark();
                sign_next_entry(chain, Record::new(EntryKind::Key), &next_keys, config.digest_mode, output).map(drop)
            })?;
            // From here on only the new key may sign, even if this process cannot finish.
            tail.keys = next_keys;
            tail.clone_file(&config.path)?.sync_data().with_io_context("sync", config.path.active_path())?;
            config.keys.promote_successor_key(&tail.keys.private_key)?;
            Ok(handover)
        })?;
        self.flush()?;
        Ok(DecisionResult::Rotated(handover))
    }

    fn archive_chain(&self, reason: ArchiveReason) -> Result<DecisionResult> {
        let config = &self.config;
        self.flush()?;
        self.with_exclusive_lock(|tail| {
            let private_key = match reason {
                ArchiveReason::Compromised => {
                    config.keys.back_up_replay_key().and_then(|()| config.keys.stage_successor_key())?
                }
                _ => config.keys.open()?.private_key,
            };
            let keys = Keys { private_key, replay_key: tail.keys.replay_key.clone() };
            let directory = begin_archive(config, &Reader::open(&config.path)?, &tail.chain, &keys, reason)?;
            Ok(DecisionResult::Archived { directory, keys: [tail.chain.key, keys.private_key.public_key()] })
        })
    }

    fn prune_segments(&self, before_seq: u64, segments: &[PathBuf]) -> Result<()> {
        let config = &self.config;
        self.with_exclusive_lock(|tail| {
            ensure_no_break_entry(tail)?;
            let key_history = Reader::open(&config.path)?.read_key_history()?;
            let handovers = key_history.latest_key().map(|_| key_history.encode());
            let record = Record::new(EntryKind::Prune).with_integer(field::BEFORE, before_seq);
            tail.append(
                [record
                    .with_optional_field(handovers, |record, handovers| record.with_text(field::HANDOVERS, handovers))],
                config,
            )
        })?;
        self.flush()?;
        segments.iter().try_for_each(|segment| std::fs::remove_file(segment).with_io_context("remove", segment))?;
        fs::sync_directory(fs::get_parent(config.path.active_path()))
    }

    /// Runs `operation` under both the checkpoint lock and the append lock.
    fn with_exclusive_lock<T>(&self, operation: impl FnOnce(&mut Tail) -> Result<T>) -> Result<T> {
        let lock = LockFile::open(&self.config.path.get_checkpoint_lock_path())?;
        let _guard = lock.lock(LOCK_TIMEOUT)?;
        self.with_tail(LOCK_TIMEOUT, ScanLimit::Unbounded, operation)
    }
}

fn ensure_no_break_entry(tail: &Tail) -> Result<()> {
    match tail.chain.break_seq {
        Some(seq) => Err(Error::Refused(format!("the log is broken at entry {seq}; run `aegis archive` first"))),
        None => Ok(()),
    }
}

/// The approvals are anchored after the observations, so a write that a power failure truncates approves nothing.
fn build_approval_records(
    observation: Observation,
    changes: Vec<ApprovalChange>,
    digest: Digest,
    chain: &Chain,
) -> Vec<Record> {
    let subject = observation.subject.clone();
    let mut approvals: Vec<_> = changes.into_iter().map(ApprovalChange::into_record).collect();
    let last_approval = approvals.pop().map(|record| record.with_anchor(subject.format_approvals_anchor(), digest));
    let needs_migration = last_approval.is_some() && chain.anchors.contains_key(&subject.format_version_1_anchor());
    let mut records = observation.into_records();
    records.extend(approvals.into_iter().chain(last_approval));
    if needs_migration {
        records.push(Record::new(EntryKind::Migration).with_anchor(subject.format_version_1_anchor(), Digest::ZERO));
    }
    records
}

#[cfg(test)]
mod tests {
    use aegis_log::anchors::Subject;
    use aegis_log::record::FieldValue;

    use super::*;
    use crate::PrivateKey;

    /// The anchors that a decision with `changes` sets or removes, in order, in a chain with a version 1 anchor.
    fn list_anchor_names(changes: Vec<ApprovalChange>) -> Vec<String> {
        let (mut chain, digest) = (Chain::new(0, PrivateKey::from_seed(&[1; 32]).public_key()), Digest([1; 32]));
        chain.anchors.insert("skills".into(), digest);
        let observation = Observation { subject: Subject::Skills, events: Vec::new(), digest: Some(digest) };
        let records = build_approval_records(observation, changes, digest, &chain);
        let names = records.into_iter().flat_map(|record| record.fields).filter_map(|field| match field {
            (field::ANCHOR, FieldValue::Text(name)) => Some(name.into()),
            _ => None,
        });
        names.collect()
    }

    #[test]
    fn removes_the_version_1_anchor_only_after_anchoring_the_approvals() {
        assert_eq!(
            list_anchor_names(vec![ApprovalChange::Migration]),
            ["observed:skills", "approved:skills", "skills"]
        );
        assert_eq!(list_anchor_names(Vec::new()), ["observed:skills"]);
    }
}
