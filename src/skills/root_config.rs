//! Enumerates the skill roots: those in the host's configuration, and those registered in the ledger.

use std::path::{Path, PathBuf};

use aegis_common::digest::Digest;
use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs::{canonicalize_existing_prefix, may_be_directory};
use serde_json::Value;

use super::ledger::{SkillRoots, WorkspaceRoot, format_short_digest};
use super::roots::{FIRST_WORKSPACE, Precedence, SkillRoot};
use crate::app::App;
use crate::host::agents;
use crate::host::settings::{Settings, expand_home};

const RESERVED_LABELS: [&str; 8] =
    [FIRST_WORKSPACE, "project", "personal", "managed", "bundled", "custodian", "plugin", "library"];

/// Directories that a caller supplies in addition to the host's configuration.
#[derive(Clone, Default)]
pub struct RootHints {
    pub workspace: Option<PathBuf>,
    pub sessions: Vec<PathBuf>,
    pub bundled: Option<PathBuf>,
    pub host_directory: Option<PathBuf>,
}

/// Updates `roots` from the configuration and `hints`. A workspace keeps its label for as long as it exists.
pub fn update_roots(app: &App, roots: &mut SkillRoots, hints: &RootHints) -> Result<()> {
    let is_missing = |path: &Path| matches!(path.try_exists(), Ok(false));
    let has_skills = |path: &Path| !is_missing(&path.join("skills")) || !is_missing(&path.join(".agents/skills"));
    roots.workspaces.retain(|_, workspace| !is_missing(&workspace.path));
    if let Some(directory) = &hints.workspace {
        let directory = expand_home(directory)?;
        std::fs::read_dir(&directory).with_io_context("open the workspace", &directory)?;
        register_workspace(roots, &directory, None, false)?;
    }
    // The first workspace's keys have no label, and users expect those to be the main agent's skills.
    let mut agents = agents::list_agents(&app.settings)?;
    agents.sort_by_key(|agent| agent.id != "main");
    for agent in agents.iter().filter(|agent| may_be_directory(&agent.workspace)) {
        register_workspace(roots, &agent.workspace, Some(&agent.id), false)?;
    }
    for dir in hints.sessions.iter().filter(|dir| has_skills(dir)) {
        register_workspace(roots, dir, None, true)?;
    }
    let filter_utf8_path = |hint: &Option<PathBuf>| hint.clone().filter(|path| path.to_str().is_some());
    roots.bundled = filter_utf8_path(&hints.bundled).or(roots.bundled.take());
    roots.host_dir = filter_utf8_path(&hints.host_directory).or(roots.host_dir.take());
    Ok(())
}

/// Whether a scan without hints would cover any workspace.
pub fn has_workspace(app: &App, roots: &SkillRoots) -> Result<bool> {
    Ok(!roots.workspaces.is_empty()
        || agents::list_agents(&app.settings)?.iter().any(|agent| may_be_directory(&agent.workspace)))
}

/// Lists every root, existing or not. A directory that is configured twice is listed once.
pub fn list_roots(app: &App, registered_roots: &SkillRoots) -> Result<Vec<SkillRoot>> {
    let (state_directory, host_config) = (&app.settings.state_dir, &app.settings.host);
    let mut roots = Vec::<SkillRoot>::new();
    let mut add_root = |label: &str, path: PathBuf, precedence, workspace_scope: Option<&Path>| {
        let root = SkillRoot {
            label: label.into(),
            path: canonicalize_existing_prefix(&path),
            precedence,
            workspace_scope: workspace_scope.map(canonicalize_existing_prefix),
        };
        if roots.iter().all(|other| other.path != root.path) {
            roots.push(root);
        }
    };
    let resolve_path = |path: &str| {
        expand_home(path).map(|path| registered_roots.host_dir.as_ref().unwrap_or(state_directory).join(path))
    };
    if let Some(workspace) = registered_roots.workspaces.get("") {
        add_root("", workspace.path.join("skills"), Precedence::Workspace, Some(&workspace.path));
    }
    add_root("managed", state_directory.join("skills"), Precedence::Managed, None);
    if let Some(home) = std::env::home_dir().filter(|home| {
        canonicalize_existing_prefix(&home.join(".openclaw")) == canonicalize_existing_prefix(state_directory)
    }) {
        add_root("personal", home.join(".agents/skills"), Precedence::Personal, None);
    }
    if let Some(bundled) = &registered_roots.bundled {
        add_root("bundled", bundled.clone(), Precedence::Bundled, None);
        add_root("custodian", bundled.with_file_name("custodian-skills"), Precedence::Bundled, None);
    }
    for (label, WorkspaceRoot { path, is_session }) in &registered_roots.workspaces {
        let precedences = if *is_session {
            [Precedence::Session, Precedence::SessionProject]
        } else {
            [Precedence::Workspace, Precedence::Project]
        };
        add_root(label, path.join("skills"), precedences[0], Some(path));
        let project_label = format!("project.{label}");
        add_root(project_label.trim_end_matches('.'), path.join(".agents/skills"), precedences[1], Some(path));
    }
    for agent in agents::list_agents(&app.settings)? {
        let configured_directory = get_agent_directory(&app.settings, &agent.id).map(resolve_path).transpose()?;
        let directory =
            configured_directory.unwrap_or_else(|| state_directory.join("agents").join(&agent.id).join("agent"));
        add_root(
            &format!("workshop.{}", sanitize_label(&agent.id)),
            directory.join("workshop-skills"),
            Precedence::Workshop,
            Some(&agent.workspace),
        );
    }
    add_root("plugin", state_directory.join("plugin-skills"), Precedence::Plugin, None);
    add_root("library", state_directory.join("skill-library"), Precedence::Library, None);
    let extra_directories = host_config["skills"]["load"]["extraDirs"].as_array().into_iter().flatten();
    for directory in
        extra_directories.filter_map(Value::as_str).map(str::trim).filter(|directory| !directory.is_empty())
    {
        add_root(
            &format!("extra.{}", &format_short_digest(Digest::hash(directory))[..8]),
            resolve_path(directory)?,
            Precedence::Extra,
            None,
        );
    }
    Ok(roots)
}

