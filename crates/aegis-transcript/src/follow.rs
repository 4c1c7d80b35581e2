//! Reads conversations incrementally as the host stores them, and selects the rows to sign.
//!
//! The host masks and truncates a message after its last hook, so only the stored row is exact. The hook announces a
//! row, and the row is read back in the same event loop iteration. Rows that no hook announced are never signed.

use std::time::{Duration, Instant};

use aegis_common::error::{Error, Result};
use aegis_log::event::Event;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::rows::{Body, Row};
use crate::stored::{SessionIdentity, StoredEventBuilder};

/// Some runtimes write shortly after the hook. An announcement expires if its row is not stored within this time.
const ROW_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(5);
/// Above this count, the least recently used idle conversation is evicted. Its next read starts at its first row.
const MAX_CONVERSATIONS: usize = 512;
const MAX_RUN_STARTS: usize = 8;

/// Conversations by their key, the most recently used last.
#[derive(Default)]
pub struct TranscriptFollower(IndexMap<String, ConversationState>);

/// The read state of one conversation.
#[derive(Default)]
pub struct ConversationState {
    /// Rows that were announced and have not been read, oldest first.
    expected_rows: Vec<(RowIdentity, Instant)>,
    event_builder: StoredEventBuilder,
    pub cursor_state: TranscriptCursor,
}

/// The host's cursor, and the state accumulated from the events before it.
#[derive(Default)]
pub struct TranscriptCursor {
    pub cursor: Option<String>,
    /// The recent runs, oldest first.
    pub run_starts: Vec<RunStart>,
    result_count: u64,
    last_event_id: Option<String>,
    last_run_id: Option<String>,
    /// A branch may begin in the middle of a run, so its first run has no start.
    follows_branch: bool,
    has_branched: bool,
}

/// The cursor before the first row of `run`, or `None` for the start of the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub run: String,
    pub cursor: Option<String>,
}

/// The work that remains after a conversation has been read to its end.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingWork {
    /// The delay before polling again for announced rows.
    pub retry_ms: Option<u64>,
    /// The host has rewritten history, so there may be shortened copies to sign.
    pub has_branched: bool,
}

