//! Statistics, runs and file changes, accumulated from the log in one pass and in bounded memory.

use std::collections::{BTreeMap, HashMap, VecDeque};

use aegis_log::event::Outcome;
use aegis_log::open_calls::{CallKey, OpenCallTracker};
use aegis_log::query::Accumulator;
use aegis_log::verify::LogEvents;
use aegis_log::{Entry, EntryKind, field};

/// Later agents are counted together, under the index after the last.
pub const MAX_AGENTS: usize = 8;
const MAX_RUNS: usize = 150;
const MAX_CALLS_PER_RUN: usize = 100;
const MAX_CHANGES: usize = 100;
const MAX_BUCKETS: usize = 2048;
/// Seconds in a bucket, each a multiple of the one before.
const BUCKET_WIDTHS_SECONDS: [i64; 10] =
    [60, 300, 900, 3600, 21_600, 86_400, 604_800, 2_419_200, 31_449_600, 3_144_960_000];

/// Calls, by agent and then by outcome in the order of `Outcome::ALL`.
pub type OutcomeCounts = [[u64; Outcome::ALL.len()]; MAX_AGENTS + 1];

#[derive(Default)]
pub struct Activity {
    /// One more than the `seq` of the last entry added.
    pub next_seq: u64,
    pub call_count: u64,
    pub agents: Vec<String>,
    pub timeline: Timeline,
    pub events: LogEvents,
    /// The latest entries about guarded files, oldest first, and their total count.
    pub changes: VecDeque<Entry<'static>>,
    pub change_count: u64,
    runs: HashMap<String, Run>,
    /// The `seq` of each start.
    open_calls: OpenCallTracker<u64>,
}

#[derive(Clone, Default)]
pub struct Timeline {
    width_index: usize,
    /// Keyed by Unix time divided by the bucket width.
    pub buckets: BTreeMap<i64, OutcomeCounts>,
}

#[derive(Clone, Default)]
pub struct Run {
    /// Empty for the calls that have no run.
    pub id: String,
    pub agent: String,
    pub start_ts: String,
    pub call_count: u64,
    pub failure_count: u64,
    /// The latest calls, and earlier ones that failed or never ended.
    pub calls: Vec<CallRow>,
    last_seq: u64,
}

#[derive(Clone)]
pub struct CallRow {
    pub start_seq: Option<u64>,
    pub end_seq: Option<u64>,
    pub ts: String,
    pub tool: String,
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i64>,
    pub duration_ms: Option<i64>,
}

impl Accumulator for Activity {
    /// Ignores an entry below `next_seq`, so that consecutive queries may overlap.
    fn add_entry(&mut self, entry: &Entry) {
        if entry.seq < self.next_seq {
            return;
        }
        self.next_seq = entry.seq + 1;
        match entry.kind() {
            Some(EntryKind::Start) => self.add_call_entry(entry, false),
            Some(EntryKind::Tool) => self.add_call_entry(entry, true),
            Some(
                EntryKind::Drift | EntryKind::Revert | EntryKind::Restore | EntryKind::Approve | EntryKind::Policy,
            ) => {
                self.change_count += 1;
                self.changes.push_back(entry.clone().into_owned());
                self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES));
            }
            _ => self.events.add_entry(entry),
        }
    }
}

impl Activity {
    /// The number of calls that have a start and no end.
    pub fn count_unfinished_calls(&self) -> u64 {
        self.open_calls.count_unfinished_calls()
    }

    /// The most recently active runs, newest first.
    pub fn list_recent_runs(&self) -> Vec<Run> {
        let mut runs: Vec<_> = self.runs.values().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.last_seq));
        runs.into_iter().take(MAX_RUNS).cloned().collect()
    }

    fn add_call_entry(&mut self, entry: &Entry, has_ended: bool) {
        let key = CallKey::from_entry(entry);
        let start_seq = has_ended.then(|| self.open_calls.end_call(key)).flatten();
        if !has_ended {
            self.open_calls.start_call(entry.seq, key, entry.seq);
        }
        let (agent, run_id) =
            (entry.get_text(field::AGENT).unwrap_or_default(), entry.get_text(field::RUN).unwrap_or_default());
        if self.agents.len() < MAX_AGENTS && !self.agents.iter().any(|name| *name == agent) {
            self.agents.push(agent.to_string());
        }
        if let Some(timestamp) = has_ended.then(|| entry.parse_time()).flatten() {
            let agent_index = self.agents.iter().position(|name| *name == agent).unwrap_or(MAX_AGENTS);
            self.timeline.get_bucket_mut(timestamp.as_second())[agent_index]
                [Outcome::from_entry(entry).unwrap_or(Outcome::Ok) as usize] += 1;
        }
        self.call_count += u64::from(has_ended);

        if self.runs.len() >= 2 * MAX_RUNS {
            let mut last_seqs: Vec<_> = self.runs.values().map(|run| run.last_seq).collect();
            let (_, &mut min_last_seq, _) = last_seqs.select_nth_unstable(MAX_RUNS);
            self.runs.retain(|_, run| run.last_seq >= min_last_seq);
        }
        let create_run =
            || Run { id: run_id.to_string(), agent: agent.to_string(), start_ts: entry.ts().into(), ..Run::default() };
        self.runs.entry([&*agent, &*run_id].join("\n")).or_insert_with(create_run).add_entry(entry, start_seq);
    }
}

