//! Reads the `event` and `context` arguments of the host's tool call hooks. A missing or malformed field gets its default.

use std::ffi::CStr;

use aegis_log::event::{Call, CallResult, Event};
use napi::bindgen_prelude::Unknown;

use super::digest::{hash_value, read_string};
use super::js::JsRef;

pub fn read_call_start(event: Unknown, context: Unknown) -> Event {
    Event::CallStart(read_call(JsRef::new(event), JsRef::new(context)))
}

pub fn read_call_end(event: Unknown, context: Unknown) -> Event {
    let event = JsRef::new(event);
    let call = read_call(event, JsRef::new(context));
    let result = read_result(event, call.tool == "tool_call");
    Event::CallEnd(call, result)
}

fn read_call(event: JsRef, context: JsRef) -> Call {
    let read_field = |object: JsRef, name: &CStr| object.get_non_null_property(name).and_then(read_string);
    let read_shared_field = |name| read_field(event, name).or_else(|| read_field(context, name)).unwrap_or_default();
    Call {
        tool: read_shared_field(c"toolName"),
        run: read_shared_field(c"runId"),
        id: read_shared_field(c"toolCallId"),
        agent: read_field(context, c"agentId").unwrap_or_default(),
        session: read_field(context, c"sessionId").unwrap_or_default(),
        session_key: read_field(context, c"sessionKey").unwrap_or_default(),
        args: hash_value(event.get_non_null_property(c"params")),
    }
}

/// `is_wrapper` is for Tool Search's `tool_call`, which reports the result of the tool that it ran in `details.result`.
fn read_result(event: JsRef, is_wrapper: bool) -> CallResult {
    let result = event.get_non_null_property(c"result");
    let get_wrapped_result = || result?.get_non_null_property(c"details")?.get_non_null_property(c"result");
    let tool_result = is_wrapper.then(get_wrapped_result).flatten().or(result);
    let details = tool_result.and_then(|result| result.get_non_null_property(c"details"));
    let get_detail = |name| details?.get_non_null_property(name);
    let is_truthy = |value: Option<JsRef>| value.is_some_and(JsRef::is_truthy);
    let is_false = |name| get_detail(name).and_then(JsRef::as_bool) == Some(false);
    let to_finite_number = |value: Option<JsRef>| value?.as_f64().filter(|number| number.is_finite());
    CallResult {
        result: hash_value(result),
        has_error: is_truthy(event.get_non_null_property(c"error"))
            || is_truthy(tool_result.and_then(|result| result.get_non_null_property(c"isError")))
            || [c"timedOut", c"exitSignal", c"error"].into_iter().any(|name| is_truthy(get_detail(name)))
            || [c"ok", c"success"].into_iter().any(is_false),
        status: get_detail(c"status").and_then(read_string).unwrap_or_default(),
        exit_code: to_finite_number(get_detail(c"exitCode")).map(|code| code as i64),
        duration_ms: to_finite_number(event.get_non_null_property(c"durationMs"))
            .map(|duration| duration.round() as u64),
    }
}
