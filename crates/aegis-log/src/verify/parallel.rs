//! Checks a long range of the log against the Merkle trees in its marks, in parallel. Only matching lines are parsed.

use std::ops::Range;
use std::thread;

use aegis_common::error::Result;

use crate::chain::Chain;
use crate::tree::{Frontier, hash_leaf};
use crate::{Entry, Position, Reader};

/// For a shorter range, a thread costs more than it saves.
const MIN_RANGE_BYTES: u64 = 256 << 10;
const MAX_THREADS: usize = 8;

/// The matching entries before the log's last mark. They are valid only if that mark verifies.
pub struct HashedRange {
    pub entries: Vec<Entry<'static>>,
    /// The chain before that mark.
    pub chain: Chain,
}

/// `None` if the range is short, or if its lines do not extend each mark's tree to the next mark's tree.
pub fn verify_range_parallel(
    reader: &Reader,
    start_position: Position,
    filter: &(impl Fn(&[u8]) -> bool + Sync),
) -> Result<Option<HashedRange>> {
    if reader.end_position() < start_position + 2 * MIN_RANGE_BYTES {
        return Ok(None);
    }
    let length = reader.find_position_by_seq(u64::MAX)?.saturating_sub(start_position);
    let thread_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) as u64;
    let range_count = (length / MIN_RANGE_BYTES).clamp(1, thread_count);
    let marks = (0..=range_count).map(|index| reader.find_first_mark(start_position + length * index / range_count));
    let Some(mut marks) = marks.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
    // Only sequential verification can check that a `prune` entry covers missing first entries.
    if marks[0].position != start_position || (start_position == 0 && marks[0].chain.size() > 0) {
        return Ok(None);
    }
    let entries_by_range = thread::scope(|scope| {
        let handles: Vec<_> = (marks.array_windows())
            .map(|[start, end]| {
                scope.spawn(|| {
                    hash_lines(reader, start.position..end.position, start.chain.tree.clone(), &end.chain.tree, filter)
                })
            })
            .collect();
        let results =
            handles.into_iter().map(|handle| handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        results.collect::<Result<Option<Vec<_>>>>()
    })?;
    let entries = entries_by_range.map(|ranges| ranges.into_iter().flatten().collect());
    Ok(entries.zip(marks.pop()).map(|(entries, last_mark)| HashedRange { entries, chain: last_mark.chain }))
}

/// The entries in `range` that match `filter`, if the lines in `range` extend `tree` to `expected_tree`.
fn hash_lines(
    reader: &Reader,
    range: Range<Position>,
    mut tree: Frontier,
    expected_tree: &Frontier,
    filter: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<Entry<'static>>>> {
    let (mut lines, mut entries) = (reader.read_lines(range.start), Vec::new());
    while let Some(line) = lines.next_line()?.filter(|line| line.position < range.end) {
        tree.push(hash_leaf(line.bytes));
        if filter(line.bytes) {
            entries.extend(Entry::parse(line.bytes).map(Entry::into_owned));
        }
    }
    Ok((tree == *expected_tree).then_some(entries))
}
