//! The signing key, and the generation of secrets.

use std::path::Path;

use aegis_common::error::{Error, Result};
use aegis_log::keys::{PublicKey, Signature, encode_pem, read_key};
use aegis_log::replay_key::ReplayKey;
use ed25519_dalek::SigningKey;
use ed25519_dalek::hazmat::{ExpandedSecretKey, raw_sign};
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use zeroize::Zeroizing;

pub struct Keys {
    pub private_key: PrivateKey,
    pub replay_key: ReplayKey,
}

pub struct PrivateKey {
    key: SigningKey,
    /// Cached, because expanding the seed is a hash that every signature would repeat.
    expanded_key: ExpandedSecretKey,
}

impl PrivateKey {
    pub fn generate() -> Result<Self> {
        Ok(Self::from_seed(&*generate_secret()?))
    }

    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self { key: SigningKey::from_bytes(seed), expanded_key: ExpandedSecretKey::from(seed) }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let decode_der = |der: &[u8]| Some(SigningKey::from_pkcs8_der(der).ok()?.to_bytes());
        Ok(Self::from_seed(&*read_key(path, "PRIVATE KEY", decode_der)?))
    }

    /// PKCS#8 without the public key, which is the form that OpenSSL reads.
    pub fn to_pem(&self) -> Zeroizing<String> {
        let der = KeypairBytes { secret_key: self.key.to_bytes(), public_key: None }.to_pkcs8_der();
        Zeroizing::new(encode_pem("PRIVATE KEY", der.expect("a 32-byte seed always encodes").as_bytes()))
    }

    pub fn public_key(&self) -> PublicKey {
        self.key.verifying_key().into()
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        raw_sign::<sha2::Sha512>(&self.expanded_key, message, self.key.as_ref()).to_bytes()
    }
}

pub fn generate_replay_key_pem() -> Result<Zeroizing<String>> {
    Ok(Zeroizing::new(encode_pem(aegis_log::replay_key::PEM_LABEL, &*generate_secret()?)))
}

fn generate_secret() -> Result<Zeroizing<[u8; 32]>> {
    let mut secret = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *secret)
        .map_err(|error| Error::Internal(format!("the system random number generator failed: {error}")))?;
    Ok(secret)
}
