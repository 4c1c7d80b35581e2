//! The state of the skill audit: observations and approvals, each anchored by the signed log. `docs/skills.md` defines
//! the format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::text::escape_unprintable_chars;
use aegis_detect::{Finding, Level};
use aegis_log::event::SkillChangeKind;
use serde::{Deserialize, Serialize};

use super::fingerprint::{Fingerprint, SkillMetadata};
use crate::review::digest_prefix::DigestPrefix;
use crate::review::store::{AnchoredDocument, FORMAT_VERSION, encode_document, parse_document};

/// The maximum number of unreported removals retained. `logs.ndjson` and the signed log have all of them.
const MAX_UNREPORTED_REMOVALS: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub version: u32,
    pub updated_at: String,
    /// The digest of the previous observations.
    pub previous: Option<Digest>,
    /// The digest of the rules that rated the skills. `None` before the first scan.
    pub rules: Option<Digest>,
    /// The latest snapshot commit.
    pub head: Option<String>,
    /// The length of `logs.ndjson` before this ledger's records.
    pub records_at: u64,
    #[serde(rename = "places")]
    pub roots: SkillRoots,
    /// By key: a skill's path below its root, after `LABEL:` unless the root is the first workspace's.
    pub skills: BTreeMap<String, SkillRecord>,
    /// Stored as a separate document.
    #[serde(default, skip_serializing)]
    pub approvals: BTreeMap<String, Approval>,
    pub unreported: UnreportedChanges,
}

/// Directories that one process registered, and that every later scan must cover.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SkillRoots {
    /// By label. The first workspace's label is empty.
    pub workspaces: BTreeMap<String, WorkspaceRoot>,
    /// The directory of the host's bundled skills.
    pub bundled: Option<PathBuf>,
    /// The gateway's working directory, against which relative paths in its configuration resolve.
    pub host_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkspaceRoot {
    pub path: PathBuf,
    /// Whether it is a session's working directory. Its skills have the lowest precedence.
    pub is_session: bool,
}

/// A skill as of the last scan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SkillRecord {
    pub path: String,
    /// The name under which the host loads it. `None` for a directory without `SKILL.md`.
    pub name: Option<String>,
    pub meta: SkillMetadata,
    #[serde(rename = "print")]
    pub fingerprint: Fingerprint,
    pub tree_sha256: String,
    /// Its tree in the snapshots.
    pub tree: Option<String>,
    /// The detector's rating; see [`Self::get_level`].
    #[serde(rename = "detected")]
    pub detected_level: Level,
    /// The most severe findings above low.
    pub findings: Vec<Finding>,
    /// The agent's review of this version. `None` while it is pending.
    pub review: Option<AgentReview>,
    /// The keys of the skills that this one shadows.
    pub shadows: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentReview {
    pub level: Level,
    /// Untrusted: the skill may have influenced the agent's text.
    pub reason: String,
    pub agent: String,
    #[serde(rename = "at")]
    pub reviewed_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    /// `None` for an imported approval that the first scan did not bind to a version.
    pub digest: Option<Digest>,
    pub tree_sha256: String,
    pub approved_at: String,
    pub approved_by: String,
    pub risk_level_at_approval: Level,
    /// The snapshot that holds the approved version.
    pub commit: Option<String>,
}

