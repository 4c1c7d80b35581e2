//! Reads JavaScript values of any shape without ever throwing. This is the only unsafe code in the crate.
//!
//! The host's events can hold getters that throw and strings that are not Unicode, which napi's conversions reject.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use napi::bindgen_prelude::{FromNapiValue, JsValue, Unknown};
use napi::{ValueType, sys};

use super::convert::Unvalidated;

/// A value that is alive for the duration of one call into the addon.
#[derive(Clone, Copy)]
pub struct JsRef<'call> {
    env: sys::napi_env,
    raw: sys::napi_value,
    value_type: ValueType,
    lifetime: PhantomData<&'call ()>,
}

// SAFETY, for every block below: `env` and `raw` come from the current call and do not outlive it; Node-API checks the
// type of each value itself and reports a mismatch as a status; out-pointers refer to live locals, and buffers are
// passed with their real length.
impl<'call> JsRef<'call> {
    pub fn new(value: Unknown<'call>) -> Self {
        Self { env: value.value().env, raw: value.raw(), value_type: ValueType::Unknown, lifetime: PhantomData }
            .with_value_type()
    }

    fn with_value_type(self) -> Self {
        let type_code = self.call_api(0, |out| unsafe { sys::napi_typeof(self.env, self.raw, out) });
        Self { value_type: type_code.map_or(ValueType::Unknown, Into::into), ..self }
    }

    /// Returns what `operation` wrote to `out`, or `None` if it failed or threw. The exception is cleared.
    fn call_api<T>(self, mut out: T, operation: impl FnOnce(*mut T) -> sys::napi_status) -> Option<T> {
        if operation(&mut out) == sys::Status::napi_ok {
            return Some(out);
        }
        unsafe { sys::napi_get_and_clear_last_exception(self.env, &mut ptr::null_mut()) };
        None
    }

    fn call_api_for_value(self, operation: impl FnOnce(*mut sys::napi_value) -> sys::napi_status) -> Option<Self> {
        self.call_api(ptr::null_mut(), operation).map(|raw| Self { raw, ..self }.with_value_type())
    }

    pub fn value_type(self) -> ValueType {
        self.value_type
    }

    /// Returns the property `name`, or `None` if it is undefined or null or `self` is not an object.
    pub fn get_non_null_property(self, name: &CStr) -> Option<Self> {
        (self.value_type() == ValueType::Object).then_some(())?;
        self.get_named_property(name)
            .filter(|value| !matches!(value.value_type(), ValueType::Undefined | ValueType::Null))
    }

    fn get_named_property(self, name: &CStr) -> Option<Self> {
        self.call_api_for_value(|out| unsafe { sys::napi_get_named_property(self.env, self.raw, name.as_ptr(), out) })
    }

    pub fn get_property(self, key: Self) -> Option<Self> {
        self.call_api_for_value(|out| unsafe { sys::napi_get_property(self.env, self.raw, key.raw, out) })
    }

    pub fn get_element(self, index: u32) -> Option<Self> {
        self.call_api_for_value(|out| unsafe { sys::napi_get_element(self.env, self.raw, index, out) })
    }

    pub fn get_array_length(self) -> Option<u32> {
        self.call_api(0, |out| unsafe { sys::napi_get_array_length(self.env, self.raw, out) })
    }

    pub fn get_global(self) -> Option<Self> {
        self.call_api_for_value(|out| unsafe { sys::napi_get_global(self.env, out) })
    }

    pub fn call(self, this: Self, argument: Self) -> Option<Self> {
        self.call_api_for_value(|out| unsafe {
            sys::napi_call_function(self.env, this.raw, self.raw, 1, &argument.raw, out)
        })
    }

    /// The built-in function `namespace.name`.
    pub fn get_builtin(self, namespace: &CStr, name: &CStr) -> Option<Self> {
        self.get_global()?.get_named_property(namespace)?.get_named_property(name)
    }

    /// Returns `JSON.stringify(self)` in `buffer`, or `None` if that throws or is undefined.
    pub fn to_json(self, buffer: &mut Vec<u8>) -> Option<&str> {
        self.get_builtin(c"JSON", c"stringify")?.call(self, self)?.read_utf8(buffer)
    }

    pub fn is_identical_to(self, other: Self) -> bool {
        self.call_api(false, |out| unsafe { sys::napi_strict_equals(self.env, self.raw, other.raw, out) }) == Some(true)
    }

    pub fn as_bool(self) -> Option<bool> {
        self.call_api(false, |out| unsafe { sys::napi_get_value_bool(self.env, self.raw, out) })
    }

    pub fn is_truthy(self) -> bool {
        self.call_api_for_value(|out| unsafe { sys::napi_coerce_to_bool(self.env, self.raw, out) })
            .and_then(Self::as_bool)
            == Some(true)
    }

    pub fn as_f64(self) -> Option<f64> {
        self.call_api(0.0, |out| unsafe { sys::napi_get_value_double(self.env, self.raw, out) })
    }

    pub fn coerce_to_string(self) -> Option<Self> {
        self.call_api_for_value(|out| unsafe { sys::napi_coerce_to_string(self.env, self.raw, out) })
    }

    /// Copies this string into `buffer`, with U+FFFD for each lone surrogate.
    pub fn read_utf8(self, buffer: &mut Vec<u8>) -> Option<&str> {
        let copy_utf8 = |start, capacity| {
            self.call_api(0, |out| unsafe { sys::napi_get_value_string_utf8(self.env, self.raw, start, capacity, out) })
        };
        // Computing the exact size takes a pass over the string, so shorter strings get the upper bound.
        let unit_count = self.copy_utf16(ptr::null_mut(), 0)?;
        buffer.clear();
        buffer.reserve(1 + if unit_count < 1 << 20 { 3 * unit_count } else { copy_utf8(ptr::null_mut(), 0)? });
        let length = copy_utf8(buffer.as_mut_ptr().cast(), buffer.capacity())?;
        // SAFETY: Node has written `length` bytes, which is less than the capacity that it was given.
        unsafe { buffer.set_len(length) };
        simdutf8::basic::from_utf8(buffer).ok()
    }

    pub fn read_code_units(self) -> Option<Vec<u16>> {
        let mut units = vec![0; self.copy_utf16(ptr::null_mut(), 0)? + 1];
        let length = self.copy_utf16(units.as_mut_ptr(), units.len())?;
        units.truncate(length);
        Some(units)
    }

    /// With a null `buffer`, returns the string's length without reading it.
    fn copy_utf16(self, buffer: *mut u16, capacity: usize) -> Option<usize> {
        self.call_api(0, |out| unsafe { sys::napi_get_value_string_utf16(self.env, self.raw, buffer, capacity, out) })
    }
}

impl<T> FromNapiValue for Unvalidated<T> {
    unsafe fn from_napi_value(env: sys::napi_env, raw: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller passes a value of the current call.
        let value = JsRef::new(unsafe { Unknown::from_napi_value(env, raw) }?);
        Ok(Self::new(value.to_json(&mut Vec::new()).map(str::to_owned)))
    }
}
