//! SHA-256 digests and lower-case hex. Each value has exactly one valid encoding.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

/// Displays and serializes as `sha256:` and 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub const ZERO: Self = Self([0; 32]);
    const PREFIX: &'static str = "sha256:";

    pub fn hash(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of the concatenation of `parts`.
    pub fn hash_parts(parts: &[&[u8]]) -> Self {
        parts.iter().fold(Sha256::new(), Sha256::chain_update).into()
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::from_hex(text.strip_prefix(Self::PREFIX)?)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        decode_hex(text.as_bytes()).map(Self)
    }

    pub fn to_hex(&self) -> String {
        encode_hex(&self.0)
    }
}

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        Self(hasher.finalize().into())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        [Digest::PREFIX, &digest.to_hex()].concat()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom("expected \"sha256:\" and 64 lower-case hex digits"))
    }
}

pub fn encode_hex(bytes: &[u8]) -> String {
    faster_hex::hex_string(bytes)
}

/// Exactly `N` bytes of lower-case hex.
pub fn decode_hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let has_uppercase = text.iter().fold(false, |has_uppercase, byte| has_uppercase | byte.is_ascii_uppercase());
    (text.len() == 2 * N && !has_uppercase && faster_hex::hex_decode(text, &mut bytes).is_ok()).then_some(bytes)
}
