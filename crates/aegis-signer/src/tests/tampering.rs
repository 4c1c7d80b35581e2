//! Each kind of tampering has the same reason and index at both verification levels, with and without a filter.

use std::cell::Cell;
use std::fs;

use aegis_log::event::Decision;
use aegis_log::keys::PublicKey;
use aegis_log::query::{LogRange, Query, VerificationLevel, VerifyRequirements};
use aegis_log::verify::Reason;
use aegis_log::{EntryKind, Record, field};

use super::fixture::*;
use crate::sign::sign_handover;

/// Over 512 KiB, the size from which a filtered query hashes in parallel.
const LARGE_ENTRY_COUNT: u64 = 1100;

/// Edits, forges, removes, swaps and duplicates the entry at each of `indexes` in a checkpointed log.
fn assert_tampering_is_detected(log: &TestLog, indexes: impl IntoIterator<Item = usize>) {
    let lines = log.read_lines();
    for index in indexes {
        let replace_lines = |count: usize, replacement: &[&str]| {
            log.write_bytes([lines[..index].concat(), replacement.concat(), lines[index + count..].concat()].concat());
        };
        let line = &lines[index];
        for forged_line in [edit_line(line), rehash_line(&edit_line(line)), corrupt_signature(line), "{}\n".into()] {
            replace_lines(1, &[&forged_line]);
            log.assert_verification_fails(Reason::Edited, index);
        }
        replace_lines(1, &[line, line]);
        log.assert_verification_fails(Reason::Forked, index + 1);
        replace_lines(1, &[]);
        log.assert_verification_fails(if index + 1 == lines.len() { Reason::TailCut } else { Reason::Removed }, index);
        if let Some(next_line) = lines.get(index + 1) {
            replace_lines(2, &[next_line, line]);
            log.assert_verification_fails(Reason::Reordered, index);
        }
    }
    log.write_bytes(lines.concat());
    log.assert_log_verifies(lines.len());
}

#[test]
fn detects_tampering_with_every_entry_of_a_small_log() {
    assert_tampering_is_detected(&TestLog::new(7), 0..7);
}

#[test]
fn detects_tampering_around_a_mark() {
    assert_tampering_is_detected(&TestLog::new(67), 63..=65);
}

#[test]
fn detects_tampering_before_the_last_mark_of_a_large_log() {
    assert_tampering_is_detected(&TestLog::new(LARGE_ENTRY_COUNT), [0, 100]);
}

#[test]
fn detects_tampering_at_the_last_mark_of_a_large_log() {
    assert_tampering_is_detected(&TestLog::new(LARGE_ENTRY_COUNT), [1088]);
}

#[test]
fn a_large_filtered_query_uses_the_parallel_pass() {
    let log = TestLog::new(4200);
    let progress_count = Cell::new(0);
    // Only the sequential pass reports progress, which it does at `seq` 4095.
    let on_progress = |_| progress_count.set(progress_count.get() + 1);
    let query = Query { level: VerificationLevel::Hashes, on_progress: Some(&on_progress), ..Query::default() };
    let expected_seqs = Some(Vec::from_iter(0..4200));
    assert_eq!((log.run_query(&query).1, progress_count.take()), (expected_seqs.clone(), 1));
    let query = Query { filter: Some(&|_| true), ..query };
    assert_eq!((log.run_query(&query).1, progress_count.take()), (expected_seqs, 0));
}

/// The marks of the forged part are consistent with its lines, so the parallel pass accepts it.
#[test]
fn detects_a_large_forged_log_under_the_real_checkpoint() {
    let log = TestLog::new(3);
    let (mut chain, checkpoint) = (log.open_tail().chain, fs::read(log.get_checkpoint_path()).unwrap());
    log.append_calls(LARGE_ENTRY_COUNT);
    log.write_bytes(log.read_lines()[..3].concat());
    log.append_records_signed_by(OTHER_SEED, &mut chain, (3..LARGE_ENTRY_COUNT + 3).map(create_call));
    log.assert_verification_fails(Reason::Edited, 3);
    fs::write(log.get_checkpoint_path(), checkpoint).unwrap();
    log.assert_verification_fails(Reason::Edited, 3);
}

#[test]
fn detects_truncation_at_every_entry() {
    let log = TestLog::new(7);
    let lines = log.read_lines();
    for size in 0..lines.len() {
        log.write_bytes(lines[..size].concat());
        log.assert_verification_fails(Reason::TailCut, size);
        log.write_bytes(lines[..size].concat() + &lines[size][..100]);
        log.assert_verification_fails(Reason::TailCut, size);
    }
}

#[test]
fn checks_the_signatures_of_entries_after_the_checkpoint() {
    let log = TestLog::new(4);
    log.append_records((4..7).map(create_call));
    log.assert_log_verifies(7);
    let lines = log.read_lines();
    for index in 4..7 {
        log.write_bytes(
            [lines[..index].concat(), corrupt_signature(&lines[index]), lines[index + 1..].concat()].concat(),
        );
        log.assert_verification_fails(Reason::Edited, index);
    }
}

