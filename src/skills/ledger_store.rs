//! Transactions on the skill ledger.
//!
//! A change is staged first: snapshot objects, then the ledger, with the records for `logs.ndjson` as its journal. The
//! branch, `logs.ndjson` and the two views follow the commit, and the next transaction finishes them if the journal is
//! still there.

use std::time::Duration;

use aegis_common::digest::Digest;
use aegis_common::error::{NotFoundAsNone, Result};
use aegis_common::text::format_count;
use aegis_common::{fs, time};
use aegis_log::anchors::Subject;
use aegis_log::event::{ApprovalChange, Event, SkillApproval, SkillEvent};
use serde_json::Value;

use super::auditor_files::{self, AuditorFiles};
use super::ledger::Ledger;
use super::paths::{AuditPaths, DEFAULT_TEMPLATE};
use super::record_file::{append_lines_once, read_tail_state};
use super::roots::to_snapshot_path;
use super::snapshots::{Snapshots, parse_id};
use crate::alerts::outbox;
use crate::app::App;
use crate::compat::skill_auditor;
use crate::host::authorization;
use crate::review::actor::Actor;
use crate::review::store::{AnchoredState, AnchoredStore, Changes, FORMAT_VERSION, Revision};

/// Long enough for a first scan of thousands of skills on a slow machine.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_VIEW_BYTES: u64 = 1 << 30;

/// The ledger under its lock.
pub struct LedgerTransaction<'a> {
    pub app: &'a App,
    pub paths: AuditPaths,
    pub ledger: Ledger,
    pub actor: &'a Actor,
    /// The entries of the next commit.
    pub changes: Changes,
    revision: Revision,
}

pub fn open_store(app: &App) -> AnchoredStore<'_> {
    let directory = AuditPaths::new(app).directory.join("ledger");
    AnchoredStore { app, subject: Subject::Skills, directory, copy_path: None, version_1_directory: None }
}

/// The ledger, if all of it verifies. This takes no lock and writes nothing.
pub fn read_ledger(app: &App) -> Result<Option<Ledger>> {
    Ok(match open_store(app).load()? {
        AnchoredState::Verified(loaded_state) if !loaded_state.has_lost_observations => Some(loaded_state.document),
        _ => None,
    })
}

/// Runs `operation` on the locked ledger, which is first created or imported if there is none.
pub fn with_transaction<T>(
    app: &App,
    actor: &Actor,
    operation: impl FnOnce(&mut LedgerTransaction) -> Result<T>,
) -> Result<T> {
    const CORRUPTION_REASON: &str = "the ledger that the signed log names is missing or edited";
    let (store, paths) = (open_store(app), AuditPaths::new(app));
    store.with_lock(&paths.directory.join("lock"), LOCK_TIMEOUT, || {
        let (ledger, changes, revision) = Default::default();
        let mut transaction = LedgerTransaction { app, paths, ledger, actor, changes, revision };
        match store.load()? {
            AnchoredState::Verified(loaded_state) => {
                (transaction.ledger, transaction.revision) = (loaded_state.document, loaded_state.revision);
                if loaded_state.has_lost_observations {
                    transaction.reset_ledger(CORRUPTION_REASON)?
                } else {
                    transaction.recover_state()?
                }
            }
            AnchoredState::Corrupt(revision) => {
                transaction.revision = revision;
                transaction.reset_ledger(CORRUPTION_REASON)?;
            }
            AnchoredState::Uninitialized => match auditor_files::read_auditor_files(&transaction.paths.directory)? {
                AuditorFiles::Absent => {
                    transaction.add_event(SkillEvent::Init);
                    transaction.commit_initial_ledger()?;
                }
                AuditorFiles::Orphaned => transaction.reset_ledger("the signed log that backed them is gone")?,
                AuditorFiles::Ledger(ledger) => transaction.import_ledger(*ledger)?,
            },
        }
        let reported_id = fs::read_file(&transaction.paths.get_reported_id_path(), 1 << 10).ignore_not_found()?;
        if reported_id.is_some_and(|id| id == transaction.ledger.unreported.id.as_bytes()) {
            transaction.ledger.unreported.changes.clear();
        }
        operation(&mut transaction)
    })
}

/// Records that the unreported changes with this `id` have been printed.
pub fn mark_changes_reported(app: &App, id: &str) -> Result<()> {
    fs::write_file_atomic(&AuditPaths::new(app).get_reported_id_path(), id.as_bytes())
}

