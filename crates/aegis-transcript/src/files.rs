//! Derives the files that a call writes or removes from its arguments, without accessing the file system.

use crate::shell::{ExitCodeImplication, Step, program};

/// Options with which `cp` and `mv` still write their last argument whenever they succeed.
const SAFE_OPTION_CHARS: &str = "-afpRrv";

pub struct FileChange {
    pub path: Vec<String>,
    pub is_removal: bool,
    /// What the call's exit code proves about this change.
    pub implication: ExitCodeImplication,
    /// The change follows a `cd` that may have failed, so its directory is unknown.
    pub is_cwd_unknown: bool,
}

impl FileChange {
    pub fn new(path: Vec<String>, is_removal: bool) -> Self {
        Self { path, is_removal, implication: ExitCodeImplication::EXACT, is_cwd_unknown: false }
    }
}

pub fn list_patch_changes(patch: &str, cwd: &str) -> Vec<FileChange> {
    let mut changes = Vec::<FileChange>::new();
    for (action, file) in patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": ")) {
        if let Some(move_source) = changes.last_mut().filter(|_| action == "Move to") {
            move_source.is_removal = true;
        }
        changes.push(FileChange::new(resolve_path([cwd, file.trim()]), action == "Delete File"));
    }
    changes
}

/// `base_directories`, joined, are the initial working directory of the line.
pub fn list_step_changes(step: &Step, base_directories: [&str; 2]) -> Vec<FileChange> {
    let words = step.words.strip_launchers();
    let (options, files): (Vec<_>, Vec<_>) =
        words.iter().skip(1).map(String::as_str).partition(|word| word.starts_with('-'));
    let program = words.first().map_or("", |word| program::get_program_name(word));
    let operand_changes = match (program, &files[..]) {
        _ if options.iter().any(|option| program::is_no_op_option(words, option)) => Vec::new(),
        ("rm" | "unlink", _) => files.iter().map(|file| (*file, true)).collect(),
        ("tee", _) => files.iter().map(|file| (*file, false)).collect(),
        ("cp", [_, destination]) => vec![(*destination, false)],
        ("mv", [source, destination]) => vec![(*source, true), (*destination, false)],
        _ => Vec::new(),
    };
    let is_safe_option = |option: &&str| option.chars().all(|letter| SAFE_OPTION_CHARS.contains(letter));
    let may_skip_write = matches!(program, "cp" | "mv") && !options.iter().all(is_safe_option);
    let base_paths = base_directories.into_iter().chain(step.cd_arguments.iter().map(String::as_str));
    let to_change = |(file, is_removal)| FileChange {
        path: resolve_path(base_paths.clone().chain([file])),
        is_removal,
        implication: if may_skip_write { ExitCodeImplication::default() } else { step.implication },
        is_cwd_unknown: step.is_cwd_unknown && !is_absolute(file),
    };
    step.output_paths.iter().map(|file| (file.as_str(), false)).chain(operand_changes).map(to_change).collect()
}

/// Joins and normalizes `paths` lexically, because the files may be remote or deleted.
pub fn resolve_path<'p>(paths: impl IntoIterator<Item = &'p str>) -> Vec<String> {
    let mut parts = Vec::new();
    for path in paths {
        if is_absolute(path) {
            parts.clear();
        }
        for part in path.split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                name => parts.push(name.to_owned()),
            }
        }
    }
    parts
}

fn is_absolute(path: &str) -> bool {
    path.starts_with(['/', '\\', '~', '$']) || path.get(1..2) == Some(":")
}
