//! Answers an agent's question: a claim check or an audit trail.
//!
//! Only JavaScript can read the host's transcripts, so a question takes several rounds. Each round returns either the
//! reply or the transcripts that it still needs.

use std::collections::HashSet;

use aegis_common::error::{Error, Result};
use aegis_log::field;
use aegis_log::filter::FieldPrefilter;
use aegis_transcript::claim::{Claim, ClaimRequest};
use aegis_transcript::follow::RunStart;
use aegis_transcript::replay::{ReplayFinding, replay_transcript};
use aegis_transcript::scope;
use aegis_transcript::scope::{RunScope, RunSelection};
use aegis_transcript::signed::{IdTranslator, SignedCall, SignedEntry, TranscriptOwner};
use aegis_transcript::trail::{ReplayedCall, Trail};
use aegis_transcript::transcript::Transcript;
use aegis_transcript::verdict::{ClaimResult, evaluate_claim};
use serde::{Deserialize, Serialize};

use super::window::{LogWindow, search_expanding_ranges, to_log_range};
use crate::app::App;

const MAX_SUBAGENTS: usize = 256;
const DEFAULT_LIMIT: usize = 30;
const MAX_LIMIT: usize = 200;

#[derive(Deserialize)]
pub struct Question {
    /// The id of the calling agent.
    agent: Option<String>,
    #[serde(rename = "own")]
    caller_session_key: Option<String>,
    /// The session key of the queried conversation, then those of its ancestors.
    lineage: Vec<String>,
    run: Option<String>,
    /// The runs at which reading can begin, oldest first.
    #[serde(rename = "recent")]
    recent_runs: Vec<RunStart>,
    /// `None` requests the audit trail.
    claim: Option<ClaimRequest>,
    limit: Option<usize>,
    /// One for each transcript supplied so far, starting with the queried conversation.
    conversations: Vec<Conversation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Conversation {
    session_key: String,
    session_id: Option<String>,
    workspace: Option<String>,
    /// The working directory of a subagent, if it is not the workspace.
    cwd: Option<String>,
}

pub enum QuestionStep {
    NeedsTranscripts(Vec<TranscriptRequest>),
    Done(QuestionReply),
}

#[derive(Serialize)]
pub struct TranscriptRequest {
    key: String,
    /// The host's cursor to start at, or `None` for the whole transcript.
    cursor: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum QuestionReply {
    Claim(ClaimResult),
    Trail(Trail),
}

pub fn answer_question(app: &App, question: &Question, texts: &[String]) -> Result<QuestionStep> {
    let inspectors: Vec<String> = app.settings.get("inspectors")?.unwrap_or_default();
    scope::authorize_query(
        question.agent.as_deref(),
        question.caller_session_key.as_deref(),
        &question.lineage,
        &inspectors,
    )?;
    let claim = question.claim.as_ref().map(Claim::parse).transpose()?;
    let selection = RunSelection::parse(question.run.as_deref());
    let key = question.lineage.first().cloned().unwrap_or_default();
    let is_own_session = question.caller_session_key.as_ref() == Some(&key);

    let Some(target) = question.conversations.first() else {
        let recent_runs: Vec<_> = question.recent_runs.iter().map(|start| start.run.as_str()).collect();
        let cursor = selection
            .find_first_run(&recent_runs, is_own_session)
            .and_then(|index| question.recent_runs[index].cursor.clone());
        return Ok(QuestionStep::NeedsTranscripts(vec![TranscriptRequest { key, cursor }]));
    };
    if target.session_id.is_none() {
        return Err(Error::Invalid(format!(
            "the host has no conversation {key:?}; sessions_list returns the valid keys"
        )));
    }
    let parse_results = question
        .conversations
        .iter()
        .zip(texts)
        .map(|(conversation, text)| Transcript::from_events(text, &conversation.session_key));
    let mut transcripts = parse_results.collect::<Result<Vec<_>>>()?;
    let mut earlier_run_ids: HashSet<_> = question.recent_runs.iter().map(|start| start.run.clone()).collect();
    match (selection.find_first_run(&transcripts[0].list_run_ids(), is_own_session), &selection) {
        (Some(index), _) => earlier_run_ids.extend(transcripts[0].drop_runs_before(index)),
        (None, RunSelection::One(id)) => {
            return Err(Error::Invalid(format!(
                "session {key:?} has no run {id:?}; set `session` to the session of that run"
            )));
        }
        (None, _) => {}
    }

    let replay_key = app.read_replay_key()?;
    let mut translator = IdTranslator::new(replay_key.as_ref());
    transcripts.iter().for_each(|transcript| translator.register_transcript(transcript));
    translator.register_ids(&earlier_run_ids);
    let to_owner = |conversation: &Conversation| {
        translator.to_owner(conversation.session_id.as_deref(), Some(&conversation.session_key))
    };
    let owners: Vec<_> = question.conversations.iter().map(to_owner).collect();
    let range = to_log_range(transcripts.iter().filter_map(|transcript| transcript.start_ms).min());
    let session_filter = FieldPrefilter::new(field::SESSION, owners.iter().filter_map(|owner| owner.session.as_ref()));
    let sessionless_owners = owners.iter().filter(|owner| owner.session.is_none());
    let conversation_filter =
        FieldPrefilter::new(field::CONVERSATION, sessionless_owners.filter_map(|owner| owner.conversation.as_ref()));
    Ok(search_expanding_ranges(range, |range| {
        let window = LogWindow::read(app, &translator, range, |line| {
            session_filter.matches(line) || conversation_filter.matches(line)
        })?;
        let entries_by_owner = group_by_owner(window.entries, &owners, &transcripts[0], &earlier_run_ids);
        let replay_results = (0..owners.len())
            .map(|index| replay_transcript(&transcripts[index], &entries_by_owner[index], &owners[index], 0));
        let findings = replay_results.collect::<Result<Vec<_>>>()?;
        if window.first_seq.is_none() || !findings.iter().flatten().any(ReplayFinding::may_be_signed_earlier) {
            let run_scope = selection.compute_scope(
                &transcripts[0].list_run_ids(),
                &findings[0],
                claim.as_ref().and_then(Claim::get_tool_name),
            );
            return Ok(Some(build_question_step(
                question,
                claim.as_ref(),
                merge_findings(&question.conversations, findings, &run_scope),
            )?));
        }
        Ok(None)
    })?)
}

/// Groups `entries` into the calls of each of `owners`. The first owner's entries that precede `target` are dropped by
/// log order, because timestamps are unreliable after the clock is set back.
fn group_by_owner(
    mut entries: Vec<SignedEntry>,
    owners: &[TranscriptOwner],
    target: &Transcript,
    earlier_run_ids: &HashSet<String>,
) -> Vec<Vec<SignedCall>> {
    let take_entries = |owner: &TranscriptOwner| entries.extract_if(.., |entry| owner.owns_entry(entry)).collect();
    let mut entries_by_owner: Vec<Vec<_>> = owners.iter().map(take_entries).collect();
    let runs: HashSet<_> = target.list_run_ids().into_iter().collect();
    let leading_entry_count = entries_by_owner[0]
        .iter()
        .take_while(|entry| entry.run.as_deref().is_some_and(|run| !runs.contains(run)))
        .count();
    let is_earlier_entry = |entry: &SignedEntry| {
        Some(entry.parse_timestamp_ms()) < target.start_ms
            || entry.run.as_ref().is_some_and(|run| earlier_run_ids.contains(run))
    };
    let earlier_entry_count =
        entries_by_owner[0][..leading_entry_count].iter().rposition(is_earlier_entry).map_or(0, |index| index + 1);
    entries_by_owner[0].drain(..earlier_entry_count);
    entries_by_owner.into_iter().map(SignedCall::from_entries).collect()
}

/// Merges `findings` in log order. `run_scope` applies to the first conversation; every subagent call is in scope.
fn merge_findings<'a>(
    conversations: &'a [Conversation],
    findings: Vec<Vec<ReplayFinding<'a>>>,
    run_scope: &RunScope,
) -> Vec<ReplayedCall<'a>> {
    let mut calls = Vec::new();
    for (index, (conversation, findings)) in conversations.iter().zip(findings).enumerate() {
        let subagent = (index > 0).then_some(conversation.session_key.as_str());
        let workspace = conversation.workspace.as_deref().unwrap_or_default();
        let cwd = conversation.cwd.as_deref().unwrap_or(workspace);
        calls.extend(findings.into_iter().map(|finding| ReplayedCall {
            in_scope: subagent.is_some() || run_scope.contains(&finding),
            finding,
            subagent,
            workspace,
            cwd,
        }));
    }
    calls.sort_by_key(|call| call.get_primary_entry().map_or(u64::MAX, |entry| entry.seq));
    calls
}

/// Returns the reply, or requests for the transcripts of spawned subagents that have not been supplied yet.
fn build_question_step(question: &Question, claim: Option<&Claim>, calls: Vec<ReplayedCall>) -> Result<QuestionStep> {
    let mut loaded_keys: HashSet<_> =
        question.conversations.iter().map(|conversation| conversation.session_key.clone()).collect();
    let spawned_keys =
        calls.iter().filter(|call| call.in_scope).filter_map(|call| scope::find_spawned_session(&call.finding));
    let requests: Vec<_> = spawned_keys
        .filter(|key| loaded_keys.insert(key.clone()))
        .map(|key| TranscriptRequest { key, cursor: None })
        .collect();
    if loaded_keys.len() - 1 > MAX_SUBAGENTS {
        return Err(Error::Limit(format!(
            "the selected runs spawned more than {MAX_SUBAGENTS} subagents; set `run` to one run id"
        )));
    }
    if !requests.is_empty() {
        return Ok(QuestionStep::NeedsTranscripts(requests));
    }
    Ok(QuestionStep::Done(match claim {
        Some(claim) => QuestionReply::Claim(evaluate_claim(claim, &calls)),
        None => QuestionReply::Trail(Trail::new(&calls, question.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT))),
    }))
}
