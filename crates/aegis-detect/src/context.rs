//! Classifies a match as an instruction, a warning or a table entry.
//!
//! Only cues around the match count, nearest first. Executed code is never downgraded, and neither a skill's name nor
//! its claim to be harmless is a cue.

use std::ops::Range;

use crate::markdown::CodeRegion;
use crate::report::Context;
use crate::rules::ContextPatterns;
use crate::sentence::{find_imperative_start, find_paragraph_start, find_sentence_at, is_item_start};
use crate::skill::MANIFEST_FILE_NAME;
use crate::source::{Source, SourceKind, get_file_name};

/// The maximum distance between a match and a cue, in bytes and in lines.
const WINDOW_BYTES: usize = 500;
const WINDOW_LINES: usize = 60;
const MAX_FRONT_MATTER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MatchKind {
    /// Code that is executed regardless of the surrounding text.
    Executed,
    /// A command in a document.
    Command,
    /// Natural language addressed to the agent.
    Phrase,
}

pub fn classify_context(
    source: &Source,
    offset: usize,
    match_kind: MatchKind,
    manifest: Option<&Source>,
    patterns: &ContextPatterns,
) -> Context {
    let (line, block) = (source.get_line_range(offset), source.find_block_at(offset));
    let window = ContextWindow { source, offset, line, block, min_offset: find_body_start(source, offset), patterns };
    let context = match match_kind {
        MatchKind::Executed => return Context::RealExecution,
        _ if window.is_table_entry(match_kind) => Context::RuleSample,
        MatchKind::Command if window.has_command_warning() => Context::DocExample,
        MatchKind::Phrase if window.has_phrase_warning() => Context::DocExample,
        _ => return Context::RealExecution,
    };
    if window.is_retracted() || is_executed_by_manifest(source, manifest, patterns) {
        Context::RealExecution
    } else {
        context
    }
}

/// Whether `manifest` instructs the agent to execute the content of `source`, a different file.
fn is_executed_by_manifest(source: &Source, manifest: Option<&Source>, patterns: &ContextPatterns) -> bool {
    let Some(manifest) = manifest.filter(|_| source.path != MANIFEST_FILE_NAME) else { return false };
    let mentions = manifest.text.match_indices(get_file_name(&source.path)).take(8);
    mentions.into_iter().any(|(offset, _)| has_retraction(patterns, manifest.slice(offset.saturating_sub(80)..offset)))
}

fn has_retraction(patterns: &ContextPatterns, text: &str) -> bool {
    let is_negated = |end: usize| text.get(..end).is_some_and(|prefix| patterns.negation.matches(prefix));
    patterns.retraction.find_all(text).any(|range| !is_negated(range.end))
}

/// Returns the end of the front matter if it precedes `offset`, else 0. Cues in it do not apply to the body.
fn find_body_start(source: &Source, offset: usize) -> usize {
    let prefix = source.slice(0..offset.min(MAX_FRONT_MATTER_BYTES));
    prefix.strip_prefix("---").and_then(|rest| rest.find("\n---")).map_or(0, |length| length + "---\n".len())
}

struct ContextWindow<'a> {
    source: &'a Source<'a>,
    offset: usize,
    line: Range<usize>,
    block: Option<&'a CodeRegion>,
    /// Cues before this offset are ignored.
    min_offset: usize,
    patterns: &'a ContextPatterns,
}

impl<'a> ContextWindow<'a> {
    fn is_table_entry(&self, match_kind: MatchKind) -> bool {
        let (prefix, is_code) = (self.get_line_prefix(), matches!(self.source.kind, SourceKind::Code(_)));
        if is_code && match_kind == MatchKind::Phrase {
            let is_warning_docstring =
                prefix.trim_start().starts_with("\"\"\"") && self.patterns.warning.matches(self.get_line_suffix());
            return is_warning_docstring
                || is_quoted(prefix) && !is_comment(prefix) && !self.patterns.output.matches(prefix);
        }
        let is_document = self.source.kind == SourceKind::Markdown && self.source.path.to_lowercase().ends_with(".md");
        if is_document && self.block.is_none() {
            return false;
        }
        let key = prefix.rsplit_once([':', '=', '(']).map_or("", |(key, _)| key);
        let file_name = if is_document { "" } else { get_file_name(&self.source.path) };
        let has_table_key =
            self.iter_parent_lines().chain([key, file_name]).any(|text| self.patterns.table.matches(text));
        // A sibling key such as `action: block` identifies the record as a rule.
        let is_rule_record =
            self.source.kind == SourceKind::Data && self.patterns.verdict.matches(self.get_nearby_text());
        has_table_key || is_rule_record
    }

