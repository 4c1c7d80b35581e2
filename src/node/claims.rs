//! Exports for `plugin/inspector/`: signing the stored form of calls, and answering an agent's questions.

use std::time::Instant;

use aegis_transcript::follow::{self, TranscriptCursor};
use aegis_transcript::stored;
use napi::bindgen_prelude::Buffer;
use napi::{Either, Env};
use napi_derive::napi;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::convert::{Unvalidated, transcode};
use super::handle::Handle;
use super::task::{Promise, run_sync};
use crate::claims::question::{self, QuestionStep};
use crate::claims::render::format_reply;
use crate::claims::replay;

#[napi(object, object_to_js = false)]
pub struct SessionIdentity {
    pub agent_id: String,
    pub session_key: String,
    pub session_id: String,
}

impl From<SessionIdentity> for stored::SessionIdentity {
    fn from(SessionIdentity { agent_id, session_key, session_id }: SessionIdentity) -> Self {
        Self { agent_id, session_key, session_id }
    }
}

/// The host's `cursor` before the first row of `run`. It is absent at the start of the transcript.
#[napi(object, object_from_js = false)]
#[derive(Deserialize, Serialize)]
pub struct RunStart {
    pub run: String,
    pub cursor: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct PendingWork {
    /// The delay before the next read, if an expected message has not been stored yet.
    pub retry_ms: Option<f64>,
    /// Whether the host has rewritten history, so that there may be shortened copies to sign.
    pub has_branched: bool,
}

/// The read position and the expected messages of each session.
#[napi]
#[derive(Default)]
pub struct Follower(follow::TranscriptFollower);

#[napi]
impl Follower {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a message that the host is about to store. Returns whether the transcript must be read.
    #[napi(catch_unwind)]
    pub fn expect_message(&mut self, env: Env, session_key: String, message_json: String) -> napi::Result<bool> {
        run_sync(env, || self.0.get_conversation(&session_key).expect_message(&message_json, Instant::now()))
    }

    #[napi(catch_unwind)]
    pub fn get_cursor(&mut self, session_key: String) -> Option<String> {
        self.0.get_conversation(&session_key).cursor_state.cursor.clone()
    }

    #[napi(catch_unwind)]
    pub fn get_run_starts(&mut self, env: Env, session_key: String) -> napi::Result<Vec<RunStart>> {
        run_sync(env, || transcode(&self.0.get_conversation(&session_key).cursor_state.run_starts))
    }

    /// For a transcript that the host has replaced.
    #[napi(catch_unwind)]
    pub fn reset_cursor(&mut self, session_key: String) {
        self.0.get_conversation(&session_key).cursor_state = TranscriptCursor::default();
    }

    /// Signs the expected messages among `events`. Returns the error of the last one that could not be signed.
    #[napi(catch_unwind)]
    pub fn sign_events(
        &mut self,
        env: Env,
        handle: &Handle,
        session_key: String,
        identity: SessionIdentity,
        events: String,
        end_cursor: String,
    ) -> napi::Result<Option<String>> {
        run_sync(env, || {
            let mut last_error = None;
            for result in self.0.get_conversation(&session_key).read_events(&identity.into(), &events, end_cursor) {
                match result {
                    Ok(event) => _ = handle.app.submit_event(event)?,
                    Err(error) => last_error = Some(error.to_string()),
                }
            }
            Ok(last_error)
        })
    }

    #[napi(catch_unwind)]
    pub fn take_pending_work(&mut self, session_key: String) -> PendingWork {
        let pending_work = self.0.get_conversation(&session_key).take_pending_work(Instant::now());
        PendingWork {
            retry_ms: pending_work.retry_ms.map(|delay| delay as f64),
            has_branched: pending_work.has_branched,
        }
    }
}

#[napi(catch_unwind)]
pub fn sign_shortened_copies(handle: &Handle, identity: SessionIdentity, pages: Vec<Buffer>) -> Promise<()> {
    handle.spawn_task(move |app| replay::sign_shortened_copies(app, &identity.into(), &join_pages(&pages)))
}

/// The fields of `claims::question::Question`.
#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    #[serde(rename(serialize = "agent"))]
    pub caller_agent_id: Option<String>,
    #[serde(rename(serialize = "own"))]
    pub caller_session_key: Option<String>,
    pub lineage: Vec<String>,
    pub run: Option<String>,
    #[serde(rename(serialize = "recent"))]
    pub recent_runs: Vec<RunStart>,
    pub claim: Option<ClaimRequest>,
    #[napi(ts_type = "number")]
    pub limit: Option<usize>,
    pub conversations: Vec<Conversation>,
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Deserialize, Serialize)]
pub struct ClaimRequest {
    pub command: Option<String>,
    pub file: Option<String>,
    pub tool: Option<String>,
    pub containing: Option<String>,
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Conversation {
    pub session_key: String,
    pub session_id: Option<String>,
    pub workspace: Option<String>,
    pub cwd: Option<String>,
}

/// Requests the transcript of the session `key`, from `cursor` or else from its start.
#[napi(object, object_from_js = false)]
#[derive(Deserialize)]
pub struct TranscriptRequest {
    pub key: String,
    pub cursor: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct Answer {
    pub text: String,
    #[napi(ts_type = "object")]
    pub details: Value,
}

/// Resolves to the answer, or to the transcripts that the caller must add before it calls again.
#[napi(catch_unwind)]
pub fn answer_question(
    handle: &Handle,
    question: Unvalidated<Question>,
    transcripts: Vec<Vec<Buffer>>,
) -> Promise<Either<Answer, Vec<TranscriptRequest>>> {
    handle.spawn_task(move |app| {
        let texts: Vec<_> = transcripts.iter().map(|pages| join_pages(pages)).collect();
        Ok(match question::answer_question(app, &transcode(question.parse()?)?, &texts)? {
            QuestionStep::Done(reply) => Either::A(Answer { text: format_reply(&reply), details: transcode(reply)? }),
            QuestionStep::NeedsTranscripts(requests) => Either::B(transcode(requests)?),
        })
    })
}

/// A transcript is passed as buffers, because a string would be copied on the event loop.
fn join_pages(pages: &[Buffer]) -> String {
    pages.iter().map(|page| String::from_utf8_lossy(page)).collect()
}
