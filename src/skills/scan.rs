//! A scan: read every skill once, and rate, snapshot and sign what changed.

use std::path::{Path, PathBuf};

use aegis_common::error::Result;
use aegis_common::text::to_code_span;
use aegis_common::time;
use aegis_log::event::{Cause, SkillApproval, SkillChangeKind, SkillEvent};

use super::ledger::SkillRecord;
use super::ledger_store::LedgerTransaction;
use super::root_config::RootHints;
use super::roots::{SkillRoot, find_shadowed_skills, to_snapshot_path};
use super::settings::SkillSettings;
use super::snapshots::{ObjectId, Snapshots, UnsyncedObjects, parse_id};
use super::update::{ScanResult, SkillComparer, SkillUpdate};
use super::{alert_messages, records, root_config};
use crate::history::cause::CauseFinder;

/// The files of one change whose times are compared with the signed calls.
const MAX_ATTRIBUTED_FILES: usize = 50;

impl LedgerTransaction<'_> {
    /// Skill Auditor's default workspace is the current directory. That default applies only if there is no other
    /// workspace.
    pub fn build_hints(&self, workspace: Option<PathBuf>) -> Result<RootHints> {
        let uses_cwd = Path::new("skills").is_dir() && !root_config::has_workspace(self.app, &self.ledger.roots)?;
        Ok(RootHints { workspace: workspace.or_else(|| uses_cwd.then(|| ".".into())), ..RootHints::default() })
    }

    /// Registers the directories in `hints`, without scanning.
    pub fn register_roots(&mut self, hints: &RootHints) -> Result<()> {
        let previous_roots = self.ledger.roots.clone();
        root_config::update_roots(self.app, &mut self.ledger.roots, hints)?;
        if self.ledger.roots == previous_roots {
            return Ok(());
        }
        self.add_event(SkillEvent::Init);
        self.commit(&[])
    }

    /// With `changed_paths`, a skill in the ledger is read again only if one of those paths overlaps its directory.
    pub fn scan(&mut self, hints: &RootHints, changed_paths: Option<&[PathBuf]>) -> Result<ScanResult> {
        let settings = SkillSettings::load(self.app)?;
        let (rules_digest, rules) = (Some(settings.hash_rules()?), settings.load_rules(None)?);
        let previous_roots = self.ledger.roots.clone();
        root_config::update_roots(self.app, &mut self.ledger.roots, hints)?;
        let snapshots = Snapshots::create(&self.paths.get_snapshots_directory())?;
        let mut head = self.ledger.head.as_deref().and_then(parse_id);
        if !head.map_or(Ok(false), |head| snapshots.has_object(head))? {
            let directory = self.paths.get_snapshots_directory();
            self.report_warning(
                "snapshots",
                format!("the last snapshot is gone from {}; a new one is taken.", directory.display()),
            )?;
            self.ledger.skills.values_mut().for_each(|skill| skill.tree = None);
            head = None;
        }
        let is_stale = head.is_none() || self.ledger.rules != rules_digest;
        let comparer = SkillComparer {
            rules,
            snapshots_directory: self.paths.get_snapshots_directory(),
            skill_records: &self.ledger.skills,
            is_stale,
        };
        let mut result =
            ScanResult { roots: root_config::list_roots(self.app, &self.ledger.roots)?, ..ScanResult::default() };
        let mut updates = comparer.compare_skills(&mut result, changed_paths.filter(|_| !is_stale))?;
        for problem in &result.problems {
            crate::alerts::outbox::queue_alert(
                self.app,
                problem,
                &format!("⚠️ Skills were not scanned: {}", to_code_span(problem)),
            )?;
        }
        if updates.is_empty() && !is_stale && self.ledger.roots == previous_roots {
            return Ok(result);
        }

        let is_first_scan = std::mem::replace(&mut self.ledger.rules, rules_digest).is_none();
        if !is_first_scan {
            self.attribute_changes(&mut updates, &result);
        }
        self.apply_updates(&mut updates, &result.roots, is_first_scan);
        let commits = self.commit_snapshot(&snapshots, head, &mut updates)?;
        for (subject, text) in alert_messages::build_scan_alerts(&self.ledger, &updates, is_first_scan) {
            self.queue_alert(&subject, &text)?;
        }
        let (events, records) = records::build_scan_events(&self.ledger, self.actor, &updates, commits);
        events.into_iter().for_each(|event| self.add_event(event));
        self.commit(&records).map(|()| result)
    }

    /// Attributes each change to the calls that were running when its files were written.
    fn attribute_changes(&self, updates: &mut [SkillUpdate], result: &ScanResult) {
        let mut cause_finder = CauseFinder::new(self.app);
        for update in updates {
            let Some(change) = update.change.as_mut().filter(|change| change.kind != SkillChangeKind::Rerated) else {
                continue;
            };
            let previous_directory = update.old_record.as_ref().map(|skill| PathBuf::from(&skill.path));
            let directory =
                result.skill_directories.get(&update.key).cloned().or(previous_directory).unwrap_or_default();
            // Moving a directory preserves the timestamps of its files.
            let moved_directory = (change.kind != SkillChangeKind::Changed).then(|| directory.clone());
            let files = change.files.keys().take(MAX_ATTRIBUTED_FILES).map(|file| directory.join(file));
            let causes = moved_directory.into_iter().chain(files).map(|path| cause_finder.find_path_cause(&path));
            update.cause = causes.fold(Cause::Unknown, merge_causes);
            change.cause = (update.cause != Cause::Unknown).then(|| update.cause.to_string());
        }
    }

    fn apply_updates(&mut self, updates: &mut [SkillUpdate], roots: &[SkillRoot], is_first_scan: bool) {
        let (ledger, mut approval_count) = (&mut self.ledger, 0);
        for update in updates.iter_mut() {
            if let Some(change) = &mut update.change {
                change.was_approved = ledger.find_valid_approval(&update.key).is_some();
            }
            let Some(skill) = update.new_record.take() else {
                ledger.skills.remove(&update.key);
                continue;
            };
            // An imported approval's hash omits modes and bytecode, so it is bound to the first scanned version.
            let imported_approval =
                ledger.approvals.get_mut(&update.key).filter(|approval| is_first_scan && approval.digest.is_none());
            if let Some(approval) = imported_approval.filter(|approval| approval.tree_sha256 == skill.tree_sha256) {
                approval.digest = Some(skill.fingerprint.digest);
                approval_count += 1;
            }
            ledger.skills.insert(update.key.clone(), skill);
        }
        let declared_names =
            ledger.skills.iter().filter_map(|(key, skill)| Some((key.as_str(), skill.name.as_deref()?)));
        let mut shadowed = find_shadowed_skills(roots, declared_names);
        for (key, skill) in &mut ledger.skills {
            skill.shadows = shadowed.remove(key).unwrap_or_default();
        }
        ledger
            .unreported
            .add_changes(updates.iter().filter_map(|update| Some((update.key.clone(), update.change.clone()?))));
        if approval_count > 0 {
            let skill_count = ledger.skills.len();
            self.add_approval(SkillApproval::Import {
                skill_count,
                approval_count,
                state_sha: None,
                baseline_sha: None,
            });
        }
    }

    /// Stores a commit if anything changed, and returns `[parent, commit]`.
    fn commit_snapshot(
        &mut self,
        snapshots: &Snapshots,
        head: Option<ObjectId>,
        updates: &mut [SkillUpdate],
    ) -> Result<[ObjectId; 2]> {
        let mut unsynced: UnsyncedObjects =
            updates.iter_mut().flat_map(|update| update.unsynced_objects.drain(..)).collect();
        let get_tree_entry =
            |(key, skill): (&String, &SkillRecord)| Some((to_snapshot_path(key), parse_id(skill.tree.as_ref()?)?));
        let tree = snapshots.store_root(self.ledger.skills.iter().filter_map(get_tree_entry), &mut unsynced)?;
        let branch = snapshots.read_head()?;
        let branch = branch.filter(|&branch| snapshots.has_object(branch).unwrap_or(true));
        let parent = head.or(branch).map_or_else(|| snapshots.store_first_commit(&mut unsynced), Ok)?;
        let has_file_changes =
            updates.iter().flat_map(|update| &update.change).any(|change| change.kind != SkillChangeKind::Rerated);
        let mut commit = parent;
        if has_file_changes || snapshots.find_tree(parent, "")? != Some(tree) {
            // Third-party commits stay in the history as a second parent, so they hide nothing from the first-parent
            // diff.
            let parents: Vec<_> = [parent].into_iter().chain(branch.filter(|&branch| branch != parent)).collect();
            commit = snapshots.store_commit(
                tree,
                &parents,
                &format!("scan: {}", time::format_current_second()),
                &mut unsynced,
            )?;
        }
        snapshots.sync_objects(unsynced)?;
        self.ledger.head = Some(commit.to_string());
        Ok([parent, commit])
    }
}

/// Combines the causes of two files of one change.
fn merge_causes(left: Cause, right: Cause) -> Cause {
    let mut calls = [left.calls(), right.calls()].concat();
    calls.sort_by_key(|call| call.seq);
    calls.dedup();
    match left {
        _ if !calls.is_empty() => Cause::Calls(calls),
        Cause::Unknown => right,
        _ => left,
    }
}