/// Lists the agents' workspaces that do not exist yet, so that the watcher can detect their creation.
pub fn list_missing_workspaces(app: &App) -> Result<impl Iterator<Item = PathBuf>> {
    Ok(agents::list_agents(&app.settings)?
        .into_iter()
        .filter(|agent| !agent.workspace.is_dir())
        .map(|agent| canonicalize_existing_prefix(&agent.workspace)))
}

/// Locates the bundled skills of the host whose program is `entry_point`, in the host's search order.
pub fn find_bundled_directory(entry_point: &Path) -> Option<PathBuf> {
    let env_directory =
        std::env::var("OPENCLAW_BUNDLED_SKILLS_DIR").ok().filter(|directory| !directory.trim().is_empty());
    let find_node_sibling_directory =
        || Some(std::env::current_exe().ok()?.with_file_name("skills")).filter(|directory| directory.exists());
    let find_package_directory = || {
        Some(
            canonicalize_existing_prefix(entry_point)
                .ancestors()
                .find(|directory| read_host_version(directory).is_some())?
                .join("skills"),
        )
    };
    env_directory
        .map(|directory| canonicalize_existing_prefix(Path::new(directory.trim())))
        .or_else(find_node_sibling_directory)
        .or_else(find_package_directory)
}

/// The version of the host, if `dir` is its package.
pub fn read_host_version(directory: &Path) -> Option<String> {
    read_package_version(directory, "openclaw")
}

/// The version of the npm package in `dir`, if it has this name.
pub fn read_package_version(directory: &Path, name: &str) -> Option<String> {
    let package: Value =
        serde_json::from_slice(&aegis_common::fs::read_file(&directory.join("package.json"), 8 << 20).ok()?).ok()?;
    package["version"].as_str().filter(|_| package["name"] == name).map(String::from)
}

fn register_workspace(roots: &mut SkillRoots, directory: &Path, name: Option<&str>, is_session: bool) -> Result<()> {
    let path = canonicalize_existing_prefix(directory);
    let text = path.to_str().ok_or_else(|| Error::Invalid(format!("{} is not UTF-8; rename it", path.display())))?;
    if let Some(workspace) = roots.workspaces.values_mut().find(|workspace| workspace.path == path) {
        workspace.is_session &= is_session;
        return Ok(());
    }
    let name = sanitize_label(name.or_else(|| path.file_name()?.to_str()).unwrap_or_default());
    let is_available = |label: &&str| !roots.workspaces.contains_key(*label) && !RESERVED_LABELS.contains(label);
    let unused_label = ["", &name].into_iter().filter(|label| !(is_session && label.is_empty())).find(is_available);
    let label =
        unused_label.map_or_else(|| format!("{name}-{}", format_short_digest(Digest::hash(text))), String::from);
    roots.workspaces.insert(label, WorkspaceRoot { path, is_session });
    Ok(())
}

fn sanitize_label(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '_', "-")
}

fn get_agent_directory<'a>(settings: &'a Settings, id: &str) -> Option<&'a str> {
    let (_, entry) =
        agents::list_agent_configs(settings).into_iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(id))?;
    entry["agentDir"].as_str().map(str::trim).filter(|directory| !directory.is_empty())
}
