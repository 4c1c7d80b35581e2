//! Pairs the calls of a transcript with signed calls, and assigns each a status.

use std::collections::{HashMap, HashSet, VecDeque};

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use serde::Serialize;

use crate::rows::Reply;
use crate::shortened::is_truncated_copy;
use crate::signed::{SignedCall, SignedEntry, TranscriptOwner, hash_call_part};
use crate::transcript::{Transcript, TranscriptCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayStatus {
    Matched,
    Altered,
    NeverSigned,
    /// Signed, and not in a transcript that covers its time.
    Missing,
    /// Signed before the transcript's first message.
    Pruned,
    /// Older than the log's first entry.
    BeforeLog,
    /// No end was signed.
    Unfinished,
    /// Signed, but the form in which the host stored it was not.
    Unconfirmed,
    /// Signed in the conversation that this one was forked from.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AlteredPart {
    Tool,
    Arguments,
    Result,
    ExitCode,
    Time,
}

/// At least one of `call` and `signed` is `Some`.
pub struct ReplayFinding<'a> {
    pub call: Option<&'a TranscriptCall<'a>>,
    pub signed_data: Option<&'a SignedCall>,
    pub status: ReplayStatus,
    pub altered_parts: Vec<AlteredPart>,
    /// Whether the tool and the arguments in the transcript are the signed ones.
    pub is_request_verified: bool,
    /// Valid shortened copies of the result that no entry signs yet.
    pub unsigned_copies: Vec<&'a Reply<'a>>,
}

/// Returns one finding for each call of `transcript`, in order, then one for each signed call of `owner` that it lacks.
/// `log_start_ms` is the timestamp of the log's first entry.
pub fn replay_transcript<'a>(
    transcript: &'a Transcript<'a>,
    signed_data: &'a [SignedCall],
    owner: &TranscriptOwner,
    log_start_ms: i64,
) -> Result<Vec<ReplayFinding<'a>>> {
    let signed_indexes = pair_calls(&transcript.calls, signed_data);
    let iter_paired_entries = || signed_indexes.iter().flatten().map(|index| signed_data[*index].get_primary_entry());
    let runs: HashSet<_> = transcript.list_run_ids().into_iter().collect();
    let is_in_transcript_run = |entry: &&SignedEntry| entry.run.as_deref().is_some_and(|run| runs.contains(run));
    let latest_entry = iter_paired_entries()
        .max_by_key(|entry| entry.seq)
        .or_else(|| signed_data.iter().map(SignedCall::get_primary_entry).rfind(is_in_transcript_run));
    // A fork may have no call of its own yet. That is accepted only if the host supplied `owner.session`.
    let default_first_seq = owner.session.as_ref().map_or(0, |_| u64::MAX);
    let owner = owner.clone().with_defaults_from(latest_entry);
    let first_owned_entry =
        iter_paired_entries().filter(|entry| owner.matches_conversation(entry)).min_by_key(|entry| entry.seq);
    let first_owned_seq = first_owned_entry.map_or(default_first_seq, |entry| entry.seq);
    // An item that precedes `first_owned_entry` but has a later timestamp shows that the clock was set back in between.
    let is_before = |timestamp_ms: i64, limit_ms: i64| {
        timestamp_ms < limit_ms
            || first_owned_entry.is_some_and(|first_entry| timestamp_ms > first_entry.parse_timestamp_ms())
    };
    // The first `stored` entry counts the results before it, which bounds the `BeforeLog` and `Inherited` findings.
    let mut remaining_prior_count = signed_data
        .iter()
        .find(|call| owner.owns_entry(call.get_primary_entry()))
        .and_then(SignedCall::get_prior_result_count);
    let signed_runs: HashSet<_> = signed_data.iter().filter_map(|call| call.get_primary_entry().run.as_ref()).collect();

    let (mut has_signed_call, mut has_owned_call) = (false, false);
    let mut findings = Vec::with_capacity(signed_indexes.len());
    for (call, signed_data) in
        transcript.calls.iter().zip(signed_indexes.iter().map(|index| index.map(|index| &signed_data[index])))
    {
        let mut finding = ReplayFinding::new(Some(call), signed_data, ReplayStatus::NeverSigned);
        match signed_data {
            Some(signed_data) if owner.matches_conversation(signed_data.get_primary_entry()) => {
                has_owned_call = true;
                finding.compare_call(call, signed_data)?;
            }
            Some(signed_data) if !has_owned_call && signed_data.get_primary_entry().seq < first_owned_seq => {
                finding.compare_call(call, signed_data)?;
                if finding.status != ReplayStatus::Altered {
                    finding.status = ReplayStatus::Inherited;
                }
            }
            Some(_) => finding.signed_data = None,
            None => {
                let is_run_signed = call.run.as_ref().is_some_and(|run| signed_runs.contains(run));
                let is_placeholder = call.reply.as_ref().map(Reply::is_placeholder);
                let predates_log = match remaining_prior_count {
                    Some(_) => is_before(call.timestamp_ms, log_start_ms),
                    None => call.timestamp_ms < log_start_ms && !is_run_signed,
                };
                if !has_signed_call && call.timestamp_ms > 0 && predates_log {
                    finding.status = ReplayStatus::BeforeLog;
                } else if is_placeholder.unwrap_or(call.is_interrupted) {
                    finding.status = ReplayStatus::Unfinished;
                }
            }
        }
        if matches!(finding.status, ReplayStatus::BeforeLog | ReplayStatus::Inherited) && call.reply.is_some() {
            if remaining_prior_count == Some(0) {
                finding = ReplayFinding::new(Some(call), None, ReplayStatus::NeverSigned);
            }
            remaining_prior_count = remaining_prior_count.map(|count| count.saturating_sub(1));
        }
        has_signed_call |= signed_data.is_some();
        findings.push(finding);
    }

    let paired_indexes: HashSet<_> = signed_indexes.iter().flatten().copied().collect();
    let unpaired_calls = signed_data
        .iter()
        .enumerate()
        .filter(|(index, call)| !paired_indexes.contains(index) && owner.owns_entry(call.get_primary_entry()));
    findings.extend(unpaired_calls.map(|(_, call)| {
        let status = match call.end.as_ref().or(call.stored_entry.as_ref()) {
            None => ReplayStatus::Unfinished,
            Some(entry) if first_owned_entry.is_some_and(|first_entry| first_entry.seq < entry.seq) => {
                ReplayStatus::Missing
            }
            Some(entry)
                if transcript.start_ms.is_none_or(|start_ms| is_before(entry.parse_timestamp_ms(), start_ms)) =>
            {
                ReplayStatus::Pruned
            }
            Some(_) => ReplayStatus::Missing,
        };
        ReplayFinding::new(None, Some(call), status)
    }));
    Ok(findings)
}

