//! Compares the disk with the baselines, and records each change once.

use std::collections::HashSet;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::time;
use aegis_log::event::{Cause, Drift, Event, GuardApproval, GuardEvent};
use serde::Serialize;

use super::file_reader::FileReader;
use super::finding::{Finding, FindingStatus};
use super::manifest::{DriftState, FileChange, FileState, FirstRun, HistoryEntry, Manifest, POLICY_KEY, TrackedFile};
use super::policy::{Mode, Policy, Selector, Target};
use super::transaction::ManifestTransaction;
use super::workspace::{Workspace, WorkspaceState, get_guard_directory};
use super::{alert_messages, file_reader, policy, scan, swap};
use crate::diff::Diff;
use crate::history::cause::CauseFinder;
use crate::review::actor::Actor;

/// Clean files are listed only up to this count, which bounds the size of a clean reply.
const MAX_LISTED_CLEAN_FILES: usize = 20;
pub const FIRST_RUN_FILE: &str = "BOOTSTRAP.md";

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckResult {
    pub at: String,
    /// How many guarded files are as approved.
    pub clean_count: usize,
    /// Sorted by path.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub clean_files: Vec<Finding>,
}

impl Workspace<'_> {
    /// Reports every guarded file that differs from its baseline. With `should_restore`, also restores the changed
    /// restore-mode files.
    pub fn check(&self, should_restore: bool, actor: &Actor) -> Result<CheckResult> {
        let run_check = || match self.load()? {
            WorkspaceState::Verified(loaded_manifest) => ManifestTransaction::resume(self, *loaded_manifest, actor)?
                .run(|transaction| transaction.check(should_restore)),
            WorkspaceState::Corrupt(reason) => self.report_corrupt_state(reason, actor),
            WorkspaceState::Uninitialized => self.report_uninitialized_state(),
        };
        // A directory that was never guarded gets no state, not even a lock.
        if !self.default_state_directory().exists() && matches!(self.load()?, WorkspaceState::Uninitialized) {
            return self.report_uninitialized_state();
        }
        self.with_lock(run_check)
    }

    pub fn report_corrupt_state(&self, reason: String, actor: &Actor) -> Result<CheckResult> {
        let finding = Finding::from_corruption(&self.baselines_path(), reason);
        if alert_messages::queue_corruption_alert(self, &finding)? {
            let event = GuardEvent::Corruption { path: "baselines.json".into(), is_repaired: false };
            self.app.record_event(Event::Guard(self.build_context(actor), event))?;
            self.app.flush()?;
        }
        Ok(CheckResult {
            at: time::format_timestamp(jiff::Timestamp::now()),
            findings: vec![finding],
            ..CheckResult::default()
        })
    }

    fn report_uninitialized_state(&self) -> Result<CheckResult> {
        let (policy, manifest) = (self.load_default_policy()?, self.create_empty_manifest());
        let build_new_finding =
            |key: &str| Finding { status: FindingStatus::New, ..self.build_finding(&manifest, &policy, key, None) };
        let mut findings: Vec<_> =
            policy.paths().filter(|key| self.paths.resolve_key(key).exists()).map(build_new_finding).collect();
        if findings.is_empty() {
            findings.extend(
                self.load_verified_manifest()
                    .err()
                    .map(|reason| Finding::from_corruption(&self.baselines_path(), reason.to_string())),
            );
        }
        Ok(CheckResult { at: time::format_timestamp(jiff::Timestamp::now()), findings, ..CheckResult::default() })
    }

    /// The keys that `policy` matches, with their targets.
    pub fn list_keys<'p>(
        &self,
        policy: &'p Policy,
        manifest: &Manifest,
        include_ignored: bool,
    ) -> Result<Vec<(String, &'p Target)>> {
        scan::list_keys(
            &self.paths,
            policy,
            manifest,
            &[&get_guard_directory(self.app), &self.paths.state],
            include_ignored,
        )
    }

    /// Builds the change record for `file_state`, with `patch` unset.
    pub fn build_change(
        &self,
        key: &str,
        file: &TrackedFile,
        file_state: FileState,
        diff: Option<&Diff>,
        cause: &Cause,
    ) -> FileChange {
        let policy_version = file_state
            .version()
            .filter(|version| key == POLICY_KEY && self.open_object_store().get_object_path(version.sha).exists());
        let policy_error = policy_version.and_then(|version| self.read_stored_policy(version.sha).err());
        let policy_error = policy_error.map(|error| format!("{error}; the approved policy stays in force"));
        FileChange {
            file_state,
            at: time::format_timestamp(jiff::Timestamp::now()),
            cause: cause.to_string(),
            calls: cause.calls().iter().map(|call| call.seq).collect(),
            added: diff.map_or(0, |diff| diff.added_lines),
            removed: diff.map_or(0, |diff| diff.removed_lines),
            remark: diff.and_then(|diff| diff.annotation),
            patch: None,
            before: file
                .last_observed_version()
                .filter(|previous_version| file.has_trusted_path(previous_version))
                .cloned(),
            fault: policy_error,
        }
    }

    pub fn read_stored_policy(&self, sha: Digest) -> Result<Policy> {
        let bytes = aegis_common::fs::read_file(&self.open_object_store().get_object_path(sha), policy::MAX_BYTES)?;
        Policy::parse(&bytes, &self.paths.resolve_key(POLICY_KEY), &self.paths.workspace)
    }
}

