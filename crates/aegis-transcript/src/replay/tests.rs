use aegis_common::testing::create_seeded_config;
use proptest::prelude::*;
use proptest::sample::Index;

use super::ReplayStatus::*;
use super::{AlteredPart, ReplayStatus};
use crate::signed::SignedEntryKind;
use crate::testing::{LOG_START_MS, Tampering, TestCall, TestSession, generate_tampering};

fn create_call() -> TestCall {
    TestCall::from_command("npm test", 0)
}

fn create_session(call_count: usize) -> TestSession {
    TestSession::from_calls(&vec![create_call(); call_count])
}

fn list_statuses(session: &TestSession) -> Vec<ReplayStatus> {
    session.replay_messages(|findings| findings.iter().map(|finding| finding.status).collect())
}

#[test]
fn an_unmodified_transcript_is_matched() {
    assert_eq!(list_statuses(&create_session(3)), [Matched; 3]);
}

#[test]
fn an_edit_is_reported_with_its_altered_parts() {
    for (tampering, expected_parts) in [
        (Tampering::EditRequest("name"), &[AlteredPart::Tool][..]),
        (Tampering::EditRequest("arguments"), &[AlteredPart::Arguments]),
        (Tampering::DeleteRequest, &[AlteredPart::Arguments]),
        (Tampering::EditResult("content"), &[AlteredPart::Result]),
        (Tampering::SetErrorFlag, &[AlteredPart::Result]),
        (Tampering::DeleteResult, &[AlteredPart::Result]),
        (Tampering::EditExitCode, &[AlteredPart::Result, AlteredPart::ExitCode]),
        (Tampering::ShiftTimestamp, &[AlteredPart::Time]),
    ] {
        let mut session = create_session(3);
        session.tamper_with_call(1, tampering);
        assert_eq!(list_statuses(&session), [Matched, Altered, Matched], "{tampering:?}");
        session.replay_messages(|findings| assert_eq!(findings[1].altered_parts, expected_parts, "{tampering:?}"));
    }
}

#[test]
fn a_call_without_entries_has_status_never_signed() {
    let mut session = create_session(1);
    session.run_unsigned_call("forged", &create_call());
    assert_eq!(list_statuses(&session), [Matched, NeverSigned]);
}

#[test]
fn a_deleted_call_is_pruned_at_the_start_and_missing_elsewhere() {
    for (index, expected_status) in [(0, Pruned), (1, Missing), (2, Missing)] {
        let mut session = create_session(3);
        session.tamper_with_call(index, Tampering::DeleteCall);
        assert_eq!(list_statuses(&session), [Matched, Matched, expected_status], "call {index}");
    }
}

#[test]
fn a_transcript_that_starts_at_a_result_is_pruned() {
    let mut session = create_session(2);
    session.tamper_with_call(0, Tampering::DeleteRequest);
    assert_eq!(list_statuses(&session), [Pruned, Matched]);
}

#[test]
fn an_old_call_predates_the_log_only_within_the_signed_prior_result_count() {
    for (earlier_count, expected_status) in [(1, BeforeLog), (0, NeverSigned)] {
        let mut session = TestSession::new();
        session.now_ms = LOG_START_MS - 1000;
        session.run_unsigned_call("old", &create_call());
        (session.now_ms, session.result_count) = (LOG_START_MS, earlier_count);
        session.run_call("new", &create_call());
        assert_eq!(list_statuses(&session), [expected_status, Matched]);
    }
}

#[test]
fn a_call_without_an_end_entry_is_unfinished() {
    let mut session = create_session(1);
    session.start_call("running", &create_call());
    assert_eq!(list_statuses(&session), [Matched, Unfinished]);
}

#[test]
fn a_call_without_a_stored_entry_is_unconfirmed_if_it_differs_from_the_tool_entry() {
    let mut session = create_session(1);
    session.entries.retain(|entry| entry.kind != SignedEntryKind::Stored);
    assert_eq!(list_statuses(&session), [Matched]);
    session.tamper_with_call(0, Tampering::EditResult("content"));
    assert_eq!(list_statuses(&session), [Unconfirmed]);
    session.tamper_with_call(0, Tampering::EditExitCode);
    assert_eq!(list_statuses(&session), [Altered]);
}

#[test]
fn a_call_of_another_conversation_is_inherited_only_before_the_first_own_call() {
    let mut session = create_session(1);
    session.id = "fork";
    session.run_call("forked", &create_call());
    assert_eq!(list_statuses(&session), [Inherited, Matched]);
    session.messages.rotate_left(2);
    assert_eq!(list_statuses(&session), [Matched, NeverSigned]);
}

#[test]
fn an_edit_is_attributed_to_the_right_call_when_ids_repeat() {
    for edited_index in 0..3 {
        let mut session = TestSession::new();
        for exit_code in 0..3 {
            session.run_call("repeated", &TestCall::from_command("npm test", exit_code));
        }
        let mut expected_statuses = [Matched; 3];
        assert_eq!(list_statuses(&session), expected_statuses);
        session.tamper_with_call(edited_index, Tampering::EditExitCode);
        expected_statuses[edited_index] = Altered;
        assert_eq!(list_statuses(&session), expected_statuses);
    }
}

/// Ids and commands are drawn from small sets, so that identical calls are common.
fn generate_calls() -> impl Strategy<Value = Vec<(&'static str, TestCall)>> {
    let call = (prop::sample::select(&["ls", "npm test"][..]), 0..2i64)
        .prop_map(|(command, exit_code)| TestCall::from_command(command, exit_code));
    prop::collection::vec((prop::sample::select(&["a", "b", "c"][..]), call), 1..5)
}

fn run_calls(calls: &[(&str, TestCall)]) -> TestSession {
    let mut session = TestSession::new();
    calls.iter().for_each(|(id, call)| session.run_call(id, call));
    session
}

fn are_all_calls_matched(session: &TestSession) -> bool {
    list_statuses(session).iter().all(|status| *status == Matched)
}

proptest! {
    #![proptest_config(create_seeded_config(256))]

    #[test]
    fn a_single_edit_or_deletion_is_always_detected(
        calls in generate_calls(),
        call_index: Index,
        tampering in generate_tampering(),
    ) {
        let mut session = run_calls(&calls);
        prop_assert!(are_all_calls_matched(&session));
        session.tamper_with_call(call_index.index(calls.len()), tampering);
        prop_assert!(!are_all_calls_matched(&session));
    }

    /// The inserted messages are exact copies of signed ones: a request, a result, or two adjacent messages.
    #[test]
    fn a_single_insertion_is_always_detected(
        calls in generate_calls(),
        source_index: Index,
        target_index: Index,
        message_count in 1..=2usize,
    ) {
        let mut session = run_calls(&calls);
        let source_index = source_index.index(session.messages.len() + 1 - message_count);
        let target_index = target_index.index(session.messages.len() + 1);
        let copies = session.messages[source_index..][..message_count].to_vec();
        session.messages.splice(target_index..target_index, copies);
        prop_assert!(!are_all_calls_matched(&session));
    }
}
