//! Runs the body of an export, and converts its error or panic to a JavaScript error with a `code`.

use aegis_common::error::{Error, Result, catch_panic};
use napi::bindgen_prelude::{AsyncTask, JsObjectValue, JsValue, ToNapiValue, Unknown};
use napi::{Env, ScopedTask};

/// napi-derive declares a return type by its name, so this one becomes TypeScript's `Promise<T>`.
pub type Promise<T> = AsyncTask<Task<T>>;

/// Runs `operation` on the calling thread.
pub fn run_sync<T>(env: Env, operation: impl FnOnce() -> Result<T>) -> napi::Result<T> {
    catch_panic(operation).map_err(|error| to_js_error(&env, &error))
}

/// Runs `operation` in Node's thread pool.
pub fn run_async<T: ToNapiValue + Send + 'static>(
    operation: impl FnOnce() -> Result<T> + Send + 'static,
) -> Promise<T> {
    AsyncTask::new(Task(Some(Box::new(operation))))
}

pub struct Task<T>(Option<Box<dyn FnOnce() -> Result<T> + Send>>);

impl<'task, T: ToNapiValue + Send + 'static> ScopedTask<'task> for Task<T> {
    type Output = Result<T>;
    type JsValue = Unknown<'task>;

    fn compute(&mut self) -> napi::Result<Self::Output> {
        self.0.take().map(catch_panic).ok_or_else(|| napi::Error::from_reason("the task has already run"))
    }

    fn resolve(&mut self, env: &'task Env, output: Self::Output) -> napi::Result<Self::JsValue> {
        output.map_err(|error| to_js_error(env, &error))?.into_unknown(env)
    }
}

fn to_js_error(env: &Env, error: &Error) -> napi::Error {
    let build_error = || {
        let mut object = env.create_error(napi::Error::from_reason(error.to_string()))?;
        object.set_named_property("code", error.code())?;
        Ok(napi::Error::from(object.to_unknown()))
    };
    build_error().unwrap_or_else(|failure| failure)
}
