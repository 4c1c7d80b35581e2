//! Reads each skill once, and compares it with its record in the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_detect::{Assessment, Level, Rules, Skill, assess_skill};
use aegis_log::event::{Cause, SkillChangeKind};
use rayon::prelude::*;

use super::fingerprint::{Fingerprint, SkillMetadata, is_in_tree_sha256, parse_declared_name};
use super::ledger::{FileChange, FileChangeKind, SkillChange, SkillRecord};
use super::read::read_skill;
use super::roots::{SkillRoot, format_key, split_key};
use super::snapshots::{Snapshots, UnsyncedObjects, parse_id};

/// The findings that the ledger keeps for one skill. `logs.ndjson` has the rest.
const MAX_STORED_FINDINGS: usize = 20;

/// The roots and skills that a scan covered.
#[derive(Default)]
pub struct ScanResult {
    pub roots: Vec<SkillRoot>,
    pub skill_directories: BTreeMap<String, PathBuf>,
    /// The error for each root or skill that could not be read. Its records in the ledger are left unchanged.
    pub problems: Vec<String>,
}

/// One skill whose entry in the ledger is to be replaced.
pub struct SkillUpdate {
    pub key: String,
    pub old_record: Option<SkillRecord>,
    /// `None` if there is nothing to report, as when new rules give a similar rating.
    pub change: Option<SkillChange>,
    pub assessment: Option<Assessment>,
    pub patch_line_count: usize,
    pub cause: Cause,
    pub new_record: Option<SkillRecord>,
    pub unsynced_objects: UnsyncedObjects,
}

/// The state shared by the comparisons of one scan.
pub struct SkillComparer<'a> {
    pub rules: Rules,
    pub snapshots_directory: PathBuf,
    pub skill_records: &'a BTreeMap<String, SkillRecord>,
    /// Whether the rules changed or the snapshots are missing, so that unchanged skills must be processed too.
    pub is_stale: bool,
}

