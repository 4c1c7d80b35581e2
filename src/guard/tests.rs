//! No sequence of commands, crashes or races destroys a version of a guarded file, or approves one unasked.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::decide::{ApprovalRequest, FileSelection, RestoreRequest, RestoreTarget};
use super::finding::FindingStatus;
use super::manifest::Manifest;
use super::swap;
use super::workspace::Workspace;
use crate::app::App;
use crate::host::authorization::Authority;
use crate::review::actor::Actor;
use crate::review::store::AnchoredDocument;

const FILES: [&str; 2] = ["SOUL.md", "MEMORY.md"];

#[derive(Clone, Debug)]
enum Step {
    Write(u8),
    Delete,
    Check {
        restore: bool,
    },
    Approve,
    Restore {
        previous: bool,
    },
    /// The file is written between a restore's check and its exchange, and the process may die right after.
    RacedRestore {
        content: u8,
        crash: bool,
    },
    /// The process dies after the signed entry, before `baselines.json` is replaced.
    CrashedCommit,
    DeleteBaselines,
}

fn generate_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..6_u8).prop_map(Step::Write),
        1 => Just(Step::Delete),
        2 => any::<bool>().prop_map(|restore| Step::Check { restore }),
        2 => Just(Step::Approve),
        2 => any::<bool>().prop_map(|previous| Step::Restore { previous }),
        3 => (0..9_u8, any::<bool>()).prop_map(|(content, crash)| Step::RacedRestore { content, crash }),
        1 => Just(Step::CrashedCommit),
        1 => Just(Step::DeleteBaselines),
    ]
}

fn with_workspace(run_test: impl FnOnce(&Workspace)) {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join("workspace");
    fs::create_dir(&directory).unwrap();
    FILES.iter().for_each(|file| fs::write(directory.join(file), format!("first {file}\n")).unwrap());
    let app = App::new(
        serde_json::from_value(json!({ "stateDir": root.path().join("state") })).unwrap(),
        std::sync::Arc::new(|_| ()),
    )
    .unwrap();
    let workspace = Workspace::open(&app, &directory).unwrap();
    workspace.ensure_baseline(&Actor::gateway()).unwrap();
    run_test(&workspace);
}

fn read_texts(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}

fn read_baselines(workspace: &Workspace) -> [Option<Digest>; 2] {
    let manifest = workspace.load_verified_manifest().unwrap().manifest;
    FILES.map(|file| manifest.get_file(file).baseline().map(|version| version.sha))
}

/// Applies `step`, and adds to `required_texts` each text that the guard observed and must retain.
fn apply_step(workspace: &Workspace, file: &str, step: &Step, required_texts: &mut BTreeSet<String>) {
    let (path, actor, selection) =
        (workspace.paths.resolve_key(file), Actor::gateway(), FileSelection::Files(vec![file.into()]));
    let write_version = |content| fs::write(&path, format!("version {content} of {file}\n")).unwrap();
    if !matches!(step, Step::Write(_) | Step::Delete | Step::DeleteBaselines) {
        required_texts.extend(read_texts(&workspace.paths.workspace));
    }
    // A refusal, such as nothing to approve, is a valid outcome of a step.
    let ignore_refused_error = |result: Result<()>| {
        assert!(matches!(result, Ok(()) | Err(Error::Refused(_) | Error::Invalid(_))), "{result:?}")
    };
    match *step {
        Step::Write(content) => write_version(content),
        Step::Delete => _ = fs::remove_file(&path),
        Step::DeleteBaselines => _ = fs::remove_file(workspace.baselines_path()),
        Step::Check { restore } => drop(workspace.check(restore, &actor).unwrap()),
        Step::Approve => ignore_refused_error(
            workspace
                .approve(&ApprovalRequest { selection, digest: None, authority: Authority::Chat }, &actor)
                .map(drop),
        ),
        Step::Restore { previous } => {
            let target = Some(if previous { RestoreTarget::Previous } else { RestoreTarget::Approved });
            ignore_refused_error(
                workspace.restore(&RestoreRequest { selection, target, authority: Authority::Agent }, &actor).map(drop),
            );
        }
        Step::RacedRestore { content, crash } => {
            ignore_refused_error(workspace.with_transaction(&actor, |transaction| {
                transaction.check(false)?;
                let tracked_file = transaction.manifest.get_file(file);
                let Some(baseline) = tracked_file.baseline().filter(|_| tracked_file.pending.is_some()).cloned() else {
                    return Ok(());
                };
                write_version(content);
                required_texts.insert(fs::read_to_string(&path).unwrap());
                match crash {
                    true => swap::swap_in_version(&transaction.store, &baseline, &path),
                    false => transaction.restore_versions(vec![(file.into(), baseline)]).map(drop),
                }
            }))
        }
        Step::CrashedCommit => {
            workspace.check(false, &actor).unwrap();
            fs::rename(workspace.baselines_path(), workspace.baselines_path().with_extension("next")).unwrap();
            assert!(
                workspace
                    .check(false, &actor)
                    .unwrap()
                    .findings
                    .iter()
                    .all(|finding| finding.status != FindingStatus::Damaged)
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(4), ..Default::default() })]
    #[test]
    fn no_step_sequence_loses_a_version(steps in prop::collection::vec((0..2_usize, generate_step()), 1..25)) {
        with_workspace(|workspace| {
            let mut required_texts = read_texts(&workspace.paths.workspace);
            for (file, step) in &steps {
                let mut expected_baselines = read_baselines(workspace);
                apply_step(workspace, FILES[*file], step, &mut required_texts);
                let actual_baselines = read_baselines(workspace);
                if matches!(step, Step::Approve) {
                    expected_baselines[*file] = fs::read(workspace.paths.resolve_key(FILES[*file])).ok().map(Digest::hash);
                }
                assert_eq!(actual_baselines, expected_baselines, "after {step:?}");
                let stored_texts = &read_texts(workspace.open_object_store().directory()) | &read_texts(&workspace.paths.workspace);
                assert_eq!(&required_texts - &stored_texts, BTreeSet::new(), "after {step:?}");
            }
            workspace.check(false, &Actor::gateway()).unwrap();
            assert_eq!(&required_texts - &read_texts(workspace.open_object_store().directory()), BTreeSet::new());
            assert!(FILES.iter().all(|file| !swap::get_swap_path(&workspace.paths.resolve_key(file)).exists()));
        });
    }
}

