//! The diff between two snapshots.

use aegis_common::error::{Error, Result};
use serde::Serialize;

use super::ledger::{FileChangeKind, Ledger};
use super::ledger_store;
use super::paths::AuditPaths;
use super::roots::to_snapshot_path;
use super::snapshots::{FileDifference, ObjectId, Snapshots, parse_id};
use crate::app::App;
use crate::diff;
use crate::diff::DiffAnnotation;

/// A file with this many changed lines is a major change.
const MAJOR_CHANGE_LINES: u64 = 10;
const MAX_HUNK_LINES: usize = 10;
/// The maximum number of commits searched for a skill's latest change.
const MAX_COMMITS: usize = 10_000;

#[derive(Serialize)]
pub struct SnapshotDiff {
    /// `None` is the empty state before the first snapshot.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Whether `from` is the approved version of the requested skill.
    pub since_approval: bool,
    pub files: Vec<FileDiffSummary>,
}

#[derive(Serialize)]
pub struct FileDiffSummary {
    pub file: String,
    pub status: FileChangeKind,
    pub added: u64,
    pub deleted: u64,
    pub major: bool,
    pub mode_changed: bool,
    pub remark: Option<DiffAnnotation>,
    /// The lines of the new file at which its first few hunks start.
    #[serde(rename = "places")]
    pub hunk_lines: Vec<u64>,
    /// Present only if the changed lines were requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// Without `range`, diffs the last snapshot. With `skill`, it diffs since that skill's approval, or else its latest
/// change.
pub fn diff_snapshots(
    app: &App,
    skill: Option<&str>,
    range: Option<&str>,
    include_patch: bool,
) -> Result<SnapshotDiff> {
    let range = range.map(str::trim);
    if let Some(range) = range.filter(|range| range.is_empty() || range.starts_with('-')) {
        return Err(Error::Refused(format!("{range:?} is not a commit range; write one such as HEAD~2..HEAD~1")));
    }
    let build_no_snapshots_error = || Error::Invalid("there are no snapshots yet; run `aegis skills scan`".into());
    let directory = AuditPaths::new(app).get_snapshots_directory();
    let snapshots =
        directory.join(".git").is_dir().then(|| Snapshots::open(&directory)).ok_or_else(build_no_snapshots_error)??;
    // The branch is not authenticated, so HEAD is the commit in the anchored ledger.
    let (head, ledger) = match ledger_store::read_ledger(app)? {
        Some(ledger) => (ledger.head.as_deref().and_then(parse_id), ledger),
        None => (snapshots.read_head()?, Ledger::default()),
    };
    let head = head.ok_or_else(build_no_snapshots_error)?;
    if snapshots.find_tree(head, "")?.is_some_and(|tree| tree.is_empty_tree()) && snapshots.read_parent(head)?.is_none()
    {
        return Err(build_no_snapshots_error());
    }
    // A removed skill exists only in the snapshots.
    let resolved = skill.map(|name| (name.trim().trim_end_matches('/'), ledger.resolve_key(name)));
    let key = resolved.as_ref().map(|(name, key)| key.as_deref().unwrap_or(name));
    let path = key.map(to_snapshot_path).unwrap_or_default();
    let find_tree = |commit: Option<ObjectId>| commit.map_or(Ok(None), |commit| snapshots.find_tree(commit, &path));

    let unapproved_key = key.filter(|key| range.is_none() && ledger.find_valid_approval(key).is_none());
    let approved_commit = unapproved_key.and_then(|key| parse_id(ledger.approvals.get(key)?.commit.as_ref()?));
    let approved_commit = approved_commit.filter(|&commit| snapshots.has_object(commit).unwrap_or(false));
    let [from, to] = match (range, approved_commit) {
        (Some(range), _) => resolve_range(&snapshots, range, head)?,
        (None, Some(_)) => [approved_commit, Some(head)],
        (None, None) if key.is_some() => find_latest_change(&snapshots, &path, head)?,
        (None, None) => [snapshots.read_parent(head)?, Some(head)],
    };
    let (trees, prefix) = ([find_tree(from)?, find_tree(to)?], key.map(|_| format!("{path}/")).unwrap_or_default());
    if let (Some((_, Err(error))), [None, None]) = (resolved, trees) {
        return Err(error);
    }
    let mut files = Vec::new();
    snapshots
        .compare_trees(trees, &prefix, &mut |difference| files.push(FileDiffSummary::new(difference, include_patch)))?;
    let [from, to] = [from, to].map(|commit| commit.map(|commit| commit.to_string()));
    Ok(SnapshotDiff { from, to, since_approval: approved_commit.is_some(), files })
}

/// A single revision resolves to the range from its parent.
fn resolve_range(snapshots: &Snapshots, range: &str, head: ObjectId) -> Result<[Option<ObjectId>; 2]> {
    let resolve_revision = |revision: &str| snapshots.resolve_revision(revision.trim(), head);
    match range.split_once("...").or_else(|| range.split_once("..")) {
        Some((from, to)) => Ok([resolve_revision(from)?, resolve_revision(to)?]),
        None => {
            let commit = resolve_revision(range)?;
            Ok([commit.map_or(Ok(None), |commit| snapshots.read_parent(commit))?, commit])
        }
    }
}

fn find_latest_change(snapshots: &Snapshots, path: &str, head: ObjectId) -> Result<[Option<ObjectId>; 2]> {
    let (mut commit, head_tree) = (head, snapshots.find_tree(head, path)?);
    for _ in 0..MAX_COMMITS {
        match snapshots.read_parent(commit)? {
            Some(parent) if snapshots.find_tree(parent, path)? == head_tree => commit = parent,
            parent => return Ok([parent, Some(commit)]),
        }
    }
    Ok([Some(commit), Some(head)])
}

impl FileDiffSummary {
    fn new(FileDifference { path, status, mode_changed, diff }: FileDifference, include_patch: bool) -> Self {
        let parse_hunk_start = |line: &[u8]| {
            let (_, new_range) = str::from_utf8(line.strip_prefix(b"@@ ")?).ok()?.split_once('+')?;
            new_range.split_once(',')?.0.parse().ok()
        };
        let hunk_starts = diff.patch.split(|&byte| byte == b'\n').filter_map(parse_hunk_start);
        Self {
            file: path,
            status,
            added: diff.added_lines,
            deleted: diff.removed_lines,
            major: diff.added_lines + diff.removed_lines >= MAJOR_CHANGE_LINES,
            mode_changed,
            remark: diff.annotation,
            hunk_lines: hunk_starts.take(MAX_HUNK_LINES).collect(),
            patch: include_patch.then(|| diff::escape_patch(&diff.patch)),
        }
    }
}
