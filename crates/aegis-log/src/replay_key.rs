//! The key that salts digests and derives pseudonyms. Its holder can replay, and cannot sign.

use std::path::Path;

use aegis_common::digest::{Digest, encode_hex};
use aegis_common::error::Result;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::keys::read_key;

pub const PEM_LABEL: &str = "AEGIS REPLAY KEY";

#[derive(Clone)]
pub struct ReplayKey {
    mac: Hmac<Sha256>,
    id: String,
}

/// The salt of one field of one entry.
#[derive(Clone, Copy)]
pub struct Salt(pub [u8; 32]);

impl ReplayKey {
    pub fn from_bytes(secret: &[u8; 32]) -> Self {
        let mut key = Self { mac: Hmac::new_from_slice(secret).expect("HMAC takes any key"), id: String::new() };
        key.id = encode_hex(&key.derive_bytes(&["id"])[..4]);
        key
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::from_bytes(&*read_key(path, PEM_LABEL, |bytes| bytes.try_into().ok())?))
    }

    /// Entries store this id, so that a wrong replay key can be distinguished from an altered transcript.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// `prev_hash` and `ts` are the entry's text values. The pair is unique, also across chains.
    pub fn derive_salt(&self, prev_hash: &str, ts: &str, field: &str) -> Salt {
        Salt(self.derive_bytes(&["salt", prev_hash, ts, field]))
    }

    /// A pseudonym for `name`, such as a session key, which can contain a phone number.
    pub fn derive_pseudonym(&self, name: &str) -> String {
        encode_hex(&self.derive_bytes(&["name", name])[..12])
    }

    fn derive_bytes(&self, lines: &[&str]) -> [u8; 32] {
        let mac = lines.iter().fold(self.mac.clone(), |mac, line| mac.chain_update(line).chain_update("\n"));
        mac.finalize().into_bytes().into()
    }
}

impl Salt {
    pub fn salt_digest(&self, digest: &Digest) -> Digest {
        Digest::hash_parts(&[&self.0, &digest.0])
    }
}
