//! Checks hashes, links, `seq` values, signatures and checkpoints in one pass, in memory that does not grow with the
//! log.

mod diagnose;
mod parallel;
mod signatures;
mod verdict;

use aegis_common::error::{Error, Result};
use aegis_common::text::format_count;
pub(crate) use parallel::verify_range_parallel;
use signatures::SignatureChecker;
pub use verdict::{Failure, LogEvents, Note, Reason, Verdict};

use crate::chain::Chain;
use crate::checkpoint::Checkpoint;
use crate::entry::may_be_torn_write;
use crate::keys::PublicKey;
use crate::{Entry, EntryKind, Position, Reader, field};

pub(crate) struct VerifyParameters<'a> {
    /// Any key that the chain has had.
    pub key: PublicKey,
    /// The log's start, or a mark. What comes before it is not read.
    pub start_position: Position,
    /// Checkpoints that the log must extend, each with its name in messages.
    pub checkpoints: &'a [(String, Checkpoint)],
    /// Signatures of entries before this index are not checked. One of `checkpoints` must cover those entries.
    pub first_signature_index: u64,
    /// The index at which to stop, if that is not the log's end.
    pub end_index: Option<u64>,
}

/// Verifies every signature of the whole log under `key`, against no checkpoint.
pub fn verify_chain(reader: &Reader, key: PublicKey) -> Result<Verdict> {
    let parameters =
        VerifyParameters { key, start_position: 0, checkpoints: &[], first_signature_index: 0, end_index: None };
    verify_log(reader, &parameters, &mut |_, _| ())
}

