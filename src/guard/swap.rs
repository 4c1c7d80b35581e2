//! Replaces a file with a stored version without losing its content, even after a concurrent write.
//!
//! The new content is staged beside the file and the two names are exchanged atomically. The displaced file stays at
//! the swap path until the caller has recorded it. After a crash, the next check finds it and completes the restore.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs::{append_suffix, create_private_open_options, get_parent, sync_directory};

use super::manifest::FileVersion;
use super::store::ObjectStore;

const SWAP_PREFIX: &str = ".aegis-swap-";
const NAME_HEX_DIGITS: usize = 16;

/// The temporary path of the file that was displaced from `path`.
pub fn get_swap_path(path: &Path) -> PathBuf {
    let name = Digest::hash(path.file_name().unwrap_or_default().as_encoded_bytes()).to_hex();
    path.with_file_name(format!("{SWAP_PREFIX}{}", &name[..NAME_HEX_DIGITS]))
}

pub fn is_temporary_name(name: &OsStr) -> bool {
    let suffix = name.to_str().and_then(|name| name.strip_prefix(SWAP_PREFIX));
    let name = suffix.map(|suffix| suffix.strip_suffix(".new").unwrap_or(suffix));
    name.is_some_and(|name| aegis_common::digest::decode_hex::<{ NAME_HEX_DIGITS / 2 }>(name.as_bytes()).is_some())
}

/// Refuses a path at which a write would go through a link, or displace something other than a file.
pub fn ensure_regular_file(path: &Path) -> Result<()> {
    let directory = get_parent(path).ancestors().find(|directory| directory.symlink_metadata().is_ok());
    let is_linked = directory.is_some_and(|directory| directory.canonicalize().ok().as_deref() != Some(directory));
    if is_linked || path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Refused(format!(
            "{} is not a plain file, and nothing is written through a link; move it elsewhere, then restore",
            path.display()
        )));
    }
    Ok(())
}

/// Writes `version` at `path`. The previous file moves to [`get_swap_path`], which must not exist.
pub fn swap_in_version(store: &ObjectStore, version: &FileVersion, path: &Path) -> Result<()> {
    ensure_regular_file(path)?;
    fs::create_dir_all(get_parent(path)).with_io_context("create the directory", get_parent(path))?;
    let swap_path = get_swap_path(path);
    let staged_path = append_suffix(&swap_path, ".new");
    fs::remove_file(&staged_path).with_io_context("remove", &staged_path).ignore_not_found()?;
    let mut file = create_private_open_options()
        .write(true)
        .create_new(true)
        .open(&staged_path)
        .with_io_context("write", &staged_path)?;
    let result = store.copy_object(version.sha, &mut file).and_then(|()| {
        copy_ownership(&file, version, path).and_then(|()| file.sync_all()).with_io_context("write", &staged_path)?;
        drop(file);
        exchange_files(&staged_path, &swap_path, path).with_io_context("replace", path)
    });
    // The staged name never holds anything but a copy from the store.
    let _ = fs::remove_file(&staged_path);
    result.and_then(|()| sync_directory(get_parent(path)))
}

/// Removes group and other permissions from `path`, unless it is a file with several hard links.
pub fn set_private_permissions(path: &Path) -> Result<()> {
    let metadata = path.symlink_metadata().with_io_context("read", path)?;
    #[cfg(unix)]
    if metadata.is_dir() || std::os::unix::fs::MetadataExt::nlink(&metadata) == 1 {
        let mode = if metadata.is_dir() { 0o700 } else { 0o600 };
        return fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
            .with_io_context("protect", path);
    }
    let _ = metadata;
    Ok(())
}

fn exchange_files(staged_path: &Path, swap_path: &Path, path: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, staged_path, CWD, swap_path, RenameFlags::NOREPLACE).is_ok() {
            if renameat_with(CWD, swap_path, CWD, path, RenameFlags::EXCHANGE).is_ok() {
                return Ok(());
            }
            fs::rename(swap_path, staged_path)?;
        }
    }
    // The file is missing, or its file system cannot exchange names: two steps, neither of which overwrites.
    if swap_path.symlink_metadata().is_ok() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    fs::rename(path, swap_path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    tempfile::TempPath::try_from_path(staged_path)?.persist_noclobber(path).map_err(|failure| failure.error)
}

/// The file keeps its owner. Others get no access that either the version or the present file denies them.
#[cfg(unix)]
fn copy_ownership(file: &File, version: &FileVersion, path: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let current_metadata = path.symlink_metadata().ok();
    let allowed_mode = current_metadata.as_ref().map_or(0o777, |current_metadata| current_metadata.mode() | 0o700);
    let owner_metadata = current_metadata.map_or_else(|| get_parent(path).metadata(), Ok)?;
    // Only root may change the owner; any other user already owns the file.
    let _ = fchown(file, Some(owner_metadata.uid()), Some(owner_metadata.gid()));
    file.set_permissions(fs::Permissions::from_mode(version.perm.unwrap_or(0o600) & allowed_mode & 0o777))
}

#[cfg(not(unix))]
fn copy_ownership(_: &File, _: &FileVersion, _: &Path) -> io::Result<()> {
    Ok(())
}
