//! A transaction on a workspace's manifest, run under the workspace lock.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::text::truncate_chars;
use aegis_common::{fs, time};
use aegis_log::event::{ApprovalChange, Event, GuardApproval, GuardContext, GuardEvent};
use jiff::Timestamp;

use super::alert_messages;
use super::finding::Finding;
use super::manifest::{Manifest, POLICY_KEY, TrackedFile};
use super::manifest_format::cache_manifest;
use super::policy::Policy;
use super::store::{ObjectStore, write_file_unsynced};
use super::workspace::{LoadedManifest, Workspace, read_regular_file, sanitize_file_name};
use crate::diff::Diff;
use crate::review::actor::Actor;
use crate::review::store::{Changes, Revision};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ACTOR_CHARS: usize = 200;
const MAX_NOTE_CHARS: usize = 2000;

pub struct ManifestTransaction<'a> {
    pub workspace: &'a Workspace<'a>,
    pub manifest: Manifest,
    /// The revision of the last commit.
    pub revision: Revision,
    pub policy: Policy,
    pub store: ObjectStore,
    pub timestamp: String,
    pub actor: &'a Actor,
    pub changes: Changes,
    /// State damage that this transaction detected and repaired.
    pub repair_findings: Vec<Finding>,
    pub has_lost_observations: bool,
}

impl Workspace<'_> {
    pub fn with_lock<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        self.open_manifest_store().with_lock(&self.default_state_directory().join("lock"), LOCK_TIMEOUT, operation)
    }

    /// Runs `operation` on the signed state and commits what it recorded. After an error nothing more is committed.
    pub fn with_transaction<T>(
        &self,
        actor: &Actor,
        operation: impl FnOnce(&mut ManifestTransaction) -> Result<T>,
    ) -> Result<T> {
        if !self.default_state_directory().exists() {
            self.load_verified_manifest()?;
        }
        self.with_lock(|| ManifestTransaction::resume(self, self.load_verified_manifest()?, actor)?.run(operation))
    }

    pub fn build_context(&self, actor: &Actor) -> GuardContext {
        GuardContext {
            workspace: self.id.clone(),
            actor: truncate_chars(&actor.name, MAX_ACTOR_CHARS).into(),
            note: (!actor.note.is_empty()).then(|| truncate_chars(&actor.note, MAX_NOTE_CHARS).into()),
        }
    }
}

impl<'a> ManifestTransaction<'a> {
    pub fn new(
        workspace: &'a Workspace<'a>,
        LoadedManifest { manifest, revision, policy, has_lost_observations, .. }: LoadedManifest,
        actor: &'a Actor,
    ) -> Self {
        let (store, timestamp) = (workspace.open_object_store(), time::format_timestamp(Timestamp::now()));
        Self {
            workspace,
            manifest,
            revision,
            policy,
            store,
            timestamp,
            actor,
            changes: Changes::default(),
            repair_findings: Vec::new(),
            has_lost_observations,
        }
    }

    /// The caller holds the lock.
    pub fn resume(workspace: &'a Workspace<'a>, loaded_manifest: LoadedManifest, actor: &'a Actor) -> Result<Self> {
        let LoadedManifest { has_valid_copy, has_lost_observations, revision, .. } = loaded_manifest;
        let mut transaction = Self::new(workspace, loaded_manifest, actor);
        if !transaction.store.directory().is_dir() {
            fs::create_private_directory(transaction.store.directory())?;
        }
        let manifest_store = workspace.open_manifest_store();
        if !has_valid_copy {
            manifest_store.repair_copy(revision, || transaction.report_edited_copy())?;
        }
        transaction.revision = manifest_store.upgrade(&transaction.manifest, revision)?;
        if has_lost_observations {
            let error = "the observations document was edited or deleted, so pending changes are recorded \
                         again; the approvals are intact";
            transaction
                .report_corruption(Finding::from_corruption(&manifest_store.directory, error.into()), "manifest")?;
        }
        Ok(transaction)
    }

    pub fn run<T>(mut self, operation: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = operation(&mut self)?;
        self.commit()?;
        cache_manifest(self.revision, self.manifest);
        Ok(result)
    }