/// Verifies the range that `parameters` specifies. `visit` receives each entry before its signature is checked, so its
/// results count only if the verdict is `ok`.
pub(crate) fn verify_log(
    reader: &Reader,
    parameters: &VerifyParameters,
    visit: &mut dyn FnMut(&Entry, Position),
) -> Result<Verdict> {
    let first_mark = reader.find_first_mark(parameters.start_position)?;
    let first_key = first_mark.as_ref().map_or(parameters.key, |mark| mark.chain.key);
    let (chain, has_no_mark) =
        (read_initial_chain(reader, parameters.start_position, first_key)?, first_mark.is_none());
    let (first_index, first_seq) = (chain.size(), chain.next_seq);
    let mut verifier = ChainVerifier {
        reader,
        parameters,
        chain,
        keys: vec![(0, first_key)],
        events: LogEvents::default(),
        is_torn: false,
    };

    let (chain_failure, signature_failure) =
        SignatureChecker::run_in_scope(|signatures| verifier.verify_entries(signatures, visit));
    let signature_failure = signature_failure.map(|(index, position)| {
        diagnose::describe_invalid_signature(index, has_no_mark && index == 0).with_position(position)
    });
    let mut failure = signature_failure.into_iter().chain(chain_failure?).min_by_key(|failure| failure.index);

    if !verifier.has_trusted_key(failure.is_some())? {
        let key_change_seq = reader
            .find_entry_containing(0, &format!(r#""{}":"{}""#, field::MARK_KEY, parameters.key))?
            .map(|(_, entry)| entry.seq);
        failure = Some(
            diagnose::describe_wrong_key(first_index, &first_key, &parameters.key, key_change_seq)
                .with_position(parameters.start_position),
        );
    }
    let pruned_before_seq = verifier.events.pruned_before_seq;
    if failure.is_none()
        && parameters.start_position == 0
        && parameters.end_index.is_none()
        && first_index > 0
        && first_seq > pruned_before_seq
    {
        let message =
            format!("entries {pruned_before_seq} to {} are missing, and no signed prune covers them", first_seq - 1);
        failure = Some(Failure::new(pruned_before_seq + first_index - first_seq, Reason::Removed, message));
    }
    let failure =
        failure.map_or_else(|| verifier.find_unsatisfied_checkpoint(first_index), |failure| Ok(Some(failure)))?;
    verifier.into_verdict(first_index, failure)
}

/// The state before the entry at `start`, from its own fields. Otherwise an empty chain, which that entry then fails.
fn read_initial_chain(reader: &Reader, start: Position, key: PublicKey) -> Result<Chain> {
    let first_entry = reader.read_entry_at(start)?.filter(|entry| entry.has_valid_hash());
    let resume_from_mark =
        |entry| Chain::from_mark(entry).filter(|chain| chain.size() > 0 && chain.next_seq >= chain.size());
    let chain =
        first_entry.as_ref().and_then(|entry| resume_from_mark(entry).or_else(|| Chain::from_first_entry(entry, key)));
    Ok(chain.unwrap_or_else(|| Chain::new(0, key)))
}

struct ChainVerifier<'a> {
    reader: &'a Reader,
    parameters: &'a VerifyParameters<'a>,
    chain: Chain,
    /// The index of the first entry that each key signs, and that key.
    keys: Vec<(u64, PublicKey)>,
    events: LogEvents,
    is_torn: bool,
}

impl ChainVerifier<'_> {
    /// Stops at the first invalid entry.
    fn verify_entries(
        &mut self,
        signatures: &mut SignatureChecker,
        visit: &mut dyn FnMut(&Entry, Position),
    ) -> Result<Option<Failure>> {
        let mut lines = self.reader.read_lines(self.parameters.start_position);
        let mut checkpoint_failure = self.find_contradicted_checkpoint();
        let end_index = self.parameters.end_index.unwrap_or(u64::MAX);
        while let Some(line) = lines.next_line()?.filter(|_| self.chain.size() < end_index) {
            let (index, position, key) = (self.chain.size(), line.position, self.chain.key);
            self.is_torn = line.is_torn;
            let Some(entry) = Entry::parse(line.bytes) else {
                if line.is_torn && may_be_torn_write(line.bytes) {
                    break;
                }
                return Ok(Some(diagnose::describe_invalid_line(index, line.bytes).with_position(position)));
            };
            if let Err(fault) = self.chain.accept_entry(&entry) {
                return diagnose::diagnose_chain_fault(fault, &entry, position, &self.chain, self.reader).map(Some);
            }
            if self.chain.key != key {
                self.keys.push((index + 1, self.chain.key));
            }
            let requires_signature = self.chain.key != key || self.chain.break_seq.is_some();
            visit(&entry, position);
            if (requires_signature || index >= self.parameters.first_signature_index)
                && !signatures.add_entry((index, position), &key, &entry)
            {
                return Ok(None);
            }
            if let Some(seq) = self.chain.break_seq {
                let break_entry =
                    if entry.kind() == Some(EntryKind::Break) { None } else { self.reader.find_entry(seq)? };
                let (index, entry) = break_entry.unwrap_or((index, entry));
                return Ok(Some(diagnose::describe_break_entry(index, &entry)));
            }
            self.events.add_entry(&entry);
            checkpoint_failure = checkpoint_failure.or_else(|| self.find_contradicted_checkpoint());
        }
        Ok(checkpoint_failure)
    }

    /// The failure for a checkpoint that has the chain's current size and a different root.
    fn find_contradicted_checkpoint(&self) -> Option<Failure> {
        let has_current_size =
            |checkpoint: &Checkpoint| checkpoint.size == self.chain.size() && !self.has_other_origin(checkpoint);
        let mut candidates = self.parameters.checkpoints.iter().filter(|(_, checkpoint)| has_current_size(checkpoint));
        let (name, checkpoint) = candidates.find(|(_, checkpoint)| checkpoint.root != self.chain.tree.root())?;
        let entries = format_count(checkpoint.size, "entry", "entries");
        let is_signed = self.keys.iter().any(|(_, key)| checkpoint.is_signed_by(key));
        let message = format!("the first {entries} are not those that {name} covers: history was rewritten");
        Some(match is_signed {
            true => Failure::new(checkpoint.size.saturating_sub(1), Reason::Forked, message),
            false => self.describe_unsigned_checkpoint(name),
        })
    }

    fn find_unsatisfied_checkpoint(&self, first_index: u64) -> Result<Option<Failure>> {
        let size = self.chain.size();
        for (name, checkpoint) in self.parameters.checkpoints {
            if checkpoint.size < first_index {
                let message =
                    format!("{name} ends before entry {first_index}, where the log starts since it was pruned");
                return Err(Error::Invalid(format!("{message}; use a newer checkpoint, or restore the segments")));
            }
            // A retired key may not sign a checkpoint that covers entries after its handover.
            let key_index = self.keys.iter().rposition(|(start_index, _)| *start_index < checkpoint.size).unwrap_or(0);
            let is_signed = self.keys[key_index..].iter().any(|(_, key)| checkpoint.is_signed_by(key))
                || (checkpoint.size > size && checkpoint.is_signed_by(&self.parameters.key))
                || (checkpoint.size == first_index
                    && self
                        .reader
                        .read_key_history()?
                        .handovers()
                        .iter()
                        .any(|handover| handover.to == self.keys[0].1 && checkpoint.is_signed_by(&handover.from)));
            // An archived chain may have had keys that this one does not know.
            let may_be_archived = self.has_other_origin(checkpoint) && self.events.predecessor.is_some();
            if !is_signed && !may_be_archived {
                return Ok(Some(self.describe_unsigned_checkpoint(name)));
            }
            if self.has_other_origin(checkpoint) {
                let (origin, remedy) = (&checkpoint.origin, "if that was archived, check it against the archive");
                let message = format!("{name} is for the log {origin}, which this one replaced; {remedy}");
                return Ok(Some(Failure::new(first_index, Reason::Forked, message)));
            }
            if checkpoint.size > size {
                let entries = format_count(checkpoint.size, "entry", "entries");
                let message = format!("{name} covers {entries}, and the log ends after {size}");
                return Ok(Some(Failure::new(size, Reason::TailCut, message)));
            }
        }
        Ok(None)
    }

    fn has_other_origin(&self, checkpoint: &Checkpoint) -> bool {
        self.chain.origin.as_ref().is_some_and(|origin| *origin != checkpoint.origin)
    }

    fn describe_unsigned_checkpoint(&self, name: &str) -> Failure {
        Failure::new(self.chain.size(), Reason::CheckpointForged, format!("{name} is not signed by this log's key"))
    }

    /// Whether `parameters.key` signed in this chain, or handed over to its first key. A handover that verification did
    /// not reach counts for a range that ends before it, and if `has_failed`, so that the real failure is reported.
    fn has_trusted_key(&self, has_failed: bool) -> Result<bool> {
        let (trusted_key, first_key) = (self.parameters.key, self.keys[0].1);
        if self.keys.iter().any(|(_, key)| *key == trusted_key) {
            return Ok(true);
        }
        let key_history = self.reader.read_key_history()?;
        let mut later_handovers = key_history.handovers().iter().skip_while(|handover| handover.from != trusted_key);
        // Anyone can copy the handovers, so a range passes by them only if they also contain its first key.
        let is_partial = has_failed || (self.parameters.end_index.is_some() && key_history.contains_key(&first_key));
        Ok(later_handovers.any(|handover| handover.to == first_key)
            || (is_partial && key_history.contains_key(&trusted_key)))
    }

    fn into_verdict(self, first_index: u64, mut failure: Option<Failure>) -> Result<Verdict> {
        if let Some(failure) = &mut failure {
            (failure.file, failure.line) =
                failure.position.map(|position| self.reader.find_line_number(position)).transpose()?.flatten().unzip();
        }
        let entries = failure.as_ref().map_or(self.chain.size(), |failure| failure.index).saturating_sub(first_index);
        let mut verdict = Verdict { ok: failure.is_none(), entries, failure, notes: Vec::new(), chain: self.chain };
        if verdict.ok {
            self.events.add_notes(&mut verdict);
            if self.is_torn {
                verdict
                    .add_note("torn", "the last line is unfinished, as after a crash; the next entry will record that");
            }
        }
        Ok(verdict)
    }
}
