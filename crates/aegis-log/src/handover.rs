//! Key rotation: a statement, signed by both keys, that the new key replaces the old one.

use aegis_common::digest::Digest;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::keys::PublicKey;

/// Verifiable without the log, so that proofs and pruned logs can include it.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The last entry that `from` signs.
    pub seq: u64,
    /// That entry's `prev_hash`, by which the new key authenticates all earlier entries.
    pub prev_hash: Digest,
    pub from: PublicKey,
    pub to: PublicKey,
    pub from_signature: String,
    pub to_signature: String,
}

impl Handover {
    fn is_signed(&self) -> bool {
        let statement = format_statement(self.seq, self.prev_hash, &self.from, &self.to);
        [(self.from, &self.from_signature), (self.to, &self.to_signature)].into_iter().all(|(key, base64_text)| {
            let signature = BASE64_STANDARD.decode(base64_text).ok().and_then(|bytes| bytes.try_into().ok());
            signature.is_some_and(|signature| key.is_valid_signature(statement.as_bytes(), &signature))
        })
    }
}

/// Every handover of a chain, oldest first, each signed by both keys and each starting where the last one ended.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
#[serde(try_from = "Vec<Handover>")]
pub struct KeyHistory(Vec<Handover>);

impl KeyHistory {
    pub fn handovers(&self) -> &[Handover] {
        &self.0
    }

    pub fn with_handover(mut self, handover: Handover) -> Self {
        self.0.push(handover);
        self
    }

    pub fn contains_key(&self, key: &PublicKey) -> bool {
        self.0.iter().any(|handover| handover.from == *key || handover.to == *key)
    }

    pub fn latest_key(&self) -> Option<PublicKey> {
        self.0.last().map(|handover| handover.to)
    }

    /// The key that signs the entry numbered `seq`, if the chain ever changed keys.
    pub fn find_key_at(&self, seq: u64) -> Option<PublicKey> {
        self.0.iter().find(|handover| seq <= handover.seq).map(|handover| handover.from).or(self.latest_key())
    }

    /// The value of an entry's `handovers` field.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers always serialize")
    }
}

impl TryFrom<Vec<Handover>> for KeyHistory {
    type Error = &'static str;

    fn try_from(handovers: Vec<Handover>) -> Result<Self, Self::Error> {
        let is_linked = handovers.windows(2).all(|pair| pair[0].to == pair[1].from && pair[0].seq < pair[1].seq);
        let is_valid = is_linked && handovers.iter().all(Handover::is_signed);
        is_valid.then_some(Self(handovers)).ok_or("a key handover is not signed by both of its keys")
    }
}

/// The text that both keys sign.
pub fn format_statement(seq: u64, prev_hash: Digest, from: &PublicKey, to: &PublicKey) -> String {
    format!("aegis-handover/1\n{seq}\n{prev_hash}\n{from}\n{to}\n")
}
