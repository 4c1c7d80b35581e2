//! The end of the log. Every method requires the append lock.

mod damage;
mod open;

use std::fs::{File, Metadata};
use std::io::Write;

use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_log::chain::Chain;
use aegis_log::tail::{TailState, apply_entries};
use aegis_log::{LogPath, Reader, Record};
pub use damage::compare_with_checkpoint;
pub use open::ScanLimit;

use crate::config::WriterConfig;
use crate::keys::Keys;
use crate::sign::sign_next_entry;

/// The most bytes that a hook reads before it defers its entry to the background thread.
const BOUNDED_READ_BYTES: u64 = 256 << 10;

pub struct Tail {
    pub chain: Chain,
    pub keys: Keys,
    active_file: ActiveFile,
}

struct ActiveFile {
    file: File,
    /// Distinguishes this file from another that was later created at its path.
    metadata: Metadata,
    length: u64,
}

impl Tail {
    /// Applies the entries that other writers have appended. Returns false if the log must be reopened.
    pub fn apply_new_entries(&mut self, config: &WriterConfig) -> Result<bool> {
        let path = config.path.active_path();
        let Some(metadata) = path.metadata().with_io_context("read", path).ignore_not_found()? else {
            return Ok(false);
        };
        let added_bytes = metadata
            .len()
            .checked_sub(self.active_file.length)
            .filter(|_| fs::is_same_file(&metadata, &self.active_file.metadata));
        match added_bytes {
            Some(0) => Ok(true),
            Some(1..=BOUNDED_READ_BYTES) => {
                let (reader, mut chain) = (Reader::open(&config.path)?, self.chain.clone());
                let start =
                    reader.files().last().map_or(0, |active_file| active_file.range.start) + self.active_file.length;
                let state = apply_entries(&mut chain, &reader, start, None)?;
                let is_applied = matches!(state, TailState::Clean) && chain.key == self.chain.key;
                if is_applied {
                    (self.chain, self.active_file.length) = (chain, metadata.len());
                }
                Ok(is_applied)
            }
            _ => Ok(false),
        }
    }

    /// Appends all of `records` or none, and returns the first `seq`.
    pub fn append(&mut self, records: impl IntoIterator<Item = Record>, config: &WriterConfig) -> Result<u64> {
        self.write(config, |chain, keys, output| {
            records
                .into_iter()
                .try_for_each(|record| sign_next_entry(chain, record, keys, config.digest_mode, output).map(drop))
        })
    }

    /// Appends the lines that `sign` makes with a copy of the chain, which is kept only if they are written.
    pub fn write(
        &mut self,
        config: &WriterConfig,
        sign: impl FnOnce(&mut Chain, &Keys, &mut Vec<u8>) -> Result<()>,
    ) -> Result<u64> {
        if self.active_file.length >= config.segment_bytes {
            self.roll_over_segment(&config.path)?;
        }
        let (first_seq, mut chain, mut lines) = (self.chain.next_seq, self.chain.clone(), Vec::new());
        if self.active_file.length == 0 {
            chain.request_mark();
        }
        sign(&mut chain, &self.keys, &mut lines)?;
        self.active_file.append(&lines).with_io_context("append to", config.path.active_path())?;
        self.chain = chain;
        Ok(first_seq)
    }

    /// Another handle on the active file, to sync it without holding the lock.
    pub fn clone_file(&self, path: &LogPath) -> Result<File> {
        self.active_file.file.try_clone().with_io_context("open", path.active_path())
    }

    fn roll_over_segment(&mut self, path: &LogPath) -> Result<()> {
        // Only in a broken log can a segment named after the current size already exist.
        let number = path.list_segments()?.last().map_or(0, |(last_number, _)| last_number + 1).max(self.chain.size());
        self.active_file.file.sync_data().with_io_context("sync", path.active_path())?;
        std::fs::rename(path.active_path(), path.get_segment_path(number))
            .with_io_context("roll", path.active_path())?;
        self.active_file = ActiveFile::open(path)?;
        fs::sync_directory(fs::get_parent(path.active_path()))
    }
}

impl ActiveFile {
    fn open(path: &LogPath) -> Result<Self> {
        let path = path.active_path();
        let file =
            fs::create_private_open_options().create(true).append(true).open(path).with_io_context("open", path)?;
        let metadata = file.metadata().with_io_context("open", path)?;
        Ok(Self { file, length: metadata.len(), metadata })
    }

    fn append(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        // A full disk accepts part of a write. If truncation fails, the next `Tail::open` repairs the torn line.
        self.file.write_all(bytes).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}
