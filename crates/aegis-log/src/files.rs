//! The names of the files that make up a log.

use std::path::{Path, PathBuf};

use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs;

const SEGMENT_DIGITS: usize = 12;

/// The path of the active file, from which all other paths are derived.
#[derive(Clone, Debug)]
pub struct LogPath(pub PathBuf);

impl LogPath {
    pub fn active_path(&self) -> &Path {
        &self.0
    }

    pub fn get_checkpoint_path(&self) -> PathBuf {
        self.with_suffix("checkpoint")
    }

    pub fn get_append_lock_path(&self) -> PathBuf {
        self.with_suffix("lock")
    }

    pub fn get_checkpoint_lock_path(&self) -> PathBuf {
        self.with_suffix("checkpoint.lock")
    }

    pub fn get_witness_lock_path(&self) -> PathBuf {
        self.with_suffix("witness.lock")
    }

    /// The first entry of a new chain, while the old one is being moved away.
    pub fn get_next_chain_path(&self) -> PathBuf {
        self.with_suffix("next")
    }

    /// Fails while an archive operation moves the files.
    pub fn ensure_no_pending_archive(&self) -> Result<()> {
        if fs::path_exists(&self.get_next_chain_path())? {
            return Err(Error::Refused(
                "the log is being archived, or archiving was interrupted; run `aegis init`".into(),
            ));
        }
        Ok(())
    }

    /// Contains one directory for each archived chain.
    pub fn get_archive_directory(&self) -> PathBuf {
        self.with_suffix("archive")
    }

    /// The torn line that the recovery entry `seq` refers to.
    pub fn get_fragment_path(&self, seq: u64) -> PathBuf {
        self.with_suffix(&format!("fragment-{seq}"))
    }

    /// The saved state of the witness whose key has `fingerprint`.
    pub fn get_witness_path(&self, fingerprint: &str) -> PathBuf {
        self.with_suffix(&format!("witness-{fingerprint}"))
    }

    /// The segment at whose end the log had `size` entries.
    pub fn get_segment_path(&self, size: u64) -> PathBuf {
        self.with_suffix(&format!("{size:0SEGMENT_DIGITS$}"))
    }

    /// The segments, oldest first, with the number in each name.
    pub fn list_segments(&self) -> Result<Vec<(u64, PathBuf)>> {
        let is_segment_suffix =
            |suffix: &str| suffix.len() == SEGMENT_DIGITS && suffix.bytes().all(|byte| byte.is_ascii_digit());
        let siblings = self.list_siblings(is_segment_suffix)?.into_iter();
        Ok(siblings.filter_map(|(suffix, path)| Some((suffix.parse().ok()?, path))).collect())
    }

    /// Every file that belongs to the current chain, other than its checkpoint.
    pub fn list_chain_files(&self) -> Result<Vec<PathBuf>> {
        let auxiliary_files =
            self.list_siblings(|suffix| suffix.starts_with("fragment-") || suffix.starts_with("witness-"))?;
        let segments = self.list_segments()?.into_iter().map(|(_, path)| path);
        let active_file = fs::path_exists(&self.0)?.then(|| self.0.clone());
        Ok(segments.chain(auxiliary_files.into_iter().map(|(_, path)| path)).chain(active_file).collect())
    }

    fn list_siblings(&self, predicate: impl Fn(&str) -> bool) -> Result<Vec<(String, PathBuf)>> {
        let directory = fs::get_parent(&self.0);
        let prefix = format!("{}.", self.0.file_name().unwrap_or_default().to_string_lossy());
        let mut siblings = Vec::new();
        for file in
            std::fs::read_dir(directory).with_io_context("list", directory).ignore_not_found()?.into_iter().flatten()
        {
            let name = file.with_io_context("list", directory)?.file_name();
            if let Some(suffix) = name.to_string_lossy().strip_prefix(&prefix).filter(|suffix| predicate(suffix)) {
                siblings.push((suffix.to_owned(), self.with_suffix(suffix)));
            }
        }
        siblings.sort();
        Ok(siblings)
    }

    fn with_suffix(&self, suffix: &str) -> PathBuf {
        fs::append_suffix(&self.0, &format!(".{suffix}"))
    }
}
