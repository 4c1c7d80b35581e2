//! The outbox of messages for the owner. Any process may queue an alert; the gateway delivers them, oldest first, and
//! retries until the channel accepts them.
//!
//! `aegis/alerts/pending/ID.json` is one alert, where ID is the digest of its key. Delivery moves it to `sent/`, which
//! suppresses later alerts with the same key. `aegis/alerts/failure` holds the error of the last delivery.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::text::truncate_chars;
use aegis_common::{fs, time};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::app::App;

const FORMAT_VERSION: u32 = 1;
/// Chat services refuse messages of more than about 4,000 characters; Discord's limit is 2,000.
pub const MAX_MESSAGE_CHARS: usize = 1900;
/// Above this count, the oldest alerts are dropped. Their events are also in the log.
const MAX_PENDING_ALERTS: usize = 500;
const SENT_ALERT_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// The `alerts` settings.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AlertSettings {
    pub channel: Option<String>,
    to: Option<Recipient>,
    account_id: Option<String>,
    thread_id: Option<Recipient>,
    daily_checkpoint: Option<bool>,
}

/// A chat id, which the configuration may give as a string or a number.
#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Recipient {
    Text(String),
    Number(i64),
}

impl AlertSettings {
    pub fn load(app: &App) -> Result<Self> {
        let mut settings: Self = app.settings.get("alerts")?.unwrap_or_default();
        // The host fills in an empty string for each unset setting.
        for text in [&mut settings.channel, &mut settings.account_id] {
            text.take_if(|text| text.trim().is_empty());
        }
        for id in [&mut settings.to, &mut settings.thread_id] {
            id.take_if(|id| matches!(id, Recipient::Text(text) if text.trim().is_empty()));
        }
        Ok(settings)
    }

    pub fn has_channel(&self) -> bool {
        self.channel.is_some() && self.to.is_some()
    }

