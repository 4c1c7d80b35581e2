//! One line of the log, parsed. Parsing checks the encoding, and neither the hash nor the signature.

use std::borrow::Cow;
use std::ops::Range;

use aegis_common::digest::{Digest, decode_hex, encode_hex};
use aegis_common::error::{Error, Result};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::keys::{PublicKey, Signature};
use crate::replay_key::{ReplayKey, Salt};
use crate::{EntryKind, canonical, field};

pub const MAX_LINE_BYTES: usize = 1 << 20;
/// Integers stay below this, so that JavaScript reads them exactly.
pub const INTEGER_LIMIT: i64 = 1 << 53;

const HASH_PREFIX: &str = r#","this_hash":""#;
const SIGNATURE_PREFIX: &str = r#"","signature":"ed25519:"#;
const LINE_SUFFIX: &str = r#""}"#;
const SIGNATURE_BYTES: usize = SIGNATURE_PREFIX.len() + 128 + LINE_SUFFIX.len();
const TRAILER_BYTES: usize = HASH_PREFIX.len() + "sha256:".len() + 64 + SIGNATURE_BYTES;

#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// The only valid encoding: the canonical body, with `this_hash` and `signature` appended.
    line: Cow<'a, str>,
    /// The byte range in `line` of each name (without quotes) and each value (with them).
    fields: Vec<(Range<u32>, Range<u32>)>,
    pub seq: u64,
    pub prev_hash: Digest,
    pub this_hash: Digest,
    pub signature: Signature,
}

/// Converts the canonical body at the end of `output` to a line.
pub fn append_hash_and_signature(output: &mut Vec<u8>, this_hash: Digest, signature: &Signature) {
    output.pop();
    for part in [HASH_PREFIX, &String::from(this_hash), SIGNATURE_PREFIX, &encode_hex(signature), LINE_SUFFIX] {
        output.extend_from_slice(part.as_bytes());
    }
}

impl<'a> Entry<'a> {
    /// An entry with a `v` field must be canonical. One without, from another writer, may be any JSON object.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = simdutf8::basic::from_utf8(line).ok().filter(|line| line.len() <= MAX_LINE_BYTES)?;
        let fields = line.get(..line.len().saturating_sub(TRAILER_BYTES)).and_then(scan_fields);
        let parse_unversioned_line =
            || Self::parse_noncanonical_line(line).filter(|entry| entry.get_raw_value(field::VERSION).is_none());
        fields.and_then(|fields| Self::from_fields(line.into(), fields)).or_else(parse_unversioned_line)
    }

    /// Whether `line` is a valid entry except for its spacing, key order or escapes.
    pub(super) fn is_noncanonical(line: &[u8]) -> bool {
        str::from_utf8(line).ok().and_then(Entry::parse_noncanonical_line).is_some_and(|entry| entry.has_valid_hash())
    }

    fn parse_noncanonical_line(line: &str) -> Option<Self> {
        let canonical_json = String::from_utf8(canonical::from_json(line).ok()?).ok()?;
        let mut members: IndexMap<String, &RawValue> = serde_json::from_str(&canonical_json).ok()?;
        let (this_hash, signature) = (members.shift_remove("this_hash")?, members.shift_remove("signature")?);
        let (mut line, mut fields) = (String::new(), Vec::new());
        for (name, value) in members {
            line.push(if line.is_empty() { '{' } else { ',' });
            let start = line.len() as u32;
            line += &serde_json::to_string(&name).ok()?;
            let colon_offset = line.len() as u32;
            line.extend([":", value.get()]);
            fields.push((start + 1..colon_offset - 1, colon_offset + 1..line.len() as u32));
        }
        Self::from_fields(format!(r#"{line},"this_hash":{this_hash},"signature":{signature}}}"#).into(), fields)
    }

    fn from_fields(line: Cow<'a, str>, fields: Vec<(Range<u32>, Range<u32>)>) -> Option<Self> {
        let trailer =
            line.get(line.len().checked_sub(TRAILER_BYTES)?..)?.strip_prefix(HASH_PREFIX)?.strip_suffix(LINE_SUFFIX)?;
        let (this_hash, signature) = trailer.split_at_checked("sha256:".len() + 64)?;
        let this_hash = Digest::parse(this_hash)?;
        let signature = decode_hex(signature.strip_prefix(SIGNATURE_PREFIX)?.as_bytes())?;
        let mut entry = Self { line, fields, seq: 0, prev_hash: Digest::ZERO, this_hash, signature };
        entry.seq = entry.get_u64(field::SEQ)?;
        entry.prev_hash = entry.get_digest(field::PREV_HASH)?;
        (entry.get_raw_value("this_hash").is_none() && entry.get_raw_value("signature").is_none()).then_some(entry)
    }

    pub fn into_owned(self) -> Entry<'static> {
        Entry { line: Cow::Owned(self.line.into_owned()), ..self }
    }

    pub fn line(&self) -> &str {
        &self.line
    }

    /// The bytes that are signed.
    pub fn to_body(&self) -> Vec<u8> {
        [self.get_unclosed_body(), b"}"].concat()
    }

    fn get_unclosed_body(&self) -> &[u8] {
        &self.line.as_bytes()[..self.line.len() - TRAILER_BYTES]
    }

    pub fn has_valid_hash(&self) -> bool {
        let prev_hash = self.get_text(field::PREV_HASH).unwrap_or_default();
        Digest::hash_parts(&[prev_hash.as_bytes(), self.get_unclosed_body(), b"}"]) == self.this_hash
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.is_valid_signature(&self.to_body(), &self.signature)
    }

    /// `None` for a kind that this version does not write.
    pub fn kind(&self) -> Option<EntryKind> {
        EntryKind::from_name(&self.kind_name())
    }

    /// A line with only the nine required fields is a tool call.
    pub fn kind_name(&self) -> Cow<'_, str> {
        self.get_text(field::KIND).unwrap_or(Cow::Borrowed(EntryKind::Tool.name()))
    }

    pub fn ts(&self) -> Cow<'_, str> {
        self.get_text(field::TS).unwrap_or_default()
    }

    pub fn parse_time(&self) -> Option<jiff::Timestamp> {
        self.ts().parse().ok()
    }

    pub fn get_text(&self, name: &str) -> Option<Cow<'_, str>> {
        let raw_value = self.get_raw_value(name)?;
        let unquoted_text = raw_value.strip_prefix('"')?.strip_suffix('"')?;
        if unquoted_text.contains('\\') {
            serde_json::from_str(raw_value).ok().map(Cow::Owned)
        } else {
            Some(unquoted_text.into())
        }
    }

    pub fn get_integer(&self, name: &str) -> Option<i64> {
        self.get_raw_value(name)?.parse().ok().filter(|value: &i64| value.unsigned_abs() < INTEGER_LIMIT as u64)
    }

    pub fn get_u64(&self, name: &str) -> Option<u64> {
        self.get_integer(name)?.try_into().ok()
    }

    pub fn get_digest(&self, name: &str) -> Option<Digest> {
        Digest::parse(&self.get_text(name)?)
    }

    /// A field's value as JSON text.
    pub fn get_raw_value(&self, name: &str) -> Option<&str> {
        let has_same_first_byte =
            |key: &Range<u32>| self.line.as_bytes().get(key.start as usize) == name.as_bytes().first();
        let has_name =
            |key: &Range<u32>| key.len() == name.len() && has_same_first_byte(key) && self.get_span(key) == name;
        self.fields.iter().find(|(key, _)| has_name(key)).map(|(_, value)| self.get_span(value))
    }

    /// The body's names, and their values as JSON text.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (self.get_span(name), self.get_span(value)))
    }

    fn get_span(&self, range: &Range<u32>) -> &str {
        &self.line[range.start as usize..range.end as usize]
    }

    /// The salt of a digest field, or `None` in an entry whose digests are plain.
    pub fn derive_salt(&self, name: &str, key: Option<&ReplayKey>) -> Result<Option<Salt>> {
        let Some(id) = self.get_text(field::SALT) else { return Ok(None) };
        let key = key.filter(|key| key.id() == id).ok_or_else(|| {
            let message = format!("entry {} was salted with the replay.key whose id is {id}", self.seq);
            Error::Invalid(format!("{message}; get that key from the log's owner, and name it with --replay-key"))
        })?;
        Ok(Some(key.derive_salt(&self.get_text(field::PREV_HASH).unwrap_or_default(), &self.ts(), name)))
    }

    /// Whether the field `name` is the digest of the value whose unsalted digest is `digest`.
    pub fn matches_digest(&self, name: &str, digest: &Digest, key: Option<&ReplayKey>) -> Result<bool> {
        Ok(self.get_digest(name) == Some(self.derive_salt(name, key)?.map_or(*digest, |salt| salt.salt_digest(digest))))
    }
}

