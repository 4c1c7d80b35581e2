//! Lists the files that a policy covers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, Result};
use walkdir::WalkDir;

use super::file_reader::is_not_found_error;
use super::manifest::{Manifest, POLICY_KEY};
use super::policy::{Mode, Policy, Target};
use super::swap;

pub const MAX_FILES: usize = 200_000;

/// The directories that keys are resolved against. Both are canonical paths.
#[derive(Clone, Debug)]
pub struct WorkspacePaths {
    pub workspace: PathBuf,
    pub state: PathBuf,
}

impl WorkspacePaths {
    pub fn resolve_key(&self, key: &str) -> PathBuf {
        if key == POLICY_KEY { self.state.join("policy.json") } else { self.workspace.join(key) }
    }

    /// Formats `key` for display.
    pub fn format_key(&self, key: &str) -> String {
        if key == POLICY_KEY { self.resolve_key(key).display().to_string() } else { key.to_owned() }
    }
}

/// Every key that `policy` matches, sorted; ignored keys only with `include_ignored`. Skips `excluded_directories`.
pub fn list_keys<'p>(
    paths: &WorkspacePaths,
    policy: &'p Policy,
    manifest: &Manifest,
    excluded_directories: &[&Path],
    include_ignored: bool,
) -> Result<Vec<(String, &'p Target)>> {
    let should_include = |target: &&Target| include_ignored || target.mode != Mode::Ignore;
    let tracked_keys = manifest.files.keys().map(String::as_str).filter(|&key| key != POLICY_KEY);
    let match_key = |key: &str| Some((key.to_owned(), policy.find_target(key).filter(should_include)?));
    let mut keys: Vec<_> = tracked_keys.chain(policy.paths()).filter_map(match_key).collect();
    let mut added_keys = HashSet::new();
    for root in policy.list_search_roots(|target| should_include(&target)) {
        let walker = WalkDir::new(paths.workspace.join(root.key)).min_depth(1).max_depth(root.depth).into_iter();
        for entry in
            walker.filter_entry(|entry| !(entry.file_type().is_dir() && excluded_directories.contains(&entry.path())))
        {
            match entry {
                Ok(entry) if entry.file_type().is_dir() || swap::is_temporary_name(entry.file_name()) => {}
                Ok(entry) if entry.path_is_symlink() && entry.path().is_dir() => {}
                Ok(entry) => {
                    let key = to_key(paths, entry.path());
                    if !manifest.files.contains_key(&*key) {
                        keys.extend(match_key(&key).filter(|(key, _)| added_keys.insert(key.clone())));
                    }
                }
                Err(error) if error.io_error().is_some_and(is_not_found_error) => {}
                // A directory that cannot be listed could hide a new file, so it is a finding itself.
                Err(error) => keys.extend(error.path().map(|path| (to_key(paths, path).into_owned(), root.target))),
            }
            check_file_count(added_keys.len())?;
        }
    }
    keys.sort_by(|left, right| left.0.cmp(&right.0));
    keys.dedup_by(|left, right| left.0 == right.0);
    check_file_count(keys.len()).map(|()| keys)
}

fn check_file_count(file_count: usize) -> Result<()> {
    if file_count > MAX_FILES {
        return Err(Error::Limit(format!("the policy matches over {MAX_FILES} files; narrow its patterns")));
    }
    Ok(())
}

fn to_key<'a>(paths: &WorkspacePaths, path: &'a Path) -> std::borrow::Cow<'a, str> {
    // Comparing text is several times quicker than comparing paths, and this runs for every file.
    let strip_workspace =
        || path.to_str()?.strip_prefix(paths.workspace.to_str()?)?.strip_prefix(std::path::MAIN_SEPARATOR);
    let key = strip_workspace()
        .map_or_else(|| path.strip_prefix(&paths.workspace).unwrap_or(path).to_string_lossy(), Into::into);
    if cfg!(windows) { key.replace('\\', "/").into() } else { key }
}
