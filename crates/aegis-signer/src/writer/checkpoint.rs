//! Signs checkpoints.

use std::time::Duration;

use aegis_common::error::{IoContext, Result};
use aegis_common::fs;
use aegis_common::fs::LockFile;
use aegis_log::Reader;
use aegis_log::checkpoint::Checkpoint;

use super::state::WriterState;
use crate::sign::sign_checkpoint;
use crate::tail::{ScanLimit, compare_with_checkpoint};

impl WriterState {
    /// Syncs the log, then saves a checkpoint over it if that extends the last one. Appends continue during the sync.
    pub(super) fn write_checkpoint(&self, timeout: Duration) -> Result<Option<Checkpoint>> {
        let path = &self.config.path;
        let lock = LockFile::open(&path.get_checkpoint_lock_path())?;
        let _guard = lock.lock(timeout)?;
        let (file, checkpoint) = self.with_tail(timeout, ScanLimit::Unbounded, |tail| {
            if tail.chain.break_seq.is_none()
                && let Some(damage) = compare_with_checkpoint(&tail.chain, &Reader::open(path)?)?
            {
                tail.record_break(damage, &self.config, &*self.warn)?;
            }
            let sign = || sign_checkpoint(&tail.chain, &tail.keys.private_key);
            Ok((tail.clone_file(path)?, tail.chain.break_seq.is_none().then(sign)))
        })?;
        if checkpoint.is_some() && checkpoint == Checkpoint::read(&path.get_checkpoint_path()).ok() {
            return Ok(checkpoint);
        }
        file.sync_data().with_io_context("sync", path.active_path())?;
        if let Some(checkpoint) = &checkpoint {
            fs::write_file_atomic_locked(&path.get_checkpoint_path(), checkpoint.to_string().as_bytes())?;
        }
        Ok(checkpoint)
    }
}
