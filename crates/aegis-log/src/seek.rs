//! Finds positions in the log by binary search over its marks. The marks' fields are not verified here.

use std::ops::Range;

use aegis_common::digest::Digest;
use aegis_common::error::{Error, Result};
use aegis_common::time;
use jiff::Timestamp;

use crate::chain::{Chain, parse_key_history};
use crate::entry::Entry;
use crate::field;
use crate::handover::KeyHistory;
use crate::keys::PublicKey;
use crate::reader::{Position, Reader};
use crate::tree::{Frontier, hash_leaf};

/// Quotes inside a value are escaped, so this can only be a field's name.
const MARK_NEEDLE: &str = r#""mark_key":""#;

pub struct Mark {
    pub position: Position,
    /// The chain before the mark.
    pub chain: Chain,
}

impl Reader {
    pub fn find_first_mark(&self, mut start: Position) -> Result<Option<Mark>> {
        while let Some((position, entry)) = self.find_entry_containing(start, MARK_NEEDLE)? {
            start = position + entry.line().len() as u64;
            if let Some(chain) = Chain::from_mark(&entry).filter(|_| entry.has_valid_hash()) {
                return Ok(Some(Mark { position, chain }));
            }
        }
        Ok(None)
    }

    /// The last mark in `search_range` that is signed by its `mark_key`, which must be `key` if that is given.
    pub fn find_last_mark(&self, mut search_range: Range<Position>, key: Option<PublicKey>) -> Result<Option<Mark>> {
        let needle = format!("{MARK_NEEDLE}{}", key.map(String::from).unwrap_or_default());
        while let Some(match_position) = self.rfind(search_range.clone(), needle.as_bytes())? {
            let position = self.find_line_start(match_position)?;
            if let Some(entry) = self.read_entry_at(position)?
                && let Some(chain) = Chain::from_mark(&entry)
                && entry.has_valid_hash()
                && entry.is_signed_by(&chain.key)
            {
                return Ok(Some(Mark { position, chain }));
            }
            search_range.end = position;
        }
        Ok(None)
    }

    pub fn read_entry_at(&self, position: Position) -> Result<Option<Entry<'static>>> {
        Ok(self.read_lines(position).next_line()?.and_then(|line| Entry::parse(line.bytes)).map(Entry::into_owned))
    }

    /// The index of the first entry that has not been pruned.
    pub fn read_first_index(&self) -> Result<u64> {
        Ok(self.read_entry_at(0)?.as_ref().and_then(Chain::from_mark).map_or(0, |chain| chain.size()))
    }

    /// The last mark whose state satisfies `predicate`, which must be true for exactly a prefix of the marks.
    fn search_marks(&self, predicate: impl Fn(&Chain) -> bool) -> Result<Option<Mark>> {
        let (mut last_match, mut range) = (None, 0..self.end_position());
        while !range.is_empty() {
            let midpoint = range.start.midpoint(range.end);
            match self.find_first_mark(midpoint)? {
                Some(mark) if predicate(&mark.chain) => range.start = last_match.insert(mark).position + 1,
                _ => range.end = midpoint,
            }
        }
        Ok(last_match)
    }

    /// A mark, or the log's start, before which no entry is dated `since` or later, even if the clock went back.
    pub fn find_position_by_time(&self, since: Timestamp) -> Result<Position> {
        let since = time::format_timestamp(since);
        Ok(self.search_marks(|chain| chain.latest_timestamp < since)?.map_or(0, |mark| mark.position))
    }

    /// The last mark, or the log's start, at or before the entry numbered `seq`.
    pub fn find_position_by_seq(&self, seq: u64) -> Result<Position> {
        Ok(self.search_marks(|chain| chain.next_seq <= seq)?.map_or(0, |mark| mark.position))
    }

    /// The last mark, or the log's start, with at most `size` entries before it.
    pub fn find_position_by_size(&self, size: u64) -> Result<Position> {
        Ok(self.search_marks(|chain| chain.size() <= size)?.map_or(0, |mark| mark.position))
    }

    /// The index of the entry numbered `seq`, and that entry.
    pub fn find_entry(&self, seq: u64) -> Result<Option<(u64, Entry<'static>)>> {
        let result = self.scan_entries_until(self.find_position_by_seq(seq)?, |_, entry| entry.seq >= seq)?;
        Ok(result.and_then(|(tree, entry)| Some((tree.size(), entry.filter(|entry| entry.seq == seq)?))))
    }

    /// The tree of the first `size` entries, and the hash of the next leaf. `None` if those entries are missing.
    /// Reading begins at `start`, which is a mark or the log's start.
    pub fn compute_tree_at(&self, start: Position, size: u64) -> Result<Option<(Frontier, Option<Digest>)>> {
        let result =
            self.scan_entries_until(start, |tree, _| tree.size() >= size)?.filter(|(tree, _)| tree.size() == size);
        Ok(result.map(|(tree, entry)| (tree, entry.map(|entry| hash_leaf(entry.line().as_bytes())))))
    }

    /// The `LeafSource` for `tree::prove_inclusion` and `tree::prove_consistency`.
    pub fn read_leaf(&self, index: u64) -> Result<(Frontier, Digest)> {
        match self.compute_tree_at(self.find_position_by_size(index)?, index)? {
            Some((tree, Some(leaf))) => Ok((tree, leaf)),
            _ => Err(Error::Invalid(format!("entry {index} was pruned, or the log is damaged; run `aegis verify`"))),
        }
    }

    /// The first entry from `start` on that satisfies `predicate`, if any, and the tree before it.
    fn scan_entries_until(
        &self,
        start: Position,
        predicate: impl Fn(&Frontier, &Entry) -> bool,
    ) -> Result<Option<(Frontier, Option<Entry<'static>>)>> {
        let mark_state = self.read_entry_at(start)?.as_ref().and_then(Chain::from_mark);
        let (mut tree, mut lines) = (mark_state.map(|chain| chain.tree).unwrap_or_default(), self.read_lines(start));
        while let Some(line) = lines.next_line()? {
            match Entry::parse(line.bytes) {
                Some(entry) if predicate(&tree, &entry) => return Ok(Some((tree, Some(entry.into_owned())))),
                Some(entry) => tree.push(hash_leaf(entry.line().as_bytes())),
                None if line.is_torn => {}
                None => return Ok(None),
            }
        }
        Ok(Some((tree, None)))
    }

    /// The handovers in the newest entry that lists them. Each is verified by its own two signatures.
    pub fn read_key_history(&self) -> Result<KeyHistory> {
        let Some(mark) = self.find_last_mark(0..self.end_position(), None)? else { return Ok(KeyHistory::default()) };
        let (handovers_seq, needle) = (mark.chain.handovers_seq, format!(r#""{}":""#, field::HANDOVERS));
        let mut start = handovers_seq.map_or(Ok(mark.position), |seq| self.find_position_by_seq(seq))?;
        let mut handover_entry = None;
        while let Some((position, entry)) = self.find_entry_containing(start, &needle)? {
            start = position + entry.line().len() as u64;
            if handovers_seq == Some(entry.seq) {
                start = start.max(mark.position);
            }
            handover_entry = Some(entry);
        }
        Ok(handover_entry.as_ref().and_then(parse_key_history).unwrap_or_default())
    }
}
