//! Names, times, commands and size limits, shared by all sections of the page.

use std::borrow::Cow;

use aegis_common::text::{escape_unprintable_chars, format_count, truncate_chars};
use jiff::Timestamp;
use maud::{Markup, html};

use crate::history::activity::MAX_AGENTS;
use crate::report::assemble::Report;

const MAX_NAME_CHARS: usize = 80;
const MAX_LINE_CHARS: usize = 300;

/// The number of chart rows. Agents beyond `MAX_AGENTS` share one.
pub fn count_agents(report: &Report) -> usize {
    let has_other_agents =
        report.timeline.buckets.values().any(|counts| counts[MAX_AGENTS].iter().any(|count| *count > 0));
    report.agents.len() + usize::from(has_other_agents)
}

pub fn get_agent_name(report: &Report, index: usize) -> Cow<'_, str> {
    report.agents.get(index).map_or("other agents".into(), |agent| format_agent_label(agent))
}

pub fn format_agent_label(agent: &str) -> Cow<'_, str> {
    if agent.is_empty() { "unknown agent".into() } else { format_name(agent) }
}

pub fn find_agent_index(report: &Report, agent: &str) -> usize {
    report.agents.iter().position(|name| name == agent).unwrap_or(MAX_AGENTS)
}

pub fn format_name(text: &str) -> Cow<'_, str> {
    truncate_chars(&escape_unprintable_chars(text), MAX_NAME_CHARS).into_owned().into()
}

pub fn format_line(text: &str) -> Cow<'_, str> {
    truncate_chars(&escape_unprintable_chars(text), MAX_LINE_CHARS).into_owned().into()
}

pub fn format_local_time(report: &Report, ts: &str, format: &str) -> String {
    let local_time =
        ts.parse::<Timestamp>().map(|timestamp| timestamp.to_zoned_datetime(report.created_at.time_zone().clone()));
    local_time.map_or_else(|_| format_name(ts).into(), |timestamp| timestamp.strftime(format).to_string())
}

/// A command to copy. It is never truncated, since part of one could do something else.
pub fn render_command(label: &str, command: &str) -> Markup {
    html! { p.command { span { (label) } code { (escape_unprintable_chars(command)) } } }
}

/// As many of `items` as fit in `max_bytes`. Each section has a budget, which keeps the page under 2 MB.
pub fn take_items_within_limit(items: impl Iterator<Item = Markup>, mut max_bytes: usize) -> Vec<Markup> {
    items.map_while(|item| max_bytes.checked_sub(item.0.len()).map(|rest| max_bytes = rest).map(|()| item)).collect()
}

pub fn render_omitted_count(count: u64, singular: &str, plural: &str, list_command: &str) -> Markup {
    html! { @if count > 0 { p.omitted { "Left out: " (format_count(count, singular, plural)) ". See " code { (format_line(list_command)) } "." } } }
}
