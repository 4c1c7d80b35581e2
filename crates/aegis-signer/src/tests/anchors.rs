//! `AnchorReader`, while the log grows and while it is tampered with.

use std::fs;

use aegis_common::digest::Digest;
use aegis_common::error::NotFoundAsNone;
use aegis_log::anchors::AnchorReader;
use aegis_log::event::Decision;
use aegis_log::verify::Reason;
use aegis_log::{EntryKind, Record};

use super::fixture::*;
use crate::PrivateKey;

const FIRST_DIGEST: Digest = Digest([1; 32]);
const SECOND_DIGEST: Digest = Digest([2; 32]);

fn create_anchor_record(digest: Digest) -> Record {
    Record::new(EntryKind::Observations).with_anchor("skills", digest)
}

fn read_anchor(reader: &AnchorReader, log: &TestLog) -> Option<Digest> {
    let load_key =
        || Ok(PrivateKey::read(&log.config.keys.private_key).ignore_not_found()?.map(|key| key.public_key()));
    reader.read(&log.config.path, load_key).unwrap().get("skills").copied()
}

/// A checkpointed log whose entry 1 sets the anchor to `FIRST` and entry 2 to `SECOND`, and a reader that has read it.
fn create_anchored_log() -> (TestLog, AnchorReader) {
    let (log, reader) = (TestLog::new(1), AnchorReader::default());
    log.append_records([FIRST_DIGEST, SECOND_DIGEST].map(create_anchor_record));
    log.append_calls(0);
    assert_eq!(read_anchor(&reader, &log), Some(SECOND_DIGEST));
    (log, reader)
}

#[test]
fn an_anchor_persists_across_marks_segments_rotations_and_archives_until_removed() {
    let (mut log, reader) = create_anchored_log();
    let operations: [fn(&mut TestLog); 5] = [
        |log| log.append_calls(70),
        |log| log.append_segment(1),
        |log| log.apply_decision(Decision::Rotate),
        |log| log.apply_decision(Decision::Archive { is_compromised: false }),
        |log| log.apply_decision(Decision::Archive { is_compromised: true }),
    ];
    for apply_operation in operations {
        apply_operation(&mut log);
        assert_eq!(
            [&reader, &AnchorReader::default()].map(|reader| read_anchor(reader, &log)),
            [Some(SECOND_DIGEST); 2]
        );
    }
    log.append_records([create_anchor_record(Digest::ZERO)]);
    assert_eq!(read_anchor(&reader, &log), None);
}

#[test]
fn a_forged_entry_or_mark_sets_no_anchor() {
    for is_mark in [false, true] {
        let (log, reader) = create_anchored_log();
        let mut chain = log.open_tail().chain;
        if is_mark {
            chain.anchors.insert("skills".into(), FIRST_DIGEST);
            chain.request_mark();
        }
        log.append_records_signed_by(OTHER_SEED, &mut chain, [create_anchor_record(FIRST_DIGEST)]);
        assert_eq!(
            [&reader, &AnchorReader::default()].map(|reader| read_anchor(reader, &log)),
            [Some(SECOND_DIGEST); 2]
        );
    }
}

#[test]
fn truncation_changes_no_anchor_until_the_writer_signs_a_break_entry() {
    let (log, reader) = create_anchored_log();
    let lines = log.read_lines();
    for size in 0..3 {
        log.write_bytes(lines[..size].concat());
        assert_eq!(read_anchor(&reader, &log), Some(SECOND_DIGEST));
    }
    log.open_tail();
    log.assert_verification_fails(Reason::TailCut, 2);
    assert_eq!(read_anchor(&reader, &log), Some(FIRST_DIGEST));
}

#[test]
fn truncation_is_detected_despite_forged_entries() {
    for forged_record in [create_call(2), Record::new(EntryKind::Break)] {
        let (log, reader) = (TestLog::new(1), AnchorReader::default());
        log.append_records([create_anchor_record(FIRST_DIGEST)]);
        let (bytes, mut chain) = (log.read_bytes(), log.open_tail().chain);
        log.append_records([create_anchor_record(SECOND_DIGEST)]);
        assert_eq!(read_anchor(&reader, &log), Some(SECOND_DIGEST));
        log.write_bytes(bytes);
        log.append_records_signed_by(OTHER_SEED, &mut chain, [forged_record]);
        assert_eq!(read_anchor(&reader, &log), Some(SECOND_DIGEST));
    }
}

#[test]
fn later_anchors_are_read_after_forged_entries_are_removed() {
    let (log, reader) = create_anchored_log();
    let (bytes, mut chain) = (log.read_bytes(), log.open_tail().chain);
    log.append_records_signed_by(OTHER_SEED, &mut chain, (3..9).map(create_call));
    assert_eq!(read_anchor(&reader, &log), Some(SECOND_DIGEST));
    log.write_bytes(bytes);
    log.append_records([create_anchor_record(FIRST_DIGEST)]);
    assert_eq!(read_anchor(&reader, &log), Some(FIRST_DIGEST));
}

/// A running writer continues to sign with the key in its memory.
#[test]
fn a_deleted_or_replaced_key_file_removes_no_anchor_from_a_running_reader() {
    let (log, reader) = create_anchored_log();
    let mut tail = log.open_tail();
    fs::remove_file(&log.config.keys.private_key).unwrap();
    tail.append([create_call(3)], &log.config).unwrap();
    assert_eq!(
        [&reader, &AnchorReader::default()].map(|reader| read_anchor(reader, &log)),
        [Some(SECOND_DIGEST), None]
    );
    fs::write(&log.config.keys.private_key, [OTHER_SEED; 32]).unwrap();
    tail.append([create_anchor_record(FIRST_DIGEST)], &log.config).unwrap();
    assert_eq!(read_anchor(&reader, &log), Some(FIRST_DIGEST));

    // The next writer signs a `break` with the new key, and keeps no anchor.
    log.open_tail();
    assert_eq!(read_anchor(&reader, &log), None);
}
