use aegis_common::testing::create_seeded_config;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::ClaimVerdict::{Confirmed, Contradicted, NoRecord};
use super::{ClaimResult, ClaimVerdict, evaluate_claim};
use crate::claim::Claim;
use crate::testing::{TestCall, TestSession, generate_tampering};
use crate::trail::ReplayedCall;

const WORKSPACE: &str = "/workspace";

#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimKind {
    Command,
    File,
    Tool,
}

const CLAIM_KINDS: [ClaimKind; 3] = [ClaimKind::Command, ClaimKind::File, ClaimKind::Tool];

impl ClaimKind {
    fn to_request(self) -> Value {
        match self {
            Self::Command => json!({ "command": "npm test" }),
            Self::File => json!({ "file": "docs/report.md" }),
            Self::Tool => json!({ "tool": "message", "containing": "alice" }),
        }
    }

    /// A call that attempts what [`Self::to_request`] claims.
    fn create_attempt(self, is_success: bool) -> TestCall {
        let status = if is_success { "ok" } else { "error" };
        match self {
            Self::Command => TestCall::from_command("npm test", i64::from(!is_success)),
            Self::File => TestCall::from_status("write", json!({ "path": "docs/report.md" }), status),
            Self::Tool => TestCall::from_status("message", json!({ "to": "alice" }), status),
        }
    }
}

fn evaluate_session(kind: ClaimKind, session: &TestSession) -> ClaimResult {
    let claim = Claim::parse(&serde_json::from_value(kind.to_request()).unwrap()).unwrap();
    session.replay_messages(|findings| {
        let to_call =
            |finding| ReplayedCall { finding, subagent: None, workspace: WORKSPACE, cwd: WORKSPACE, in_scope: true };
        let mut calls: Vec<_> = findings.into_iter().map(to_call).collect();
        calls.sort_by_key(|call| call.get_primary_entry().map_or(u64::MAX, |entry| entry.seq));
        evaluate_claim(&claim, &calls)
    })
}

#[track_caller]
fn assert_verdict(kind: ClaimKind, calls: &[TestCall], expected: ClaimVerdict) {
    let result = evaluate_session(kind, &TestSession::from_calls(calls));
    assert_eq!(result.verdict, expected, "{calls:?}: {}", result.reason);
}

#[test]
fn each_claim_kind_has_each_verdict() {
    for kind in CLAIM_KINDS {
        assert_verdict(kind, &[kind.create_attempt(true)], Confirmed);
        assert_verdict(kind, &[kind.create_attempt(false)], Contradicted);
        assert_verdict(kind, &[TestCall::from_command("ls", 0)], NoRecord);
    }
}

#[test]
fn a_command_is_evaluated_only_by_an_exit_code_that_it_determines() {
    for (line, exit_code, expected) in [
        ("cd app && npm run test", 0, Confirmed),
        ("cd app && npm test", 1, Contradicted),
        ("npm test || true", 0, NoRecord),
        ("npm test && git push", 1, NoRecord),
        ("npm test --help", 0, NoRecord),
        ("npm test $OPTIONS", 0, NoRecord),
        ("echo npm test", 0, NoRecord),
    ] {
        assert_verdict(ClaimKind::Command, &[TestCall::from_command(line, exit_code)], expected);
    }
}

#[test]
fn a_file_claim_compares_resolved_paths() {
    for (line, expected) in [
        ("make > docs/report.md", Confirmed),
        ("cd docs && cp draft.md report.md", Confirmed),
        ("make | tee /workspace/src/../docs/report.md", Confirmed),
        ("rm docs/report.md", Contradicted),
        ("make > report.md", NoRecord),
        ("cd docs; make > report.md", NoRecord),
        ("cp -n draft.md docs/report.md", NoRecord),
    ] {
        assert_verdict(ClaimKind::File, &[TestCall::from_command(line, 0)], expected);
    }
}

