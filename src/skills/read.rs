//! Reads one skill into memory once, so that its hash, its scan and its snapshot are of the same bytes.

use std::fs::OpenOptions;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use aegis_common::error::{IoContext, Result};
use aegis_detect::{FileContent, MAX_FILES, Skill, SkillFile};
use walkdir::WalkDir;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
pub const MAX_SKILL_BYTES: u64 = 256 << 20;
pub const MAX_DIRECTORY_DEPTH: usize = 64;

/// Reads a directory, or a single file as a skill of one file. `dir` itself may be a symlink. It fails only if `dir` is
/// inaccessible: any error below it becomes [`FileContent::Unread`].
pub fn read_skill(directory: &Path) -> Result<Skill> {
    let canonical_path = fs::canonicalize(directory).with_io_context("open", directory)?;
    let base_directory = if aegis_common::fs::may_be_directory(&canonical_path) {
        &canonical_path
    } else {
        aegis_common::fs::get_parent(&canonical_path)
    };
    let mut reader = SkillReader { base_directory, remaining_bytes: MAX_SKILL_BYTES };
    let mut files = Vec::new();
    for (index, entry) in WalkDir::new(&canonical_path).max_depth(MAX_DIRECTORY_DEPTH).into_iter().enumerate() {
        if index > MAX_FILES {
            files.push(
                reader
                    .build_unread_file(base_directory, format!("the skill has over {MAX_FILES} files and directories")),
            );
            break;
        }
        match entry {
            Ok(entry) if !entry.file_type().is_dir() => files.push(reader.read_file(entry.path())),
            Ok(entry) if entry.depth() == MAX_DIRECTORY_DEPTH => {
                files.push(
                    reader.build_unread_file(entry.path(), format!("it is {MAX_DIRECTORY_DEPTH} directories deep")),
                );
            }
            Ok(_) => {}
            Err(error) => {
                let reason = error.io_error().map_or_else(|| error.to_string(), |cause| cause.kind().to_string());
                files.push(reader.build_unread_file(error.path().unwrap_or(base_directory), reason));
            }
        }
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(Skill { directory: directory.to_owned(), files })
}

struct SkillReader<'a> {
    base_directory: &'a Path,
    remaining_bytes: u64,
}

impl SkillReader<'_> {
    fn read_file(&mut self, path: &Path) -> SkillFile {
        self.try_read_file(path).unwrap_or_else(|error| self.build_unread_file(path, error.to_string()))
    }

    fn try_read_file(&mut self, path: &Path) -> io::Result<SkillFile> {
        let metadata = fs::symlink_metadata(path)?;
        let content = if metadata.is_symlink() {
            let is_external = !fs::canonicalize(path).is_ok_and(|target| target.starts_with(self.base_directory));
            FileContent::Link {
                target: escape_invalid_utf8(fs::read_link(path)?.as_os_str().as_encoded_bytes()),
                is_external,
            }
        } else if metadata.is_file() {
            FileContent::Bytes(self.read_bytes(path, metadata.len())?)
        } else {
            return Err(io::Error::other("it is a pipe, a socket or a device"));
        };
        Ok(SkillFile {
            path: self.to_relative_path(path),
            mode: aegis_common::fs::get_mode(&metadata).unwrap_or(0o644),
            content,
        })
    }

    fn read_bytes(&mut self, path: &Path, size: u64) -> io::Result<Vec<u8>> {
        let limit = MAX_FILE_BYTES.min(self.remaining_bytes);
        let mut bytes = Vec::new();
        if size <= limit {
            let mut options = OpenOptions::new();
            // The file may have become a link or a pipe since it was listed.
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::custom_flags(
                &mut options,
                (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits() as i32,
            );
            bytes.reserve_exact(size as usize + 1);
            options.read(true).open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        }
        match size.max(bytes.len() as u64) {
            size if size > MAX_FILE_BYTES => Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20))),
            size if size > limit => Err(io::Error::other(format!("the skill is over {} MiB", MAX_SKILL_BYTES >> 20))),
            size => {
                self.remaining_bytes -= size;
                Ok(bytes)
            }
        }
    }

    fn build_unread_file(&self, path: &Path, reason: String) -> SkillFile {
        let metadata = fs::symlink_metadata(path).ok();
        let size = metadata.as_ref().map_or(0, fs::Metadata::len);
        let mode = metadata.as_ref().and_then(aegis_common::fs::get_mode).unwrap_or(0o644);
        SkillFile { path: self.to_relative_path(path), mode, content: FileContent::Unread { reason, size } }
    }

    fn to_relative_path(&self, path: &Path) -> String {
        let parts = path.strip_prefix(self.base_directory).unwrap_or(path).iter();
        let parts: Vec<_> = parts.map(|part| escape_invalid_utf8(part.as_encoded_bytes())).collect();
        if parts.is_empty() { ".".into() } else { parts.join("/") }
    }
}

fn escape_invalid_utf8(name: &[u8]) -> String {
    name.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_entry_is_bytes_a_link_or_unread() {
        let directory = tempfile::tempdir().unwrap();
        let resolve_path = |name| directory.path().join(name);
        fs::create_dir(resolve_path("a")).unwrap();
        fs::write(resolve_path("a/b.txt"), "x").unwrap();
        fs::write(resolve_path("a-b.txt"), "").unwrap();
        fs::File::create(resolve_path("huge")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        symlink("a/b.txt", resolve_path("inner")).unwrap();
        symlink("..", resolve_path("outer")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(resolve_path("socket")).unwrap();

        let describe_file = |file: &SkillFile| match &file.content {
            FileContent::Bytes(bytes) => format!("{} {}", file.path, bytes.len()),
            FileContent::Link { is_external, .. } => format!("{} external={is_external}", file.path),
            FileContent::Unread { reason, .. } => format!("{}: {reason}", file.path),
        };
        let skill = read_skill(directory.path()).unwrap();
        let expected = [
            "a-b.txt 0",
            "a/b.txt 1",
            "huge: it is over 64 MiB",
            "inner external=false",
            "outer external=true",
            "socket: it is a pipe, a socket or a device",
        ];
        assert_eq!(skill.files.iter().map(describe_file).collect::<Vec<_>>(), expected);
        assert_eq!(read_skill(&resolve_path("a/b.txt")).unwrap().get_file_bytes("b.txt"), Some(&b"x"[..]));
    }
}
