//! Prevents the agent from loading an installed high-risk skill until the owner approves it.

use std::path::Path;

use aegis_common::error::Result;
use aegis_common::fs::{canonicalize_existing_prefix, get_parent};

use super::ledger::SkillRecord;
use super::ledger_store;
use super::settings::SkillSettings;
use crate::app::App;
use crate::host::agents;
use crate::host::settings::expand_home;

/// Returns the message that replaces the `SKILL.md` at `path`, if the skill is withheld. It contains no skill content.
pub fn find_block_message(app: &App, agent_id: &str, path: &str) -> Result<Option<String>> {
    let (Some(block_level), Some(ledger)) =
        (SkillSettings::load(app)?.parse_block_level()?, ledger_store::read_ledger(app)?)
    else {
        return Ok(None);
    };
    let workspace =
        agents::list_agents(&app.settings)?.into_iter().find(|agent| agent.id == agent_id).map(|agent| agent.workspace);
    let directory = canonicalize_existing_prefix(get_parent(&workspace.unwrap_or_default().join(expand_home(path)?)));
    let is_blocked = |(key, skill): &(&String, &SkillRecord)| {
        skill.get_level() >= block_level
            && ledger.is_undecided(key)
            && canonicalize_existing_prefix(Path::new(&skill.path)) == directory
    };
    Ok(ledger.skills.iter().find(is_blocked).map(|(_, skill)| {
        format!(
            "aegis rates this skill {}, and its owner has not approved it. Do not use it or read it another way. Tell \
             the user that `/aegis skills` shows why, and how to approve it.",
            skill.get_level()
        )
    }))
}