impl LedgerTransaction<'_> {
    pub fn add_event(&mut self, event: SkillEvent) {
        self.changes.events.push(Event::Skill { actor: self.actor.name.clone(), event });
    }

    pub fn add_approval(&mut self, approval: SkillApproval) {
        self.changes.approvals.push(ApprovalChange::Skill { actor: self.actor.name.clone(), approval });
    }

    /// Signs `changes`, which anchor the ledger as it is now, and appends `records` to `logs.ndjson`.
    pub fn commit(&mut self, records: &[Value]) -> Result<()> {
        let (records_at, mut lines) = read_tail_state(&self.paths.get_records_path())?;
        lines.extend(records.iter().map(|record| format!("{record}\n")));
        let ledger = &mut self.ledger;
        (ledger.version, ledger.previous, ledger.records_at) = (FORMAT_VERSION, self.revision.observations, records_at);
        ledger.updated_at = time::format_current_second();
        self.revision =
            open_store(self.app).commit(ledger, std::mem::take(&mut self.changes), Some(lines.as_bytes()))?;
        self.publish_commit(lines.as_bytes())
    }

    /// Queues an alert under a key derived from the revision and `subject`, so that a retry does not duplicate it.
    pub fn queue_alert(&self, subject: &str, text: &str) -> Result<()> {
        outbox::queue_alert(self.app, &format!("skills {} {subject}", self.revision.id()), text).map(drop)
    }

    pub fn report_warning(&self, subject: &str, text: String) -> Result<()> {
        self.queue_alert(subject, &format!("⚠️ Skills: {text}"))?;
        (self.app.warn)(text);
        Ok(())
    }

    fn recover_state(&mut self) -> Result<()> {
        let store = open_store(self.app);
        if let Some(lines) = store.read_journal(self.revision)? {
            // The entries of the interrupted commit may not have been synced.
            self.app.flush()?;
            self.publish_commit(&lines)?;
        }
        for (name, expected) in auditor_files::format_views(&self.ledger) {
            let path = self.paths.directory.join(name);
            if fs::read_file(&path, MAX_VIEW_BYTES)
                .ignore_not_found()?
                .is_none_or(|actual| actual != expected.as_bytes())
            {
                let consequence_text =
                    "That changes nothing, since only the signed log counts; it has been written again";
                self.report_warning(name, format!("{} was edited or deleted. {consequence_text}.", path.display()))?;
                fs::write_file_atomic_locked(&path, expected.as_bytes())?;
            }
        }
        self.revision = store.upgrade(&self.ledger, self.revision)?;
        Ok(())
    }

    /// Reinitializes the ledger, keeping only the approvals that still verify.
    fn reset_ledger(&mut self, reason: &str) -> Result<()> {
        // The next scan counts as a first scan, and must not bind an imported approval that an earlier one left unbound.
        self.ledger.approvals.retain(|_, approval| approval.digest.is_some());
        let approvals = if self.ledger.approvals.is_empty() {
            "earlier approvals no longer count"
        } else {
            "the approvals are intact"
        };
        let subject = format!("{:?}", self.paths.get_state_path().metadata().and_then(|state| state.modified()).ok());
        let directory = self.paths.directory.display();
        let consequence_text = format!("Every skill will be reported as new, and {approvals}");
        self.report_warning(
            &subject,
            format!("the records in {directory} cannot be trusted: {reason}. {consequence_text}."),
        )?;
        self.add_approval(SkillApproval::Reset { reason: reason.into() });
        self.commit_initial_ledger()
    }

    fn import_ledger(&mut self, ledger: Ledger) -> Result<()> {
        self.ledger = ledger;
        let (skill_count, approval_count) = (self.ledger.skills.len(), self.ledger.approvals.len());
        if approval_count > 0 {
            authorization::require_owner("take over Skill Auditor's approvals, with `aegis skills init`")?;
            let approvals = format_count(approval_count as u64, "approval", "approvals");
            self.queue_alert(
                "import",
                &format!("Skills: took over {approvals} from Skill Auditor; `/aegis skills` lists them."),
            )?;
        }
        let copy_file = |name| {
            let bytes = fs::read_file(&self.paths.directory.join(name), MAX_VIEW_BYTES).ignore_not_found()?;
            bytes
                .map(|bytes| {
                    fs::write_file_atomic(&self.paths.directory.join("imported").join(name), &bytes)
                        .map(|()| Digest::hash(&bytes))
                })
                .transpose()
        };
        let (state_sha, baseline_sha) =
            (copy_file(skill_auditor::STATE_FILE_NAME)?, copy_file(skill_auditor::BASELINE_FILE_NAME)?);
        self.add_approval(SkillApproval::Import { skill_count, approval_count, state_sha, baseline_sha });
        self.commit_initial_ledger()
    }

    fn commit_initial_ledger(&mut self) -> Result<()> {
        let (snapshots, mut unsynced_objects) = (Snapshots::create(&self.paths.get_snapshots_directory())?, Vec::new());
        let head = snapshots.read_head()?.map_or_else(|| snapshots.store_first_commit(&mut unsynced_objects), Ok)?;
        snapshots.sync_objects(unsynced_objects)?;
        for (key, skill) in &mut self.ledger.skills {
            skill.tree = snapshots.find_tree(head, &to_snapshot_path(key))?.map(|tree| tree.to_string());
        }
        self.ledger.head = Some(head.to_string());
        fs::write_new_file(&self.paths.get_template_path(), DEFAULT_TEMPLATE.as_bytes())?;
        self.commit(&[])
    }

    /// Updates the branch, `logs.ndjson` and the views after a commit. Idempotent.
    fn publish_commit(&self, lines: &[u8]) -> Result<()> {
        let snapshots = Snapshots::create(&self.paths.get_snapshots_directory())?;
        if let Some(head) = self.ledger.head.as_deref().and_then(parse_id)
            && snapshots.has_object(head)?
        {
            snapshots.advance_branch(head)?;
        }
        append_lines_once(&self.paths.get_records_path(), self.ledger.records_at, lines)?;
        for (name, content) in auditor_files::format_views(&self.ledger) {
            fs::write_file_atomic_locked(&self.paths.directory.join(name), content.as_bytes())?;
        }
        open_store(self.app).remove_journal(self.revision)
    }
}
