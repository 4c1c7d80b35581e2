//! Digests any JavaScript value as `JSON.stringify` would serialize it, including values for which that throws.
//!
//! Walking a value is fastest for a few long strings, and `JSON.stringify` for many small parts, so the walker
//! passes large arrays and objects to it. Both feed one encoder.

use std::cell::RefCell;

use aegis_common::digest::Digest;
use aegis_log::canonical::{Encoder, MAX_DEPTH};
use aegis_log::redact;
use napi::ValueType;

use super::js::JsRef;

const MAX_TRAVERSED_MEMBERS: u32 = 16;
const MAX_TRAVERSED_VALUES: u32 = 256;
/// Bounds the walk of a value that `JSON.stringify` rejects: cycles can make the number of paths exponential.
const MAX_FALLBACK_VALUES: u32 = 200_000;
/// The buffers are freed after encoding a value larger than this.
const MAX_RETAINED_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Buffers {
    encoder: Encoder,
    text: Vec<u8>,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

/// Returns the unsalted digest of `value` with secrets masked. `None` is encoded as `null`.
pub fn hash_value(value: Option<JsRef>) -> Digest {
    // Taken rather than borrowed, because a getter may call into the addon again.
    let mut buffers = BUFFERS.take();
    buffers.encoder.clear();
    let mut walker = Walker {
        buffers: &mut buffers,
        ancestors: Vec::new(),
        visited_count: 0,
        has_stringify_failed: false,
        object_keys: None,
    };
    match value {
        Some(value) => walker.write_value(apply_to_json(value)),
        None => walker.buffers.encoder.write_raw_json("null"),
    }
    let digest = redact::hash_canonical_json(buffers.encoder.as_bytes());
    if buffers.encoder.as_bytes().len() <= MAX_RETAINED_BYTES {
        BUFFERS.set(buffers);
    }
    digest
}

/// Returns `value` if it is a string, with U+FFFD for each lone surrogate.
pub fn read_string(value: JsRef) -> Option<String> {
    BUFFERS.with_borrow_mut(|buffers| value.read_utf8(&mut buffers.text).map(str::to_owned))
}

/// Returns the result of `value.toJSON()`, or `value` if it has no such method. `None` if the method threw.
fn apply_to_json(value: JsRef) -> Option<JsRef> {
    match value.get_non_null_property(c"toJSON").filter(|method| method.value_type() == ValueType::Function) {
        Some(method) => method.call(value, value.get_global()?),
        None => Some(value),
    }
}

fn write_string(value: JsRef, encoder: &mut Encoder, buffer: &mut Vec<u8>) {
    let has_replacement_character =
        |text: &str| !text.is_ascii() && memchr::memmem::find(text.as_bytes(), "\u{fffd}".as_bytes()).is_some();
    match value.read_utf8(buffer).filter(|text| !has_replacement_character(text)) {
        Some(text) => encoder.write_string(text),
        None => encoder.write_utf16_string(&value.read_code_units().unwrap_or_default()),
    }
}

struct Walker<'b, 'call> {
    buffers: &'b mut Buffers,
    ancestors: Vec<JsRef<'call>>,
    visited_count: u32,
    has_stringify_failed: bool,
    /// `Object.keys`, which invokes proxy traps as `JSON.stringify` does.
    object_keys: Option<JsRef<'call>>,
}

impl<'call> Walker<'_, 'call> {
    /// `value` is a result of `apply_to_json`.
    fn write_value(&mut self, value: Option<JsRef<'call>>) {
        self.visited_count += 1;
        if value.and_then(|value| self.try_write_value(value)).is_none() {
            self.buffers.encoder.write_string("[Unreadable]");
        }
    }

    /// Writes nothing if it returns `None`.
    fn try_write_value(&mut self, value: JsRef<'call>) -> Option<()> {
        let Buffers { encoder, text } = self.buffers;
        match value.value_type() {
            ValueType::Boolean => encoder.write_raw_json(if value.as_bool()? { "true" } else { "false" }),
            ValueType::Number => encoder.write_number(value.as_f64()?),
            ValueType::String => write_string(value, encoder, text),
            ValueType::BigInt => write_string(value.coerce_to_string()?, encoder, text),
            ValueType::Object if self.ancestors.iter().any(|ancestor| ancestor.is_identical_to(value)) => {
                encoder.write_string("[Circular]")
            }
            ValueType::Object => self.write_container(value)?,
            _ => encoder.write_raw_json("null"),
        }
        Some(())
    }

    fn write_container(&mut self, value: JsRef<'call>) -> Option<()> {
        if self.ancestors.len() == MAX_DEPTH || self.visited_count > MAX_FALLBACK_VALUES {
            return None;
        }
        let (names, length) = match value.get_array_length() {
            Some(length) => (None, length),
            None => {
                self.object_keys = self.object_keys.or_else(|| value.get_builtin(c"Object", c"keys"));
                let names = self.object_keys?.call(value, value)?;
                (Some(names), names.get_array_length()?)
            }
        };
        let is_large = length > MAX_TRAVERSED_MEMBERS || self.visited_count > MAX_TRAVERSED_VALUES;
        // Node-API does not recognize a proxied array as an array.
        let may_be_array = || names.is_some() && value.get_non_null_property(c"length").is_some();
        if !self.has_stringify_failed && (is_large || may_be_array()) {
            self.has_stringify_failed = self.write_stringified_value(value).is_none();
            if !self.has_stringify_failed {
                return Some(());
            }
        }
        (length <= MAX_FALLBACK_VALUES).then_some(())?;
        self.ancestors.push(value);
        match names {
            Some(names) => self.write_object(value, names, length),
            None => self.write_array(value, length),
        }
        self.ancestors.pop().map(drop)
    }

    fn write_stringified_value(&mut self, value: JsRef) -> Option<()> {
        let Buffers { encoder, text } = self.buffers;
        encoder.write_json(value.to_json(text)?, self.ancestors.len()).ok()
    }

    fn write_array(&mut self, array: JsRef<'call>, length: u32) {
        self.buffers.encoder.write_raw_json("[");
        for index in 0..length {
            self.buffers.encoder.write_raw_json(if index == 0 { "" } else { "," });
            self.write_value(array.get_element(index).and_then(apply_to_json));
        }
        self.buffers.encoder.write_raw_json("]");
    }

    fn write_object(&mut self, object: JsRef<'call>, names: JsRef<'call>, length: u32) {
        let object_start = self.buffers.encoder.begin_object();
        for name in (0..length).filter_map(|index| names.get_element(index)) {
            let member = object.get_property(name).and_then(apply_to_json);
            if !matches!(
                member.map(JsRef::value_type),
                Some(ValueType::Undefined | ValueType::Function | ValueType::Symbol)
            ) {
                let Buffers { encoder, text } = self.buffers;
                encoder.write_key(&object_start, |encoder| write_string(name, encoder, text));
                self.write_value(member);
            }
        }
        self.buffers.encoder.end_object(object_start);
    }
}
