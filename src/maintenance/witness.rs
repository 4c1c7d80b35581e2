//! Keeps the configured witnesses up to date with the log.

use std::sync::Arc;
use std::time::Duration;

use aegis_common::error::{Error, Result, catch_panic};
use aegis_common::fs::LockFile;
use aegis_common::problem::ActiveWarnings;
use aegis_common::time;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::witness::{WitnessProblem, WitnessState};
use aegis_signer::witness::Witness;
use serde::Serialize;

use super::periodic::PeriodicTask;
use crate::app::App;

const REQUEST_INTERVAL: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// Exceeds the time that another process can hold the lock for one witness.
const LOCK_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Serialize)]
pub struct WitnessStatus {
    pub name: String,
    /// The size of the last checkpoint that it cosigned.
    pub cosigned: Option<u64>,
    pub cosigned_at: Option<String>,
    pub problem: Option<WitnessProblem>,
}

/// Each witness's last saved response. This uses no network.
pub fn read_witness_statuses(app: &App) -> Result<Vec<WitnessStatus>> {
    let origin = app.read_checkpoint().ok().flatten().map(|checkpoint| checkpoint.origin);
    let read_status = |Witness { key, .. }| {
        let WitnessState { cosigned, problem, .. } = WitnessState::read(&app.log_path, &key, origin.as_deref())?;
        let (cosigned, cosigned_at) =
            cosigned.and_then(|checkpoint| Some((checkpoint.size, checkpoint.find_cosignature_time(&key)?))).unzip();
        let cosigned_at = cosigned_at.and_then(|seconds| jiff::Timestamp::from_second(seconds.try_into().ok()?).ok());
        Ok(WitnessStatus { name: key.name, cosigned, cosigned_at: cosigned_at.map(time::format_timestamp), problem })
    };
    app.load_witnesses()?.into_iter().map(read_status).collect()
}

/// Asks each witness to cosign the current checkpoint, and passes `on_response` its name and any warning.
pub fn request_cosignatures(app: &App, mut on_response: impl FnMut(&str, Option<String>)) -> Result<Vec<WitnessState>> {
    let mut states = Vec::new();
    for witness in app.load_witnesses()? {
        // A witness that receives an older checkpoint after a newer one treats the log as truncated.
        let lock_file = LockFile::open(&app.log_path.get_witness_lock_path())?;
        let _lock = lock_file.lock(LOCK_TIMEOUT)?;
        let Some(checkpoint) = app.read_checkpoint()? else { break };
        let state = witness.request_cosignature(&app.open_reader()?, &checkpoint, &app.read_public_key()?)?;
        let name = &witness.key.name;
        on_response(
            name,
            state.problem.as_ref().map(|problem| format!("the witness {name} has not cosigned: {}", problem.message)),
        );
        states.push(state);
    }
    Ok(states)
}

/// Requests cosignatures periodically. `None` when no witness is configured.
pub fn start_witness_client(app: Arc<App>) -> Result<Option<PeriodicTask>> {
    if app.load_witnesses()?.is_empty() {
        return Ok(None);
    }
    let (mut delay, mut warnings) = (Duration::ZERO, ActiveWarnings::default());
    let run_requests = move || {
        let mut update_warning =
            |name: &str, warning| warnings.update_warning(name, warning).into_iter().for_each(&*app.warn);
        let states = catch_panic(|| request_cosignatures(&app, &mut update_warning));
        update_warning("", states.as_ref().err().map(ToString::to_string));
        let has_any_succeeded =
            states.is_ok_and(|states| states.is_empty() || states.iter().any(|state| state.problem.is_none()));
        delay = if has_any_succeeded { REQUEST_INTERVAL } else { (delay * 2).clamp(REQUEST_INTERVAL, MAX_RETRY_DELAY) };
        delay
    };
    PeriodicTask::spawn("aegis-witness", run_requests).map(Some)
}

/// A checkpoint over the whole log, with every cosignature that the witnesses return for it.
pub fn create_checkpoint(app: &App) -> Result<Checkpoint> {
    app.require_log()?;
    let mut checkpoint = app
        .flush()?
        .ok_or_else(|| Error::Refused("the log is broken, so no checkpoint is signed; run `aegis verify`".into()))?;
    for cosigned in request_cosignatures(app, |_, warning| warning.into_iter().for_each(&*app.warn))?
        .into_iter()
        .filter_map(|state| state.cosigned)
    {
        checkpoint.add_signatures(&cosigned);
    }
    Ok(checkpoint)
}
