//! Exports for the report page and `/aegis status`.

use std::sync::Arc;

use napi_derive::napi;

use super::handle::Handle;
use super::task::Promise;
use crate::report::assemble::build_report;
use crate::report::chat::build_status_reply;
use crate::report::page;

#[napi(catch_unwind)]
pub fn render_report_page(handle: &Handle) -> Promise<String> {
    let verifier = Arc::clone(&handle.verifier);
    handle.spawn_task(move |app| Ok(page::render_page(&build_report(app, &verifier, true, None)?)))
}

#[napi(catch_unwind)]
pub fn render_waiting_page() -> String {
    page::render_loading_page()
}

/// Resolves to the reply to `/aegis status`.
#[napi(catch_unwind)]
pub fn run_status_command(handle: &Handle) -> Promise<String> {
    let verifier = Arc::clone(&handle.verifier);
    handle.spawn_task(move |app| build_status_reply(app, &verifier))
}
