//! The checkpoints that a log is verified against: its own, saved ones, and those that witnesses cosigned.

use std::path::PathBuf;

use aegis_common::error::{NotFoundAsNone, Result};
use aegis_common::text::format_count;

use crate::checkpoint::{Checkpoint, WitnessKey};
use crate::verify::{Reason, Verdict};
use crate::witness::WitnessState;
use crate::{LogPath, Position, Reader};

/// Requirements in addition to a valid chain.
#[derive(Default)]
pub struct VerifyRequirements {
    /// Files of checkpoints that the log must extend.
    pub checkpoints: Vec<PathBuf>,
    /// Witnesses that must have cosigned it.
    pub witnesses: Vec<WitnessKey>,
}

/// These are read before the log, so that no checkpoint is newer than the reader's snapshot.
pub(super) struct RequiredCheckpoints {
    /// The checkpoint beside the log.
    local_checkpoint: Option<Checkpoint>,
    /// Each witness's key, whether its cosignature is required, and its state.
    witnesses: Vec<(WitnessKey, bool, WitnessState)>,
    /// Each checkpoint with its name in messages.
    pub named_checkpoints: Vec<(String, Checkpoint)>,
    /// The largest size in the files of `VerifyRequirements::checkpoints`.
    saved_size: Option<u64>,
}

impl RequiredCheckpoints {
    pub fn read(
        path: &LogPath,
        configured_witnesses: &[WitnessKey],
        requirements: &VerifyRequirements,
    ) -> Result<Self> {
        path.ensure_no_pending_archive()?;
        let local_checkpoint = Checkpoint::read(&path.get_checkpoint_path()).ignore_not_found()?;
        let mut checkpoints: Vec<_> = local_checkpoint
            .iter()
            .map(|checkpoint| ("the checkpoint beside the log".into(), checkpoint.clone()))
            .collect();
        for path in &requirements.checkpoints {
            let name = format!("the checkpoint {}", path.display());
            checkpoints.extend(
                Checkpoint::read_saved_checkpoints(path)?.into_iter().map(|checkpoint| (name.clone(), checkpoint)),
            );
        }
        let saved_size =
            checkpoints.iter().skip(local_checkpoint.iter().len()).map(|(_, checkpoint)| checkpoint.size).max();
        let file_checkpoints: Vec<_> = checkpoints.iter().map(|(_, checkpoint)| checkpoint.clone()).collect();
        let optional_witnesses = configured_witnesses.iter().map(|key| (key.clone(), false));
        let mut witnesses = Vec::new();
        for (key, is_required) in requirements.witnesses.iter().map(|key| (key.clone(), true)).chain(optional_witnesses)
        {
            let mut state = WitnessState::read(path, &key, local_checkpoint.as_ref().map(|local| &*local.origin))?;
            let candidates = state.cosigned.iter().chain(&file_checkpoints);
            let cosigned_checkpoint = candidates.filter(|checkpoint| checkpoint.find_cosignature_time(&key).is_some());
            state.cosigned = cosigned_checkpoint.max_by_key(|checkpoint| checkpoint.size).cloned();
            let name = format!("the checkpoint cosigned by {}", key.name);
            checkpoints.extend(state.cosigned.clone().map(|checkpoint| (name, checkpoint)));
            witnesses.push((key, is_required, state));
        }
        Ok(Self { local_checkpoint, witnesses, named_checkpoints: checkpoints, saved_size })
    }

    /// The number of entries that the largest checkpoint covers.
    pub fn find_max_size(&self) -> Option<u64> {
        self.named_checkpoints.iter().map(|(_, checkpoint)| checkpoint.size).max()
    }

    /// `start`, or an earlier mark if a checkpoint ends before it.
    pub fn find_covering_start(&self, reader: &Reader, start: Position) -> Result<Position> {
        let min_size = self.named_checkpoints.iter().map(|(_, checkpoint)| checkpoint.size).min();
        Ok(min_size.map_or(Ok(start), |size| reader.find_position_by_size(size))?.min(start))
    }

    /// Adds the failures and notes that follow from the checkpoints to the `verdict` of the chain.
    pub fn finalize_verdict(&self, verdict: &mut Verdict, path: &LogPath, requires_checkpoint: bool) {
        let size = verdict.chain.size();
        // A log from another writer has no origin, and has never had a checkpoint.
        match self.find_max_size() {
            _ if self.local_checkpoint.is_none() && verdict.chain.origin.is_some() && requires_checkpoint => {
                let message = format!("{} is gone, so the tail may be cut", path.get_checkpoint_path().display());
                verdict.set_failure(Reason::CheckpointMissing, message);
            }
            _ if !verdict.ok => {}
            None => {
                verdict.add_note("tail_unchecked", "the tail was not checked: there is no checkpoint beside this log")
            }
            Some(covered_size) if covered_size < size => {
                let entry_count_text = format_count(size - covered_size, "entry is", "entries are");
                verdict.add_note("tail_uncovered", format!("the last {entry_count_text} newer than the checkpoint"));
            }
            Some(_) => {}
        }
        for (key, is_required, state) in &self.witnesses {
            apply_witness_state(verdict, key, *is_required, state);
        }
        if let Some(saved_size) = self.saved_size.filter(|_| verdict.ok) {
            let entry_count_text = format_count(saved_size, "entry is", "entries are");
            verdict.add_note("extends_saved", format!("the first {entry_count_text} as your saved checkpoint says"));
        }
    }
}

fn apply_witness_state(verdict: &mut Verdict, key: &WitnessKey, is_required: bool, state: &WitnessState) {
    let name = &key.name;
    match (&state.problem, &state.cosigned) {
        (Some(problem), _) if problem.conflict => {
            verdict.set_failure(
                Reason::Forked,
                format!("the witness {name} remembers another history: {}", problem.message),
            );
        }
        _ if !verdict.ok => {}
        (_, Some(cosigned_checkpoint)) => {
            let entry_count_text = format_count(cosigned_checkpoint.size, "entry", "entries");
            verdict.add_note("witnessed", format!("the witness {name} has cosigned the first {entry_count_text}"));
        }
        _ if is_required => verdict.set_failure(Reason::NotWitnessed, format!("there is no cosignature by {name}")),
        _ => verdict.add_note("unwitnessed", format!("the witness {name} has not cosigned this log")),
    }
}
