//! Collects the data for the report page.

use aegis_common::error::Result;
use aegis_log::verify::Verdict;
use aegis_log::{Entry, Position, Reader, field};
use jiff::ZonedDateTime;

use super::status::{Status, build_status};
use crate::app::App;
use crate::guard::overview::read_stored_patch;
use crate::history::activity::{Activity, CallRow, Run, Timeline};
use crate::history::incremental_verify::IncrementalVerifier;

const MAX_CHART_BARS: i64 = 60;
const MAX_CAUSES: usize = 8;

pub struct Report {
    pub created_at: ZonedDateTime,
    /// Whether diffs and source lines are shown. They are the owner's private text.
    pub with_content: bool,
    pub status: Status,
    pub agents: Vec<String>,
    pub timeline: Timeline,
    pub runs: Vec<Run>,
    /// Newest first, and their total count.
    pub changes: Vec<ReportedChange>,
    pub change_count: u64,
    /// The calls that changes refer to, each with its agent. They may be too old to be in `runs`.
    pub causes: Vec<(String, CallRow)>,
}

pub struct ReportedChange {
    pub entry: Entry<'static>,
    pub diff: Option<String>,
    /// The `seq` of each call that may have made it.
    pub calls: Vec<u64>,
}

pub fn build_report(
    app: &App,
    verifier: &IncrementalVerifier,
    with_content: bool,
    on_progress: Option<&dyn Fn(Position)>,
) -> Result<Report> {
    verifier.verify(app, on_progress, |verdict, activity| assemble_report(app, verdict, activity, with_content))?
}

fn assemble_report(app: &App, verdict: Option<Verdict>, activity: &Activity, with_content: bool) -> Result<Report> {
    let status = build_status(app, verdict, activity, with_content)?;
    let build_change = |entry: &Entry<'static>| {
        let diff = with_content.then(|| read_stored_diff(app, entry)).flatten();
        ReportedChange { diff, calls: get_cause_seqs(entry), entry: entry.clone() }
    };
    let (changes, runs): (Vec<_>, _) =
        (activity.changes.iter().rev().map(build_change).collect(), activity.list_recent_runs());
    let change_reviews =
        status.guard.workspaces.iter().flat_map(|workspace| workspace.pending.iter().chain(&workspace.restored));
    let cause_seqs =
        changes.iter().map(|change| &change.calls).chain(change_reviews.map(|review| &review.finding.calls));
    let mut cause_seqs: Vec<u64> = cause_seqs.flat_map(|calls| calls.iter().take(MAX_CAUSES).copied()).collect();
    cause_seqs.sort_unstable();
    cause_seqs.dedup();
    cause_seqs.retain(|seq| *seq < activity.next_seq);
    Ok(Report {
        created_at: ZonedDateTime::now(),
        with_content,
        agents: activity.agents.clone(),
        timeline: activity.timeline.with_max_buckets(MAX_CHART_BARS),
        causes: read_calls(&cause_seqs, &app.open_reader()?)?,
        change_count: activity.change_count,
        status,
        runs,
        changes,
    })
}

fn read_stored_diff(app: &App, entry: &Entry) -> Option<String> {
    read_stored_patch(app, &entry.get_text("workspace")?, &entry.get_text("patch")?, entry.get_digest("patch_sha")?)
}

fn get_cause_seqs(entry: &Entry) -> Vec<u64> {
    let seq_list = entry.get_text("cause_seqs").unwrap_or_default();
    entry.get_u64("cause_seq").into_iter().chain(seq_list.split(',').filter_map(|seq| seq.parse().ok())).collect()
}

fn read_calls(seqs: &[u64], reader: &Reader) -> Result<Vec<(String, CallRow)>> {
    let entries = seqs.iter().filter_map(|seq| reader.find_entry(*seq).transpose());
    entries
        .map(|result| {
            result.map(|(_, entry)| {
                (entry.get_text(field::AGENT).unwrap_or_default().into(), CallRow::from_entry(&entry))
            })
        })
        .collect()
}
