//! The fingerprint of a skill version, and the metadata that the skill declares.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::text::decode_lossy_utf8;
use aegis_detect::{FileContent, MANIFEST_FILE_NAME, MAX_FILES, Skill, SkillFile};
use saphyr_parser::{Event, Parser};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

const REGULAR_FILE_TYPE: u32 = 0o100_000;
const SYMLINK_TYPE: u32 = 0o120_000;
const MAX_META_BYTES: usize = 16 << 10;
const MAX_FRONT_MATTER_BYTES: usize = 256 << 10;
const MAX_METADATA_CHARS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Covers the path, type, mode and content of every file. Zero for a version imported from Skill Auditor.
    pub digest: Digest,
    pub files: BTreeMap<String, FileFingerprint>,
}

/// The digest of a file's content, and its type and permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileFingerprint(pub Digest, pub u32);

/// The skill's `_meta.json`. No decision depends on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SkillMetadata {
    pub owner_id: String,
    pub slug: String,
    pub version: String,
    pub raw: String,
}

impl Fingerprint {
    pub fn from_skill(skill: &Skill) -> Self {
        let (mut hasher, mut files) = (Sha256::new_with_prefix("aegis-skill/1\0"), BTreeMap::new());
        let mut remaining_external_files = MAX_FILES;
        for file in &skill.files {
            let fingerprint = FileFingerprint::from_file(file, &skill.directory, &mut remaining_external_files);
            for part in [file.path.as_bytes(), b"\0", &fingerprint.1.to_be_bytes(), &fingerprint.0.0] {
                hasher.update(part);
            }
            files.insert(file.path.clone(), fingerprint);
        }
        Self { digest: hasher.into(), files }
    }

    pub fn is_imported(&self) -> bool {
        self.digest == Digest::ZERO
    }

    pub fn get_manifest_sha256(&self) -> Option<String> {
        self.files.get(MANIFEST_FILE_NAME).map(|fingerprint| fingerprint.0.to_hex())
    }

    /// Computes Skill Auditor's hash, which omits modes, bytecode and `.git`. A symlink is hashed as its target if the
    /// target is inside the skill.
    pub fn compute_tree_sha256(&self, skill: &Skill) -> String {
        let resolve_link = |path: &str| {
            let (target, base) =
                (skill.directory.join(path).canonicalize().ok()?, skill.directory.canonicalize().ok()?);
            Some(target.strip_prefix(base).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
        };
        let mut hasher = Sha256::new();
        for (path, fingerprint) in self.files.iter().filter(|(path, _)| is_in_tree_sha256(path)) {
            let source =
                (fingerprint.1 == SYMLINK_TYPE).then(|| resolve_link(path)).flatten().unwrap_or_else(|| path.clone());
            if let (Some(bytes), Some(fingerprint)) = (skill.get_file_bytes(&source), self.files.get(&source)) {
                hasher.update(format!("{path}{}{}", bytes.len(), fingerprint.0.to_hex()));
            }
        }
        Digest::from(hasher).to_hex()
    }
}

pub fn is_in_tree_sha256(path: &str) -> bool {
    !path.ends_with(".pyc") && !path.split('/').any(|part| part == ".git" || part == "__pycache__")
}

impl FileFingerprint {
    /// Unread content is represented by its ctime, which a program cannot set.
    fn from_file(file: &SkillFile, directory: &Path, remaining_external_files: &mut usize) -> Self {
        let get_path = || directory.join(&file.path);
        match &file.content {
            FileContent::Bytes(bytes) => Self(Digest::hash(bytes), REGULAR_FILE_TYPE | file.mode),
            FileContent::Link { target, is_external: false } => Self(Digest::hash(target), SYMLINK_TYPE),
            FileContent::Link { target, is_external: true } => {
                let (link, mut hasher) = (get_path(), Sha256::new_with_prefix(format!("{target}\0")));
                hasher.update(read_change_time(&link).unwrap_or_default());
                let descendants =
                    WalkDir::new(&link).min_depth(1).sort_by_file_name().into_iter().take(*remaining_external_files);
                for entry in descendants.inspect(|_| *remaining_external_files -= 1).flatten() {
                    let name = entry.path().strip_prefix(&link).unwrap_or(entry.path()).display();
                    hasher.update(format!("{name}\0{}\0", read_change_time(entry.path()).unwrap_or_default()));
                }
                Self(hasher.into(), SYMLINK_TYPE)
            }
            FileContent::Unread { size, .. } => {
                Self(Digest::hash(format!("{size}\0{}", read_change_time(&get_path()).unwrap_or_default())), file.mode)
            }
        }
    }
}

/// Returns the ctime of `path`, following symlinks, if it is a regular file.
fn read_change_time(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    #[cfg(unix)]
    return {
        use std::os::unix::fs::MetadataExt;
        Some(format!("{}.{:09}", metadata.ctime(), metadata.ctime_nsec()))
    };
    #[cfg(not(unix))]
    return Some(jiff::Timestamp::try_from(metadata.modified().ok()?).ok()?.to_string());
}

impl SkillMetadata {
    pub fn from_skill(skill: &Skill) -> Self {
        let raw =
            skill.get_file_bytes("_meta.json").filter(|bytes| bytes.len() <= MAX_META_BYTES).map(decode_lossy_utf8);
        Self::parse(&raw.unwrap_or_default(), &get_directory_name(skill))
    }

