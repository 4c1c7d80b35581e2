//! An inclusion proof: shows that one entry is in a log, and discloses no other entry.

use std::collections::BTreeMap;
use std::path::Path;

use aegis_common::digest::{Digest, decode_hex, encode_hex};
use aegis_common::error::{Error, Result};
use aegis_common::fs;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::handover::KeyHistory;
use crate::keys::PublicKey;
use crate::replay_key::{ReplayKey, Salt};
use crate::tree::{check_inclusion, hash_leaf, prove_inclusion};
use crate::verify::{Failure, Reason};
use crate::{Entry, Reader, field};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    format: Format,
    /// The entry's line.
    entry: String,
    pub index: u64,
    /// The RFC 6962 audit path.
    path: Vec<Digest>,
    pub checkpoint: Checkpoint,
    handovers: KeyHistory,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    salts: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
enum Format {
    #[serde(rename = "aegis-proof/1")]
    V1,
}

impl Proof {
    pub fn build(reader: &Reader, seq: u64, checkpoint: Checkpoint) -> Result<Self> {
        let (index, entry) = reader.find_entry(seq)?.ok_or_else(|| {
            Error::Invalid(format!("the log has no entry {seq}; `aegis log` shows each entry's number"))
        })?;
        if index >= checkpoint.size {
            return Err(Error::Invalid(format!("no checkpoint covers entry {seq}; run `aegis verify` to see why")));
        }
        let path = prove_inclusion(index, checkpoint.size, |index| reader.read_leaf(index))?;
        let (entry, handovers) = (entry.line().into(), reader.read_key_history()?);
        Ok(Self { format: Format::V1, entry, index, path, checkpoint, handovers, salts: BTreeMap::new() })
    }

    /// Adds the salts of this entry's digests, which are valid for no other entry.
    pub fn include_salts(&mut self, key: Option<&ReplayKey>) -> Result<()> {
        let mut salts = BTreeMap::new();
        if let Some(entry) = self.parse_entry() {
            let is_private =
                |name| name != field::PREV_HASH && entry.get_digest(name).is_some_and(|digest| digest != Digest::ZERO);
            for name in entry.fields().map(|(name, _)| name).filter(|name| is_private(name)) {
                salts.extend(entry.derive_salt(name, key)?.map(|salt| (name.to_owned(), encode_hex(&salt.0))));
            }
        }
        self.salts = salts;
        Ok(())
    }

    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_str(&fs::read_text(path, MAX_BYTES)?).map_err(|error| {
            Error::Invalid(format!("{} is not a proof: {error}; ask for a new one from `aegis prove`", path.display()))
        })
    }

    fn parse_entry(&self) -> Option<Entry<'_>> {
        Entry::parse(self.entry.as_bytes())
    }

    /// Returns the entry if the proof verifies under `key`, which may be any key that the chain has had.
    pub fn verify(&self, key: &PublicKey) -> Result<Entry<'_>, Failure> {
        let check_condition = |condition, reason, message| {
            if condition { Ok(()) } else { Err(Failure::new(self.index, reason, message)) }
        };
        let entry = self.parse_entry().filter(Entry::has_valid_hash);
        let entry = entry.ok_or_else(|| Failure::new(self.index, Reason::Edited, "it no longer matches its hash"))?;
        // Only the latest key may sign the checkpoint; otherwise a stolen retired key could forge old entries.
        let latest_key = self.handovers.latest_key().unwrap_or(*key);
        let is_chain_key = latest_key == *key || self.handovers.contains_key(key);
        let is_signed = is_chain_key && self.checkpoint.is_signed_by(&latest_key);
        let wrong_key_message = "the proof's checkpoint is not signed by this public key; if the key was rotated after the \
                         proof was made, use the earlier public key or ask for a new proof";
        check_condition(is_signed, Reason::OtherKey, wrong_key_message)?;
        let entry_key = self.handovers.find_key_at(entry.seq).unwrap_or(*key);
        check_condition(entry.is_signed_by(&entry_key), Reason::Edited, "its signature does not match")?;
        let (leaf, Checkpoint { size, root, .. }) = (hash_leaf(entry.line().as_bytes()), &self.checkpoint);
        let is_included = check_inclusion(leaf, self.index, *size, &self.path, root);
        check_condition(is_included, Reason::Forked, "it is not in the log that the proof's checkpoint covers")?;
        Ok(entry)
    }

    /// Whether the field `name` of `entry` is the digest of the value whose unsalted digest is `digest`.
    pub fn matches_digest(&self, entry: &Entry, name: &str, digest: &Digest) -> Result<bool> {
        if entry.get_raw_value(field::SALT).is_none() {
            return entry.matches_digest(name, digest, None);
        }
        let salt = self.salts.get(name).and_then(|salt| decode_hex(salt.as_bytes())).ok_or_else(|| {
            Error::Invalid(format!("the proof has no salt for {name}; ask for one made with `aegis prove --salts`"))
        })?;
        Ok(entry.get_digest(name) == Some(Salt(salt).salt_digest(digest)))
    }
}
