//! Skill Auditor's `state.json` and `baseline.json`.

use std::collections::BTreeMap;
use std::path::Path;

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const STATE_FILE_NAME: &str = "state.json";
pub const BASELINE_FILE_NAME: &str = "baseline.json";
pub const MAX_BYTES: u64 = 256 << 20;

#[derive(Default, Deserialize)]
pub struct AuditorState {
    pub aegis: Option<u32>,
    #[serde(default)]
    pub skills: BTreeMap<String, AuditorSkill>,
}

#[derive(Deserialize)]
pub struct AuditorSkill {
    #[serde(default)]
    pub meta: Value,
    pub install_path: String,
    pub tree_sha256: String,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
pub struct AuditorBaseline {
    pub aegis: Option<u32>,
    #[serde(default)]
    pub approved: BTreeMap<String, AuditorApproval>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuditorApproval {
    pub tree_sha256: String,
    pub approved_at: String,
    pub approved_by: String,
    pub risk_level_at_approval: Option<String>,
}

pub fn read_json_file<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse_result = fs::read_text(path, MAX_BYTES).ignore_not_found()?.map(|text| serde_json::from_str(&text));
    parse_result.transpose().map_err(|error| {
        let hint = "correct it, or move it elsewhere to start without it";
        Error::Invalid(format!("{} cannot be taken over: {error}; {hint}", path.display()))
    })
}
