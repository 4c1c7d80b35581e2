//! The handle that other exports take as their first argument.

use std::sync::Arc;

use aegis_common::error::Result;
use aegis_signer::Writer;
use napi::Env;
use napi::bindgen_prelude::{Function, ToNapiValue};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use parking_lot::Mutex;

use super::convert::Unvalidated;
use super::task::{Promise, run_async, run_sync};
use crate::app::App;
use crate::history::incremental_verify::IncrementalVerifier;
use crate::host::settings::Overrides;

/// Warnings queued on the event loop, which a short program never returns to.
static UNDELIVERED_WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The settings and the log writer of one state directory.
#[napi]
pub struct Handle {
    pub(super) app: Arc<App>,
    pub(super) verifier: Arc<IncrementalVerifier>,
}

#[napi]
impl Handle {
    /// `on_warning` does not keep the process alive.
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: Env,
        #[napi(ts_arg_type = "{ stateDir?: string, host?: unknown, [setting: string]: unknown }")]
        overrides: Unvalidated<Overrides>,
        on_warning: Function<String, ()>,
    ) -> napi::Result<Self> {
        let callback = on_warning.build_threadsafe_function::<String>().weak::<true>().build_callback(|call| {
            UNDELIVERED_WARNINGS.lock().retain(|message| *message != call.value);
            Ok(call.value)
        })?;
        let queue_warning = Arc::new(move |message: String| {
            UNDELIVERED_WARNINGS.lock().push(message.clone());
            callback.call(message, ThreadsafeFunctionCallMode::NonBlocking);
        });
        run_sync(env, || {
            Ok(Self { app: Arc::new(App::new(overrides.parse()?, queue_warning)?), verifier: Arc::default() })
        })
    }
}

impl Handle {
    /// Runs `operation` with the `App` in Node's thread pool.
    pub fn spawn_task<T: ToNapiValue + Send + 'static>(
        &self,
        operation: impl FnOnce(&App) -> Result<T> + Send + 'static,
    ) -> Promise<T> {
        let app = Arc::clone(&self.app);
        run_async(move || operation(&app))
    }
}

/// Flushes every open log, for the process's `exit` event. Returns the undelivered warnings.
#[napi(catch_unwind)]
pub fn flush_logs_at_exit() -> Vec<String> {
    let flush_errors = Writer::flush_writers_at_exit();
    UNDELIVERED_WARNINGS.lock().drain(..).chain(flush_errors).collect()
}
