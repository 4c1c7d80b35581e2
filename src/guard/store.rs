//! Content-addressed storage of file versions in `objects/`. Every read verifies the digest.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs::{create_private_directory, create_private_open_options, get_parent, sync_files};
use parking_lot::Mutex;

use super::file_reader::FileReader;
use super::manifest::FileState;

const SPOOL_PREFIX: &str = ".aegis-tmp-";

pub trait SeekableRead: Read + Seek {}
impl<T: Read + Seek> SeekableRead for T {}

pub struct ObjectStore {
    directory: PathBuf,
    unsynced_paths: Mutex<Vec<PathBuf>>,
}

impl ObjectStore {
    pub fn new(state_directory: &Path) -> Self {
        Self { directory: state_directory.join("objects"), unsynced_paths: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn get_object_path(&self, sha: Digest) -> PathBuf {
        self.directory.join(sha.to_hex())
    }

    /// Stores the file at `path` and returns its state. The object is durable after [`Self::sync`].
    pub fn store_file(&self, reader: &mut FileReader, path: &Path) -> Result<FileState> {
        let mut writer = SpooledWriter { store: self, buffer: Cow::default(), file: None, write_error: None };
        let file_state = reader.hash_and_copy_file(path, &mut writer);
        match (writer.write_error.take(), file_state.version()) {
            (Some(error), _) => Err(error).with_io_context("write", &self.directory),
            (None, Some(version)) => self.persist_object(writer, version.sha).map(|()| file_state),
            (None, None) => Ok(file_state),
        }
    }

    pub fn store_bytes(&self, bytes: &[u8]) -> Result<Digest> {
        let sha = Digest::hash(bytes);
        self.persist_object(SpooledWriter { store: self, buffer: bytes.into(), file: None, write_error: None }, sha)
            .map(|()| sha)
    }

    fn persist_object(&self, mut writer: SpooledWriter, sha: Digest) -> Result<()> {
        let path = self.get_object_path(sha);
        if !self.is_intact(sha) {
            writer.persist(&path).with_io_context("write", &path)?;
        }
        self.unsynced_paths.lock().push(path);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        sync_files(&self.directory, &std::mem::take(self.unsynced_paths.get_mut()))
    }

    pub fn is_intact(&self, sha: Digest) -> bool {
        self.get_object_path(sha).exists() && self.is_intact_with_reader(&mut FileReader::new(), sha)
    }

    /// Like [`Self::is_intact`], but reuses `reader`.
    pub fn is_intact_with_reader(&self, reader: &mut FileReader, sha: Digest) -> bool {
        reader.hash_file(&self.get_object_path(sha)).version().is_some_and(|version| version.sha == sha)
    }

    /// Writes the object `sha` to `output`. After an error, the caller must discard what was written.
    pub fn copy_object(&self, sha: Digest, output: &mut impl Write) -> Result<()> {
        let path = self.get_object_path(sha);
        let reason = match FileReader::new().hash_and_copy_file(&path, output) {
            FileState::File(version) if version.sha == sha => return Ok(()),
            FileState::File(_) => "is damaged".into(),
            FileState::Missing => "is missing".into(),
            FileState::Unusable(reason) => format!("cannot be copied: {reason}"),
        };
        Err(Error::Refused(format!("the snapshot {} {reason}; restore it from a backup", path.display())))
    }

    pub fn read(&self, sha: Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_object(sha, &mut bytes).map(|()| bytes)
    }

    /// Opens the object `sha`, or an empty stream if `sha` is `None`. Returns `None` for a damaged object.
    pub fn open_object(&self, sha: Option<Digest>) -> Option<Box<dyn SeekableRead>> {
        match sha {
            Some(sha) if self.is_intact(sha) => Some(Box::new(File::open(self.get_object_path(sha)).ok()?)),
            Some(_) => None,
            None => Some(Box::new(Cursor::new([]))),
        }
    }

    /// The digests that have a file, intact or not.
    pub fn list_digests(&self) -> HashSet<Digest> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| Digest::from_hex(entry.file_name().to_str()?)).collect()
    }

    /// Removes temporary files and every object not in `referenced_digests`. Objects in `pruned` are deleted. Others move to
    /// `quarantine_directory`: after a crash, or with a manifest from a backup, they may be the only copy of a version.
    pub fn collect_garbage(
        &self,
        referenced_digests: &HashSet<Digest>,
        pruned_digests: &HashSet<Digest>,
        quarantine_directory: &Path,
    ) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            // The next collection retries any operation that fails.
            match Digest::from_hex(&name) {
                Some(sha) if referenced_digests.contains(&sha) => {}
                Some(sha) if pruned_digests.contains(&sha) => _ = fs::remove_file(entry.path()),
                Some(_) if create_private_directory(quarantine_directory).is_ok() => {
                    _ = fs::rename(entry.path(), quarantine_directory.join(name))
                }
                None if name.starts_with(SPOOL_PREFIX) => _ = fs::remove_file(entry.path()),
                _ => {}
            }
        }
    }
}

/// Writes a private file without fsync, for content that may be lost on power failure.
pub fn write_file_unsynced(path: &Path, bytes: &[u8]) -> Result<()> {
    create_private_directory(get_parent(path))?;
    let file = create_private_open_options().write(true).create(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(bytes)).with_io_context("write", path)
}

/// Buffers up to `MAX_BUFFER_BYTES` in memory, so that a small object that is already stored needs no write.
struct SpooledWriter<'a> {
    store: &'a ObjectStore,
    buffer: Cow<'a, [u8]>,
    file: Option<tempfile::NamedTempFile>,
    /// Stored separately so that it is not reported as a read error of the source file.
    write_error: Option<io::Error>,
}

impl SpooledWriter<'_> {
    const MAX_BUFFER_BYTES: usize = 1 << 20;

    fn flush_buffer_to_file(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::NamedTempFile::with_prefix_in(SPOOL_PREFIX, &self.store.directory)?),
        };
        file.write_all(&self.buffer)
    }

    fn persist(&mut self, path: &Path) -> io::Result<()> {
        if self.file.is_none() {
            // No reader trusts an object without hashing it, so a small one needs no temporary name.
            match create_private_open_options().write(true).create_new(true).open(path) {
                Ok(mut file) => return file.write_all(&self.buffer),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        self.flush_buffer_to_file()?;
        self.file.take().map_or(Ok(()), |file| file.persist(path).map(drop).map_err(|failure| failure.error))
    }
}

impl Write for SpooledWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.to_mut().extend_from_slice(bytes);
        if self.buffer.len() > Self::MAX_BUFFER_BYTES
            && let Err(error) = self.flush()
        {
            return Err(self.write_error.insert(error).kind().into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.flush_buffer_to_file().map(|()| self.buffer.to_mut().clear())
    }
}
