//! The state of soul-guardian, the NanoClaw monitor and Skill Auditor is parsed or rejected, without a panic.
#![no_main]

use std::path::Path;

use aegis::compat::guard_state::LegacyState;
use aegis::guard::import_policy::{find_legacy_root, translate_policy};
use aegis::skills::auditor_files::{AuditorFiles, format_views, read_auditor_files};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let names = ["baselines.json", "audit.jsonl", "policy.json", "state.json", "baseline.json"];
    let (directory, workspace) = (aegis_fuzz::write_input_files(&names, data), Path::new("/workspace"));
    if let Ok(Some(state)) = LegacyState::read(directory) {
        _ = (state.verify_chain(), state.read_workspace_root());
        _ = find_legacy_root(&state, workspace)
            .and_then(|root| translate_policy(&state, Some(&directory.join(names[2])), workspace, &root));
    }
    if let Ok(AuditorFiles::Ledger(ledger)) = read_auditor_files(directory) {
        _ = format_views(&ledger);
    }
});
