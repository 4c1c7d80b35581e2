//! The state that is saved beside the log for each witness.

use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_common::fs;
use serde::{Deserialize, Serialize};

use crate::LogPath;
use crate::checkpoint::{Checkpoint, WitnessKey};

const MAX_STATE_BYTES: u64 = 128 << 10;

/// Only the cosignature in it is authenticated.
#[derive(Default, Serialize, Deserialize)]
pub struct WitnessState {
    pub format: Format,
    pub origin: String,
    pub cosigned: Option<Checkpoint>,
    /// Why the last attempt failed, if it did.
    pub problem: Option<WitnessProblem>,
}

#[derive(Default, Serialize, Deserialize)]
pub enum Format {
    #[default]
    #[serde(rename = "aegis-witness/1")]
    V1,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WitnessProblem {
    pub since: String,
    pub message: String,
    /// Whether the witness has cosigned a checkpoint that this log does not extend.
    pub conflict: bool,
}

impl WitnessState {
    /// A state that was saved for a log other than `origin` is ignored.
    pub fn read(log: &LogPath, key: &WitnessKey, origin: Option<&str>) -> Result<Self> {
        let path = log.get_witness_path(&key.key.fingerprint());
        let Some(text) = fs::read_text(&path, MAX_STATE_BYTES).ignore_not_found()? else { return Ok(Self::default()) };
        let state: Self = serde_json::from_str(&text).map_err(|error| {
            Error::Invalid(format!("{}: {error}; remove it and run `aegis checkpoint`", path.display()))
        })?;
        Ok(if origin.is_none_or(|origin| origin == state.origin) { state } else { Self::default() })
    }
}
