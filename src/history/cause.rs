//! Finds which signed calls were running when a file changed. It compares the file's change time, which a program cannot
//! set, with the times in the log, so it works in any process and at any time afterwards.

use std::fs::Metadata;
use std::path::Path;

use aegis_common::error::Result;
use aegis_log::event::{CandidateCall, Cause, Outcome};
use aegis_log::open_calls::{CallKey, OpenCallTracker};
use aegis_log::query::{Accumulator, LogRange, Query, VerificationLevel};
use aegis_log::{Entry, EntryKind, field};
use jiff::{SignedDuration, Timestamp};

use crate::app::App;

/// The kernel timestamps files with a clock that lags by up to one tick.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);
/// The host's default command timeout. Calls that started earlier than this before a change are ignored.
const MAX_CALL_DURATION: SignedDuration = SignedDuration::from_mins(30);
/// The host never reports the end of some calls. After this duration, such a call is only a possible cause.
const ASSUMED_CALL_DURATION: SignedDuration = SignedDuration::from_secs(15);
/// A directory's change time is that of a deletion only until another of its entries changes.
const MAX_DELETION_AGE: SignedDuration = SignedDuration::from_secs(5);
/// Entries of several processes may be out of order by this much without a clock adjustment.
const MAX_TIMESTAMP_SKEW: SignedDuration = SignedDuration::from_secs(5);
/// Tools that write no files, and the one that only wraps another call.
const NON_WRITING_TOOLS: [&str; 10] = [
    "read",
    "web_search",
    "web_fetch",
    "memory_search",
    "memory_get",
    "session_status",
    "sessions_list",
    "tool_search",
    "tool_describe",
    "tool_call",
];

/// Finds the causes of changes to many files with one query of the log.
pub struct CauseFinder<'a> {
    app: &'a App,
    /// The start and end of the queried time range, and its calls.
    cached_spans: Option<(Timestamp, Timestamp, Vec<CallSpan>)>,
}

struct CallSpan {
    call: CandidateCall,
    start: Timestamp,
    end: Option<Timestamp>,
    is_backgrounded: bool,
    /// The clock was later set back to before this call's end, so its timestamps occur twice.
    has_ambiguous_time: bool,
}

impl<'a> CauseFinder<'a> {
    pub fn new(app: &'a App) -> Self {
        Self { app, cached_spans: None }
    }

    /// The calls that were running when `path` was last written, or deleted.
    pub fn find_path_cause(&mut self, path: &Path) -> Cause {
        let Some(change_time) = read_change_time(path) else { return Cause::Unknown };
        if !self.cached_spans.as_ref().is_some_and(|(since, until, _)| {
            *since <= change_time - MAX_CALL_DURATION && change_time + CLOCK_TICK < *until
        }) {
            // Querying twice the age of the change limits the number of queries when change times vary widely.
            let until = Timestamp::now();
            let since = change_time
                - MAX_CALL_DURATION
                - until.duration_since(change_time).clamp(ASSUMED_CALL_DURATION, SignedDuration::from_hours(24 * 365));
            self.cached_spans = read_spans(self.app, since).ok().flatten().map(|spans| (since, until, spans));
        }
        self.cached_spans.as_ref().map_or(Cause::Unknown, |(.., spans)| find_cause(change_time, spans))
    }
}

fn find_cause(change_time: Timestamp, spans: &[CallSpan]) -> Cause {
    let start_range = change_time - MAX_CALL_DURATION..=change_time + CLOCK_TICK;
    let iter_candidate_spans = || spans.iter().filter(|span| start_range.contains(&span.start));
    let collect_calls = |predicate: &dyn Fn(&CallSpan) -> bool| {
        iter_candidate_spans().filter(|span| predicate(span)).map(|span| span.call.clone()).collect()
    };
    // The log rounds its times down to a millisecond.
    let is_running = |span: &CallSpan| {
        change_time < span.end.unwrap_or(span.start + ASSUMED_CALL_DURATION) + SignedDuration::from_millis(1)
    };
    let running_calls: Vec<_> = collect_calls(&is_running);
    if running_calls.is_empty() {
        return Cause::NoCall { unfinished_calls: collect_calls(&|span| span.end.is_none() || span.is_backgrounded) };
    }
    if iter_candidate_spans().any(|span| span.has_ambiguous_time && is_running(span)) {
        Cause::Unknown
    } else {
        Cause::Calls(running_calls)
    }
}

fn read_change_time(path: &Path) -> Option<Timestamp> {
    let file_time = [path.symlink_metadata(), path.metadata()].iter().flatten().filter_map(get_change_time).max();
    let get_directory_time = || get_change_time(&path.ancestors().find_map(|directory| directory.metadata().ok())?);
    file_time.or_else(|| get_directory_time().filter(|timestamp| Timestamp::now() < *timestamp + MAX_DELETION_AGE))
}