    pub fn is_checkpoint_enabled(&self) -> bool {
        self.has_channel() && self.daily_checkpoint != Some(false)
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Alert {
    version: u32,
    pub id: String,
    #[serde(rename = "at")]
    pub queued_at: String,
    pub text: String,
}

/// The state of the outbox, for `aegis status` and `aegis doctor`.
#[derive(Serialize)]
pub struct AlertStatus {
    /// The channel's name, when both it and a recipient are set.
    pub channel: Option<String>,
    pub undelivered: Vec<Alert>,
    /// The error of the last failed delivery, unless one has succeeded since.
    pub failure: Option<String>,
}

/// The next message to send, and the alerts that it contains.
#[derive(Serialize)]
pub struct Delivery {
    #[serde(flatten)]
    route: AlertSettings,
    text: String,
    ids: Vec<String>,
}

/// Queues `text` unless an alert with this `key` is queued or was sent in the last 30 days; returns whether it did.
/// Call this before committing the reported change, with a `key` that a retry would repeat. Pass text from an agent
/// through `to_code_span`.
pub fn queue_alert(app: &App, key: &str, text: &str) -> Result<bool> {
    let id = Digest::hash(key).to_hex();
    if get_sent_directory(app).join(format_file_name(&id)).exists() {
        return Ok(false);
    }
    let path = get_pending_directory(app).join(format_file_name(&id));
    let alert = Alert {
        version: FORMAT_VERSION,
        id,
        queued_at: time::format_timestamp(Timestamp::now()),
        text: truncate_chars(text, MAX_MESSAGE_CHARS).into(),
    };
    let is_new = !path.exists() && fs::write_new_file(&path, serde_json::json!(alert).to_string().as_bytes())?;
    if is_new && list_files(&get_pending_directory(app))?.len() > MAX_PENDING_ALERTS {
        let oldest_alerts = list_undelivered_alerts(app)?.into_iter().take(MAX_PENDING_ALERTS / 10);
        mark_alerts_sent(app, &oldest_alerts.map(|alert| alert.id).collect::<Vec<_>>())?;
        let text = "AEGIS: too many alerts were waiting, so the oldest were dropped. See `/aegis status`.";
        queue_alert(app, &format!("dropped for {key}"), text)?;
    }
    Ok(is_new)
}

pub fn read_alert_status(app: &App) -> Result<AlertStatus> {
    let settings = AlertSettings::load(app)?;
    Ok(AlertStatus {
        channel: settings.channel.clone().filter(|_| settings.has_channel()),
        undelivered: list_undelivered_alerts(app)?,
        failure: fs::read_text(&get_failure_path(app), 1 << 20).ignore_not_found()?,
    })
}

/// As many of the oldest alerts as fit in one message. `None` when there are none, or no channel is set.
pub fn read_next_delivery(app: &App) -> Result<Option<Delivery>> {
    let route = AlertSettings::load(app)?;
    if !route.has_channel() {
        return Ok(None);
    }
    let mut remaining_chars = MAX_MESSAGE_CHARS + 2;
    let batch = list_undelivered_alerts(app)?.into_iter().map_while(|alert| {
        let text = truncate_chars(&alert.text, MAX_MESSAGE_CHARS).into_owned();
        remaining_chars = remaining_chars.checked_sub(text.chars().count() + 2)?;
        Some((alert.id, text))
    });
    let (ids, texts): (Vec<_>, Vec<_>) = batch.unzip();
    Ok((!ids.is_empty()).then(|| Delivery { route, text: texts.join("\n\n"), ids }))
}

pub fn record_failure(app: &App, reason: &str) -> Result<()> {
    fs::write_file_atomic(&get_failure_path(app), truncate_chars(reason, MAX_MESSAGE_CHARS).as_bytes())
}

/// Marks alerts as delivered.
pub fn record_delivery(app: &App, ids: &[String]) -> Result<()> {
    std::fs::remove_file(get_failure_path(app)).with_io_context("remove", get_failure_path(app)).ignore_not_found()?;
    mark_alerts_sent(app, ids)
}

fn mark_alerts_sent(app: &App, ids: &[String]) -> Result<()> {
    let sent_directory = get_sent_directory(app);
    fs::create_private_directory(&sent_directory)?;
    let is_expired =
        |file: &DirEntry| Some(file.metadata().ok()?.modified().ok()?.elapsed().ok()? > SENT_ALERT_RETENTION);
    for file in list_files(&sent_directory)?.iter().filter(|file| is_expired(file) == Some(true)) {
        std::fs::remove_file(file.path()).with_io_context("remove", file.path()).ignore_not_found()?;
    }
    for id in ids {
        Digest::from_hex(id).ok_or_else(|| Error::Invalid(format!("alert id {id:?} is not a hex digest")))?;
        let name = format_file_name(id);
        let path = get_pending_directory(app).join(&name);
        std::fs::rename(&path, sent_directory.join(name)).with_io_context("move", &path).ignore_not_found()?;
    }
    fs::sync_directory(&sent_directory)
}

/// Each file in this directory is one undelivered alert.
pub fn get_pending_directory(app: &App) -> PathBuf {
    app.settings.state_dir.join("aegis/alerts/pending")
}

fn list_undelivered_alerts(app: &App) -> Result<Vec<Alert>> {
    let read_alert = |file: &DirEntry| {
        let alert: Alert = serde_json::from_slice(&fs::read_file(&file.path(), 1 << 20).ok()?).ok()?;
        (alert.version == FORMAT_VERSION && file.file_name() == format_file_name(&alert.id).as_str()).then_some(alert)
    };
    let mut alerts: Vec<_> = list_files(&get_pending_directory(app))?.iter().filter_map(read_alert).collect();
    alerts.sort_by(|a, b| a.queued_at.cmp(&b.queued_at));
    Ok(alerts)
}

fn get_sent_directory(app: &App) -> PathBuf {
    get_pending_directory(app).with_file_name("sent")
}

fn get_failure_path(app: &App) -> PathBuf {
    get_pending_directory(app).with_file_name("failure")
}

fn format_file_name(id: &str) -> String {
    format!("{id}.json")
}

fn list_files(directory: &Path) -> Result<Vec<DirEntry>> {
    Ok(std::fs::read_dir(directory)
        .and_then(Iterator::collect)
        .with_io_context("list", directory)
        .ignore_not_found()?
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_app(directory: &Path) -> App {
        let overrides = json!({ "stateDir": directory, "alerts": { "channel": "telegram", "to": 42, "accountId": "", "threadId": "" } });
        App::new(serde_json::from_value(overrides).unwrap(), std::sync::Arc::new(drop)).unwrap()
    }

    #[test]
    fn an_alert_is_delivered_until_acknowledged_and_then_deduplicated() {
        let directory = tempfile::tempdir().unwrap();
        let app = create_app(directory.path());
        assert!(queue_alert(&app, "key", &"long ".repeat(1000)).unwrap());
        assert!(!queue_alert(&app, "key", "again").unwrap());
        let delivery = read_next_delivery(&app).unwrap().unwrap();
        assert_eq!(delivery.text.chars().count(), MAX_MESSAGE_CHARS);
        assert!(delivery.route.account_id.is_none() && delivery.route.thread_id.is_none());
        assert_eq!(read_next_delivery(&app).unwrap().unwrap().ids, delivery.ids);
        mark_alerts_sent(&app, &delivery.ids).unwrap();
        assert!(!queue_alert(&app, "key", "again").unwrap());
        assert!(read_next_delivery(&app).unwrap().is_none());
    }

    #[test]
    fn exceeding_max_pending_drops_the_oldest_alerts_and_queues_a_notice() {
        let directory = tempfile::tempdir().unwrap();
        let app = create_app(directory.path());
        fs::create_private_directory(&get_pending_directory(&app)).unwrap();
        for index in 1..MAX_PENDING_ALERTS {
            let (id, queued_at) = (format!("{index:064}"), format!("0{index:03}"));
            let alert = Alert { version: FORMAT_VERSION, id, queued_at, text: index.to_string() };
            std::fs::write(get_pending_directory(&app).join(format_file_name(&alert.id)), json!(alert).to_string())
                .unwrap();
        }
        let list_texts =
            || list_undelivered_alerts(&app).unwrap().into_iter().map(|alert| alert.text).collect::<Vec<_>>();
        queue_alert(&app, "the last that fits", "fits").unwrap();
        assert_eq!(list_texts().len(), MAX_PENDING_ALERTS);
        queue_alert(&app, "one more", "over").unwrap();
        assert_eq!(list_texts()[0], "51");
        assert!(["over", "were dropped"].iter().all(|part| list_texts().iter().any(|text| text.contains(part))));
    }

    #[test]
    fn reads_a_version_1_alert() {
        let directory = tempfile::tempdir().unwrap();
        let (app, id) = (create_app(directory.path()), "0".repeat(64));
        let stored_json = format!(r#"{{"version":1,"id":"{id}","at":"2027-01-02T00:00:00.000Z","text":"hello"}}"#);
        fs::write_file_atomic(&get_pending_directory(&app).join(format_file_name(&id)), stored_json.as_bytes())
            .unwrap();
        assert_eq!(read_next_delivery(&app).unwrap().unwrap().text, "hello");
    }
}