/// For each of `calls`, its index in `signed`. Ids can repeat, so a `stored` entry is matched by `row_ms` as well.
fn pair_calls(calls: &[TranscriptCall], signed_data: &[SignedCall]) -> Vec<Option<usize>> {
    let mut indexes_by_row = HashMap::<_, VecDeque<usize>>::new();
    for (index, call) in signed_data.iter().enumerate() {
        if let Some(stored_entry) = &call.stored_entry {
            indexes_by_row
                .entry((stored_entry.call.as_deref(), stored_entry.row_timestamp_ms))
                .or_default()
                .push_back(index);
        }
    }
    let mut signed_indexes = Vec::with_capacity(calls.len());
    for call in calls {
        let row_matches =
            call.reply.as_ref().and_then(|reply| indexes_by_row.get_mut(&(Some(&*call.id), Some(reply.timestamp_ms))));
        signed_indexes.push(row_matches.and_then(VecDeque::pop_front));
    }

    let paired_indexes: HashSet<_> = signed_indexes.iter().flatten().copied().collect();
    let mut unpaired_indexes_by_id = HashMap::<_, Vec<usize>>::new();
    for (index, call) in signed_data.iter().enumerate().filter(|(index, _)| !paired_indexes.contains(index)) {
        unpaired_indexes_by_id.entry(call.get_primary_entry().call.as_deref()).or_default().push(index);
    }
    // Iterate in reverse, because pruning removes the beginning of a transcript.
    for (call, signed_index) in
        calls.iter().zip(&mut signed_indexes).rev().filter(|(_, signed_index)| signed_index.is_none())
    {
        let Some(candidates) = unpaired_indexes_by_id.get_mut(&Some(call.id.as_str())) else { continue };
        let position =
            candidates.iter().rposition(|index| signed_data[*index].get_primary_entry().has_compatible_run(&call.run));
        *signed_index = position.map(|position| candidates.remove(position));
    }
    signed_indexes
}

impl ReplayStatus {
    pub fn indicates_tampering(self) -> bool {
        matches!(self, Self::Altered | Self::NeverSigned)
    }
}

impl<'a> ReplayFinding<'a> {
    fn new(call: Option<&'a TranscriptCall<'a>>, signed_data: Option<&'a SignedCall>, status: ReplayStatus) -> Self {
        Self {
            call,
            signed_data,
            status,
            altered_parts: Vec::new(),
            is_request_verified: false,
            unsigned_copies: Vec::new(),
        }
    }

