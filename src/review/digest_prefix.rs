//! Digest prefixes, which identify one version of a file or a skill in a command.

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use serde::Deserialize;

/// Shorter prefixes could be matched by an agent that writes a harmless and a harmful text with one prefix.
const DISPLAY_DIGITS: usize = 32;
const MIN_INPUT_DIGITS: usize = 8;

/// A validated, lowercase hex prefix of a digest.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct DigestPrefix(String);

impl DigestPrefix {
    /// The first `DISPLAY_DIGITS` digits of `digest`, for use in suggested commands.
    pub fn from_digest(digest: Digest) -> Self {
        Self(digest.to_hex()[..DISPLAY_DIGITS].to_owned())
    }

    pub fn digit_count(&self) -> usize {
        self.0.len()
    }

    pub fn matches(&self, digest: Digest) -> bool {
        digest.to_hex().starts_with(&self.0)
    }
}

impl std::str::FromStr for DigestPrefix {
    type Err = Error;

    fn from_str(input: &str) -> Result<Self> {
        let lowercase_input = input.trim().to_ascii_lowercase();
        let hex = lowercase_input.strip_prefix("sha256:").unwrap_or(&lowercase_input);
        if !(MIN_INPUT_DIGITS..=64).contains(&hex.len()) || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::Invalid(format!(
                "{input:?} is not a digest; expected {MIN_INPUT_DIGITS} to 64 hex digits"
            )));
        }
        Ok(Self(hex.to_owned()))
    }
}

impl TryFrom<String> for DigestPrefix {
    type Error = Error;

    fn try_from(input: String) -> Result<Self> {
        input.parse()
    }
}

impl std::fmt::Display for DigestPrefix {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Splits the arguments of a chat command into a name and, if `parse` accepts its last word, a version.
pub fn split_version<T>(arguments: &str, parse: impl FnOnce(&str) -> Option<T>) -> (&str, Option<T>) {
    let name_and_version =
        arguments.rsplit_once(' ').and_then(|(name, token)| Some((name.trim(), Some(parse(token)?))));
    name_and_version.unwrap_or((arguments, None))
}
