//! The skills as of the last scan, for `aegis status`, `aegis doctor` and the report. It does not scan or write.

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_common::problem::Problem;
use aegis_common::text::quote_shell_word;
use aegis_detect::{Decision, Finding, Level};
use serde::Serialize;

use super::ledger::{AgentReview, Approval, Ledger, format_short_digest};
use super::ledger_store;
use super::settings::SkillSettings;
use crate::app::App;
use crate::review::store::AnchoredState;

#[derive(Default, Serialize)]
pub struct SkillsOverview {
    /// When the ledger last changed. `None` before the first scan.
    pub updated_at: Option<String>,
    /// The errors that prevent the audit from working, each with its remedy.
    #[serde(serialize_with = "aegis_common::problem::serialize_as_lines")]
    pub problems: Vec<Problem>,
    /// Sorted by `needs_attention`, then by `level`, both descending.
    pub skills: Vec<SkillSummary>,
}

/// `key`, `path`, `findings` and the review's reason are untrusted: a skill's author controls or influences them.
#[derive(Serialize)]
pub struct SkillSummary {
    pub key: String,
    pub path: String,
    pub digest: Digest,
    /// The higher of the detector's rating and the agent's.
    pub level: Level,
    pub decision: Decision,
    /// Whether it is rated high or above, or shadows another skill, and no approval covers that.
    pub needs_attention: bool,
    /// The approval of this version.
    pub approval: Option<Approval>,
    /// Whether another version was approved.
    pub approval_broken: bool,
    /// `None` while the agent's review is pending.
    pub review: Option<AgentReview>,
    pub shadows: Vec<String>,
    pub shadowed_by: Vec<String>,
    /// The most severe findings above low, with their source lines.
    pub findings: Vec<Finding>,
    /// The command that approves this version, unless there is nothing to decide.
    pub command: Option<String>,
}

pub fn read_overview(app: &App) -> Result<SkillsOverview> {
    let mut overview = match ledger_store::open_store(app).load::<Ledger>()? {
        AnchoredState::Uninitialized => SkillsOverview::default(),
        AnchoredState::Verified(loaded) if !loaded.has_lost_observations => match loaded.document.rules {
            Some(_) => SkillsOverview::from_ledger(&loaded.document),
            None => SkillsOverview::default(),
        },
        _ => {
            let remedy = "restore `skills-audit` from a backup, or run `aegis skills scan` to start again with only the \
                          approvals that still verify";
            SkillsOverview {
                problems: vec![Problem::new("the skill ledger is missing or was edited", remedy)],
                ..SkillsOverview::default()
            }
        }
    };
    let rules =
        SkillSettings::load(app).and_then(|settings| settings.parse_block_level().and(settings.load_rules(None)));
    overview.problems.extend(
        rules.err().map(|error| Problem::new(error.to_string(), "correct the `skills` settings or the rule file")),
    );
    Ok(overview)
}

pub fn format_approve_command(key: &str, digest: Digest) -> String {
    let separator = if key.starts_with('-') { '=' } else { ' ' };
    format!("aegis skills approve --skill{separator}{} --digest {}", quote_shell_word(key), format_short_digest(digest))
}

impl SkillsOverview {
    pub fn from_ledger(ledger: &Ledger) -> Self {
        let mut skills: Vec<_> = ledger.skills.keys().map(|key| SkillSummary::from_ledger(ledger, key)).collect();
        skills.sort_by_key(|skill| std::cmp::Reverse((skill.needs_attention, skill.level)));
        Self { updated_at: Some(ledger.updated_at.clone()), problems: Vec::new(), skills }
    }

    pub fn list_urgent_skills(&self) -> impl Iterator<Item = &SkillSummary> {
        self.skills.iter().filter(|skill| skill.needs_attention)
    }

    pub fn count_pending_reviews(&self) -> usize {
        self.skills.iter().filter(|skill| skill.review.is_none()).count()
    }
}

impl SkillSummary {
    pub fn from_ledger(ledger: &Ledger, key: &str) -> Self {
        let (skill, approval) = (&ledger.skills[key], ledger.find_valid_approval(key));
        let needs_attention = ledger.is_urgent(key);
        Self {
            key: key.into(),
            path: skill.path.clone(),
            digest: skill.fingerprint.digest,
            level: skill.get_level(),
            decision: skill.get_level().to_decision(),
            needs_attention,
            approval: approval.cloned(),
            approval_broken: approval.is_none() && ledger.approvals.contains_key(key),
            review: skill.review.clone(),
            shadows: skill.shadows.clone(),
            shadowed_by: ledger.find_shadowing_skills(key).cloned().collect(),
            findings: skill.findings.clone(),
            command: (needs_attention || approval.is_none())
                .then(|| format_approve_command(key, skill.fingerprint.digest)),
        }
    }
}
