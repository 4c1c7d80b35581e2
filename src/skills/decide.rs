//! Approving and revoking skills. The caller must scan first.

use std::path::Path;

use aegis_common::error::{Error, Result};
use aegis_common::fs::canonicalize_existing_prefix;
use aegis_common::text::{escape_unprintable_chars, quote_shell_word};
use aegis_common::time;
use aegis_detect::Level;
use aegis_log::event::{SkillApproval, SkillChangeKind, SkillVersion};
use serde::Serialize;

use super::ledger::{Approval, SkillChange, SkillRecord, format_short_digest, matches_digest};
use super::ledger_store::LedgerTransaction;
use super::overview::{SkillSummary, format_approve_command};
use super::records::EventBuilder;
use crate::host::authorization::Authorization;
use crate::host::settings::expand_home;

/// An approval and its current status.
#[derive(Serialize)]
pub struct ApprovalRow {
    pub skill: String,
    /// `valid`, `broken` by a change, or `absent` with its skill.
    pub status: &'static str,
    #[serde(flatten)]
    pub approval: Approval,
}

impl LedgerTransaction<'_> {
    /// Approves the skills in `names`, or all skills if it is empty. `workspace` restricts the candidates to that
    /// directory. `digest` is the version that the owner reviewed.
    pub fn approve_skills(
        &mut self,
        names: &[String],
        digest: Option<&str>,
        workspace: Option<&Path>,
        authorization: Authorization,
    ) -> Result<Vec<SkillSummary>> {
        let workspace =
            workspace.map(expand_home).transpose()?.map(|directory| canonicalize_existing_prefix(&directory));
        let is_in_workspace = |key: &&String| {
            workspace.as_ref().is_none_or(|directory| Path::new(&self.ledger.skills[*key].path).starts_with(directory))
        };
        let candidate_keys: Vec<_> = self.ledger.skills.keys().filter(is_in_workspace).map(String::as_str).collect();
        // The first workspace's keys are bare names, so without `digest` one may also name another workspace's skill.
        let resolve_name = |name: &String| match digest {
            Some(_) if candidate_keys.contains(&name.as_str()) => Ok(name.clone()),
            _ => self.ledger.resolve_key_from_candidates(name, candidate_keys.clone()),
        };
        let mut keys = names.iter().map(resolve_name).collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            keys.extend(candidate_keys.iter().map(|key| key.to_string()));
        }
        keys.sort();
        keys.dedup();
        keys.iter().try_for_each(|key| self.require_review(key, digest))?;
        if names.is_empty() {
            self.reject_unreviewed_high_risk_skills(&keys)?;
        }
        let undecided_keys: Vec<_> = keys.iter().filter(|key| self.ledger.is_undecided(key)).collect();
        for &key in &undecided_keys {
            let skill = &self.ledger.skills[key];
            let approval = Approval {
                digest: Some(skill.fingerprint.digest),
                tree_sha256: skill.tree_sha256.clone(),
                approved_at: time::format_current_second(),
                approved_by: self.actor.name.clone(),
                risk_level_at_approval: skill.get_level(),
                commit: self.ledger.head.clone(),
            };
            self.ledger.approvals.insert(key.clone(), approval);
        }
        let builder = EventBuilder::new(&self.ledger, self.actor);
        let events =
            undecided_keys.iter().map(|&key| builder.build_event("approve", key, &self.ledger.skills[key], None));
        let (versions, records): (Vec<_>, Vec<_>) = events.unzip();
        if !versions.is_empty() {
            versions.into_iter().for_each(|version| self.add_approval(SkillApproval::Approve(version)));
            self.changes.authorization = Some(authorization);
            self.commit(&records)?;
        }
        Ok(keys.iter().map(|key| SkillSummary::from_ledger(&self.ledger, key)).collect())
    }

    /// Returns the skill's key.
    pub fn revoke(&mut self, name: &str) -> Result<String> {
        let key = self.ledger.resolve_key(name)?;
        let approval = self.ledger.approvals.remove(&key).ok_or_else(|| {
            Error::Invalid(format!("{key:?} has no approval; `aegis skills baseline --list` names those that do"))
        })?;
        let empty_record = SkillRecord::default();
        let skill = self.ledger.skills.get(&key).unwrap_or(&empty_record);
        let (version, record) = EventBuilder::new(&self.ledger, self.actor).build_event("revoke", &key, skill, None);
        self.add_approval(SkillApproval::Revoke(SkillVersion { sha: approval.digest.unwrap_or_default(), ..version }));
        self.commit(&[record]).map(|()| key)
    }

    pub fn list_approvals(&self) -> Vec<ApprovalRow> {
        let build_row = |(key, approval): (&String, &Approval)| {
            let status = match (self.ledger.find_valid_approval(key), self.ledger.skills.get(key)) {
                (Some(_), _) => "valid",
                (None, Some(_)) => "broken",
                (None, None) => "absent",
            };
            ApprovalRow { skill: key.clone(), status, approval: approval.clone() }
        };
        self.ledger.approvals.iter().map(build_row).collect()
    }

    /// Fails if `keys` includes an unreported new skill rated `Level::High` or above. Skipped if there are no approvals
    /// and every skill is unreported.
    fn reject_unreviewed_high_risk_skills(&self, keys: &[String]) -> Result<()> {
        let ledger = &self.ledger;
        let is_unreported = |key: &String| {
            ledger.unreported.changes.get(key).is_some_and(|change| change.kind == SkillChangeKind::Added)
        };
        let is_first_use = ledger.approvals.is_empty() && ledger.skills.keys().all(is_unreported);
        let is_high_risk = |key: &String| ledger.is_undecided(key) && ledger.skills[key].get_level() >= Level::High;
        let Some(key) = keys.iter().find(|key| !is_first_use && is_unreported(key) && is_high_risk(key)) else {
            return Ok(());
        };
        let skill = &ledger.skills[key];
        Err(Error::Refused(format!(
            "{key:?} is new and rated {}, so nothing was approved. Read its findings with `aegis skills inspect {}`, \
             then delete it or run `{}`",
            skill.get_level(),
            escape_unprintable_chars(&quote_shell_word(&skill.path)),
            escape_unprintable_chars(&format_approve_command(key, skill.fingerprint.digest)),
        )))
    }

    /// Fails unless `digest` matches the current version. Without `digest`, it accepts the last reported version, a new
    /// skill that has not changed since, and a new or approved skill's edit that is rated below high.
    fn require_review(&self, key: &str, digest: Option<&str>) -> Result<()> {
        let skill = self.ledger.skills.get(key).ok_or_else(|| Error::Invalid(format!("{key:?} is not installed")))?;
        let is_high_risk = skill.get_level() >= Level::High;
        let needs_review = |change: &SkillChange| match change.kind {
            SkillChangeKind::Changed => is_high_risk || !change.was_approved,
            _ => is_high_risk && change.is_merged,
        };
        let is_reviewed = match digest {
            Some(digest) => matches_digest(digest, skill.fingerprint.digest),
            None => {
                self.ledger.find_valid_approval(key).is_some()
                    || !self.ledger.unreported.changes.get(key).is_some_and(needs_review)
            }
        };
        if is_reviewed {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{key:?} has changed since it was reviewed, so nothing was approved. It is now {}, rated {}; read `aegis \
             skills show`, then run `{}`",
            format_short_digest(skill.fingerprint.digest),
            skill.get_level(),
            escape_unprintable_chars(&format_approve_command(key, skill.fingerprint.digest)),
        )))
    }
}
