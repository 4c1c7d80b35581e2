//! Anchors: named digests that entries set and marks repeat. They bind the guard's and the skills' state to the log.

use std::collections::BTreeMap;
use std::fs::Metadata;

use aegis_common::digest::Digest;
use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use parking_lot::Mutex;

use crate::chain::Chain;
use crate::keys::PublicKey;
use crate::tail::{TailState, apply_entries};
use crate::{Entry, LogPath, Reader};

pub type Anchors = BTreeMap<String, Digest>;

/// A state that is anchored as two documents: its observations and its approvals.
#[derive(Clone)]
pub enum Subject {
    Workspace(String),
    Skills,
}

impl Subject {
    pub fn format_observations_anchor(&self) -> String {
        format!("observed:{}", self.format_version_1_anchor())
    }

    pub fn format_approvals_anchor(&self) -> String {
        format!("approved:{}", self.format_version_1_anchor())
    }

    /// The anchor of a version 1 document, which holds both observations and approvals.
    pub fn format_version_1_anchor(&self) -> String {
        match self {
            Self::Workspace(id) => format!("guard:{id}"),
            Self::Skills => "skills".into(),
        }
    }
}

/// The anchor that pins the configured workspace path whose digest is `path_digest`.
pub fn format_pin_anchor(path_digest: Digest) -> String {
    format!("guard-path:{}", &path_digest.to_hex()[..16])
}

/// Reads the anchors from the last mark on, and caches them until the log changes.
#[derive(Default)]
pub struct AnchorReader(Mutex<Option<(Option<Metadata>, Chain)>>);

impl AnchorReader {
    /// The anchors as the key from `load_key` signed them. If that key is missing or signed no mark, the
    /// key of the previous call applies.
    pub fn read(&self, path: &LogPath, load_key: impl FnOnce() -> Result<Option<PublicKey>>) -> Result<Anchors> {
        let mut cache = self.0.lock();
        let metadata = path.active_path().metadata().with_io_context("read", path.active_path()).ignore_not_found()?;
        if let (Some((Some(cached_metadata), chain)), Some(current_state)) = (&*cache, &metadata)
            && fs::is_same_file(cached_metadata, current_state)
            && (cached_metadata.len(), cached_metadata.modified().ok())
                == (current_state.len(), current_state.modified().ok())
        {
            return Ok(chain.anchors.clone());
        }
        let key = load_key()?;
        let mut current_state = key.map_or(Ok(None), |key| read_chain(path, key))?;
        // A running writer continues with the key in its memory if the key file is deleted or replaced.
        if let (None, Some((_, previous_chain))) = (&current_state, &*cache)
            && key != Some(previous_chain.key)
        {
            current_state = read_chain(path, previous_chain.key)?;
        }

        // Entries that this reader has verified stay in force when they are cut or edited, until a `break` is signed.
        let is_rolled_back = |previous_chain: &Chain| {
            current_state.as_ref().map_or(key == Some(previous_chain.key), |current_state| {
                current_state.origin == previous_chain.origin
                    && current_state.break_seq.is_none()
                    && current_state.size() < previous_chain.size()
            })
        };
        let previous_chain = cache.take().map(|(_, chain)| chain).filter(is_rolled_back);
        *cache = previous_chain.or(current_state).map(|chain| (metadata, chain));
        Ok(cache.as_ref().map(|(_, chain)| chain.anchors.clone()).unwrap_or_default())
    }
}

/// The chain after its last valid entry. `None` if `key` signed no mark.
fn read_chain(path: &LogPath, key: PublicKey) -> Result<Option<Chain>> {
    let reader = Reader::open(path)?;
    let Some(mut mark) = reader.find_last_mark(0..reader.end_position(), Some(key))? else {
        return path.ensure_no_pending_archive().map(|()| None);
    };
    let mut chain = mark.chain.clone();
    if !matches!(apply_entries(&mut chain, &reader, mark.position, Some(mark.position))?, TailState::Corrupt) {
        return Ok(Some(chain));
    }
    // `chain` may include forged entries, whose count or `break` kind would defeat the rollback check.
    let mut lines = reader.read_lines(mark.position);
    while let Some(entry) = lines.next_line()?.and_then(|line| Entry::parse(line.bytes)) {
        if !entry.is_signed_by(&mark.chain.key) || mark.chain.accept_entry(&entry).is_err() {
            break;
        }
    }
    Ok(Some(mark.chain))
}
