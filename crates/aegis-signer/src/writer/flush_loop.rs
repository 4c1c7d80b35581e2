//! The background thread, which writes the backlog and signs checkpoints.

use std::sync::Arc;
use std::time::Duration;

use aegis_common::error::{Result, catch_panic};
use aegis_common::text::format_count;
use aegis_log::Record;
use aegis_log::chain::Chain;
use aegis_log::checkpoint::Checkpoint;

use super::backlog::{BATCH_SIZE, Backlog, build_lost_record, save_lost_count};
use super::state::{LOCK_TIMEOUT, WriterState};
use crate::sign::sign_next_entry;
use crate::tail::ScanLimit;

const WARNING_SUBJECT: &str = "write";
const CHECKPOINT_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_millis(500);
const THREAD_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

impl WriterState {
    /// Writes one batch. Returns the last entry's `seq` if the backlog is then empty.
    pub(super) fn write_backlog(&self, timeout: Duration, scan_limit: ScanLimit) -> Result<Option<u64>> {
        self.with_tail(timeout, scan_limit, |tail| {
            // Only the holder of the append lock removes records, so this batch stays at the front of the queue.
            let (batch, lost_count) = {
                let backlog = self.backlog.lock();
                let batch: Vec<_> = backlog.records.iter().take(BATCH_SIZE).cloned().collect();
                let lost_count = if batch.len() == backlog.records.len() { backlog.lost_count } else { 0 };
                (batch, lost_count)
            };
            let (batch_length, mut rejected_count) = (batch.len(), 0);
            let first_seq = tail.write(&self.config, |chain, keys, output| {
                for record in batch.into_iter().chain((lost_count > 0).then(|| build_lost_record(lost_count))) {
                    rejected_count +=
                        u64::from(sign_next_entry(chain, record, keys, self.config.digest_mode, output).is_err());
                }
                Ok(())
            })?;
            let mut backlog = self.backlog.lock();
            backlog.records.drain(..batch_length);
            backlog.lost_count = backlog.lost_count - lost_count + rejected_count;
            backlog.is_dirty = true;
            Ok((backlog.is_empty() && batch_length > 0).then(|| first_seq + batch_length as u64 - 1))
        })
    }

    /// Drains the backlog, then appends all records from `build_records` or none. Returns the first `seq`.
    pub(super) fn append_records(&self, build_records: impl FnOnce(&Chain) -> Vec<Record>) -> Result<u64> {
        self.drain_backlog(LOCK_TIMEOUT)?;
        self.with_tail(LOCK_TIMEOUT, ScanLimit::Unbounded, |tail| tail.append(build_records(&tail.chain), &self.config))
    }

    /// [`Self::append_records`], followed by [`Self::flush`].
    pub(super) fn commit_records(self: &Arc<Self>, build_records: impl FnOnce(&Chain) -> Vec<Record>) -> Result<u64> {
        let seq = self.append_records(build_records)?;
        self.wake_flush_thread();
        self.flush().map(|_| seq)
    }

    pub(super) fn flush(&self) -> Result<Option<Checkpoint>> {
        self.drain_backlog(LOCK_TIMEOUT)?;
        self.write_checkpoint(LOCK_TIMEOUT)
    }

    pub(super) fn drain_backlog(&self, timeout: Duration) -> Result<()> {
        while !self.backlog.lock().is_empty() {
            self.write_backlog(timeout, ScanLimit::Unbounded)?;
        }
        Ok(())
    }

    /// Passes the error in `result` to `warn`, unless it equals the previous error.
    pub(super) fn report_error<T>(&self, result: Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error.to_string(),
        };
        let new_error = self.backlog.lock().warnings.update_warning(WARNING_SUBJECT, Some(error));
        if let Some(error) = new_error {
            (self.warn)(format!("{error}. Tool calls continue, and their entries wait in memory"));
        }
        None
    }

    /// Starts or signals the background thread, which writes the backlog and signs a checkpoint.
    pub(super) fn wake_flush_thread(self: &Arc<Self>) {
        let mut backlog = self.backlog.lock();
        backlog.is_dirty = true;
        if backlog.has_thread {
            self.work_condvar.notify_one();
        } else {
            let state = Arc::clone(self);
            // If the thread cannot be spawned, the next append retries.
            backlog.has_thread =
                std::thread::Builder::new().name("aegis-log".into()).spawn(move || state.run_flush_loop()).is_ok();
        }
    }

    fn run_flush_loop(&self) {
        while self.wait_for_work() {
            let result = catch_panic(|| {
                self.drain_backlog(Duration::from_secs(1))?;
                std::thread::sleep(CHECKPOINT_DELAY);
                self.write_checkpoint_if_due(Duration::from_secs(1))
            });
            if self.report_error(result).is_none() {
                std::thread::sleep(RETRY_DELAY);
            } else if self.clear_warning() {
                (self.warn)("the log is being written again".into());
            }
        }
    }

    /// Clears the warning and returns true if an error was reported and the backlog is now empty.
    fn clear_warning(&self) -> bool {
        let mut backlog = self.backlog.lock();
        backlog.is_empty() && backlog.warnings.clear_warning(WARNING_SUBJECT)
    }

    fn wait_for_work(&self) -> bool {
        let is_idle = |backlog: &mut Backlog| backlog.is_empty() && !backlog.is_dirty && !backlog.is_checkpoint_pending;
        let mut backlog = self.backlog.lock();
        self.work_condvar.wait_while_for(&mut backlog, is_idle, THREAD_IDLE_TIMEOUT);
        backlog.has_thread = !is_idle(&mut backlog);
        backlog.has_thread
    }

    fn write_checkpoint_if_due(&self, timeout: Duration) -> Result<()> {
        let is_due = {
            let mut backlog = self.backlog.lock();
            backlog.is_checkpoint_pending |= std::mem::take(&mut backlog.is_dirty);
            backlog.is_checkpoint_pending
        };
        if is_due {
            self.write_checkpoint(timeout)?;
            self.backlog.lock().is_checkpoint_pending = false;
        }
        Ok(())
    }

    /// The final flush of this process. Returns a message if it fails.
    pub(super) fn flush_at_exit(&self, timeout: Duration) -> Option<String> {
        let error =
            catch_panic(|| self.drain_backlog(timeout).and_then(|()| self.write_checkpoint_if_due(timeout))).err()?;
        let backlog = self.backlog.lock();
        let lost_count = backlog.records.len() as u64 + backlog.lost_count;
        if lost_count == 0 {
            return Some(format!("{error}. The newest entries are written, and not yet under a checkpoint"));
        }
        let is_saved = save_lost_count(lost_count, &self.config).is_ok();
        let suffix = if is_saved { "; the next entry in the log will count them" } else { "" };
        Some(format!("{error}. {} lost{suffix}", format_count(lost_count, "entry is", "entries are")))
    }
}