#[test]
fn a_writer_concurrent_with_two_checks_loses_no_line() {
    with_workspace(|workspace| {
        let lines: Vec<_> = (0..300).map(|index| format!("line {index}\n")).collect();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for line in &lines {
                    let mut file =
                        fs::File::options().append(true).open(workspace.paths.resolve_key("SOUL.md")).unwrap();
                    std::thread::sleep(std::time::Duration::from_millis(1));
                    file.write_all(line.as_bytes()).unwrap();
                }
            });
            let writer = std::sync::Arc::new(writer);
            for writer in [writer.clone(), writer] {
                scope.spawn(move || {
                    while !writer.is_finished() {
                        workspace.check(true, &Actor::gateway()).unwrap();
                    }
                });
            }
        });
        workspace.check(true, &Actor::gateway()).unwrap();
        let stored_texts: String = read_texts(&workspace.paths.state.join("quarantine")).into_iter().collect();
        assert_eq!(lines.iter().find(|line| !stored_texts.contains(*line)), None);
    });
}

#[test]
fn a_version_1_manifest_migrates_to_the_frozen_version_2_documents() {
    let version_1_bytes = include_bytes!("../../__test__/guard/fixtures/manifest-v1.json");
    let observations = include_bytes!("../../__test__/guard/fixtures/manifest-v2-observations.json").trim_ascii_end();
    let approvals = include_bytes!("../../__test__/guard/fixtures/manifest-v2-approvals.json").trim_ascii_end();
    let (original_manifest, migrated_manifest) = (
        Manifest::decode_version_1(version_1_bytes).unwrap(),
        Manifest::decode(Some(observations), Some(approvals)).unwrap(),
    );

    assert_eq!(format!("{:?}", Manifest { version: 1, ..migrated_manifest }), format!("{original_manifest:?}"));
    assert_eq!(original_manifest.encode_observations().as_deref(), Some(observations));
    assert_eq!(original_manifest.encode_approvals().as_deref(), Some(approvals));
    assert!(Manifest::decode_version_1(approvals).is_err() && Manifest::decode(None, Some(version_1_bytes)).is_err());
}

#[test]
fn the_observations_of_a_manifest_approve_nothing() {
    let approvals = br#"{"version":2,"workspace":"/w","created_at":"","files":{}}"#;
    let mut forged_document: serde_json::Value =
        serde_json::from_slice(include_bytes!("../../__test__/guard/fixtures/manifest-v1.json")).unwrap();
    (forged_document["version"], forged_document["first_run"]) = (json!(2), json!({ "state": "awaited" }));
    forged_document["files"]["SOUL.md"]["history"][0]["was_approved"] = json!(true);
    let manifest = Manifest::decode(Some(forged_document.to_string().as_bytes()), Some(approvals)).unwrap();

    assert!(manifest.first_run.is_none() && manifest.files.values().any(|file| !file.history.is_empty()));
    assert!(
        manifest
            .files
            .values()
            .all(|file| file.approved.is_none() && file.history.iter().all(|entry| !entry.was_approved))
    );
}
