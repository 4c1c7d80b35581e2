//! A C2SP `tlog-witness` client. A witness cosigns a checkpoint only if it extends the last one that it cosigned.

use aegis_common::error::{Error, Result};
use aegis_common::{fs, http, time};
use aegis_log::checkpoint::{Checkpoint, WitnessKey, format_verifier_key};
use aegis_log::keys::PublicKey;
use aegis_log::tree::prove_consistency;
use aegis_log::witness::{WitnessProblem, WitnessState};
use aegis_log::{LogPath, Reader};
use base64::prelude::*;
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    pub url: String,
    pub key: WitnessKey,
}

impl Witness {
    /// Requests a cosignature on `checkpoint`, unless there is one, and saves the result.
    pub fn request_cosignature(
        &self,
        reader: &Reader,
        checkpoint: &Checkpoint,
        key: &PublicKey,
    ) -> Result<WitnessState> {
        let mut state = WitnessState::read(&reader.path, &self.key, Some(&checkpoint.origin))?;
        state.origin.clone_from(&checkpoint.origin);
        let last_cosigned_checkpoint = state
            .cosigned
            .as_ref()
            .filter(|last_cosigned_checkpoint| last_cosigned_checkpoint.find_cosignature_time(&self.key).is_some());
        if last_cosigned_checkpoint
            .is_some_and(|last_cosigned_checkpoint| last_cosigned_checkpoint.root == checkpoint.root)
            && state.problem.is_none()
        {
            return Ok(state);
        }
        let (message, conflict) = match self.submit_checkpoint(
            reader,
            checkpoint,
            key,
            last_cosigned_checkpoint.map_or(0, |last_cosigned_checkpoint| last_cosigned_checkpoint.size),
        ) {
            Ok(Ok(cosigned_checkpoint)) => {
                return self.save_state(
                    &reader.path,
                    WitnessState { cosigned: Some(cosigned_checkpoint), problem: None, ..state },
                );
            }
            Ok(Err(conflict)) => (conflict, true),
            Err(error) => (error.to_string(), false),
        };
        // A recorded conflict is not replaced by a later network error.
        if state.problem.as_ref().is_some_and(|previous_problem| {
            previous_problem.message == message || (previous_problem.conflict && !conflict)
        }) {
            return Ok(state);
        }
        let since = state
            .problem
            .map_or_else(|| time::format_timestamp(Timestamp::now()), |previous_problem| previous_problem.since);
        state.problem = Some(WitnessProblem { since, message, conflict });
        self.save_state(&reader.path, state)
    }

    fn save_state(&self, log: &LogPath, state: WitnessState) -> Result<WitnessState> {
        let text = serde_json::to_string_pretty(&state).map_err(|error| Error::Internal(error.to_string()))?;
        fs::write_file_atomic(&log.get_witness_path(&self.key.key.fingerprint()), text.as_bytes())?;
        Ok(state)
    }

    /// The inner error describes how the witness's last checkpoint conflicts with the log.
    fn submit_checkpoint(
        &self,
        reader: &Reader,
        checkpoint: &Checkpoint,
        key: &PublicKey,
        last_size: u64,
    ) -> Result<Result<Checkpoint, String>> {
        let mut old_size = last_size.min(checkpoint.size);
        let mut response = self.post_checkpoint(reader, checkpoint, old_size)?;
        if response.status == 409
            && let Ok(size) = response.to_text().trim().parse()
        {
            old_size = size;
            if old_size > checkpoint.size {
                return Ok(Err(format!("it has cosigned {size} entries, and the log has only {}", checkpoint.size)));
            }
            response = self.post_checkpoint(reader, checkpoint, old_size)?;
        }
        let cosigned_checkpoint = Checkpoint::parse(&format!("{checkpoint}{}", response.to_text())).ok();
        let message = match response.status {
            200 => match cosigned_checkpoint
                .filter(|cosigned_checkpoint| cosigned_checkpoint.find_cosignature_time(&self.key).is_some())
            {
                Some(cosigned_checkpoint) => return Ok(Ok(cosigned_checkpoint)),
                None => "its response is not signed by the pinned key; check the key in the settings".into(),
            },
            409 | 422 => return Ok(Err(format!("the first {old_size} entries are not those that it cosigned"))),
            403 | 404 => {
                format!("it does not know this log; give it the key {}", format_verifier_key(&checkpoint.origin, key))
            }
            status => format!("it answered with HTTP status {status}"),
        };
        Err(Error::Remote(message))
    }

    fn post_checkpoint(&self, reader: &Reader, checkpoint: &Checkpoint, old_size: u64) -> Result<http::Response> {
        let proof = prove_consistency(old_size, checkpoint.size, |index| reader.read_leaf(index))?;
        let proof: String = proof.iter().map(|hash| BASE64_STANDARD.encode(hash.0) + "\n").collect();
        let url = format!("{}/add-checkpoint", self.url.trim_end_matches('/').trim_end_matches("/add-checkpoint"));
        http::Client::default().post(&url, &[], format!("old {old_size}\n{proof}\n{checkpoint}").as_bytes())
    }
}