    fn report_edited_copy(&mut self) -> Result<()> {
        let path = self.workspace.baselines_path();
        let content = read_regular_file(&path);

        let corruption_kind = if content.is_some() { "edited" } else { "deleted" };
        let mut finding = Finding::from_corruption(
            &path,
            format!("it was {corruption_kind}, which approves nothing; the signed copy has been restored"),
        );
        if let Some(bytes) = content {
            let quarantine_path = self.workspace.get_quarantine_path("baselines.json", Digest::hash(&bytes));
            fs::write_file_atomic(&quarantine_path, &bytes)?;
            finding.quarantine = Some(quarantine_path);
        }
        self.report_corruption(finding, "baselines.json")
    }

    pub fn report_corruption(&mut self, finding: Finding, key: &str) -> Result<()> {
        alert_messages::queue_change_alerts(self.workspace, self.revision, [finding.clone()])?;
        self.add_event(GuardEvent::Corruption { path: key.into(), is_repaired: true });
        self.repair_findings.push(finding);
        Ok(())
    }

    pub fn add_event(&mut self, event: GuardEvent) {
        self.changes.events.push(Event::Guard(self.workspace.build_context(self.actor), event));
    }

    pub fn add_approval(&mut self, approval: GuardApproval) {
        self.changes.approvals.push(ApprovalChange::Guard(self.workspace.build_context(self.actor), approval));
    }

    /// Signs the queued changes. Every change to the manifest must come with an event or an approval.
    pub fn commit(&mut self) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let pruned_entries: Vec<_> = self.manifest.files.values_mut().flat_map(TrackedFile::prune_history).collect();
        let pruned_digests = pruned_entries.iter().map(|entry| entry.version.sha).collect();
        if !self.changes.events.is_empty() {
            self.manifest.previous = Some(self.revision.observations.unwrap_or_default());
        }
        self.store.sync()?;
        let next_changes = Changes { authorization: self.changes.authorization, ..Changes::default() };
        let changes = std::mem::replace(&mut self.changes, next_changes);
        self.revision = self.workspace.open_manifest_store().commit(&self.manifest, changes, None)?;

        let versions = self.manifest.files.values().flat_map(TrackedFile::versions).map(|version| version.sha);
        self.store.collect_garbage(&versions.collect(), &pruned_digests, &self.workspace.quarantine_directory());
        for patch in pruned_entries.into_iter().filter_map(|entry| entry.patch) {
            // The owner may delete patches at any time.
            let _ = std::fs::remove_file(self.workspace.get_patch_path(&patch));
        }
        // `has_store_changed` reads this mtime. If the update fails, the next check only lists the object store again.
        let _ = std::fs::File::options()
            .write(true)
            .open(self.workspace.baselines_path())
            .and_then(|file| file.set_modified(SystemTime::now()));
        Ok(())
    }

    /// Whether a snapshot may have been deleted since the last commit. A commit time in the future means that the clock
    /// was set back.
    pub fn has_store_changed(&self) -> bool {
        let read_mtime = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let commit_time = read_mtime(&self.workspace.baselines_path());
        !self.repair_findings.is_empty()
            || read_mtime(self.store.directory()) >= commit_time
            || commit_time > Some(SystemTime::now())
    }

    /// Writes the patch under a name that is unique to `key` and `versions`, and returns that name.
    pub fn save_patch(&self, key: &str, versions: [Digest; 2], diff: &Diff) -> Result<Option<String>> {
        if diff.patch.is_empty() {
            return Ok(None);
        }
        let name = format_unique_name(key, &versions, "patch");
        // No fsync is needed: a patch can be regenerated from the object store.
        write_file_unsynced(&self.workspace.get_patch_path(&name), &diff.patch)?;
        Ok(Some(name))
    }
}

impl Workspace<'_> {
    pub fn get_patch_path(&self, name: &str) -> PathBuf {
        self.paths.state.join("patches").join(Path::new(name).file_name().unwrap_or_default())
    }

    pub fn get_quarantine_path(&self, key: &str, id: Digest) -> PathBuf {
        self.quarantine_directory().join(format_unique_name(key, &[id], "quarantine"))
    }

    fn quarantine_directory(&self) -> PathBuf {
        self.paths.state.join("quarantine")
    }
}

fn format_unique_name(key: &str, versions: &[Digest], extension: &str) -> String {
    let parts: Vec<&[u8]> = versions.iter().map(|id| &id.0[..]).chain([key.as_bytes()]).collect();
    let prefix = sanitize_file_name(if key == POLICY_KEY { "policy.json" } else { key });
    format!("{prefix}.{}.{extension}", &Digest::hash_parts(&parts).to_hex()[..32])
}
