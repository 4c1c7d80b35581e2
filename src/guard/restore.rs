//! Restores stored versions and records every file that a restore displaces. See `guard::swap` for the steps.

use std::io::ErrorKind;
use std::path::Path;

use aegis_common::error::{IoContext, Result};
use aegis_common::fs;
use aegis_log::event::{Cause, GuardEvent};

use super::file_reader::FileReader;
use super::finding::{Finding, FindingStatus};
use super::manifest::{DriftState, FileState, FileVersion};
use super::transaction::ManifestTransaction;
use super::{alert_messages, swap};

impl ManifestTransaction<'_> {
    /// Writes each version to its path. A file that cannot be written is reported with its `error`, and the others are
    /// still restored.
    pub fn restore_versions(&mut self, versions: Vec<(String, FileVersion)>) -> Result<Vec<Finding>> {
        let (mut failures, mut restores) = (Vec::new(), Vec::new());
        for (key, version) in versions {
            match swap::swap_in_version(&self.store, &version, &self.workspace.paths.resolve_key(&key)) {
                Ok(()) => restores.push((key, Some(version))),
                Err(error) => failures.push(Finding { error: Some(error.to_string()), ..self.build_finding(&key) }),
            }
        }
        alert_messages::queue_restore_failure_alerts(self.workspace, &failures)?;
        let mut findings = self.record_restores(restores)?;
        findings.splice(..0, failures);
        Ok(findings)
    }

    /// Finishes the restores that a crash interrupted.
    pub fn finish_restores(&mut self) -> Result<Vec<Finding>> {
        let changed_files = self
            .manifest
            .files
            .iter()
            .filter(|(_, file)| file.approval_candidate().is_some() || !file.history.is_empty());
        let has_swap_file =
            |key: &&String| swap::get_swap_path(&self.workspace.paths.resolve_key(key)).symlink_metadata().is_ok();
        self.record_restores(
            changed_files.map(|(key, _)| key).filter(has_swap_file).map(|key| (key.clone(), None)).collect(),
        )
    }

    /// Signs a restore entry for each key, with the written version if it is known, and only then removes the displaced
    /// file from the workspace.
    fn record_restores(&mut self, restores: Vec<(String, Option<FileVersion>)>) -> Result<Vec<Finding>> {
        let (mut findings, mut displaced_files) = (Vec::new(), Vec::new());
        for (key, written_version) in restores {
            let path = self.workspace.paths.resolve_key(&key);
            let swap_path = swap::get_swap_path(&path);
            let file_state = match swap_path.symlink_metadata() {
                Ok(metadata) if metadata.is_file() && swap::ensure_regular_file(&swap_path).is_ok() => {
                    self.store.store_file(&mut FileReader::new(), &swap_path)?
                }
                Ok(_) => FileState::Unusable(self.timestamp.clone()),
                Err(error) if error.kind() == ErrorKind::NotFound => FileState::Missing,
                Err(error) => return Err(error).with_io_context("read", &swap_path),
            };
            let drift_state = file_state.version().map(|_| self.manifest.get_file(&key).classify_drift(&file_state));
            let is_unapproved = matches!(drift_state, Some(DriftState::New | DriftState::Recorded));
            if drift_state == Some(DriftState::New) && !self.was_displaced(&key, &file_state) {
                // The file was written again between the check and the exchange.
                self.record_drift(&key, file_state.clone(), &Cause::Unknown)?;
                alert_messages::queue_change_alerts(
                    self.workspace,
                    self.revision,
                    [Finding { status: FindingStatus::Restored, ..self.build_finding(&key) }],
                )?;
            }
            if written_version.is_some() || is_unapproved {
                findings.push(self.record_restore(&key, &file_state, written_version.as_ref()));
            }
            displaced_files.push((swap_path, key, file_state, is_unapproved));
        }
        if !displaced_files.is_empty() {
            self.store.sync()?;
            self.commit()?;
        }
        for (swap_path, key, file_state, is_unapproved) in displaced_files {
            if let Err(error) = self.remove_displaced_file(&swap_path, &key, &file_state, is_unapproved) {
                findings.push(Finding::from_corruption(&swap_path, error.to_string()));
            }
        }
        Ok(findings)
    }

    fn was_displaced(&self, key: &str, file_state: &FileState) -> bool {
        self.manifest.get_file(key).displaced.as_ref().is_some_and(|change| change.file_state.id() == file_state.id())
    }

    fn record_restore(
        &mut self,
        key: &str,
        displaced_state: &FileState,
        written_version: Option<&FileVersion>,
    ) -> Finding {
        let initial_finding = self.build_finding(key);
        let file = self.manifest.get_file_mut(key);
        let reverted_change = file
            .pending
            .take()
            .filter(|change| displaced_state.version().is_some() && change.file_state.id() == displaced_state.id());
        file.displaced = reverted_change.or(file.displaced.take());
        let [restored_sha, found_sha] =
            [written_version, displaced_state.version()].map(|version| version.map(|version| version.sha));
        self.add_event(GuardEvent::Restore { path: key.into(), restored_sha, actual_sha: found_sha });
        let finding = self.workspace.build_displaced_finding(&self.manifest, &self.policy, key);
        let fallback_finding = Finding {
            status: FindingStatus::Restored,
            digest: None,
            approve_command: None,
            restore_command: None,
            ..initial_finding
        };
        finding.filter(|_| self.was_displaced(key, displaced_state)).unwrap_or(fallback_finding)
    }

    /// The displaced file itself goes to quarantine where it can, because a writer may still have it open.
    fn remove_displaced_file(&self, path: &Path, key: &str, state: &FileState, is_unapproved: bool) -> Result<()> {
        let quarantine_path = self.workspace.get_quarantine_path(key, state.id());
        let quarantine_file = || {
            fs::create_private_directory(fs::get_parent(&quarantine_path))
                .and_then(|()| std::fs::rename(path, &quarantine_path).with_io_context("move", path))
        };
        match state {
            FileState::Missing => return Ok(()),
            FileState::Unusable(_) => return quarantine_file(),
            FileState::File(_) if !is_unapproved => {}
            // No fsync is needed: the object store has the content, and a lost rename is repeated.
            FileState::File(_) if quarantine_file().is_ok() => return swap::set_private_permissions(&quarantine_path),
            FileState::File(version) => {
                let mut copy = fs::create_private_open_options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .open(&quarantine_path)
                    .with_io_context("write", &quarantine_path)?;
                self.store.copy_object(version.sha, &mut copy)?;
                copy.sync_all().with_io_context("write", &quarantine_path)?;
            }
        }
        std::fs::remove_file(path).with_io_context("remove", path)
    }
}
