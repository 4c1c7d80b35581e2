//! A simulated session for unit tests: the messages that the host stores, and the entries that the plugin logs.

use aegis_common::digest::Digest;
use aegis_log::Entry;
use aegis_log::event::{Call, CallResult, Event};
use aegis_log::record::FieldValue;
use proptest::prelude::*;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::replay::{ReplayFinding, replay_transcript};
use crate::rows::Row;
use crate::signed::{IdTranslator, SignedCall, SignedEntry, TranscriptOwner, hash_call_part};
use crate::stored::{SessionIdentity, StoredEventBuilder};
use crate::transcript::Transcript;

pub const LOG_START_MS: i64 = 1_800_000_000_000;

#[derive(Clone, Debug)]
pub struct TestCall {
    pub tool: &'static str,
    pub args: Value,
    /// The `details` of the result.
    pub details: Value,
}

impl TestCall {
    pub fn from_command(command: &str, exit_code: i64) -> Self {
        Self { tool: "exec", args: json!({ "command": command }), details: json!({ "exitCode": exit_code }) }
    }

    pub fn from_status(tool: &'static str, args: Value, status: &str) -> Self {
        Self { tool, args, details: json!({ "status": status }) }
    }
}

/// The call at `index` has the messages `2 * index` and `2 * index + 1`, and a start, a tool and a stored entry.
pub struct TestSession {
    /// The session id, which is also its conversation key and its run id.
    pub id: &'static str,
    pub messages: Vec<Value>,
    pub entries: Vec<SignedEntry>,
    pub now_ms: i64,
    /// The `earlier` field of the next stored entry.
    pub result_count: u64,
    next_seq: u64,
    event_builder: StoredEventBuilder,
}

impl TestSession {
    pub fn new() -> Self {
        Self {
            id: "session",
            messages: Vec::new(),
            entries: Vec::new(),
            now_ms: LOG_START_MS,
            result_count: 0,
            next_seq: 0,
            event_builder: StoredEventBuilder::default(),
        }
    }

    pub fn from_calls(calls: &[TestCall]) -> Self {
        let mut session = Self::new();
        for (index, call) in calls.iter().enumerate() {
            session.run_call(&format!("call_{index}"), call);
        }
        session
    }

    pub fn run_call(&mut self, id: &str, call: &TestCall) {
        self.start_call(id, call);
        self.end_call(id, call);
        self.store_result(id, call);
    }

    /// Stores the messages of `call` and logs nothing.
    pub fn run_unsigned_call(&mut self, id: &str, call: &TestCall) {
        let entry_count = self.entries.len();
        self.run_call(id, call);
        self.entries.truncate(entry_count);
    }

    pub fn start_call(&mut self, id: &str, call: &TestCall) {
        let request = json!({ "type": "toolCall", "id": id, "name": call.tool, "arguments": call.args });
        self.store_message(json!({ "role": "assistant", "content": [request] }));
        self.log_event(Event::CallStart(self.build_call(id, call)));
    }

    pub fn end_call(&mut self, id: &str, call: &TestCall) {
        let result = CallResult {
            result: hash_call_part(&build_result(call).to_string(), id).unwrap(),
            status: call.details["status"].as_str().unwrap_or_default().into(),
            exit_code: call.details["exitCode"].as_i64(),
            ..CallResult::default()
        };
        self.log_event(Event::CallEnd(self.build_call(id, call), result));
    }

    pub fn store_result(&mut self, id: &str, call: &TestCall) {
        let mut message = build_result(call);
        (message["role"], message["toolCallId"], message["toolName"]) =
            ("toolResult".into(), id.into(), call.tool.into());
        self.store_message(message);
        self.result_count += 1;
    }

    pub fn replay_messages<T>(&self, map_findings: impl FnOnce(Vec<ReplayFinding>) -> T) -> T {
        let events: String =
            self.messages.iter().map(|message| json!({ "type": "message", "message": message }).to_string()).collect();
        let transcript = Transcript::from_events(&events, "test").unwrap();
        let signed_calls = SignedCall::from_entries(self.entries.clone());
        let owner = TranscriptOwner { session: Some(self.id.into()), conversation: Some(self.id.into()) };
        map_findings(replay_transcript(&transcript, &signed_calls, &owner, LOG_START_MS).unwrap())
    }

