//! The settings and the file paths of one state directory.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_log::anchors::AnchorReader;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::keys::PublicKey;
use aegis_log::replay_key::ReplayKey;
use aegis_log::{LogPath, Reader, field};
use aegis_signer::witness::Witness;
use aegis_signer::{KeyFiles, PrivateKey, WarningHandler, Writer};

use crate::host::settings::{Overrides, Settings, expand_home};

pub(super) const DEFAULT_LOG_PATH: &str = "audit-log.jsonl";
const DEFAULT_PRIVATE_KEY_PATH: &str = "aegis/private.key";
pub(super) const DEFAULT_PUBLIC_KEY_PATH: &str = "aegis/public.key";

/// One state directory and its settings. Constructing it writes nothing.
pub struct App {
    pub settings: Settings,
    pub log_path: LogPath,
    pub keys: KeyFiles,
    /// Writes a warning to the host's log or to standard error.
    pub warn: WarningHandler,
    pub(super) writer: OnceLock<Writer>,
    /// False when `log_path` differs from the `auditLogPath` setting.
    pub is_configured_log: bool,
    pub(super) anchor_reader: AnchorReader,
}

/// Paths from the caller, which override the configured ones for reading.
#[derive(Default)]
pub struct PathOverrides {
    pub log: Option<PathBuf>,
    pub public_key: Option<PathBuf>,
    pub replay_key: Option<PathBuf>,
}

impl App {
    pub fn new(overrides: Overrides, warn: WarningHandler) -> Result<Self> {
        Self::from_settings(Settings::load(overrides)?, warn)
    }

    #[cfg(test)]
    pub fn for_test(state_directory: &Path) -> Self {
        let overrides = serde_json::from_value(serde_json::json!({ "stateDir": state_directory })).unwrap();
        Self::new(overrides, std::sync::Arc::new(drop)).unwrap()
    }

    fn from_settings(settings: Settings, warn: WarningHandler) -> Result<Self> {
        let log_path = LogPath(settings.get_path("auditLogPath", DEFAULT_LOG_PATH)?);
        let keys = resolve_key_files(&settings, &log_path)?;
        let (writer, anchor_reader) = Default::default();
        Ok(Self { settings, log_path, keys, warn, writer, is_configured_log: true, anchor_reader })
    }

    /// The same settings, for reading other files.
    pub fn with_paths(&self, paths: PathOverrides) -> Result<Self> {
        let mut app = Self::from_settings(self.settings.clone(), self.warn.clone())?;
        if let Some(log) = paths.log.map(expand_home).transpose()? {
            let canonicalize_path = |path: &Path| {
                (fs::canonicalize_existing_prefix(fs::get_parent(path)), path.file_name().map(ToOwned::to_owned))
            };
            app.is_configured_log = canonicalize_path(&log) == canonicalize_path(self.log_path.active_path());
            app.log_path = LogPath(log);
        }
        app.keys.public_key = paths.public_key.map_or(Ok(app.keys.public_key), expand_home)?;
        app.keys.replay_key = paths.replay_key.map_or(Ok(app.keys.replay_key), expand_home)?;
        Ok(app)
    }

    /// Whether the log's private key is on this machine. False for a copy of a log.
    pub fn has_local_private_key(&self) -> bool {
        let adjacent_key_path = fs::get_parent(self.log_path.active_path()).join(DEFAULT_PRIVATE_KEY_PATH);
        (self.is_configured_log && self.keys.private_key.exists())
            || (self.log_path.active_path().ends_with(DEFAULT_LOG_PATH) && adjacent_key_path.exists())
    }

    /// Whether the log, its checkpoint or an unfinished archive operation exists.
    pub fn has_log(&self) -> bool {
        self.log_path.active_path().exists()
            || self.log_path.get_checkpoint_path().exists()
            || self.log_path.get_next_chain_path().exists()
    }

    pub fn require_log(&self) -> Result<()> {
        if self.has_log() { Ok(()) } else { Err(self.build_missing_log_error()) }
    }

    pub fn load_witnesses(&self) -> Result<Vec<Witness>> {
        Ok(self.settings.get("witnesses")?.filter(|_| self.is_configured_log).unwrap_or_default())
    }

    pub fn open_reader(&self) -> Result<Reader> {
        Reader::open(&self.log_path)
    }

    pub fn read_public_key(&self) -> Result<PublicKey> {
        PublicKey::read(&self.keys.public_key).ignore_not_found()?.ok_or_else(|| {
            let path = self.keys.public_key.display();
            Error::Invalid(format!("there is no public key at {path}; check the path, or run `aegis init`"))
        })
    }

    /// For a log that was archived as compromised, this is the key that was retired with it.
    pub fn read_replay_key(&self) -> Result<Option<ReplayKey>> {
        if !self.is_configured_log
            && let Some((_, entry)) =
                self.open_reader()?.find_entry_containing(0, &format!(r#""{}":""#, field::SALT))?
            && let Some(retired_key) =
                self.keys.read_retired_replay_key(&entry.get_text(field::SALT).unwrap_or_default())?
        {
            return Ok(Some(retired_key));
        }
        ReplayKey::read(&self.keys.replay_key).ignore_not_found()
    }

    /// The checkpoint file of the log, unverified.
    pub fn read_checkpoint(&self) -> Result<Option<Checkpoint>> {
        Checkpoint::read(&self.log_path.get_checkpoint_path()).ignore_not_found()
    }

    pub fn build_missing_log_error(&self) -> Error {
        let path = self.log_path.active_path();
        let state = if path.exists() { "is empty, or has no complete entry" } else { "does not exist" };
        Error::Invalid(format!("the log {} {state}; check the path, or let an agent make a tool call", path.display()))
    }
}

fn resolve_key_files(settings: &Settings, log: &LogPath) -> Result<KeyFiles> {
    let configured_path = settings.get_path("privateKeyPath", DEFAULT_PRIVATE_KEY_PATH)?;
    let default_path = settings.state_dir.join(DEFAULT_PRIVATE_KEY_PATH);
    // A mistyped path would cause a new key to be generated, which permanently breaks the chain.
    let is_path_misconfigured = !configured_path.exists() && has_signed_checkpoint(&default_path, log).unwrap_or(false);
    let (private, missing_configured_key) =
        if is_path_misconfigured { (default_path, Some(configured_path)) } else { (configured_path, None) };
    Ok(KeyFiles {
        private_key: private,
        missing_configured_key,
        public_key: settings.get_path("publicKeyPath", DEFAULT_PUBLIC_KEY_PATH)?,
        replay_key: settings.get_path("replayKeyPath", "aegis/replay.key")?,
    })
}

fn has_signed_checkpoint(private_key: &Path, log: &LogPath) -> Result<bool> {
    Ok(Checkpoint::read(&log.get_checkpoint_path())?.is_signed_by(&PrivateKey::read(private_key)?.public_key()))
}
