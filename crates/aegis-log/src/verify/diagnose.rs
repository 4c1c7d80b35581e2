//! Maps a fault in the chain to the kind of tampering that causes it.

use aegis_common::error::{Error, Result};

use super::{Failure, Reason};
use crate::chain::{Chain, ChainFault};
use crate::damage::BreakReason;
use crate::entry::MAX_LINE_BYTES;
use crate::keys::PublicKey;
use crate::{Entry, Position, Reader, field};

pub fn diagnose_chain_fault(
    fault: ChainFault,
    entry: &Entry,
    position: Position,
    chain: &Chain,
    reader: &Reader,
) -> Result<Failure> {
    let (actual_seq, expected_seq) = (entry.seq, chain.next_seq);
    let signer_key = Chain::from_mark(entry).map(|mark_state| mark_state.key).filter(|key| entry.is_signed_by(key));
    let (reason, message) = match fault {
        ChainFault::Hash => (Reason::Edited, "its content no longer matches its hash".into()),
        _ if signer_key.is_some_and(|key| key != chain.key) && actual_seq == expected_seq => {
            let [new_key, old_key] = [signer_key.unwrap_or(chain.key), chain.key].map(|key| key.fingerprint());
            (Reason::OtherKey, format!("the key changes from {old_key} to {new_key} here, with no handover"))
        }
        ChainFault::Seq if actual_seq > expected_seq && has_later_entry(expected_seq, position, reader)? => {
            (Reason::Reordered, format!("entry {actual_seq} is at this position, and entry {expected_seq} comes later"))
        }
        ChainFault::Seq if actual_seq == expected_seq + 1 => {
            (Reason::Removed, format!("entry {expected_seq} is missing"))
        }
        ChainFault::Seq if actual_seq > expected_seq => {
            (Reason::Removed, format!("entries {expected_seq} to {} are missing", actual_seq - 1))
        }
        ChainFault::Seq => (Reason::Forked, format!("a second entry numbered {actual_seq} is at this position")),
        _ if !entry.is_signed_by(&chain.key) => {
            return Ok(describe_invalid_signature(chain.size(), false).with_position(position));
        }
        ChainFault::Link => (Reason::Forked, "it continues another history than the entries before it".into()),
        ChainFault::Key | ChainFault::Mark => {
            (Reason::Forked, "its summary of the earlier entries does not match them".into())
        }
        ChainFault::Handover => (Reason::OtherKey, "it hands over to a key that did not sign the handover".into()),
        ChainFault::Version => {
            return Err(Error::Invalid(format!(
                "entry {actual_seq} is in a newer format; upgrade openclaw-aegis-signer"
            )));
        }
    };
    Ok(Failure::new(chain.size(), reason, message).with_position(position))
}

fn has_later_entry(seq: u64, mut start: Position, reader: &Reader) -> Result<bool> {
    // Another writer's lines may be spaced in any way, so only the number is certain to be there.
    while let Some((position, entry)) = reader.find_entry_containing(start, &format!("{seq},"))? {
        if entry.seq == seq {
            return Ok(true);
        }
        start = position + entry.line().len() as u64;
    }
    Ok(false)
}

/// `may_be_wrong_key` is true for the first entry of a log that has no `mark_key`.
pub fn describe_invalid_signature(index: u64, may_be_wrong_key: bool) -> Failure {
    match may_be_wrong_key {
        true => {
            Failure::new(index, Reason::OtherKey, "this public key did not sign it; check that it is the log's key")
        }
        false => Failure::new(index, Reason::Edited, "its signature does not match: it was modified or forged"),
    }
}

pub fn describe_invalid_line(index: u64, line: &[u8]) -> Failure {
    let message = match line {
        _ if line.len() > MAX_LINE_BYTES => "this line is over the limit of 1 MiB, so it is not an entry",
        _ if Entry::is_noncanonical(line) => "a program has reformatted this line; verify the file as it was written",
        _ => "this line is not an entry; a log is UTF-8, with one JSON object a line",
    };
    Failure::new(index, Reason::Edited, message)
}

pub fn describe_wrong_key(
    index: u64,
    signer_key: &PublicKey,
    trusted_key: &PublicKey,
    key_change_seq: Option<u64>,
) -> Failure {
    let (signer_key, trusted_key) = (signer_key.fingerprint(), trusted_key.fingerprint());
    let remedy = key_change_seq.map_or("use the log's own public key".into(), |seq| {
        format!("the key changes to it at entry {seq}, with no handover")
    });
    Failure::new(index, Reason::OtherKey, format!("it is signed by key {signer_key}, not by {trusted_key}; {remedy}"))
}

/// The failure that a `break` entry records.
pub fn describe_break_entry(index: u64, entry: &Entry) -> Failure {
    let damage = entry.get_text(field::REASON).and_then(|name| BreakReason::from_name(&name));
    let (reason, description) = match damage {
        Some(BreakReason::TailTruncated) => (Reason::TailCut, "entries that it had checkpointed were gone"),
        Some(BreakReason::Rewritten) => (Reason::Forked, "entries that it had checkpointed were replaced"),
        Some(BreakReason::KeyChanged) => (Reason::OtherKey, "its key was replaced"),
        Some(BreakReason::CheckpointMissing) => (Reason::CheckpointMissing, "its checkpoint was gone"),
        Some(BreakReason::CheckpointInvalid) => {
            (Reason::CheckpointForged, "its checkpoint was not one that it had signed")
        }
        Some(BreakReason::CorruptEntries) | None => (Reason::Edited, "the last entries were damaged"),
    };
    Failure::new(index, reason, format!("on {} the signer found that {description}", entry.ts()))
}
