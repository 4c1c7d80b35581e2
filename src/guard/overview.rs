//! Queries of the guard's state. Only [`Workspace::list_reviews`], [`Workspace::list_history`] and
//! [`Workspace::save_review_markers`] write: they record what is shown.

use std::io::Cursor;
use std::path::PathBuf;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use serde::Serialize;

use super::decide::FileSelection;
use super::file_reader;
use super::file_reader::FileReader;
use super::finding::Finding;
use super::manifest::{ApprovedVersion, DriftState, FileState, FileVersion, POLICY_KEY};
use super::policy::Mode;
use super::store::SeekableRead;
use super::workspace::{LoadedManifest, Workspace, WorkspaceState, read_regular_file};
use crate::app::App;
use crate::diff;
use crate::diff::MAX_CHANGED_RANGE_BYTES;
use crate::history::cause::CauseFinder;
use crate::host::authorization;
use crate::review::actor::Actor;

/// An overview makes diffs for this many changes.
const MAX_DIFFS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceOverview {
    /// As in the `workspace` field of the guard's entries.
    pub id: String,
    /// The agent's id, where the workspace is an agent's.
    pub label: String,
    pub workspace: PathBuf,
    /// How many files have a baseline.
    pub guarded: usize,
    /// Changes that await a decision, and state damage. Those in restore mode are held.
    pub pending: Vec<ChangeReview>,
    /// Changes that were undone, and can still be approved.
    pub restored: Vec<ChangeReview>,
}

#[derive(Serialize)]
pub struct ChangeReview {
    #[serde(flatten)]
    pub finding: Finding,
    /// A unified diff with invisible characters escaped. It contains file content.
    pub diff: Option<String>,
    #[serde(skip)]
    pub patch: Vec<u8>,
}

