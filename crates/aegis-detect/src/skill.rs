//! The detector's input: the files of one skill, in memory.

use std::path::PathBuf;

pub const MANIFEST_FILE_NAME: &str = "SKILL.md";

pub const MAX_FILES: usize = 50_000;

pub struct Skill {
    pub directory: PathBuf,
    /// All entries except directories, sorted by the bytes of `path`. No name is excluded, not even `.git`.
    pub files: Vec<SkillFile>,
}

pub struct SkillFile {
    /// Relative to the skill's directory, with `/` separators. A byte that is not UTF-8 appears as `\xNN`.
    pub path: String,
    /// The permission bits; 0o644 where the platform has none.
    pub mode: u32,
    pub content: FileContent,
}

pub enum FileContent {
    Bytes(Vec<u8>),
    /// A symbolic link, which is never followed. A target inside the skill is read under its own path.
    Link {
        target: String,
        is_external: bool,
    },
    /// A file that could not be read, which is always a finding. Only its `size` is available.
    Unread {
        reason: String,
        size: u64,
    },
}

impl Skill {
    /// A skill that exists only in memory, such as one that an agent proposes.
    pub fn from_files(directory: PathBuf, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let to_file = |(path, bytes)| SkillFile { path, mode: 0o644, content: FileContent::Bytes(bytes) };
        let mut files: Vec<_> = files.into_iter().map(to_file).collect();
        files.sort_by(|left, right| left.path.cmp(&right.path));
        Self { directory, files }
    }

    pub fn get_file_bytes(&self, path: &str) -> Option<&[u8]> {
        let index = self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok()?;
        match &self.files[index].content {
            FileContent::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}
