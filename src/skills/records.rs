//! Builds the signed events of a change, and its `logs.ndjson` records in Skill Auditor's format.

use std::collections::BTreeMap;

use aegis_common::time;
use aegis_detect::Assessment;
use aegis_log::event::{SkillChangeKind, SkillEvent, SkillVersion};
use serde::Serialize;
use serde_json::{Value, json};

use super::ledger::{FileChangeKind, Ledger, SkillChange, SkillRecord};
use super::paths::AuditPaths;
use super::root_config::read_host_version;
use super::roots::{split_key, to_snapshot_path};
use super::snapshots::ObjectId;
use super::update::SkillUpdate;
use crate::review::actor::Actor;

/// Builds the events and records of a scan. `updates` must already be applied to `ledger`.
pub fn build_scan_events(
    ledger: &Ledger,
    actor: &Actor,
    updates: &[SkillUpdate],
    [parent, commit]: [ObjectId; 2],
) -> (Vec<SkillEvent>, Vec<Value>) {
    let builder = EventBuilder::new(ledger, actor);
    let (mut events, mut records) = (Vec::new(), Vec::new());
    for (update, change) in updates.iter().filter_map(|update| Some((update, update.change.as_ref()?))) {
        let after = ledger.skills.get(&update.key);
        let Some(skill) = after.or(update.old_record.as_ref()) else { continue };
        let action = if change.kind == SkillChangeKind::Rerated { "scan-rerated" } else { "scan-detected" };
        let (version, mut record) = builder.build_event(action, &update.key, skill, update.assessment.as_ref());
        let (added, deleted) = change.count_lines();
        let stat = build_diff_stat(&update.key, change);
        record["change"] = json!(change.kind);
        record["cause"] = json!(change.cause);
        record["diff"] = json!({
            "commit": commit.to_string(),
            "parent_commit": parent.to_string(),
            "stat": stat,
            "total_added": added,
            "total_deleted": deleted,
            "total_files_changed": change.files.len(),
            "full_diff_lines": update.patch_line_count,
        });
        record["file_changes"] =
            json!((change.kind == SkillChangeKind::Changed).then(|| FileLists::from_change(change)));
        let [old_sha, new_sha] =
            [update.old_record.as_ref(), after].map(|skill| skill.map_or("", |skill| &skill.tree_sha256));
        let platform = std::env::consts::OS;
        record["notes"] =
            format!("before_tree_sha256={old_sha}; after_tree_sha256={new_sha}; platform={platform}").into();
        events.push(SkillEvent::Change {
            kind: change.kind,
            version,
            file_count: change.files.len(),
            cause: update.cause.clone(),
        });
        records.push(record);
    }
    events.push(SkillEvent::Scan {
        commit: commit.to_string(),
        change_count: records.len(),
        skill_count: ledger.skills.len(),
    });
    (events, records)
}

/// Builds events and records for the skills in one ledger.
pub struct EventBuilder<'a> {
    ledger: &'a Ledger,
    actor: &'a Actor,
    host_version: Option<String>,
}

impl<'a> EventBuilder<'a> {
    pub fn new(ledger: &'a Ledger, actor: &'a Actor) -> Self {
        let host_version = ledger.roots.bundled.as_ref().and_then(|directory| read_host_version(directory.parent()?));
        Self { ledger, actor, host_version }
    }

    /// Returns the signed fields and the `logs.ndjson` record of one event. The two share a `log_id`.
    pub fn build_event(
        &self,
        action: &str,
        key: &str,
        skill: &SkillRecord,
        assessment: Option<&Assessment>,
    ) -> (SkillVersion, Value) {
        let (ledger, log_id) = (self.ledger, uuid::Uuid::new_v4().to_string());
        let is_present = ledger.skills.contains_key(key);
        let mut record = json!({
            "time": time::format_current_second(),
            "log_id": log_id,
            "action": action,
            "result": "success",
            "skill": key,
            "digest": skill.fingerprint.digest,
            "owner_id": skill.meta.owner_id,
            "slug": skill.meta.slug,
            "version": skill.meta.version,
            "sha256": skill.fingerprint.get_manifest_sha256().filter(|_| is_present),
            "observed": {
                "install_path": is_present.then_some(&skill.path),
                "workspace_dir": ledger.roots.workspaces.get(split_key(key).0).map(|workspace| &workspace.path),
                "openclaw_version": self.host_version,
                "skillhub_version": null,
                "clawhub_cli_version": null,
            },
            "operator": self.actor,
            "risk": assessment.map(|assessment| &assessment.risk),
            "semantic_analysis_required": is_present && skill.review.is_none(),
            "semantic_analysis": assessment.map(|assessment| &assessment.semantic_analysis),
            "approved": ledger.find_valid_approval(key).is_some(),
            "shadows": skill.shadows,
        });
        if assessment.is_some() {
            add_review_fields(&mut record, skill);
        }
        (
            SkillVersion {
                key: key.into(),
                sha: skill.fingerprint.digest,
                level: skill.get_level().to_string(),
                log_id,
            },
            record,
        )
    }
}

