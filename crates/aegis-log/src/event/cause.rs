//! The calls that were running when a file changed.

use std::fmt;

use crate::record::Record;

const MAX_LISTED_CALLS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct CandidateCall {
    /// The `seq` of the call's first entry.
    pub seq: u64,
    pub agent: String,
    pub tool: String,
    pub session: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// These calls were running. If there are several, any of them may have made the change.
    Calls(Vec<CandidateCall>),
    /// No call was running. The `unfinished` calls were left in the background or never reported an end.
    NoCall { unfinished_calls: Vec<CandidateCall> },
    /// The time of the change is unknown, the clock was set back across it, or the log cannot be read.
    Unknown,
}

impl Cause {
    /// The calls that were running.
    pub fn calls(&self) -> &[CandidateCall] {
        if let Self::Calls(calls) = self { calls } else { &[] }
    }

    /// Adds `cause` (`call`, `several`, `none` or `unknown`) and the fields that name the calls.
    pub(crate) fn add_fields(&self, record: Record) -> Record {
        match self {
            Self::Calls(calls) if calls.len() == 1 => {
                (record.with_text("cause", "call").with_integer("cause_seq", calls[0].seq))
                    .with_text("cause_agent", &calls[0].agent)
                    .with_text("cause_tool", &calls[0].tool)
            }
            Self::Calls(calls) => {
                let seqs: Vec<_> = calls.iter().take(MAX_LISTED_CALLS).map(|call| call.seq.to_string()).collect();
                record
                    .with_text("cause", "several")
                    .with_text("cause_calls", format_calls(calls))
                    .with_text("cause_seqs", seqs.join(","))
            }
            Self::NoCall { unfinished_calls } if unfinished_calls.is_empty() => record.with_text("cause", "none"),
            Self::NoCall { unfinished_calls } => {
                record.with_text("cause", "none").with_text("cause_unfinished", format_calls(unfinished_calls))
            }
            Self::Unknown => record.with_text("cause", "unknown"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Calls(calls) if calls.len() == 1 => f.write_str(&format_calls(calls)),
            Self::Calls(calls) => write!(f, "one of {} overlapping calls: {}", calls.len(), format_calls(calls)),
            Self::NoCall { unfinished_calls } if unfinished_calls.is_empty() => f.write_str("no call was running"),
            Self::NoCall { unfinished_calls } => {
                write!(f, "no call was running, unless in the background: {}", format_calls(unfinished_calls))
            }
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

fn format_calls(calls: &[CandidateCall]) -> String {
    let descriptions = calls
        .iter()
        .take(MAX_LISTED_CALLS)
        .map(|call| format!("{} by agent {} (seq {})", call.tool, call.agent, call.seq));
    descriptions
        .chain((calls.len() > MAX_LISTED_CALLS).then(|| format!("{} more", calls.len() - MAX_LISTED_CALLS)))
        .collect::<Vec<_>>()
        .join(", ")
}
