//! The state accumulated from the entries so far, and the rules that the next entry must meet. It does no I/O.
//!
//! Every 64th entry, and the first of each file, is a *mark*: it also carries this state as it was before that entry.
//! Marks make the log its own index. Opening, seeking and proving start at the nearest one, whatever the log's size.

use std::collections::BTreeMap;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::time;

use crate::checkpoint::ORIGIN_PREFIX;
use crate::entry::Entry;
use crate::handover::KeyHistory;
use crate::keys::PublicKey;
use crate::tree::{Frontier, hash_leaf};
use crate::{EntryKind, field};

const MARK_INTERVAL: u64 = 64;

#[derive(Clone, Debug)]
pub struct Chain {
    /// The log's name in checkpoints. Unknown until the first mark.
    pub origin: Option<String>,
    pub next_seq: u64,
    pub last_hash: Digest,
    pub tree: Frontier,
    /// The key that signs the next entry.
    pub key: PublicKey,
    /// The latest `ts` of any entry. Unlike `ts`, it never decreases.
    pub latest_timestamp: String,
    pub anchors: BTreeMap<String, Digest>,
    /// The `seq` of the newest entry that lists the key handovers.
    pub handovers_seq: Option<u64>,
    /// The `seq` of the first `break` entry.
    pub break_seq: Option<u64>,
    entries_until_mark: u64,
}

/// Why an entry cannot come next.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ChainFault {
    Hash,
    Seq,
    Link,
    Key,
    Mark,
    Handover,
    Version,
}

impl Chain {
    pub fn new(first_seq: u64, key: PublicKey) -> Self {
        Self {
            origin: None,
            next_seq: first_seq,
            last_hash: Digest::ZERO,
            tree: Frontier::default(),
            key,
            latest_timestamp: String::new(),
            anchors: BTreeMap::new(),
            handovers_seq: None,
            break_seq: None,
            entries_until_mark: 0,
        }
    }

    /// The state before `entry` as its `mark_*` fields state it, unverified. `None` if it is not a mark.
    pub fn from_mark(entry: &Entry) -> Option<Self> {
        let anchors =
            entry.get_text(field::MARK_ANCHORS).map_or(Ok(BTreeMap::new()), |text| serde_json::from_str(&text));
        Some(Self {
            key: PublicKey::from_hex(&entry.get_text(field::MARK_KEY)?)?,
            origin: Some(entry.get_text(field::MARK_ORIGIN)?.into()),
            next_seq: entry.seq,
            last_hash: entry.prev_hash,
            tree: Frontier::decode(entry.get_u64(field::MARK_SIZE)?, &entry.get_text(field::MARK_TREE)?)?,
            latest_timestamp: entry.get_text(field::MARK_LATEST)?.into(),
            anchors: anchors.ok()?,
            handovers_seq: entry.get_u64(field::MARK_HANDOVERS),
            break_seq: entry.get_u64(field::MARK_BROKEN),
            entries_until_mark: 0,
        })
    }

    /// The state before `entry`, if a log can begin with it.
    pub fn from_first_entry(entry: &Entry, key: PublicKey) -> Option<Self> {
        (entry.seq <= 1 && entry.prev_hash == Digest::ZERO).then(|| Self::new(entry.seq, key))
    }

    /// The number of entries, which is also the index of the next one.
    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    pub fn origin(&self) -> String {
        self.origin.clone().unwrap_or_else(|| format!("{ORIGIN_PREFIX}{}", self.key.fingerprint()))
    }

    pub fn is_mark_due(&self) -> bool {
        self.entries_until_mark == 0
    }

    /// Makes the next entry a mark.
    pub fn request_mark(&mut self) {
        self.entries_until_mark = 0;
    }

    /// Checks and applies `entry`. The caller must verify its signature, under the value of `key` before this call.
    pub fn accept_entry(&mut self, entry: &Entry) -> Result<(), ChainFault> {
        let check_condition = |condition, fault| if condition { Ok(()) } else { Err(fault) };
        check_condition(entry.has_valid_hash(), ChainFault::Hash)?;
        check_condition(entry.seq == self.next_seq, ChainFault::Seq)?;
        check_condition(entry.prev_hash == self.last_hash, ChainFault::Link)?;
        check_condition(
            entry.get_raw_value(field::VERSION).is_none()
                || entry.get_integer(field::VERSION) == Some(field::FORMAT_VERSION),
            ChainFault::Version,
        )?;
        if entry.get_raw_value(field::MARK_KEY).is_some() {
            let mark_state = Self::from_mark(entry).ok_or(ChainFault::Mark)?;
            check_condition(mark_state.key == self.key, ChainFault::Key)?;
            check_condition(
                mark_state.tree == self.tree && (self.origin.is_none() || mark_state.origin == self.origin),
                ChainFault::Mark,
            )?;
            *self = mark_state;
        }
        self.apply_entry(entry)
    }

    /// Applies `entry` without the checks of [`Self::accept_entry`], for the writer that has just signed it.
    pub fn apply_entry(&mut self, entry: &Entry) -> Result<(), ChainFault> {
        match entry.kind() {
            Some(EntryKind::Rotate) => self.key = self.find_successor_key(entry).ok_or(ChainFault::Handover)?,
            Some(EntryKind::Break) => self.break_seq = self.break_seq.or(Some(entry.seq)),
            _ => {}
        }
        if entry.get_raw_value(field::HANDOVERS).is_some() {
            self.handovers_seq = Some(entry.seq);
        }
        if let Some(name) = entry.get_text(field::ANCHOR) {
            match entry.get_digest(field::ANCHOR_STATE).filter(|state| *state != Digest::ZERO) {
                Some(state) => self.anchors.insert(name.into(), state),
                None => self.anchors.remove(&*name),
            };
        }
        let has_version = entry.get_raw_value(field::VERSION).is_some();
        let ts = if has_version {
            entry.ts()
        } else {
            entry.parse_time().map(time::format_timestamp).unwrap_or_default().into()
        };
        if *ts > *self.latest_timestamp {
            self.latest_timestamp.replace_range(.., &ts);
        }
        let is_mark = entry.get_raw_value(field::MARK_KEY).is_some();
        self.entries_until_mark = if is_mark { MARK_INTERVAL } else { self.entries_until_mark }.saturating_sub(1);
        self.tree.push(hash_leaf(entry.line().as_bytes()));
        (self.next_seq, self.last_hash) = (entry.seq + 1, entry.this_hash);
        Ok(())
    }

    fn find_successor_key(&self, entry: &Entry) -> Option<PublicKey> {
        let key_history = parse_key_history(entry)?;
        let last_handover = key_history.handovers().last()?;
        ((last_handover.seq, last_handover.prev_hash, last_handover.from) == (entry.seq, entry.prev_hash, self.key))
            .then_some(last_handover.to)
    }
}

/// The handovers that a `rotate` or `prune` entry lists, if they are valid.
pub fn parse_key_history(entry: &Entry) -> Option<KeyHistory> {
    serde_json::from_str(&entry.get_text(field::HANDOVERS)?).ok()
}
