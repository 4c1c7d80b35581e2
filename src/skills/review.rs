//! The agent's review of a skill: the evidence that it is given, and the verdict that it returns.

use std::collections::BTreeMap;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::text::truncate_chars;
use aegis_common::time;
use aegis_detect::{Assessment, Level, Skill, assess_skill};
use aegis_log::event::{SkillChangeKind, SkillEvent};

use super::alert_messages;
use super::alert_messages::CommandSyntax;
use super::fingerprint::Fingerprint;
use super::ledger::{AgentReview, SkillChange, matches_digest};
use super::ledger_store::LedgerTransaction;
use super::read::read_skill;
use super::records::EventBuilder;
use super::settings::SkillSettings;
use super::update::ScanResult;

const MAX_REASON_CHARS: usize = 500;

/// The content and assessment of the skill version in the ledger.
pub struct ReviewEvidence {
    pub key: String,
    pub digest: Digest,
    pub skill: Skill,
    pub assessment: Assessment,
}

impl LedgerTransaction<'_> {
    pub fn read_evidence(&self, scan_result: &ScanResult, name: &str) -> Result<ReviewEvidence> {
        let key = self.ledger.resolve_key(name)?;
        let installed_skill = scan_result.skill_directories.get(&key).zip(self.ledger.skills.get(&key));
        let (directory, skill_record) =
            installed_skill.ok_or_else(|| Error::Invalid(format!("{key:?} is not installed")))?;
        let (skill, digest) = (read_skill(directory)?, skill_record.fingerprint.digest);
        if Fingerprint::from_skill(&skill).digest != digest {
            return Err(Error::Refused(format!("{key:?} changed while it was read; retry")));
        }
        let assessment = assess_skill(&skill, &SkillSettings::load(self.app)?.load_rules(None)?);
        Ok(ReviewEvidence { key, digest, skill, assessment })
    }

    /// Records a verdict on the version that `digest` names, and returns the effective rating. A later verdict does not
    /// lower an earlier one, since the skill may have manipulated the agent in between.
    pub fn record_review(
        &mut self,
        evidence: &ReviewEvidence,
        digest: &str,
        level: Level,
        reason: &str,
    ) -> Result<Level> {
        let key = &evidence.key;
        if !matches_digest(digest, evidence.digest) {
            return Err(Error::Refused(format!(
                "`digest` {digest:?} is not the digest of the current version of {key:?}; call action \"evidence\" again"
            )));
        }
        let skill_record = self.ledger.skills.entry(key.clone()).or_default();
        let (previous_level, reason) = (skill_record.get_level(), truncate_chars(reason.trim(), MAX_REASON_CHARS));
        let reason_digest = Digest::hash(&*reason);
        if skill_record.review.as_ref().is_none_or(|earlier| earlier.level < level) {
            skill_record.review = Some(AgentReview {
                level,
                reason: reason.into(),
                agent: self.actor.name.clone(),
                reviewed_at: time::format_current_second(),
            });
        }
        if level > previous_level {
            let summary = alert_messages::format_skill_lines(&self.ledger, key, CommandSyntax::Chat).join("\n");
            self.queue_alert(
                &format!("review {key}"),
                &format!("Skills: a second opinion raised a rating\n{summary}"),
            )?;
            self.ledger
                .unreported
                .add_changes([(key.clone(), SkillChange::new(SkillChangeKind::Rerated, BTreeMap::new()))]);
        }
        let skill_record = &self.ledger.skills[key];
        let (version, record) = EventBuilder::new(&self.ledger, self.actor).build_event(
            "agent-review",
            key,
            skill_record,
            Some(&evidence.assessment),
        );
        self.add_event(SkillEvent::Review {
            version,
            agent: self.actor.name.clone(),
            verdict: level.to_string(),
            reason: reason_digest,
        });
        self.commit(&[record]).map(|()| previous_level.max(level))
    }
}
