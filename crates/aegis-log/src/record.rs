//! The fields of an entry before it is numbered, linked and signed.

use std::borrow::Cow;

use aegis_common::digest::Digest;
use jiff::Timestamp;

use crate::entry::INTEGER_LIMIT;
use crate::{EntryKind, field};

/// Ids come from models and clients, so they can have any length.
const MAX_ID_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Record {
    pub fields: Vec<(&'static str, FieldValue)>,
    pub timestamp: Timestamp,
}

#[derive(Clone, Debug)]
pub enum FieldValue {
    Text(Cow<'static, str>),
    Int(i64),
    Salted(Digest),
    Pseudonym(String),
}

/// Whether digests are salted with the replay key.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DigestMode {
    #[default]
    Salted,
    Plain,
}

impl Record {
    /// Field names are lower-case ASCII. Setting a field again replaces it.
    pub fn new(kind: EntryKind) -> Self {
        Self { fields: Vec::with_capacity(24), timestamp: Timestamp::now() }
            .with_field(field::KIND, FieldValue::Text(kind.name().into()))
    }

    pub fn with_text(self, name: &'static str, text: impl Into<String>) -> Self {
        self.with_field(name, FieldValue::Text(text.into().into()))
    }

    /// `value` is clamped to JavaScript's safe integer range.
    pub fn with_integer(self, name: &'static str, value: impl TryInto<i64>) -> Self {
        self.with_field(
            name,
            FieldValue::Int(value.try_into().unwrap_or(i64::MAX).clamp(1 - INTEGER_LIMIT, INTEGER_LIMIT - 1)),
        )
    }

    /// A digest of private content. The entry holds it salted; `Entry::matches_digest` compares.
    pub fn with_salted_digest(self, name: &'static str, digest: Digest) -> Self {
        self.with_field(name, FieldValue::Salted(digest))
    }

    /// A private name, such as a session key. The entry holds `ReplayKey::derive_pseudonym` of it.
    pub fn with_pseudonym(self, name: &'static str, private_name: impl Into<String>) -> Self {
        self.with_field(name, FieldValue::Pseudonym(private_name.into()))
    }

    /// An external id, omitted if empty. [`is_public_id`] decides whether the entry stores `id` or its pseudonym.
    pub fn with_id(self, name: &'static str, id: impl Into<String>) -> Self {
        match id.into() {
            id if id.is_empty() => self,
            id if is_public_id(&id) => self.with_text(name, id),
            id => self.with_pseudonym(name, id),
        }
    }

    /// Sets a named digest that the log carries forward until it is set again. [`Digest::ZERO`] removes it.
    pub fn with_anchor(self, name: impl Into<String>, state: Digest) -> Self {
        self.with_text(field::ANCHOR, name).with_text(field::ANCHOR_STATE, state)
    }

    /// Sets the field if there is a `text`.
    pub fn with_optional_text(self, name: &'static str, text: Option<impl Into<String>>) -> Self {
        self.with_optional_field(text, |record, text| record.with_text(name, text))
    }

    /// Applies `set_field` when there is a value.
    pub fn with_optional_field<T>(self, value: Option<T>, set_field: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set_field(self, value),
            None => self,
        }
    }

    fn with_field(mut self, name: &'static str, value: FieldValue) -> Self {
        match self.fields.binary_search_by_key(&name, |(name, _)| name) {
            Ok(index) => self.fields[index].1 = value,
            Err(index) => self.fields.insert(index, (name, value)),
        }
        self
    }

    pub fn with_default_text(self, name: &'static str, default: &'static str) -> Self {
        let is_set = self.fields.binary_search_by_key(&name, |(name, _)| name).is_ok();
        if is_set { self } else { self.with_field(name, FieldValue::Text(default.into())) }
    }
}

/// False for an id that is very long, or that may hold a session key (`agent:<id>:…`) or a phone number.
pub fn is_public_id(id: &str) -> bool {
    id.len() <= MAX_ID_BYTES && !id.contains(['+', '@']) && !id.contains("agent:")
}
