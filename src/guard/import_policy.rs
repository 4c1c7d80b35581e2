//! Translates the policy of soul-guardian or of the NanoClaw monitor.

use std::path::{Path, PathBuf};

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;

use super::policy::{self, Mode, Selector, Target};
use crate::compat::guard_state::{LegacyState, LegacyTool};

/// Where the NanoClaw monitor reads its policy, from the directory that holds `project/`.
const NANOCLAW_POLICY_PATH: &str = "project/skills/clawsec-nanoclaw/guardian/policy.json";

const NANOCLAW_DEFAULT_POLICY: &str = r#"{"targets": [
    {"path": "project/data/registered_groups.json", "mode": "restore", "priority": "critical"},
    {"path": "group/CLAUDE.md", "mode": "restore", "priority": "high"},
    {"path": "project/groups/global/CLAUDE.md", "mode": "restore", "priority": "high"},
    {"pattern": "project/container/**/*.ts", "mode": "alert", "priority": "medium"},
    {"pattern": "project/host/**/*.ts", "mode": "alert", "priority": "medium"},
    {"pattern": "ipc/**/*", "mode": "ignore", "priority": "low"},
    {"pattern": "group/conversations/**/*", "mode": "ignore", "priority": "low"}]}"#;

/// The ancestor of the legacy absolute paths that corresponds to `workspace`: the one that maps the most paths to
/// existing files.
pub fn find_legacy_root(legacy_state: &LegacyState, workspace: &Path) -> Result<PathBuf> {
    let iter_paths = || legacy_state.files.keys().map(Path::new);
    let Some(first_path) = iter_paths().next().filter(|_| legacy_state.tool == LegacyTool::NanoClaw) else {
        return Ok(workspace.into());
    };
    if iter_paths().any(|path| path.starts_with(workspace)) {
        return Ok(workspace.into());
    }
    let common_ancestors =
        first_path.ancestors().skip(1).filter(|root| iter_paths().all(|path| path.starts_with(root)));
    let count_existing_files =
        |root: &Path| iter_paths().filter(|path| workspace.join(policy::to_key(root, path)).exists()).count();
    let best_match =
        common_ancestors.map(|root| (count_existing_files(root), root)).max().filter(|&(file_count, _)| file_count > 0);
    best_match.map(|(_, root)| root.to_owned()).ok_or_else(|| {
        Error::Invalid(format!(
            "none of the baselined files, such as {}, is in {}; pass the directory that contains them with --workspace",
            first_path.display(),
            workspace.display()
        ))
    })
}

/// Returns the translated targets, and a warning for each invalid target that is omitted.
pub fn translate_policy(
    legacy_state: &LegacyState,
    policy_path: Option<&Path>,
    workspace: &Path,
    legacy_root: &Path,
) -> Result<(Vec<Target>, Vec<String>)> {
    let (default_path, default_policy) = match legacy_state.tool {
        LegacyTool::SoulGuardian => (legacy_state.directory.join("policy.json"), policy::DEFAULT_POLICY),
        LegacyTool::NanoClaw => (workspace.join(NANOCLAW_POLICY_PATH), NANOCLAW_DEFAULT_POLICY),
    };
    let bytes = match policy_path {
        Some(path) => fs::read_file(path, policy::MAX_BYTES)?,
        None => {
            fs::read_file(&default_path, policy::MAX_BYTES).ignore_not_found()?.unwrap_or_else(|| default_policy.into())
        }
    };
    let (mut targets, mut warnings) = (Vec::new(), Vec::new());
    for target in policy::read_targets(&bytes, policy_path.unwrap_or(&default_path))? {
        match target {
            Ok(target) => targets.push(translate_target(legacy_state, target, legacy_root)),
            Err(error) => warnings.push(format!("left out a target: {error}")),
        }
    }
    if legacy_state.tool == LegacyTool::NanoClaw {
        // In the NanoClaw monitor the first match wins, and `ignore` has the lowest precedence.
        targets.reverse();
        targets.sort_by_key(|target| target.mode != Mode::Ignore);
        targets.extend(build_mode_overrides(legacy_state, &targets, workspace, legacy_root)?);
    }
    Ok((targets, warnings))
}

fn translate_target(legacy_state: &LegacyState, mut target: Target, legacy_root: &Path) -> Target {
    match &mut target.selector {
        Selector::Path(path) => *path = policy::to_key(legacy_root, Path::new(path)),
        Selector::Pattern(pattern) if legacy_state.tool == LegacyTool::NanoClaw => {
            *pattern = policy::to_key(legacy_root, Path::new(pattern));
            target.skip_hidden = true;
        }
        Selector::Pattern(pattern) => *pattern = pattern.replace('{', "[{]").replace('}', "[}]"),
    }
    target
}

/// The monitor checks a file by the mode that it copied into the baseline, whatever the policy says later.
fn build_mode_overrides(
    legacy_state: &LegacyState,
    targets: &[Target],
    workspace: &Path,
    legacy_root: &Path,
) -> Result<Vec<Target>> {
    let policy = policy::Policy::new(targets.to_vec(), workspace)?;
    let overrides = legacy_state.files.iter().filter_map(|(path, baseline)| {
        let (key, mode) = (policy::to_key(legacy_root, Path::new(path)), Mode::parse(baseline.mode.as_deref()?)?);
        let priority = baseline.priority.clone();
        let is_consistent =
            policy.find_target(&key).is_some_and(|target| target.mode == mode && target.priority == priority);
        let selector = Selector::Path(key);
        (!is_consistent).then_some(Target { selector, mode, priority, description: None, skip_hidden: false })
    });
    Ok(overrides.collect())
}
