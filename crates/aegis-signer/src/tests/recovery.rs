//! What the next writer does with the files that a crash, or tampering, has left.

use std::fs;
use std::path::PathBuf;

use aegis_common::digest::Digest;
use aegis_common::fs::append_suffix;
use aegis_log::event::Decision;
use aegis_log::keys::PublicKey;
use aegis_log::query::Query;
use aegis_log::verify::Reason;
use aegis_log::{EntryKind, field};

use super::fixture::*;
use crate::PrivateKey;

fn list_kinds(log: &TestLog) -> Vec<String> {
    log.read_entries().iter().map(|entry| entry.kind_name().into()).collect()
}

/// Asserts that writers record exactly one `break` with `expected_reason`, and never replace the checkpoint.
#[track_caller]
fn assert_break_entry_is_recorded(log: &TestLog, expected_reason: &str) {
    let checkpoint = fs::read(log.get_checkpoint_path()).ok();
    log.append_calls(1);
    assert_eq!(log.create_writer().flush().unwrap(), None);
    let break_entries = log.read_entries().into_iter().filter(|entry| entry.kind() == Some(EntryKind::Break));
    let reasons: Vec<String> = break_entries.map(|entry| entry.get_text(field::REASON).unwrap().into()).collect();
    assert_eq!(reasons, [expected_reason]);
    assert_eq!(fs::read(log.get_checkpoint_path()).ok(), checkpoint);
}

#[test]
fn recovers_from_truncation_at_every_byte_of_an_uncheckpointed_line() {
    let log = TestLog::new(1);
    log.append_records([create_call(1)]);
    let (lines, fragment_path) = (log.read_lines(), log.config.path.get_fragment_path(1));
    for length in 1..lines[1].len() - 1 {
        let fragment = &lines[1][..length];
        log.write_bytes(lines[0].clone() + fragment);
        assert_eq!(log.run_query(&Query::default()).1, Some(vec![0]), "length {length}");
        log.append_records([create_call(2)]);
        assert_eq!(log.run_query(&Query::default()).1, Some(vec![0, 1, 2]), "length {length}");
        assert_eq!(log.read_entries()[1].get_digest("fragment_hash"), Some(Digest::hash(fragment)));
        assert_eq!(fs::read_to_string(&fragment_path).unwrap(), fragment);
        fs::remove_file(&fragment_path).unwrap();
    }
}

#[test]
fn keeps_a_last_entry_that_lacks_only_its_newline() {
    let log = TestLog::new(2);
    log.write_bytes(log.read_bytes().trim_ascii_end());
    log.assert_log_verifies(2);
    log.append_calls(1);
    assert_eq!(list_kinds(&log), ["tool", "tool", "recovery", "tool"]);
    log.assert_log_verifies(4);
}

#[test]
fn completes_an_interrupted_recovery_once() {
    // The fragment was saved, and the crash came before or after the log was truncated.
    for remainder in ["{\"agent", ""] {
        let log = TestLog::new(1);
        log.write_bytes(log.read_lines().concat() + remainder);
        fs::write(log.config.path.get_fragment_path(1), "{\"agent").unwrap();
        log.append_calls(1);
        assert_eq!(list_kinds(&log), ["tool", "recovery", "tool"]);
        assert_eq!(log.read_entries()[1].get_digest("fragment_hash"), Some(Digest::hash("{\"agent")));
        log.assert_log_verifies(3);
    }
}

#[test]
fn truncation_inside_a_checkpointed_line_records_a_break_entry() {
    let log = TestLog::new(2);
    let bytes = log.read_bytes();
    log.write_bytes(&bytes[..bytes.len() - 2]);
    assert_break_entry_is_recorded(&log, "tail_cut");
    log.assert_verification_fails(Reason::TailCut, 1);
}

#[test]
fn bytes_after_a_complete_entry_record_a_break_entry() {
    let log = TestLog::new(1);
    log.append_records([create_call(1)]);
    log.write_bytes([log.read_bytes().trim_ascii_end(), b"x"].concat());
    assert_break_entry_is_recorded(&log, "damaged");
    log.assert_verification_fails(Reason::Edited, 1);
}

#[test]
fn a_missing_checkpoint_records_a_break_entry() {
    let log = TestLog::new(2);
    fs::remove_file(log.get_checkpoint_path()).unwrap();
    assert_break_entry_is_recorded(&log, "checkpoint_missing");
    log.assert_verification_fails(Reason::CheckpointMissing, 2);
}

