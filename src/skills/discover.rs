//! Skill discovery under a root, by the host's rules.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::fs::may_be_directory;
use aegis_detect::MANIFEST_FILE_NAME;

/// The number of directory levels that the host searches below a root.
pub const MAX_DEPTH: usize = 6;
pub const MAX_DIRECTORIES: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DiscoveredSkill {
    /// The `/`-separated path relative to the root, or the root's directory name if the root is the skill.
    pub name: String,
    /// The path through the root, with symlinks unresolved.
    pub directory: PathBuf,
}

/// The skills under `root`, sorted by name. A root that does not exist has none.
///
/// Like the host, this follows symlinks, skips hidden directories and `node_modules`, does not descend into a skill,
/// and does not count a leading `skills` directory as a level. Unlike the host, it has no limit on the skill count.
pub fn find_skills(root: &Path) -> Result<Vec<DiscoveredSkill>> {
    let Some(canonical_root) = fs::canonicalize(root).with_io_context("open", root).ignore_not_found()? else {
        return Ok(Vec::new());
    };
    let mut skills = Vec::new();
    let mut queue = VecDeque::new();
    if is_skill_directory(root)? {
        let name = root.file_name().or(canonical_root.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        skills.push(DiscoveredSkill { name, directory: root.to_owned() });
        queue.push_back((root.join("skills"), "skills".to_owned(), 0));
    } else {
        queue.push_back((root.to_owned(), String::new(), 0));
    }
    let mut visited_directories = HashSet::new();
    while let Some((directory, name, depth)) = queue.pop_front() {
        if !name.is_empty() && is_skill_directory(&directory)? {
            skills.push(DiscoveredSkill { name, directory });
        } else if depth < MAX_DEPTH
            && may_be_directory(&directory)
            && visited_directories.insert(fs::canonicalize(&directory).with_io_context("open", &directory)?)
        {
            for child in list_subdirectories(&directory)? {
                let child_name = child.file_name().unwrap_or_default().to_string_lossy();
                let child_depth = if depth == 0 && child_name == "skills" { 0 } else { depth + 1 };
                let name = if name.is_empty() { child_name.into_owned() } else { format!("{name}/{child_name}") };
                queue.push_back((child, name, child_depth));
            }
        }
        if visited_directories.len() + skills.len() + queue.len() > MAX_DIRECTORIES {
            let root = root.display();
            return Err(Error::Limit(format!(
                "{root} contains over {MAX_DIRECTORIES} directories; specify a directory of skills"
            )));
        }
    }
    skills.sort();
    Ok(skills)
}

/// An inaccessible directory or an overlong path counts as a skill, so that reading it produces a finding.
fn is_skill_directory(directory: &Path) -> Result<bool> {
    match fs::symlink_metadata(directory.join(MANIFEST_FILE_NAME)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename) => Ok(true),
        result => result.map(|_| true).with_io_context("open", directory),
    }
}

fn list_subdirectories(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut directories = Vec::new();
    for entry in fs::read_dir(directory).with_io_context("list", directory)? {
        let entry = entry.with_io_context("list", directory)?;
        let name = entry.file_name();
        let is_directory = || entry.file_type().is_ok_and(|kind| kind.is_dir()) || entry.path().is_dir();
        if !name.as_encoded_bytes().starts_with(b".") && name != "node_modules" && is_directory() {
            directories.push(entry.path());
        }
    }
    directories.sort();
    Ok(directories)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_and_find_skills(skills: &[&str]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        for skill in skills {
            fs::create_dir_all(root.path().join(skill)).unwrap();
            fs::write(root.path().join(skill).join(MANIFEST_FILE_NAME), "").unwrap();
        }
        #[cfg(unix)]
        std::os::unix::fs::symlink(root.path(), root.path().join("loop")).unwrap();
        find_skills(root.path()).unwrap().into_iter().map(|skill| skill.name).collect()
    }

    #[test]
    fn uses_the_same_max_depth_as_the_host() {
        let names = create_and_find_skills(&["1/2/3/4/5/6", "a/2/3/4/5/6/7", "skills/1/2/3/4/5/6"]);
        assert_eq!(names, ["1/2/3/4/5/6", "skills/1/2/3/4/5/6"]);
    }

    #[test]
    fn skips_nested_skills_hidden_directories_and_node_modules() {
        assert_eq!(create_and_find_skills(&["a", "a/inner", ".hidden", "node_modules/b"]), ["a"]);
    }

    #[test]
    fn a_missing_root_is_empty() {
        assert_eq!(find_skills(&tempfile::tempdir().unwrap().path().join("none")).unwrap(), []);
    }
}
