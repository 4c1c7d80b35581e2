//! The text of `aegis skills notify`.

use aegis_common::error::{Error, NotFoundAsNone, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::alert_messages::{CommandSyntax, format_sections};
use super::ledger::Ledger;
use super::paths::{AuditPaths, DEFAULT_TEMPLATE};
use crate::app::App;

const MAX_TEMPLATE_BYTES: u64 = 64 << 10;

/// The owner's `notify.txt`.
pub struct Template(String);

impl Template {
    pub fn load(app: &App) -> Result<Self> {
        let path = AuditPaths::new(app).get_template_path();
        let text = aegis_common::fs::read_text(&path, MAX_TEMPLATE_BYTES)
            .ignore_not_found()?
            .unwrap_or_else(|| DEFAULT_TEMPLATE.into());
        if !text.to_ascii_lowercase().contains("{sections}") {
            let remedy = "add it, or delete the file to use the default";
            return Err(Error::Invalid(format!(
                "{} lacks {{sections}}, so it would list no change; {remedy}",
                path.display()
            )));
        }
        Ok(Self(text.replace("\r\n", "\n")))
    }

    /// Renders the unreported changes. The result is empty if every changed skill is approved.
    pub fn render_notification(&self, app: &App, ledger: &Ledger) -> String {
        let (paths, time_zone) = (AuditPaths::new(app), TimeZone::system());
        let changes: Vec<_> = ledger.unreported.changes.iter().filter(|(key, _)| ledger.is_undecided(key)).collect();
        if changes.is_empty() {
            return String::new();
        }
        let now = Timestamp::now().to_zoned_datetime(time_zone.clone());
        let workspace = ledger.roots.workspaces.get("").map_or(&app.settings.state_dir, |workspace| &workspace.path);
        let get_value = |name: &str| {
            Some(match name.to_ascii_lowercase().as_str() {
                "sections" => format_sections(ledger, &changes, CommandSyntax::Terminal),
                "skills_dir" => workspace.join("skills").display().to_string(),
                "timestamp" => now.strftime("%Y-%m-%d %H:%M:%S").to_string(),
                "timezone" => time_zone.iana_name().map_or_else(|| now.strftime("UTC%:z").to_string(), String::from),
                "logs_path" => paths.get_records_path().display().to_string(),
                "snapshots_dir" => paths.get_snapshots_directory().display().to_string(),
                _ => return None,
            })
        };
        let mut segments = self.0.split('{');
        let prefix = segments.next().unwrap_or_default().to_owned();
        let expand_placeholder =
            |segment: &str| segment.split_once('}').and_then(|(name, rest)| Some(get_value(name)? + rest));
        segments
            .fold(prefix, |text, segment| text + &expand_placeholder(segment).unwrap_or_else(|| format!("{{{segment}")))
    }
}
