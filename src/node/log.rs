//! Exports that write and verify the log.

use std::path::PathBuf;
use std::sync::Arc;

use aegis_log::checkpoint::WitnessKey;
use aegis_log::query::VerifyRequirements;
use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use serde::Deserialize;
use serde_json::Value;

use super::convert::{Unvalidated, transcode};
use super::event::{read_call_end, read_call_start};
use super::handle::Handle;
use super::task::{Promise, run_sync};
use crate::app::PathOverrides;
use crate::doctor::plugin::GatewayLock;
use crate::history::verify;
use crate::maintenance::log_monitor::start_log_monitor;
use crate::maintenance::periodic::PeriodicTask;
use crate::maintenance::witness::start_witness_client;

/// Signs a `before_tool_call` event. Returns the entry's `seq`, or null if it is queued.
#[napi(catch_unwind)]
pub fn submit_call_start(env: Env, handle: &Handle, event: Unknown, context: Unknown) -> napi::Result<Option<f64>> {
    run_sync(env, || Ok(handle.app.submit_event(read_call_start(event, context))?.map(|seq| seq as f64)))
}

/// Signs an `after_tool_call` event. Returns the entry's `seq`, or null if it is queued.
#[napi(catch_unwind)]
pub fn submit_call_end(env: Env, handle: &Handle, event: Unknown, context: Unknown) -> napi::Result<Option<f64>> {
    run_sync(env, || Ok(handle.app.submit_event(read_call_end(event, context))?.map(|seq| seq as f64)))
}

/// Like `submitCallStart`, but throws unless the entry is in the file.
#[napi(catch_unwind)]
pub fn record_call_start(env: Env, handle: &Handle, event: Unknown, context: Unknown) -> napi::Result<f64> {
    run_sync(env, || Ok(handle.app.record_event(read_call_start(event, context))? as f64))
}

/// Like `submitCallEnd`, but throws unless the entry is in the file.
#[napi(catch_unwind)]
pub fn record_call_end(env: Env, handle: &Handle, event: Unknown, context: Unknown) -> napi::Result<f64> {
    run_sync(env, || Ok(handle.app.record_event(read_call_end(event, context))? as f64))
}

/// Resolves to the checkpoint's text once every entry is on disk, or to null if the log is broken.
#[napi(catch_unwind)]
pub fn flush_log(handle: &Handle) -> Promise<Option<String>> {
    handle.spawn_task(|app| transcode(app.flush()?))
}

#[napi(object, object_from_js = false, object_to_js = false)]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VerifyOptions {
    #[napi(ts_type = "string")]
    pub public_key: Option<PathBuf>,
    #[napi(ts_type = "string")]
    pub log: Option<PathBuf>,
    #[napi(ts_type = "string[]")]
    #[serde(default, deserialize_with = "deserialize_non_null")]
    pub checkpoints: Option<Vec<PathBuf>>,
    #[napi(ts_type = "string[]")]
    #[serde(default, deserialize_with = "deserialize_non_null")]
    pub witnesses: Option<Vec<WitnessKey>>,
}

/// Rejects null, so that a requirement which the caller failed to load is not silently skipped.
fn deserialize_non_null<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[napi(catch_unwind, ts_return_type = "Promise<import('../index.js').Verdict>")]
pub fn verify_log(handle: &Handle, options: Unvalidated<VerifyOptions>) -> Promise<Value> {
    handle.spawn_task(move |app| {
        let VerifyOptions { public_key, log, checkpoints, witnesses } = options.parse()?;
        let app = app.with_paths(PathOverrides { public_key, log, replay_key: None })?;
        let requirements = VerifyRequirements {
            checkpoints: checkpoints.unwrap_or_default(),
            witnesses: witnesses.unwrap_or_default(),
        };
        transcode(verify::verify_log(&app, requirements, None)?)
    })
}

/// Runs the log monitor and the witness client, and holds the lock by which `aegis doctor` detects a gateway.
#[napi]
pub struct LogService {
    tasks: Vec<PeriodicTask>,
    gateway_lock: Option<GatewayLock>,
}

#[napi]
impl LogService {
    #[napi(constructor, catch_unwind)]
    pub fn new(env: Env, handle: &Handle) -> napi::Result<Self> {
        let app = &handle.app;
        run_sync(env, || {
            // The log's writer reports a disk on which the lock file cannot be created.
            let gateway_lock = GatewayLock::acquire(app).ok();
            let mut tasks = vec![start_log_monitor(Arc::clone(app), Arc::clone(&handle.verifier))?];
            match start_witness_client(Arc::clone(app)) {
                Ok(task) => tasks.extend(task),
                Err(error) => (app.warn)(format!("failed to start the witness client: {error}")),
            }
            Ok(Self { tasks, gateway_lock })
        })
    }

    #[napi(catch_unwind)]
    pub fn stop(&mut self) {
        self.tasks.clear();
        self.gateway_lock = None;
    }
}
