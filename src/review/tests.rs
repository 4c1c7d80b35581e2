//! The anchored store, with a state of two strings.

use std::fs;
use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use aegis_log::anchors::Subject;
use aegis_log::event::{ApprovalChange, Decision, Event, SkillApproval, SkillEvent, SkillVersion};

use super::store::{AnchoredDocument, AnchoredState, AnchoredStore, Changes};
use crate::app::App;
use crate::host::authorization::Authority;

struct TestDocument {
    observations: String,
    approvals: String,
}

impl AnchoredDocument for TestDocument {
    fn encode_observations(&self) -> Option<Vec<u8>> {
        Some(self.observations.clone().into())
    }

    fn encode_approvals(&self) -> Option<Vec<u8>> {
        Some(self.approvals.clone().into())
    }

    fn decode(observations: Option<&[u8]>, approvals: Option<&[u8]>) -> Result<Self> {
        let [observations, approvals] =
            [observations, approvals].map(|bytes| String::from_utf8_lossy(bytes.unwrap_or(b"-")).into());
        Ok(Self { observations, approvals })
    }

    fn decode_version_1(bytes: &[u8]) -> Result<Self> {
        Ok(parse_state(str::from_utf8(bytes).unwrap()))
    }
}

/// `text` is the observations and the approvals, separated by a space.
fn parse_state(text: &str) -> TestDocument {
    let (observations, approvals) = text.split_once(' ').unwrap();
    TestDocument { observations: observations.into(), approvals: approvals.into() }
}

fn open_store(app: &App) -> AnchoredStore<'_> {
    let directory = app.settings.state_dir.join("documents");
    AnchoredStore { app, subject: Subject::Skills, directory, copy_path: None, version_1_directory: None }
}

/// Reads the state as a new process does.
fn load_state(state_directory: &Path) -> String {
    match open_store(&App::for_test(state_directory)).load::<TestDocument>().unwrap() {
        AnchoredState::Verified(loaded_state) => {
            format!("{} {}", loaded_state.document.observations, loaded_state.document.approvals)
        }
        AnchoredState::Corrupt(_) => "corrupt".into(),
        AnchoredState::Uninitialized => "uninitialized".into(),
    }
}

fn build_observation() -> Changes {
    Changes { events: vec![Event::Skill { actor: "test".into(), event: SkillEvent::Init }], ..Changes::default() }
}

fn build_approval() -> Changes {
    let version = SkillVersion { key: "weather".into(), sha: Digest::ZERO, level: "low".into(), log_id: String::new() };
    let approvals = vec![ApprovalChange::Skill { actor: "test".into(), approval: SkillApproval::Approve(version) }];
    Changes { approvals, authorization: Authority::Chat.authorize_action("approve", false).ok(), ..build_observation() }
}

/// The state after each prefix of the log's lines, with every document of `documents` present.
fn load_each_prefix(app: &App, documents: &[&str]) -> Vec<String> {
    let state_directory = &app.settings.state_dir;
    for text in documents {
        fs::write(state_directory.join(format!("documents/{}.json", Digest::hash(text).to_hex())), text).unwrap();
    }
    let log = fs::read_to_string(app.log_path.active_path()).unwrap();
    let load_prefix = |(end, _)| {
        fs::write(app.log_path.active_path(), &log[..=end]).unwrap();
        load_state(state_directory)
    };
    log.match_indices('\n').map(load_prefix).collect()
}

#[test]
fn an_event_changes_no_approval() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::for_test(directory.path());
    open_store(&app).commit(&parse_state("o1 a1"), build_approval(), None).unwrap();
    open_store(&app).commit(&parse_state("o2 a2"), build_observation(), None).unwrap();
    assert_eq!(load_state(directory.path()), "o2 a1");
}

#[test]
fn an_approval_without_authorization_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (app, changes) = (App::for_test(directory.path()), Changes { authorization: None, ..build_approval() });
    assert!(open_store(&app).commit(&parse_state("o1 a1"), changes, None).is_err());
    assert_eq!(load_state(directory.path()), "uninitialized");
}

#[test]
fn each_document_is_verified_separately() {
    for (edited_document, expected) in [("o1", "- a1"), ("a1", "corrupt")] {
        let directory = tempfile::tempdir().unwrap();
        open_store(&App::for_test(directory.path())).commit(&parse_state("o1 a1"), build_approval(), None).unwrap();
        fs::write(
            directory.path().join(format!("documents/{}.json", Digest::hash(edited_document).to_hex())),
            "forged",
        )
        .unwrap();
        assert_eq!(load_state(directory.path()), expected);
    }
}

#[test]
fn a_truncated_commit_keeps_the_previous_approvals() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::for_test(directory.path());
    for state in ["o1 a1", "o2 a2"] {
        open_store(&app).commit(&parse_state(state), build_approval(), None).unwrap();
    }
    assert_eq!(load_each_prefix(&app, &["o1", "a1"]), ["o1 -", "o1 a1", "o2 a1", "o2 a2"]);
}

#[test]
fn a_migration_preserves_the_full_state_after_each_entry() {
    let directory = tempfile::tempdir().unwrap();
    let (app, version_1) = (App::for_test(directory.path()), "o1 a1");
    let anchors = [(Subject::Skills.format_version_1_anchor(), Digest::hash(version_1))].into();
    app.record_decision(Decision::Inherit { origin: String::new(), anchors }, None).unwrap();

    let store = open_store(&app);
    let revision = store.upgrade(&parse_state(version_1), store.read_revision().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(app.read_anchors().unwrap().into_keys()), ["approved:skills", "observed:skills"]);
    assert_eq!(store.upgrade(&parse_state(version_1), revision).unwrap(), revision);
    assert_eq!(load_each_prefix(&app, &[version_1]), [version_1; 4]);
}

#[test]
fn a_running_reader_keeps_its_approvals_when_the_log_is_truncated() {
    let directory = tempfile::tempdir().unwrap();
    let app = App::for_test(directory.path());
    let store = open_store(&app);
    store.commit(&parse_state("o1 a1"), build_approval(), None).unwrap();
    let earlier_log = fs::read(app.log_path.active_path()).unwrap();
    let revision = store.commit(&parse_state("o2 a2"), build_approval(), None).unwrap();

    fs::write(app.log_path.active_path(), earlier_log).unwrap();
    assert_eq!(store.read_revision().unwrap(), revision);
}
