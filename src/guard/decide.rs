//! The owner's decisions: approving a change and restoring a version.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_log::event::GuardApproval;
use serde::{Deserialize, Serialize};

use super::file_reader::FileReader;
use super::finding::{Finding, FindingStatus};
use super::manifest::{FileChange, FileState, FileVersion, POLICY_KEY};
use super::policy::Mode;
use super::settings::GuardSettings;
use super::store::write_file_unsynced;
use super::transaction::ManifestTransaction;
use super::workspace::{Workspace, read_regular_file};
use crate::host::authorization::{Authority, Authorization};
use crate::review::actor::Actor;
use crate::review::digest_prefix::DigestPrefix;

#[derive(Clone)]
pub enum FileSelection {
    /// Every guarded file, and never the policy.
    All,
    Files(Vec<String>),
    Policy,
}

pub struct ApprovalRequest {
    pub selection: FileSelection,
    /// The digest that was reviewed.
    pub digest: Option<DigestPrefix>,
    pub authority: Authority,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovedFile {
    pub path: String,
    pub absolute_path: PathBuf,
    /// `None` when a deletion was approved.
    pub sha: Option<Digest>,
    pub patch: Option<PathBuf>,
    pub at: String,
    pub by: String,
    /// Whether the displaced version was written back.
    pub brought_back: bool,
    pub undo_command: String,
}

/// The version to restore.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum RestoreTarget {
    Approved,
    /// The one that was on disk before the present one.
    Previous,
    Digest(DigestPrefix),
}

pub struct RestoreRequest {
    pub selection: FileSelection,
    /// `None` is the approved version, for restore-mode files only.
    pub target: Option<RestoreTarget>,
    /// A person who names a version that was approved before approves it again.
    pub authority: Authority,
}

impl Workspace<'_> {
    /// Approves every selected file or none. Also returns the changes that remain pending.
    pub fn approve(&self, request: &ApprovalRequest, actor: &Actor) -> Result<(Vec<ApprovedFile>, Vec<Finding>)> {
        let authorization = self.authorize(request.authority)?;
        self.with_transaction(actor, |transaction| {
            let mut open_findings = transaction.check(false)?.findings;
            let keys = transaction.resolve_selection(&request.selection)?;
            let is_explicit = !matches!(request.selection, FileSelection::All);
            let is_approvable = |change: &FileChange| !matches!(change.file_state, FileState::Unusable(_));
            let is_selected = |key: &String| {
                is_explicit || transaction.manifest.get_file(key).pending.as_deref().is_some_and(is_approvable)
            };
            let keys: Vec<_> = keys.into_iter().filter(is_selected).collect();
            if authorization.is_self_approval() && keys.iter().any(|key| key == POLICY_KEY) {
                return Err(Error::Refused("only a person may approve the policy".into()));
            }
            keys.iter().try_for_each(|key| transaction.ensure_approvable(key, request.digest.as_ref()))?;
            let actor_name = if authorization.is_self_approval() { Actor::AGENT } else { &actor.name };
            let approved_files = keys
                .iter()
                .map(|key| transaction.approve_candidate(key, actor_name, Some(authorization)))
                .collect::<Result<_>>()?;
            transaction.commit()?;
            keys.iter().for_each(|key| self.remove_review_marker(key));
            open_findings.retain(|finding| {
                keys.binary_search(&finding.key).is_err() && finding.status != FindingStatus::Restored
            });
            let build_displaced_finding =
                |key: &String| self.build_displaced_finding(&transaction.manifest, &transaction.policy, key);
            open_findings
                .extend(transaction.manifest.files.keys().filter(|_| !is_explicit).filter_map(build_displaced_finding));
            Ok((approved_files, open_findings))
        })
    }

    fn authorize(&self, authority: Authority) -> Result<Authorization> {
        authority.authorize_action("approve a change", GuardSettings::load(self.app)?.self_approve)
    }

    /// Restores the requested versions. A selected file that is left unchanged, or that now awaits approval, has a
    /// finding whose status is not `Restored`.
    pub fn restore(&self, request: &RestoreRequest, actor: &Actor) -> Result<Vec<Finding>> {
        let authorization =
            self.authorize(request.authority).ok().filter(|authorization| !authorization.is_self_approval());
        self.with_transaction(actor, |transaction| {
            let (mut findings, mut versions) = (transaction.check(false)?.findings, Vec::new());
            // Keeps only the interrupted restores that this check completed.
            findings.retain(|finding| finding.status == FindingStatus::Restored);
            let is_explicit = !matches!(request.selection, FileSelection::All);
            for key in transaction.resolve_selection(&request.selection)? {
                let finding = transaction.build_finding(&key);
                let is_applicable = request.target.is_some() || finding.mode == Mode::Restore || key == POLICY_KEY;
                let target_version = transaction
                    .resolve_restore_target(&key, request.target.as_ref().unwrap_or(&RestoreTarget::Approved))?;
                let current_id = transaction.manifest.get_file(&key).last_observed_version().map(FileVersion::id);
                match target_version.filter(|version| is_applicable && current_id != Some(version.id())) {
                    Some(version) => versions.push((key, version)),
                    None if is_explicit => findings.push(finding),
                    None => {}
                }
            }
            versions.iter().for_each(|(key, _)| self.remove_review_marker(key));
            let versions_by_key: HashMap<_, _> = versions.iter().cloned().collect();
            for mut finding in transaction.restore_versions(versions)? {
                if let Some((authorization, version)) = authorization.zip(versions_by_key.get(&finding.key))
                    && finding.status == FindingStatus::Restored
                    && transaction.manifest.get_file(&finding.key).was_approved_earlier(version)
                {
                    transaction.sign_approval(&finding.key, Some(version.clone()), &actor.name, Some(authorization))?;
                    finding = Finding { approved_sha: Some(version.sha), approve_command: None, ..finding };
                }
                findings.push(finding);
            }
            // A restored version that was never approved becomes a pending change.
            let mut open_findings = transaction.check(false)?.findings;
            let restored_keys: HashSet<_> = findings
                .iter()
                .filter(|finding| finding.status == FindingStatus::Restored)
                .map(|finding| &finding.key)
                .collect();
            open_findings.retain(|finding| restored_keys.contains(&finding.key));
            findings.extend(open_findings);
            Ok(findings)
        })
    }

    /// Records that the change `digest` was shown to a person, so that an approval without a digest applies only to it.
    /// The marker is unsigned, because it can only cause an approval to be refused.
    pub fn save_review_marker(&self, key: &str, digest: Digest) -> Result<()> {
        write_file_unsynced(&self.get_review_marker_path(key), &digest.0)
    }

    fn remove_review_marker(&self, key: &str) {
        // A stale marker only forces another review.
        let _ = std::fs::remove_file(self.get_review_marker_path(key));
    }

    fn get_review_marker_path(&self, key: &str) -> PathBuf {
        self.paths.state.join("reviewed").join(Digest::hash(key).to_hex())
    }
}

