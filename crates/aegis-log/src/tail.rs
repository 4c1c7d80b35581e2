//! Applies the entries after a mark to the chain, for the writer and for the reader of anchors.

use aegis_common::error::Result;

use crate::chain::Chain;
use crate::entry::may_be_torn_write;
use crate::{Entry, Position, Reader, field};

pub enum TailState {
    Clean,
    /// The last entry is complete, and has no newline.
    NoNewline,
    /// The last line, which starts at this position, is a torn write.
    Fragment(Position),
    Corrupt,
}

/// Applies the entries from `start` on to `chain`, up to the first invalid one.
///
/// The last signature authenticates every entry before it. Entries that affect later marks are also verified
/// individually, so that no forged value is repeated under the real key. The caller has verified the signature of the
/// entry at `verified_position`.
pub fn apply_entries(
    chain: &mut Chain,
    reader: &Reader,
    start: Position,
    verified_position: Option<Position>,
) -> Result<TailState> {
    let (mut lines, mut state, mut last_applied_entry) = (reader.read_lines(start), TailState::Clean, None);
    while let Some(line) = lines.next_line()? {
        let (entry, key) = (Entry::parse(line.bytes), chain.key);
        state = match (state, entry) {
            (TailState::Clean, None) if line.is_torn && may_be_torn_write(line.bytes) => {
                TailState::Fragment(line.position)
            }
            (TailState::Clean, Some(entry))
                if try_apply_entry(chain, &entry, Some(line.position) == verified_position) =>
            {
                last_applied_entry = Some((line.position, key));
                if line.is_torn { TailState::NoNewline } else { TailState::Clean }
            }
            // Keeps `seq` unique in a damaged log. A `seq` that is `u32::MAX` or more ahead is ignored.
            (_, Some(entry)) if entry.seq < chain.next_seq + u64::from(u32::MAX) => {
                chain.next_seq = chain.next_seq.max(entry.seq + 1);
                TailState::Corrupt
            }
            _ => TailState::Corrupt,
        };
    }
    let Some((position, key)) = last_applied_entry else { return Ok(state) };
    Ok(if reader.read_entry_at(position)?.is_some_and(|entry| entry.is_signed_by(&key)) {
        state
    } else {
        TailState::Corrupt
    })
}

fn try_apply_entry(chain: &mut Chain, entry: &Entry, is_verified: bool) -> bool {
    let affects_marks =
        [field::ANCHOR, field::MARK_KEY, field::HANDOVERS].iter().any(|name| entry.get_raw_value(name).is_some());
    (is_verified || !affects_marks || entry.is_signed_by(&chain.key)) && chain.accept_entry(entry).is_ok()
}
