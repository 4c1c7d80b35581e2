//! The guard's state for one workspace, and drift classification. The state is valid only while the log anchors it.

use std::collections::BTreeMap;

use aegis_common::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::diff::DiffAnnotation;
use crate::review::digest_prefix::DigestPrefix;

/// The key under which the policy file is guarded like any other. No path has this key.
pub const POLICY_KEY: &str = "./policy.json";
/// Bounds, for each file, on the versions that were never approved.
const MAX_HISTORY_VERSIONS: usize = 50;
const MAX_HISTORY_BYTES: u64 = 256 << 20;

#[derive(Debug, Default, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub workspace: String,
    pub created_at: String,
    /// The digest of the previous observations. It makes each revision unique, which alert deduplication keys rely on.
    pub previous: Option<Digest>,
    pub first_run: Option<FirstRun>,
    pub files: BTreeMap<String, TrackedFile>,
}

/// The one conversation in which a new agent may write its own files.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum FirstRun {
    Awaited,
    /// `ending` means that `BOOTSTRAP.md` was deleted, and the next turn ends the first run.
    Open {
        session: String,
        until: String,
        ending: bool,
    },
}

#[derive(Debug, Default, Deserialize)]
pub struct TrackedFile {
    pub approved: Option<ApprovedVersion>,
    /// The file's state at the last check, if that was not the approved version.
    pub pending: Option<Box<FileChange>>,
    /// The change that the last restore undid.
    pub displaced: Option<Box<FileChange>>,
    /// Oldest first.
    #[serde(default)]
    pub history: Vec<HistoryEntry>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct FileVersion {
    pub sha: Digest,
    pub size: u64,
    /// Permission bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub perm: Option<u32>,
    /// The real path, when a symbolic link leads to the bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ApprovedVersion {
    pub version: FileVersion,
    pub at: String,
    pub by: String,
}

/// The state of a guarded path on disk.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileState {
    Missing,
    File(FileVersion),
    /// Not readable as a file. The reason is stored and is part of the id, so rewording it records a new change.
    Unusable(String),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FileChange {
    #[serde(rename = "seen")]
    pub file_state: FileState,
    pub at: String,
    /// A description of the cause. `calls` has the `seq` of each call that it names.
    pub cause: String,
    pub calls: Vec<u64>,
    pub added: u64,
    pub removed: u64,
    pub remark: Option<DiffAnnotation>,
    /// A file name in `patches/`.
    pub patch: Option<String>,
    /// The version that was on disk just before.
    pub before: Option<FileVersion>,
    /// For the policy, why it cannot be approved.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HistoryEntry {
    pub version: FileVersion,
    pub at: String,
    pub was_approved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// The state on disk, compared with the manifest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DriftState {
    Clean,
    /// Clean, though a change was pending.
    Reverted,
    /// A change that has been recorded already.
    Recorded,
    New,
}

impl Manifest {
    /// Returns an empty record if `key` is untracked.
    pub fn get_file(&self, key: &str) -> &TrackedFile {
        static UNTRACKED_FILE: TrackedFile =
            TrackedFile { approved: None, pending: None, displaced: None, history: Vec::new() };
        self.files.get(key).unwrap_or(&UNTRACKED_FILE)
    }

    pub fn get_file_mut(&mut self, key: &str) -> &mut TrackedFile {
        self.files.entry(key.to_owned()).or_default()
    }
}

impl TrackedFile {
    pub fn baseline(&self) -> Option<&FileVersion> {
        self.approved.as_ref().map(|approved| &approved.version)
    }

    pub fn classify_drift(&self, file_state: &FileState) -> DriftState {
        let is_clean = match (file_state, self.baseline()) {
            (FileState::File(version), Some(approved)) => version.sha == approved.sha && self.has_trusted_path(version),
            (file_state, approved) => *file_state == FileState::Missing && approved.is_none(),
        };
        match &self.pending {
            None if is_clean => DriftState::Clean,
            Some(_) if is_clean => DriftState::Reverted,
            Some(change) if change.file_state.id() == file_state.id() => DriftState::Recorded,
            _ => DriftState::New,
        }
    }

    /// False if `version` was read through an unapproved symlink. Its content may be a secret, so it is hashed and
    /// never copied or shown.
    pub fn has_trusted_path(&self, version: &FileVersion) -> bool {
        version.link.is_none() || self.baseline().is_some_and(|approved| approved.link == version.link)
    }

    /// The change that `approve` would make the baseline.
    pub fn approval_candidate(&self) -> Option<&FileChange> {
        self.pending.as_deref().or(self.displaced.as_deref())
    }

    /// Whether a call made the candidate after another unapproved version, which may be the one that the owner read.
    pub fn was_modified_again_by_tool_call(&self) -> bool {
        let Some(change) = self.approval_candidate().filter(|change| !change.calls.is_empty()) else { return false };
        let previous_entry = self.history.iter().rfind(|entry| entry.version.id() != change.file_state.id());
        previous_entry.is_some_and(|entry| !entry.was_approved && Some(&entry.version) != self.baseline())
    }

    pub fn was_approved_earlier(&self, version: &FileVersion) -> bool {
        let is_same_version = |other: &FileVersion| other.id() == version.id();
        !self.baseline().is_some_and(is_same_version)
            && self.history.iter().any(|entry| entry.was_approved && is_same_version(&entry.version))
    }

    /// The version that was on disk at the last check.
    pub fn last_observed_version(&self) -> Option<&FileVersion> {
        self.pending.as_ref().map_or(self.baseline(), |change| change.file_state.version())
    }

