//! Replays a transcript or records against the log.

use std::collections::{BTreeMap, HashSet};

use aegis_common::error::{Error, Result};
use aegis_log::filter::FieldPrefilter;
use aegis_log::query::{LogRange, VerifyRequirements};
use aegis_log::verify::{Failure, Note};
use aegis_log::{Entry, Reader, field};
use aegis_transcript::replay::{ReplayFinding, ReplayStatus};
use aegis_transcript::signed::{IdTranslator, SignedCall, TranscriptOwner};
use aegis_transcript::stored::SessionIdentity;
use aegis_transcript::transcript::{ReplayInput, Transcript};
use aegis_transcript::{replay, stored, transcript};
use serde::{Deserialize, Serialize};

use super::error::ReplayError;
use super::records;
use super::row::ReplayRow;
use super::window::{INITIAL_WINDOW_BYTES, LogWindow, search_expanding_ranges, to_log_range};
use crate::app::App;
use crate::history::verify::verify_log;

/// The codes of the verification notes that a replay reports.
const RELEVANT_NOTE_CODES: [&str; 2] = ["tail_unchecked", "lost"];

/// What `openclaw aegis replay --session` has read from the host.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostTranscript {
    session_key: String,
    session_id: Option<String>,
    events: String,
}

pub enum ReplaySource<'a> {
    File { name: &'a str, text: &'a str, session_key: Option<&'a str> },
    Host(&'a HostTranscript),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ReplayReport {
    VerificationFailed { ok: bool, failure: Failure },
    Completed(ReplaySummary),
}

#[derive(Serialize)]
pub struct ReplaySummary {
    pub ok: bool,
    /// The `seq` of the first verified entry, or `None` if the whole log was verified.
    pub verified_from: Option<u64>,
    pub notes: Vec<Note>,
    pub counts: BTreeMap<ReplayStatus, u64>,
    pub calls: Vec<ReplayRow>,
}

/// Unless `is_full_verification` is set, a large local log is verified only from the start of the transcript.
pub fn replay_source(app: &App, source: &ReplaySource, is_full_verification: bool) -> Result<ReplayReport> {
    match compare_with_log(app, source, is_full_verification) {
        Ok(summary) => Ok(ReplayReport::Completed(summary)),
        Err(ReplayError::VerificationFailed(failure)) => Ok(ReplayReport::VerificationFailed { ok: false, failure }),
        Err(ReplayError::Error(error)) => Err(error),
    }
}

/// Signs the valid shortened copies of old results in `events`.
pub fn sign_shortened_copies(app: &App, session: &SessionIdentity, events: &str) -> Result<()> {
    let transcript = Transcript::from_events(events, &session.session_key)?;
    if transcript.calls.iter().all(|call| call.copies.is_empty()) {
        return Ok(());
    }
    let replay_key = app.read_replay_key()?;
    let translator = IdTranslator::new(replay_key.as_ref());
    let owner = translator.to_owner(Some(&session.session_id), Some(&session.session_key));
    for event in compute_findings(app, translator, &transcript, &owner, |findings| {
        stored::build_truncation_events(session, findings)
    })?
    .0
    {
        app.submit_event(event)?;
    }
    Ok(())
}

fn compare_with_log(
    app: &App,
    source: &ReplaySource,
    is_full_verification: bool,
) -> Result<ReplaySummary, ReplayError> {
    let (name, input, session_key, session) = match *source {
        ReplaySource::File { name, text, session_key } => (name, transcript::parse(text, name)?, session_key, None),
        ReplaySource::Host(HostTranscript { session_key: key, session_id, events }) => (
            &**key,
            ReplayInput::Transcript(Transcript::from_events(events, key)?),
            Some(&**key),
            session_id.as_deref(),
        ),
    };
    let should_verify_log = is_full_verification
        || !app.has_local_private_key()
        || app.open_reader()?.end_position() <= INITIAL_WINDOW_BYTES;
    let mut notes = if should_verify_log { verify_full_log(app)? } else { Vec::new() };
    let replay_key = app.read_replay_key()?;
    let translator = IdTranslator::new(replay_key.as_ref());
    let owner = translator.to_owner(session, session_key);
    let to_rows = |findings: &[ReplayFinding]| Ok(findings.iter().map(ReplayRow::from_finding).collect());
    let calls = match &input {
        ReplayInput::Transcript(transcript) => compute_findings(app, translator, transcript, &owner, to_rows),
        ReplayInput::Records(records) => records::replay_records(app, translator, records),
    };
    let (calls, first_seq): (Vec<ReplayRow>, _) = calls.map_err(|error| match error {
        ReplayError::Error(Error::Invalid(message)) => Error::Invalid(format!("{name}: {message}")).into(),
        other_error => other_error,
    })?;
    if calls.is_empty() && matches!(source, ReplaySource::Host(_)) && session.is_none() {
        let message =
            format!("session {name} exists in neither the host nor the log; `openclaw sessions` lists the keys");
        return Err(Error::Invalid(message).into());
    }
    let mut counts = BTreeMap::new();
    calls.iter().for_each(|row| *counts.entry(row.status).or_default() += 1);
    let ok = !counts.keys().any(|status: &ReplayStatus| status.indicates_tampering());
    let may_be_archived =
        [ReplayStatus::NeverSigned, ReplayStatus::BeforeLog].iter().any(|status| counts.contains_key(status));
    notes.retain(|note| RELEVANT_NOTE_CODES.contains(&note.code) || (note.code == "archived" && may_be_archived));
    for note in notes.iter_mut().filter(|note| note.code == "archived") {
        note.message += "; replay its calls with --log and --public-key";
    }
    Ok(ReplaySummary { ok, verified_from: first_seq.filter(|_| !should_verify_log), notes, counts, calls })
}

fn verify_full_log(app: &App) -> Result<Vec<Note>, ReplayError> {
    let verdict = verify_log(app, VerifyRequirements::default(), None)?;
    verdict.failure.map_or(Ok(verdict.notes), |failure| Err(ReplayError::VerificationFailed(failure)))
}

/// Reads the log from the start of `transcript`, or all of it if an earlier entry could change a status. Returns the
/// result of `map_findings` and the first verified `seq`.
fn compute_findings<T>(
    app: &App,
    mut translator: IdTranslator,
    transcript: &Transcript,
    owner: &TranscriptOwner,
    map_findings: impl Fn(&[ReplayFinding]) -> Result<T>,
) -> Result<(T, Option<u64>), ReplayError> {
    translator.register_transcript(transcript);
    let log_start_ms = app
        .open_reader()?
        .read_entry_at(0)?
        .and_then(|first_entry| first_entry.parse_time())
        .map_or(0, |timestamp| timestamp.as_millisecond());
    search_expanding_ranges(to_log_range(transcript.start_ms), |range| {
        let LogWindow { entries, first_seq } = read_transcript_entries(app, &translator, transcript, owner, range)?;
        let signed_calls = SignedCall::from_entries(entries);
        let findings = replay::replay_transcript(transcript, &signed_calls, owner, log_start_ms)?;
        let has_first_call =
            findings.iter().any(|finding| finding.signed_data.and_then(SignedCall::get_prior_result_count) == Some(0));
        if first_seq.is_none() || (has_first_call && !findings.iter().any(ReplayFinding::may_be_signed_earlier)) {
            return Ok(Some((map_findings(&findings)?, first_seq)));
        }
        Ok(None)
    })
}

/// The entries of the owner, and of every session in which the transcript's runs or calls were made.
fn read_transcript_entries(
    app: &App,
    translator: &IdTranslator,
    transcript: &Transcript,
    owner: &TranscriptOwner,
    range: &LogRange,
) -> Result<LogWindow, ReplayError> {
    let run_ids: HashSet<_> = transcript.runs.iter().map(|run| &run.id).collect();
    let call_ids: HashSet<_> = transcript.calls.iter().filter(|call| call.run.is_none()).map(|call| &call.id).collect();
    let run_filter = FieldPrefilter::new(field::RUN, run_ids.iter().map(|id| translator.to_logged_id(id)));
    let call_filter = FieldPrefilter::new(field::CALL, call_ids.iter().map(|id| translator.to_logged_id(id)));
    let matches_run_or_call = |line: &[u8]| run_filter.matches(line) || call_filter.matches(line);
    let conversation_filter = FieldPrefilter::new(field::CONVERSATION, &owner.conversation);
    let inferred_session = infer_session(&app.open_reader()?, range, matches_run_or_call)?;
    let mut session_filter = FieldPrefilter::new(field::SESSION, owner.session.iter().chain(&inferred_session));
    loop {
        let window = LogWindow::read(app, translator, range, |line| {
            session_filter.matches(line) || conversation_filter.matches(line) || matches_run_or_call(line)
        })?;
        let contains_id = |ids: &HashSet<_>, id: &Option<String>| id.as_ref().is_some_and(|id| ids.contains(id));
        let matching_entries = window
            .entries
            .iter()
            .filter(|entry| contains_id(&run_ids, &entry.run) || contains_id(&call_ids, &entry.call));
        let sessions: HashSet<_> = matching_entries.filter_map(|entry| entry.session.as_ref()).collect();
        if sessions.into_iter().filter(|session| session_filter.add_value(session)).count() == 0 {
            return Ok(window);
        }
    }
}

/// An unverified guess of the transcript's session id. A correct guess saves a second pass over the log.
fn infer_session(
    reader: &Reader,
    range: &LogRange,
    matches_run_or_call: impl Fn(&[u8]) -> bool,
) -> Result<Option<String>> {
    let mut lines = reader.read_lines(range.find_start(reader)?);
    while let Some(line) = lines.next_line()? {
        if matches_run_or_call(line.bytes) {
            return Ok(Entry::parse(line.bytes).and_then(|entry| entry.get_text(field::SESSION).map(String::from)));
        }
    }
    Ok(None)
}
