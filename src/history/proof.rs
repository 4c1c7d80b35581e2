//! Builds and verifies the inclusion proof of one entry.

use std::path::Path;

use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_log::checkpoint::WitnessKey;
use aegis_log::proof::Proof;
use aegis_log::verify::{Failure, Reason};
use aegis_log::witness::WitnessState;
use aegis_log::{EntryKind, field, redact};
use aegis_transcript::stored;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::app::App;

const MAX_VALUE_BYTES: u64 = 64 << 20;
const STORED_ENTRY_HINT: &str = ". If it is from a transcript, that form is signed in the call's `stored` entry: ask for a \
                           proof of that one, which `aegis log --kind stored` lists";

#[derive(Serialize)]
pub struct ProofVerdict {
    pub ok: bool,
    pub failure: Option<Failure>,
    pub index: u64,
    /// The entry count of the proof's checkpoint.
    pub size: u64,
    pub entry: Option<Box<RawValue>>,
    /// The digest fields that match the given files.
    #[serde(rename = "opened")]
    pub matched_fields: Vec<&'static str>,
}

/// What a proof must satisfy in addition to a valid signature.
pub struct ProofRequirements<'a> {
    /// JSON files with the call's expected arguments and result.
    pub args: Option<&'a Path>,
    pub result: Option<&'a Path>,
    pub witnesses: &'a [WitnessKey],
}

/// Uses a cosigned checkpoint where one covers the entry.
pub fn build_proof(app: &App, seq: u64, with_salts: bool) -> Result<Proof> {
    let mut checkpoint = app.read_checkpoint()?;
    let is_covered = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.size > seq);
    if app.is_configured_log && app.has_local_private_key() && !is_covered {
        app.require_log()?;
        checkpoint = app.flush()?;
    }
    let create_not_found_error =
        || Error::Invalid("a proof requires the log's checkpoint, which is missing; run `aegis verify`".into());
    let (mut checkpoint, key) = (checkpoint.ok_or_else(create_not_found_error)?, app.read_public_key()?);
    let mut cosigned_checkpoints = Vec::new();
    for witness in app.load_witnesses()? {
        let state = WitnessState::read(&app.log_path, &witness.key, Some(&checkpoint.origin))?;
        cosigned_checkpoints
            .extend(state.cosigned.filter(|candidate| candidate.size > seq && candidate.is_signed_by(&key)));
    }
    checkpoint = cosigned_checkpoints.iter().max_by_key(|candidate| candidate.size).cloned().unwrap_or(checkpoint);
    cosigned_checkpoints.iter().for_each(|candidate| checkpoint.add_signatures(candidate));

    let mut proof = Proof::build(&app.open_reader()?, seq, checkpoint)?;
    if let Err(failure) = proof.verify(&key) {
        return Err(Error::Refused(format!("the proof of entry {seq} is invalid ({failure}); run `aegis verify`")));
    }
    if with_salts {
        proof.include_salts(app.read_replay_key()?.as_ref())?;
    }
    Ok(proof)
}

pub fn check_proof(app: &App, path: &Path, requirements: &ProofRequirements) -> Result<ProofVerdict> {
    let proof = Proof::read(path)?;
    let (index, size) = (proof.index, proof.checkpoint.size);
    let create_failure = |failure| {
        Ok(ProofVerdict { ok: false, failure: Some(failure), index, size, entry: None, matched_fields: vec![] })
    };
    let entry = match proof.verify(&app.read_public_key()?) {
        Ok(entry) => entry,
        Err(failure) => return create_failure(failure),
    };
    if let Some(witness) =
        requirements.witnesses.iter().find(|key| proof.checkpoint.find_cosignature_time(key).is_none())
    {
        let message = format!("the proof has no cosignature by {}", witness.name);
        return create_failure(Failure::new(index, Reason::NotWitnessed, message));
    }
    let mut matched_fields = Vec::new();
    for (name, file) in [(field::ARGS_HASH, requirements.args), (field::RESULT_HASH, requirements.result)] {
        let Some(file) = file else { continue };
        let text = fs::read_text(file, MAX_VALUE_BYTES)?;
        let matches_json = |json: &str| {
            let digest = redact::hash_json(json)
                .map_err(|error| Error::Invalid(format!("{} is not one JSON value: {error}", file.display())))?;
            proof.matches_digest(&entry, name, &digest)
        };
        let signed_part = stored::extract_signed_part(&text)
            .filter(|_| name == field::RESULT_HASH && entry.kind() == Some(EntryKind::Stored));
        if !matches_json(signed_part.as_ref().unwrap_or(&text))? {
            let hint = if entry.kind() == Some(EntryKind::Tool) { STORED_ENTRY_HINT } else { "" };
            let message = format!("{} does not match the entry's {name}{hint}", file.display());
            return create_failure(Failure::new(index, Reason::Edited, message));
        }
        matched_fields.push(name);
    }
    let entry = RawValue::from_string(entry.line().into()).ok();
    Ok(ProofVerdict { ok: true, failure: None, index, size, entry, matched_fields })
}
