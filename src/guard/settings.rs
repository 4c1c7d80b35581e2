//! The `guard` settings.

use aegis_common::error::Result;
use serde::Deserialize;

use crate::app::App;

/// The `guard` settings.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct GuardSettings {
    pub enabled: bool,
    pub auto_restore: bool,
    pub self_approve: bool,
}

impl Default for GuardSettings {
    fn default() -> Self {
        Self { enabled: true, auto_restore: false, self_approve: false }
    }
}

impl GuardSettings {
    pub fn load(app: &App) -> Result<Self> {
        Ok(app.settings.get("guard")?.unwrap_or_default())
    }
}
