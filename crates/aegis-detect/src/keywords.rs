//! Finds the keywords of all phrases in one pass over a text.

use std::ops::Range;

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::{Anchored, BuildError};

/// Each DFA transition stalls on a memory load, so this many segments of a block are searched interleaved. With the
/// library's sequential search, rating typical skills takes an eighth longer.
const LANE_COUNT: usize = 6;
const BLOCK_BYTES: usize = 64 << 10;

pub struct Keywords {
    automaton: DFA,
    phrase_indices: Vec<usize>,
}

impl Keywords {
    /// `words` yields `(phrase index, keyword)` pairs. Matching is case-insensitive.
    pub fn new<'a>(words: impl Iterator<Item = (usize, &'a String)>) -> Result<Self, BuildError> {
        let (phrase_indices, words): (Vec<_>, Vec<_>) = words.unzip();
        Ok(Self {
            automaton: DFA::builder().ascii_case_insensitive(true).prefilter(false).build(words)?,
            phrase_indices,
        })
    }

    /// Yields `(start offset, phrase index)` for each match, ordered by end offset. Matches may overlap.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, usize)> + 'a {
        let blocks = (0..text.len()).step_by(BLOCK_BYTES).map(|start| start..text.len().min(start + BLOCK_BYTES));
        blocks.flat_map(|block| self.find_block_matches(text.as_bytes(), block))
    }

    fn find_block_matches(&self, text: &[u8], block: Range<usize>) -> Vec<(usize, usize)> {
        let Self { automaton, phrase_indices } = self;
        let start_state = automaton.start_state(Anchored::No).expect("the DFA supports unanchored searches");
        // Each lane overlaps the previous one by the length of the longest keyword.
        let (overlap, lane_length) = (automaton.max_pattern_len(), block.len().div_ceil(LANE_COUNT));
        let (mut states, mut match_ends) = ([start_state; LANE_COUNT], Vec::new());
        for step in 0..overlap + lane_length {
            for (lane, state) in states.iter_mut().enumerate() {
                let offset = (block.start + lane * lane_length + step).wrapping_sub(overlap);
                let Some(&byte) = text.get(offset) else { continue };
                *state = automaton.next_state(Anchored::No, *state, byte);
                if automaton.is_match(*state) && step >= overlap && offset < block.end {
                    match_ends.push((offset + 1, *state));
                }
            }
        }
        match_ends.sort_unstable();
        let matches = match_ends.into_iter().flat_map(|(end, state)| {
            let pattern_ids = (0..automaton.match_len(state)).map(move |index| automaton.match_pattern(state, index));
            pattern_ids.map(move |pattern_id| (end - automaton.pattern_len(pattern_id), phrase_indices[pattern_id]))
        });
        matches.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_a_sequential_search_across_lanes_and_blocks() {
        let words = ["ab", "b", "abcab", "c a"].map(String::from);
        let keywords = Keywords::new(words.iter().enumerate()).unwrap();
        let full_text = "abcAbc ab".repeat(BLOCK_BYTES / 4);
        for text in (0..60).chain([BLOCK_BYTES, BLOCK_BYTES + 1, full_text.len()]).map(|length| &full_text[..length]) {
            let expected_matches = keywords.automaton.try_find_overlapping_iter(text.into()).unwrap();
            assert!(keywords.find_all(text).eq(
                expected_matches.map(|expected_match| (expected_match.start(), expected_match.pattern().as_usize()))
            ));
        }
    }
}
