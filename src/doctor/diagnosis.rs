//! Finds settings that weaken protection, each with its fix. Writes nothing and uses no network.

use aegis_common::error::Result;
use aegis_common::problem::Problem;
use aegis_common::text::format_count;
use aegis_log::DigestMode;
use serde::Serialize;

use super::plugin::find_signing_problem;
use super::{agents, plugin};
use crate::alerts::outbox;
use crate::alerts::outbox::AlertStatus;
use crate::app::App;
use crate::guard::obstacles::find_prompt_filter_conflicts;
use crate::guard::settings::GuardSettings;
use crate::maintenance::witness::read_witness_statuses;
use crate::skills::settings::SkillSettings;

const CONFIG_SET_COMMAND: &str = "openclaw config set plugins.entries.aegis-signer.config";

#[derive(Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    pub checks: Vec<DoctorCheck>,
}

#[derive(Serialize)]
pub struct DoctorCheck {
    pub id: &'static str,
    /// The property that holds if `problems` is empty.
    #[serde(rename = "promise")]
    pub guarantee: &'static str,
    pub problems: Vec<Problem>,
}

pub fn run_checks(app: &App) -> Result<Diagnosis> {
    let alert_status = outbox::read_alert_status(app)?;
    let signing_problem = find_signing_problem(app)?.map(|signing_status| signing_status.problem);
    let checks = [
        ("plugin", "A running gateway signs every tool call", Vec::from_iter(signing_problem)),
        ("keys", "No other user can open the keys", app.keys.find_problems()),
        ("log", "The log shows unfinished calls, and hides their arguments", find_log_problems(app)?),
        ("holding", "Unapproved changes to instruction files are held", find_guard_problems(app)?),
        ("skills", "Skills are audited", find_skill_problems(app)?),
        ("gate", "A dangerous skill is stopped at install", plugin::find_gate_problems(&app.settings)?),
        ("alerts", "Alerts reach you", find_alert_problems(&alert_status)),
        ("checkpoint", "A checkpoint leaves this machine", find_checkpoint_problems(app, &alert_status)?),
        ("tools", "Agents can use the AEGIS tools", find_tool_problems(app)?),
        ("shell", "No agent's shell can reach the keys unasked", agents::find_unconfined_shells(&app.settings)),
        ("files", "No agent's file tools can reach the keys", agents::find_unconfined_file_tools(&app.settings)),
        ("runtime", "Every agent's runtime reports its calls", agents::find_unreported_runtimes(&app.settings)),
    ];
    let checks = Vec::from(checks.map(|(id, guarantee, problems)| DoctorCheck { id, guarantee, problems }));
    Ok(Diagnosis { ok: checks.iter().all(|check| check.problems.is_empty()), checks })
}

fn find_log_problems(app: &App) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    if app.settings.get("recordStarts")? == Some(false) {
        let message = "recordStarts is false, so a call that never ends leaves no entry";
        problems.push(Problem::new(message, format!("{CONFIG_SET_COMMAND}.recordStarts true")));
    }
    if app.settings.get("digests")? == Some(DigestMode::Plain) {
        let message = "digests are plain, so anyone with the log can test guesses at short arguments";
        problems.push(Problem::new(message, format!("{CONFIG_SET_COMMAND}.digests salted")));
    }
    Ok(problems)
}

fn find_guard_problems(app: &App) -> Result<Vec<Problem>> {
    let mut problems: Vec<_> = find_prompt_filter_conflicts(app)?;
    if GuardSettings::load(app)?.self_approve {
        let message = "an agent may approve its own changes, and so may an instruction injected into it";
        problems.push(Problem::new(message, format!("{CONFIG_SET_COMMAND}.guard.selfApprove false")));
    }
    Ok(problems)
}

fn find_skill_problems(app: &App) -> Result<Vec<Problem>> {
    let mut problems: Vec<_> = crate::skills::overview::read_overview(app)?.problems;
    if !SkillSettings::load(app)?.enabled {
        problems.push(Problem::new(
            "the gateway does not watch skills",
            format!("{CONFIG_SET_COMMAND}.skills.enabled true"),
        ));
    }
    Ok(problems)
}

fn find_tool_problems(app: &App) -> Result<Vec<Problem>> {
    let (inspector_ids, host_agents) =
        (app.settings.get::<Vec<String>>("inspectors")?, crate::host::agents::list_agents(&app.settings)?);
    let is_known_agent = |name: &str| host_agents.iter().any(|agent| agent.id.eq_ignore_ascii_case(name.trim()));
    let unknown_id_problems = inspector_ids.into_iter().flatten().filter(|name| !is_known_agent(name)).map(|name| {
        Problem::new(format!("inspectors names unknown agent {name:?}"), "use an id from: openclaw agents list")
    });
    Ok(agents::find_hidden_tools(&app.settings).into_iter().chain(unknown_id_problems).collect())
}

fn find_alert_problems(status: &AlertStatus) -> Vec<Problem> {
    Vec::from_iter(match (&status.channel, status.undelivered.len()) {
        (None, _) => Some(Problem::new(
            "no alert channel is set, so you are not notified of changes",
            format!(r#"{CONFIG_SET_COMMAND}.alerts '{{"channel":"telegram","to":"YOUR_CHAT_ID"}}'"#),
        )),
        (Some(_), 0) => None,
        (Some(channel), undelivered_count) => {
            let alerts = format_count(undelivered_count as u64, "alert has", "alerts have");
            let reason = status.failure.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            Some(Problem::new(
                format!("{alerts} not been delivered on {channel}{reason}"),
                "check alerts.channel and alerts.to, and run: openclaw channels status",
            ))
        }
    })
}

fn find_checkpoint_problems(app: &App, alert_status: &AlertStatus) -> Result<Vec<Problem>> {
    let witnesses = read_witness_statuses(app)?;
    let witness_problems = witnesses.iter().filter_map(|witness| {
        let message = format!("the witness {} has not cosigned: {}", witness.name, witness.problem.as_ref()?.message);
        Some(Problem::new(message, "correct that, and try again with `aegis checkpoint`"))
    });
    let mut problems: Vec<_> = witness_problems.collect();
    let sends_checkpoint = outbox::AlertSettings::load(app)?.is_checkpoint_enabled();
    if witnesses.is_empty() && sends_checkpoint && alert_status.failure.is_some() {
        problems.push(Problem::new("the daily checkpoint cannot be delivered", "see the `alerts` check"));
    } else if witnesses.is_empty() && !sends_checkpoint {
        problems.push(Problem::new(
                "no checkpoint leaves this machine, so whoever gets the key can rewrite the log undetected",
                "set an alert channel, which gets one daily, or a witness; or keep what `aegis checkpoint` prints elsewhere",
            ));
    }
    Ok(problems)
}
