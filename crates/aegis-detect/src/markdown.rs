//! Locates the code blocks and code spans of a Markdown text.

use std::borrow::Cow;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// The parser can allocate 60 bytes per input byte, so long input is parsed in chunks of this size.
const CHUNK_BYTES: usize = 512 << 10;
const MAX_FENCE_BYTES: usize = 200;

/// A code block or a code span.
pub struct CodeRegion {
    pub span: Range<usize>,
    pub is_block: bool,
    /// The first word after a block's fence, in lower case.
    pub label: Box<str>,
}

/// Returns the code regions of `markdown`, in order.
pub fn find_code_regions(markdown: &str) -> Vec<CodeRegion> {
    let mut regions = Vec::<CodeRegion>::new();
    // `fence` is the opening line of the block that was still open at the end of the previous chunk.
    let (mut start, mut fence) = (0, "");
    while start < markdown.len() {
        let end = find_chunk_end(markdown, start);
        let chunk = &markdown[start..end];
        let text = if fence.is_empty() { Cow::Borrowed(chunk) } else { [fence, chunk].concat().into() };
        let to_source_offset = |offset: usize| start + offset.saturating_sub(fence.len());
        for region in Parser::new(&text).into_offset_iter().filter_map(to_code_region) {
            match regions.last_mut() {
                Some(open_block) if region.span.start < fence.len() => {
                    open_block.span.end = to_source_offset(region.span.end)
                }
                _ => regions.push(CodeRegion {
                    span: to_source_offset(region.span.start)..to_source_offset(region.span.end),
                    ..region
                }),
            }
        }
        let open_block = regions.last().filter(|last_region| last_region.is_block && last_region.span.end == end);
        (start, fence) =
            (end, open_block.and_then(|block| find_fence_line(markdown, block.span.start)).unwrap_or_default());
    }
    regions
}

fn find_chunk_end(markdown: &str, start: usize) -> usize {
    let end = markdown.floor_char_boundary(start + CHUNK_BYTES);
    let find_line_end = || markdown[start..end].rfind('\n').map(|offset| start + offset + 1);
    if end == markdown.len() { end } else { find_line_end().unwrap_or(end) }
}

fn find_fence_line(markdown: &str, offset: usize) -> Option<&str> {
    let line = markdown[offset..markdown.floor_char_boundary(offset + MAX_FENCE_BYTES)].split_inclusive('\n').next()?;
    (is_fenced(line) && line.ends_with('\n')).then_some(line)
}

pub fn is_fenced(block: &str) -> bool {
    block.starts_with("```") || block.starts_with("~~~")
}

fn to_code_region((event, span): (Event, Range<usize>)) -> Option<CodeRegion> {
    match event {
        Event::Code(_) => Some(CodeRegion { span, is_block: false, label: "".into() }),
        Event::Start(Tag::CodeBlock(kind)) => {
            let info_string = if let CodeBlockKind::Fenced(info_string) = &kind { &**info_string } else { "" };
            let label = info_string.split(|ch: char| !ch.is_alphanumeric()).next().unwrap_or_default().to_lowercase();
            Some(CodeRegion { span, is_block: true, label: label.into() })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_block_spanning_a_chunk_boundary_is_one_region() {
        let block = "```py\none\ntwo\n```";
        for split_offset in 0..block.len() + 3 {
            let text = format!("{}\n\n{block}\n\nThen `three`.\n", "a".repeat(CHUNK_BYTES - 2 - split_offset));
            let region_texts: Vec<_> = find_code_regions(&text).into_iter().map(|region| &text[region.span]).collect();
            assert_eq!(region_texts, [block, "`three`"], "{split_offset}");
        }
    }
}
