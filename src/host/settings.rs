//! The state directory and the owner's settings, resolved identically for the plugin, the library and `aegis`.

use std::env;
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, IoContext, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::config;

pub const PLUGIN_ID: &str = "aegis-signer";
pub const PLUGIN_MANIFEST: &str = "openclaw.plugin.json";

/// Values that take precedence over the environment and `openclaw.json`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overrides {
    pub state_dir: Option<String>,
    /// The host's configuration, if the host passes it. Otherwise it is read from disk.
    pub host: Option<Value>,
    /// Plugin settings, which replace those of the same name in the host's configuration.
    #[serde(flatten)]
    pub plugin: Map<String, Value>,
}

#[derive(Clone)]
pub struct Settings {
    pub state_dir: PathBuf,
    /// The whole of `openclaw.json`, or null when there is none.
    pub host: Value,
    plugin: Map<String, Value>,
}

impl Settings {
    pub fn load(overrides: Overrides) -> Result<Self> {
        let read_variable =
            |variable| env::var(variable).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let config_path = read_variable("OPENCLAW_CONFIG_PATH").filter(|_| overrides.state_dir.is_none());
        let state_dir = match overrides.state_dir.or_else(|| read_variable("OPENCLAW_STATE_DIR")) {
            Some(directory) => expand_home(directory)?,
            None => expand_home(read_variable("OPENCLAW_HOME").unwrap_or_else(|| "~".into()))?.join(".openclaw"),
        };
        let state_dir = std::path::absolute(&state_dir).with_io_context("resolve", &state_dir)?;
        let host = match (overrides.host, config_path) {
            (Some(host), _) => host,
            (None, Some(path)) => config::read(&expand_home(path)?)?,
            (None, None) => config::read(&state_dir.join("openclaw.json"))?,
        };
        let mut plugin = host["plugins"]["entries"][PLUGIN_ID]["config"].as_object().cloned().unwrap_or_default();
        plugin.extend(overrides.plugin);
        Ok(Self { state_dir, host, plugin })
    }

    /// Returns one plugin setting, or a group of them such as `guard`. `None` when the owner did not set it.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Option::deserialize(self.plugin.get(name).unwrap_or(&Value::Null)).map_err(|error| {
            Error::Invalid(format!("setting {name}: {error}; correct it in plugins.entries.{PLUGIN_ID}.config"))
        })
    }

    /// Returns the path in the setting `name`, or else `default` in the state directory.
    pub fn get_path(&self, name: &str, default: &str) -> Result<PathBuf> {
        let path = self.resolve_path(&self.get::<String>(name)?.unwrap_or_default())?;
        Ok(path.unwrap_or_else(|| self.state_dir.join(default)))
    }

    /// `None` for a blank path. A relative path is resolved against `state_dir`, so every process gets the same one.
    pub fn resolve_path(&self, input: &str) -> Result<Option<PathBuf>> {
        let path = Some(input.trim()).filter(|path| !path.is_empty());
        Ok(path.map(expand_home).transpose()?.map(|path| self.state_dir.join(path)))
    }
}

/// Replaces a leading `~` with the home directory.
pub fn expand_home(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    let Ok(suffix) = path.strip_prefix("~") else { return Ok(path.into()) };
    let home = env::home_dir().ok_or_else(|| Error::Invalid(format!("cannot expand {}: set HOME", path.display())))?;
    Ok(if suffix.as_os_str().is_empty() { home } else { home.join(suffix) })
}
