//! The state that a writer shares with its background thread, and the append lock.

use std::time::Duration;

use aegis_common::error::{Error, Result, catch_panic};
use aegis_common::fs::LockFile;
use parking_lot::{Condvar, Mutex};

use super::backlog::{self, Backlog};
use crate::config::{WarningHandler, WriterConfig};
use crate::tail::{ScanLimit, Tail};

pub const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct WriterState {
    pub config: WriterConfig,
    pub warn: WarningHandler,
    pub append_state: Mutex<AppendState>,
    pub backlog: Mutex<Backlog>,
    /// Wakes the background thread.
    pub work_condvar: Condvar,
}

#[derive(Default)]
pub struct AppendState {
    lock: Option<LockFile>,
    tail: Option<Tail>,
    has_opened: bool,
}

impl WriterState {
    /// Runs `operation` under the append lock, on an up-to-date tail.
    pub fn with_tail<T>(
        &self,
        timeout: Duration,
        scan_limit: ScanLimit,
        operation: impl FnOnce(&mut Tail) -> Result<T>,
    ) -> Result<T> {
        let get_lock_path = || self.config.path.get_append_lock_path();
        let mut append_state = self.append_state.try_lock_for(timeout).ok_or_else(|| Error::Busy(get_lock_path()))?;
        let AppendState { lock, tail, has_opened } = &mut *append_state;
        if let (Some(lock), Some(tail)) = (lock.as_ref(), tail.as_mut()) {
            let _guard = lock.lock(timeout)?;
            if catch_panic(|| tail.apply_new_entries(&self.config))? {
                return catch_panic(|| operation(tail));
            }
        }
        // The lock file is reopened too, because its directory may have been replaced.
        let _guard = lock.insert(LockFile::open(&get_lock_path())?).lock(timeout)?;
        let cached_chain = tail.as_ref().map(|tail| &tail.chain);
        let mut new_tail = catch_panic(|| Tail::open(&self.config, scan_limit, cached_chain, &*self.warn))?;
        backlog::record_saved_lost_count(&mut new_tail, &self.config)?;
        let tail = tail.insert(new_tail);
        if !std::mem::replace(has_opened, true) {
            self.config.keys.find_problems().iter().for_each(|problem| (self.warn)(problem.to_string()));
        }
        catch_panic(|| operation(tail))
    }
}
