//! The skills bundled with this plugin. They are audited like any other, but an install or upgrade raises no alert.

use std::path::Path;

use aegis_common::digest::Digest;
use aegis_detect::MANIFEST_FILE_NAME;

use super::ledger::Ledger;
use super::root_config::read_package_version;

const PACKAGE_NAME: &str = "openclaw-aegis-signer";
const BUNDLED_SKILLS: [(&str, &str); 2] = [
    ("plugin:aegis-inspector", include_str!("../../skills/aegis-inspector/SKILL.md")),
    ("plugin:aegis-skill-review", include_str!("../../skills/aegis-skill-review/SKILL.md")),
];

/// Whether `key` is a bundled skill in a state that occurs during an upgrade: removed, identical to this release's, or
/// inside another release that the gateway has not loaded yet.
pub fn is_unmodified_bundled_skill(ledger: &Ledger, key: &str) -> bool {
    let Some((_, text)) = BUNDLED_SKILLS.iter().find(|(bundled_key, _)| *bundled_key == key) else { return false };
    let Some(skill) = ledger.skills.get(key) else { return true };
    let files = &skill.fingerprint.files;
    let is_current_release =
        files.len() == 1 && files.get(MANIFEST_FILE_NAME).is_some_and(|file| file.0 == Digest::hash(text));
    let read_release_version = || {
        read_package_version(
            aegis_common::fs::canonicalize_existing_prefix(Path::new(&skill.path)).ancestors().nth(2)?,
            PACKAGE_NAME,
        )
    };
    is_current_release || read_release_version().is_some_and(|version| version != env!("CARGO_PKG_VERSION"))
}
