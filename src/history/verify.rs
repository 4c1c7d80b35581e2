//! Verifies the configured log, and notes the calls that never ended.

use aegis_common::error::Result;
use aegis_common::text::format_count;
use aegis_log::open_calls::{CallKey, OpenCallTracker};
use aegis_log::query::{Accumulator, Query, VerifyRequirements};
use aegis_log::verify::Verdict;
use aegis_log::{Entry, EntryKind, Position};

use crate::app::App;

#[derive(Default)]
struct UnfinishedCalls(OpenCallTracker<()>);

impl Accumulator for UnfinishedCalls {
    fn add_entry(&mut self, entry: &Entry) {
        match entry.kind() {
            Some(EntryKind::Start) => drop(self.0.start_call(entry.seq, CallKey::from_entry(entry), ())),
            Some(EntryKind::Tool) => _ = self.0.end_call(CallKey::from_entry(entry)),
            _ => {}
        }
    }
}

/// Checks every signature. A log with no entries is an error.
pub fn verify_log(
    app: &App,
    requirements: VerifyRequirements,
    on_progress: Option<&dyn Fn(Position)>,
) -> Result<Verdict> {
    let query = Query { requirements, on_progress, ..Query::default() };
    let (mut verdict, calls) = app.query(&query, UnfinishedCalls::default())?.into_parts();
    if verdict.ok && verdict.entries == 0 {
        return Err(app.build_missing_log_error());
    }
    calls.inspect(|calls| add_unfinished_calls_note(&mut verdict, calls.0.count_unfinished_calls()));
    Ok(verdict)
}

pub fn add_unfinished_calls_note(verdict: &mut Verdict, unfinished_count: u64) {
    if verdict.ok && unfinished_count > 0 {
        let calls = format_count(unfinished_count, "call has", "calls have");
        verdict.add_note("gaps", format!("{calls} a start and no end; `aegis log --status unfinished` lists the gaps"));
    }
}
