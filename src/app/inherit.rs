//! Copies the anchors of the log at the default path to a log that `auditLogPath` names. The plugin runs as soon as it
//! is installed, so it has baselines before the owner can change that setting.

use std::time::Duration;

use aegis_common::error::Result;
use aegis_common::fs;
use aegis_common::fs::LockFile;
use aegis_log::LogPath;
use aegis_log::chain::Chain;
use aegis_log::event::Decision;
use aegis_log::query::{Query, VerificationLevel};

use super::state::{App, DEFAULT_LOG_PATH, DEFAULT_PUBLIC_KEY_PATH, PathOverrides};

/// The anchor that holds the last hash of the log at the default path.
const INHERITED_ANCHOR: &str = "inherited";
/// The lock's holder may be verifying a large log.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

impl App {
    /// Does nothing if this log has an anchor, or if there is no other log that verifies.
    pub fn inherit_anchors(&self) -> Result<()> {
        if self.find_default_log()?.is_none() || !self.read_signed_anchors()?.is_empty() {
            return Ok(());
        }
        let lock_file = LockFile::open(&fs::append_suffix(self.log_path.active_path(), ".inherit.lock"))?;
        let _lock = lock_file.lock(LOCK_TIMEOUT)?;
        if self.read_signed_anchors()?.is_empty()
            && let Some(mut chain) = self.find_inheritable_chain()?
        {
            chain.anchors.insert(INHERITED_ANCHOR.into(), chain.last_hash);
            self.record_decision(Decision::Inherit { origin: chain.origin(), anchors: chain.anchors }, None)?;
        }
        Ok(())
    }

    pub(super) fn find_inheritable_chain(&self) -> Result<Option<Chain>> {
        let Some(default_log) = self.find_default_log()? else { return Ok(None) };
        let mut key_paths = vec![self.keys.public_key.clone(), self.settings.state_dir.join(DEFAULT_PUBLIC_KEY_PATH)];
        key_paths.dedup();
        Ok(key_paths.into_iter().find_map(|key_path| {
            let paths =
                PathOverrides { log: Some(default_log.0.clone()), public_key: Some(key_path), replay_key: None };
            let query = Query { level: VerificationLevel::Hashes, ..Query::default() };
            let verdict = self.with_paths(paths).ok()?.query(&query, ()).ok()?.verdict;
            (verdict.ok && verdict.entries > 0).then_some(verdict.chain)
        }))
    }

    /// The log at the default path, if it is not this one and has a checkpoint.
    fn find_default_log(&self) -> Result<Option<LogPath>> {
        let path = LogPath(self.settings.state_dir.join(DEFAULT_LOG_PATH));
        Ok((path.active_path() != self.log_path.active_path() && fs::path_exists(&path.get_checkpoint_path())?)
            .then_some(path))
    }
}
