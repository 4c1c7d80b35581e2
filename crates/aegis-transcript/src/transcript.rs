//! Parses replay input: the JSON of `sessions.get`, the host's events (one per line), or call records.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use aegis_common::error::{Error, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::rows::{
    Body, LossyString, MAX_ITEMS, PendingRequests, Reply, Request, Row, format_limit_message, visit_array_items,
};

pub const MAX_BYTES: u64 = 256 << 20;

pub enum ReplayInput<'a> {
    Transcript(Transcript<'a>),
    Records(Vec<CallRecord<'a>>),
}

/// A call saved outside the host, in the form that the signer's hook received.
pub struct CallRecord<'a> {
    pub call: Option<String>,
    pub tool: String,
    pub args: &'a RawValue,
    pub result: &'a RawValue,
}

#[derive(Default)]
pub struct Transcript<'a> {
    pub calls: Vec<TranscriptCall<'a>>,
    /// In the order of their first messages.
    pub runs: Vec<Run>,
    /// The minimum timestamp of all messages.
    pub start_ms: Option<i64>,
}

pub struct Run {
    pub id: String,
    /// The minimum timestamp of its messages, which is not the first message's if the clock was set back.
    start_ms: Option<i64>,
    first_call_index: usize,
}

pub struct TranscriptCall<'a> {
    pub id: String,
    pub run: Option<String>,
    pub tool: String,
    /// The host does not store the request for an unknown tool.
    pub args: Option<&'a RawValue>,
    pub reply: Option<Reply<'a>>,
    /// The maximum timestamp of all messages up to this call's first, so that backdating one row has no effect.
    pub timestamp_ms: i64,
    /// The transcript begins between this call's request and its result.
    pub is_request_pruned: bool,
    /// The run was aborted at this request, or has no later assistant message yet.
    pub is_interrupted: bool,
    /// Other versions of this call, which the host appends when it rewrites history on a new branch.
    pub copies: Vec<TranscriptCall<'a>>,
    /// The index of this call in the transcript as parsed, before any call is dropped.
    pub position: usize,
    branch: usize,
    request_timestamp_ms: i64,
}

/// `name` identifies the source of `text` in error messages.
pub fn parse<'a>(text: &'a str, name: &str) -> Result<ReplayInput<'a>> {
    let source = Source { text, name };
    let (mut builder, mut records, mut row_count) = (TranscriptBuilder::default(), Vec::new(), 0);
    let mut items = serde_json::Deserializer::from_str(text).into_iter::<InputItem>();
    loop {
        let remaining_text = text[items.byte_offset()..].trim_start();
        if remaining_text.starts_with('[') {
            return Err(source.to_error_at(remaining_text, "expected an object with \"messages\", found an array"));
        }
        let Some(item) = items.next() else { break };
        let item = item.map_err(|error| source.to_syntax_error(&error))?;
        let mut messages = Vec::new();
        match (item.messages, item.kind, item.tool) {
            (Some(array), ..) => {
                visit_array_items(array, |message| messages.push(message))
                    .map_err(|error| source.to_error_at(array.get(), strip_error_position(&error)))?;
                row_count += messages.len();
            }
            (_, _, Some(tool)) => {
                let Some((args, result)) = item.args.zip(item.result) else {
                    return Err(source.to_error_at(remaining_text, "a record needs both \"args\" and \"result\""));
                };
                records.push(CallRecord { call: item.call.map(|call| call.0), tool: tool.0, args, result });
            }
            (_, Some(_), _) => {
                row_count += 1;
                builder.track_parent(item.parent_id);
                messages.extend(item.message);
            }
            _ => {
                return Err(
                    source.to_error_at(remaining_text, "the object has none of \"messages\", \"tool\" and \"type\"")
                );
            }
        }
        if row_count.max(records.len()) > MAX_ITEMS {
            return Err(source.to_error_at(remaining_text, format_limit_message()));
        }
        for message in messages {
            builder.add_row(
                Row::parse(message).map_err(|error| source.to_error_at(message.get(), strip_error_position(&error)))?,
            );
            if builder.transcript.calls.len() > MAX_ITEMS {
                return Err(source.to_error_at(message.get(), format_limit_message()));
            }
        }
        if row_count > 0 && !records.is_empty() {
            return Err(source.to_error_at(remaining_text, "messages and records are mixed"));
        }
    }
    match (row_count, records.is_empty()) {
        (0, true) => Err(source.to_error_at(text, "there are no messages and no records")),
        (0, false) => Ok(ReplayInput::Records(records)),
        _ => Ok(ReplayInput::Transcript(builder.finish())),
    }
}