impl SkillComparer<'_> {
    pub fn compare_skills(&self, scan: &mut ScanResult, changed_paths: Option<&[PathBuf]>) -> Result<Vec<SkillUpdate>> {
        let mut failed_labels = BTreeSet::new();
        for root in &scan.roots {
            let skills = root.list_skills().unwrap_or_else(|error| {
                scan.problems.push(error.to_string());
                failed_labels.insert(root.label.as_str());
                Vec::new()
            });
            for skill in skills {
                let mut key = format_key(&root.label, &skill.name);
                // Distinct non-UTF-8 names can have the same lossy conversion.
                while scan.skill_directories.contains_key(&key) {
                    key.push(char::REPLACEMENT_CHARACTER);
                }
                scan.skill_directories.insert(key, skill.directory);
            }
        }
        let needs_read = |key: &str, directory: &Path| {
            let Some(paths) = changed_paths.filter(|_| self.skill_records.contains_key(key)) else { return true };
            let overlaps_change =
                |directory: &Path| paths.iter().any(|path| path.starts_with(directory) || directory.starts_with(path));
            overlaps_change(directory) || overlaps_change(&aegis_common::fs::canonicalize_existing_prefix(directory))
        };
        let present_skills = scan
            .skill_directories
            .iter()
            .filter(|(key, directory)| needs_read(key, directory))
            .map(|(key, directory)| (key, Some(directory)));
        let removed = self
            .skill_records
            .keys()
            .filter(|key| !scan.skill_directories.contains_key(*key) && !failed_labels.contains(split_key(key).0));
        let candidates: Vec<_> = present_skills.chain(removed.map(|key| (key, None))).collect();
        let read_and_compare_skill = |(key, directory): (&String, Option<&PathBuf>)| match directory
            .map_or(Ok(None), |directory| read_skill(directory).ignore_not_found())
        {
            Ok(skill) => self.compare_skill(key, skill.filter(|skill| !skill.files.is_empty())).map(Ok),
            Err(error) => Ok(Err(error)),
        };
        let mut updates = Vec::new();
        for result in
            candidates.into_par_iter().map(read_and_compare_skill).collect::<Result<Vec<Result<_, Error>>>>()?
        {
            match result {
                Ok(update) => updates.extend(update),
                Err(error) => scan.problems.push(error.to_string()),
            }
        }
        Ok(updates)
    }

    /// Computes the digest, rating and snapshot from the same bytes of `skill`.
    fn compare_skill(&self, key: &str, skill: Option<Skill>) -> Result<Option<SkillUpdate>> {
        let (old_record, fingerprint) = (self.skill_records.get(key), skill.as_ref().map(Fingerprint::from_skill));
        let path = skill.as_ref().map(|skill| skill.directory.display().to_string());
        let is_unchanged = old_record.map(|record| record.fingerprint.digest)
            == fingerprint.as_ref().map(|fingerprint| fingerprint.digest);
        if is_unchanged
            && old_record.map(|record| &record.path) == path.as_ref()
            && (old_record.is_none() || !self.is_stale)
        {
            return Ok(None);
        }
        let (snapshots, mut unsynced_objects) = (Snapshots::open(&self.snapshots_directory)?, Vec::new());
        let (mut new_record, mut assessment) = (None, None);
        if let (Some(skill), Some(fingerprint), Some(path)) = (skill, fingerprint, path) {
            let risk = &assessment.insert(assess_skill(&skill, &self.rules)).risk;
            let findings = risk.risk_signals.iter().filter(|finding| finding.severity > Level::Low);
            new_record = Some(SkillRecord {
                path,
                name: parse_declared_name(&skill),
                meta: SkillMetadata::from_skill(&skill),
                tree_sha256: fingerprint.compute_tree_sha256(&skill),
                fingerprint,
                tree: Some(snapshots.store_skill(&skill, &mut unsynced_objects)?.to_string()),
                detected_level: risk.level,
                findings: findings.take(MAX_STORED_FINDINGS).cloned().collect(),
                review: old_record.filter(|_| is_unchanged).and_then(|record| record.review.clone()),
                shadows: Vec::new(),
            });
        }
        let mut patch_line_count = 0;
        let change = classify_change(old_record, new_record.as_ref()).map(|kind| {
            let mut files = if kind == SkillChangeKind::Rerated {
                BTreeMap::new()
            } else {
                list_changed_files(old_record, new_record.as_ref())
            };
            let trees = [old_record, new_record.as_ref()].map(|record| parse_id(record?.tree.as_ref()?));
            // A corrupt earlier snapshot loses the line counts, and must not prevent the change from being reported.
            let _ = snapshots.compare_trees(trees, "", &mut |difference| {
                if let Some(file) = files.get_mut(&difference.path) {
                    (file.added, file.deleted) = (difference.diff.added_lines, difference.diff.removed_lines);
                    patch_line_count += memchr::memchr_iter(b'\n', &difference.diff.patch).count();
                }
            });
            let version = new_record.as_ref().or(old_record).map(|record| record.fingerprint.digest);
            SkillChange { version, ..SkillChange::new(kind, files) }
        });
        let (key, old_record, cause) = (key.into(), old_record.cloned(), Cause::Unknown);
        Ok(Some(SkillUpdate {
            key,
            old_record,
            change,
            assessment,
            patch_line_count,
            cause,
            new_record,
            unsynced_objects,
        }))
    }
}

fn classify_change(old_record: Option<&SkillRecord>, new_record: Option<&SkillRecord>) -> Option<SkillChangeKind> {
    let (Some(old_record), Some(new_record)) = (old_record, new_record) else {
        return Some(if old_record.is_none() { SkillChangeKind::Added } else { SkillChangeKind::Removed });
    };
    let is_unchanged = match old_record.fingerprint.is_imported() {
        true => old_record.tree_sha256 == new_record.tree_sha256,
        false => old_record.fingerprint.digest == new_record.fingerprint.digest,
    };
    let is_rerated = old_record.get_level() != new_record.get_level()
        && old_record.get_level().max(new_record.get_level()) >= Level::High;
    if is_unchanged { is_rerated.then_some(SkillChangeKind::Rerated) } else { Some(SkillChangeKind::Changed) }
}

fn list_changed_files(
    old_record: Option<&SkillRecord>,
    new_record: Option<&SkillRecord>,
) -> BTreeMap<String, FileChange> {
    let is_imported = old_record.is_some_and(|record| record.fingerprint.is_imported());
    let diff_file = |path: &String| {
        let status = match [old_record, new_record].map(|record| record?.fingerprint.files.get(path)) {
            _ if is_imported && !is_in_tree_sha256(path) => return None,
            [Some(old), Some(new)] if old == new || (is_imported && old.0 == new.0) => return None,
            [Some(_), Some(_)] => FileChangeKind::Modified,
            [None, _] => FileChangeKind::Added,
            [_, None] => FileChangeKind::Deleted,
        };
        Some((path.clone(), FileChange { added: 0, deleted: 0, status }))
    };
    old_record
        .into_iter()
        .chain(new_record)
        .flat_map(|record| record.fingerprint.files.keys())
        .filter_map(diff_file)
        .collect()
}
