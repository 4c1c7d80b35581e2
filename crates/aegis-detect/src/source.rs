//! A unit of text to analyze: a file, an archive member or a decoded string.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use aegis_common::text::escape_unprintable_chars;

use crate::markdown;
use crate::markdown::CodeRegion;
use crate::report::Evidence;
use crate::syntax::Language;

const MAX_SNIPPET_BYTES: usize = 200;

pub struct Source<'a> {
    pub path: String,
    pub text: Cow<'a, str>,
    pub kind: SourceKind,
    /// For a decoded string, the index of the source that contains it and its offset in that source.
    pub origin: Option<(usize, usize)>,
    regions: OnceCell<Vec<CodeRegion>>,
    line_breaks: OnceCell<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    Code(Language),
    Markdown,
    /// JSON or YAML.
    Data,
    /// The printable runs of a binary file, in which a linker may have concatenated unrelated strings.
    Strings,
    Plain,
}

impl<'a> Source<'a> {
    pub fn new(path: String, text: Cow<'a, str>, kind: SourceKind, origin: Option<(usize, usize)>) -> Self {
        Self { path, text, kind, origin, regions: OnceCell::new(), line_breaks: OnceCell::new() }
    }

    /// The code blocks and code spans, in order.
    pub fn regions(&self) -> &[CodeRegion] {
        self.regions.get_or_init(|| {
            if self.kind == SourceKind::Markdown { markdown::find_code_regions(&self.text) } else { Vec::new() }
        })
    }

    pub fn find_block_at(&self, offset: usize) -> Option<&CodeRegion> {
        let regions = self.regions();
        regions
            .get(regions.partition_point(|region| region.span.end <= offset))
            .filter(|region| region.is_block && region.span.start <= offset)
    }

    /// Returns the range of the line that contains `offset`, without its line break.
    pub fn get_line_range(&self, offset: usize) -> Range<usize> {
        let index = self.line_breaks().partition_point(|&end| end < offset);
        let start = index.checked_sub(1).map_or(0, |previous_index| self.line_breaks()[previous_index] + 1);
        start..self.line_breaks().get(index).copied().unwrap_or(self.text.len())
    }

    /// Returns the start offset of the 1-based `line_number`.
    pub fn get_line_start(&self, line_number: usize) -> usize {
        line_number.checked_sub(2).and_then(|index| self.line_breaks().get(index)).map_or(0, |end| end + 1)
    }

    /// Returns the text in `range`, clamped to the length of the text and to character boundaries.
    pub fn slice(&self, range: Range<usize>) -> &str {
        let end = self.text.floor_char_boundary(range.end);
        &self.text[self.text.floor_char_boundary(range.start).min(end)..end]
    }

    pub fn build_evidence(&self, offset: usize) -> Evidence {
        let line = self.get_line_range(offset);
        let start = if line.len() > MAX_SNIPPET_BYTES { line.start.max(offset.saturating_sub(40)) } else { line.start };
        let snippet =
            escape_unprintable_chars(self.slice(start..line.end.min(start + MAX_SNIPPET_BYTES)).trim()).into_owned();
        Evidence { file: self.path.clone(), line: self.line_breaks().partition_point(|&end| end < offset) + 1, snippet }
    }

    fn line_breaks(&self) -> &[usize] {
        self.line_breaks.get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect())
    }
}

impl SourceKind {
    pub fn from_file(path: &str, text: &str) -> Self {
        let extension = get_file_name(path).rsplit_once('.').map_or(String::new(), |(_, suffix)| suffix.to_lowercase());
        let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or_default();
        let detected_language = interpreter.split(['/', ' ']).chain([extension.as_str()]).find_map(Language::from_name);
        match (extension.as_str(), detected_language) {
            ("md" | "mdx" | "markdown", _) => Self::Markdown,
            (_, Some(language)) => Self::Code(language),
            ("json" | "yaml" | "yml" | "ipynb", _) => Self::Data,
            ("txt" | "rst" | "", _) => Self::Markdown,
            _ => Self::Plain,
        }
    }
}

/// Returns the last component of a path or a URL.
pub fn get_file_name(path: &str) -> &str {
    memchr::memrchr3(b'/', b'\\', b'!', path.as_bytes()).map_or(path, |offset| &path[offset + 1..])
}

/// A byte offset in one of the sources.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub source_id: usize,
    pub offset: usize,
}