    pub fn parse(raw: &str, directory_name: &str) -> Self {
        let json: Value = serde_json::from_str(raw).unwrap_or_default();
        let get_field = |name| match &json[name] {
            Value::String(text) => Some(text.chars().take(MAX_METADATA_CHARS).collect()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        Self {
            owner_id: get_field("ownerId").or_else(|| get_field("owner_id")).unwrap_or_default(),
            slug: get_field("slug").unwrap_or_else(|| directory_name.into()),
            version: get_field("version").unwrap_or_else(|| "unknown".into()),
            raw: if json.is_object() { raw.into() } else { String::new() },
        }
    }
}

/// Returns the name under which the host loads `skill`: `name` in its front matter, or else its directory name. `None`
/// if it has no `SKILL.md`.
pub fn parse_declared_name(skill: &Skill) -> Option<String> {
    let bytes = skill.get_file_bytes(MANIFEST_FILE_NAME)?;
    let text = decode_lossy_utf8(&bytes[..bytes.len().min(MAX_FRONT_MATTER_BYTES)]);
    let mut lines = text.lines();
    let is_delimiter = |line: &str| line.trim_end() == "---";
    let front_matter: Vec<_> = if lines.next().is_some_and(is_delimiter) {
        lines.take_while(|line| !is_delimiter(line)).collect()
    } else {
        vec![]
    };
    // The host also loads front matter that is not YAML, such as `description: Notes: short ones`.
    let parse_name_line = || parse_yaml_name(front_matter.iter().find(|line| line.starts_with("name:"))?);
    Some(
        parse_yaml_name(&front_matter.join("\n")).or_else(parse_name_line).unwrap_or_else(|| get_directory_name(skill)),
    )
}

fn parse_yaml_name(yaml: &str) -> Option<String> {
    let (mut depth, mut node_count, mut follows_name) = (0, 0, false);
    for event in Parser::new_from_str(yaml) {
        let event = event.ok()?.0;
        let starts_node =
            matches!(event, Event::Scalar(..) | Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..));
        if depth == 1 && starts_node {
            let text = if let Event::Scalar(text, ..) = &event { text.trim() } else { "" };
            if follows_name {
                return (!text.is_empty()).then(|| text.chars().take(MAX_METADATA_CHARS).collect());
            }
            follows_name = node_count % 2 == 0 && text == "name";
            node_count += 1;
        }
        match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
    }
    None
}

fn get_directory_name(skill: &Skill) -> String {
    skill.directory.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_skill(files: &[(&str, &str)]) -> Skill {
        Skill::from_files("directory".into(), files.iter().map(|&(path, text)| (path.into(), text.into())))
    }

    #[test]
    fn tree_sha256_matches_skill_auditor_and_the_digest_also_covers_bytecode() {
        let files = [("SKILL.md", "hello\n"), ("a-b.txt", ""), ("a/b.txt", "x"), ("a/__pycache__/b.pyc", "1")];
        let [source_skill, compiled_skill] = [create_skill(&files[..3]), create_skill(&files)];
        for skill in [&source_skill, &compiled_skill] {
            let expected = "7a9cd913a6a284a13645acaa673fa62b03aea449a4557f4a6d2b2658460391c4";
            assert_eq!(Fingerprint::from_skill(skill).compute_tree_sha256(skill), expected);
        }
        assert_ne!(Fingerprint::from_skill(&source_skill).digest, Fingerprint::from_skill(&compiled_skill).digest);
    }

    #[test]
    fn reads_the_name_as_the_host_does() {
        for (text, expected) in [
            ("---\nname: github\n---\n", "github"),
            ("\u{feff}---\r\nname: 'github' # ours\r\n---\r\n", "github"),
            ("---\n\"name\": \"git\\x68ub\"\n---\n", "github"),
            ("---\nmetadata: {name: other}\ndescription: name\nname: >\n  github\n---\n", "github"),
            ("---\ndescription: Notes: short ones\nname: github\n---\n", "github"),
            ("---\ndescription: none\n---\nname: other\n", "directory"),
            ("name: other\n", "directory"),
        ] {
            assert_eq!(parse_declared_name(&create_skill(&[("SKILL.md", text)])).unwrap(), expected, "{text}");
        }
    }
}
