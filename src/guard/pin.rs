//! Pins an agent's configured path to the directory that it first resolved to. Otherwise a symlink that replaces the
//! workspace would resolve to an uninitialized directory, whose content would be baselined without review.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_common::text::to_code_span;
use aegis_log::anchors::format_pin_anchor;
use aegis_log::event::Decision;

use super::workspace::Workspace;
use crate::alerts::outbox;
use crate::app::App;
use crate::host::agents;
use crate::review::actor::Actor;

impl<'a> Workspace<'a> {
    /// The workspace whose baselines apply to the agent at `configured_path`.
    pub fn for_agent(app: &'a App, configured_path: &Path) -> Result<Self> {
        let current_workspace = Self::from_real_path(app, fs::canonicalize_existing_prefix(configured_path));
        let Some(pin) = read_pin(app, configured_path)?.filter(|&pin| pin != current_workspace.compute_pin()) else {
            return Ok(current_workspace);
        };
        let text = format!(
            "AEGIS: the workspace {} now leads to another directory. The agent keeps its approved instructions. If you \
             moved it, read its files and run: {}",
            to_code_span(&configured_path.to_string_lossy()),
            to_code_span(&format!("{} init", current_workspace.format_command()))
        );
        // The result must not depend on whether the alert can be queued.
        if outbox::queue_alert(app, &format!("guard moved {pin} {}", current_workspace.id), &text).unwrap_or(true) {
            (app.warn)(text.trim_start_matches("AEGIS: ").into());
        }
        let pinned_workspace = Self::list_all(app).into_iter().find(|workspace| workspace.compute_pin() == pin);
        pinned_workspace.ok_or_else(|| {
            Error::Refused(format!("{} moved, and its baselines are missing", configured_path.display()))
        })
    }

    /// Makes the first baseline of an agent's workspace, unless it has one or does not exist.
    pub fn ensure_agent_baseline(&self, configured_path: &Path, actor: &Actor) -> Result<()> {
        if !self.paths.workspace.is_dir() {
            return Ok(());
        }
        self.ensure_baseline(actor)?;
        if read_pin(self.app, configured_path)?.is_none() {
            self.pin_workspace_path(configured_path, actor)
        } else {
            Ok(())
        }
    }

    /// Re-anchors each agent whose configured workspace path resolves to this workspace. The caller has authorized the
    /// owner.
    pub fn update_pins(&self, actor: &Actor) -> Result<()> {
        for agent in agents::list_agents(&self.app.settings)? {
            let has_other_pin = read_pin(self.app, &agent.workspace)?.is_some_and(|pin| pin != self.compute_pin());
            if has_other_pin && fs::canonicalize_existing_prefix(&agent.workspace) == self.paths.workspace {
                self.pin_workspace_path(&agent.workspace, actor)?;
            }
        }
        Ok(())
    }

    fn pin_workspace_path(&self, configured_path: &Path, actor: &Actor) -> Result<()> {
        self.app
            .record_decision(
                Decision::PinWorkspace { context: self.build_context(actor), path: hash_path(configured_path) },
                None,
            )
            .map(drop)
    }

    fn compute_pin(&self) -> Digest {
        Digest::hash(&self.id)
    }
}

fn read_pin(app: &App, configured_path: &Path) -> Result<Option<Digest>> {
    Ok(app.read_anchors()?.remove(&format_pin_anchor(hash_path(configured_path))))
}

fn hash_path(configured_path: &Path) -> Digest {
    Digest::hash(configured_path.components().collect::<PathBuf>().as_os_str().as_encoded_bytes())
}
