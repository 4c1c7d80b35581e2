//! Exports for the `clawsec_*` operations. `args` is the tool's arguments, which a model may have written.

use aegis_common::error::Result;
use napi_derive::napi;
use serde::Deserialize;
use serde_json::Value;

use super::convert::{Unvalidated, transcode};
use super::handle::Handle;
use super::task::Promise;
use crate::app::App;
use crate::guard::tools::{Arguments, Caller, ToolCall};
use crate::host::authorization::Authority;
use crate::review::digest_prefix::DigestPrefix;

/// The fields of `guard::tools::Caller`. A model never chooses any of them.
#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardCaller {
    pub workspace: String,
    pub actor: String,
    #[napi(ts_type = "'shell' | 'prompt' | 'agent'")]
    pub authority: Authority,
    #[napi(ts_type = "string")]
    pub digest: Option<DigestPrefix>,
    #[napi(ts_type = "number")]
    pub max_rows: Option<usize>,
}

#[napi(object, object_from_js = false)]
#[derive(Deserialize)]
pub struct ApprovalPrompt {
    pub title: String,
    pub description: String,
    pub digest: String,
}

/// With `mode: "status"` in `args`, resolves to the result of `getIntegrityStatus` instead.
#[napi(catch_unwind, ts_return_type = "Promise<import('./guard.js').IntegrityCheck>")]
pub fn check_integrity(
    handle: &Handle,
    caller: Unvalidated<GuardCaller>,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<Arguments>,
) -> Promise<Value> {
    handle.spawn_task(move |app| open_call(app, &caller, &args)?.check_integrity())
}

#[napi(catch_unwind, ts_return_type = "Promise<import('./guard.js').IntegrityStatus>")]
pub fn get_integrity_status(
    handle: &Handle,
    caller: Unvalidated<GuardCaller>,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<Arguments>,
) -> Promise<Value> {
    handle.spawn_task(move |app| open_call(app, &caller, &args)?.get_integrity_status())
}

#[napi(catch_unwind, ts_return_type = "ReturnType<typeof import('./guard.js').verifyAudit>")]
pub fn verify_audit(
    handle: &Handle,
    caller: Unvalidated<GuardCaller>,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<Arguments>,
) -> Promise<Value> {
    handle.spawn_task(move |app| open_call(app, &caller, &args)?.verify_audit())
}

/// If `caller` is an agent that may not approve, resolves to the pending change with `success: false` instead.
#[napi(catch_unwind, ts_return_type = "ReturnType<typeof import('./guard.js').approveChange>")]
pub fn approve_change(
    handle: &Handle,
    caller: Unvalidated<GuardCaller>,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<Arguments>,
) -> Promise<Value> {
    handle.spawn_task(move |app| open_call(app, &caller, &args)?.approve_change())
}

/// Resolves to the prompt that the owner must accept before `approveChange`, or to null if `guard.selfApprove` is set.
#[napi(catch_unwind)]
pub fn build_approval_prompt(
    handle: &Handle,
    caller: Unvalidated<GuardCaller>,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<Arguments>,
) -> Promise<Option<ApprovalPrompt>> {
    handle.spawn_task(move |app| transcode(open_call(app, &caller, &args)?.build_approval_prompt()?))
}

fn open_call<'a>(
    app: &'a App,
    caller: &Unvalidated<GuardCaller>,
    args: &Unvalidated<Arguments>,
) -> Result<ToolCall<'a>> {
    let GuardCaller { workspace, actor, authority, digest, max_rows } = caller.parse()?;
    ToolCall::open(app, Caller { workspace, actor, authority, digest, max_rows }, args.parse()?)
}