/// The changes that no `scan` or `notify` has printed yet, because the gateway detected them or a command was
/// interrupted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UnreportedChanges {
    /// Regenerated on each change. It is written to the file `reported` once the changes are printed.
    pub id: String,
    pub changes: BTreeMap<String, SkillChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkillChange {
    pub kind: SkillChangeKind,
    /// The version that was added or removed. `None` once several changes are merged.
    pub version: Option<Digest>,
    /// Whether the version before it was approved.
    pub was_approved: bool,
    /// Whether several changes were merged into this one.
    pub is_merged: bool,
    /// A description of the calls that caused it.
    pub cause: Option<String>,
    pub files: BTreeMap<String, FileChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub added: u64,
    pub deleted: u64,
    pub status: FileChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileChangeKind {
    Added,
    Modified,
    Deleted,
}

impl Ledger {
    /// Returns the approval of `key` if it matches the last scanned version.
    pub fn find_valid_approval(&self, key: &str) -> Option<&Approval> {
        let digest = self.skills.get(key)?.fingerprint.digest;
        self.approvals.get(key).filter(|approval| approval.digest == Some(digest))
    }

    /// Whether `key` is rated high or above, and no valid approval covers that level.
    pub fn needs_decision(&self, key: &str) -> bool {
        let level = self.skills.get(key).map(SkillRecord::get_level).unwrap_or_default();
        level >= Level::High
            && self.find_valid_approval(key).is_none_or(|approval| approval.risk_level_at_approval < level)
    }

    /// Whether `key` needs a decision, or shadows another skill without an approval.
    pub fn is_urgent(&self, key: &str) -> bool {
        let shadows_others = self.skills.get(key).is_some_and(|skill| !skill.shadows.is_empty());
        self.needs_decision(key) || (shadows_others && self.find_valid_approval(key).is_none())
    }

    /// Whether no approval covers the skill as it is now.
    pub fn is_undecided(&self, key: &str) -> bool {
        self.find_valid_approval(key).is_none() || self.needs_decision(key)
    }

    pub fn find_shadowing_skills<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a String> {
        self.skills.iter().filter(move |(_, skill)| skill.shadows.iter().any(|other| other == key)).map(|(key, _)| key)
    }

    /// Resolves `query`: a full key, or a directory name or declared name that is unique.
    pub fn resolve_key(&self, query: &str) -> Result<String> {
        let keys: Vec<_> = self.skills.keys().chain(self.approvals.keys()).map(String::as_str).collect();
        if keys.contains(&query) { Ok(query.into()) } else { self.resolve_key_from_candidates(query, keys) }
    }

    /// Returns the only element of `keys` whose key, directory name or declared name is `query`.
    pub fn resolve_key_from_candidates(&self, query: &str, mut keys: Vec<&str>) -> Result<String> {
        let query = query.trim().trim_end_matches('/');
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|&key| {
            let declared_name = self.skills.get(key).and_then(|skill| skill.name.as_deref());
            let escaped_key = escape_unprintable_chars(key);
            let names = [Some(&*escaped_key), key.rsplit([':', '/']).next(), declared_name];
            names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(query))
        });
        match keys[..] {
            [key] => Ok(key.into()),
            [] => Err(Error::Invalid(format!("no skill is called {query:?}; `aegis skills list` lists the keys"))),
            _ => {
                Err(Error::Invalid(format!("{query:?} could be any of {keys:?}; specify the full key or --workspace")))
            }
        }
    }
}

#[derive(Deserialize, Serialize)]
struct ApprovalsDocument<Approvals> {
    version: u32,
    approvals: Approvals,
}

impl AnchoredDocument for Ledger {
    fn encode_observations(&self) -> Option<Vec<u8>> {
        Some(encode_document(self))
    }

    fn encode_approvals(&self) -> Option<Vec<u8>> {
        let document = ApprovalsDocument { version: FORMAT_VERSION, approvals: &self.approvals };
        (!self.approvals.is_empty()).then(|| encode_document(&document))
    }

    fn decode(observations: Option<&[u8]>, approvals: Option<&[u8]>) -> Result<Self> {
        let ledger = observations.map(|bytes| parse_document(bytes, FORMAT_VERSION, |ledger: &Self| ledger.version));
        let approvals = approvals
            .map(|bytes| parse_document(bytes, FORMAT_VERSION, |document: &ApprovalsDocument<_>| document.version));
        let approvals = approvals.transpose()?.map(|document| document.approvals).unwrap_or_default();
        Ok(Self { approvals, ..ledger.transpose()?.unwrap_or_default() })
    }

    fn decode_version_1(bytes: &[u8]) -> Result<Self> {
        Ok(Self { version: FORMAT_VERSION, ..parse_document(bytes, 1, |ledger: &Self| ledger.version)? })
    }
}

impl SkillRecord {
    /// The effective rating: an agent's review can raise it and never lowers it.
    pub fn get_level(&self) -> Level {
        self.review.as_ref().map_or(self.detected_level, |review| review.level.max(self.detected_level))
    }
}

impl UnreportedChanges {
    pub fn add_changes(&mut self, changes: impl IntoIterator<Item = (String, SkillChange)>) {
        for (key, newer_change) in changes {
            let change = match self.changes.remove(&key) {
                // Installers remove a directory before they recreate it.
                Some(older_change)
                    if older_change.kind == SkillChangeKind::Removed
                        && older_change.has_same_version(&newer_change) =>
                {
                    continue;
                }
                Some(older_change) => SkillChange { version: None, ..older_change.merge_change(newer_change) },
                None => newer_change,
            };
            self.changes.insert(key, change);
        }
        let mut removal_count = 0;
        self.changes.retain(|_, change| {
            removal_count += usize::from(change.kind == SkillChangeKind::Removed);
            change.kind != SkillChangeKind::Removed || removal_count <= MAX_UNREPORTED_REMOVALS
        });
        self.id = uuid::Uuid::new_v4().to_string();
    }
}

impl SkillChange {
    pub fn new(kind: SkillChangeKind, files: BTreeMap<String, FileChange>) -> Self {
        Self { kind, version: None, was_approved: false, is_merged: false, cause: None, files }
    }

    /// Lines added and deleted.
    pub fn count_lines(&self) -> (u64, u64) {
        self.files.values().fold((0, 0), |(added, deleted), file| (added + file.added, deleted + file.deleted))
    }

