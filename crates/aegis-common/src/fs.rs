//! Private, durable files and the locks that guard them.

use std::fs;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::error::{Error, IoContext, NotFoundAsNone, Result};

/// Creates `path` and its missing parents with mode 0700.
pub fn create_private_directory(path: &Path) -> Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).with_io_context("create the directory", path)
}

/// Options under which a newly created file gets mode 0600.
pub fn create_private_open_options() -> OpenOptions {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// The permission bits, where the platform has them.
pub fn get_mode(metadata: &fs::Metadata) -> Option<u32> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::mode(metadata) & 0o7777);
    #[cfg(not(unix))]
    return Some(metadata).and(None);
}

/// Replaces `path` with a private file, so that a crash leaves the old bytes or the new ones.
pub fn write_file_atomic(path: &Path, bytes: &[u8]) -> Result<()> {
    write_temporary_file(path, bytes)?
        .persist(path)
        .map_err(|failure| failure.error)
        .with_io_context("replace", path)?;
    sync_directory(get_parent(path))
}

/// Like [`write_file_atomic`], for a caller whose lock excludes other writers. Crashes leave at most one temporary file.
pub fn write_file_atomic_locked(path: &Path, bytes: &[u8]) -> Result<()> {
    let temporary_path = append_suffix(path, ".tmp");
    std::fs::remove_file(&temporary_path).with_io_context("remove", &temporary_path).ignore_not_found()?;
    let mut file = create_private_open_options()
        .write(true)
        .create_new(true)
        .open(&temporary_path)
        .with_io_context("write", path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).with_io_context("write", path)?;
    fs::rename(&temporary_path, path).with_io_context("replace", path)?;
    sync_directory(get_parent(path))
}

/// Like [`write_file_atomic`], but never overwrites. Returns whether this call created `path`.
pub fn write_new_file(path: &Path, bytes: &[u8]) -> Result<bool> {
    match write_temporary_file(path, bytes)?.persist_noclobber(path) {
        Ok(_) => sync_directory(get_parent(path)).map(|()| true),
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error).with_io_context("create", path),
    }
}

fn write_temporary_file(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    create_private_directory(get_parent(path))?;
    let file =
        tempfile::Builder::new().prefix(".aegis-tmp-").tempfile_in(get_parent(path)).with_io_context("write", path)?;
    file.as_file().write_all(bytes).and_then(|()| file.as_file().sync_all()).with_io_context("write", path)?;
    Ok(file)
}

/// Makes the creations, renames and removals in the directory `path` durable.
pub fn sync_directory(path: &Path) -> Result<()> {
    if cfg!(unix) {
        File::open(path).and_then(|directory| directory.sync_all()).with_io_context("sync", path)
    } else {
        Ok(())
    }
}

/// Makes `paths`, which are under `directory`, and `directory` itself durable.
pub fn sync_files(directory: &Path, paths: &[PathBuf]) -> Result<()> {
    // One `syncfs` is faster than hundreds of `fsync` calls.
    #[cfg(target_os = "linux")]
    if paths.len() > 256 {
        return File::open(directory)
            .and_then(|directory| Ok(rustix::fs::syncfs(directory)?))
            .with_io_context("sync", directory);
    }
    paths.iter().try_for_each(|path| fsync_file(path).with_io_context("sync", path))?;
    if paths.is_empty() { Ok(()) } else { sync_directory(directory) }
}

/// On macOS `sync_all` also flushes the drive's cache, which `sync_directory` then does once for all files.
fn fsync_file(path: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return Ok(rustix::fs::fsync(File::open(path)?)?);
    // Windows can sync neither a directory nor a read-only file.
    #[cfg(not(unix))]
    return File::options().write(true).open(path).map_or(Ok(()), |file| file.sync_all());
}

pub fn get_parent(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Unlike `Path::exists`, this returns an I/O error instead of `false`.
pub fn path_exists(path: &Path) -> Result<bool> {
    path.try_exists().with_io_context("find", path)
}

/// Unlike `Path::is_dir`, this is true on an I/O error, so that reading the directory reports the error.
pub fn may_be_directory(path: &Path) -> bool {
    let is_not_found = |error: std::io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    path.metadata().map_or_else(|error| !is_not_found(error), |metadata| metadata.is_dir())
}

/// `path` made absolute, with the symlinks resolved in its longest existing prefix.
pub fn canonicalize_existing_prefix(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve_prefix = |prefix: &Path| Some(prefix.canonicalize().ok()?.join(path.strip_prefix(prefix).ok()?));
    path.ancestors().find_map(resolve_prefix).as_ref().unwrap_or(&path).components().collect()
}

/// `path` with `suffix` added to its file name.
pub fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Reads a whole file. Returns `Error::Limit` if it exceeds `max_bytes`.
pub fn read_file(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let file = File::open(path).with_io_context("read", path)?;
    let size = file.metadata().with_io_context("read", path)?.len();
    let mut bytes = Vec::new();
    if size <= max_bytes {
        bytes.reserve(size as usize + 1);
        file.take(max_bytes + 1).read_to_end(&mut bytes).with_io_context("read", path)?;
    }
    if size.max(bytes.len() as u64) > max_bytes {
        let path = path.display();
        return Err(Error::Limit(format!(
            "{path} is over the limit of {max_bytes} bytes; check that it is the right file"
        )));
    }
    Ok(bytes)
}

/// Reads a text file in any encoding that [`crate::text::decode`] accepts.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    Ok(crate::text::decode_lossy_utf8(&read_file(path, max_bytes)?).into_owned())
}

/// A file that exists only to be locked, and is never renamed. Each `LockFile` excludes every other one on the same
/// path, in this process too; threads that share one need a mutex as well.
pub struct LockFile {
    file: File,
    path: PathBuf,
}

impl LockFile {
    pub fn open(path: &Path) -> Result<Self> {
        create_private_directory(get_parent(path))?;
        let file = create_private_open_options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(path)
            .with_io_context("open", path)?;
        Ok(Self { file, path: path.to_owned() })
    }

    /// Polls for the lock until `timeout` elapses, then returns `Error::Busy`. A suspended process never releases it.
    pub fn lock(&self, timeout: Duration) -> Result<LockGuard<'_>> {
        let mut wait_start = None;
        loop {
            match self.file.try_lock() {
                Ok(()) => return Ok(LockGuard(&self.file)),
                Err(TryLockError::Error(error)) => return Err(error).with_io_context("lock", &self.path),
                Err(TryLockError::WouldBlock) => {}
            }
            let elapsed = wait_start.get_or_insert_with(Instant::now).elapsed();
            if elapsed >= timeout {
                return Err(Error::Busy(self.path.clone()));
            }
            std::thread::sleep((elapsed / 16).clamp(Duration::from_micros(20), Duration::from_millis(20)));
        }
    }
}

/// Releases the lock when dropped.
pub struct LockGuard<'a>(&'a File);

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        // Closing the file releases the lock if this fails.
        let _ = self.0.unlock();
    }
}

pub fn is_same_file(left: &fs::Metadata, right: &fs::Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        (left.dev(), left.ino()) == (right.dev(), right.ino())
    }
    #[cfg(not(unix))]
    {
        left.created().ok() == right.created().ok()
    }
}
