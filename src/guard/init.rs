//! The first baseline, and the baselines of files that a new policy adds.

use std::path::PathBuf;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, NotFoundAsNone, Result};
use aegis_common::{fs, time};
use aegis_log::event::{ApprovalChange, GuardApproval};
use jiff::Timestamp;
use serde::Serialize;

use super::check::FIRST_RUN_FILE;
use super::file_reader::FileReader;
use super::finding::Finding;
use super::manifest::{FileState, FirstRun, Manifest, POLICY_KEY};
use super::policy::Policy;
use super::transaction::ManifestTransaction;
use super::workspace::{BINDING_FILE_NAME, LoadedManifest, Workspace, WorkspaceState, read_regular_file};
use super::{file_reader, manifest, policy, swap};
use crate::host::authorization;
use crate::review::actor::Actor;
use crate::review::store::{Changes, FORMAT_VERSION, Revision};

/// Baselines over this count share one log entry, which bounds memory. The signed manifest lists them all.
const MAX_BASELINE_ENTRIES: usize = 10_000;

#[derive(Default)]
pub struct InitOptions {
    /// Reset the policy to the default.
    pub force_policy: bool,
    /// Baseline the current files again if the signed state is corrupt.
    pub reset: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitResult {
    pub workspace: PathBuf,
    pub state_dir: PathBuf,
    pub is_first: bool,
    /// How many files got a baseline.
    pub baselined: usize,
    /// Changes that `init` does not approve.
    pub open: Vec<Finding>,
}

impl Workspace<'_> {
    /// Baselines each guarded file that has none. After the first time that is an approval, so only a person may.
    pub fn init(&self, options: &InitOptions, actor: &Actor) -> Result<InitResult> {
        if options.force_policy || options.reset {
            authorization::require_owner("replace the policy or the baselines")?;
        }
        self.with_lock(|| {
            let (mut transaction, is_first_baseline) = match self.load()? {
                WorkspaceState::Verified(loaded_manifest) => {
                    (ManifestTransaction::resume(self, *loaded_manifest, actor)?, false)
                }
                WorkspaceState::Corrupt(reason) if !options.reset => return Err(Error::Refused(reason)),
                WorkspaceState::Corrupt(_) | WorkspaceState::Uninitialized => {
                    (self.begin_first_transaction(actor)?, true)
                }
            };
            if options.force_policy {
                transaction.install_policy(policy::DEFAULT_POLICY.as_bytes())?;
            } else if is_first_baseline {
                transaction.install_current_policy()?;
            }
            let baseline_count = if is_first_baseline || !authorization::is_agent_shell() {
                transaction.create_baselines(|_| true)?
            } else {
                0
            };
            transaction.commit()?;
            if !authorization::is_agent_shell() {
                self.update_pins(actor)?;
            }
            let findings = transaction.run(|transaction| transaction.check(false))?.findings;
            let (workspace, state_dir) = (self.paths.workspace.clone(), self.paths.state.clone());
            Ok(InitResult {
                workspace,
                state_dir,
                is_first: is_first_baseline,
                baselined: baseline_count,
                open: findings,
            })
        })
    }

    /// Creates the first baseline if the workspace is uninitialized, and returns whether it did.
    pub fn ensure_baseline(&self, actor: &Actor) -> Result<bool> {
        let is_uninitialized =
            || Ok::<_, Error>(!self.baselines_path().exists() && matches!(self.load()?, WorkspaceState::Uninitialized));
        let create_first_baseline = |transaction: &mut ManifestTransaction| {
            transaction.install_current_policy().and_then(|()| transaction.create_baselines(|_| true))
        };
        Ok(is_uninitialized()?
            && self.with_lock(|| {
                Ok(is_uninitialized()?
                    && self.begin_first_transaction(actor)?.run(create_first_baseline).map(|_| true)?)
            })?)
    }