impl ManifestTransaction<'_> {
    /// Sorted keys.
    pub fn resolve_selection(&self, selection: &FileSelection) -> Result<Vec<String>> {
        let mut keys: Vec<_> = match selection {
            FileSelection::Policy => vec![POLICY_KEY.into()],
            FileSelection::All => {
                self.workspace.list_keys(&self.policy, &self.manifest, false)?.into_iter().map(|(key, _)| key).collect()
            }
            FileSelection::Files(files) => {
                files.iter().map(|file| self.resolve_guarded_key(file)).collect::<Result<_>>()?
            }
        };
        keys.sort();
        keys.dedup();
        Ok(keys)
    }

    fn resolve_guarded_key(&self, input: &str) -> Result<String> {
        let (key, paths) = (self.workspace.to_key(input), &self.workspace.paths);
        let is_guarded = self.policy.find_guarding_target(&key).is_some();
        if paths.resolve_key(&key) == paths.resolve_key(POLICY_KEY) || (key == "policy.json" && !is_guarded) {
            return Ok(POLICY_KEY.into());
        }
        let policy_path = paths.format_key(POLICY_KEY);
        is_guarded.then_some(key).ok_or_else(|| {
            Error::Invalid(format!("{input} is not guarded; check the path, or add it to {policy_path}"))
        })
    }

    fn ensure_approvable(&self, key: &str, reviewed_prefix: Option<&DigestPrefix>) -> Result<()> {
        let (file, name) = (self.manifest.get_file(key), self.workspace.paths.format_key(key));
        let command = self.workspace.format_command();
        let build_refusal_error = |reason: String| Err(Error::Refused(format!("{name} {reason}")));
        let id = match (file.approval_candidate().map(|change| &change.file_state), file.baseline()) {
            (Some(FileState::Unusable(reason)), _) => {
                return build_refusal_error(format!("cannot be approved: {reason}"));
            }
            (Some(FileState::Missing), _) if key == POLICY_KEY => {
                return build_refusal_error("is missing; restore it".into());
            }
            (None, None) => return build_refusal_error("does not exist, so there is nothing to approve".into()),
            (Some(file_state), _) => file_state.id(),
            (None, Some(baseline)) => baseline.id(),
        };
        // The prefix is refused if any other stored version also matches it, including an approved one.
        let is_reviewed = match reviewed_prefix {
            Some(prefix) => {
                prefix.matches(id) && file.versions().all(|version| version.id() == id || !prefix.matches(version.id()))
            }
            None if file.approval_candidate().is_none() => true,
            None => match read_regular_file(&self.workspace.get_review_marker_path(key)) {
                Some(reviewed_digest) => reviewed_digest == id.0,
                None if file.was_modified_again_by_tool_call() => {
                    return build_refusal_error(format!(
                        "has been changed again, by an agent; read it first with: {command} diff"
                    ));
                }
                None => true,
            },
        };
        if !is_reviewed {
            return build_refusal_error(format!(
                "has changed since it was reviewed; review it again with: {command} diff"
            ));
        }
        Ok(())
    }

    /// Makes the pending or displaced version the baseline. With neither, it signs the baseline again.
    pub fn approve_candidate(
        &mut self,
        key: &str,
        actor: &str,
        authorization: Option<Authorization>,
    ) -> Result<ApprovedFile> {
        let file = self.manifest.get_file(key);
        let patch = file
            .approval_candidate()
            .and_then(|change| change.patch.as_ref())
            .map(|name| self.workspace.get_patch_path(name));
        let version = file.approval_candidate().map_or(file.baseline(), |change| change.file_state.version()).cloned();
        let is_reinstated = file.pending.is_none() && file.displaced.is_some();
        if let Some(version) = &version {
            self.prepare_version(key, version, is_reinstated)?;
        }
        let sha = version.as_ref().map(|version| version.sha);
        self.sign_approval(key, version, actor, authorization)?;
        let (path, absolute_path) = (self.workspace.paths.format_key(key), self.workspace.paths.resolve_key(key));
        let (timestamp, undo_command) =
            (self.timestamp.clone(), self.workspace.format_file_command("restore", key) + " --to previous");
        Ok(ApprovedFile {
            path,
            absolute_path,
            sha,
            patch,
            at: timestamp,
            by: actor.into(),
            brought_back: is_reinstated,
            undo_command,
        })
    }

    /// `version` is both in the store and on disk. `authorization` is `None` for a change made in the first run.
    fn sign_approval(
        &mut self,
        key: &str,
        version: Option<FileVersion>,
        actor: &str,
        authorization: Option<Authorization>,
    ) -> Result<()> {
        let [previous_sha, sha] = [self.manifest.get_file(key).baseline(), version.as_ref()]
            .map(|version| version.map(|version| version.sha));
        self.manifest.get_file_mut(key).approve(version, &self.timestamp, actor);
        self.changes.authorization = self.changes.authorization.or(authorization);
        let (is_policy, via) = (key == POLICY_KEY, authorization.map(Authorization::name));
        self.add_approval(GuardApproval::Change { path: key.into(), is_policy, via, previous_sha, sha });
        if let Some(sha) = sha.filter(|_| key == POLICY_KEY) {
            self.change_policy(self.workspace.read_stored_policy(sha)?)?;
        }
        Ok(())
    }

    /// Makes sure that `version` is both in the store and on disk.
    fn prepare_version(&mut self, key: &str, version: &FileVersion, is_displaced: bool) -> Result<()> {
        if key == POLICY_KEY && self.store.is_intact(version.sha) {
            self.workspace.read_stored_policy(version.sha)?;
        }
        if is_displaced {
            let failure = self
                .restore_versions(vec![(key.into(), version.clone())])?
                .into_iter()
                .find_map(|finding| finding.error);
            return failure.map_or(Ok(()), |failure| Err(Error::Refused(failure)));
        }
        let path = self.workspace.paths.resolve_key(key);
        if self.store.is_intact(version.sha)
            || self.store.store_file(&mut FileReader::new(), &path)?.id() == version.id()
        {
            return Ok(());
        }
        Err(Error::Refused(format!("{} changed while it was being approved; review it again", path.display())))
    }

    fn resolve_restore_target(&self, key: &str, target: &RestoreTarget) -> Result<Option<FileVersion>> {
        let file = self.manifest.get_file(key);
        let current_id = file.last_observed_version().map(FileVersion::id);
        let matching_version = match target {
            RestoreTarget::Approved => return Ok(file.baseline().cloned()),
            RestoreTarget::Digest(prefix) => file.find_version(prefix),
            RestoreTarget::Previous => {
                let mut history = file.history.iter().map(|entry| &entry.version);
                let previous_version = file.pending.as_ref().and_then(|change| change.before.as_ref());
                previous_version.or_else(|| history.rfind(|version| Some(version.id()) != current_id))
            }
        };
        matching_version.cloned().map(Some).ok_or_else(|| {
            let (name, command) = (self.workspace.paths.format_key(key), self.workspace.format_command());
            Error::Invalid(format!("no such version of {name} is stored; list the versions with: {command} history"))
        })
    }
}

impl std::str::FromStr for RestoreTarget {
    type Err = Error;

    fn from_str(input: &str) -> Result<Self> {
        match input.trim().to_ascii_lowercase().as_str() {
            "approved" => Ok(Self::Approved),
            "previous" => Ok(Self::Previous),
            _ => input.parse().map(Self::Digest),
        }
    }
}

impl TryFrom<String> for RestoreTarget {
    type Error = Error;

    fn try_from(input: String) -> Result<Self> {
        input.parse()
    }
}
