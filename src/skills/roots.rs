//! The directories that the host loads skills from, the keys of their skills, and shadowing between skills.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use aegis_common::error::{IoContext, NotFoundAsNone, Result};
use aegis_common::fs::may_be_directory;

use super::discover::{DiscoveredSkill, find_skills};

/// The label of the first workspace where an empty label would be ambiguous.
pub const FIRST_WORKSPACE: &str = "workspace";

#[derive(Clone, Debug)]
pub struct SkillRoot {
    pub label: String,
    pub path: PathBuf,
    pub precedence: Precedence,
    /// The workspace whose agents can load its skills. `None` if all agents can.
    pub workspace_scope: Option<PathBuf>,
}

/// The host's precedence, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// Selected by revision and not by name, so it neither shadows nor is shadowed.
    Library,
    SessionProject,
    Session,
    Extra,
    Plugin,
    Bundled,
    Workshop,
    Managed,
    Personal,
    Project,
    Workspace,
}

impl SkillRoot {
    /// Lists the root's skills. In a workspace's `skills`, a directory without a skill counts as one, since skills can
    /// use its files.
    pub fn list_skills(&self) -> Result<Vec<DiscoveredSkill>> {
        let mut skills = find_skills(&self.path)?;
        if self.precedence == Precedence::Workspace
            && may_be_directory(&self.path)
            && skills.iter().all(|skill| skill.directory != self.path)
        {
            let top_level_names: HashSet<_> =
                skills.iter().filter_map(|skill| skill.name.split('/').next().map(String::from)).collect();
            let entries = std::fs::read_dir(&self.path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
            for entry in entries.with_io_context("list", &self.path).ignore_not_found()?.unwrap_or_default() {
                let name = entry.file_name().to_string_lossy().into_owned();
                // A symlink to a non-skill can have any target, which must stay out of the snapshots.
                let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if is_directory && !name.starts_with('.') && name != "node_modules" && !top_level_names.contains(&name)
                {
                    skills.push(DiscoveredSkill { name, directory: entry.path() });
                }
            }
        }
        Ok(skills)
    }
}

pub fn format_key(label: &str, name: &str) -> String {
    match label {
        "" if !name.contains(':') => name.into(),
        "" => format!("{FIRST_WORKSPACE}:{name}"),
        _ => format!("{label}:{name}"),
    }
}

/// Splits `key` into its label and name.
pub fn split_key(key: &str) -> (&str, &str) {
    match key.split_once(':') {
        Some((FIRST_WORKSPACE, name)) => ("", name),
        parts => parts.unwrap_or(("", key)),
    }
}

/// Returns the path of the skill `key` in the snapshots.
pub fn to_snapshot_path(key: &str) -> String {
    match split_key(key) {
        ("", name) => format!("skills/{name}"),
        (label, name) => format!("roots/{label}/{name}"),
    }
}

/// Maps the key of each shadowing skill to the keys that it shadows. `skills` yields each key with its declared name.
pub fn find_shadowed_skills<'a>(
    roots: &[SkillRoot],
    skills: impl Iterator<Item = (&'a str, &'a str)>,
) -> BTreeMap<String, Vec<String>> {
    let mut skills_by_name = BTreeMap::<_, Vec<_>>::new();
    for (key, name) in skills {
        let root_index =
            roots.iter().position(|root| root.label == split_key(key).0 && root.precedence != Precedence::Library);
        skills_by_name
            .entry(name)
            .or_default()
            .extend(root_index.map(|root_index| (roots[root_index].precedence, root_index, key)));
    }
    let mut shadowed_keys = BTreeMap::<String, Vec<String>>::new();
    for mut candidates in skills_by_name.into_values() {
        // At equal precedence, the skill that the host loads last is used.
        candidates.sort_unstable();
        let scopes = roots.iter().map(|root| root.workspace_scope.as_ref()).collect::<HashSet<_>>();
        let mut pairs = Vec::new();
        for scope in scopes {
            let is_visible =
                |root: &SkillRoot| root.workspace_scope.is_none() || root.workspace_scope.as_ref() == scope;
            let mut visible_keys = candidates
                .iter()
                .rev()
                .filter(|(_, root_index, _)| is_visible(&roots[*root_index]))
                .map(|(.., key)| *key);
            if let Some(shadowing_key) = visible_keys.next() {
                pairs.extend(visible_keys.map(|shadowed_key| (shadowing_key, shadowed_key)));
            }
        }
        pairs.sort_unstable();
        pairs.dedup();
        pairs.into_iter().for_each(|(shadowing_key, shadowed_key)| {
            shadowed_keys.entry(shadowing_key.into()).or_default().push(shadowed_key.into())
        });
    }
    shadowed_keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_name_cannot_spoof_another_roots_key() {
        for (label, name) in [("", "a/b"), ("", "managed:a"), ("", "workspace:a"), ("managed", "a"), ("extra", "a:b")] {
            assert_eq!(split_key(&format_key(label, name)), (label, name));
        }
    }

    #[test]
    fn a_skill_shadows_only_skills_visible_to_the_same_agents() {
        let create_root = |label: &str, precedence, scope: Option<&str>| SkillRoot {
            label: label.into(),
            path: PathBuf::new(),
            precedence,
            workspace_scope: scope.map(PathBuf::from),
        };
        let roots = [
            create_root("", Precedence::Workspace, Some("/a")),
            create_root("b", Precedence::Workspace, Some("/b")),
            create_root("bundled", Precedence::Bundled, None),
            create_root("library", Precedence::Library, None),
        ];
        let skills = [("x", "git"), ("b:y", "git"), ("bundled:git", "git"), ("library:1", "git"), ("z", "other")];
        let shadowed_keys = format!("{:?}", find_shadowed_skills(&roots, skills.into_iter()));
        assert_eq!(shadowed_keys, r#"{"b:y": ["bundled:git"], "x": ["bundled:git"]}"#);
    }
}