    /// Applies `tampering` to the messages of the call at `index`.
    pub fn tamper_with_call(&mut self, index: usize, tampering: Tampering) {
        let (request_index, result_index) = (2 * index, 2 * index + 1);
        let result = self.messages[result_index].clone();
        match tampering {
            Tampering::EditRequest(field) => self.messages[request_index]["content"][0][field] = "edited".into(),
            Tampering::EditResult(field) => self.messages[result_index][field] = "edited".into(),
            Tampering::EditExitCode => {
                let exit_code = i64::from(result["details"]["exitCode"] == 0);
                self.messages[result_index]["details"]["exitCode"] = exit_code.into();
            }
            Tampering::SetErrorFlag => self.messages[result_index]["isError"] = true.into(),
            Tampering::ShiftTimestamp => {
                self.messages[result_index]["timestamp"] = (result["timestamp"].as_i64().unwrap() + 1).into();
            }
            Tampering::DeleteRequest => drop(self.messages.remove(request_index)),
            Tampering::DeleteResult => drop(self.messages.remove(result_index)),
            Tampering::DeleteCall => drop(self.messages.drain(request_index..=result_index)),
        }
    }

    fn build_call(&self, id: &str, call: &TestCall) -> Call {
        Call {
            tool: call.tool.into(),
            agent: "main".into(),
            session: self.id.into(),
            session_key: self.id.into(),
            run: self.id.into(),
            id: id.into(),
            args: hash_call_part(&call.args.to_string(), id).unwrap(),
        }
    }

    fn store_message(&mut self, mut message: Value) {
        self.now_ms += 10;
        (message["timestamp"], message["__openclaw"]) = (self.now_ms.into(), json!({ "runId": self.id }));
        let session =
            SessionIdentity { agent_id: "main".into(), session_key: self.id.into(), session_id: self.id.into() };
        let json = to_raw_value(&message).unwrap();
        if let Some(event) =
            self.event_builder.add_row(&session, Row::parse(&json).unwrap(), self.result_count).unwrap()
        {
            self.log_event(event);
        }
        self.messages.push(message);
    }

    /// Digests are unsalted, and the hashes and the signature are zero: replay expects entries that are already verified.
    fn log_event(&mut self, event: Event) {
        let zero_digest = String::from(Digest::ZERO);
        let mut line = json!({
            "seq": self.next_seq,
            "ts": jiff::Timestamp::from_millisecond(self.now_ms).unwrap().to_string(),
            "prev_hash": zero_digest,
            "this_hash": zero_digest,
            "signature": format!("ed25519:{}", "0".repeat(128)),
        });
        for (name, value) in event.into_record().fields {
            line[name] = match value {
                FieldValue::Text(text) => text.into(),
                FieldValue::Int(integer) => integer.into(),
                FieldValue::Salted(digest) => String::from(digest).into(),
                FieldValue::Pseudonym(name) => name.into(),
            };
        }
        let line = line.to_string();
        self.entries.extend(IdTranslator::new(None).read_entry(&Entry::parse(line.as_bytes()).unwrap()).unwrap());
        self.next_seq += 1;
    }
}

fn build_result(call: &TestCall) -> Value {
    json!({ "content": [{ "type": "text", "text": "output" }], "details": call.details })
}

/// One edit or deletion of a signed part of a call.
#[derive(Clone, Copy, Debug)]
pub enum Tampering {
    EditRequest(&'static str),
    EditResult(&'static str),
    EditExitCode,
    SetErrorFlag,
    ShiftTimestamp,
    DeleteRequest,
    DeleteResult,
    DeleteCall,
}

pub fn generate_tampering() -> impl Strategy<Value = Tampering> {
    use Tampering::*;
    let request_edits = ["type", "id", "name", "arguments"].map(EditRequest);
    let result_edits = ["role", "toolCallId", "toolName", "content", "details"].map(EditResult);
    let other_tamperings = [EditExitCode, SetErrorFlag, ShiftTimestamp, DeleteRequest, DeleteResult, DeleteCall];
    prop::sample::select([&request_edits[..], &result_edits, &other_tamperings].concat())
}
