//! The host's agents and their workspaces, resolved as the host does.

use std::path::PathBuf;

use aegis_common::error::{IoContext, Result};
use serde::Serialize;
use serde_json::Value;

use super::settings::{Settings, expand_home};

#[derive(Debug, Serialize)]
pub struct Agent {
    pub id: String,
    /// Absolute. It may not exist before the agent's first turn.
    pub workspace: PathBuf,
}

/// Each agent's id, as written, and its configuration; `main` when the configuration names none.
pub fn list_agent_configs(settings: &Settings) -> Vec<(&str, &Value)> {
    let agents = &settings.host["agents"];
    let mut configs: Vec<(&str, &Value)> = match (agents["entries"].as_object(), agents["list"].as_array()) {
        (Some(entries), _) => entries.iter().map(|(id, entry)| (id.as_str(), entry)).collect(),
        (None, Some(list)) => {
            list.iter().map(|entry| (get_nonblank_text(&entry["id"]).unwrap_or("main"), entry)).collect()
        }
        (None, None) => Vec::new(),
    };
    if configs.is_empty() {
        configs.push(("main", &Value::Null));
    }
    configs
}

pub fn list_agents(settings: &Settings) -> Result<Vec<Agent>> {
    let (agents, configs) = (&settings.host["agents"], list_agent_configs(settings));
    let default_workspace = get_nonblank_text(&agents["defaults"]["workspace"]).map(expand_home).transpose()?;
    let env_workspace = std::env::var("OPENCLAW_WORKSPACE_DIR").ok().filter(|directory| !directory.trim().is_empty());
    let resolve_agent = |&(id, entry): &(&str, &Value)| {
        let id = id.trim().to_lowercase();
        let uses_default_workspace =
            configs.len() == 1 || (entry["default"] == true && agents["ownership"] != "explicit");
        let workspace = match (get_nonblank_text(&entry["workspace"]), &default_workspace, &env_workspace) {
            (Some(workspace), ..) => expand_home(workspace)?,
            (None, Some(default_workspace), _) if uses_default_workspace => default_workspace.clone(),
            (None, Some(default_workspace), _) => default_workspace.join(&id),
            (None, None, Some(directory)) if uses_default_workspace => expand_home(directory.trim())?,
            (None, None, None) if uses_default_workspace => settings.state_dir.join("workspace"),
            (None, None, _) => settings.state_dir.join(format!("workspace-{id}")),
        };
        Ok(Agent { id, workspace: std::path::absolute(&workspace).with_io_context("resolve", &workspace)? })
    };
    configs.iter().map(resolve_agent).collect()
}

fn get_nonblank_text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

#[cfg(all(test, unix))]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::settings::Overrides;

    #[test]
    fn resolves_workspaces_as_the_host_does() {
        for (agents, expected) in [
            (json!({}), "main=/s/workspace"),
            (json!({ "entries": { "Solo": {} }, "defaults": { "workspace": "/w" } }), "solo=/w"),
            (json!({ "entries": { "a": { "workspace": "/own" }, "b": {} } }), "a=/own b=/s/workspace-b"),
            (json!({ "entries": { "a": {}, "b": {} }, "defaults": { "workspace": "/w" } }), "a=/w/a b=/w/b"),
            (json!({ "list": [{ "id": "a", "default": true }, { "id": "b" }] }), "a=/s/workspace b=/s/workspace-b"),
        ] {
            let host = Some(json!({ "agents": agents }));
            let settings = Settings::load(Overrides { state_dir: Some("/s".into()), host, ..Default::default() });
            let resolved_agents = list_agents(&settings.unwrap()).unwrap();
            let resolved_agents: Vec<_> =
                resolved_agents.iter().map(|agent| format!("{}={}", agent.id, agent.workspace.display())).collect();
            assert_eq!(resolved_agents.join(" "), expected);
        }
    }
}