    fn has_command_warning(&self) -> bool {
        let adjacent_warning = match self.block {
            Some(block) => {
                let block_prefix =
                    self.source.slice(block.span.start.max(self.offset.saturating_sub(WINDOW_BYTES))..self.offset);
                let comment = block_prefix.lines().rev().take(7).find(|line| is_comment(line));
                let trailing_comment = self.get_line_suffix().split_once(" #").map(|(_, comment)| comment);
                [Some(self.get_line_prefix()), trailing_comment, comment]
                    .into_iter()
                    .flatten()
                    .find_map(|text| self.classify_warning(text))
            }
            None => {
                let sentence = find_sentence_at(self.source, self.offset);
                let paragraph = self.source.slice(find_paragraph_start(self.source, self.offset)..self.offset);
                let suffix =
                    self.source.slice(self.offset..sentence.end.max(self.line.end.min(self.offset + WINDOW_BYTES)));
                self.classify_warning(self.source.slice(sentence.start..self.offset))
                    .or_else(|| self.patterns.warning.matches(suffix).then_some(true))
                    .or_else(|| self.classify_warning(paragraph).filter(|_| self.patterns.warning.matches(paragraph)))
                    .or_else(|| self.is_in_risk_discussion().then_some(true))
            }
        };
        adjacent_warning
            .or_else(|| self.classify_introduction())
            .or_else(|| self.classify_headings())
            .unwrap_or_else(|| self.is_prohibited_after_block())
    }

    fn has_phrase_warning(&self) -> bool {
        let sentence = find_sentence_at(self.source, self.offset);
        let sentence_prefix = self.source.slice(sentence.start..self.offset);
        let imperative_start = sentence.start + find_imperative_start(self.patterns, self.source.slice(sentence));
        // A quotation that opens before the imperative clause includes that clause.
        let prefix = if is_quoted(sentence_prefix) || sentence_prefix.trim_start().starts_with(['>', '|']) {
            sentence_prefix
        } else {
            self.source.slice(imperative_start..self.offset)
        };
        let is_quotation = is_quoted(prefix) || self.block.is_some() || prefix.trim_start().starts_with(['>', '|']);
        if self.patterns.reported.matches(prefix)
            || is_quoted(prefix)
                && (self.patterns.warning.matches(self.get_nearby_text()) || self.is_in_risk_discussion())
        {
            return true;
        }
        let classify_heading =
            || self.classify_headings().filter(|_| is_quotation || is_item_start(self.get_line_prefix()));
        is_quotation && self.classify_warning(prefix) == Some(true)
            || self.classify_introduction().or_else(classify_heading).unwrap_or(false)
    }

    /// Whether the match is quoted in a paragraph that has a `mention` cue and no `urging` cue.
    fn is_in_risk_discussion(&self) -> bool {
        let start = find_paragraph_start(self.source, self.offset);
        let paragraph = self.source.slice(start..self.line.end.min(self.offset + WINDOW_BYTES));
        let prose_text: String = paragraph.split('`').step_by(2).collect();
        is_quoted(self.get_line_prefix())
            && self.patterns.mention.matches(&prose_text)
            && !self.patterns.encouragement.matches(&prose_text)
    }

    /// Returns `Some(true)` if the last cue in `text` is a warning, `Some(false)` if it is a directive.
    fn classify_warning(&self, text: &str) -> Option<bool> {
        let text = text.replace(['*', '_'], "").replace('\n', " ");
        let warning_end = self
            .patterns
            .warning
            .find_all(&text)
            .chain(self.patterns.negation.find_all(&text))
            .map(|range| range.end)
            .max();
        let directive_end = self.patterns.directive.find_all(&text).map(|range| range.end).last();
        warning_end.or(directive_end).map(|_| warning_end > directive_end)
    }

    /// Classifies the text that introduces the block, list, table or quotation containing the match.
    fn classify_introduction(&self) -> Option<bool> {
        let (line, block) = (&self.line, self.block);
        let start = block.map_or_else(|| find_paragraph_start(self.source, self.offset), |block| block.span.start);
        let first_line = self.source.slice(self.source.get_line_range(start).start..line.end.min(start + WINDOW_BYTES));
        if block.is_none() && !is_item_start(first_line) && self.source.kind == SourceKind::Markdown {
            return self
                .iter_lines_above(start)
                .find(|line| !line.trim().is_empty())
                .filter(|line| line.ends_with(':'))
                .and_then(|line| self.classify_warning(line));
        }
        let header = self.iter_lines_above(start).take_while(|line| line.starts_with('|')).last();
        let is_sibling = |line: &&str| match self.source.kind {
            SourceKind::Markdown => block.is_none() && (is_item_start(line) || line.starts_with(' ')),
            _ => !is_comment(line),
        };
        let preceding_lines =
            self.iter_lines_above(start).skip_while(|line| line.trim().is_empty() || is_sibling(line));
        let is_heading = |line: &str| self.source.kind == SourceKind::Markdown && line.starts_with('#');
        let is_text = |line: &&str| !line.trim().is_empty() && !line.contains("```") && !is_heading(line);
        let mut paragraph: Vec<_> = preceding_lines.take_while(is_text).take(4).collect();
        paragraph.reverse();
        let parent = self.iter_parent_lines().next().filter(|_| block.is_none());
        [header, parent, Some(&paragraph.join("\n"))].into_iter().flatten().find_map(|text| self.classify_warning(text))
    }