/// Splits a body that lacks its closing brace, if it is canonical and holds only strings and integers.
fn scan_fields(body: &str) -> Option<Vec<(Range<u32>, Range<u32>)>> {
    let bytes = body.as_bytes();
    if bytes.iter().fold(false, |has_control_byte, &byte| has_control_byte | (byte < 0x20)) {
        return None;
    }
    let has_escapes = memchr::memchr(b'\\', bytes).is_some();
    let (mut fields, mut offset, mut previous_name) = (Vec::with_capacity(24), 0, &[][..]);
    while offset < bytes.len() {
        let remaining_bytes = bytes[offset..].strip_prefix(if offset == 0 { b"{\"" } else { b",\"" })?;
        let name = &remaining_bytes
            [..remaining_bytes.iter().take_while(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')).count()];
        let value = remaining_bytes[name.len()..].strip_prefix(b"\":").filter(|_| name.iter().gt(previous_name))?;
        let (name_offset, value_offset) = (offset + 2, bytes.len() - value.len());
        offset = value_offset
            + if value.first() == Some(&b'"') { scan_string_length(value)? } else { scan_integer_length(value)? };
        fields.push((name_offset as u32..(name_offset + name.len()) as u32, value_offset as u32..offset as u32));
        previous_name = name;
    }
    let is_canonical = || canonical::from_json(&format!("{body}}}")).is_ok_and(|text| text.starts_with(bytes));
    (!has_escapes || is_canonical()).then_some(fields)
}

fn scan_string_length(value: &[u8]) -> Option<usize> {
    let mut offset = 1;
    loop {
        offset += memchr::memchr2(b'"', b'\\', value.get(offset..)?)?;
        if value[offset] == b'"' {
            return Some(offset + 1);
        }
        offset += 2;
    }
}

fn scan_integer_length(value: &[u8]) -> Option<usize> {
    let length = value.iter().take_while(|byte| matches!(byte, b'-' | b'0'..=b'9')).count();
    let number: i64 = str::from_utf8(&value[..length]).ok()?.parse().ok()?;
    (number.unsigned_abs() < INTEGER_LIMIT as u64 && itoa::Buffer::new().format(number).len() == length)
        .then_some(length)
}

/// Whether `line` can be a torn write. A crash leaves a prefix of a line, never a whole entry with trailing bytes.
pub fn may_be_torn_write(line: &[u8]) -> bool {
    let signature_offset = memchr::memmem::find(line, SIGNATURE_PREFIX.as_bytes());
    signature_offset.is_none_or(|offset| line.len() - offset < SIGNATURE_BYTES)
}
