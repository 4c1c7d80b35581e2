//! Reads `openclaw.json` as the host does: JSON5, with `$include` and `${VARIABLE}`.

use std::marker::PhantomData;
use std::path::Path;

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;
use serde::de;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MAX_CONFIG_BYTES: u64 = 8 << 20;
/// The host's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_NESTING_DEPTH: usize = 100;

/// Null when the file does not exist.
pub fn read(path: &Path) -> Result<Value> {
    match fs::read_text(path, MAX_CONFIG_BYTES).ignore_not_found()? {
        Some(text) if !text.trim().is_empty() => parse_config(&text, path, 0),
        _ => Ok(Value::Null),
    }
}

fn parse_config(text: &str, path: &Path, depth: usize) -> Result<Value> {
    let DepthLimitedValue(value) = json5::from_str(text).map_err(|error| {
        Error::Invalid(format!("{}: {error}; correct it, or run `openclaw doctor`", path.display()))
    })?;
    resolve_value(value, path, depth)
}

/// A value nested at most `MAX_NESTING` levels. json5 has no limit, and would overflow the stack.
struct DepthLimitedValue(Value);

impl<'de> Deserialize<'de> for DepthLimitedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        NestingDepth(0).deserialize(deserializer).map(Self)
    }
}

/// Deserializes a value at this nesting depth.
#[derive(Clone, Copy)]
struct NestingDepth(usize);

impl<'de> DeserializeSeed<'de> for NestingDepth {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.0 > MAX_NESTING_DEPTH {
            return Err(de::Error::custom(format_args!("nesting deeper than {MAX_NESTING_DEPTH} levels")));
        }
        deserializer.deserialize_any(Self(self.0 + 1))
    }
}

macro_rules! visit_scalars {
    ($($visit:ident($kind:ty))*) => { $(fn $visit<E>(self, scalar: $kind) -> Result<Value, E> { Ok(scalar.into()) })* };
}

impl<'de> Visitor<'de> for NestingDepth {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| members.next_entry_seed(PhantomData::<String>, self).transpose()).collect()
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    visit_scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));
}

fn resolve_value(value: Value, path: &Path, depth: usize) -> Result<Value> {
    Ok(match value {
        Value::String(text) => Value::String(substitute_variables(&text)),
        Value::Array(items) => items.into_iter().map(|item| resolve_value(item, path, depth)).collect::<Result<_>>()?,
        Value::Object(mut members) => {
            let Some(names) = members.shift_remove("$include") else { return resolve_members(members, path, depth) };
            if depth == MAX_INCLUDE_DEPTH {
                return Err(Error::Limit(format!("{}: $include nests too deeply; remove the cycle", path.display())));
            }
            let mut merged_value = Value::Null;
            for name in names.as_array().map_or(std::slice::from_ref(&names), Vec::as_slice) {
                let include_path = fs::get_parent(path).join(name.as_str().unwrap_or_default());
                merge_values(
                    &mut merged_value,
                    parse_config(&fs::read_text(&include_path, MAX_CONFIG_BYTES)?, &include_path, depth + 1)?,
                );
            }
            if !members.is_empty() {
                merge_values(&mut merged_value, resolve_members(members, path, depth)?);
            }
            merged_value
        }
        other => other,
    })
}

fn resolve_members(members: Map<String, Value>, path: &Path, depth: usize) -> Result<Value> {
    members.into_iter().map(|(name, value)| Ok((name, resolve_value(value, path, depth)?))).collect()
}

fn merge_values(target: &mut Value, source: Value) {
    match (target, source) {
        (Value::Object(target), Value::Object(source)) => {
            source.into_iter().for_each(|(name, value)| merge_values(target.entry(name).or_insert(Value::Null), value));
        }
        (Value::Array(target), Value::Array(source)) => target.extend(source),
        (target, source) => *target = source,
    }
}

/// A variable that is not set stays as written, and `$${NAME}` is a literal.
fn substitute_variables(text: &str) -> String {
    let mut output = String::new();
    let mut rest = text;
    while let Some((prefix, (name, suffix))) =
        rest.split_once("${").and_then(|(prefix, tail)| Some((prefix, tail.split_once('}')?)))
    {
        let literal = prefix.strip_suffix('$');
        let is_variable_name = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        let value = std::env::var(name).ok().filter(|value| is_variable_name && literal.is_none() && !value.is_empty());
        output += literal.unwrap_or(prefix);
        output += &value.unwrap_or_else(|| format!("${{{name}}}"));
        rest = suffix;
    }
    output + rest
}
