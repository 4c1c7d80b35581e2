//! Exports for the plugin's alert delivery service.

use aegis_common::fs;
use napi_derive::napi;
use serde::Deserialize;
use serde_json::Value;

use super::convert::transcode;
use super::handle::Handle;
use super::task::Promise;
use crate::alerts::outbox::{self, AlertSettings};

/// A chat message, its destination, and the `ids` of the alerts in it.
#[napi(object, object_from_js = false)]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub channel: String,
    #[napi(ts_type = "string | number")]
    pub to: Value,
    pub account_id: Option<String>,
    #[napi(ts_type = "string | number")]
    pub thread_id: Option<Value>,
    pub text: String,
    pub ids: Vec<String>,
}

/// Creates the outbox and resolves to its directory, or to null if no channel is configured.
#[napi(catch_unwind)]
pub fn open_outbox(handle: &Handle) -> Promise<Option<String>> {
    handle.spawn_task(|app| {
        let directory = AlertSettings::load(app)?.has_channel().then(|| outbox::get_pending_directory(app));
        directory.as_deref().map(fs::create_private_directory).transpose()?;
        transcode(directory)
    })
}

#[napi(catch_unwind)]
pub fn read_next_delivery(handle: &Handle) -> Promise<Option<Delivery>> {
    handle.spawn_task(|app| transcode(outbox::read_next_delivery(app)?))
}

#[napi(catch_unwind)]
pub fn record_delivery(handle: &Handle, ids: Vec<String>) -> Promise<()> {
    handle.spawn_task(move |app| outbox::record_delivery(app, &ids))
}

#[napi(catch_unwind)]
pub fn record_delivery_failure(handle: &Handle, reason: String) -> Promise<()> {
    handle.spawn_task(move |app| outbox::record_failure(app, &reason))
}
