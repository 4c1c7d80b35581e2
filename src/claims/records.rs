//! Replays call records that were saved outside the host. They have no timestamps, so a growing suffix of the log is
//! searched.

use std::collections::{HashMap, HashSet};

use aegis_common::error::Result;
use aegis_log::filter::FieldPrefilter;
use aegis_log::query::LogRange;
use aegis_log::{EntryKind, field};
use aegis_transcript::records;
use aegis_transcript::records::HashedRecord;
use aegis_transcript::replay::ReplayStatus;
use aegis_transcript::signed::{IdTranslator, SignedEntry, SignedEntryKind};
use aegis_transcript::transcript::CallRecord;

use super::error::ReplayError;
use super::row::ReplayRow;
use super::window::{INITIAL_WINDOW_BYTES, LogWindow, search_expanding_ranges};
use crate::app::App;

/// Returns a row for each of `records` and for each signed call of their runs that they lack, and the first verified
/// `seq`.
pub fn replay_records(
    app: &App,
    mut translator: IdTranslator,
    records: &[CallRecord],
) -> Result<(Vec<ReplayRow>, Option<u64>), ReplayError> {
    let hashed_records = records.iter().map(HashedRecord::new).collect::<Result<Vec<_>>>()?;
    translator.register_ids(records.iter().flat_map(|record| record.call.iter().chain([&record.tool])));
    let is_candidate = build_candidate_filter(&translator, &hashed_records);
    search_expanding_ranges(LogRange::LastBytes(INITIAL_WINDOW_BYTES), |range| {
        let LogWindow { entries, first_seq } = LogWindow::read(app, &translator, range, &is_candidate)?;
        let outcomes = records::replay_records(&hashed_records, &entries)?;
        let paired_entries: Vec<_> =
            outcomes.iter().filter_map(|outcome| Some(&entries[outcome.entry_index?])).collect();
        if first_seq.is_none() || outcomes.iter().all(|outcome| outcome.status == ReplayStatus::Matched) {
            let runs: HashSet<_> = paired_entries.iter().filter_map(|entry| entry.run.as_ref()).collect();
            let related_entries = if runs.is_empty() {
                Vec::new()
            } else {
                read_related_entries(app, &translator, range, &paired_entries)?
            };
            if first_seq.is_none() || contains_run_starts(&related_entries, &runs) {
                let paired_seqs: HashSet<_> = paired_entries.iter().map(|entry| entry.seq).collect();
                let unpaired_entries = related_entries
                    .iter()
                    .filter(|entry| entry.kind == SignedEntryKind::End && !paired_seqs.contains(&entry.seq));
                let missing_entries =
                    unpaired_entries.filter(|entry| entry.run.as_ref().is_some_and(|run| runs.contains(run)));
                let record_rows = records.iter().zip(&outcomes).map(|(record, outcome)| ReplayRow {
                    altered: outcome.altered_parts.clone(),
                    tool: record.tool.clone(),
                    call: record.call.clone(),
                    ..ReplayRow::new(outcome.status, outcome.entry_index.map(|index| &entries[index]))
                });
                let rows =
                    record_rows.chain(missing_entries.map(|entry| ReplayRow::new(ReplayStatus::Missing, Some(entry))));
                return Ok(Some((rows.collect(), first_seq)));
            }
        }
        Ok(None)
    })
}

/// Matches `tool` entries by call id. An entry without an id is matched by a digest or, if it is salted, by its tool.
fn build_candidate_filter(
    translator: &IdTranslator,
    hashed_records: &[HashedRecord],
) -> impl Fn(&[u8]) -> bool + use<> {
    let iter_records = || hashed_records.iter().map(|hashed_record| hashed_record.record);
    let kind_filter = FieldPrefilter::new(field::KIND, [EntryKind::Tool.name()]);
    let id_filter = FieldPrefilter::new(
        field::CALL,
        iter_records().filter_map(|record| Some(translator.to_logged_id(record.call.as_ref()?))),
    );
    let tool_filter =
        FieldPrefilter::new(field::TOOL, iter_records().map(|record| translator.to_logged_id(&record.tool)));
    let salt_filter = FieldPrefilter::new(field::SALT, None::<&str>);
    let args_filter = FieldPrefilter::new(
        field::ARGS_HASH,
        hashed_records.iter().map(|hashed_record| String::from(hashed_record.args)),
    );
    let result_filter = FieldPrefilter::new(
        field::RESULT_HASH,
        hashed_records.iter().map(|hashed_record| String::from(hashed_record.result)),
    );
    move |line| {
        let is_candidate = match id_filter.find_value(line) {
            Some(_) => id_filter.matches(line),
            None if salt_filter.find_value(line).is_some() => tool_filter.matches(line),
            None => args_filter.matches(line) || result_filter.matches(line),
        };
        is_candidate && (kind_filter.matches(line) || kind_filter.find_value(line).is_none())
    }
}

/// The entries of the same runs and sessions as `paired_entries`.
fn read_related_entries(
    app: &App,
    translator: &IdTranslator,
    range: &LogRange,
    paired_entries: &[&SignedEntry],
) -> Result<Vec<SignedEntry>, ReplayError> {
    let run_filter = FieldPrefilter::new(
        field::RUN,
        paired_entries.iter().filter_map(|entry| Some(translator.to_logged_id(entry.run.as_ref()?))),
    );
    let sessions = paired_entries.iter().filter_map(|entry| entry.session.as_ref());
    let session_filter = FieldPrefilter::new(field::SESSION, sessions);
    Ok(LogWindow::read(app, translator, range, |line| run_filter.matches(line) || session_filter.matches(line))?
        .entries)
}

/// Whether `entries` include the start of each of `runs`: it follows another run in its session, or made the session's
/// first call.
fn contains_run_starts(entries: &[SignedEntry], runs: &HashSet<&String>) -> bool {
    let (mut first_runs, mut unresolved_runs) = (HashMap::new(), runs.clone());
    for entry in entries.iter().filter(|entry| entry.session.is_some()) {
        let first_run = first_runs.entry(&entry.session).or_insert(&entry.run);
        if let Some(run) =
            entry.run.as_ref().filter(|_| **first_run != entry.run || entry.prior_result_count == Some(0))
        {
            unresolved_runs.remove(run);
        }
    }
    unresolved_runs.is_empty()
}
