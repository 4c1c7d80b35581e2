//! C2SP checkpoints (`tlog-checkpoint`), in a signed note (`signed-note`), with cosignatures (`tlog-cosignature`).

use std::fmt;
use std::path::Path;

use aegis_common::digest::{Digest, decode_hex, encode_hex};
use aegis_common::error::{Error, Result};
use aegis_common::fs;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::keys::{PublicKey, Signature};
use crate::tree::Frontier;

const MAX_BYTES: u64 = 64 << 10;
/// The start of every origin. The fingerprint of the log's first key follows it.
pub const ORIGIN_PREFIX: &str = "aegis/";
const SIGNATURE_PREFIX: &str = "— ";
const LOG_KEY_TYPE: u8 = 1;
const WITNESS_KEY_TYPE: u8 = 4;

/// States that the log named `origin` had `size` entries, whose tree has `root`. Parsing checks no signature.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Digest,
    /// Each signer's name, and its key id followed by its signature.
    signatures: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    /// The checkpoint of `tree`, with the signature that `sign` makes under `key`.
    pub fn new(origin: &str, tree: &Frontier, key: &PublicKey, sign: impl FnOnce(&[u8]) -> Signature) -> Self {
        let mut checkpoint =
            Self { origin: origin.into(), size: tree.size(), root: tree.root(), signatures: Vec::new() };
        let signature =
            [&compute_key_id(origin, LOG_KEY_TYPE, key)[..], &sign(checkpoint.format_body().as_bytes())].concat();
        checkpoint.signatures.push((origin.into(), signature));
        checkpoint
    }

    pub fn read(path: &Path) -> Result<Self> {
        parse_file(path, Self::parse)
    }

    /// Reads every checkpoint in a saved file, which may also contain other text, such as chat messages.
    pub fn read_saved_checkpoints(path: &Path) -> Result<Vec<Self>> {
        parse_file(path, Self::parse_saved_checkpoints)
    }

    /// Accepts other line endings, blank lines and indentation, which a chat or an editor may introduce.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::from_lines(&split_numbered_lines(text))
    }

    /// Each checkpoint starts with an origin and ends with its last signature. A truncated one is an error.
    pub fn parse_saved_checkpoints(text: &str) -> Result<Vec<Self>, String> {
        let lines = split_numbered_lines(text);
        let is_origin = |line: &str| {
            line.strip_prefix(ORIGIN_PREFIX).and_then(|suffix| decode_hex::<8>(suffix.as_bytes().get(..16)?)).is_some()
        };
        let start_indexes = (0..lines.len()).filter(|&index| is_origin(lines[index].1));
        let checkpoints = start_indexes.map(|start| {
            let cosignature_count =
                lines.iter().skip(start + 4).take_while(|(_, line)| line.starts_with(SIGNATURE_PREFIX)).count();
            Self::from_lines(&lines[start..lines.len().min(start + 4 + cosignature_count)])
        });
        let checkpoints = checkpoints.collect::<Result<Vec<_>, _>>()?;
        if checkpoints.is_empty() { Ok(vec![Self::from_lines(&lines)?]) } else { Ok(checkpoints) }
    }

    fn from_lines(lines: &[(usize, &str)]) -> Result<Self, String> {
        let (last_line_number, mut lines) = (lines.last().map_or(0, |(number, _)| *number), lines.iter().copied());
        let mut read_line = |description| {
            let (number, line) =
                lines.next().ok_or_else(|| format!("it ends at line {last_line_number}, before the {description}"))?;
            Ok::<_, String>((line, format!("line {number} is not the {description}")))
        };
        let (origin, _) = read_line("log's name")?;
        let (line, message) = read_line("number of entries")?;
        let size = line.parse::<u64>().ok().filter(|size| size.to_string() == line).ok_or(message)?;
        let (line, message) = read_line("root hash")?;
        let root = BASE64_STANDARD.decode(line).ok().and_then(|bytes| bytes.try_into().ok()).ok_or(message)?;
        let (line, message) = read_line("signature")?;
        let mut signatures = vec![parse_signature_line(line).ok_or(message)?];
        for (number, line) in lines {
            signatures.push(parse_signature_line(line).ok_or_else(|| format!("line {number} is not a signature"))?);
        }
        Ok(Self { origin: origin.into(), size, root: Digest(root), signatures })
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let mut signatures = self.find_signatures(&self.origin, compute_key_id(&self.origin, LOG_KEY_TYPE, key));
        signatures.any(|bytes| {
            bytes.try_into().is_ok_and(|signature| key.is_valid_signature(self.format_body().as_bytes(), signature))
        })
    }

    /// When `witness` cosigned this, in seconds since 1970.
    pub fn find_cosignature_time(&self, witness: &WitnessKey) -> Option<u64> {
        self.find_signatures(&witness.name, compute_key_id(&witness.name, WITNESS_KEY_TYPE, &witness.key)).find_map(
            |bytes| {
                let (time, signature) = bytes.split_first_chunk()?;
                let time = u64::from_be_bytes(*time);
                let message = format!("cosignature/v1\ntime {time}\n{}", self.format_body());
                witness.key.is_valid_signature(message.as_bytes(), signature.try_into().ok()?).then_some(time)
            },
        )
    }

    /// Copies the signatures of `other` if it has the same origin, size and root.
    pub fn add_signatures(&mut self, other: &Self) {
        let has_same_body = other.format_body() == self.format_body();
        for signature in &other.signatures {
            if has_same_body && !self.signatures.contains(signature) {
                self.signatures.push(signature.clone());
            }
        }
    }

    fn find_signatures<'a>(&'a self, name: &'a str, id: [u8; 4]) -> impl Iterator<Item = &'a [u8]> {
        let matching_signatures = self.signatures.iter().filter(move |(signer, _)| signer == name);
        matching_signatures.filter_map(move |(_, bytes)| bytes.strip_prefix(&id))
    }

    fn format_body(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, BASE64_STANDARD.encode(self.root.0))
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.format_body())?;
        self.signatures
            .iter()
            .try_for_each(|(name, bytes)| writeln!(f, "{SIGNATURE_PREFIX}{name} {}", BASE64_STANDARD.encode(bytes)))
    }
}