impl<'a> Transcript<'a> {
    /// Parses the host's `events`, which are empty for a conversation that the host has pruned.
    pub fn from_events(events: &'a str, name: &str) -> Result<Self> {
        if events.is_empty() {
            return Ok(Self::default());
        }
        match parse(events, name)? {
            ReplayInput::Transcript(transcript) => Ok(transcript),
            ReplayInput::Records(_) => {
                Err(Source { text: events, name }.to_error_at(events, "expected the host's events, found call records"))
            }
        }
    }

    pub fn list_run_ids(&self) -> Vec<&str> {
        self.runs.iter().map(|run| run.id.as_str()).collect()
    }

    /// Drops the runs before `self.runs[index]` and their calls, and returns the ids of those runs.
    pub fn drop_runs_before(&mut self, index: usize) -> Vec<String> {
        let dropped_ids = self.runs.drain(..index).map(|run| run.id).collect();
        self.calls.retain(|call| call.position >= self.runs[0].first_call_index);
        self.start_ms = self.runs.iter().filter_map(|run| run.start_ms).min();
        dropped_ids
    }
}

impl TranscriptCall<'_> {
    pub fn is_reply_missing(&self) -> bool {
        self.reply.as_ref().is_none_or(Reply::is_placeholder)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct InputItem<'a> {
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(rename = "type")]
    kind: Option<LossyString>,
    parent_id: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    call: Option<LossyString>,
    tool: Option<LossyString>,
    #[serde(default, deserialize_with = "deserialize_present_field")]
    args: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "deserialize_present_field")]
    result: Option<&'a RawValue>,
}

/// Distinguishes a `null` member from an absent one.
fn deserialize_present_field<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

#[derive(Default)]
struct TranscriptBuilder<'a> {
    transcript: Transcript<'a>,
    pending_requests: PendingRequests<usize>,
    run_indexes: HashMap<String, usize>,
    max_timestamp_ms: i64,
    has_assistant_message: bool,
    /// For each run, the call indexes of its latest assistant message.
    last_requests_by_run: HashMap<Option<String>, std::ops::Range<usize>>,
    parent_ids: HashSet<&'a str>,
    branch: usize,
}

impl<'a> TranscriptBuilder<'a> {
    /// An event whose parent already has a child begins a branch.
    fn track_parent(&mut self, parent: Option<&'a RawValue>) {
        if parent.is_some_and(|parent| !self.parent_ids.insert(parent.get())) {
            self.branch += 1;
        }
    }

    fn add_row(&mut self, Row { run, timestamp_ms, body }: Row<'a>) {
        self.max_timestamp_ms = self.max_timestamp_ms.max(timestamp_ms);
        let update_minimum =
            |minimum: Option<i64>| minimum.into_iter().chain((timestamp_ms > 0).then_some(timestamp_ms)).min();
        let Transcript { calls, runs, start_ms } = &mut self.transcript;
        *start_ms = update_minimum(*start_ms);
        if let Some(id) = &run {
            let index = *self.run_indexes.entry(id.clone()).or_insert_with(|| {
                runs.push(Run { id: id.clone(), start_ms: None, first_call_index: calls.len() });
                runs.len() - 1
            });
            runs[index].start_ms = update_minimum(runs[index].start_ms);
        }
        match body {
            Body::Requests { requests, is_aborted } => {
                let first_index = self.transcript.calls.len();
                self.pending_requests
                    .add_requests(&run, requests.iter().map(|request| request.id.clone()).zip(first_index..).collect());
                for Request { id, tool, args } in requests {
                    self.push_call(id, tool, &run, Some(args), timestamp_ms).is_interrupted = is_aborted;
                }
                self.last_requests_by_run.insert(run, first_index..self.transcript.calls.len());
                self.has_assistant_message = true;
            }
            Body::Nested(Request { id, tool, args }, reply) => {
                self.push_call(id, tool, &run, Some(args), timestamp_ms).reply = Some(reply);
            }
            Body::Reply(reply) => {
                let branch = self.branch;
                let call = match self.pending_requests.take_request(&reply.id) {
                    Some(index) => &mut self.transcript.calls[index],
                    None => self.push_call(reply.id.clone(), reply.tool.clone(), &run, None, timestamp_ms),
                };
                (call.reply, call.branch) = (Some(reply), branch);
            }
            Body::User | Body::Other => {}
        }
    }

