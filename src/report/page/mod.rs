//! The owner's page: one HTML file with no script and no request. `maud` escapes all data; only the style is raw.

mod chart;
mod files;
mod markup;
mod runs;
mod skills;
mod verdict;

use aegis_common::digest::Digest;
use base64::prelude::*;
use markup::{count_agents, get_agent_name};
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub use verdict::get_headline;

use super::assemble::Report;
use crate::history::activity::MAX_AGENTS;

const STYLE: &str = include_str!("style.css");

pub fn render_page(report: &Report) -> String {
    let mut links = runs::CallLinks::default();
    // Runs come first, so that a change links to its call in a run where there is one.
    let runs = runs::render_section(report, &mut links);
    let body = html! {
        header {
            p.brand { "AEGIS" }
            h1 { "Can I trust my agents today?" }
            (verdict::render_section(report))
        }
        main {
            (verdict::render_decisions(report, &links))
            (render_filters(report))
            (chart::render_section(report))
            (runs)
            (files::render_section(report, &links))
            (skills::render_section(report))
        }
        footer {
            p {
                "Made " (report.created_at.strftime("%Y-%m-%d %H:%M %Z")) ", with all times in that zone."
                @if let Some(key) = &report.status.key { " Key " code { (key) } "." }
                " This page is a view, not a proof: " code { "aegis verify" } " checks the log itself."
            }
            @if !report.with_content {
                p { "Diffs and source lines are left out, so that this file can be shared. " code { "--with-content" } " adds them." }
            }
        }
    };
    render_document(body, false)
}

/// The page that the gateway serves until a large log has been verified.
pub fn render_loading_page() -> String {
    render_document(
        html! { header { p.brand { "AEGIS" } h1 { "Verifying the log…" } p { a href="" { "Look again" } } } },
        true,
    )
}

fn render_document(body: Markup, auto_refresh: bool) -> String {
    let style = [STYLE, &build_agent_css()].concat();
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'",
        BASE64_STANDARD.encode(Digest::hash(&style).0)
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if auto_refresh { meta http-equiv="refresh" content="1"; }
                title { "AEGIS report" }
                link rel="icon" href="data:,";
                style { (PreEscaped(style)) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// The filters are radio buttons that CSS selectors match, so they work where scripts are not allowed.
fn build_agent_css() -> String {
    let format_hide_rule = |id| {
        format!("body:has(#agent-{id}:checked) [data-agent]:not([data-agent=\"{id}\"], :has(:target)){{display:none}}")
    };
    (0..=MAX_AGENTS).map(format_hide_rule).collect()
}

fn render_filters(report: &Report) -> Markup {
    html! {
        div.filters role="group" aria-label="Filters" {
            fieldset {
                legend { "Agent" }
                label { input type="radio" name="agent" checked; "All" }
                @for index in 0..count_agents(report) {
                    label { input type="radio" name="agent" id={ "agent-" (index) }; (get_agent_name(report, index)) }
                }
            }
            label { input #problems type="checkbox"; "Only problems" }
        }
    }
}
