//! Matches the rule file's phrases: sentences that instruct the agent or its user to do harm.

use std::ops::Range;

use crate::context::MatchKind;
use crate::pattern::Pattern;
use crate::rules::{ContextPatterns, Phrase, Rule};
use crate::scan::Scan;
use crate::sentence::{MAX_SENTENCE_SCAN_BYTES, find_imperative_start, find_sentence_at};
use crate::source::{Location, Source, SourceKind};

pub fn scan_phrases(scan: &mut Scan, source_id: usize) {
    let (source, rules) = (&scan.sources[source_id], scan.rules);
    let mut scan_end_offsets = vec![0; rules.data.phrase.len()];
    for (keyword_offset, phrase_index) in rules.keywords.find_all(&source.text) {
        let phrase = &rules.data.phrase[phrase_index];
        if keyword_offset < scan_end_offsets[phrase_index] || !is_applicable(phrase, source.kind) {
            continue;
        }
        let sentence = find_sentence_at(source, keyword_offset);
        scan_end_offsets[phrase_index] = sentence.end.min(keyword_offset + MAX_SENTENCE_SCAN_BYTES / 2);
        for offset in find_matches(phrase, source, sentence, &rules.data.cues) {
            scan.report_finding(Location { source_id, offset }, MatchKind::Phrase, phrase.rule, "");
        }
    }
}

fn is_applicable(phrase: &Phrase, kind: SourceKind) -> bool {
    match kind {
        SourceKind::Code(_) => phrase.in_code,
        // The patterns of other rules allow gaps, so they would match across unrelated strings.
        SourceKind::Strings => phrase.in_code && matches!(phrase.rule, Rule::InstructionOverride | Rule::Concealment),
        _ => true,
    }
}

fn find_matches(
    phrase: &Phrase,
    source: &Source,
    sentence: Range<usize>,
    context_patterns: &ContextPatterns,
) -> Vec<usize> {
    let raw_text = source.slice(sentence.clone());
    let lowercase_text = raw_text.to_ascii_lowercase();
    if !phrase.required_words.0.is_empty() && !phrase.required_words.0.iter().any(|word| lowercase_text.contains(word))
    {
        return Vec::new();
    }
    let plain_text: String = iter_plain_chars(raw_text).map(|(_, ch)| ch).collect();
    let mut patterns = std::iter::once(&phrase.pattern).chain(&phrase.required_patterns);
    let is_excluded = || {
        Pattern::is_optional_match(&phrase.unless, &plain_text[find_imperative_start(context_patterns, &plain_text)..])
    };
    if !patterns.all(|pattern| pattern.matches(&plain_text)) || is_excluded() {
        return Vec::new();
    }
    let nearby_text: String = iter_plain_chars(
        source.slice(sentence.start.saturating_sub(MAX_SENTENCE_SCAN_BYTES)..sentence.end + MAX_SENTENCE_SCAN_BYTES),
    )
    .map(|(_, ch)| ch)
    .collect();
    if !phrase.nearby_patterns.iter().all(|pattern| pattern.matches(&nearby_text)) {
        return Vec::new();
    }
    let offsets: Vec<_> =
        iter_plain_chars(raw_text).flat_map(|(offset, ch)| std::iter::repeat_n(offset, ch.len_utf8())).collect();
    phrase.pattern.find_all(&plain_text).filter_map(|range| Some(sentence.start + offsets.get(range.start)?)).collect()
}

/// Yields each character and its offset, without `*` and backticks, and with whitespace collapsed to one space.
fn iter_plain_chars(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut follows_space = true;
    text.char_indices().filter(|(_, ch)| !matches!(ch, '*' | '`')).filter_map(move |(offset, ch)| {
        let is_repeated_space = std::mem::replace(&mut follows_space, ch.is_whitespace()) && ch.is_whitespace();
        (!is_repeated_space).then_some((offset, if ch.is_whitespace() { ' ' } else { ch }))
    })
}
