//! The detector's output, in the schema of the audit record.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The maximum length of each list of findings, domains, addresses or files. The most severe findings are retained.
pub const MAX_LIST_LENGTH: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub risk: Risk,
    pub semantic_analysis: SemanticAnalysis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Risk {
    /// The highest severity among the findings. Lower severities do not accumulate.
    pub level: Level,
    pub decision: Decision,
    pub source: String,
    /// Sorted by descending severity.
    pub risk_signals: Vec<Finding>,
    pub network: Network,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Low,
    Medium,
    High,
    Extreme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    AllowWithCaution,
    RequireSandbox,
    Deny,
}

/// `file`, `snippet` and `message` contain untrusted text from the skill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub rule_id: String,
    pub severity: Level,
    pub context: Context,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub context_downgraded: bool,
    pub message: String,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// A member of an archive is `archive!member`.
    pub file: String,
    /// 1-based. A finding about a whole file is on line 1.
    pub line: usize,
    /// One line, with control and invisible characters escaped.
    pub snippet: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Context {
    /// Code, or an instruction that an agent will follow.
    RealExecution,
    /// A warning or a description of an attack.
    DocExample,
    /// An entry of a deny-list, a rule table or a test's data.
    RuleSample,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub domains: BTreeSet<String>,
    pub ips: BTreeSet<String>,
    pub evidence_files: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SemanticAnalysis {
    pub engine: String,
    pub status: String,
    pub dangerous_functions: DangerousFunctions,
    pub capability_analysis: CapabilityAnalysis,
    pub intent_analysis: IntentAnalysis,
    pub result: AnalysisResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DangerousFunctions {
    pub summary: String,
    pub signals: Vec<Signal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapabilityAnalysis {
    pub summary: String,
    pub tags: BTreeSet<Capability>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IntentAnalysis {
    pub summary: String,
    pub signals: Vec<Signal>,
    pub risk: Level,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub name: String,
    pub severity: Level,
    #[serde(flatten)]
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AnalysisResult {
    pub level: Level,
    pub decision: Decision,
    pub reason: String,
}

/// An operation that a skill can perform. It implies no intent, and never affects the level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Network,
    FilesystemWrite,
    ProcessExecution,
    DynamicCode,
    Credentials,
    Scheduler,
    Git,
    ConfigHandling,
}

impl Level {
    pub fn to_decision(self) -> Decision {
        match self {
            Self::Low => Decision::Allow,
            Self::Medium => Decision::AllowWithCaution,
            Self::High => Decision::RequireSandbox,
            Self::Extreme => Decision::Deny,
        }
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = serde_json::Value::from(text.trim().to_lowercase());
        Self::deserialize(name).map_err(|_| "expected low, medium, high or extreme".into())
    }
}

/// Implements `Display` as the serialized variant name.
macro_rules! display_by_name {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_by_name!(Level, Decision, Context, Capability);