#[test]
fn a_checkpoint_of_another_log_records_a_break_entry() {
    let forked_log = TestLog::new(1);
    forked_log.append_records([create_call(30)]);
    forked_log.append_calls(0);
    for (other_log, break_reason, reason) in [
        (TestLog::with_seed(OTHER_SEED, 2), "checkpoint_invalid", Reason::CheckpointForged),
        (forked_log, "rewritten", Reason::Forked),
        (TestLog::new(3), "tail_cut", Reason::TailCut),
    ] {
        let log = TestLog::new(2);
        fs::copy(other_log.get_checkpoint_path(), log.get_checkpoint_path()).unwrap();
        assert_break_entry_is_recorded(&log, break_reason);
        log.assert_verification_fails(reason, 2);
    }
}

#[test]
fn a_replaced_key_records_a_break_entry() {
    let log = TestLog::new(2);
    fs::write(&log.config.keys.private_key, [OTHER_SEED; 32]).unwrap();
    assert_break_entry_is_recorded(&log, "key_changed");
    log.assert_verification_fails(Reason::OtherKey, 2);
}

#[test]
fn a_rotation_takes_effect_exactly_when_its_rotate_entry_is_complete() {
    let log = TestLog::new(1);
    let keys = &log.config.keys;
    let paths = [log.get_checkpoint_path(), keys.private_key.clone(), keys.public_key.clone()];
    let original_files = paths.map(|path| (fs::read(&path).unwrap(), path));
    log.apply_decision(Decision::Rotate);
    let (lines, bytes) = (log.read_lines(), log.read_bytes());
    let (new_private_key, new_key) = (fs::read(&keys.private_key).unwrap(), PublicKey::read(&keys.public_key).unwrap());

    let [rotate_entry_start, rotate_entry_end] = [1, 2].map(|count| lines[..count].concat().len());
    for length in
        [rotate_entry_start, rotate_entry_end - 2, rotate_entry_end - 1, rotate_entry_end, bytes.len() - 2, bytes.len()]
    {
        log.write_bytes(&bytes[..length]);
        original_files.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        (1..=2).for_each(|seq| _ = fs::remove_file(log.config.path.get_fragment_path(seq)));
        fs::write(append_suffix(&keys.private_key, ".next"), &new_private_key).unwrap();

        log.append_calls(1);
        let expected_key = if length >= rotate_entry_end - 1 { new_key } else { log.trusted_key };
        assert_eq!(PrivateKey::read(&keys.private_key).unwrap().public_key(), expected_key, "length {length}");
        assert_eq!(PublicKey::read(&keys.public_key).unwrap(), expected_key, "length {length}");
        log.assert_log_verifies(log.read_lines().len());
    }
}

/// Archives a log of one segment and an active file. Returns each file's original path and its path in the archive.
fn create_archived_log() -> (TestLog, Vec<(PathBuf, PathBuf)>) {
    let mut log = TestLog::new(2);
    log.append_segment(2);
    let paths = [log.config.path.list_chain_files().unwrap(), vec![log.get_checkpoint_path()]].concat();
    log.apply_decision(Decision::Archive { is_compromised: false });
    let directory = fs::read_dir(log.config.path.get_archive_directory()).unwrap().next().unwrap().unwrap().path();
    let moves = paths.into_iter().map(|path| (path.clone(), directory.join(path.file_name().unwrap())));
    (log, moves.collect())
}

#[test]
fn completes_an_archive_operation_that_was_interrupted_at_any_step() {
    // Three files are moved, and the fourth step writes the new checkpoint.
    for completed_steps in 0..=4 {
        let (log, moves) = create_archived_log();
        let read_archive = || Vec::from_iter(moves.iter().map(|(_, target)| fs::read(target).unwrap()));
        let expected_archive = read_archive();
        fs::rename(log.config.path.active_path(), log.config.path.get_next_chain_path()).unwrap();
        if completed_steps < 4 {
            fs::remove_file(log.get_checkpoint_path()).unwrap();
        }
        moves.iter().skip(completed_steps).for_each(|(source, target)| fs::rename(target, source).unwrap());

        let error = log.to_source().run_query(&Query::default(), ()).err().unwrap();
        assert_eq!(error.code(), "AEGIS_REFUSED");
        log.append_calls(1);
        assert_eq!(list_kinds(&log), ["chain", "tool"]);
        assert_eq!(read_archive(), expected_archive);
        log.assert_log_verifies(2);
    }
}

#[test]
fn ignores_a_stale_or_foreign_next_chain_file() {
    let (log, _) = create_archived_log();
    let first_line = log.read_lines().remove(0);
    log.append_calls(1);
    for line in [corrupt_signature(&first_line), first_line] {
        fs::write(log.config.path.get_next_chain_path(), line).unwrap();
        log.open_tail();
        log.assert_log_verifies(2);
    }
}
