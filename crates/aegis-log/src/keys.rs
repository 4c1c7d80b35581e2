//! Public keys, signature checks and the encoding of key files.

use std::fmt;
use std::path::Path;

use aegis_common::digest::{Digest, decode_hex, encode_hex};
use aegis_common::error::{Error, Result};
use aegis_common::{fs, text};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub const MAX_FILE_BYTES: u64 = 64 << 10;

pub type Signature = [u8; 64];

/// A point on the curve that is not of small order. Displays as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    pub fn from_bytes(bytes: [u8; 32]) -> Option<Self> {
        VerifyingKey::from_bytes(&bytes).is_ok_and(|key| !key.is_weak()).then_some(Self(bytes))
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        Self::from_bytes(decode_hex(text.as_bytes())?)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let decode_der = |der: &[u8]| Some(VerifyingKey::from_public_key_der(der).ok()?.to_bytes());
        Self::from_bytes(*read_key(path, "PUBLIC KEY", decode_der)?).ok_or_else(|| {
            Error::Invalid(format!("{} is not a usable Ed25519 public key; get a new copy of it", path.display()))
        })
    }

    pub fn to_pem(&self) -> String {
        let der = VerifyingKey::from_bytes(&self.0).ok().and_then(|key| key.to_public_key_der().ok());
        encode_pem("PUBLIC KEY", der.expect("the point was checked when this key was constructed").as_bytes())
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// A short name for people to compare.
    pub fn fingerprint(&self) -> String {
        encode_hex(&Digest::hash(self.0).0[..8])
    }

    /// Uses the same rule as [`SignatureBatch`] (ZIP 215), so that a verdict never depends on how entries were grouped.
    pub fn is_valid_signature(&self, message: &[u8], signature: &Signature) -> bool {
        self.create_batch_item(message, signature).verify_single().is_ok()
    }

    fn create_batch_item(&self, message: &[u8], signature: &Signature) -> ed25519_zebra::batch::Item {
        (self.0.into(), (*signature).into(), message).into()
    }
}

/// For the public half of a signing key, which is never of small order.
impl From<VerifyingKey> for PublicKey {
    fn from(key: VerifyingKey) -> Self {
        Self(key.to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&encode_hex(&self.0))
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::from_hex(&text).ok_or("expected a public key as 64 hex digits")
    }
}

/// Signatures to verify as a batch, which is five times faster than one by one. Each has a label of type `T`.
pub struct SignatureBatch<T>(Vec<(T, ed25519_zebra::batch::Item)>);

impl<T> SignatureBatch<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn push(&mut self, label: T, key: &PublicKey, message: &[u8], signature: &Signature) {
        self.0.push((label, key.create_batch_item(message, signature)));
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == self.0.capacity()
    }

    /// The label of the first signature that is not valid.
    pub fn find_first_invalid_label(self) -> Option<T> {
        let mut verifier = ed25519_zebra::batch::Verifier::new();
        self.0.iter().for_each(|(_, item)| verifier.queue(item.clone()));
        verifier.verify(rand::rng()).err()?;
        self.0.into_iter().find_map(|(label, item)| item.verify_single().is_err().then_some(label))
    }
}

pub fn encode_pem(label: &str, contents: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, contents), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// Reads 32 raw bytes, or a PEM block with this label.
pub fn read_key(path: &Path, label: &str, decode: impl Fn(&[u8]) -> Option<[u8; 32]>) -> Result<Zeroizing<[u8; 32]>> {
    let bytes = Zeroizing::new(match fs::read_file(path, MAX_FILE_BYTES) {
        Err(Error::Limit(_)) => Vec::new(),
        result => result?,
    });
    let key = bytes.as_slice().try_into().or_else(|_| match pem::parse(text::decode_lossy_utf8(&bytes).as_bytes()) {
        Ok(block) if block.tag() == label => decode(block.contents()).ok_or("is not an Ed25519 key".to_owned()),
        Ok(block) => Err(format!("holds a {}", block.tag())),
        Err(_) => Err("is not a key file".to_owned()),
    });
    key.map(Zeroizing::new).map_err(|reason| {
        let path = path.display();
        Error::Invalid(format!("{path} {reason}; expected the log's {label}, as PEM or as 32 raw bytes"))
    })
}