    /// Refuses a directory that has no state and no file to guard, where a check would pass trivially.
    pub fn reject_empty_workspace(&self) -> Result<()> {
        let key_exists = |key: &str| self.paths.resolve_key(key).exists();
        if key_exists(POLICY_KEY)
            || self.load_default_policy()?.paths().any(key_exists)
            || !matches!(self.load()?, WorkspaceState::Uninitialized)
        {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{} is not guarded, and has no SOUL.md or other file of the default policy; name the agent's workspace or, \
             to write a policy for this directory, run: {} init",
            self.paths.workspace.display(),
            self.format_command()
        )))
    }

    /// The policy's non-default paths that do not exist. Each may be a typo.
    pub fn find_missing_targets(&self) -> Result<Vec<String>> {
        let (policy, default_policy) = (self.load_verified_manifest()?.policy, self.load_default_policy()?);
        let missing_paths = policy.find_missing_paths(|key| self.paths.resolve_key(key).exists());
        Ok(missing_paths.into_iter().filter(|key| default_policy.find_target(key).is_none()).collect())
    }

    /// Stops guarding this workspace. Its stored versions stay where they are.
    pub fn unregister_workspace(&self, actor: &Actor) -> Result<()> {
        let authorization = Some(authorization::require_owner("stop guarding a workspace")?);
        if matches!(self.load()?, WorkspaceState::Uninitialized) {
            return self.load_verified_manifest().map(drop);
        }
        self.with_lock(|| {
            let path = self.baselines_path();
            let backup_path = path.with_extension(format!("{}.json", Timestamp::now().as_millisecond()));
            std::fs::rename(&path, backup_path).with_io_context("move", &path).ignore_not_found()?;
            let approvals = vec![ApprovalChange::Guard(self.build_context(actor), GuardApproval::Forget)];
            self.open_manifest_store().clear(Changes { events: Vec::new(), approvals, authorization })?;
            let binding = self.default_state_directory().join(BINDING_FILE_NAME);
            std::fs::remove_file(&binding).with_io_context("remove", &binding).ignore_not_found().map(drop)
        })
    }

    /// Begins a transaction on an empty manifest. The caller holds the lock, and must install a policy.
    pub fn begin_first_transaction<'a>(&'a self, actor: &'a Actor) -> Result<ManifestTransaction<'a>> {
        let store = self.open_object_store();
        if !store.list_digests().is_empty() {
            // The new manifest will not reference these objects, and garbage collection would remove them.
            let suffix = format!(".{}", Timestamp::now().as_millisecond());
            for directory in [store.directory(), &self.open_manifest_store().directory] {
                std::fs::rename(directory, fs::append_suffix(directory, &suffix))
                    .with_io_context("move", directory)
                    .ignore_not_found()?;
            }
        }
        fs::create_private_directory(store.directory())?;
        swap::set_private_permissions(&self.paths.state)?;
        self.write_bindings(None)?;
        let mut manifest = self.create_empty_manifest();
        manifest.first_run = self.paths.resolve_key(FIRST_RUN_FILE).exists().then_some(FirstRun::Awaited);
        let (revision, policy) = (Revision::default(), self.load_default_policy()?);
        Ok(ManifestTransaction::new(
            self,
            LoadedManifest { manifest, revision, policy, has_valid_copy: false, has_lost_observations: false },
            actor,
        ))
    }

    pub fn create_empty_manifest(&self) -> Manifest {
        Manifest {
            version: FORMAT_VERSION,
            workspace: self.paths.workspace.to_string_lossy().into_owned(),
            created_at: time::format_timestamp(Timestamp::now()),
            previous: None,
            first_run: None,
            files: Default::default(),
        }
    }
}

impl ManifestTransaction<'_> {
    fn install_current_policy(&mut self) -> Result<()> {
        let current_text = read_regular_file(&self.workspace.paths.resolve_key(POLICY_KEY));
        self.install_policy(current_text.as_deref().unwrap_or(policy::DEFAULT_POLICY.as_bytes()))
    }

    /// Writes `policy.json` and approves it. The text that it replaces goes to quarantine.
    pub fn install_policy(&mut self, text: &[u8]) -> Result<()> {
        let path = self.workspace.paths.resolve_key(POLICY_KEY);
        self.policy = Policy::parse(text, &path, &self.workspace.paths.workspace)?;
        if let Some(current_text) = read_regular_file(&path).filter(|current_text| current_text != text) {
            fs::write_file_atomic(
                &self.workspace.get_quarantine_path(POLICY_KEY, Digest::hash(&current_text)),
                &current_text,
            )?;
        }
        fs::write_file_atomic(&path, text)?;
        let version = manifest::FileVersion {
            sha: self.store.store_bytes(text)?,
            size: text.len() as u64,
            perm: None,
            link: None,
        };
        self.add_approval(GuardApproval::InitialPolicy { path: POLICY_KEY.into(), sha: version.sha });
        self.manifest.get_file_mut(POLICY_KEY).approve(Some(version), &self.timestamp, &self.actor.name);
        Ok(())
    }

    /// Activates an approved `policy`, and baselines the current content of the files that it adds.
    pub fn change_policy(&mut self, policy: Policy) -> Result<()> {
        let previous_policy = std::mem::replace(&mut self.policy, policy);
        self.create_baselines(|key| previous_policy.find_guarding_target(key).is_none()).map(drop)
    }

    /// Baselines each guarded file that has no baseline and whose key satisfies `should_include`. Returns their count.
    fn create_baselines(&mut self, should_include: impl Fn(&str) -> bool) -> Result<usize> {
        let mut keys = self.workspace.list_keys(&self.policy, &self.manifest, false)?;
        keys.retain(|(key, _)| self.manifest.get_file(key).approved.is_none() && should_include(key));
        let store_snapshot = |reader: &mut FileReader, (key, _): &(String, _)| {
            self.store.store_file(reader, &self.workspace.paths.resolve_key(key))
        };
        let file_states = file_reader::map_with_reader(&keys, store_snapshot);
        let mut baseline_count = 0;
        let modes: Vec<_> = keys.into_iter().map(|(key, target)| (key, target.mode)).collect();
        for ((key, mode), file_state) in modes.iter().zip(file_states) {
            if let FileState::File(version) = file_state? {
                baseline_count += 1;
                if baseline_count <= MAX_BASELINE_ENTRIES {
                    self.add_approval(GuardApproval::Baseline {
                        path: key.clone(),
                        sha: version.sha,
                        mode: Some(mode.name()),
                    });
                }
                self.manifest.get_file_mut(key).approve(Some(version), &self.timestamp, &self.actor.name);
            }
        }
        if baseline_count > MAX_BASELINE_ENTRIES {
            self.add_approval(GuardApproval::OmittedBaselines(baseline_count - MAX_BASELINE_ENTRIES));
        }
        Ok(baseline_count)
    }
}
