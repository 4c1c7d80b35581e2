//! Finds the end of the log, repairs a torn write, and records tampering, so that appending can continue.

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_log::chain::Chain;
use aegis_log::damage::BreakReason;
use aegis_log::tail::{TailState, apply_entries};
use aegis_log::verify::verify_chain;
use aegis_log::{EntryKind, Position, Reader, Record, field};

use super::damage::compare_with_root;
use super::{ActiveFile, BOUNDED_READ_BYTES, Tail, compare_with_checkpoint};
use crate::archive;
use crate::config::WriterConfig;
use crate::keys::Keys;
use crate::sign::sign_checkpoint;

#[derive(Clone, Copy, PartialEq)]
pub enum ScanLimit {
    /// For the event loop: returns `Error::Busy` if the last `BOUNDED_READ_BYTES` contain no mark.
    Bounded,
    Unbounded,
}

impl Tail {
    /// `cached_chain` is the last state that this process had. `warn` receives warnings for the owner.
    pub fn open(
        config: &WriterConfig,
        scan_limit: ScanLimit,
        cached_chain: Option<&Chain>,
        warn: &dyn Fn(String),
    ) -> Result<Self> {
        if fs::path_exists(&config.path.get_next_chain_path())? {
            archive::resume_archive(
                config,
                [&config.keys.open()?.private_key].into_iter().chain(&config.keys.read_successor_key()?),
            )?;
        }
        let (mut keys, successor) = (config.keys.open()?, config.keys.read_successor_key()?);

        let reader = Reader::open(&config.path)?;
        let scan_start =
            if scan_limit == ScanLimit::Bounded { reader.end_position().saturating_sub(BOUNDED_READ_BYTES) } else { 0 };
        let mut mark = reader.find_last_mark(scan_start..reader.end_position(), Some(keys.private_key.public_key()))?;
        if mark.is_none() {
            if scan_start > 0 {
                return Err(Error::Busy(config.path.active_path().into()));
            }
            if !fs::path_exists(&config.path.get_checkpoint_path())? && !checkpoint_existing_log(&reader, &keys)? {
                let empty_chain = Chain::new(0, keys.private_key.public_key());
                let directory =
                    archive::begin_archive(config, &reader, &empty_chain, &keys, archive::ArchiveReason::Unverifiable)?;
                warn(format!("the existing log does not verify with this key; it is kept in {}", directory.display()));
                return Self::open(config, scan_limit, None, warn);
            }
            mark = reader.find_last_mark(0..reader.end_position(), None)?;
        }
        let (mut chain, mark_position) = match mark {
            Some(mark) => (mark.chain, Some(mark.position)),
            None => (read_initial_chain(&reader, &keys)?, None),
        };
        let state = apply_entries(&mut chain, &reader, mark_position.unwrap_or(0), mark_position)?;
        if let Some(successor) = successor.filter(|successor| successor.public_key() == chain.key) {
            config.keys.promote_successor_key(&successor)?;
            keys.private_key = successor;
        }

        let break_reason = detect_break_reason(&mut chain, &state, &keys, &reader, cached_chain)?;
        let mut tail = Self { chain, keys, active_file: ActiveFile::open(&config.path)? };
        let recovery = tail.repair_torn_write(&state, &reader)?;
        if let Some(break_reason) = break_reason {
            tail.record_break(break_reason, config, warn)?;
        }
        if let Some(recovery) = recovery {
            tail.append([recovery], config)?;
            warn("the log's last line was unfinished, as after a crash; a recovery entry records that".into());
        }
        Ok(tail)
    }

    /// From here on no checkpoint is signed, and verification fails until the owner archives the chain.
    pub fn record_break(
        &mut self,
        break_reason: BreakReason,
        config: &WriterConfig,
        warn: &dyn Fn(String),
    ) -> Result<()> {
        self.chain.request_mark();
        if self.chain.break_seq.is_none() {
            self.append([Record::new(EntryKind::Break).with_text(field::REASON, break_reason.name())], config)?;
            let name = break_reason.name();
            warn(format!("the log is broken ({name}); recording continues. Run `aegis verify`, then `aegis archive`"));
        }
        Ok(())
    }

