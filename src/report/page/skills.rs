//! Skills, each with its findings in their source lines.

use maud::{Markup, html};

use super::markup::{format_line, format_name, render_command, render_omitted_count, take_items_within_limit};
use crate::report::assemble::Report;
use crate::skills::overview::SkillSummary;

const MAX_SKILLS_BYTES: usize = 300_000;
const MAX_FINDINGS: usize = 20;

pub fn render_section(report: &Report) -> Markup {
    let skills = &report.status.skills.skills;
    let rendered_skills =
        take_items_within_limit(skills.iter().map(|skill| render_skill(report, skill)), MAX_SKILLS_BYTES);
    html! {
        section #skills {
            h2 { "Skills" }
            @if skills.is_empty() { p.empty { "No skill has been audited." } }
            @for skill in &rendered_skills { (skill) }
            (render_omitted_count((skills.len() - rendered_skills.len()) as u64, "more skill", "more skills", "aegis status --json"))
        }
    }
}

pub fn render_decision(report: &Report, skill: &SkillSummary) -> Markup {
    html! { article.bad { h3 { "The skill " code { (format_name(&skill.key)) } " " (render_tags(skill)) } (render_details(report, skill)) } }
}

fn render_skill(report: &Report, skill: &SkillSummary) -> Markup {
    html! { details.normal[!skill.needs_attention] { summary { b { (format_name(&skill.key)) } (render_tags(skill)) } (render_details(report, skill)) } }
}

fn render_tags(skill: &SkillSummary) -> Markup {
    html! {
        span.tag.(skill.level.to_string()) { (skill.level) " risk" }
        @if skill.approval.is_some() { " " span.tag { "approved" } }
        @if skill.approval_broken { " " span.tag.gap { "changed since approval" } }
        @if !skill.shadows.is_empty() { " " span.tag.gap { "takes another's place" } }
    }
}

/// Unless `report.with_content`, removes the text after the colon in `message`, which quotes the skill.
fn redact_message<'a>(report: &Report, message: &'a str) -> &'a str {
    message.split_once(": ").filter(|_| !report.with_content).map_or(message, |(rule, _)| rule)
}

fn render_details(report: &Report, skill: &SkillSummary) -> Markup {
    html! {
        p.secondary { code { (format_line(&skill.path)) } }
        @for shadowed_path in skill.shadows.iter().take(MAX_FINDINGS) { p { "It is loaded in place of " code { (format_line(shadowed_path)) } "." } }
        @for finding in skill.findings.iter().take(MAX_FINDINGS) {
            @let evidence = &finding.evidence;
            p { (format_line(redact_message(report, &finding.message))) " " span.secondary { code { (format_name(&finding.rule_id)) } ", " (format_name(&evidence.file)) ", line " (evidence.line) } }
            @if report.with_content { pre.source { span { (format_line(&evidence.snippet)) } } }
        }
        @match &skill.review {
            None => p.secondary { "The agent's second opinion is still owed." },
            Some(review) => p.secondary {
                "The agent's second opinion: " (review.level) " risk."
                @if report.with_content { " " (format_line(&review.reason)) }
            },
        }
        @if skill.needs_attention { p { "To be rid of it, delete " code { (format_line(&skill.path)) } "." } }
        @if let Some(command) = &skill.command { (render_command("Approve this version", command)) }
    }
}