pub struct FileStatus {
    pub path: String,
    pub absolute_path: PathBuf,
    pub mode: Mode,
    pub priority: Option<String>,
    pub approved_version: Option<ApprovedVersion>,
    /// Where the approved bytes are, if they exist.
    pub snapshot: Option<PathBuf>,
    /// `None` if the file was not hashed.
    pub file_state: Option<FileState>,
    pub is_ok: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionSummary {
    pub path: String,
    pub digest: Digest,
    pub size: u64,
    pub at: String,
    pub is_approved: bool,
    pub was_approved: bool,
    pub is_on_disk: bool,
}

/// Every guarded workspace as it is on disk now. It writes nothing.
pub fn list_overviews(app: &App, include_diffs: bool) -> Result<Vec<WorkspaceOverview>> {
    Workspace::list_all(app)
        .iter()
        .filter_map(|workspace| workspace.build_overview(include_diffs).transpose())
        .collect()
}

/// The patch of a `drift` entry, from its `workspace`, `patch` and `patch_sha` fields, with invisible characters
/// escaped. `None` if it was deleted or modified.
pub fn read_stored_patch(app: &App, workspace_id: &str, patch_name: &str, patch_sha: Digest) -> Option<String> {
    let workspace = Workspace::list_all(app).into_iter().find(|candidate| candidate.id == workspace_id)?;
    read_regular_file(&workspace.get_patch_path(patch_name))
        .filter(|bytes| Digest::hash(bytes) == patch_sha)
        .map(|bytes| diff::escape_patch(&bytes))
}

impl ChangeReview {
    fn new(finding: Finding, diff: Option<diff::Diff>) -> Self {
        let patch = diff.map(|diff| diff.patch).unwrap_or_default();
        Self { finding, diff: (!patch.is_empty()).then(|| diff::escape_patch(&patch)), patch }
    }
}

impl Workspace<'_> {
    /// `None` if the workspace has no baseline. It writes nothing.
    pub fn build_overview(&self, include_diffs: bool) -> Result<Option<WorkspaceOverview>> {
        let (id, label, workspace) = (self.id.clone(), self.find_label(), self.paths.workspace.clone());
        let mut overview =
            WorkspaceOverview { id, label, workspace, guarded: 0, pending: Vec::new(), restored: Vec::new() };
        let loaded_manifest = match self.load()? {
            WorkspaceState::Uninitialized => return Ok(None),
            WorkspaceState::Verified(loaded_manifest) => loaded_manifest,
            WorkspaceState::Corrupt(reason) => {
                overview
                    .pending
                    .push(ChangeReview::new(Finding::from_corruption(&self.baselines_path(), reason), None));
                return Ok(Some(overview));
            }
        };
        let LoadedManifest { manifest, policy, .. } = &*loaded_manifest;
        let keys = self.list_keys(policy, manifest, false)?;
        let keys: Vec<_> = keys.iter().map(|(key, _)| key.as_str()).chain([POLICY_KEY]).collect();
        let mut cause_finder = CauseFinder::new(self.app);
        for (key, file_state) in keys
            .iter()
            .zip(file_reader::map_with_reader(&keys, |reader, key| reader.hash_file(&self.paths.resolve_key(key))))
        {
            let file = manifest.get_file(key);
            overview.guarded += usize::from(file.approved.is_some() && *key != POLICY_KEY);
            let needs_diff = include_diffs && overview.pending.len() + overview.restored.len() < MAX_DIFFS;
            let compute_stored_diff =
                || self.compute_diff(key, file, &file.approval_candidate().filter(|_| needs_diff)?.file_state, None);
            match file.classify_drift(&file_state) {
                DriftState::Recorded => {
                    overview.pending.push(ChangeReview::new(
                        self.build_finding(manifest, policy, key, file.approval_candidate()),
                        compute_stored_diff(),
                    ));
                }
                DriftState::New => {
                    let (file_state, source) = self.read_unrecorded_file(key, file_state);
                    let diff = self.compute_diff(key, file, &file_state, source);
                    let change = self.build_change(
                        key,
                        file,
                        file_state,
                        diff.as_ref(),
                        &cause_finder.find_path_cause(&self.paths.resolve_key(key)),
                    );
                    overview.pending.push(ChangeReview::new(
                        self.build_finding(manifest, policy, key, Some(&change)),
                        diff.filter(|_| needs_diff),
                    ));
                }
                DriftState::Clean => {
                    overview.restored.extend(
                        self.build_displaced_finding(manifest, policy, key)
                            .map(|finding| ChangeReview::new(finding, compute_stored_diff())),
                    );
                }
                DriftState::Reverted => {}
            }
        }
        for review in &mut overview.pending {
            review.finding = self.with_snapshot_error(std::mem::take(&mut review.finding));
        }
        Ok(Some(overview))
    }

    /// Reads the file once more, into memory, so that its digest and its diff are of the same bytes.
    fn read_unrecorded_file(&self, key: &str, file_state: FileState) -> (FileState, Option<Box<dyn SeekableRead>>) {
        if file_state.version().is_none_or(|version| version.size > MAX_CHANGED_RANGE_BYTES) {
            return (file_state, None);
        }
        let mut bytes = Vec::new();
        (
            FileReader::new().hash_and_copy_file(&self.paths.resolve_key(key), &mut bytes),
            Some(Box::new(Cursor::new(bytes))),
        )
    }

    /// The open changes among `selection`, or among everything, each with its diff.
    pub fn list_reviews(&self, selection: Option<&FileSelection>, actor: &Actor) -> Result<Vec<ChangeReview>> {
        self.with_transaction(actor, |transaction| {
            transaction.check(false)?;
            let mut keys = transaction.resolve_selection(selection.unwrap_or(&FileSelection::All))?;
            keys.extend(selection.is_none().then(|| POLICY_KEY.into()));
            let build_review = |key: &String| {
                let file = transaction.manifest.get_file(key);
                let displaced_finding = self
                    .build_displaced_finding(&transaction.manifest, &transaction.policy, key)
                    .filter(|_| file.pending.is_none());
                let diff = self.compute_diff(key, file, &file.approval_candidate()?.file_state, None);
                Some(ChangeReview::new(
                    self.with_snapshot_error(displaced_finding.unwrap_or_else(|| transaction.build_finding(key))),
                    diff,
                ))
            };
            Ok(keys.iter().filter_map(build_review).collect())
        })
    }

