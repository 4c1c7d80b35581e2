//! The entries of a tool call.

use aegis_common::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::{Entry, EntryKind, Record, field};

/// Any of the names may be empty: some runtimes give a hook no context.
#[derive(Default)]
pub struct Call {
    pub tool: String,
    pub agent: String,
    pub session: String,
    pub session_key: String,
    pub run: String,
    pub id: String,
    /// The unsalted digest of the arguments.
    pub args: Digest,
}

/// The end of a call, as the host reports it.
#[derive(Default)]
pub struct CallResult {
    /// The unsalted digest of the result.
    pub result: Digest,
    pub has_error: bool,
    pub status: String,
    pub exit_code: Option<i64>,
    pub duration_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Error,
    /// A command ran and its exit code was not 0.
    Exit,
    Blocked,
    /// The tool returned while its work continued, or while it waited for approval.
    Running,
}

impl Call {
    pub(crate) fn into_start_record(self) -> Record {
        self.into_record(EntryKind::Start)
    }

    pub(crate) fn into_end_record(self, call_result: &CallResult) -> Record {
        self.into_record(EntryKind::Tool)
            .with_salted_digest(field::RESULT_HASH, call_result.result)
            .with_text(field::OUTCOME, call_result.to_outcome().name())
            .with_optional_field(call_result.exit_code, |record, code| record.with_integer(field::EXIT_CODE, code))
            .with_optional_field(call_result.duration_ms, |record, duration| {
                record.with_integer(field::DURATION_MS, duration)
            })
    }

    fn into_record(self, kind: EntryKind) -> Record {
        let session_key = Some(self.session_key).filter(|key| !key.is_empty());
        Record::new(kind)
            .with_id(field::AGENT, self.agent)
            .with_salted_digest(field::ARGS_HASH, self.args)
            .with_id(field::CALL, self.id)
            .with_optional_field(session_key, |record, key| record.with_pseudonym(field::CONVERSATION, key))
            .with_id(field::RUN, self.run)
            .with_id(field::SESSION, self.session)
            .with_id(field::TOOL, self.tool)
    }
}

impl CallResult {
    /// The statuses are those that OpenClaw's own tools put in `details.status`.
    pub fn to_outcome(&self) -> Outcome {
        match &*self.status.to_ascii_lowercase() {
            "blocked" | "denied" | "forbidden" | "approval-unavailable" => Outcome::Blocked,
            _ if self.exit_code.is_some_and(|code| code != 0) => Outcome::Exit,
            _ if self.has_error => Outcome::Error,
            "running" | "approval-pending" => Outcome::Running,
            "error" | "failed" | "failure" | "timeout" | "timed_out" | "unavailable" | "disabled" | "aborted"
            | "cancelled" | "canceled" | "killed" | "invalid" => Outcome::Error,
            _ => Outcome::Ok,
        }
    }
}

impl Outcome {
    pub const ALL: [Self; 5] = [Self::Ok, Self::Error, Self::Exit, Self::Blocked, Self::Running];

    pub fn from_entry(entry: &Entry) -> Option<Self> {
        let name = entry.get_text(field::OUTCOME)?;
        Self::ALL.into_iter().find(|outcome| outcome.name() == name)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::Exit | Self::Blocked)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Exit => "exit",
            Self::Blocked => "blocked",
            Self::Running => "running",
        }
    }
}

/// A call in the form in which the host stored it. `docs/stored-form.md` defines the entry.
pub struct StoredCall {
    /// `call.args` is ignored for a shortened copy.
    pub call: Call,
    /// The unsalted digest of the stored result.
    pub result: Digest,
    pub row_timestamp_ms: i64,
    pub form: StoredForm,
}

pub enum StoredForm {
    /// The session held `earlier_count` results before this one.
    Original { prior_result_count: u64 },
    /// The host's shortened copy of the row that the entry `original_seq` signs.
    Truncated { original_seq: u64 },
}

impl StoredCall {
    pub(crate) fn into_record(self) -> Record {
        let record = self
            .call
            .into_record(EntryKind::Stored)
            .with_integer(field::ROW_MS, self.row_timestamp_ms)
            .with_salted_digest(field::RESULT_HASH, self.result);
        match self.form {
            StoredForm::Original { prior_result_count } => record.with_integer(field::EARLIER, prior_result_count),
            StoredForm::Truncated { original_seq } => {
                record.with_text(field::ARGS_HASH, Digest::ZERO).with_integer(field::SHORTENS, original_seq)
            }
        }
    }
}
