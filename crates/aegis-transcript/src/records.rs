//! Replays call records that were saved outside the host against the `tool` entries.

use std::collections::HashMap;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use serde_json::value::RawValue;

use crate::replay::{AlteredPart, ReplayStatus};
use crate::rows::get_member;
use crate::signed::{SignedEntry, hash_call_part};
use crate::transcript::CallRecord;

/// Each entry has its own salt, so out-of-order records that share an id must be compared with every candidate.
const MAX_COMPARISONS: usize = 4_000_000;
const MAX_COMPARISONS_PER_ENTRY: usize = 64;

/// A record with its precomputed digests.
pub struct HashedRecord<'a> {
    pub record: &'a CallRecord<'a>,
    pub args: Digest,
    pub result: Digest,
}

pub struct RecordOutcome {
    pub entry_index: Option<usize>,
    pub status: ReplayStatus,
    pub altered_parts: Vec<AlteredPart>,
}

impl<'a> HashedRecord<'a> {
    pub fn new(record: &'a CallRecord<'a>) -> Result<Self> {
        let id = record.call.as_ref().unwrap_or(&record.tool);
        Ok(Self {
            record,
            args: hash_call_part(record.args.get(), id)?,
            result: hash_call_part(record.result.get(), id)?,
        })
    }

    fn find_altered_parts(&self, entry: &SignedEntry) -> Vec<AlteredPart> {
        let is_same_result = entry.result.matches_digest(self.result);
        let get_stored_exit_code =
            || get_member::<i64>(&get_member::<Box<RawValue>>(self.record.result, "details")?, "exitCode");
        let checks = [
            (AlteredPart::Tool, entry.tool == self.record.tool),
            (AlteredPart::Arguments, entry.args.matches_digest(self.args)),
            (AlteredPart::Result, is_same_result),
            (
                AlteredPart::ExitCode,
                is_same_result
                    || get_stored_exit_code()
                        .zip(entry.exit_code)
                        .is_none_or(|(stored_code, signed_code)| stored_code == signed_code),
            ),
        ];
        checks.into_iter().filter(|(_, is_equal)| !is_equal).map(|(part, _)| part).collect()
    }
}

/// Each entry matches at most one record. Exact matches are assigned first, so that the edited record is the one
/// reported as altered even if ids repeat.
pub fn replay_records(records: &[HashedRecord], entries: &[SignedEntry]) -> Result<Vec<RecordOutcome>> {
    // An entry without a call id, as written by the original AEGIS signer, is keyed by its tool name.
    let mut indexes_by_key = HashMap::<_, Vec<usize>>::new();
    for (index, entry) in entries.iter().enumerate() {
        indexes_by_key.entry(entry.call.as_deref().ok_or(entry.tool.as_str())).or_default().push(index);
    }
    let mut entry_indexes = vec![None; records.len()];
    let (mut is_entry_used, mut comparison_count) = (vec![false; entries.len()], 0);
    let max_comparisons = MAX_COMPARISONS + MAX_COMPARISONS_PER_ENTRY * entries.len();
    for required_digest_count in [2, 1, 0] {
        let mut previous_index = 0;
        for (hashed_record, entry_index) in records.iter().zip(&mut entry_indexes) {
            let id_matches = hashed_record.record.call.as_deref().and_then(|id| indexes_by_key.get(&Ok(id)));
            let tool_matches =
                indexes_by_key.get(&Err(hashed_record.record.tool.as_str())).filter(|_| required_digest_count > 0);
            // Records are usually in log order, so the search resumes at the previous match.
            let mut candidates = id_matches.into_iter().chain(tool_matches).flat_map(|indexes| {
                let (earlier_indexes, later_indexes) =
                    indexes.split_at(indexes.partition_point(|index| *index < previous_index));
                later_indexes.iter().chain(earlier_indexes).copied()
            });
            let is_match = |index: &usize| {
                let SignedEntry { args, result, .. } = &entries[*index];
                comparison_count += 1;
                !is_entry_used[*index]
                    && match required_digest_count {
                        2 => args.matches_digest(hashed_record.args) && result.matches_digest(hashed_record.result),
                        1 => args.matches_digest(hashed_record.args) || result.matches_digest(hashed_record.result),
                        _ => true,
                    }
            };
            *entry_index = entry_index.or_else(|| candidates.find(is_match));
            if let Some(index) = *entry_index {
                (previous_index, is_entry_used[index]) = (index, true);
            }
            if comparison_count > max_comparisons {
                return Err(Error::Invalid(format!(
                    "matching took over {max_comparisons} comparisons, because too many records share a call id, or have \
                     none, and are edited or out of order; replay them in log order or in smaller batches"
                )));
            }
        }
    }
    let to_outcome = |(hashed_record, entry_index): (&HashedRecord, Option<usize>)| {
        let altered_parts =
            entry_index.map(|index| hashed_record.find_altered_parts(&entries[index])).unwrap_or_default();
        let status = match (entry_index, altered_parts.is_empty()) {
            (None, _) => ReplayStatus::NeverSigned,
            (_, true) => ReplayStatus::Matched,
            (_, false) => ReplayStatus::Altered,
        };
        RecordOutcome { entry_index, status, altered_parts }
    };
    Ok(records.iter().zip(entry_indexes).map(to_outcome).collect())
}
