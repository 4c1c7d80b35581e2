//! Groups the log's `start`, `tool` and `stored` entries by call.

use std::collections::HashMap;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::text::escape_unprintable_chars;
use aegis_log::open_calls::{CallKey, OpenCallTracker};
use aegis_log::replay_key::{ReplayKey, Salt};
use aegis_log::{Entry, EntryKind, field, is_public_id, redact};

use crate::excerpt::to_excerpt;
use crate::transcript::Transcript;

/// The maximum number of concurrent calls with one id that are tracked.
const MAX_CONCURRENT_DUPLICATE_IDS: usize = 64;

/// An entry whose authenticity the caller has checked.
#[derive(Clone)]
pub struct SignedEntry {
    pub seq: u64,
    pub ts: String,
    pub kind: SignedEntryKind,
    key: CallKey,
    pub tool: String,
    pub session: Option<String>,
    pub conversation: Option<String>,
    pub run: Option<String>,
    pub call: Option<String>,
    pub outcome: Option<String>,
    pub exit_code: Option<i64>,
    pub row_timestamp_ms: Option<i64>,
    pub prior_result_count: Option<u64>,
    pub args: SaltedDigest,
    pub result: SaltedDigest,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SignedEntryKind {
    Start,
    End,
    Stored,
    /// A `stored` entry for the host's shortened copy of the row that this entry signs.
    Truncated(u64),
}

/// A digest field, with its salt.
#[derive(Clone)]
pub struct SaltedDigest(Option<Digest>, Option<Salt>);

/// At least one of `start`, `end` and `stored` is `Some`.
#[derive(Default)]
pub struct SignedCall {
    pub start: Option<SignedEntry>,
    pub end: Option<SignedEntry>,
    pub stored_entry: Option<SignedEntry>,
    pub truncated_entries: Vec<SignedEntry>,
    /// Another call with the same id ran concurrently, so `end` may belong to that call.
    pub has_duplicate_id: bool,
}

/// Translates ids, because the log holds a pseudonym in place of one that may be private.
pub struct IdTranslator<'a> {
    key: Option<&'a ReplayKey>,
    ids_by_pseudonym: HashMap<String, String>,
}

/// The unsalted digest of `json`, the arguments or result of the call `id`.
pub fn hash_call_part(json: &str, id: &str) -> Result<Digest> {
    redact::hash_json(json).map_err(|error| {
        let id = to_excerpt(id);
        Error::Invalid(format!(
            "call {}: {error} of its arguments or result; export the transcript again",
            escape_unprintable_chars(&id)
        ))
    })
}

impl<'a> IdTranslator<'a> {
    pub fn new(key: Option<&'a ReplayKey>) -> Self {
        Self { key, ids_by_pseudonym: HashMap::new() }
    }

    /// Makes [`Self::read_entry`] translate the pseudonyms of `ids` back to the ids.
    pub fn register_ids<'i>(&mut self, ids: impl IntoIterator<Item = &'i String>) {
        for id in ids.into_iter().filter(|id| !is_public_id(id)) {
            self.ids_by_pseudonym.insert(self.to_logged_id(id), id.clone());
        }
    }

    pub fn register_transcript(&mut self, transcript: &Transcript) {
        self.register_ids(transcript.calls.iter().flat_map(|call| [&call.id, &call.tool]));
        self.register_ids(transcript.runs.iter().map(|run| &run.id));
    }

    /// The form of `id` in the log: the id itself if it is public, otherwise its pseudonym.
    pub fn to_logged_id(&self, id: &str) -> String {
        self.key.filter(|_| !is_public_id(id)).map_or_else(|| id.into(), |key| key.derive_pseudonym(id))
    }

    pub fn to_owner(&self, session: Option<&str>, session_key: Option<&str>) -> TranscriptOwner {
        let conversation = self.key.zip(session_key).map(|(key, name)| key.derive_pseudonym(name));
        TranscriptOwner { session: session.map(|id| self.to_logged_id(id)), conversation }
    }

    /// `None` for an entry that is not about a call.
    pub fn read_entry(&self, entry: &Entry) -> Result<Option<SignedEntry>> {
        let kind = match entry.kind() {
            Some(EntryKind::Start) => SignedEntryKind::Start,
            Some(EntryKind::Tool) => SignedEntryKind::End,
            Some(EntryKind::Stored) => {
                entry.get_u64(field::SHORTENS).map_or(SignedEntryKind::Stored, SignedEntryKind::Truncated)
            }
            _ => return Ok(None),
        };
        let read_id =
            |name| entry.get_text(name).map(|id| self.ids_by_pseudonym.get(&*id).cloned().unwrap_or_else(|| id.into()));
        let read_digest =
            |name| entry.derive_salt(name, self.key).map(|salt| SaltedDigest(entry.get_digest(name), salt));
        Ok(Some(SignedEntry {
            seq: entry.seq,
            ts: entry.ts().into(),
            kind,
            key: CallKey::from_entry(entry),
            tool: read_id(field::TOOL).unwrap_or_default(),
            session: entry.get_text(field::SESSION).map(String::from),
            conversation: read_id(field::CONVERSATION),
            run: read_id(field::RUN),
            call: read_id(field::CALL),
            outcome: read_id(field::OUTCOME),
            exit_code: entry.get_integer(field::EXIT_CODE),
            row_timestamp_ms: entry.get_integer(field::ROW_MS),
            prior_result_count: entry.get_u64(field::EARLIER),
            args: read_digest(field::ARGS_HASH)?,
            result: read_digest(field::RESULT_HASH)?,
        }))
    }
}