impl ManifestTransaction<'_> {
    pub fn check(&mut self, should_restore: bool) -> Result<CheckResult> {
        let mut findings = self.finish_restores()?;
        let ScanResult { clean_keys, changed_keys, new_keys } = self.scan_files()?;
        if self.has_lost_observations {
            // The owner may have read an earlier version, so an approval needs a digest or a new review.
            new_keys.iter().try_for_each(|key| self.workspace.save_review_marker(key, self.revision.id()))?;
        }
        let is_restore_candidate =
            |key: &&String| should_restore && self.build_finding(key).mode == Mode::Restore && self.is_restorable(key);
        let restore_keys: HashSet<_> = changed_keys.iter().filter(is_restore_candidate).collect();
        let build_planned_finding = |key: &String| match restore_keys.contains(key) {
            true => Finding { status: FindingStatus::Restored, ..self.build_finding(key) },
            false => self.workspace.with_snapshot_error(self.build_finding(key)),
        };
        alert_messages::queue_change_alerts(self.workspace, self.revision, new_keys.iter().map(build_planned_finding))?;
        self.commit()?;

        let get_baseline = |key: &&String| Some(((*key).clone(), self.manifest.get_file(key).baseline()?.clone()));
        let restored_findings = self.restore_versions(restore_keys.iter().filter_map(get_baseline).collect())?;
        // Earlier alerts reported these changes as pending, and the owner did not request this restore.
        if self.actor.name == Actor::AGENT {
            let new_keys: HashSet<_> = new_keys.iter().collect();
            let was_already_reported =
                |finding: &&Finding| finding.status == FindingStatus::Restored && !new_keys.contains(&finding.key);
            alert_messages::queue_change_alerts(
                self.workspace,
                self.revision,
                restored_findings.iter().filter(was_already_reported).cloned(),
            )?;
        }
        findings.extend(restored_findings);
        let unrestored_keys = changed_keys.iter().filter(|key| !restore_keys.contains(key));
        findings.extend(unrestored_keys.map(|key| self.workspace.with_snapshot_error(self.build_finding(key))));
        findings.append(&mut self.repair_findings);
        findings.sort_by(|left, right| left.path.cmp(&right.path));
        let clean_files = clean_keys
            .iter()
            .filter(|_| clean_keys.len() <= MAX_LISTED_CLEAN_FILES)
            .map(|key| self.build_finding(key))
            .collect();
        Ok(CheckResult { at: self.timestamp.clone(), clean_count: clean_keys.len(), findings, clean_files })
    }

    pub fn build_finding(&self, key: &str) -> Finding {
        self.workspace.build_finding(&self.manifest, &self.policy, key, self.manifest.get_file(key).pending.as_deref())
    }

    /// A check restores only a modified regular file. The owner may have made a deletion or a symlink, so those stay
    /// pending.
    fn is_restorable(&self, key: &str) -> bool {
        let is_intact =
            self.manifest.get_file(key).baseline().is_some_and(|baseline| self.store.is_intact(baseline.sha));
        is_intact
            && self.build_finding(key).status == FindingStatus::Changed
            && swap::ensure_regular_file(&self.workspace.paths.resolve_key(key)).is_ok()
    }

    /// Hashes every guarded file and updates the manifest.
    fn scan_files(&mut self) -> Result<ScanResult> {
        let workspace = self.workspace;
        // A snapshot is hashed whenever it is used. Each check also hashes the snapshots of `path` targets, and only
        // tests that the others exist.
        let is_path_target = |target: &Target| matches!(target.selector, Selector::Path(_));
        let keys = workspace
            .list_keys(&self.policy, &self.manifest, false)?
            .into_iter()
            .map(|(key, target)| (key, is_path_target(target)));
        let keys: Vec<_> = keys.chain([(POLICY_KEY.to_owned(), true)]).collect();
        let stored_digests = self.has_store_changed().then(|| self.store.list_digests());
        let classifications = file_reader::map_with_reader(&keys, |reader, (key, is_explicit)| {
            let file = self.manifest.get_file(key);
            let drift_state = file.classify_drift(&reader.hash_file(&workspace.paths.resolve_key(key)));
            let is_stored = |sha| match *is_explicit || drift_state == DriftState::Reverted {
                true => self.store.is_intact(sha),
                false => stored_digests.as_ref().is_none_or(|stored_digests| stored_digests.contains(&sha)),
            };
            (drift_state, file.baseline().map(|baseline| is_stored(baseline.sha)))
        });

        let (mut result, mut cause_finder) = (ScanResult::default(), CauseFinder::new(workspace.app));
        for ((key, _), (mut drift_state, has_snapshot)) in keys.into_iter().zip(classifications) {
            if drift_state == DriftState::New {
                drift_state = self.record_change(&key, &mut cause_finder)?;
            }
            if drift_state == DriftState::Reverted {
                self.manifest.get_file_mut(&key).pending = None;
                self.add_event(GuardEvent::Revert { path: key.clone() });
            }
            match drift_state {
                DriftState::New => result.new_keys.push(key.clone()),
                DriftState::Clean | DriftState::Reverted if has_snapshot == Some(false) => {
                    self.repair_snapshot(&key)?
                }
                _ => {}
            }
            match drift_state {
                DriftState::New | DriftState::Recorded => result.changed_keys.push(key),
                _ if has_snapshot.is_some() && key != POLICY_KEY => result.clean_keys.push(key),
                _ => {}
            }
        }
        self.detect_first_run_end();
        Ok(result)
    }

    /// Stores a copy of the file and records the change. The record describes the copy, even if the file changes again.
    fn record_change(&mut self, key: &str, cause_finder: &mut CauseFinder) -> Result<DriftState> {
        let (path, mut reader) = (self.workspace.paths.resolve_key(key), FileReader::new());
        let mut file_state = reader.hash_file(&path);
        if file_state.version().is_some_and(|version| self.manifest.get_file(key).has_trusted_path(version)) {
            file_state = self.store.store_file(&mut reader, &path)?;
        }
        let drift_state = self.manifest.get_file(key).classify_drift(&file_state);
        if drift_state != DriftState::New {
            return Ok(drift_state);
        }
        let cause = cause_finder.find_path_cause(&path);
        let is_regular_file = file_state.version().is_some_and(|version| version.link.is_none());
        self.record_drift(key, file_state, &cause)?;
        if is_regular_file && key != POLICY_KEY && self.is_first_run(&cause) {
            alert_messages::queue_first_run_alert(self.workspace, &self.build_finding(key))?;
            self.approve_candidate(key, "first run", None)?;
            return Ok(DriftState::Clean);
        }
        Ok(DriftState::New)
    }

    /// Makes `file_state`, which is in the store, the pending change.
    pub fn record_drift(&mut self, key: &str, file_state: FileState, cause: &Cause) -> Result<()> {
        let file = self.manifest.get_file(key);
        let diff = self.workspace.compute_diff(key, file, &file_state, None);
        let mut change = self.workspace.build_change(key, file, file_state, diff.as_ref(), cause);
        let approved_sha = file.baseline().map(|baseline| baseline.sha);
        if let Some(diff) = &diff {
            change.patch = self.save_patch(key, [approved_sha.unwrap_or_default(), change.file_state.id()], diff)?;
        }
        let line_counts = diff.as_ref().map(|diff| (diff.added_lines, diff.removed_lines));
        let patch = change.patch.clone().zip(diff.map(|diff| Digest::hash(diff.patch)));

        let history_entry =
            change.file_state.version().filter(|version| file.has_trusted_path(version)).map(|version| HistoryEntry {
                version: version.clone(),
                at: change.at.clone(),
                was_approved: false,
                patch: change.patch.clone(),
            });
        let found_sha = change.file_state.version().map(|version| version.sha);
        let file = self.manifest.get_file_mut(key);
        history_entry.into_iter().for_each(|history_entry| file.add_history_entry(history_entry));
        file.pending = Some(Box::new(change));
        let Finding { mode, status, .. } = self.build_finding(key);
        let (path, mode, status, cause) = (key.into(), mode.name(), status.name(), cause.clone());
        let drift = Drift { path, mode, status, approved_sha, actual_sha: found_sha, line_counts, patch, cause };
        self.add_event(GuardEvent::Drift(Box::new(drift)));
        Ok(())
    }

    /// The file matches its baseline, so the snapshot can be recreated from it.
    fn repair_snapshot(&mut self, key: &str) -> Result<()> {
        self.store.store_file(&mut FileReader::new(), &self.workspace.paths.resolve_key(key))?;
        let error = Some("its approved snapshot was damaged or missing, and has been made again from the file".into());
        self.report_corruption(Finding { status: FindingStatus::Damaged, error, ..self.build_finding(key) }, key)
    }

    /// Whether only the first-run conversation can have made a change.
    fn is_first_run(&self, cause: &Cause) -> bool {
        let Some(FirstRun::Open { session, until, .. }) = &self.manifest.first_run else { return false };
        self.timestamp < *until
            && !cause.calls().is_empty()
            && cause.calls().iter().all(|call| call.session == *session)
    }

    fn detect_first_run_end(&mut self) {
        let first_run = match &self.manifest.first_run {
            Some(FirstRun::Awaited) => None,
            Some(FirstRun::Open { session, until, ending: false }) => {
                Some(FirstRun::Open { session: session.clone(), until: until.clone(), ending: true })
            }
            _ => return,
        };
        if !self.workspace.paths.resolve_key(FIRST_RUN_FILE).exists() {
            self.set_first_run(first_run);
        }
    }

    pub fn set_first_run(&mut self, first_run: Option<FirstRun>) {
        let (status, session) = match &first_run {
            Some(FirstRun::Open { session, ending: false, .. }) => ("open", session.clone()),
            Some(_) => ("ending", String::new()),
            None => ("closed", String::new()),
        };
        self.add_approval(GuardApproval::FirstRun { status, session });
        self.manifest.first_run = first_run;
    }
}

#[derive(Default)]
struct ScanResult {
    clean_keys: Vec<String>,
    changed_keys: Vec<String>,
    /// The subset of `changed_keys` that no earlier check recorded.
    new_keys: Vec<String>,
}