impl From<Checkpoint> for String {
    fn from(checkpoint: Checkpoint) -> Self {
        checkpoint.to_string()
    }
}

impl TryFrom<String> for Checkpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).map_err(|message| format!("not a checkpoint: {message}"))
    }
}

/// The log's key in the format of witnesses and of Go's `note.NewVerifier`.
pub fn format_verifier_key(origin: &str, key: &PublicKey) -> String {
    encode_key(origin, LOG_KEY_TYPE, key)
}

/// A witness's name and key, written `name+id+base64`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct WitnessKey {
    pub name: String,
    pub key: PublicKey,
}

impl std::str::FromStr for WitnessKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_key = |text: &str| {
            let (name, suffix) = text.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(suffix.split_once('+')?.1).ok()?;
            let key = PublicKey::from_bytes(bytes.get(1..)?.try_into().ok()?)?;
            // Witnesses publish their key under either type.
            let is_canonical =
                [WITNESS_KEY_TYPE, LOG_KEY_TYPE].into_iter().any(|key_type| encode_key(name, key_type, &key) == text);
            is_canonical.then(|| Self { name: name.into(), key })
        };
        parse_key(text.trim())
            .ok_or_else(|| format!("{text:?} is not an Ed25519 witness key of the form name+id+base64"))
    }
}

impl TryFrom<String> for WitnessKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn parse_file<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<T> {
    parse(&fs::read_text(path, MAX_BYTES)?).map_err(|message| {
        Error::Invalid(format!("{} is not a checkpoint: {message}; use a whole, unedited copy", path.display()))
    })
}

fn split_numbered_lines(text: &str) -> Vec<(usize, &str)> {
    let lines = text.lines().flat_map(|line| line.trim().split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty()).collect()
}

fn encode_key(name: &str, key_type: u8, key: &PublicKey) -> String {
    format!(
        "{name}+{}+{}",
        encode_hex(&compute_key_id(name, key_type, key)),
        BASE64_STANDARD.encode([&[key_type][..], key.as_bytes()].concat())
    )
}

fn compute_key_id(name: &str, key_type: u8, key: &PublicKey) -> [u8; 4] {
    let digest = Digest::hash_parts(&[name.as_bytes(), &[b'\n', key_type], key.as_bytes()]);
    std::array::from_fn(|index| digest.0[index])
}

fn parse_signature_line(line: &str) -> Option<(String, Vec<u8>)> {
    let (name, base64_text) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
    Some((name.into(), BASE64_STANDARD.decode(base64_text).ok().filter(|bytes| bytes.len() >= 4 + 64)?))
}
