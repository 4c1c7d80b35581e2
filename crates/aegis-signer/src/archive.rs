//! Moves a whole chain to an archive directory, and begins another whose first entry contains its digest.
//!
//! That entry is saved first, as `<log>.next`, which commits the operation. The next writer completes it, so a crash
//! during the move is never reported as tampering.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs;
use aegis_log::chain::Chain;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::keys::PublicKey;
use aegis_log::{Entry, EntryKind, Reader, Record, field};
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};

use crate::WriterConfig;
use crate::keys::{Keys, PrivateKey};
use crate::sign::{sign_checkpoint, sign_next_entry};

const READ_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum ArchiveReason {
    Archived,
    /// The key was stolen or exposed.
    Compromised,
    /// The log existed before this signer's first write, and does not verify.
    Unverifiable,
}

impl ArchiveReason {
    fn name(self) -> &'static str {
        ["archived", "compromised", "unverifiable"][self as usize]
    }
}

/// Requires the append lock. `keys` sign the new chain, which keeps the anchors of `old_chain`. Returns the archive
/// directory.
pub(super) fn begin_archive(
    config: &WriterConfig,
    reader: &Reader,
    old_chain: &Chain,
    keys: &Keys,
    reason: ArchiveReason,
) -> Result<PathBuf> {
    let name = format!("{}-{:04x}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), rand::random::<u16>());
    let directory = config.path.get_archive_directory().join(&name);
    fs::create_private_directory(&directory)?;
    let first_key = reader.find_first_mark(0)?.map(|mark| mark.chain.key);
    if let Some(key) = first_key.or(PublicKey::read(&config.keys.public_key).ok()) {
        fs::write_new_file(&directory.join("public.key"), key.to_pem().as_bytes())?;
    }

    let mut chain = Chain::new(0, keys.private_key.public_key());
    chain.origin = Some(format!("{}/{name}", chain.origin()));
    chain.anchors = old_chain.anchors.clone();
    let relative_directory = directory.strip_prefix(fs::get_parent(config.path.active_path())).unwrap_or(&directory);
    let record = Record::new(EntryKind::Chain)
        .with_text(field::REASON, reason.name())
        .with_text(field::ARCHIVE, relative_directory.to_string_lossy())
        .with_text("previous_hash", hash_log(reader)?)
        .with_integer("previous_bytes", reader.end_position());
    let mut line = Vec::new();
    sign_next_entry(&mut chain, record, keys, config.digest_mode, &mut line)?;
    fs::write_file_atomic(&config.path.get_next_chain_path(), &line)?;
    resume_archive(config, [&keys.private_key])?;
    Ok(directory)
}

/// Completes a pending archive operation that one of `keys` signed. Requires the append lock.
pub(super) fn resume_archive<'k>(config: &WriterConfig, keys: impl IntoIterator<Item = &'k PrivateKey>) -> Result<()> {
    let (path, next_path) = (&config.path, config.path.get_next_chain_path());
    let Some(line) = std::fs::read(&next_path).with_io_context("read", &next_path).ignore_not_found()? else {
        return Ok(());
    };
    let pending_archive =
        Entry::parse(line.trim_ascii_end()).filter(|entry| entry.kind() == Some(EntryKind::Chain)).and_then(|entry| {
            let mut chain = Chain::from_mark(&entry)?;
            let key = keys.into_iter().find(|key| key.public_key() == chain.key && entry.is_signed_by(&chain.key))?;
            chain.accept_entry(&entry).ok()?;
            let directory = fs::get_parent(path.active_path()).join(&*entry.get_text(field::ARCHIVE)?);
            Some((directory, sign_checkpoint(&chain, key), key, entry.get_text(field::REASON)?.into_owned()))
        });
    let Some((directory, checkpoint, key, reason)) = pending_archive else { return remove_next_chain(&next_path) };

    let mut files = path.list_chain_files()?;
    if fs::path_exists(&path.get_checkpoint_path())?
        && Checkpoint::read(&path.get_checkpoint_path()).ok().as_ref() != Some(&checkpoint)
    {
        files.push(path.get_checkpoint_path());
    }
    let moves: Vec<_> = files.iter().map(|file| (file, directory.join(file.file_name().unwrap_or_default()))).collect();
    // If a target path exists, `<log>.next` is stale: that archive operation has already completed.
    let existing_targets = moves.iter().map(|(_, target)| fs::path_exists(target)).collect::<Result<Vec<_>>>()?;
    if !fs::path_exists(&directory)? || existing_targets.contains(&true) {
        return remove_next_chain(&next_path);
    }
    moves.iter().try_for_each(|(file, target)| std::fs::rename(file, target).with_io_context("archive", file))?;
    fs::sync_directory(&directory)?;
    fs::write_file_atomic(&path.get_checkpoint_path(), checkpoint.to_string().as_bytes())?;
    if config.keys.read_successor_key()?.is_some_and(|staged_key| staged_key.public_key() == key.public_key()) {
        config.keys.retire_replay_key()?;
        config.keys.promote_successor_key(key)?;
    } else if reason != ArchiveReason::Unverifiable.name() {
        config.keys.write_public_key(&key.public_key())?;
    }
    std::fs::rename(&next_path, path.active_path()).with_io_context("create", path.active_path())?;
    fs::sync_directory(fs::get_parent(path.active_path()))
}

fn remove_next_chain(next_path: &Path) -> Result<()> {
    std::fs::remove_file(next_path).with_io_context("remove", next_path)
}

/// The digest of the concatenation of the log's files.
fn hash_log(reader: &Reader) -> Result<Digest> {
    let (mut hasher, mut buffer, mut position) = (Sha256::new(), Vec::new(), 0);
    while reader.read(position, READ_BUFFER_BYTES, &mut buffer)? > 0 {
        position += buffer.len() as u64;
        hasher.update(&buffer);
        buffer.clear();
    }
    Ok(hasher.into())
}