impl Run {
    pub fn count_unfinished_calls(&self) -> u64 {
        self.calls.iter().filter(|call| call.end_seq.is_none()).count() as u64
    }

    /// `start_seq` is that of the call's start, if `entry` is its end.
    fn add_entry(&mut self, entry: &Entry, start_seq: Option<u64>) {
        self.last_seq = entry.seq;
        self.failure_count += u64::from(Outcome::from_entry(entry).is_some_and(Outcome::is_failure));
        if let Some(call) = self.calls.iter_mut().rfind(|call| start_seq.is_some() && call.start_seq == start_seq) {
            return call.apply_end_entry(entry);
        }
        if self.calls.len() >= 2 * MAX_CALLS_PER_RUN {
            self.calls.sort_by_key(|call| (call.is_failed_or_unfinished(), call.seq()));
            self.calls.drain(..MAX_CALLS_PER_RUN);
            self.calls.sort_by_key(CallRow::seq);
        }
        self.calls.push(CallRow::from_entry(entry));
        self.call_count += 1;
    }
}

impl CallRow {
    pub fn from_entry(entry: &Entry) -> Self {
        let is_start = entry.kind() == Some(EntryKind::Start);
        let mut call = Self {
            start_seq: is_start.then_some(entry.seq),
            end_seq: None,
            ts: entry.ts().into(),
            tool: entry.get_text(field::TOOL).unwrap_or_default().into(),
            outcome: None,
            exit_code: None,
            duration_ms: None,
        };
        if !is_start {
            call.apply_end_entry(entry);
        }
        call
    }

    pub fn seq(&self) -> u64 {
        self.start_seq.or(self.end_seq).unwrap_or_default()
    }

    pub fn is_failed_or_unfinished(&self) -> bool {
        self.end_seq.is_none() || self.outcome.is_some_and(Outcome::is_failure)
    }

    fn apply_end_entry(&mut self, entry: &Entry) {
        (self.end_seq, self.outcome) = (Some(entry.seq), Outcome::from_entry(entry));
        (self.exit_code, self.duration_ms) =
            (entry.get_integer(field::EXIT_CODE), entry.get_integer(field::DURATION_MS));
    }
}

impl Timeline {
    pub fn bucket_seconds(&self) -> i64 {
        BUCKET_WIDTHS_SECONDS[self.width_index]
    }

    /// The same calls, in buckets wide enough that `max_buckets` of them span the first call to the last.
    pub fn with_max_buckets(&self, max_buckets: i64) -> Self {
        let mut timeline = self.clone();
        let get_span = |buckets: &BTreeMap<i64, _>| Some(buckets.last_key_value()?.0 - buckets.first_key_value()?.0);
        while get_span(&timeline.buckets).is_some_and(|span| span >= max_buckets)
            && timeline.width_index + 1 < BUCKET_WIDTHS_SECONDS.len()
        {
            timeline.widen_buckets();
        }
        timeline
    }

    fn get_bucket_mut(&mut self, unix_seconds: i64) -> &mut OutcomeCounts {
        if self.buckets.len() >= MAX_BUCKETS && self.width_index + 1 < BUCKET_WIDTHS_SECONDS.len() {
            self.widen_buckets();
        }
        self.buckets.entry(unix_seconds.div_euclid(self.bucket_seconds())).or_default()
    }

    fn widen_buckets(&mut self) {
        let previous_width = self.bucket_seconds();
        self.width_index += 1;
        for (bucket, counts) in std::mem::take(&mut self.buckets) {
            let index = (bucket * previous_width).div_euclid(self.bucket_seconds());
            let sums = self.buckets.entry(index).or_default().as_flattened_mut();
            sums.iter_mut().zip(counts.as_flattened()).for_each(|(sum, count)| *sum += count);
        }
    }
}