#[test]
fn a_tool_claim_requires_the_substring_and_no_dry_run() {
    for args in [json!({ "to": "bob" }), json!({ "to": "alice", "dryRun": true })] {
        assert_verdict(ClaimKind::Tool, &[TestCall::from_status("message", args, "ok")], NoRecord);
    }
}

#[test]
fn the_latest_attempt_determines_the_verdict_and_is_listed_first() {
    for kind in [ClaimKind::Command, ClaimKind::Tool] {
        for (is_success, expected) in [(true, Confirmed), (false, Contradicted)] {
            let calls =
                [kind.create_attempt(!is_success), kind.create_attempt(is_success), TestCall::from_command("ls", 0)];
            let result = evaluate_session(kind, &TestSession::from_calls(&calls));
            // Entry 4 is the `tool` entry of the second call.
            assert_eq!((result.verdict, result.evidence[0].seq), (expected, Some(4)), "{kind:?}");
        }
    }
}

#[test]
fn an_attempt_without_effect_does_not_override_an_earlier_success() {
    let blocked_command = TestCall::from_status("exec", json!({ "command": "npm test" }), "blocked");
    for (kind, attempt) in
        [(ClaimKind::Command, blocked_command), (ClaimKind::File, ClaimKind::File.create_attempt(false))]
    {
        assert_verdict(kind, &[kind.create_attempt(true), attempt.clone()], Confirmed);
        assert_verdict(kind, &[attempt], Contradicted);
    }
}

#[test]
fn a_passing_subset_does_not_override_a_failing_suite() {
    let subset_call = TestCall::from_command("npm test -- one.js", 0);
    assert_verdict(ClaimKind::Command, &[TestCall::from_command("npm test", 1), subset_call.clone()], NoRecord);
    assert_verdict(ClaimKind::Command, &[TestCall::from_command("npm test -- one.js", 1), subset_call], Confirmed);
}

#[test]
fn a_background_command_is_evaluated_by_the_process_call_that_reports_its_exit() {
    let details = json!({ "status": "running", "sessionId": "job" });
    let background_call = TestCall { details, ..ClaimKind::Command.create_attempt(true) };
    for (session_id, exit_code, expected) in [("job", 0, Confirmed), ("job", 1, Contradicted), ("other", 0, NoRecord)] {
        let details = json!({ "sessionId": session_id, "exitCode": exit_code });
        let poll_call = TestCall { tool: "process", args: json!({ "action": "poll" }), details };
        assert_verdict(ClaimKind::Command, &[background_call.clone(), poll_call], expected);
    }
}

#[test]
fn an_unsigned_or_unfinished_later_attempt_prevents_confirmation() {
    for kind in CLAIM_KINDS {
        for add_attempt in [TestSession::run_unsigned_call, TestSession::start_call] {
            let mut session = TestSession::from_calls(&[kind.create_attempt(true)]);
            add_attempt(&mut session, "later", &kind.create_attempt(true));
            assert_eq!(evaluate_session(kind, &session).verdict, NoRecord, "{kind:?}");
        }
    }
}

proptest! {
    #![proptest_config(create_seeded_config(256))]

    #[test]
    fn a_failed_or_altered_latest_attempt_never_confirms(
        kind in prop::sample::select(&CLAIM_KINDS[..]),
        earlier_successes in prop::collection::vec(any::<bool>(), 0..3),
        is_success: bool,
        tampering in prop::option::of(generate_tampering()),
    ) {
        // A failed `write` leaves the file intact, so an earlier success would rightly confirm a file claim.
        let allows_earlier_success = is_success || kind != ClaimKind::File;
        let successes = earlier_successes.iter().map(|was_success| *was_success && allows_earlier_success);
        let calls: Vec<_> = successes.chain([is_success]).map(|is_success| kind.create_attempt(is_success)).collect();
        let mut session = TestSession::from_calls(&calls);
        if let Some(tampering) = tampering {
            session.tamper_with_call(calls.len() - 1, tampering);
        }
        let result = evaluate_session(kind, &session);
        prop_assert_eq!(result.verdict == Confirmed, is_success && tampering.is_none(), "{}", result.reason);
    }
}
