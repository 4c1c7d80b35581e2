//! Compares the log with an earlier state before a writer continues it.

use std::cmp::Ordering;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, NotFoundAsNone, Result};
use aegis_log::Reader;
use aegis_log::chain::Chain;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::damage::BreakReason;

/// `None` if `chain` extends the checkpoint on disk. Otherwise no checkpoint of `chain` may replace that one.
pub fn compare_with_checkpoint(chain: &Chain, reader: &Reader) -> Result<Option<BreakReason>> {
    let checkpoint = match Checkpoint::read(&reader.path.get_checkpoint_path()).ignore_not_found() {
        Ok(Some(checkpoint)) => checkpoint,
        Ok(None) => return Ok(Some(BreakReason::CheckpointMissing)),
        Err(Error::Invalid(_) | Error::Limit(_)) => return Ok(Some(BreakReason::CheckpointInvalid)),
        Err(error) => return Err(error),
    };
    let last_seq = (checkpoint.size + chain.next_seq).saturating_sub(chain.size() + 1);
    let is_signed = checkpoint.is_signed_by(&chain.key)
        || reader.read_key_history()?.find_key_at(last_seq).is_some_and(|key| checkpoint.is_signed_by(&key));
    if !is_signed {
        return Ok(Some(BreakReason::CheckpointInvalid));
    }
    let damage = compare_with_root(chain, reader, checkpoint.size, checkpoint.root)?;
    Ok(damage.or((checkpoint.origin != chain.origin()).then_some(BreakReason::Rewritten)))
}

/// `None` if the log's first `size` entries have `root`.
pub fn compare_with_root(chain: &Chain, reader: &Reader, size: u64, root: Digest) -> Result<Option<BreakReason>> {
    let actual_root = match size.cmp(&chain.size()) {
        Ordering::Greater => return Ok(Some(BreakReason::TailTruncated)),
        Ordering::Equal => Some(chain.tree.root()),
        Ordering::Less => {
            reader.compute_tree_at(reader.find_position_by_size(size)?, size)?.map(|(tree, _)| tree.root())
        }
    };
    Ok((actual_root != Some(root)).then_some(BreakReason::Rewritten))
}