    fn has_same_version(&self, other: &Self) -> bool {
        self.version.is_some() && self.version == other.version
    }

    fn merge_change(mut self, newer_change: Self) -> Self {
        match (self.kind, newer_change.kind) {
            (_, SkillChangeKind::Rerated) => return self,
            (SkillChangeKind::Rerated, _) | (_, SkillChangeKind::Removed) => return newer_change,
            (SkillChangeKind::Removed, _) => self.kind = SkillChangeKind::Changed,
            (SkillChangeKind::Added | SkillChangeKind::Changed, _) => {}
        }
        for (path, mut file) in newer_change.files {
            if let Some(older_change) = self.files.remove(&path) {
                (file.added, file.deleted) = (file.added + older_change.added, file.deleted + older_change.deleted);
                file.status = match (older_change.status, file.status) {
                    (FileChangeKind::Added, FileChangeKind::Deleted) => continue,
                    (FileChangeKind::Added, _) => FileChangeKind::Added,
                    (_, FileChangeKind::Deleted) => FileChangeKind::Deleted,
                    _ => FileChangeKind::Modified,
                };
            }
            self.files.insert(path, file);
        }
        Self { cause: newer_change.cause, is_merged: true, ..self }
    }
}

/// Returns the first 12 hex digits, the form that is displayed and entered.
pub fn format_short_digest(digest: Digest) -> String {
    digest.to_hex()[..12].into()
}

/// `None` unless `text` is a digest, or a prefix of at least the 12 digits of [`format_short_digest`].
pub fn parse_digest(text: &str) -> Option<DigestPrefix> {
    text.parse().ok().filter(|prefix: &DigestPrefix| prefix.digit_count() >= 12)
}

pub fn matches_digest(text: &str, digest: Digest) -> bool {
    parse_digest(text).is_some_and(|prefix| prefix.matches(digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_ledger_migrates_to_the_frozen_version_2_documents() {
        let version_1 = include_str!("../../__test__/skills/fixtures/ledger-1.json");
        let observations = include_bytes!("../../__test__/skills/fixtures/ledger-2-observations.json").trim_ascii_end();
        let approvals = include_bytes!("../../__test__/skills/fixtures/ledger-2-approvals.json").trim_ascii_end();
        let version_1_ledger = Ledger::decode_version_1(version_1.as_bytes()).unwrap();

        assert_eq!(
            format!("{:?}", Ledger::decode(Some(observations), Some(approvals)).unwrap()),
            format!("{version_1_ledger:?}")
        );
        assert_eq!(version_1_ledger.encode_observations().as_deref(), Some(observations));
        assert_eq!(version_1_ledger.encode_approvals().as_deref(), Some(approvals));
        let observations_with_approvals = version_1.replacen(r#""version":1"#, r#""version":2"#, 1);
        assert!(Ledger::decode(Some(observations_with_approvals.as_bytes()), None).unwrap().approvals.is_empty());
    }

    #[test]
    fn reads_version_1() {
        let ledger = Ledger::decode_version_1(include_bytes!("../../__test__/skills/fixtures/ledger-1.json")).unwrap();
        assert!(ledger.find_valid_approval("weather").is_some() && !ledger.needs_decision("weather"));
        assert!(ledger.needs_decision("managed:weather"));
        assert_eq!(Vec::from_iter(ledger.find_shadowing_skills("managed:weather")), ["weather"]);
        assert_eq!(ledger.unreported.changes["weather"].count_lines(), (5, 0));
    }

    #[test]
    fn unreported_changes_are_merged() {
        let create_change = |kind, status| {
            let files = [("a".into(), FileChange { added: 2, deleted: 1, status })].into();
            [("x".into(), SkillChange::new(kind, files))]
        };
        let mut unreported = UnreportedChanges::default();
        let mut add_change = |kind, status| {
            unreported.add_changes(create_change(kind, status));
            let merged = &unreported.changes["x"];
            (merged.kind, merged.files["a"].status, merged.count_lines())
        };
        assert_eq!(
            add_change(SkillChangeKind::Added, FileChangeKind::Added),
            (SkillChangeKind::Added, FileChangeKind::Added, (2, 1))
        );
        assert_eq!(
            add_change(SkillChangeKind::Changed, FileChangeKind::Modified),
            (SkillChangeKind::Added, FileChangeKind::Added, (4, 2))
        );
        assert_eq!(
            add_change(SkillChangeKind::Removed, FileChangeKind::Deleted),
            (SkillChangeKind::Removed, FileChangeKind::Deleted, (2, 1))
        );
        assert_eq!(
            add_change(SkillChangeKind::Added, FileChangeKind::Added),
            (SkillChangeKind::Changed, FileChangeKind::Modified, (4, 2))
        );
    }
}
