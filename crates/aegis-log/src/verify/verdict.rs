//! The result of a verification. Its messages assume no knowledge of cryptography.

use std::path::PathBuf;

use aegis_common::text::format_count;
use serde::Serialize;

use crate::chain::Chain;
use crate::{Entry, EntryKind, Position, field};

#[derive(Serialize)]
pub struct Verdict {
    pub ok: bool,
    /// How many entries passed, before the failure if there is one.
    pub entries: u64,
    pub failure: Option<Failure>,
    pub notes: Vec<Note>,
    /// The state at the end. It is valid only if `ok`.
    #[serde(skip)]
    pub chain: Chain,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The entry's 0-based index in the chain.
    pub index: u64,
    pub reason: Reason,
    pub message: String,
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    #[serde(skip)]
    pub position: Option<Position>,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Edited,
    Removed,
    Reordered,
    Forked,
    OtherKey,
    TailCut,
    CheckpointMissing,
    CheckpointForged,
    NotWitnessed,
}

/// An informational message that does not indicate tampering.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub message: String,
}

impl Verdict {
    /// Records a failure at the end of the chain, unless there is one already.
    pub fn set_failure(&mut self, reason: Reason, message: String) {
        self.ok = false;
        self.failure.get_or_insert(Failure::new(self.chain.size(), reason, message));
    }

    /// Replaces an earlier note with this code, except that each witness has its own.
    pub fn add_note(&mut self, code: &'static str, message: impl Into<String>) {
        self.notes.retain(|note| note.code != code || code.ends_with("witnessed"));
        self.notes.push(Note { code, message: message.into() });
    }
}

impl Failure {
    pub fn new(index: u64, reason: Reason, message: impl Into<String>) -> Self {
        Self { index, reason, message: message.into(), file: None, line: None, position: None }
    }

    pub(super) fn with_position(self, position: Position) -> Self {
        Self { position: Some(position), ..self }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "entry {}: {}: {}", self.index, self.reason.label(), self.message)
    }
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Edited => "edited",
            Self::Removed => "removed",
            Self::Reordered => "reordered",
            Self::Forked => "forked",
            Self::OtherKey => "other key",
            Self::TailCut => "tail cut",
            Self::CheckpointMissing => "checkpoint missing",
            Self::CheckpointForged => "checkpoint forged",
            Self::NotWitnessed => "not witnessed",
        }
    }
}

/// Accumulates the entries about the log itself: recoveries, rotations, losses, archives and prunes.
#[derive(Default)]
pub struct LogEvents {
    recovery_seqs: Vec<u64>,
    rotation_seqs: Vec<u64>,
    lost_count: u64,
    /// The reason why the previous chain was archived, and its directory.
    pub predecessor: Option<(String, String)>,
    /// Entries numbered below this were pruned.
    pub pruned_before_seq: u64,
}

impl LogEvents {
    pub fn add_entry(&mut self, entry: &Entry) {
        let get_text = |name| entry.get_text(name).unwrap_or_default().into_owned();
        match entry.kind() {
            Some(EntryKind::Recovery) => self.recovery_seqs.push(entry.seq),
            Some(EntryKind::Rotate) => self.rotation_seqs.push(entry.seq),
            Some(EntryKind::Lost) => {
                self.lost_count = self.lost_count.saturating_add(entry.get_u64(field::COUNT).unwrap_or_default())
            }
            Some(EntryKind::Chain) => self.predecessor = Some((get_text(field::REASON), get_text(field::ARCHIVE))),
            Some(EntryKind::Prune) => self.pruned_before_seq = entry.get_u64(field::BEFORE).unwrap_or_default(),
            _ => {}
        }
    }

    pub fn add_notes(&self, verdict: &mut Verdict) {
        let format_event_count = |seqs: &[u64]| format_count(seqs.len() as u64, "time", "times");
        if let Some((reason, directory)) = &self.predecessor {
            verdict.add_note("archived", format!("an earlier log was set aside ({reason}) and is kept in {directory}"));
        }
        if self.pruned_before_seq > 0 {
            verdict.add_note("pruned", format!("the owner pruned the entries before {}", self.pruned_before_seq));
        }
        if let Some(last_seq) = self.rotation_seqs.last() {
            verdict.add_note(
                "rotated",
                format!("the key was rotated {}, last at entry {last_seq}", format_event_count(&self.rotation_seqs)),
            );
        }
        if let Some(last_seq) = self.recovery_seqs.last() {
            let event_count_text = format_event_count(&self.recovery_seqs);
            verdict.add_note(
                "crash",
                format!("the writer recovered from a crash {event_count_text}, last at entry {last_seq}"),
            );
        }
        if self.lost_count > 0 {
            let entries = format_count(self.lost_count, "entry was", "entries were");
            verdict.add_note("lost", format!("{entries} lost while the log could not be written"));
        }
    }
}
