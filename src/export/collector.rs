//! Posts to an OpenTelemetry collector (OTLP/HTTP with JSON), and saves a cursor to resume from.

use std::time::Duration;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_common::fs::LockFile;
use aegis_common::http::{Client, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::batch::{ExportBatch, for_each_batch};
use crate::app::App;
use crate::history::listing::{FilterArguments, build_filter};

/// The statuses that the OTLP specification calls retryable.
const RETRYABLE_STATUSES: [u16; 4] = [429, 502, 503, 504];
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Without `follow`, the export fails after this many attempts at one batch.
const MAX_ATTEMPTS: u32 = 6;
const MAX_CURSOR_BYTES: u64 = 4 << 10;

pub struct Collector {
    /// `/v1/logs` is added to a URL that has no path.
    pub endpoint: String,
    pub headers: Vec<(String, String)>,
    pub follow: bool,
}

#[derive(Default, Serialize)]
pub struct ExportCounts {
    pub sent: u64,
    /// Records that the collector received and rejected. They are not sent again.
    pub rejected: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Cursor {
    #[serde(rename = "aegis-export/1")]
    V1 { origin: Option<String>, next_seq: u64 },
}

/// Delivery is at least once: the cursor is saved after each batch that the collector accepts.
pub fn post_entries(
    app: &App,
    arguments: FilterArguments,
    collector: &Collector,
    encode_batch: fn(&ExportBatch) -> Vec<u8>,
) -> Result<ExportCounts> {
    let url = collector.resolve_url()?;
    let cursor_key = serde_json::json!([url, app.log_path.active_path(), arguments]).to_string();
    let path = app.settings.state_dir.join(format!("aegis/export/{}.json", &Digest::hash(cursor_key).to_hex()[..16]));
    let lock_file = LockFile::open(&path.with_extension("lock"))?;
    let _lock = lock_file.lock(Duration::ZERO)?;

    let saved_cursor =
        fs::read_text(&path, MAX_CURSOR_BYTES).ignore_not_found()?.map(|text| serde_json::from_str(&text));
    let saved_cursor = saved_cursor
        .transpose()
        .map_err(|error| Error::Invalid(format!("{}: {error}; remove it to send everything again", path.display())))?;
    let current_origin = app.read_checkpoint()?.map(|checkpoint| checkpoint.origin);
    let from_seq = match saved_cursor {
        Some(Cursor::V1 { origin, next_seq }) if origin.is_none() || origin == current_origin => next_seq,
        Some(_) => {
            (app.warn)(
                "the log was archived since the last export, so the old chain's last entries may be unsent".into(),
            );
            0
        }
        None => 0,
    };

    let (client, mut counts) = (Client::default(), ExportCounts::default());
    for_each_batch(app, &build_filter(app, arguments)?, from_seq, collector.follow, |batch| {
        let response = collector.send_with_retries(&client, &url, &encode_batch(batch), &*app.warn)?;
        counts.sent += batch.entries.len() as u64;
        counts.rejected += count_rejected_records(&response, &*app.warn);
        let Some(last_entry) = batch.entries.last() else { return Ok(()) };
        let cursor = Cursor::V1 { origin: batch.origin.clone(), next_seq: last_entry.seq + 1 };
        fs::write_file_atomic_locked(&path, serde_json::json!(cursor).to_string().as_bytes())
    })?;
    Ok(counts)
}

impl Collector {
    fn resolve_url(&self) -> Result<String> {
        let endpoint = self.endpoint.trim().trim_end_matches('/');
        match endpoint.split_once("://") {
            Some(("http" | "https", rest)) if rest.contains('/') => Ok(endpoint.into()),
            Some(("http" | "https", _)) => Ok(format!("{endpoint}/v1/logs")),
            _ => Err(Error::Invalid(format!("--endpoint {endpoint:?} must start with http:// or https://"))),
        }
    }

    fn send_with_retries(&self, client: &Client, url: &str, body: &[u8], warn: &dyn Fn(String)) -> Result<Response> {
        let headers = [&[("content-type".into(), "application/json".into())], &self.headers[..]].concat();
        let (mut backoff, mut attempt_count) = (INITIAL_BACKOFF, 0);
        loop {
            let (problem, retry_after) = match client.post(url, &headers, body) {
                Ok(response) if (200..300).contains(&response.status) => return Ok(response),
                Ok(response) if RETRYABLE_STATUSES.contains(&response.status) => {
                    (describe_error_response(&response), parse_retry_after(&response))
                }
                Ok(response) => {
                    return Err(Error::Remote(format!(
                        "{}; check --endpoint and the headers",
                        describe_error_response(&response)
                    )));
                }
                Err(Error::Remote(problem)) => (problem, None),
                Err(error) => return Err(error),
            };
            attempt_count += 1;
            if attempt_count == MAX_ATTEMPTS && !self.follow {
                return Err(Error::Remote(format!("{problem}; rerun the command to resume")));
            }
            let delay = retry_after.unwrap_or_default().max(backoff.mul_f64(rand::random_range(0.5..1.5)));
            warn(format!("{problem}; retrying in {:.1} s", delay.as_secs_f64()));
            std::thread::sleep(delay);
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }
}

fn describe_error_response(response: &Response) -> String {
    let status: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let message = status["message"].as_str().map(|message| format!(" ({message:.200})"));
    format!("the collector answered with HTTP status {}{}", response.status, message.unwrap_or_default())
}

/// `Retry-After` holds seconds or a date.
fn parse_retry_after(response: &Response) -> Option<Duration> {
    let text = response.retry_after.as_deref()?.trim();
    let parse_date_delay =
        || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(Timestamp::now()).try_into().ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(parse_date_delay)?.min(MAX_RETRY_AFTER))
}

fn count_rejected_records(response: &Response, warn: &dyn Fn(String)) -> u64 {
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let (count, message) = (&body["partialSuccess"]["rejectedLogRecords"], &body["partialSuccess"]["errorMessage"]);
    let count = count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0);
    let message = message.as_str().unwrap_or_default();
    if count > 0 || !message.is_empty() {
        warn(format!("the collector rejected {count} records: {message:.200}"));
    }
    count
}