fn get_change_time(metadata: &Metadata) -> Option<Timestamp> {
    #[cfg(unix)]
    let timestamp = {
        use std::os::unix::fs::MetadataExt;
        Timestamp::new(metadata.ctime(), metadata.ctime_nsec().try_into().ok()?)
    };
    #[cfg(not(unix))]
    let timestamp = Timestamp::try_from(metadata.modified().ok()?);
    timestamp.ok().filter(|timestamp| (Timestamp::UNIX_EPOCH..Timestamp::now() + MAX_CALL_DURATION).contains(timestamp))
}

/// `None` if the log does not verify from `since` on.
fn read_spans(app: &App, since: Timestamp) -> Result<Option<Vec<CallSpan>>> {
    if !app.has_log() {
        return Ok(Some(Vec::new()));
    }
    let query = Query { level: VerificationLevel::Hashes, range: LogRange::Since(since), ..Query::default() };
    Ok(app.query(&query, SpanAccumulator::default())?.into_verified().ok().map(|accumulator| accumulator.spans))
}

#[derive(Default)]
struct SpanAccumulator {
    spans: Vec<CallSpan>,
    /// Indexes into `spans`.
    open_calls: OpenCallTracker<usize>,
    /// The time of the last entry about a call.
    last_call_time: Timestamp,
}

impl Accumulator for SpanAccumulator {
    fn add_entry(&mut self, entry: &Entry) {
        let get_text = |name| entry.get_text(name).unwrap_or_default().into_owned();
        let (tool, is_start) = (get_text(field::TOOL), entry.kind() == Some(EntryKind::Start));
        let is_plugin_tool = tool.starts_with("clawsec_") || tool.starts_with("aegis_");
        let is_call = (is_start || entry.kind() == Some(EntryKind::Tool))
            && !is_plugin_tool
            && !NON_WRITING_TOOLS.contains(&tool.as_str());
        let Some(time) = entry.parse_time().filter(|_| is_call) else { return };
        if std::mem::replace(&mut self.last_call_time, time).duration_since(time) > MAX_TIMESTAMP_SKEW {
            self.spans.iter_mut().for_each(|span| span.has_ambiguous_time |= span.end.unwrap_or(span.start) > time);
        }
        let key = CallKey::from_entry(entry);
        let index = (!is_start).then(|| self.open_calls.end_call(key)).flatten().unwrap_or_else(|| {
            let duration = SignedDuration::from_millis(entry.get_integer(field::DURATION_MS).unwrap_or(0));
            let call = CandidateCall {
                seq: entry.seq,
                agent: get_text(field::AGENT),
                tool,
                session: get_text(field::SESSION),
            };
            self.spans.push(CallSpan {
                call,
                start: time.checked_sub(duration).unwrap_or(time),
                end: None,
                is_backgrounded: false,
                has_ambiguous_time: false,
            });
            self.spans.len() - 1
        });
        if is_start {
            return drop(self.open_calls.start_call(entry.seq, key, index));
        }
        let span = &mut self.spans[index];
        span.is_backgrounded = Outcome::from_entry(entry) == Some(Outcome::Running);
        // A blocked call never ran, however long it waited for approval.
        span.end =
            Some(if Outcome::from_entry(entry) == Some(Outcome::Blocked) { Timestamp::UNIX_EPOCH } else { time });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_only_the_calls_that_were_running() {
        let to_timestamp = |seconds: i64| Timestamp::from_second(1_800_000_000 + seconds).unwrap();
        let create_span = |seq, start, end: Option<i64>, is_backgrounded| CallSpan {
            call: CandidateCall { seq, agent: "main".into(), tool: "exec".into(), session: String::new() },
            start: to_timestamp(start),
            end: end.map(to_timestamp),
            is_backgrounded,
            has_ambiguous_time: false,
        };
        let spans =
            [create_span(1, 10, Some(20), false), create_span(2, 15, Some(25), true), create_span(3, 100, None, false)];
        for (seconds, expected) in [
            (5, "no call was running"),
            (12, "exec by agent main (seq 1)"),
            (17, "one of 2 overlapping calls: exec by agent main (seq 1), exec by agent main (seq 2)"),
            (50, "no call was running, unless in the background: exec by agent main (seq 2)"),
            (105, "exec by agent main (seq 3)"),
            (1850, "no call was running, unless in the background: exec by agent main (seq 3)"),
            (2000, "no call was running"),
        ] {
            assert_eq!(find_cause(to_timestamp(seconds), &spans).to_string(), expected);
        }
    }
}
