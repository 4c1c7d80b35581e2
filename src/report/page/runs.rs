//! Runs, each of which expands to a table of its calls.

use std::collections::HashSet;

use aegis_common::text::{format_count, quote_shell_word};
use aegis_log::event::Outcome;
use maud::{Markup, html};

use super::markup::{
    find_agent_index, format_agent_label, format_local_time, format_name, render_omitted_count, take_items_within_limit,
};
use crate::history::activity::{CallRow, Run};
use crate::report::assemble::Report;

const MAX_RUNS_BYTES: usize = 550_000;
const MAX_CAUSES_BYTES: usize = 100_000;
const MAX_LINKS: usize = 8;

/// The entries that have a row on the page.
#[derive(Default)]
pub struct CallLinks(HashSet<u64>);

impl CallLinks {
    pub fn render_links(&self, seqs: &[u64]) -> Markup {
        let linked_seqs = seqs.iter().filter(|seq| self.0.contains(seq)).take(MAX_LINKS);
        html! { @for seq in linked_seqs { " " a href={ "#entry-" (seq) } { "See call " (seq) } } }
    }

    fn add_calls<'a>(&mut self, calls: impl Iterator<Item = &'a CallRow>) {
        self.0.extend(calls.flat_map(|call| [call.start_seq, call.end_seq]).flatten());
    }
}

pub fn render_section(report: &Report, links: &mut CallLinks) -> Markup {
    let runs = take_items_within_limit(report.runs.iter().map(|run| render_run(report, run)), MAX_RUNS_BYTES);
    let rendered_runs = &report.runs[..runs.len()];
    links.add_calls(rendered_runs.iter().flat_map(|run| &run.calls));
    let rendered_call_count: u64 = rendered_runs.iter().map(|run| run.call_count - run.count_unfinished_calls()).sum();

    let older_causes: Vec<_> = report.causes.iter().filter(|(_, call)| !links.0.contains(&call.seq())).collect();
    let rows = older_causes.iter().map(|(agent, call)| render_row(report, call, Some(agent)));
    let causes = take_items_within_limit(rows, MAX_CAUSES_BYTES);
    links.add_calls(older_causes.iter().take(causes.len()).map(|(_, call)| call));
    html! {
        section #runs {
            h2 { "Runs" }
            @if runs.is_empty() { p.empty { "No runs yet." } }
            @for run in runs { (run) }
            @if !causes.is_empty() {
                details { summary { b { "Older calls that changed a file" } } (render_table(html! { @for row in causes { (row) } })) }
            }
            (render_omitted_count(report.status.log.calls.saturating_sub(rendered_call_count), "call in an older run", "calls in older runs", "aegis log"))
        }
    }
}

fn render_run(report: &Report, run: &Run) -> Markup {
    let unfinished_count = run.count_unfinished_calls();
    let list_command =
        if run.id.is_empty() { "aegis log".into() } else { format!("aegis log --run={}", quote_shell_word(&run.id)) };
    html! {
        details.normal[run.failure_count + unfinished_count == 0] data-agent=(find_agent_index(report, &run.agent)) {
            summary {
                time { (format_local_time(report, &run.start_ts, "%b %-d %H:%M")) }
                b { (format_agent_label(&run.agent)) }
                span { (format_count(run.call_count, "call", "calls")) }
                @if run.failure_count > 0 { span.tag.error { (run.failure_count) " failed" } }
                @if unfinished_count > 0 { span.tag.gap { (unfinished_count) " with no end" } }
                code { @if run.id.is_empty() { "no run" } @else { (format_name(&run.id)) } }
            }
            (render_table(html! { @for call in &run.calls { (render_row(report, call, None)) } }))
            (render_omitted_count(run.call_count - run.calls.len() as u64, "earlier call", "earlier calls", &list_command))
        }
    }
}

fn render_table(rows: Markup) -> Markup {
    html! {
        table {
            thead { tr { th { "Entry" } th { "Time" } th { "Tool" } th { "Outcome" } th { "Took" } } }
            tbody { (rows) }
        }
    }
}

/// With `agent`, `call` comes from a single entry outside any run, so whether a start has an end is unknown.
fn render_row(report: &Report, call: &CallRow, agent: Option<&str>) -> Markup {
    let format_id = |seq: Option<u64>| seq.map(|seq| format!("entry-{seq}"));
    html! {
        tr.normal[!call.is_failed_or_unfinished()] id=[format_id(call.start_seq)] {
            td id=[format_id(call.end_seq)] { (call.seq()) }
            td { (format_local_time(report, &call.ts, if agent.is_some() { "%Y-%m-%d %H:%M" } else { "%H:%M:%S" })) }
            td { (format_name(&call.tool)) @if let Some(agent) = agent { " by " (format_agent_label(agent)) } }
            td {
                @match (call.outcome, call.exit_code) {
                    (Some(Outcome::Ok), _) => "ok",
                    (Some(Outcome::Exit), Some(code)) => span.tag.exit { "exit " (code) },
                    (Some(outcome), _) => span.tag.(outcome.name()) { (outcome.name()) },
                    (None, _) if call.end_seq.is_some() => "ended",
                    (None, _) if agent.is_some() => "started",
                    (None, _) => span.tag.gap { "no end" },
                }
            }
            td { @if let Some(duration) = call.duration_ms { (duration) " ms" } }
        }
    }
}
