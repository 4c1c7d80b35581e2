//! Host settings that prevent the holding of changes.

use aegis_common::error::Result;
use aegis_common::problem::Problem;

use super::settings::GuardSettings;
use crate::app::App;
use crate::host::settings::PLUGIN_ID;

/// Each of the host's settings that lets unapproved text reach a prompt, with its remedy. Empty when holding works.
pub fn find_prompt_filter_conflicts(app: &App) -> Result<Vec<Problem>> {
    let host = &app.settings.host;
    let sections = host["agents"]["defaults"]["compaction"]["postCompactionSections"].as_array();
    let conflicts = [
        (
            !GuardSettings::load(app)?.enabled,
            Problem::new("guard.enabled is false, so changes are neither held nor watched", "remove that setting"),
        ),
        (
            host["plugins"]["enabled"] == false || host["plugins"]["entries"][PLUGIN_ID]["enabled"] == false,
            Problem::with_command(
                "the plugin is disabled, so changes cannot be held",
                "openclaw plugins enable aegis-signer",
            ),
        ),
        (
            host["hooks"]["internal"]["enabled"] == false,
            Problem::new(
                "hooks.internal.enabled is false, so changes cannot be held and the model reads them at once",
                "remove that setting, or set guard.autoRestore",
            ),
        ),
        (
            sections.is_some_and(|sections| !sections.is_empty()),
            Problem::new(
                "agents.defaults.compaction.postCompactionSections makes the host read AGENTS.md from disk, where a change \
             cannot be held",
                "remove that setting, or set guard.autoRestore",
            ),
        ),
    ];
    Ok(conflicts.into_iter().filter_map(|(is_present, problem)| is_present.then_some(problem)).collect())
}
