//! The `skills` settings.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_detect::{Level, Rules};
use serde::Deserialize;

use crate::app::App;

const MAX_RULE_FILE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct SkillSettings {
    pub enabled: bool,
    block_on: String,
    rules: String,
    /// The resolved path of `rules`.
    #[serde(skip)]
    rule_file: Option<PathBuf>,
}

impl Default for SkillSettings {
    fn default() -> Self {
        Self { enabled: true, block_on: Level::High.to_string(), rules: String::new(), rule_file: None }
    }
}

impl SkillSettings {
    pub fn load(app: &App) -> Result<Self> {
        let settings: Self = app.settings.get("skills")?.unwrap_or_default();
        Ok(Self { rule_file: app.settings.resolve_path(&settings.rules)?, ..settings })
    }

    /// The defaults if there is no `app`.
    pub fn load_or_default(app: Option<&App>) -> Result<Self> {
        app.map_or_else(|| Ok(Self::default()), Self::load)
    }

    /// `None` when nothing is to be blocked.
    pub fn parse_block_level(&self) -> Result<Option<Level>> {
        let level = (!self.block_on.trim().eq_ignore_ascii_case("never")).then(|| self.block_on.parse());
        level.transpose().map_err(|remedy| Error::Invalid(format!("setting skills.blockOn: {remedy}, or never")))
    }

    /// Loads the rules from `override_path`, or else from the configured file, or else the bundled rules.
    pub fn load_rules(&self, override_path: Option<&Path>) -> Result<Rules> {
        let Some(path) = override_path.or(self.rule_file.as_deref()) else { return Rules::from_bundled() };
        Rules::from_toml(&fs::read_text(path, MAX_RULE_FILE_BYTES)?).map_err(|error| {
            let remedy = "correct it, or start again from the output of `aegis skills rules`";
            Error::Invalid(format!("the rule file {} is broken: {}; {remedy}", path.display(), error.trim_end()))
        })
    }

    /// Returns a digest that changes whenever the same files could be rated differently.
    pub fn hash_rules(&self) -> Result<Digest> {
        let custom_rules = self.rule_file.as_ref().map(|file| fs::read_file(file, MAX_RULE_FILE_BYTES)).transpose()?;
        let text = custom_rules.as_deref().unwrap_or(Rules::BUNDLED_TOML.as_bytes());
        Ok(Digest::hash_parts(&[env!("CARGO_PKG_VERSION").as_bytes(), b"\0", text]))
    }
}