impl SaltedDigest {
    pub fn matches_digest(&self, digest: Digest) -> bool {
        self.0 == Some(self.1.map_or(digest, |salt| salt.salt_digest(&digest)))
    }
}

impl SignedEntry {
    /// Milliseconds since the Unix epoch, or 0 if `ts` is invalid.
    pub fn parse_timestamp_ms(&self) -> i64 {
        self.ts.parse().map_or(0, jiff::Timestamp::as_millisecond)
    }

    pub fn has_compatible_run(&self, run: &Option<String>) -> bool {
        self.run.is_none() || run.is_none() || self.run == *run
    }
}

impl SignedCall {
    /// The entry to cite.
    pub fn get_primary_entry(&self) -> &SignedEntry {
        let entries = [&self.end, &self.stored_entry, &self.start];
        entries.into_iter().flatten().next().expect("a signed call is made from an entry")
    }

    /// The number of results that the session stored before this call's result.
    pub fn get_prior_result_count(&self) -> Option<u64> {
        self.stored_entry.as_ref()?.prior_result_count
    }

    /// `entries` must be in log order.
    pub fn from_entries(entries: Vec<SignedEntry>) -> Vec<Self> {
        let mut calls = Vec::<Self>::new();
        let mut unstored_indexes_by_id = HashMap::<_, Vec<usize>>::new();
        let mut index_by_stored_seq = HashMap::<u64, usize>::new();
        let mut open_calls = OpenCallTracker::<usize>::default();
        for entry in entries {
            if let SignedEntryKind::Truncated(original_seq) = entry.kind {
                index_by_stored_seq
                    .get(&original_seq)
                    .into_iter()
                    .for_each(|index| calls[*index].truncated_entries.push(entry.clone()));
                continue;
            }
            let candidates = unstored_indexes_by_id.entry((entry.session.clone(), entry.call.clone())).or_default();
            candidates.retain(|index| {
                calls[*index].stored_entry.is_none() && calls[*index].get_primary_entry().has_compatible_run(&entry.run)
            });
            candidates.drain(..candidates.len().saturating_sub(MAX_CONCURRENT_DUPLICATE_IDS));
            let (ended_indexes, running_indexes): (Vec<usize>, Vec<usize>) =
                candidates.iter().partition(|index| calls[**index].end.is_some());
            let existing_index = match entry.kind {
                SignedEntryKind::End => {
                    open_calls.end_call(entry.key).filter(|index| calls[*index].stored_entry.is_none())
                }
                SignedEntryKind::Stored => ended_indexes.first().or(running_indexes.last()).copied(),
                _ => None,
            };
            let index = existing_index.unwrap_or_else(|| {
                candidates.push(calls.len());
                calls.push(Self::default());
                calls.len() - 1
            });
            match entry.kind {
                SignedEntryKind::Start => {
                    open_calls.start_call(entry.seq, entry.key, index);
                    calls[index].start = Some(entry);
                }
                SignedEntryKind::End => calls[index].end = Some(entry),
                _ => {
                    ended_indexes.iter().for_each(|duplicate_index| {
                        calls[*duplicate_index].has_duplicate_id |= ended_indexes.len() > 1
                    });
                    index_by_stored_seq.insert(entry.seq, index);
                    calls[index].stored_entry = Some(entry);
                }
            }
        }
        calls
    }
}

/// The session and conversation of a transcript, in their logged form. `None` means unknown.
#[derive(Clone, Default)]
pub struct TranscriptOwner {
    pub session: Option<String>,
    pub conversation: Option<String>,
}

impl TranscriptOwner {
    pub(crate) fn with_defaults_from(self, entry: Option<&SignedEntry>) -> Self {
        let Some(entry) = entry else { return self };
        let session =
            self.session.clone().or_else(|| entry.session.clone().filter(|_| self.matches_conversation(entry)));
        Self { session, conversation: self.conversation.or_else(|| entry.conversation.clone()) }
    }

    /// Whether `entry` may belong to this conversation, which can span several sessions.
    pub(crate) fn matches_conversation(&self, entry: &SignedEntry) -> bool {
        let is_same_session = self.session.is_some() && self.session == entry.session;
        let is_unknown = self.conversation.is_none() || entry.conversation.is_none();
        is_same_session || is_unknown || self.conversation == entry.conversation
    }

    /// Whether `entry` belongs to this session or, if the session is unknown, to this conversation.
    pub fn owns_entry(&self, entry: &SignedEntry) -> bool {
        match &self.session {
            Some(_) => entry.session == self.session,
            None => entry.conversation.is_some() && entry.conversation == self.conversation,
        }
    }
}
