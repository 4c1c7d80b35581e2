//! Findings as annotated source.

use aegis_common::text::{escape_unprintable_chars, format_count};
use aegis_detect::{Finding, Level, Rules};
use annotate_snippets::{AnnotationKind, Renderer, Snippet};

use crate::skills::inspect::InspectionResult;
use crate::terminal::palette::Palette;

/// The findings shown for one skill. JSON and SARIF hold the rest.
const MAX_LISTED_FINDINGS: usize = 10;

pub fn format_inspections(skills: &[InspectionResult], rules: &Rules, palette: Palette) -> String {
    let mut lines = Vec::new();
    for skill in skills {
        let risk = &skill.assessment.risk;
        lines.push(format!(
            "{}: {} ({})",
            escape_unprintable_chars(&skill.path),
            format_level(risk.level, palette),
            risk.decision
        ));
        let findings: Vec<_> = risk.risk_signals.iter().filter(|finding| finding.severity > Level::Low).collect();
        lines.extend(
            findings
                .iter()
                .take(MAX_LISTED_FINDINGS)
                .map(|finding| format_annotated_finding(finding, rules, palette) + "\n"),
        );
        if findings.len() > MAX_LISTED_FINDINGS {
            lines.push(format!("and {} more; --json lists them\n", findings.len() - MAX_LISTED_FINDINGS));
        }
        if skills.len() == 1 {
            lines.push(format!("Capabilities: {}", skill.assessment.semantic_analysis.capability_analysis.summary));
            let hosts: Vec<_> = risk.network.domains.iter().chain(&risk.network.ips).map(String::as_str).collect();
            lines.extend(
                (!hosts.is_empty()).then(|| format!("Hosts named: {}", escape_unprintable_chars(&hosts.join(", ")))),
            );
        }
    }
    let count_skills_at_level = |level| skills.iter().filter(|skill| skill.assessment.risk.level == level).count();
    let levels = [Level::Extreme, Level::High, Level::Medium, Level::Low]
        .into_iter()
        .filter(|&level| count_skills_at_level(level) > 0);
    let counts: Vec<_> = levels.map(|level| format!("{} {level}", count_skills_at_level(level))).collect();
    lines.push(format!("{} inspected: {}", format_count(skills.len() as u64, "skill", "skills"), counts.join(", ")));
    lines.join("\n")
}

/// Formats `level` in the colour of its severity.
pub fn format_level(level: Level, palette: Palette) -> String {
    match level {
        Level::Low => palette.style_success(level),
        Level::Medium => palette.style_warning(level),
        Level::High | Level::Extreme => palette.style_error(level),
    }
}

/// One finding, with its source line and its remedy.
pub fn format_annotated_finding(finding: &Finding, rules: &Rules, palette: Palette) -> String {
    use annotate_snippets::Level as Style;

    let evidence = &finding.evidence;
    let style = if finding.severity >= Level::High { Style::ERROR } else { Style::WARNING };
    let title = style.with_name(finding.severity.to_string()).primary_title(escape_unprintable_chars(&finding.message));
    let line = escape_unprintable_chars(&evidence.snippet);
    let annotation = AnnotationKind::Primary.span(0..line.len());
    let source = Snippet::source(line)
        .line_start(evidence.line)
        .path(escape_unprintable_chars(&evidence.file))
        .annotation(annotation);
    let remedy = rules.find_rule_by_id(&finding.rule_id).map(|rule| Style::HELP.message(&rule.remedy));
    let renderer = if palette.is_color_enabled() { Renderer::styled() } else { Renderer::plain() };
    renderer.term_width(240).render(&[title.id(&finding.rule_id).element(source).elements(remedy)])
}