    /// Makes the active file end in a newline. Returns the `recovery` record if a write was torn.
    fn repair_torn_write(&mut self, state: &TailState, reader: &Reader) -> Result<Option<Record>> {
        let (path, fragment_path) = (&reader.path, reader.path.get_fragment_path(self.chain.next_seq));
        let last_line_start = reader.find_line_start(reader.end_position())?;
        match state {
            TailState::Fragment(position) => self.move_fragment(*position, reader)?,
            // The line stays, because it may have been checkpointed.
            TailState::NoNewline => save_fragment(last_line_start, reader, &fragment_path)?,
            TailState::Clean | TailState::Corrupt => {}
        }
        if last_line_start < reader.end_position()
            && self.active_file.length > 0
            && !matches!(state, TailState::Fragment(_))
        {
            self.active_file.append(b"\n").with_io_context("append to", path.active_path())?;
        }
        // The file is read again, because it may also be from an interrupted recovery.
        let fragment = std::fs::read(&fragment_path).with_io_context("read", &fragment_path).ignore_not_found()?;
        Ok(fragment.map(|bytes| {
            Record::new(EntryKind::Recovery)
                .with_text("fragment", fragment_path.file_name().unwrap_or_default().to_string_lossy())
                .with_text("fragment_hash", Digest::hash(&bytes))
                .with_integer(field::COUNT, bytes.len())
        }))
    }

    fn move_fragment(&mut self, position: Position, reader: &Reader) -> Result<()> {
        save_fragment(position, reader, &reader.path.get_fragment_path(self.chain.next_seq))?;
        let Some(log_file) = reader.find_file_at(position) else { return Ok(()) };
        let file = std::fs::OpenOptions::new().write(true).open(&log_file.path);
        file.and_then(|file| file.set_len(position - log_file.range.start))
            .with_io_context("shorten", &log_file.path)?;
        self.active_file = ActiveFile::open(&reader.path)?;
        Ok(())
    }
}

/// Appends the log's bytes from `position` on to the file at `fragment_path`.
fn save_fragment(position: Position, reader: &Reader, fragment_path: &std::path::Path) -> Result<()> {
    let (mut saved_bytes, mut fragment) = (
        std::fs::read(fragment_path).with_io_context("read", fragment_path).ignore_not_found()?.unwrap_or_default(),
        vec![],
    );
    reader.read(position, (reader.end_position() - position) as usize, &mut fragment)?;
    if saved_bytes.ends_with(&fragment) {
        return Ok(());
    }
    saved_bytes.extend(fragment);
    fs::write_file_atomic(fragment_path, &saved_bytes)
}

/// Checkpoints a log that is empty, or that another writer made with this key. False if it is neither.
///
/// The checkpoint comes before the first entry, so that a log without one is never the result of a crash.
fn checkpoint_existing_log(reader: &Reader, keys: &Keys) -> Result<bool> {
    let verdict = verify_chain(reader, keys.private_key.public_key())?;
    let is_empty = reader.read_lines(0).next_line()?.is_none();
    let is_accepted = is_empty || (verdict.ok && verdict.entries > 0);
    if is_accepted {
        let checkpoint = sign_checkpoint(&verdict.chain, &keys.private_key);
        fs::write_new_file(&reader.path.get_checkpoint_path(), checkpoint.to_string().as_bytes())?;
    }
    Ok(is_accepted)
}

fn read_initial_chain(reader: &Reader, keys: &Keys) -> Result<Chain> {
    let key = keys.private_key.public_key();
    let initial_chain = reader.read_entry_at(0)?.and_then(|entry| Chain::from_first_entry(&entry, key));
    Ok(initial_chain.unwrap_or_else(|| Chain::new(0, key)))
}

/// Detects tampering, and updates `chain` so that `keys` can continue it.
fn detect_break_reason(
    chain: &mut Chain,
    state: &TailState,
    keys: &Keys,
    reader: &Reader,
    cached_chain: Option<&Chain>,
) -> Result<Option<BreakReason>> {
    let mut break_reason = None;
    if chain.key != keys.private_key.public_key() {
        // Whoever swapped the key may have written the anchors too.
        chain.anchors.clear();
        chain.key = keys.private_key.public_key();
        break_reason = Some(BreakReason::KeyChanged);
    } else if matches!(state, TailState::Corrupt) {
        break_reason = Some(BreakReason::CorruptEntries);
    } else if chain.break_seq.is_none() {
        break_reason = compare_with_checkpoint(chain, reader)?;
    }
    if let Some(cached_chain) = cached_chain.filter(|cached_chain| cached_chain.origin() == chain.origin()) {
        if break_reason.is_none() && chain.break_seq.is_none() && reader.read_first_index()? <= cached_chain.size() {
            break_reason = compare_with_root(chain, reader, cached_chain.size(), cached_chain.tree.root())?;
        }
        if break_reason.is_some() && cached_chain.next_seq >= chain.next_seq {
            chain.anchors = cached_chain.anchors.clone();
        }
    }
    Ok(break_reason)
}