    fn push_call(
        &mut self,
        id: String,
        tool: String,
        run: &Option<String>,
        args: Option<&'a RawValue>,
        timestamp_ms: i64,
    ) -> &mut TranscriptCall<'a> {
        let calls = &mut self.transcript.calls;
        let position = calls.len();
        calls.push(TranscriptCall {
            id,
            run: run.clone(),
            tool,
            args,
            reply: None,
            timestamp_ms: self.max_timestamp_ms,
            is_request_pruned: args.is_none() && !self.has_assistant_message,
            is_interrupted: false,
            copies: Vec::new(),
            position,
            branch: self.branch,
            request_timestamp_ms: timestamp_ms,
        });
        calls.last_mut().expect("a call was just pushed")
    }

    fn finish(mut self) -> Transcript<'a> {
        for index in self.last_requests_by_run.into_values().flatten() {
            self.transcript.calls[index].is_interrupted = true;
        }
        if self.branch > 0 {
            self.transcript.calls = group_copies(self.transcript.calls);
        }
        self.transcript
    }
}

/// The n-th call with some id and time on a later branch is a copy of the n-th such call before it.
fn group_copies(calls: Vec<TranscriptCall>) -> Vec<TranscriptCall> {
    let mut grouped_calls = Vec::<TranscriptCall>::new();
    let mut indexes_by_identity = HashMap::<_, Vec<usize>>::new();
    let mut occurrence_counts = HashMap::new();
    for mut call in calls {
        let identity =
            (call.id.clone(), call.reply.as_ref().map_or(call.request_timestamp_ms, |reply| reply.timestamp_ms));
        let occurrence =
            *occurrence_counts.entry((identity.clone(), call.branch)).and_modify(|count| *count += 1).or_insert(0);
        let original_indexes = indexes_by_identity.entry(identity).or_default();
        match original_indexes.get(occurrence) {
            Some(&index) => {
                // A branch that begins at a result does not repeat its request.
                if call.args.is_none() {
                    (call.args, call.tool) = (grouped_calls[index].args, grouped_calls[index].tool.clone());
                }
                grouped_calls[index].copies.push(call);
            }
            None => {
                original_indexes.push(grouped_calls.len());
                grouped_calls.push(call);
            }
        }
    }
    grouped_calls
}

struct Source<'a> {
    text: &'a str,
    name: &'a str,
}

impl Source<'_> {
    fn to_syntax_error(&self, error: &serde_json::Error) -> Error {
        let reason = if error.is_eof() { "unexpected end of input".into() } else { strip_error_position(error) };
        self.build_error(error.line(), error.column(), reason)
    }

    /// `part` must be a subslice of `self.text`; its offset gives the line and column.
    fn to_error_at(&self, part: &str, reason: impl Display) -> Error {
        let preceding_text = &self.text[..part.as_ptr().addr() - self.text.as_ptr().addr()];
        let column = preceding_text.len() - preceding_text.rfind('\n').map_or(0, |newline_offset| newline_offset + 1);
        self.build_error(preceding_text.matches('\n').count() + 1, column + 1, reason)
    }

    fn build_error(&self, line: usize, column: usize, reason: impl Display) -> Error {
        Error::Invalid(format!(
            "{}, line {line}, column {column}: {reason}; replay takes the whole JSON of sessions.get, or one \
             {{\"call\", \"tool\", \"args\", \"result\"}} record per line",
            self.name
        ))
    }
}

/// The message of `error` without its position, which may be relative to one message and not to the input.
fn strip_error_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    cause.chars().take(200).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_one_item_more_than_the_limit() {
        let build_blocks =
            |count| format!(r#"{{"messages":[{{"role":"assistant","content":[{}]}}]}}"#, vec!["{}"; count].join(","));
        let build_events = |count| r#"{"type":""}"#.repeat(count);
        for build_input in [&build_blocks as &dyn Fn(usize) -> String, &build_events] {
            assert!(parse(&build_input(MAX_ITEMS), "input").is_ok());
            assert!(
                parse(&build_input(MAX_ITEMS + 1), "input")
                    .is_err_and(|error| error.to_string().contains("over the limit"))
            );
        }
    }
}