/// The fields of a call's message that do not change between the hook and the store.
#[derive(PartialEq)]
enum RowIdentity {
    Request { timestamp_ms: i64, first_call_id: String },
    Result { timestamp_ms: i64, call_id: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostEvent<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    parent_id: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

impl TranscriptFollower {
    pub fn get_conversation(&mut self, key: &str) -> &mut ConversationState {
        let state = self.0.shift_remove(key).unwrap_or_default();
        if self.0.len() >= MAX_CONVERSATIONS
            && let Some(idle_index) = self.0.values().position(|state| state.expected_rows.is_empty())
        {
            self.0.shift_remove_index(idle_index);
        }
        self.0.entry(key.into()).or_insert(state)
    }
}

impl ConversationState {
    /// Registers a `message` that the host is about to store, and returns whether to read the conversation now. A user
    /// message also triggers a read, so that the first read of a long conversation overlaps model inference and does
    /// not delay a tool call.
    pub fn expect_message(&mut self, message: &str, now: Instant) -> Result<bool> {
        let row = serde_json::from_str(message).and_then(Row::parse).map_err(to_parse_error)?;
        let Some(identity) = RowIdentity::from_row(&row) else { return Ok(matches!(row.body, Body::User)) };
        self.expected_rows.push((identity, now));
        Ok(true)
    }

    /// Reads `events`, one per line, and advances the cursor to `next_cursor`. Returns an `Event` for each announced
    /// result, and an error for each row that cannot be parsed.
    pub fn read_events(&mut self, session: &SessionIdentity, events: &str, next_cursor: String) -> Vec<Result<Event>> {
        let stored_events = events.lines().filter_map(|event| self.read_event(session, event).transpose()).collect();
        self.cursor_state.cursor = Some(next_cursor);
        stored_events
    }

    pub fn take_pending_work(&mut self, now: Instant) -> PendingWork {
        self.expected_rows.retain(|(_, wait_start)| now - *wait_start < ROW_TIMEOUT);
        let elapsed = self.expected_rows.last().map(|(_, wait_start)| now - *wait_start);
        let retry_delay = elapsed.map(|elapsed| (elapsed * 9).min(ROW_TIMEOUT - elapsed).max(MIN_RETRY_DELAY));
        PendingWork {
            retry_ms: retry_delay.map(|retry_delay| retry_delay.as_millis() as u64),
            has_branched: std::mem::take(&mut self.cursor_state.has_branched),
        }
    }

    fn read_event(&mut self, session: &SessionIdentity, event: &str) -> Result<Option<Event>> {
        let event: HostEvent = serde_json::from_str(event).map_err(to_parse_error)?;
        self.cursor_state.track_event(&event);
        let Some(row) = event.message.map(Row::parse).transpose().map_err(to_parse_error)? else { return Ok(None) };
        let (identity, earlier_count) = (RowIdentity::from_row(&row), self.cursor_state.result_count);
        self.cursor_state.track_row(&row);
        let index = self.expected_rows.iter().position(|(expected, _)| Some(expected) == identity.as_ref());
        let Some(index) = index else { return Ok(None) };
        self.expected_rows.remove(index);
        self.event_builder.add_row(session, row, earlier_count)
    }
}

impl TranscriptCursor {
    fn track_event(&mut self, event: &HostEvent) {
        if event.parent_id.is_some_and(|parent| Some(parent.get()) != self.last_event_id.as_deref()) {
            self.run_starts.clear();
            (self.has_branched, self.follows_branch, self.last_run_id) = (true, true, None);
        }
        self.last_event_id = event.id.map(|id| id.get().into());
    }

    fn track_row(&mut self, row: &Row) {
        self.result_count += u64::from(matches!(row.body, Body::Reply(_) | Body::Nested(..)));
        let Some(run) = row.run.as_ref().filter(|_| row.run != self.last_run_id) else { return };
        self.last_run_id = Some(run.clone());
        if !std::mem::take(&mut self.follows_branch) && self.run_starts.iter().all(|start| start.run != *run) {
            self.run_starts.push(RunStart { run: run.clone(), cursor: self.cursor.clone() });
            self.run_starts.drain(..self.run_starts.len().saturating_sub(MAX_RUN_STARTS));
        }
    }
}

impl RowIdentity {
    fn from_row(row: &Row) -> Option<Self> {
        match &row.body {
            Body::Requests { requests, .. } => {
                Some(Self::Request { timestamp_ms: row.timestamp_ms, first_call_id: requests.first()?.id.clone() })
            }
            Body::Reply(reply) | Body::Nested(_, reply) => {
                Some(Self::Result { timestamp_ms: row.timestamp_ms, call_id: reply.id.clone() })
            }
            Body::User | Body::Other => None,
        }
    }
}

fn to_parse_error(error: serde_json::Error) -> Error {
    Error::Invalid(format!("failed to parse a stored message: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT_MESSAGE: &str = r#"{"role":"toolResult","toolCallId":"a","timestamp":7}"#;

    fn count_signed_rows(state: &mut ConversationState, messages: &[&str]) -> usize {
        let session = SessionIdentity { agent_id: "main".into(), session_key: "key".into(), session_id: "id".into() };
        let events: String = messages.iter().map(|message| format!("{{\"message\":{message}}}\n")).collect();
        state.read_events(&session, &events, "cursor".into()).into_iter().flatten().count()
    }

    #[test]
    fn each_expected_message_signs_one_row() {
        let mut state = ConversationState::default();
        assert_eq!(count_signed_rows(&mut state, &[RESULT_MESSAGE]), 0);
        for _ in 0..2 {
            state.expect_message(RESULT_MESSAGE, Instant::now()).unwrap();
        }
        assert_eq!(count_signed_rows(&mut state, &[RESULT_MESSAGE, "7", RESULT_MESSAGE, RESULT_MESSAGE]), 2);
    }

    #[test]
    fn a_late_row_is_awaited_for_five_seconds() {
        for (elapsed_ms, retry_ms, signed_count) in
            [(0, Some(5), 1), (50, Some(450), 1), (4999, Some(5), 1), (5000, None, 0)]
        {
            let (mut state, wait_start) = (ConversationState::default(), Instant::now());
            state.expect_message(RESULT_MESSAGE, wait_start).unwrap();
            assert_eq!(state.take_pending_work(wait_start + Duration::from_millis(elapsed_ms)).retry_ms, retry_ms);
            assert_eq!(count_signed_rows(&mut state, &[RESULT_MESSAGE]), signed_count);
        }
    }

    #[test]
    fn only_idle_conversations_are_evicted() {
        let mut follower = TranscriptFollower::default();
        follower.get_conversation("waiting").expect_message(RESULT_MESSAGE, Instant::now()).unwrap();
        for index in 0..2 * MAX_CONVERSATIONS {
            follower.get_conversation(&index.to_string());
        }
        assert_eq!(follower.0.len(), MAX_CONVERSATIONS);
        assert_eq!(count_signed_rows(follower.get_conversation("waiting"), &[RESULT_MESSAGE]), 1);
    }
}
