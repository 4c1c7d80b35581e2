//! Rating skills before they are installed. This needs no state and writes nothing.

use std::path::{Path, PathBuf};

use aegis_common::error::{Error, Result};
use aegis_detect::{Assessment, Rules, assess_skill};
use rayon::prelude::*;
use serde::Serialize;

use super::discover::find_skills;
use super::read::read_skill;
use crate::host::settings::PLUGIN_MANIFEST;

#[derive(Serialize)]
pub struct InspectionResult {
    pub path: String,
    /// The directory that the findings' paths are relative to.
    #[serde(skip)]
    pub base_directory: PathBuf,
    pub files: usize,
    #[serde(flatten)]
    pub assessment: Assessment,
}

/// Returns the skills at or under each of `paths`. A file, a plugin or a directory without skills is returned as is.
pub fn expand_skill_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut skill_paths = Vec::new();
    for path in paths {
        let skills = find_skills(path)?;
        if path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Err(Error::Invalid(format!(
                "{} is empty; specify a skill or a directory of skills",
                path.display()
            )));
        }
        let is_plugin = path.join(PLUGIN_MANIFEST).exists() && skills.iter().all(|skill| skill.directory != *path);
        if skills.is_empty() || is_plugin {
            skill_paths.push(path.clone());
        }
        skill_paths.extend(skills.into_iter().map(|skill| skill.directory));
    }
    Ok(skill_paths)
}

/// Rates each of `skills`. If there are several, it calls `on_progress` after each.
pub fn inspect_skills(
    skills: &[PathBuf],
    rules: &Rules,
    on_progress: impl Fn() + Sync,
) -> Result<Vec<InspectionResult>> {
    match skills {
        [path] => Ok(vec![inspect_skill(path, rules)?]),
        _ => skills.par_iter().map(|path| inspect_skill(path, rules).inspect(|_| on_progress())).collect(),
    }
}

/// Rates everything at `path` as one skill.
fn inspect_skill(path: &Path, rules: &Rules) -> Result<InspectionResult> {
    let skill = read_skill(path)?;
    let base_directory = if path.is_dir() { path } else { aegis_common::fs::get_parent(path) }.to_owned();
    Ok(InspectionResult {
        path: path.display().to_string(),
        base_directory,
        files: skill.files.len(),
        assessment: assess_skill(&skill, rules),
    })
}
