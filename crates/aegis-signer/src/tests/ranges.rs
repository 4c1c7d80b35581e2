//! Queries over part of a log.

use std::fs;

use aegis_log::checkpoint::Checkpoint;
use aegis_log::event::Decision;
use aegis_log::keys::PublicKey;
use aegis_log::query::LogRange;
use aegis_log::verify::Reason;
use aegis_log::{EntryKind, Record, field};

use super::fixture::*;

/// Asserts that every level returns the calls in `expected_seqs`, and with the filter only those of `exec`.
#[track_caller]
fn assert_range_returns(log: &TestLog, range: LogRange, expected_seqs: std::ops::Range<u64>) {
    for query in list_queries(&range) {
        let matching_seqs = expected_seqs.clone().filter(|seq| query.filter.is_none() || seq.is_multiple_of(3));
        let (verdict, seqs) = log.run_query(&query);
        assert_eq!(seqs, Some(matching_seqs.collect()), "{:?}", verdict.failure);
    }
}

#[test]
fn range_before_returns_the_valid_prefix_and_checks_its_signatures() {
    let log = TestLog::new(7);
    let mut lines = log.read_lines();
    lines[4] = corrupt_signature(&lines[4]);
    log.write_bytes(lines.concat());
    for end_index in 0..=4 {
        assert_range_returns(&log, LogRange::Before(end_index), 0..end_index);
    }
    log.assert_range_fails(&LogRange::Before(5), Reason::Edited, 4);
}

#[test]
fn range_before_the_first_remaining_entry_is_empty() {
    let mut log = TestLog::new(3);
    log.append_segment(3);
    fs::remove_file(log.config.path.get_segment_path(3)).unwrap();
    assert_range_returns(&log, LogRange::Before(0), 0..0);
    assert_range_returns(&log, LogRange::Before(5), 3..5);
}

#[test]
fn range_before_accepts_a_later_key_only_if_the_handovers_include_the_first_key() {
    let mut log = TestLog::new(3);
    log.apply_decision(Decision::Rotate);
    log.trusted_key = PublicKey::read(&log.config.keys.public_key).unwrap();
    assert_range_returns(&log, LogRange::Before(2), 0..2);

    // Anyone can copy the list of handovers into a log that another key signs.
    let handovers = log.read_entries()[3].get_text(field::HANDOVERS).unwrap().into_owned();
    let mut forged_log = TestLog::with_seed(OTHER_SEED, 3);
    forged_log.append_records([Record::new(EntryKind::Prune).with_text(field::HANDOVERS, handovers)]);
    forged_log.trusted_key = log.trusted_key;
    forged_log.assert_range_fails(&LogRange::Before(2), Reason::OtherKey, 0);
}

#[test]
fn range_after_starts_at_the_last_mark_that_the_checkpoint_covers() {
    let log = TestLog::new(70);
    let range = LogRange::After(Checkpoint::read(&log.get_checkpoint_path()).unwrap());
    assert_range_returns(&log, range.clone(), 64..70);
    log.append_calls(70);
    assert_range_returns(&log, range.clone(), 64..140);

    let mut lines = log.read_lines();
    lines[100] = corrupt_signature(&lines[100]);
    log.write_bytes(lines.concat());
    log.assert_range_fails(&range, Reason::Edited, 100);
}

#[test]
fn range_after_detects_a_log_that_does_not_extend_the_checkpoint() {
    let range = LogRange::After(Checkpoint::read(&TestLog::new(5).get_checkpoint_path()).unwrap());
    let log = TestLog::new(3);
    log.assert_range_fails(&range, Reason::TailCut, 3);
    log.append_records([create_call(30)]);
    log.append_calls(2);
    log.assert_range_fails(&range, Reason::Forked, 4);
}

#[test]
fn since_and_last_bytes_start_at_a_mark_that_must_verify() {
    let log = TestLog::new(140);
    let mut lines = log.read_lines();
    let ranges = [LogRange::Since(get_timestamp(100)), LogRange::LastBytes(lines[60..].concat().len() as u64)];
    for range in &ranges {
        assert_range_returns(&log, range.clone(), 64..140);
    }
    lines[64] = rehash_line(&edit_line(&lines[64]));
    log.write_bytes(lines.concat());
    for range in &ranges {
        log.assert_range_fails(range, Reason::Edited, 64);
    }
}
