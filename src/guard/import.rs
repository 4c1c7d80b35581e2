//! Imports the state of soul-guardian or the NanoClaw monitor.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_common::text::{quote_shell_word, to_code_span};
use aegis_log::event::GuardApproval;
use serde::Serialize;

use super::file_reader::FileReader;
use super::manifest::FileVersion;
use super::transaction::ManifestTransaction;
use super::workspace::{Workspace, WorkspaceState};
use super::{alert_messages, import_policy, policy};
use crate::alerts::outbox;
use crate::app::App;
use crate::compat::guard_state;
use crate::compat::guard_state::{Baseline, LegacyTool};
use crate::host::authorization;
use crate::review::actor::Actor;

#[derive(Default)]
pub struct ImportRequest {
    pub source_directory: PathBuf,
    pub policy: Option<PathBuf>,
    /// Import even if the legacy log is broken, contradicts the baselines, or was imported before.
    pub force: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImportResult {
    pub tool: LegacyTool,
    pub state_dir: PathBuf,
    pub files: usize,
    /// How many records of the old log were verified, and the hash of the last.
    pub records: u64,
    pub head: String,
    pub warnings: Vec<String>,
}

impl<'a> Workspace<'a> {
    /// Approves the legacy baselines and policy. In an initialized workspace this requires the owner.
    pub fn import(&self, request: &ImportRequest, actor: &Actor) -> Result<ImportResult> {
        let source_directory = fs::canonicalize_existing_prefix(&request.source_directory);
        let legacy_state = guard_state::LegacyState::read(&source_directory)?.ok_or_else(|| {
            Error::Invalid(format!(
                "{} has no baselines.json; pass the old tool's state directory",
                source_directory.display()
            ))
        })?;
        let chain = legacy_state.verify_chain()?;
        if let Some(fault) = chain.error.as_ref().filter(|_| !request.force) {
            return Err(Error::Refused(format!(
                "the old audit log does not verify: {fault}; read the files in {0}/approved, and if they are right \
                 run: {1} import --force {2}",
                source_directory.display(),
                self.format_command(),
                quote_shell_word(&source_directory.to_string_lossy())
            )));
        }
        let legacy_root = import_policy::find_legacy_root(&legacy_state, &self.paths.workspace)?;
        let (targets, mut warnings) = import_policy::translate_policy(
            &legacy_state,
            request.policy.as_deref(),
            &self.paths.workspace,
            &legacy_root,
        )?;
        warnings.extend(chain.error.clone());
        self.with_lock(|| {
            let state = self.load()?;
            if !request.force
                && matches!(state, WorkspaceState::Verified(_))
                && self.read_import_source().as_ref() == Some(&source_directory)
            {
                return Err(Error::Refused(format!(
                    "{} was imported already; add --force to import it again, undoing later approvals",
                    source_directory.display()
                )));
            }
            if request.force || !matches!(state, WorkspaceState::Uninitialized) {
                authorization::require_owner("replace the baselines")?;
            }
            let mut transaction = match state {
                WorkspaceState::Verified(loaded_manifest) => {
                    ManifestTransaction::resume(self, *loaded_manifest, actor)?
                }
                WorkspaceState::Corrupt(_) | WorkspaceState::Uninitialized => self.begin_first_transaction(actor)?,
            };
            transaction.manifest.first_run = None;
            transaction.install_policy(policy::to_text(&targets).as_bytes())?;
            for (legacy_path, baseline) in &legacy_state.files {
                let key = policy::to_key(&legacy_root, Path::new(legacy_path));
                warnings.extend(transaction.import_file(
                    &key,
                    baseline,
                    &legacy_state.get_snapshot_path(legacy_path),
                )?);
            }
            let (head, record_count, is_verified) = (chain.head, chain.record_count, chain.error.is_none());
            let source = legacy_state.tool.name();
            transaction.add_approval(GuardApproval::Import { source, head, record_count, is_verified });
            transaction.commit()?;
            self.write_bindings(Some(&source_directory))?;
            let (state_dir, head) = (self.paths.state.clone(), chain.head.to_hex());
            let files = legacy_state.files.len();
            Ok(ImportResult { tool: legacy_state.tool, state_dir, files, records: record_count, head, warnings })
        })
    }

