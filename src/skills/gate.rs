//! The host's install policy: one decision per request. Anything that cannot be checked is blocked.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result, catch_panic};
use aegis_common::text::{escape_unprintable_chars, truncate_chars};
use aegis_detect::{Finding, Level, Rules, Skill, assess_skill};
use aegis_log::event::{Event, SkillEvent};
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use super::read::read_skill;
use crate::app::App;

const PROTOCOL_VERSION: u32 = 1;
/// The host does not display a warning of over 4,000 characters, so a response stays well below that.
const MAX_FINDINGS: usize = 5;
const MAX_TEXT_CHARS: usize = 180;

/// The rating thresholds for an install. `None` disables one.
#[derive(Clone, Copy)]
pub struct GatePolicy {
    pub block_on: Option<Level>,
    /// From this level up to `block_on`, the host prompts the owner.
    pub warn_on: Option<Level>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(into = "&str")]
enum GateDecision {
    Allow,
    Warn,
    Block,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstallRequest {
    protocol_version: u32,
    source_path: PathBuf,
    #[serde(default)]
    target_name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GateResponse {
    protocol_version: u32,
    decision: GateDecision,
    reason: String,
    findings: Vec<HostFinding>,
    #[serde(skip)]
    name: String,
    /// `None` if it could not be checked.
    #[serde(skip)]
    rating: Option<(Digest, Level)>,
}

/// A finding in the format of the host's install policy and install hook.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostFinding {
    rule_id: String,
    severity: &'static str,
    message: String,
    file: String,
    line: usize,
    evidence: String,
}

/// Evaluates the JSON `request`. The decision is a block if `load_policy` fails.
pub fn evaluate_request(request: &str, load_policy: impl FnOnce() -> Result<(GatePolicy, Rules)>) -> GateResponse {
    match serde_json::from_str::<InstallRequest>(request) {
        Ok(request) => GateResponse::from_check(&request.target_name, || {
            let (policy, rules) = load_policy()?;
            Ok(policy.evaluate_skill(&read_skill(request.get_source_path()?)?, &rules))
        }),
        Err(error) => GateResponse::from_check("", || {
            let hint = "see `aegis skills gate --help`";
            Err(Error::Invalid(format!("the request is not an install policy request ({error}); {hint}")))
        }),
    }
}

impl GateResponse {
    /// Returns the result of `run_check` for the skill or plugin `name`, or a block if it fails or panics.
    pub fn from_check(name: &str, run_check: impl FnOnce() -> Result<Self>) -> Self {
        let response = catch_panic(run_check).unwrap_or_else(|error| {
            Self::new(
                GateDecision::Block,
                format!("aegis could not check it: {}", escape_unprintable_chars(&error.to_string())),
            )
        });
        Self { name: name.into(), ..response }
    }

    fn new(decision: GateDecision, reason: String) -> Self {
        let (findings, name, rating) = Default::default();
        Self { protocol_version: PROTOCOL_VERSION, decision, reason, findings, name, rating }
    }

    /// Signs the decision. On a full disk the entry is queued, so that a block does not become an error.
    pub fn record_decision(&self, app: &App, is_proposal: bool, actor: &str) {
        let rating = self.rating.map(|(sha, level)| (sha, level.to_string()));
        let event = SkillEvent::Gate { is_proposal, name: self.name.clone(), decision: self.decision.into(), rating };
        if let Err(error) = app.submit_event(Event::Skill { actor: actor.into(), event }) {
            (app.warn)(format!("the decision on {:?} was not signed: {error}", self.name));
        }
    }
}

impl InstallRequest {
    fn get_source_path(&self) -> Result<&Path> {
        match self.protocol_version {
            PROTOCOL_VERSION => Ok(&self.source_path),
            version => Err(Error::Invalid(format!(
                "`protocolVersion` is {version}; expected {PROTOCOL_VERSION}; upgrade aegis"
            ))),
        }
    }
}

impl GatePolicy {
    pub fn evaluate_skill(self, skill: &Skill, rules: &Rules) -> GateResponse {
        let assessment = assess_skill(skill, rules);
        let level = assessment.risk.level;
        let decision = match (self.block_on, self.warn_on) {
            (Some(threshold), _) if level >= threshold => GateDecision::Block,
            (_, Some(threshold)) if level >= threshold => GateDecision::Warn,
            _ => GateDecision::Allow,
        };
        let findings = assessment.risk.risk_signals.iter().filter(|finding| finding.severity > Level::Low);
        let reason = format!("aegis rates it {level}. {}", sanitize_text(&assessment.semantic_analysis.result.reason));
        GateResponse {
            findings: findings.take(MAX_FINDINGS).map(HostFinding::from).collect(),
            rating: Some((Fingerprint::from_skill(skill).digest, level)),
            ..GateResponse::new(decision, reason)
        }
    }
}

impl From<GateDecision> for &str {
    fn from(decision: GateDecision) -> Self {
        match decision {
            GateDecision::Allow => "allow",
            GateDecision::Warn => "warn",
            GateDecision::Block => "block",
        }
    }
}

impl From<&Finding> for HostFinding {
    fn from(finding: &Finding) -> Self {
        Self {
            rule_id: finding.rule_id.clone(),
            severity: if finding.severity >= Level::High { "critical" } else { "warn" },
            message: sanitize_text(&finding.message),
            file: sanitize_text(&finding.evidence.file),
            line: finding.evidence.line,
            evidence: sanitize_text(&finding.evidence.snippet),
        }
    }
}

fn sanitize_text(text: &str) -> String {
    truncate_chars(&escape_unprintable_chars(text), MAX_TEXT_CHARS).into_owned()
}
