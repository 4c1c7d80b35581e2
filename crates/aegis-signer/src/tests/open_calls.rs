//! `OpenCallTracker`, with keys from signed entries.

use aegis_log::open_calls::{CallKey, OpenCallTracker};
use aegis_log::{EntryKind, Record, field};

use super::fixture::TestLog;

/// Each row is a call's id, tool, session and run. An empty value is omitted from the entry.
fn create_keys<const N: usize>(rows: [[&str; 4]; N]) -> [CallKey; N] {
    let log = TestLog::new(0);
    log.append_records(rows.map(|values| {
        let fields = [field::CALL, field::TOOL, field::SESSION, field::RUN].into_iter().zip(values);
        fields.fold(Record::new(EntryKind::Start), |record, (name, value)| record.with_id(name, value))
    }));
    let entries = log.read_entries();
    std::array::from_fn(|index| CallKey::from_entry(&entries[index]))
}

#[test]
fn a_call_end_matches_only_the_same_id_tool_session_and_run() {
    let [key, unscoped_key, other_keys @ ..] = create_keys([
        ["1", "exec", "s", "r"],
        ["1", "exec", "", ""],
        ["2", "exec", "s", "r"],
        ["1", "read", "s", "r"],
        ["1", "exec", "other", "r"],
        ["1", "exec", "s", "other"],
    ]);
    let mut tracker = OpenCallTracker::default();
    tracker.start_call(0, key, "scoped");
    assert_eq!(other_keys.map(|other_key| tracker.end_call(other_key)), [None; 4]);
    assert_eq!(tracker.end_call(unscoped_key), Some("scoped"));
    tracker.start_call(1, unscoped_key, "unscoped");
    assert_eq!([tracker.end_call(key), tracker.end_call(key)], [Some("unscoped"), None]);
    assert_eq!(tracker.count_unfinished_calls(), 0);
}

#[test]
fn a_repeated_id_ends_the_latest_start() {
    let keys = create_keys([["1", "exec", "", ""], ["2", "exec", "", ""]]);
    let mut tracker = OpenCallTracker::default();
    for seq in 0..5 {
        tracker.start_call(seq, keys[seq as usize % 2], seq);
    }
    assert_eq!((tracker.end_call(keys[1]), tracker.count_unfinished_calls()), (Some(3), 4));
    assert_eq!(tracker.into_open_calls(), [0, 1, 2, 4]);
}

#[test]
fn evicts_the_oldest_half_at_the_limit_and_counts_it_as_unfinished() {
    let keys = create_keys([["1", "exec", "", ""], ["2", "exec", "", ""]]);
    let mut tracker = OpenCallTracker::default();
    let evicted_seqs: Vec<_> = (0..4100).flat_map(|seq| tracker.start_call(seq, keys[seq as usize % 2], seq)).collect();
    assert_eq!(evicted_seqs, Vec::from_iter(0..2048));
    assert_eq!((tracker.end_call(keys[1]), tracker.count_unfinished_calls()), (Some(4099), 4099));
    assert_eq!(tracker.into_open_calls(), Vec::from_iter(2048..4099));
}
