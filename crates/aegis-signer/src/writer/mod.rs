//! Appends to a log that other threads, addons and processes append to as well.

mod backlog;
mod checkpoint;
mod decide;
mod flush_loop;
mod state;

use std::sync::{Arc, Weak};
use std::time::Duration;

use aegis_common::error::{Error, Result};
use aegis_log::checkpoint::Checkpoint;
use aegis_log::event::{Decision, Event, Observation};
pub use decide::DecisionResult;
use parking_lot::Mutex;
use state::{LOCK_TIMEOUT, WriterState};

use crate::config::{WarningHandler, WriterConfig};
use crate::tail::ScanLimit;

/// How long a hook waits for the lock before it defers its entry to the background thread.
const HOOK_LOCK_TIMEOUT: Duration = Duration::from_millis(50);

static WRITERS: Mutex<Vec<Weak<WriterState>>> = Mutex::new(Vec::new());

/// Construction accesses no file. Within a second of each append, a thread syncs the log and signs a checkpoint.
pub struct Writer(Arc<WriterState>);

impl Writer {
    pub fn new(config: WriterConfig, warn: WarningHandler) -> Self {
        let (append_state, backlog, work_condvar) = Default::default();
        let state = Arc::new(WriterState { config, warn, append_state, backlog, work_condvar });
        let mut writers = WRITERS.lock();
        writers.retain(|writer| writer.strong_count() > 0);
        writers.push(Arc::downgrade(&state));
        Self(state)
    }

    /// For hooks: never fails, and blocks only briefly. Returns the entry's `seq` if it was written. Otherwise it is
    /// queued and written as soon as possible, or counted in a `lost` entry.
    pub fn submit_event(&self, event: Event) -> Option<u64> {
        let queued_count = self.0.backlog.lock().push(event.into_record());
        let timeout = if queued_count == 1 { HOOK_LOCK_TIMEOUT } else { Duration::ZERO };
        let result = (queued_count <= backlog::BATCH_SIZE).then(|| self.0.write_backlog(timeout, ScanLimit::Bounded));
        // `Error::Busy` is reported only by the background thread, which has a longer timeout.
        let result = result.filter(|result| !matches!(result, Err(Error::Busy(_))));
        let seq = result.and_then(|result| self.0.report_error(result)).flatten();
        self.0.wake_flush_thread();
        seq
    }

    /// Appends `event` to the file, or fails. Returns the entry's `seq`.
    pub fn record(&self, event: Event) -> Result<u64> {
        let seq = self.0.append_records(|_| vec![event.into_record()])?;
        self.0.wake_flush_thread();
        Ok(seq)
    }

    /// Appends all of `observation` or none of it. Its entries are synced and checkpointed when this returns.
    pub fn record_observation(&self, observation: Observation) -> Result<()> {
        self.0.commit_records(|_| observation.into_records()).map(drop)
    }

    /// Applies `decision`. Its entries are synced and checkpointed when this returns.
    pub fn apply_decision(&self, decision: Decision) -> Result<DecisionResult> {
        self.0.apply_decision(decision)
    }

    /// Writes the backlog, syncs, and returns the checkpoint. A broken log has none.
    pub fn flush(&self) -> Result<Option<Checkpoint>> {
        self.0.flush()
    }

    /// For process exit: every writer writes its backlog and signs a checkpoint. Returns the error messages, because
    /// warnings can no longer be delivered.
    pub fn flush_writers_at_exit() -> Vec<String> {
        let writers: Vec<_> = WRITERS.lock().iter().filter_map(Weak::upgrade).collect();
        writers.iter().filter_map(|writer| writer.flush_at_exit(LOCK_TIMEOUT)).collect()
    }
}