    /// Saves a review marker for each of `reviews`: an approval without a digest fails if the file has changed since.
    pub fn save_review_markers(&self, reviews: &[ChangeReview]) -> Result<()> {
        let findings = reviews.iter().filter(|_| !authorization::is_agent_shell()).map(|review| &review.finding);
        findings
            .filter_map(|finding| Some((&finding.key, finding.digest?)))
            .try_for_each(|(key, id)| self.save_review_marker(key, id))
    }

    /// The stored versions of each selected file, oldest first.
    pub fn list_history(&self, selection: &FileSelection, actor: &Actor) -> Result<Vec<VersionSummary>> {
        self.with_transaction(actor, |transaction| {
            transaction.check(false)?;
            let mut summaries = Vec::new();
            for key in transaction.resolve_selection(selection)? {
                let file = transaction.manifest.get_file(&key);
                let has_id = |version: Option<&FileVersion>, id| version.is_some_and(|version| version.id() == id);
                let history = file.history.iter().filter(|entry| !has_id(file.baseline(), entry.version.id()));
                let approved_version = file
                    .approved
                    .iter()
                    .map(|approved_version| (&approved_version.version, &approved_version.at, true));
                let mut versions: Vec<_> = approved_version
                    .chain(history.map(|entry| (&entry.version, &entry.at, entry.was_approved)))
                    .collect();
                versions.sort_by_key(|&(_, timestamp, _)| timestamp);
                summaries.extend(versions.into_iter().map(|(version, timestamp, was_approved)| VersionSummary {
                    path: self.paths.format_key(&key),
                    digest: version.id(),
                    size: version.size,
                    at: timestamp.clone(),
                    is_approved: has_id(file.baseline(), version.id()),
                    was_approved,
                    is_on_disk: has_id(file.last_observed_version(), version.id()),
                }));
            }
            Ok(summaries)
        })
    }

    /// Returns the time of the first baseline, and the status of the policy's files or only of `path`. With
    /// `should_hash` the files are hashed, and ignored files are listed too. It writes nothing.
    pub fn list_file_statuses(
        &self,
        path: Option<&str>,
        should_hash: bool,
    ) -> Result<(Option<String>, Vec<FileStatus>)> {
        let (manifest, policy, is_initialized) = match self.load()? {
            WorkspaceState::Verified(loaded_manifest) => (loaded_manifest.manifest, loaded_manifest.policy, true),
            WorkspaceState::Uninitialized | WorkspaceState::Corrupt(_) => {
                (self.create_empty_manifest(), self.load_default_policy()?, false)
            }
        };
        let keys = match path {
            Some(input) => vec![self.to_key(input)],
            None => self.list_keys(&policy, &manifest, should_hash)?.into_iter().map(|(key, _)| key).collect(),
        };
        let store = self.open_object_store();
        let files = file_reader::map_with_reader(&keys, |reader, key| {
            let (file, target, absolute_path) =
                (manifest.get_file(key), policy.find_target(key), self.paths.resolve_key(key));
            let mode = target.map_or(Mode::Ignore, |target| target.mode);
            let file_state = should_hash.then(|| reader.hash_file(&absolute_path));
            let is_clean =
                |file_state| matches!(file.classify_drift(file_state), DriftState::Clean | DriftState::Reverted);
            FileStatus {
                path: key.clone(),
                mode,
                priority: target.and_then(|target| target.priority.clone()),
                approved_version: file.approved.clone(),
                snapshot: file
                    .baseline()
                    .map(|approved_version| store.get_object_path(approved_version.sha))
                    .filter(|path| path.exists()),
                is_ok: mode == Mode::Ignore || file_state.as_ref().is_none_or(is_clean),
                absolute_path,
                file_state,
            }
        });
        Ok((is_initialized.then_some(manifest.created_at), files))
    }
}