    pub fn get_run_id(&self) -> Option<&'a str> {
        self.signed_data
            .and_then(|signed_data| signed_data.get_primary_entry().run.as_deref())
            .or_else(|| self.call?.run.as_deref())
    }

    /// Whether entries before the range that was read could change `status`.
    pub fn may_be_signed_earlier(&self) -> bool {
        match self.signed_data {
            Some(signed_data) => signed_data.start.is_none() && signed_data.end.is_none(),
            None => self.status != ReplayStatus::Unfinished,
        }
    }

    fn compare_call(&mut self, call: &'a TranscriptCall<'a>, signed_data: &SignedCall) -> Result<()> {
        let request_matches = compare_request(call, signed_data)?;
        let reply_matches = compare_reply(call.reply.as_ref(), signed_data)?;
        let stored_exit_code = call.reply.as_ref().and_then(Reply::get_exit_code);
        let signed_exit_code =
            signed_data.end.as_ref().and_then(|end| end.exit_code).filter(|_| !signed_data.has_duplicate_id);
        let row_ms = signed_data.stored_entry.as_ref().and_then(|stored_entry| stored_entry.row_timestamp_ms);

        let (mut are_request_copies_valid, mut are_reply_copies_valid) = (true, true);
        for copy in &call.copies {
            are_request_copies_valid &=
                copy.tool == call.tool && copy.args.map(|args| args.get()) == call.args.map(|args| args.get());
            let Some((copy, original_reply)) = copy.reply.as_ref().zip(call.reply.as_ref()) else { continue };
            if copy.to_stored_form() == original_reply.to_stored_form()
                || compare_reply(Some(copy), signed_data)? == Some(true)
            {
                continue;
            }
            are_reply_copies_valid &= is_truncated_copy(copy, original_reply);
            self.unsigned_copies.push(copy);
        }

        let is_same_tool =
            call.tool == signed_data.stored_entry.as_ref().unwrap_or(signed_data.get_primary_entry()).tool;
        let checks = [
            (AlteredPart::Tool, is_same_tool || signed_data.stored_entry.is_none() || call.is_request_pruned),
            (AlteredPart::Arguments, request_matches != Some(false) && are_request_copies_valid),
            (AlteredPart::Result, reply_matches != Some(false) && are_reply_copies_valid),
            (
                AlteredPart::ExitCode,
                stored_exit_code
                    .zip(signed_exit_code)
                    .is_none_or(|(stored_code, signed_data)| stored_code == signed_data),
            ),
            (
                AlteredPart::Time,
                call.reply.as_ref().zip(row_ms).is_none_or(|(reply, row_ms)| reply.timestamp_ms == row_ms),
            ),
        ];
        self.altered_parts = checks.into_iter().filter(|(_, is_equal)| !is_equal).map(|(part, _)| part).collect();
        self.is_request_verified = is_same_tool && request_matches == Some(true);
        self.status = match () {
            () if !self.altered_parts.is_empty() => ReplayStatus::Altered,
            () if signed_data.end.is_none() && (signed_data.stored_entry.is_some() || call.is_reply_missing()) => {
                ReplayStatus::Unfinished
            }
            () if self.is_request_verified && reply_matches == Some(true) => ReplayStatus::Matched,
            () if call.is_request_pruned && reply_matches == Some(true) => ReplayStatus::Pruned,
            () if signed_data.end.is_none() && !call.is_interrupted => ReplayStatus::NeverSigned,
            () => ReplayStatus::Unconfirmed,
        };
        if self.status != ReplayStatus::Matched {
            self.unsigned_copies.clear();
        }
        Ok(())
    }
}

/// Whether the arguments of `call` match `signed`, or `None` if no entry can decide it.
fn compare_request(call: &TranscriptCall, signed_data: &SignedCall) -> Result<Option<bool>> {
    let args = call.args.map_or(Ok(Digest::ZERO), |args| hash_call_part(args.get(), &call.id))?;
    let matches_args = |entry: &SignedEntry| entry.args.matches_digest(args);
    if [&signed_data.stored_entry, &signed_data.end, &signed_data.start].into_iter().flatten().take(1).any(matches_args)
    {
        return Ok(Some(true));
    }
    let Some(stored_entry) = signed_data.stored_entry.as_ref().filter(|_| !call.is_request_pruned) else {
        return Ok(None);
    };
    // A gateway that restarts between a request and its result signs only the result.
    let has_started = signed_data.start.is_some() || signed_data.end.is_none();
    let is_result_only = has_started && stored_entry.args.matches_digest(Digest::ZERO);
    Ok(if is_result_only {
        signed_data.start.as_ref().map(matches_args).filter(|is_equal| *is_equal)
    } else {
        Some(false)
    })
}

/// Whether `reply` matches `signed`, or `None` if no entry can decide it.
fn compare_reply(reply: Option<&Reply>, signed_data: &SignedCall) -> Result<Option<bool>> {
    Ok(match (reply, &signed_data.stored_entry, &signed_data.end) {
        (None, Some(_), _) => Some(false),
        (Some(reply), Some(stored_entry), _) => {
            let digest = hash_call_part(&reply.to_stored_form(), &reply.id)?;
            Some(
                std::iter::once(stored_entry)
                    .chain(&signed_data.truncated_entries)
                    .any(|stored_entry| stored_entry.result.matches_digest(digest)),
            )
        }
        (Some(reply), None, Some(end)) => {
            end.result.matches_digest(hash_call_part(&reply.to_hook_form(), &reply.id)?).then_some(true)
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests;
