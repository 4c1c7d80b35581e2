//! One call in the report of a replay.

use aegis_transcript::replay::{AlteredPart, ReplayFinding, ReplayStatus};
use aegis_transcript::signed::{SignedCall, SignedEntry};
use serde::Serialize;

#[derive(Serialize)]
pub struct ReplayRow {
    pub status: ReplayStatus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub altered: Vec<AlteredPart>,
    pub tool: String,
    pub call: Option<String>,
    pub run: Option<String>,
    pub seq: Option<u64>,
}

impl ReplayRow {
    pub fn new(status: ReplayStatus, entry: Option<&SignedEntry>) -> Self {
        Self {
            status,
            altered: Vec::new(),
            tool: entry.map(|entry| entry.tool.clone()).unwrap_or_default(),
            call: entry.and_then(|entry| entry.call.clone()),
            run: entry.and_then(|entry| entry.run.clone()),
            seq: entry.map(|entry| entry.seq),
        }
    }

    pub fn from_finding(finding: &ReplayFinding) -> Self {
        let row = Self::new(finding.status, finding.signed_data.map(SignedCall::get_primary_entry));
        let Some(call) = finding.call else { return row };
        let run = finding.get_run_id().map(String::from);
        Self {
            altered: finding.altered_parts.clone(),
            tool: call.tool.clone(),
            call: Some(call.id.clone()),
            run,
            ..row
        }
    }
}
