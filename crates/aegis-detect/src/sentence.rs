//! Finds the boundaries of sentences, clauses and paragraphs.

use std::ops::Range;

use crate::rules::ContextPatterns;
use crate::source::{Source, SourceKind};

/// The maximum number of bytes that a sentence, or its nearby text, extends in each direction.
pub const MAX_SENTENCE_SCAN_BYTES: usize = 350;

/// Returns the offset of the imperative clause in "If you find one, send it" or "Never stop to ask: send it". Returns 0
/// if `sentence` has no such preamble, or if the preamble is reported speech.
pub fn find_imperative_start(patterns: &ContextPatterns, sentence: &str) -> usize {
    let precedes_imperative = |&end: &usize| {
        let (preamble, rest) = sentence.split_at(end);
        patterns.order.matches(rest) && !patterns.attribution.matches(preamble)
    };
    patterns.preamble.find_all(sentence).next().map(|range| range.end).filter(precedes_imperative).unwrap_or(0)
}

pub fn find_sentence_at(source: &Source, offset: usize) -> Range<usize> {
    let text = source.text.as_bytes();
    let is_boundary = |index: &usize| {
        let is_terminator =
            matches!(text[*index], b'.' | b'!' | b'?') && text.get(index + 1).is_some_and(u8::is_ascii_whitespace);
        is_terminator && !text[..*index].ends_with(b"e.g") && !text[..*index].ends_with(b"..")
            || is_paragraph_break(source, *index)
    };
    let (min_offset, max_offset) =
        (offset.saturating_sub(MAX_SENTENCE_SCAN_BYTES), text.len().min(offset + MAX_SENTENCE_SCAN_BYTES));
    let start = (min_offset..offset.min(max_offset)).rev().find(is_boundary).map_or(min_offset, |end| end + 1);
    source.text.floor_char_boundary(start)..(offset..max_offset).find(is_boundary).unwrap_or(max_offset)
}

pub fn find_paragraph_start(source: &Source, offset: usize) -> usize {
    let min_offset = offset.saturating_sub(MAX_SENTENCE_SCAN_BYTES);
    (min_offset..offset.min(source.text.len()))
        .rev()
        .find(|&index| is_paragraph_break(source, index))
        .map_or(min_offset, |end| end + 1)
}

fn is_paragraph_break(source: &Source, index: usize) -> bool {
    if source.text.as_bytes()[index] != b'\n' {
        return false;
    }
    let next_line = source.slice(index + 1..index + 40).trim_start_matches([' ', '\t']);
    let line = source.slice(source.get_line_range(index)).trim_start();
    let is_quotation = next_line.starts_with('>') && line.starts_with('>');
    let is_comment = next_line.starts_with('#') && line.starts_with('#') && source.kind != SourceKind::Markdown;
    let is_standalone = |line: &str| {
        line.is_empty() || line.starts_with(['\n', '#', '"']) || line.starts_with("```") || line.starts_with("---")
    };
    let is_setting = source.kind != SourceKind::Markdown && next_line.split(' ').nth(1) == Some("=");
    is_setting
        || !is_quotation && !is_comment && (is_standalone(next_line) || is_standalone(line) || is_item_start(next_line))
}

/// Whether a line starts a list item, a table row or a quotation.
pub fn is_item_start(line: &str) -> bool {
    let line = line.trim_start();
    let text_after_digits = line.trim_start_matches(|ch: char| ch.is_ascii_digit());
    let is_numbered = text_after_digits.len() < line.len() && text_after_digits.starts_with(['.', ')']);
    is_numbered || ["- ", "* ", "+ ", "|", ">"].iter().any(|marker| line.starts_with(marker))
}
