//! Reads and hashes guarded files, handling any file type at their paths.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
#[cfg(unix)]
use rustix::fs::OFlags;
use sha2::{Digest as _, Sha256};

use super::manifest::{FileState, FileVersion};

pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// Below this count, starting threads costs more than it saves.
const MIN_PARALLEL_FILES: usize = 64;

const BUFFER_BYTES: usize = 64 << 10;

/// Maps `items` in order, on all cores if there are many. Each thread reuses a reader.
pub fn map_with_reader<T: Sync, R: Send>(
    items: &[T],
    operation: impl Fn(&mut FileReader, &T) -> R + Sync + Send,
) -> Vec<R> {
    if items.len() >= MIN_PARALLEL_FILES {
        return items.par_iter().with_min_len(items.len() / 32).map_init(FileReader::new, operation).collect();
    }
    let mut reader = FileReader::new();
    items.iter().map(|item| operation(&mut reader, item)).collect()
}

/// Reads files during one scan. It caches a resolved directory, so it must not outlive the scan.
pub struct FileReader {
    buffer: Vec<u8>,
    /// The parent of the last file. Keys are sorted, so the next file usually has the same parent.
    directory: Option<OpenDirectory>,
}

impl FileReader {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self { buffer: vec![0; BUFFER_BYTES], directory: None }
    }

    pub fn hash_file(&mut self, path: &Path) -> FileState {
        self.hash_and_copy_file(path, &mut io::sink())
    }

    /// Like [`Self::hash_file`], and also writes the hashed bytes to `output`.
    pub fn hash_and_copy_file(&mut self, path: &Path, output: &mut impl io::Write) -> FileState {
        match self.read_version(path, output) {
            Ok(version) => FileState::File(version),
            Err(error) if !is_not_found_error(&error) => FileState::Unusable(error.to_string()),
            Err(_) if path.is_symlink() => FileState::Unusable("it is a link that leads nowhere".into()),
            Err(_) if path.to_string_lossy().contains('\u{fffd}') => {
                FileState::Unusable("its name is not UTF-8".into())
            }
            Err(_) => FileState::Missing,
        }
    }

    fn read_version(&mut self, path: &Path, output: &mut impl io::Write) -> io::Result<FileVersion> {
        let (mut file, metadata, link) = match self.open(path) {
            Ok(result) => result,
            Err(_) if path.is_symlink() => {
                let real_path = path.canonicalize()?;
                self.open(&real_path).map(|(file, metadata, _)| (file, metadata, Some(real_path)))?
            }
            Err(error) => return Err(error),
        };
        let (mut hasher, mut size) = (Sha256::new(), 0);
        loop {
            let read_count = file.read(&mut self.buffer)?;
            hasher.update(&self.buffer[..read_count]);
            output.write_all(&self.buffer[..read_count])?;
            size += read_count as u64;
            if size.max(metadata.len()) > MAX_FILE_BYTES {
                return Err(io::Error::other("it is over the limit of 1 GiB"));
            }
            // A short read that reaches the size in `metadata` is the end of the file, which saves one `read` call.
            if read_count == 0 || (read_count < BUFFER_BYTES && size == metadata.len()) {
                let link = link.map(|real_path| real_path.to_string_lossy().into_owned());
                return Ok(FileVersion { sha: hasher.into(), size, perm: aegis_common::fs::get_mode(&metadata), link });
            }
        }
    }

    /// Opens a regular file that is not a symlink. Also returns its real path if an ancestor is a symlink.
    fn open(&mut self, path: &Path) -> io::Result<(File, Metadata, Option<PathBuf>)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        let directory = match self.directory.take().filter(|directory| directory.path.as_os_str() == parent.as_os_str())
        {
            Some(cached_directory) => cached_directory,
            None => OpenDirectory::open(parent)?,
        };
        let directory = self.directory.insert(directory);
        let file = directory.open_file(name)?;
        match file.metadata()? {
            metadata if metadata.is_file() => {
                Ok((file, metadata, directory.real_path.as_ref().map(|real_path| real_path.join(name))))
            }
            metadata if metadata.is_dir() => Err(io::Error::other("it is a directory")),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }
}

struct OpenDirectory {
    path: PathBuf,
    /// The canonical path, if it differs from `path`.
    real_path: Option<PathBuf>,
    #[cfg(unix)]
    handle: std::os::fd::OwnedFd,
}

impl OpenDirectory {
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            real_path: Some(path.canonicalize()?).filter(|real_path| real_path != path),
            #[cfg(unix)]
            handle: rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, rustix::fs::Mode::empty())?,
        })
    }

    /// Follows no link, and does not wait on a FIFO.
    #[cfg(unix)]
    fn open_file(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.handle, name, flags, rustix::fs::Mode::empty())?.into())
    }

    #[cfg(not(unix))]
    fn open_file(&self, name: &OsStr) -> io::Result<File> {
        let path = self.path.join(name);
        if path.is_symlink() { Err(io::Error::other("it is a link")) } else { File::open(path) }
    }
}

pub fn is_not_found_error(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