    /// Every version that must stay in the store.
    pub fn versions(&self) -> impl Iterator<Item = &FileVersion> {
        let changes = [&self.pending, &self.displaced].into_iter().flatten();
        let change_versions = changes.flat_map(|change| change.file_state.version().into_iter().chain(&change.before));
        self.baseline().into_iter().chain(change_versions).chain(self.history.iter().map(|entry| &entry.version))
    }

    /// The version whose id starts with `prefix`, or `None` if the prefix is ambiguous.
    pub fn find_version(&self, prefix: &DigestPrefix) -> Option<&FileVersion> {
        let mut matches = self.versions().filter(|version| prefix.matches(version.id()));
        matches.next().filter(|first_item| matches.all(|other| other.id() == first_item.id()))
    }

    /// Makes `version` the baseline; `None` approves a deletion.
    pub fn approve(&mut self, version: Option<FileVersion>, timestamp: &str, actor: &str) {
        if let Some(ApprovedVersion { version, at, .. }) = self.approved.take() {
            self.add_history_entry(HistoryEntry { version, at, was_approved: true, patch: None });
        }
        self.approved = version.map(|version| ApprovedVersion { version, at: timestamp.into(), by: actor.into() });
        (self.pending, self.displaced) = (None, None);
    }

    pub fn add_history_entry(&mut self, mut entry: HistoryEntry) {
        if let Some(index) =
            self.history.iter().position(|existing_entry| existing_entry.version.id() == entry.version.id())
        {
            let existing_entry = self.history.remove(index);
            if existing_entry.was_approved && !entry.was_approved {
                (entry.version, entry.was_approved) = (existing_entry.version, true);
            }
            entry.patch = entry.patch.or(existing_entry.patch);
        }
        self.history.push(entry);
    }

    /// Removes and returns the oldest versions over the limits. The approved ones, the latest two and the largest are
    /// retained, so that a series of small edits cannot evict the version that preceded a truncation.
    pub fn prune_history(&mut self) -> Vec<HistoryEntry> {
        let iter_unapproved_entries = || self.history.iter().filter(|entry| !entry.was_approved);
        let largest_id =
            iter_unapproved_entries().max_by_key(|entry| entry.version.size).map(|entry| entry.version.id());
        let (mut version_count, mut byte_count) =
            (iter_unapproved_entries().count(), iter_unapproved_entries().map(|entry| entry.version.size).sum::<u64>());
        let prunable_range = ..self.history.len().saturating_sub(2);
        let should_prune = |entry: &mut HistoryEntry| {
            let is_over_limit = version_count > MAX_HISTORY_VERSIONS || byte_count > MAX_HISTORY_BYTES;
            let is_pruned = is_over_limit && !entry.was_approved && Some(entry.version.id()) != largest_id;
            if is_pruned {
                (version_count, byte_count) = (version_count - 1, byte_count - entry.version.size);
            }
            is_pruned
        };
        self.history.extract_if(prunable_range, should_prune).collect()
    }
}

impl FileVersion {
    /// The digest that an approval names: the SHA-256 of the content, combined with the symlink's target if there is
    /// one.
    pub fn id(&self) -> Digest {
        self.link.as_ref().map_or(self.sha, |link| Digest::hash_parts(&[b"link\0", &self.sha.0, link.as_bytes()]))
    }
}

impl FileState {
    pub fn version(&self) -> Option<&FileVersion> {
        if let Self::File(version) = self { Some(version) } else { None }
    }

    pub fn id(&self) -> Digest {
        match self {
            Self::Missing => Digest::ZERO,
            Self::File(version) => version.id(),
            Self::Unusable(reason) => Digest::hash_parts(&[b"unusable\0", reason.as_bytes()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_entry(index: u64, size: u64, was_approved: bool) -> HistoryEntry {
        let version = FileVersion { sha: Digest::hash(index.to_string()), size, perm: None, link: None };
        HistoryEntry { version, at: index.to_string(), was_approved, patch: None }
    }

    #[test]
    fn pruning_retains_the_approved_largest_and_latest_versions() {
        let mut file = TrackedFile::default();
        file.add_history_entry(create_entry(0, 10, true));
        file.add_history_entry(create_entry(1, 14_000, false));
        for index in 2..500 {
            file.add_history_entry(create_entry(index, 24, false));
            file.prune_history();
        }
        let timestamps: Vec<_> = file.history.iter().map(|entry| entry.at.as_str()).collect();
        assert_eq!(
            (timestamps.len(), &timestamps[..3], timestamps[MAX_HISTORY_VERSIONS]),
            (MAX_HISTORY_VERSIONS + 1, &["0", "1", "451"][..], "499")
        );
        (500..505).for_each(|index| file.add_history_entry(create_entry(index, MAX_HISTORY_BYTES, false)));
        file.prune_history();
        assert_eq!(file.history.iter().map(|entry| entry.at.as_str()).collect::<Vec<_>>(), ["0", "503", "504"]);
    }

    #[test]
    fn an_ambiguous_prefix_matches_no_version() {
        let mut file = TrackedFile::default();
        let [mut first_item, mut second_item] = [create_entry(1, 1, false), create_entry(2, 1, false)];
        first_item.version.sha.0[..4].fill(0xab);
        second_item.version.sha.0[..4].fill(0xab);
        file.add_history_entry(first_item.clone());
        assert_eq!(file.find_version(&"ABABABAB".parse().unwrap()), Some(&first_item.version));
        file.add_history_entry(second_item);
        assert_eq!(file.find_version(&"abababab".parse().unwrap()), None);
    }
}
