//! Accumulates the findings of a scan and converts them into an [`Assessment`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::report::{
    AnalysisResult, Assessment, Capability, CapabilityAnalysis, Context, DangerousFunctions, Evidence, Finding,
    IntentAnalysis, Level, MAX_LIST_LENGTH, Network, Risk, SemanticAnalysis, Signal,
};
use crate::rules::{Rule, Rules};

/// The results of a scan in progress. Their size is bounded for any input.
#[derive(Default)]
pub struct Collector {
    findings: BTreeMap<(Reverse<Level>, String, usize, Rule), Finding>,
    pub dangerous_calls: Vec<Signal>,
    pub capabilities: BTreeSet<Capability>,
    pub network: Network,
}

impl Collector {
    pub fn add_finding(&mut self, rules: &Rules, rule: Rule, context: Context, detail: &str, evidence: Evidence) {
        let rule_info = rules.get_rule_info(rule);
        let severity = if context == Context::RealExecution { rule_info.severity } else { Level::Low };
        let message =
            if detail.is_empty() { rule_info.title.clone() } else { format!("{}: {detail}", rule_info.title) };
        let key = (Reverse(severity), evidence.file.clone(), evidence.line, rule);
        let context_downgraded = severity < rule_info.severity;
        let finding = Finding { rule_id: rule.to_string(), severity, context, context_downgraded, message, evidence };
        self.findings.entry(key).or_insert(finding);
        if self.findings.len() > MAX_LIST_LENGTH {
            self.findings.pop_last();
        }
    }

    pub fn into_assessment(self) -> Assessment {
        let findings: Vec<_> = self.findings.into_values().collect();
        let level = findings.first().map_or(Level::Low, |top_finding| top_finding.severity);
        let significant_findings = findings.iter().filter(|finding| finding.severity > Level::Low);
        let to_signal = |finding: &Finding| Signal {
            name: finding.rule_id.clone(),
            severity: finding.severity,
            evidence: finding.evidence.clone(),
        };
        let signals: Vec<_> = significant_findings.clone().map(to_signal).collect();
        let reason =
            significant_findings.clone().next().map_or("No harmful act or flow was found".into(), |top_finding| {
                format!("{} ({}:{})", top_finding.message, top_finding.evidence.file, top_finding.evidence.line)
            });
        let semantic_analysis = SemanticAnalysis {
            engine: "aegis-flow/1".into(),
            status: "completed".into(),
            dangerous_functions: DangerousFunctions {
                summary: summarize_names(self.dangerous_calls.iter().map(|signal| signal.name.clone())),
                signals: self.dangerous_calls,
            },
            capability_analysis: CapabilityAnalysis {
                summary: summarize_names(self.capabilities.iter().map(Capability::to_string)),
                tags: self.capabilities,
            },
            intent_analysis: IntentAnalysis {
                summary: summarize_names(significant_findings.map(|finding| finding.rule_id.clone())),
                signals,
                risk: level,
            },
            result: AnalysisResult { level, decision: level.to_decision(), reason },
        };
        let (decision, source) = (level.to_decision(), "local".into());
        Assessment {
            risk: Risk { level, decision, source, risk_signals: findings, network: self.network },
            semantic_analysis,
        }
    }
}

fn summarize_names(names: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
