//! Verifies all that the guard relies on: the log, the signed state and the approved snapshots.

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_log::query::VerifyRequirements;
use aegis_log::verify::Failure;

use super::file_reader;
use super::file_reader::FileReader;
use super::workspace::{Workspace, WorkspaceState};
use crate::app::App;
use crate::history::verify::verify_log;

#[derive(Default)]
pub struct AuditResult {
    pub entry_count: u64,
    pub log_failure: Option<Failure>,
    /// Errors in the workspaces' state.
    pub state_errors: Vec<String>,
}

impl AuditResult {
    /// All errors. `format_log_failure` receives the line number and message of the log's failure.
    pub fn format_errors(&self, format_log_failure: impl Fn(u64, &str) -> String) -> Vec<String> {
        let log_errors = self
            .log_failure
            .iter()
            .map(|failure| format_log_failure(failure.line.unwrap_or(failure.index + 1), &failure.message));
        log_errors.chain(self.state_errors.iter().cloned()).collect()
    }
}

/// Reports no error if there is neither a log nor a baseline.
pub fn audit_workspaces(app: &App, workspaces: &[Workspace]) -> Result<AuditResult> {
    let mut audit = AuditResult::default();
    if app.has_log() {
        let verdict = verify_log(app, VerifyRequirements::default(), None)?;
        (audit.entry_count, audit.log_failure) = (verdict.entries, verdict.failure);
    }
    for workspace in workspaces.iter().filter(|_| audit.log_failure.is_none()) {
        audit.state_errors.extend(workspace.find_state_errors()?);
    }
    Ok(audit)
}

impl Workspace<'_> {
    fn find_state_errors(&self) -> Result<Vec<String>> {
        let loaded_manifest = match self.load()? {
            WorkspaceState::Verified(loaded_manifest) => loaded_manifest,
            WorkspaceState::Corrupt(reason) => return Ok(vec![reason]),
            WorkspaceState::Uninitialized => return Ok(Vec::new()),
        };
        let store = self.open_object_store();
        let snapshots: Vec<_> =
            loaded_manifest.manifest.files.iter().filter_map(|(key, file)| Some((key, file.baseline()?.sha))).collect();
        let check_snapshot = |reader: &mut FileReader, &(key, sha): &(&String, Digest)| {
            (!store.is_intact_with_reader(reader, sha))
                .then(|| format!("the approved snapshot of {} is damaged or missing", self.paths.format_key(key)))
        };
        Ok(file_reader::map_with_reader(&snapshots, check_snapshot).into_iter().flatten().collect())
    }
}