    /// Imports soul-guardian's state from `directory`, if it has any and this workspace is uninitialized.
    pub fn import_state_if_uninitialized(&self, directory: &Path, actor: &Actor) -> Result<()> {
        let has_state = directory.join("baselines.json").exists() || directory.join("approved.sha256").exists();
        if !has_state || !matches!(self.load()?, WorkspaceState::Uninitialized) {
            return Ok(());
        }
        // An agent can write state in its workspace, and a restore must not copy that content to a path outside it.
        let workspace = &self.paths.workspace;
        let mut paths = guard_state::LegacyState::read(directory)?
            .into_iter()
            .flat_map(|legacy_state| legacy_state.files.into_keys());
        let is_outside_workspace = |path: &String| Path::new(&policy::to_key(workspace, Path::new(path))).is_absolute();
        if let Some(outside_path) = paths.find(is_outside_workspace).filter(|_| directory.starts_with(workspace)) {
            let (directory, command) = (directory.to_string_lossy(), self.format_command());
            return Err(Error::Refused(format!(
                "{directory} has a baseline for {outside_path:?}, outside the workspace; delete that directory or, if you made the \
                 baseline, run: {command} import {}",
                quote_shell_word(&directory)
            )));
        }
        let warnings = self
            .import(&ImportRequest { source_directory: directory.into(), ..ImportRequest::default() }, actor)?
            .warnings;
        alert_messages::queue_import_alert(self, &warnings)
    }

    /// Warns once if `directory` was not imported, because a user who passes it expects its baselines to apply.
    pub fn warn_about_unimported_state(&self, directory: &Path) -> Result<()> {
        let import_command =
            format!("{} import {}", self.format_command(), quote_shell_word(&directory.to_string_lossy()));
        let text = format!(
            "soul-guardian's baselines are not in force, because this workspace had its own already. To take them \
             over, run: {}",
            to_code_span(&import_command)
        );
        if self.read_import_source().as_deref() != Some(directory)
            && outbox::queue_alert(self.app, &text, &format!("AEGIS: {text}"))?
        {
            (self.app.warn)(text);
        }
        Ok(())
    }

    /// The workspace to import `source_directory` into, when none was named.
    pub fn for_import(app: &'a App, source_directory: &Path) -> Result<Self> {
        Self::from_legacy_state(app, source_directory, None)?.map_or_else(|| Self::open(app, Path::new(".")), Ok)
    }

    /// The workspace for the legacy state in `directory`: `workspace`, or else its policy's `workspaceRoot`.
    pub fn from_legacy_state(app: &'a App, directory: &Path, workspace: Option<&Path>) -> Result<Option<Self>> {
        let Some(legacy_state) = guard_state::LegacyState::read(directory)? else { return Ok(None) };
        let policy_workspace = legacy_state.read_workspace_root().filter(|path| path.is_dir());
        match workspace.or(policy_workspace.as_deref()).filter(|_| legacy_state.tool == LegacyTool::SoulGuardian) {
            Some(workspace) => Self::open(app, workspace).map(Some),
            None => Err(Error::Refused(format!(
                "cannot tell which workspace {0} belongs to; run: aegis guard import {0} --workspace DIR",
                quote_shell_word(&directory.to_string_lossy())
            ))),
        }
    }
}

impl ManifestTransaction<'_> {
    /// Stores the content from `snapshot` or, failing that, from the guarded file. Returns a warning if `snapshot` does
    /// not match the baseline's digest.
    fn import_file(&mut self, key: &str, baseline: &Baseline, snapshot: &Path) -> Result<Option<String>> {
        let (path, sha): (_, Digest) = (self.workspace.paths.resolve_key(key), baseline.sha256);
        let mut reader = FileReader::new();
        let permissions = reader.hash_file(&path).version().and_then(|version| version.perm);
        let mut store_matching_file = |source: &Path| {
            let file_state = self.store.store_file(&mut reader, source)?;
            Ok::<_, Error>(file_state.version().filter(|version| version.sha == sha).map(|version| version.size))
        };
        let (size, remedy) = match store_matching_file(snapshot)? {
            Some(size) => (size, None),
            None => match store_matching_file(&path)? {
                Some(size) => (size, Some("the file itself matches, and was taken instead")),
                None => (0, Some("the file cannot be restored until a version is approved")),
            },
        };
        let version = FileVersion { sha, size, perm: permissions, link: None };
        let approved_at = baseline.approved_at.as_deref().unwrap_or(&self.timestamp).to_owned();
        self.add_approval(GuardApproval::Baseline { path: key.into(), sha, mode: None });
        self.manifest.get_file_mut(key).approve(
            Some(version),
            &approved_at,
            baseline.approved_by.as_deref().unwrap_or("import"),
        );
        Ok(remedy.map(|remedy| format!("the old snapshot of {key} does not match its digest; {remedy}")))
    }
}