/// Adds the agent's review, or its pending status, to a `record` that has the detector's assessment.
fn add_review_fields(record: &mut Value, skill: &SkillRecord) {
    record["risk"]["dependencies"] = json!({ "added": [], "removed": [], "changed": [] });
    let analysis = &mut record["semantic_analysis"];
    analysis["agent_review"] = json!(skill.review);
    analysis["agent_review"]["status"] = if skill.review.is_some() { "completed" } else { "owed" }.into();
    if let Some(review) = skill.review.as_ref().filter(|review| review.level > skill.detected_level) {
        let (level, decision) = (review.level, review.level.to_decision());
        analysis["result"] = json!({ "level": level, "decision": decision, "reason": review.reason });
        record["risk"]["level"] = json!(level);
        record["risk"]["decision"] = json!(decision);
    }
}

fn build_diff_stat(key: &str, change: &SkillChange) -> Vec<Value> {
    let snapshot_path = to_snapshot_path(key);
    let files = change.files.iter().map(|(path, file)| (format!("{snapshot_path}/{path}"), file));
    files
        .map(
            |(path, file)| json!({ "file": path, "added": file.added, "deleted": file.deleted, "status": file.status }),
        )
        .collect()
}

#[derive(Serialize)]
struct FileLists<'a> {
    files_added: Vec<&'a String>,
    files_removed: Vec<&'a String>,
    files_changed: Vec<&'a String>,
}

impl<'a> FileLists<'a> {
    fn from_change(change: &'a SkillChange) -> Self {
        let list_files =
            |status| change.files.iter().filter(|(_, file)| file.status == status).map(|(path, _)| path).collect();
        Self {
            files_added: list_files(FileChangeKind::Added),
            files_removed: list_files(FileChangeKind::Deleted),
            files_changed: list_files(FileChangeKind::Modified),
        }
    }
}

/// The unreported changes as `aegis skills scan` prints them.
pub fn build_scan_report(ledger: &Ledger, paths: &AuditPaths) -> Value {
    let changes = &ledger.unreported.changes;
    let filter_changes_by_kind = |kind| changes.iter().filter(move |(_, change)| change.kind == kind);
    let list_keys = |kind| filter_changes_by_kind(kind).map(|(key, _)| key).collect::<Vec<_>>();
    let file_lists: BTreeMap<_, _> = filter_changes_by_kind(SkillChangeKind::Changed)
        .map(|(key, change)| (key, FileLists::from_change(change)))
        .collect();
    let levels = changes.keys().filter_map(|key| Some((key, ledger.skills.get(key)?.get_level())));
    json!({
        "added": list_keys(SkillChangeKind::Added),
        "changed": list_keys(SkillChangeKind::Changed),
        "removed": list_keys(SkillChangeKind::Removed),
        "rerated": list_keys(SkillChangeKind::Rerated),
        "levels": levels.collect::<BTreeMap<_, _>>(),
        "file_diffs": file_lists,
        "diff": {
            "commit": ledger.head.as_ref().filter(|_| !changes.is_empty()),
            "total_added": changes.values().map(|change| change.count_lines().0).sum::<u64>(),
            "total_deleted": changes.values().map(|change| change.count_lines().1).sum::<u64>(),
            "total_files_changed": changes.values().map(|change| change.files.len()).sum::<usize>(),
        },
        "log_path": paths.get_records_path().display().to_string(),
        "state_path": paths.get_state_path().display().to_string(),
    })
}