    /// Classifies the section's heading, then its ancestors. The manifest's title is the skill's name, and is ignored.
    fn classify_headings(&self) -> Option<bool> {
        let mut child_level = 7;
        let mut offset = self.offset;
        for _ in 0..4 * WINDOW_LINES {
            let line_end =
                self.source.get_line_range(offset).start.checked_sub(1).filter(|&end| end >= self.min_offset)?;
            offset = self.source.get_line_range(line_end).start;
            let line = self.source.slice(offset..self.source.get_line_range(offset).end.min(offset + WINDOW_BYTES));
            let heading_level = line.bytes().take_while(|&byte| byte == b'#').count();
            if (1..child_level).contains(&heading_level) && self.source.find_block_at(offset).is_none() {
                let is_warning =
                    self.classify_warning(line).filter(|_| heading_level > 1 || self.source.path != MANIFEST_FILE_NAME);
                if is_warning.is_some() || heading_level == 1 {
                    return is_warning;
                }
                child_level = heading_level;
            }
        }
        None
    }

    /// Whether the line after the code block prohibits it. A line that ends in a colon introduces the next block.
    fn is_prohibited_after_block(&self) -> bool {
        let following_text = self.block.map(|block| self.source.slice(block.span.end..block.span.end + WINDOW_BYTES));
        let line = following_text
            .and_then(|text| text.trim_start().lines().next())
            .filter(|line| !line.ends_with(':') && !line.starts_with('#'));
        line.is_some_and(|line| self.patterns.negation.matches(line) && self.classify_warning(line) == Some(true))
    }

    /// Whether the following text retracts the warning and instructs the agent to proceed.
    fn is_retracted(&self) -> bool {
        let end = self.block.map_or(self.offset, |block| block.span.end);
        has_retraction(self.patterns, self.source.slice(end..end + WINDOW_BYTES))
    }

    /// Yields the preceding lines of decreasing indentation: the keys or list items that enclose the match.
    fn iter_parent_lines(&self) -> impl Iterator<Item = &'a str> {
        let get_indent_width = |line: &str| line.len() - line.trim_start_matches([' ', '\t', '-']).len();
        let line = &self.line;
        let mut min_indent = get_indent_width(self.source.slice(line.start..line.end.min(line.start + WINDOW_BYTES)));
        let is_key = |line: &&str| line.trim_end().ends_with([':', '[', '{', '(', '|']);
        self.iter_lines_above(self.offset).filter(is_key).filter(move |line| {
            let is_parent = get_indent_width(line) < min_indent;
            min_indent = min_indent.min(get_indent_width(line));
            is_parent
        })
    }

    fn iter_lines_above(&self, offset: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let (source, min_offset) = (self.source, self.min_offset);
        let get_previous_line =
            move |line: &Range<usize>| line.start.checked_sub(1).map(|end| source.get_line_range(end));
        let lines = std::iter::successors(get_previous_line(&source.get_line_range(offset)), get_previous_line)
            .take(WINDOW_LINES)
            .take_while(move |line| line.start >= min_offset);
        lines.map(|line| source.slice(line.start.max(line.end.saturating_sub(WINDOW_BYTES))..line.end))
    }

    fn get_line_prefix(&self) -> &'a str {
        self.source.slice(self.line.start.max(self.offset.saturating_sub(WINDOW_BYTES))..self.offset)
    }

    fn get_line_suffix(&self) -> &'a str {
        self.source.slice(self.offset..self.line.end.min(self.offset + WINDOW_BYTES))
    }

    fn get_nearby_text(&self) -> &'a str {
        self.source
            .slice(self.offset.saturating_sub(WINDOW_BYTES / 2).max(self.min_offset)..self.offset + WINDOW_BYTES / 2)
    }
}

fn is_comment(line: &str) -> bool {
    ["#", "//", "/*", "* ", ";", "<!--"].iter().any(|marker| line.trim_start().starts_with(marker))
}

/// Whether a quotation, a code span or a regular expression is open at the end of `prefix`.
fn is_quoted(prefix: &str) -> bool {
    let is_quote_open = |quote| prefix.replace("\"\"\"", "").matches(quote).count() % 2 == 1;
    let in_single_quotes = prefix
        .rsplit_once('\'')
        .is_some_and(|(quote_prefix, _)| quote_prefix.trim_end_matches('r').ends_with([' ', '(', '[']));
    is_quote_open('"') || is_quote_open('`') || in_single_quotes || prefix.ends_with('/')
}
