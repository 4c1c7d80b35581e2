//! Authorizes an agent's question, and selects the runs that it covers.

use aegis_common::error::{Error, Result};

use crate::replay::{ReplayFinding, ReplayStatus};

/// Calls to these tools do not count as actions when the latest turn is selected.
const READ_ONLY_TOOLS: [&str; 12] = [
    "aegis_audit_trail",
    "aegis_check_claim",
    "process",
    "read",
    "session_status",
    "sessions_history",
    "sessions_list",
    "sessions_yield",
    "subagents",
    "tool_call",
    "tool_describe",
    "tool_search",
];
pub const SPAWN_TOOL: &str = "sessions_spawn";

#[derive(Clone, Debug, PartialEq)]
pub enum RunSelection {
    /// The latest turn: a run, and the runs in which its subagents reported back.
    Latest,
    All,
    One(String),
}

/// A set of run ids. The latest turn is `AllExcept` the earlier runs, so that it includes a run that was deleted from
/// the transcript.
pub enum RunScope {
    AllExcept(Vec<String>),
    Only(String),
}

/// `lineage` holds the session key of the queried conversation, then those of its ancestors.
pub fn authorize_query(
    agent: Option<&str>,
    caller_session_key: Option<&str>,
    lineage_keys: &[String],
    inspector_agents: &[String],
) -> Result<()> {
    let is_inspector =
        agent.is_some_and(|agent| inspector_agents.iter().any(|name| name.trim().eq_ignore_ascii_case(agent)));
    if is_inspector || lineage_keys.iter().any(|key| Some(key.as_str()) == caller_session_key) {
        return Ok(());
    }
    Err(Error::Refused(
        "an agent can ask only about its own conversation and its subagents; the owner can allow more by adding its id \
         to plugins.entries.aegis-signer.config.inspectors"
            .into(),
    ))
}

impl RunSelection {
    pub fn parse(input: Option<&str>) -> Self {
        match input.map_or("", str::trim) {
            keyword if keyword.is_empty() || keyword.eq_ignore_ascii_case("latest") => Self::Latest,
            keyword if keyword.eq_ignore_ascii_case("all") => Self::All,
            id => Self::One(id.into()),
        }
    }

    /// The index in `runs` at which reading must start, or `None` if it is before them. If `is_own_session`, the
    /// previous turn is included, because the question may refer to it.
    pub fn find_first_run(&self, runs: &[&str], is_own_session: bool) -> Option<usize> {
        match self {
            Self::All => None,
            Self::One(id) => runs.iter().position(|run| run == id),
            Self::Latest => find_last_turn_start(runs).and_then(|start_index| {
                if is_own_session { find_last_turn_start(&runs[..start_index]) } else { Some(start_index) }
            }),
        }
    }

    /// `runs` and `findings` start at [`Self::find_first_run`]. `claimed_tool` counts as an action even if read-only.
    pub fn compute_scope(&self, runs: &[&str], findings: &[ReplayFinding], claimed_tool: Option<&str>) -> RunScope {
        match self {
            Self::All => RunScope::AllExcept(Vec::new()),
            Self::One(id) => RunScope::Only(id.clone()),
            Self::Latest => {
                let earlier_runs = runs[..find_last_turn_start(runs).unwrap_or(0)].iter().map(|run| run.to_string());
                let last_turn = RunScope::AllExcept(earlier_runs.collect());
                let is_action = |tool: &str| !READ_ONLY_TOOLS.contains(&tool) || Some(tool) == claimed_tool;
                let mut calls = findings
                    .iter()
                    .filter(|finding| last_turn.contains(finding))
                    .filter_map(|finding| finding.signed_data);
                if calls.any(|call| is_action(&call.get_primary_entry().tool)) {
                    last_turn
                } else {
                    RunScope::AllExcept(Vec::new())
                }
            }
        }
    }
}

impl RunScope {
    pub fn contains(&self, finding: &ReplayFinding) -> bool {
        let run = finding.get_run_id();
        match self {
            Self::AllExcept(runs) => !runs.iter().any(|excluded_run| Some(excluded_run.as_str()) == run),
            Self::Only(id) => Some(id.as_str()) == run,
        }
    }
}

fn find_last_turn_start(runs: &[&str]) -> Option<usize> {
    runs.iter().rposition(|run| !run.starts_with("announce:"))
}

/// The conversation that a call spawned, if its signed result names one.
pub fn find_spawned_session(finding: &ReplayFinding) -> Option<String> {
    let call = finding.call.filter(|call| finding.status == ReplayStatus::Matched && call.tool == SPAWN_TOOL)?;
    call.reply.as_ref()?.get_detail("childSessionKey")
}
