//! Key rotation, archiving and pruning.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_common::text::to_code_span;
use aegis_common::time;
use aegis_log::chain::Chain;
use aegis_log::checkpoint::format_verifier_key;
use aegis_log::event::Decision;
use aegis_log::keys::PublicKey;
use aegis_log::query::VerifyRequirements;
use aegis_signer::DecisionResult;
use jiff::Timestamp;
use serde::Serialize;

use super::witness::read_witness_statuses;
use crate::alerts::outbox;
use crate::alerts::outbox::AlertSettings;
use crate::app::App;
use crate::history::verify::verify_log;
use crate::host::authorization;

#[derive(Serialize)]
pub struct KeyReport {
    pub fingerprint: String,
    pub path: PathBuf,
    pub pem: String,
    /// The key in the format that witnesses accept. `None` until the log has an origin.
    pub verifier_key: Option<String>,
    pub retired: Vec<RetiredKey>,
}

#[derive(Serialize)]
pub struct RetiredKey {
    pub fingerprint: String,
    pub last_entry: u64,
    pub path: PathBuf,
}

#[derive(Serialize)]
pub struct RotationResult {
    pub from: String,
    pub to: String,
    /// The `seq` of the handover. A compromised key has `archive` instead.
    pub entry: Option<u64>,
    pub archive: Option<ArchiveResult>,
    /// The new key to register with each witness.
    pub verifier_key: Option<String>,
}

#[derive(Serialize)]
pub struct ArchiveResult {
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    pub public_key: PathBuf,
    pub log: PathBuf,
}

#[derive(Serialize)]
pub struct PruneResult {
    /// The `seq` of the first retained entry.
    pub before: Option<u64>,
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    pub dry_run: bool,
}

pub fn build_key_report(app: &App) -> Result<KeyReport> {
    let (key, key_history) = (app.read_public_key()?, app.open_reader()?.read_key_history()?);
    let retired_keys = key_history.handovers().iter().map(|handover| RetiredKey {
        fingerprint: handover.from.fingerprint(),
        last_entry: handover.seq,
        path: app.keys.get_retired_key_path(&handover.from),
    });
    Ok(KeyReport {
        fingerprint: key.fingerprint(),
        path: app.keys.public_key.clone(),
        pem: key.to_pem(),
        verifier_key: find_verifier_key(app, &key),
        retired: retired_keys.collect(),
    })
}

fn find_verifier_key(app: &App, key: &PublicKey) -> Option<String> {
    Some(format_verifier_key(&app.read_checkpoint().ok()??.origin, key))
}

pub fn rotate_key(app: &App, is_compromised: bool) -> Result<RotationResult> {
    let authorization = authorization::require_owner("rotate the key")?;
    app.require_log()?;
    let decision = if is_compromised { Decision::Archive { is_compromised } } else { Decision::Rotate };
    let ([old_key, new_key], entry, archive) = match app.record_decision(decision, Some(authorization))? {
        DecisionResult::Rotated(handover) => ([handover.from, handover.to], Some(handover.seq), None),
        DecisionResult::Archived { directory, keys } => (keys, None, Some(build_archive_result(app, directory))),
        DecisionResult::Signed => return Err(Error::Internal("a rotation returned no keys".into())),
    };
    let (from, to) = (old_key.fingerprint(), new_key.fingerprint());
    let suffix = if is_compromised { " as compromised, and the log was archived" } else { "" };
    queue_maintenance_alert(app, &format!("the signing key {from} was replaced by {to}{suffix}"));
    let verifier_key =
        find_verifier_key(app, &new_key).filter(|_| app.load_witnesses().is_ok_and(|witnesses| !witnesses.is_empty()));
    Ok(RotationResult { from, to, entry, archive, verifier_key })
}

pub fn archive_log(app: &App) -> Result<ArchiveResult> {
    let authorization = authorization::require_owner("archive the log")?;
    app.require_log()?;
    let DecisionResult::Archived { directory, .. } =
        app.record_decision(Decision::Archive { is_compromised: false }, Some(authorization))?
    else {
        return Err(Error::Internal("an archive operation returned no directory".into()));
    };
    queue_maintenance_alert(app, &format!("the log was archived in {}", to_code_span(&directory.to_string_lossy())));
    Ok(build_archive_result(app, directory))
}

/// The operation has completed, so a failure to queue its alert is only a warning.
fn queue_maintenance_alert(app: &App, event: &str) {
    let text = format!("AEGIS: {event}. If that was not you, someone has a shell on that machine.");
    let result = AlertSettings::load(app)
        .and_then(|settings| Ok(settings.has_channel() && outbox::queue_alert(app, event, &text)?));
    if let Err(error) = result {
        (app.warn)(format!("failed to queue the alert that {event}: {error}"));
    }
}

fn build_archive_result(app: &App, directory: PathBuf) -> ArchiveResult {
    let log = directory.join(app.log_path.active_path().file_name().unwrap_or_default());
    ArchiveResult { public_key: directory.join("public.key"), log, directory }
}

/// Deletes the segments in which every entry is older than `cutoff`. Refuses if the log fails verification,
/// because it is then evidence.
pub fn prune_log(app: &App, cutoff: Timestamp, dry_run: bool) -> Result<PruneResult> {
    let authorization = authorization::require_owner("prune the log")?;
    app.require_log()?;
    app.flush()?;
    if let Some(failure) = verify_log(app, VerifyRequirements::default(), None)?.failure {
        return Err(Error::Refused(format!("nothing was pruned, because the log fails at {failure}")));
    }
    // A consistency proof for a witness requires the entries after its cosigned size.
    let statuses = read_witness_statuses(app)?;
    let cosigned_size = statuses.iter().filter_map(|status| status.cosigned).min().unwrap_or(u64::MAX);
    let (reader, cutoff) = (app.open_reader()?, time::format_timestamp(cutoff));
    let mut prune_result = PruneResult { before: None, files: Vec::new(), bytes: 0, dry_run };
    for pair in reader.files().windows(2) {
        let chain = reader.read_entry_at(pair[1].range.start)?.as_ref().and_then(Chain::from_mark);
        let Some(chain) = chain.filter(|chain| chain.latest_timestamp < cutoff && chain.size() <= cosigned_size) else {
            break;
        };
        prune_result.files.push(pair[0].path.clone());
        (prune_result.before, prune_result.bytes) = (Some(chain.next_seq), pair[0].range.end);
    }
    if let Some(before) = prune_result.before.filter(|_| !dry_run) {
        app.record_decision(
            Decision::Prune { before_seq: before, segments: prune_result.files.clone() },
            Some(authorization),
        )?;
    }
    Ok(prune_result)
}
