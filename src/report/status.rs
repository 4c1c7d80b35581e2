//! The combined status of the signer, log, witnesses, guard, skills and alerts.

use std::path::PathBuf;

use aegis_common::error::Result;
use aegis_common::problem::Problem;
use aegis_log::Position;
use aegis_log::verify::Verdict;
use serde::Serialize;

use crate::alerts::outbox;
use crate::app::App;
use crate::doctor::plugin::{SigningProblem, find_signing_problem};
use crate::guard::obstacles::find_prompt_filter_conflicts;
use crate::guard::overview::{ChangeReview, WorkspaceOverview, list_overviews};
use crate::history::activity::Activity;
use crate::history::incremental_verify::IncrementalVerifier;
use crate::maintenance::witness::{WitnessStatus, read_witness_statuses};
use crate::skills::overview::{SkillsOverview, read_overview};

#[derive(Serialize)]
pub struct Status {
    /// False when a problem or a pending decision needs the owner's attention.
    pub ok: bool,
    pub state_dir: PathBuf,
    /// `None` while a running gateway has the plugin loaded.
    pub not_signing: Option<SigningProblem>,
    pub log: LogStatus,
    /// The public key's fingerprint, once there is one.
    pub key: Option<String>,
    pub witnesses: Vec<WitnessStatus>,
    pub guard: GuardStatus,
    pub skills: SkillsOverview,
    pub alerts: outbox::AlertStatus,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct LogStatus {
    pub path: PathBuf,
    pub bytes: u64,
    pub files: usize,
    pub calls: u64,
    pub last_entry_at: Option<String>,
    /// The number of entries that the checkpoint covers.
    pub checkpoint: Option<u64>,
    /// `None` until there is an entry.
    pub verdict: Option<Verdict>,
}

#[derive(Serialize)]
pub struct GuardStatus {
    pub workspaces: Vec<WorkspaceOverview>,
    /// Settings that keep changes from being held, each with its remedy.
    #[serde(serialize_with = "aegis_common::problem::serialize_as_lines")]
    pub obstacles: Vec<Problem>,
}

pub fn read_status(app: &App, on_progress: &dyn Fn(Position)) -> Result<Status> {
    IncrementalVerifier::default()
        .verify(app, Some(on_progress), |verdict, activity| build_status(app, verdict, activity, false))?
}

pub fn build_status(app: &App, verdict: Option<Verdict>, activity: &Activity, with_diffs: bool) -> Result<Status> {
    let (reader, witnesses) = (app.open_reader()?, read_witness_statuses(app)?);
    let mut warnings: Vec<_> = app.keys.find_problems().iter().map(Problem::to_string).collect();
    // One part that cannot be read must not hide the others.
    let mut errors = Vec::new();
    let workspaces = list_overviews(app, with_diffs).map_err(|error| errors.push(error)).unwrap_or_default();
    let skills = read_overview(app).map_err(|error| errors.push(error)).unwrap_or_default();
    let guard = GuardStatus { workspaces, obstacles: find_prompt_filter_conflicts(app)? };
    warnings.extend(errors.iter().map(ToString::to_string));
    let not_signing = find_signing_problem(app)?;
    Ok(Status {
        ok: verdict.as_ref().is_none_or(|verdict| verdict.ok)
            && not_signing.as_ref().is_none_or(|signing_problem| !signing_problem.is_fault)
            && errors.is_empty()
            && witnesses.iter().all(|witness| witness.problem.is_none())
            && guard.list_pending_changes().next().is_none()
            && skills.problems.is_empty()
            && skills.list_urgent_skills().next().is_none(),
        state_dir: app.settings.state_dir.clone(),
        log: LogStatus {
            path: app.log_path.active_path().into(),
            bytes: reader.end_position(),
            files: reader.files().len(),
            calls: activity.call_count,
            last_entry_at: verdict
                .as_ref()
                .map(|verdict| verdict.chain.latest_timestamp.clone())
                .filter(|ts| !ts.is_empty()),
            checkpoint: app.read_checkpoint().ok().flatten().map(|checkpoint| checkpoint.size),
            verdict,
        },
        key: app.keys.public_key.exists().then(|| app.read_public_key()).transpose()?.map(|key| key.fingerprint()),
        alerts: outbox::read_alert_status(app)?,
        not_signing,
        witnesses,
        guard,
        skills,
        warnings,
    })
}

impl GuardStatus {
    /// Each change that awaits a decision, with its workspace.
    pub fn list_pending_changes(&self) -> impl Iterator<Item = (&WorkspaceOverview, &ChangeReview)> {
        self.workspaces.iter().flat_map(|workspace| workspace.pending.iter().map(move |review| (workspace, review)))
    }

    pub fn count_guarded_files(&self) -> u64 {
        self.workspaces.iter().map(|workspace| workspace.guarded as u64).sum()
    }
}

impl Status {
    /// Every problem other than a failed verification, a signing problem, a pending change or a risky skill.
    pub fn list_warnings(&self) -> Vec<String> {
        let witness_warnings = self.witnesses.iter().filter_map(|witness| {
            let message = &witness.problem.as_ref()?.message;
            Some(format!("the witness {}: {message}; try again with `aegis checkpoint`", witness.name))
        });
        let problems = self.skills.problems.iter().chain(&self.guard.obstacles).map(Problem::to_string);
        self.warnings.iter().cloned().chain(problems).chain(witness_warnings).collect()
    }
}
