//! Findings as SARIF 2.1.0.

use std::path::Path;

use aegis_detect::{Finding, Level, Rule, Rules};
use serde_json::{Value, json};

use crate::skills::inspect::InspectionResult;

pub fn build_sarif_log(skills: &[InspectionResult], rules: &Rules) -> Value {
    let describe_rule = |&rule: &Rule| {
        let info = rules.get_rule_info(rule);
        json!({
            "id": rule,
            "shortDescription": { "text": info.title },
            "help": { "text": info.remedy },
            "defaultConfiguration": { "level": to_sarif_level(info.severity) },
        })
    };
    let results = skills
        .iter()
        .flat_map(|skill| skill.assessment.risk.risk_signals.iter().map(|finding| build_result(skill, finding)));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "aegis",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Rule::ALL.iter().map(describe_rule).collect::<Vec<_>>(),
            } },
            "results": results.collect::<Vec<_>>(),
        }],
    })
}

fn build_result(skill: &InspectionResult, finding: &Finding) -> Value {
    let evidence = &finding.evidence;
    // Viewers read brackets in a message as a link, and braces as a placeholder.
    let text = finding.message.replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}");
    json!({
        "ruleId": finding.rule_id,
        "level": to_sarif_level(finding.severity),
        "message": { "text": text },
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": to_uri(&skill.base_directory.join(&evidence.file)) },
            "region": { "startLine": evidence.line, "snippet": { "text": evidence.snippet } },
        } }],
        "properties": { "skill": skill.path, "severity": finding.severity, "context": finding.context },
    })
}

fn to_sarif_level(level: Level) -> &'static str {
    match level {
        Level::Low => "note",
        Level::Medium => "warning",
        Level::High | Level::Extreme => "error",
    }
}

/// A relative path stays relative, as code scanning expects.
fn to_uri(path: &Path) -> String {
    let text = path.strip_prefix(".").unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    let escape_byte = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~!".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let escaped_path: String = text.bytes().map(escape_byte).collect();
    if path.is_absolute() { format!("file:///{}", escaped_path.trim_start_matches('/')) } else { escaped_path }
}
