//! Calls over time: one row of stacked bars for each agent, on one scale.

use aegis_common::text::format_count;
use aegis_log::event::Outcome;
use jiff::Timestamp;
use maud::{Markup, html};

use super::markup::{count_agents, format_local_time, get_agent_name};
use crate::report::assemble::Report;

/// Limits the width of a bar when the history is short.
const MIN_COLUMNS: i64 = 24;
const CHART_HEIGHT: f64 = 100.0;
/// A single failure among thousands of calls must stay visible.
const MIN_BAR_HEIGHT: f64 = 3.0;

pub fn render_section(report: &Report) -> Markup {
    let buckets = &report.timeline.buckets;
    let Some((&earliest_bucket, &last_bucket)) = buckets.keys().next().zip(buckets.keys().next_back()) else {
        return html! { section #activity { h2 { "Activity" } p.empty { "No tool calls yet." } } };
    };
    let first_bucket = earliest_bucket.min(last_bucket + 1 - MIN_COLUMNS);
    let max_count = buckets.values().flatten().map(|counts| counts.iter().sum::<u64>()).max().unwrap_or(1);
    html! {
        section #activity {
            h2 { "Activity" }
            ul.legend { @for outcome in Outcome::ALL { li.(outcome.name()) { (get_outcome_label(outcome)) } } }
            @for agent_index in 0..count_agents(report) { (render_row(report, agent_index, first_bucket..last_bucket + 1, max_count)) }
            p.axis {
                span { (format_bucket_start(report, first_bucket)) }
                span { "A bar is " (format_duration(report.timeline.bucket_seconds())) "; the tallest has " (format_count(max_count, "call", "calls")) }
                span { (format_bucket_start(report, last_bucket + 1)) }
            }
        }
    }
}

fn render_row(report: &Report, agent_index: usize, bucket_range: std::ops::Range<i64>, max_count: u64) -> Markup {
    let buckets = &report.timeline.buckets;
    let totals = Outcome::ALL.map(|outcome| buckets.values().map(|counts| counts[agent_index][outcome as usize]).sum());
    html! {
        figure data-agent=(agent_index) {
            figcaption { b { (get_agent_name(report, agent_index)) } " " span { (format_summary(&totals)) } }
            svg role="img" aria-label={ "Calls over time: " (format_summary(&totals)) } preserveAspectRatio="none"
                viewBox={ "0 0 " (bucket_range.end - bucket_range.start) " " (CHART_HEIGHT) } {
                @for (bucket, counts) in buckets.iter().filter(|(_, counts)| counts[agent_index] != [0; 5]) {
                    g {
                        title { (format_bucket_start(report, *bucket)) ": " (format_summary(&counts[agent_index])) }
                        (render_bar(bucket - bucket_range.start, &counts[agent_index], max_count))
                    }
                }
            }
        }
    }
}

/// Failures are at the bottom, where they can be compared and stay on the axis when the filter hides other outcomes.
fn render_bar(column_index: i64, counts: &[u64; 5], max_count: u64) -> Markup {
    let (mut top, scale) = (CHART_HEIGHT, (CHART_HEIGHT - 4.0 * MIN_BAR_HEIGHT) / max_count as f64);
    let order = [Outcome::Error, Outcome::Exit, Outcome::Blocked, Outcome::Running, Outcome::Ok];
    let parts = order.into_iter().filter(|outcome| counts[*outcome as usize] > 0).map(|outcome| {
        let height = (counts[outcome as usize] as f64 * scale).max(MIN_BAR_HEIGHT);
        top -= height;
        (outcome, format!("M{column_index}.1 {top:.1}h.8v{height:.1}h-.8z"))
    });
    html! { @for (outcome, path_data) in parts { path.(outcome.name()) d=(path_data) {} } }
}

fn format_summary(counts: &[u64; 5]) -> String {
    let nonzero_counts = Outcome::ALL.into_iter().zip(counts).filter(|(_, count)| **count > 0);
    let parts: Vec<_> =
        nonzero_counts.map(|(outcome, count)| format!("{count} {}", get_outcome_label(outcome))).collect();
    if parts.is_empty() { "no finished calls".into() } else { parts.join(", ") }
}

fn get_outcome_label(outcome: Outcome) -> &'static str {
    ["ok", "failed", "non-zero exit", "blocked", "left running"][outcome as usize]
}

fn format_bucket_start(report: &Report, bucket: i64) -> String {
    let width = report.timeline.bucket_seconds();
    let timestamp = Timestamp::from_second(bucket * width).unwrap_or(Timestamp::MAX);
    format_local_time(report, &timestamp.to_string(), if width < 86_400 { "%b %-d %H:%M" } else { "%Y-%m-%d" })
}

fn format_duration(seconds: i64) -> String {
    match seconds as u64 {
        seconds @ ..3600 => format_count(seconds / 60, "minute", "minutes"),
        seconds @ ..86_400 => format_count(seconds / 3600, "hour", "hours"),
        seconds => format_count(seconds / 86_400, "day", "days"),
    }
}