#[test]
fn detects_another_key() {
    let mut log = TestLog::with_seed(OTHER_SEED, 5);
    log.trusted_key = create_key(OWNER_SEED).public_key();
    log.assert_verification_fails(Reason::OtherKey, 0);

    let log = TestLog::new(5);
    let mut chain = log.open_tail().chain;
    chain.key = create_key(OTHER_SEED).public_key();
    chain.request_mark();
    log.append_records_signed_by(OTHER_SEED, &mut chain, [create_call(5)]);
    log.write_checkpoint(&chain, OTHER_SEED);
    log.assert_verification_fails(Reason::OtherKey, 5);
}

#[test]
fn detects_a_forged_or_missing_checkpoint() {
    let log = TestLog::new(5);
    let mut chain = log.open_tail().chain;
    log.write_checkpoint(&chain, OTHER_SEED);
    log.assert_verification_fails(Reason::CheckpointForged, 5);
    fs::remove_file(log.get_checkpoint_path()).unwrap();
    log.assert_verification_fails(Reason::CheckpointMissing, 5);

    // A forged checkpoint must not exempt forged entries from the signature check.
    log.append_records_signed_by(OTHER_SEED, &mut chain, [create_call(5)]);
    log.write_checkpoint(&chain, OTHER_SEED);
    log.assert_verification_fails(Reason::Edited, 5);
}

#[test]
fn a_saved_checkpoint_detects_a_rewrite_with_the_real_key() {
    let (original_log, rewritten_log) = (TestLog::new(5), TestLog::new(3));
    rewritten_log.append_records([create_call(30)]);
    rewritten_log.append_calls(2);
    rewritten_log.assert_log_verifies(6);
    for query in list_queries(&LogRange::Full) {
        let requirements =
            VerifyRequirements { checkpoints: vec![original_log.get_checkpoint_path()], witnesses: Vec::new() };
        let result = rewritten_log.to_source().run_query(&Query { requirements, ..query }, ()).unwrap();
        let failure = result.into_verified().unwrap_err();
        assert_eq!((failure.reason, failure.index), (Reason::Forked, 4));
    }
}

#[test]
fn a_rotated_log_verifies_under_either_key_and_detects_tampering() {
    let mut log = TestLog::new(2);
    log.apply_decision(Decision::Rotate);
    log.append_calls(2);
    assert_tampering_is_detected(&log, 0..6);
    log.trusted_key = PublicKey::read(&log.config.keys.public_key).unwrap();
    assert_ne!(log.trusted_key, create_key(OWNER_SEED).public_key());
    log.assert_log_verifies(6);
}

#[test]
fn a_retired_key_signs_neither_entries_nor_checkpoints() {
    let log = TestLog::new(2);
    log.apply_decision(Decision::Rotate);
    let mut chain = log.open_tail().chain;
    log.write_checkpoint(&chain, OWNER_SEED);
    log.assert_verification_fails(Reason::CheckpointForged, 4);
    log.append_records_signed_by(OWNER_SEED, &mut chain, [create_call(4)]);
    log.write_checkpoint(&chain, OWNER_SEED);
    log.assert_verification_fails(Reason::Edited, 4);
}

#[test]
fn detects_a_handover_that_the_new_key_did_not_sign() {
    let log = TestLog::new(2);
    let chain = log.open_tail().chain;
    let mut handover = sign_handover(&chain, &create_key(OWNER_SEED), &create_key(OTHER_SEED));
    handover.to_signature = handover.from_signature.clone();
    // The writer rejects such a `rotate` record, so its line is derived from one of another kind.
    let record = Record::new(EntryKind::Key).with_text(field::HANDOVERS, serde_json::to_string(&[handover]).unwrap());
    log.append_records([record]);
    let mut lines = log.read_lines();
    lines[2] = sign_line_again(&lines[2].replace(r#""kind":"key""#, r#""kind":"rotate""#));
    log.write_bytes(lines.concat());
    log.assert_verification_fails(Reason::OtherKey, 2);
}

#[test]
fn only_a_signed_prune_entry_permits_missing_segments() {
    let mut log = TestLog::new(3);
    log.append_segment(3);
    log.append_segment(3);
    let segments: Vec<_> = log.config.path.list_segments().unwrap().into_iter().map(|(_, path)| path).collect();
    let first_segment = fs::read(&segments[0]).unwrap();
    fs::remove_file(&segments[0]).unwrap();
    log.assert_verification_fails(Reason::Removed, 0);

    let (bytes, mut chain) = (log.read_bytes(), log.open_tail().chain);
    log.append_records_signed_by(
        OTHER_SEED,
        &mut chain,
        [Record::new(EntryKind::Prune).with_integer(field::BEFORE, 3)],
    );
    log.assert_verification_fails(Reason::Edited, 9);

    log.write_bytes(bytes);
    fs::write(&segments[0], first_segment).unwrap();
    log.apply_decision(Decision::Prune { before_seq: 3, segments: segments[..1].into() });
    log.assert_log_verifies(7);
    fs::remove_file(&segments[1]).unwrap();
    log.assert_verification_fails(Reason::Removed, 3);
}

/// Recomputes the hash and the signature of `line` with the owner's key.
fn sign_line_again(line: &str) -> String {
    let entry = aegis_log::Entry::parse(line.trim_end().as_bytes()).unwrap();
    let mut bytes = entry.to_body();
    let signature = create_key(OWNER_SEED).sign(&bytes);
    aegis_log::entry::append_hash_and_signature(&mut bytes, entry.this_hash, &signature);
    rehash_line(&String::from_utf8(bytes).unwrap()) + "\n"
}
