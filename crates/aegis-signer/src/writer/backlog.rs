//! Records that are queued while the disk is full or read-only, or the log is locked.

use std::collections::VecDeque;

use aegis_common::error::{IoContext, Result};
use aegis_common::fs;
use aegis_common::problem::ActiveWarnings;
use aegis_log::{EntryKind, Record, field};

use crate::config::WriterConfig;
use crate::tail::Tail;

/// About 20 MB of memory. Later entries are only counted.
const MAX_BACKLOG_ENTRIES: usize = 10_000;
/// The most entries that are written for one acquisition of the lock.
pub const BATCH_SIZE: usize = 32;

#[derive(Default)]
pub struct Backlog {
    pub records: VecDeque<Record>,
    pub lost_count: u64,
    /// Whether something was appended since the last checkpoint began.
    pub is_dirty: bool,
    /// Whether a checkpoint that began has not been saved yet.
    pub is_checkpoint_pending: bool,
    pub has_thread: bool,
    pub warnings: ActiveWarnings,
}

impl Backlog {
    /// Returns the number of queued records.
    pub fn push(&mut self, record: Record) -> usize {
        if self.records.len() < MAX_BACKLOG_ENTRIES {
            self.records.push_back(record)
        } else {
            self.lost_count += 1
        }
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.lost_count == 0
    }
}

/// Adds `count` to the length of the lock file, which can be changed even on a full disk.
pub fn save_lost_count(count: u64, config: &WriterConfig) -> std::io::Result<()> {
    let file = fs::create_private_open_options()
        .create(true)
        .write(true)
        .truncate(false)
        .open(config.path.get_append_lock_path())?;
    file.set_len(file.metadata()?.len() + count)
}

/// Appends a `lost` entry for the count that an earlier process saved.
pub fn record_saved_lost_count(tail: &mut Tail, config: &WriterConfig) -> Result<()> {
    let path = config.path.get_append_lock_path();
    let count = path.metadata().with_io_context("read", &path)?.len();
    if count > 0 {
        tail.append([build_lost_record(count)], config)?;
        std::fs::File::create(&path).with_io_context("truncate", &path)?;
    }
    Ok(())
}

pub fn build_lost_record(count: u64) -> Record {
    Record::new(EntryKind::Lost).with_integer(field::COUNT, count)
}
