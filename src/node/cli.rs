//! The export for the command line.

use std::sync::Arc;

use napi::Env;
use napi_derive::napi;
use serde::Serialize;

use super::convert::{Unvalidated, transcode};
use super::task::run_sync;
use crate::app::App;
use crate::host::settings::Overrides;
use crate::terminal::console::print_warning;

/// The transcript for `replay --session`. `events` has one JSON event per line.
#[napi(object, object_to_js = false)]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostTranscript {
    pub session_key: String,
    pub session_id: Option<String>,
    pub events: String,
}

/// Runs one command and returns its exit code.
#[napi(catch_unwind)]
pub fn run_cli(
    env: Env,
    args: Vec<String>,
    #[napi(ts_arg_type = "ConstructorParameters<typeof Handle>[0]")] overrides: Unvalidated<Overrides>,
    transcript: Option<HostTranscript>,
) -> napi::Result<u8> {
    let open_app = || App::new(overrides.parse()?, Arc::new(print_warning));
    run_sync(env, || Ok(crate::cli::run(args, &open_app, transcode(transcript)?)))
}
