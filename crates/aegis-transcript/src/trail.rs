//! Summarizes replayed calls. An argument from the transcript is shown only if it matches its signed digest.

use aegis_log::redact;
use serde::Serialize;

use crate::excerpt::to_excerpt;
use crate::replay::{ReplayFinding, ReplayStatus};
use crate::rows::{LossyString, get_member};
use crate::signed::{SignedCall, SignedEntry};

const MASKS: [&str; 4] = ["***", "…", "redacted", "REDACTED"];
/// The arguments that can summarize a call, in order of preference.
const SUMMARY_ARGUMENTS: [&str; 9] = ["command", "path", "file_path", "url", "query", "task", "action", "id", "title"];

/// A finding, with the conversation that it is in.
pub struct ReplayedCall<'a> {
    pub finding: ReplayFinding<'a>,
    /// The key of the subagent's conversation, for a call that a subagent made.
    pub subagent: Option<&'a str>,
    pub workspace: &'a str,
    /// The directory against which the call's relative paths are resolved.
    pub cwd: &'a str,
    /// Whether the call is in the selected runs. Later calls are read too, for the exit codes of background commands.
    pub in_scope: bool,
}

#[derive(Debug, Serialize)]
pub struct CallCitation {
    /// `None` for a call that was never signed.
    pub seq: Option<u64>,
    pub ts: Option<String>,
    pub run: Option<String>,
    pub tool: String,
    pub replay: ReplayStatus,
    pub outcome: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Trail {
    pub calls: Vec<CallCitation>,
    /// The number of earlier calls that `limit` excluded.
    #[serde(rename = "left_out")]
    pub omitted_count: usize,
}

impl Trail {
    pub fn new(calls: &[ReplayedCall], limit: usize) -> Self {
        let in_scope: Vec<_> = calls.iter().filter(|call| call.in_scope).collect();
        let omitted_count = in_scope.len().saturating_sub(limit);
        Self { calls: in_scope[omitted_count..].iter().map(|call| call.to_citation()).collect(), omitted_count }
    }
}

impl ReplayedCall<'_> {
    pub fn get_primary_entry(&self) -> Option<&SignedEntry> {
        self.finding.signed_data.map(SignedCall::get_primary_entry)
    }

    pub fn get_tool_name(&self) -> &str {
        let transcript_tool = self.finding.call.map(|call| call.tool.as_str());
        self.get_primary_entry().map(|entry| entry.tool.as_str()).or(transcript_tool).unwrap_or_default()
    }

    /// The arguments, if they match their signed digest and the host stored them as an object.
    pub fn get_verified_args(&self) -> Option<&serde_json::value::RawValue> {
        self.finding.call?.args.filter(|args| self.finding.is_request_verified && args.get().starts_with('{'))
    }

    pub fn get_argument(&self, name: &str) -> Option<String> {
        get_member::<LossyString>(self.get_verified_args()?, name).map(|text| text.0)
    }

    /// Whether the host has masked part of the argument `text`. The host's mask for `TOKEN=x;true` also hides `;true`,
    /// unlike the signer's, so a mask is harmless only if the arguments still match the digest in the `tool` entry.
    pub fn is_masked(&self, text: &str) -> bool {
        let end_entry = self.finding.signed_data.and_then(|signed_call| signed_call.end.as_ref());
        let matches_executed_args =
            || Some(end_entry?.args.matches_digest(redact::hash_json(self.get_verified_args()?.get()).ok()?));
        MASKS.iter().any(|mask| text.contains(mask)) && matches_executed_args() != Some(true)
    }

    pub fn to_citation(&self) -> CallCitation {
        let entry = self.get_primary_entry();
        CallCitation {
            seq: entry.map(|entry| entry.seq),
            ts: entry.map(|entry| entry.ts.clone()),
            run: entry.and_then(|entry| entry.run.clone()),
            tool: to_excerpt(self.get_tool_name()),
            replay: self.finding.status,
            outcome: entry.and_then(|entry| entry.outcome.clone()),
            exit_code: entry.and_then(|entry| entry.exit_code),
            summary: SUMMARY_ARGUMENTS.iter().find_map(|name| self.get_argument(name)).map(|text| to_excerpt(&text)),
            subagent: self.subagent.map(String::from),
        }
    }
}
