//! What the host's configuration lets each agent do. A per-agent setting overrides the global one.

use aegis_common::problem::Problem;
use serde_json::Value;

use crate::host::agents;
use crate::host::settings::{PLUGIN_ID, Settings};

/// Profiles without plugin tools, and the subset that also has no shell or file tool.
const RESTRICTED_PROFILES: [&str; 3] = ["minimal", "messaging", "coding"];
const SHELL_FREE_PROFILES: [&str; 2] = ["minimal", "messaging"];
const PLUGIN_TOOLS: [&str; 4] = [PLUGIN_ID, "group:plugins", "aegis_*", "*"];
const FILE_TOOLS: [&str; 3] = ["read", "group:fs", "*"];
const SHELL_TOOLS: [&str; 5] = ["exec", "bash", "group:runtime", "exec*", "*"];

struct AgentConfig<'a> {
    id: String,
    agent_config: &'a Value,
    host_config: &'a Value,
}

pub fn find_hidden_tools(settings: &Settings) -> Vec<Problem> {
    let fix = r#"openclaw config set tools.alsoAllow '["aegis-signer"]', or name it in the agent's tools.allow"#;
    find_affected_agents(settings, "the tool policy hides the AEGIS tools from", fix, |agent| {
        !agent.can_use_tools(&PLUGIN_TOOLS, &RESTRICTED_PROFILES)
    })
}

pub fn find_unconfined_shells(settings: &Settings) -> Vec<Problem> {
    let message = "an unconfined shell, which can read the keys and sign anything, is open to";
    let fix = "openclaw config set tools.exec.mode ask, or set agents.defaults.sandbox.mode to all";
    find_affected_agents(settings, message, fix, |agent| {
        let get_exec_setting = |name: &str| {
            resolve_setting(&agent.agent_config["tools"]["exec"][name], &agent.host_config["tools"]["exec"][name])
        };
        let is_sandboxed = agent.is_sandboxed() && !matches!(get_exec_setting("host"), Some("gateway"));
        let requires_approval =
            get_exec_setting("mode").or(get_exec_setting("security")).is_some_and(|mode| mode != "full")
                || get_exec_setting("ask") == Some("always");
        agent.can_use_tools(&SHELL_TOOLS, &SHELL_FREE_PROFILES) && !is_sandboxed && !requires_approval
    })
}

pub fn find_unconfined_file_tools(settings: &Settings) -> Vec<Problem> {
    let message = "file tools that reach outside the workspace, and so the keys, are open to";
    find_affected_agents(settings, message, "openclaw config set tools.fs.workspaceOnly true", |agent| {
        let get_workspace_only = |config: &Value| config["tools"]["fs"]["workspaceOnly"].as_bool();
        let is_confined =
            get_workspace_only(agent.agent_config).or(get_workspace_only(agent.host_config)) == Some(true);
        agent.can_use_tools(&FILE_TOOLS, &SHELL_FREE_PROFILES) && !is_confined && !agent.is_sandboxed()
    })
}

pub fn find_unreported_runtimes(settings: &Settings) -> Vec<Problem> {
    let message = "an ACP runtime reports none of its own tool calls, so none is signed for";
    let fix = "remove that agent's `runtime` setting, or do not treat a missing entry as proof";
    find_affected_agents(settings, message, fix, |agent| agent.agent_config["runtime"]["type"] == "acp")
}

/// At most one problem, which lists every agent for which `is_affected` holds.
fn find_affected_agents(
    settings: &Settings,
    message: &str,
    fix: &str,
    is_affected: impl Fn(&AgentConfig) -> bool,
) -> Vec<Problem> {
    let agents = agents::list_agent_configs(settings).into_iter().map(|(id, agent_config)| AgentConfig {
        id: id.into(),
        agent_config,
        host_config: &settings.host,
    });
    let ids: Vec<_> = agents.filter(is_affected).map(|agent| agent.id).collect();
    Vec::from_iter((!ids.is_empty()).then(|| Problem::new(format!("{message}: {}", ids.join(", ")), fix)))
}

impl AgentConfig<'_> {
    fn is_sandboxed(&self) -> bool {
        resolve_setting(
            &self.agent_config["sandbox"]["mode"],
            &self.host_config["agents"]["defaults"]["sandbox"]["mode"],
        ) == Some("all")
    }

    /// `patterns` are the policy list items that match the tools; `excluding_profiles` are the profiles without them.
    fn can_use_tools(&self, patterns: &[&str], excluding_profiles: &[&str]) -> bool {
        let policies = [&self.agent_config["tools"], &self.host_config["tools"]];
        let is_listed = |policy: &Value, name: &str| {
            let items = policy[name].as_array().filter(|items| !items.is_empty())?;
            Some(items.iter().filter_map(Value::as_str).any(|item| patterns.contains(&&*item.to_ascii_lowercase())))
        };
        let is_also_allowed = policies.iter().find_map(|policy| is_listed(policy, "alsoAllow")) == Some(true);
        let denies_tools =
            |policy| is_listed(policy, "deny") == Some(true) || is_listed(policy, "allow") == Some(false);
        let profile = resolve_setting(&policies[0]["profile"], &policies[1]["profile"]);
        (is_also_allowed || profile.is_none_or(|profile| !excluding_profiles.contains(&profile)))
            && !policies.into_iter().any(denies_tools)
    }
}

fn resolve_setting<'a>(agent_value: &'a Value, global_value: &'a Value) -> Option<&'a str> {
    agent_value.as_str().or(global_value.as_str())
}
