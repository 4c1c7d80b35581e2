//! Conversions between the binding's types and the features' types.

use std::cell::Cell;
use std::marker::PhantomData;

use aegis_common::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Map, Value};

/// An object that comes from a caller that `tsc` does not check: a user of the library, the host or a model. It is
/// declared as `T`. Unlike napi's conversion, `parse` accepts null for an optional field, can reject unknown fields,
/// and fails with `AEGIS_INVALID`.
pub struct Unvalidated<T> {
    json: Option<String>,
    target: PhantomData<T>,
}

impl<T> Unvalidated<T> {
    /// `json` is `None` if `JSON.stringify` rejected the value.
    pub fn new(json: Option<String>) -> Self {
        Self { json, target: PhantomData }
    }
}

impl<T: DeserializeOwned> Unvalidated<T> {
    pub fn parse(&self) -> Result<T> {
        let json = self.json.as_deref().ok_or_else(|| Error::Invalid("the options are not valid JSON data".into()))?;
        let current_name = Cell::new(None);
        let result = serde_json::from_str(json).and_then(|fields: Map<String, Value>| {
            let mut fields = fields.into_iter();
            T::deserialize(MapDeserializer::new(std::iter::from_fn(|| {
                let field = fields.next();
                current_name.set(field.as_ref().map(|(name, _)| name.clone()));
                field
            })))
        });
        result.map_err(|error| match current_name.take() {
            Some(name) => Error::Invalid(format!("invalid option `{name}`: {error}")),
            None => Error::Invalid(format!("invalid options: {error}")),
        })
    }
}

/// Converts `value` to a type with the same serialized form, for feature types whose fields are private.
pub fn transcode<T: DeserializeOwned>(value: impl Serialize) -> Result<T> {
    serde_json::to_value(value).and_then(serde_json::from_value).map_err(|error| Error::Internal(error.to_string()))
}
