//! Converts between the ledger and Skill Auditor's `state.json` and `baseline.json`. The files are imported once, and are
//! written from the ledger after that, for the programs that read them.

use std::path::Path;

use aegis_common::digest::Digest;
use aegis_common::error::Result;
use serde_json::{Map, Value, json};

use super::fingerprint::{FileFingerprint, Fingerprint, SkillMetadata};
use super::ledger::{Approval, Ledger, SkillRecord, WorkspaceRoot};
use super::roots::format_key;
use crate::compat::skill_auditor::{
    AuditorApproval, AuditorBaseline, AuditorSkill, AuditorState, BASELINE_FILE_NAME, STATE_FILE_NAME, read_json_file,
};

/// The value of the `aegis` field, which marks a file as written from the ledger.
const VIEW_VERSION: u32 = 1;

pub enum AuditorFiles {
    Absent,
    /// Views written by aegis. They are invalid without the log that anchored their ledger.
    Orphaned,
    Ledger(Box<Ledger>),
}

/// Reads `state.json` and `baseline.json` in `dir`.
pub fn read_auditor_files(directory: &Path) -> Result<AuditorFiles> {
    let (state, baseline) = match (
        read_json_file::<AuditorState>(&directory.join(STATE_FILE_NAME))?,
        read_json_file::<AuditorBaseline>(&directory.join(BASELINE_FILE_NAME))?,
    ) {
        (None, None) => return Ok(AuditorFiles::Absent),
        (state, baseline) => (state.unwrap_or_default(), baseline.unwrap_or_default()),
    };
    if state.aegis.or(baseline.aegis).is_some() {
        return Ok(AuditorFiles::Orphaned);
    }
    let mut ledger = Ledger::default();
    let workspace = state.skills.values().find_map(|skill| Path::new(&skill.install_path).ancestors().nth(2));
    if let Some(path) = workspace.and_then(|path| path.canonicalize().ok()).filter(|path| path.to_str().is_some()) {
        ledger.roots.workspaces.insert(String::new(), WorkspaceRoot { path, is_session: false });
    }
    ledger.skills.extend(
        state
            .skills
            .into_iter()
            .map(|(directory_name, skill)| (format_key("", &directory_name), skill.into_skill_record(&directory_name))),
    );
    ledger.approvals.extend(
        baseline
            .approved
            .into_iter()
            .map(|(directory_name, approval)| (format_key("", &directory_name), approval.into())),
    );
    Ok(AuditorFiles::Ledger(Box::new(ledger)))
}

/// Returns the file name and content of each view.
pub fn format_views(ledger: &Ledger) -> [(&'static str, String); 2] {
    let build_view = |(key, skill): (&String, &SkillRecord)| {
        let SkillMetadata { owner_id, slug, version, raw } = &skill.meta;
        let raw = serde_json::from_str(raw).unwrap_or(json!({}));
        let mut view = json!({
            "meta": { "owner_id": owner_id, "slug": slug, "version": version, "raw": Value::Null },
            "install_path": skill.path,
            "sha256": skill.fingerprint.get_manifest_sha256(),
            "tree_sha256": skill.tree_sha256,
            "digest": skill.fingerprint.digest,
        });
        view["meta"]["raw"] = raw;
        view["files"] =
            skill.fingerprint.files.iter().map(|(path, fingerprint)| (path, fingerprint.0.to_hex())).collect();
        (key.clone(), view)
    };
    let mut state = json!({ "aegis": VIEW_VERSION, "updated_at": ledger.updated_at });
    state["skills"] = ledger.skills.iter().map(build_view).collect::<Map<_, _>>().into();
    let baseline = json!({ "aegis": VIEW_VERSION, "approved": ledger.approvals });
    [(STATE_FILE_NAME, format!("{state:#}\n")), (BASELINE_FILE_NAME, format!("{baseline:#}\n"))]
}

impl AuditorSkill {
    fn into_skill_record(self, directory_name: &str) -> SkillRecord {
        let parse_file =
            |(path, sha): (String, String)| (path, FileFingerprint(Digest::from_hex(&sha).unwrap_or_default(), 0));
        SkillRecord {
            path: self.install_path,
            meta: SkillMetadata::parse(&self.meta["raw"].to_string(), directory_name),
            fingerprint: Fingerprint { digest: Digest::ZERO, files: self.files.into_iter().map(parse_file).collect() },
            tree_sha256: self.tree_sha256,
            ..SkillRecord::default()
        }
    }
}

impl From<AuditorApproval> for Approval {
    fn from(
        AuditorApproval { tree_sha256, approved_at, approved_by, risk_level_at_approval }: AuditorApproval,
    ) -> Self {
        let risk_level_at_approval = risk_level_at_approval.and_then(|level| level.parse().ok()).unwrap_or_default();
        Self { digest: None, tree_sha256, approved_at, approved_by, risk_level_at_approval, commit: None }
    }
}
