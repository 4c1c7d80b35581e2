//! Unified diffs in bounded time and memory. Only the range between the first and the last difference is loaded, so
//! a small change to a large file is cheap.
//!
//! Everything is compared as lines of bytes. Treating a file as binary would let one NUL hide a change from its reader.

use std::io;
use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::time::{Duration, Instant};

use aegis_common::text::{escape_unprintable_chars, is_invisible};
use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag};

/// The largest changed range, on either side, for which a patch is generated.
pub const MAX_CHANGED_RANGE_BYTES: u64 = 8 << 20;
const MAX_CHANGED_RANGE_LINES: u64 = 500_000;
/// After this timeout the diff is still correct, but not minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);
const CONTEXT_LINES: usize = 3;
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Diff {
    /// Input for `patch`. Empty when the sides are equal, or with [`DiffAnnotation::TooLarge`].
    pub patch: Vec<u8>,
    pub added_lines: u64,
    pub removed_lines: u64,
    pub annotation: Option<DiffAnnotation>,
}

/// A property of the change that the patch does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DiffAnnotation {
    LineEnds,
    ByteOrderMark,
    Invisible,
    TooLarge,
}

impl DiffAnnotation {
    pub fn description(self) -> &'static str {
        match self {
            Self::LineEnds => "only line ends changed",
            Self::ByteOrderMark => "only the byte-order mark (BOM) changed",
            Self::Invisible => "only invisible characters or spacing changed",
            Self::TooLarge => "the change is too large to show; the counts cover the whole changed range",
        }
    }
}

impl Diff {
    /// `names` are the headers of the old and the new side.
    pub fn from_bytes(old: &[u8], new: &[u8], names: [&str; 2]) -> Self {
        Self::from_streams(Cursor::new(old), Cursor::new(new), names).expect("reading memory cannot fail")
    }

    pub fn from_streams(mut old: impl Read + Seek, mut new: impl Read + Seek, names: [&str; 2]) -> io::Result<Self> {
        let sizes = [old.seek(SeekFrom::End(0))?, new.seek(SeekFrom::End(0))?];
        let min_size = sizes[0].min(sizes[1]);
        let prefix = CommonPrefix::from_streams(&mut old, &mut new, min_size)?;
        if sizes == [prefix.byte_count; 2] {
            return Ok(Self::default());
        }
        let suffix_length =
            compute_common_suffix_length(&mut old, &mut new, sizes, min_size - prefix.last_line_offset)?;
        let [old_end, new_end] = sizes.map(|size| size - suffix_length);
        match (
            read_changed_range(&mut old, prefix.context_offset..old_end)?,
            read_changed_range(&mut new, prefix.context_offset..new_end)?,
        ) {
            (Some(old), Some(new)) => Ok(Self::from_changed_ranges(&old, &new, prefix.lines_before_context, names)),
            _ => Ok(Self {
                patch: Vec::new(),
                added_lines: count_lines(&mut new, prefix.last_line_offset..new_end)?,
                removed_lines: count_lines(&mut old, prefix.last_line_offset..old_end)?,
                annotation: Some(DiffAnnotation::TooLarge),
            }),
        }
    }

    fn from_changed_ranges(old_text: &[u8], new_text: &[u8], skipped_lines: usize, names: [&str; 2]) -> Self {
        let [old, new] =
            [old_text, new_text].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
        let mut diff = Self { annotation: detect_annotation(old_text, new_text), ..Self::default() };
        diff.patch = format!("--- {}\n+++ {}\n", format_header(names[0]), format_header(names[1])).into_bytes();
        for hunk in
            compute_edits(&old, &new).chunk_by(|left, right| right.old.start - left.old.end <= 2 * CONTEXT_LINES)
        {
            let (first_edit, last_edit) = (&hunk[0], &hunk[hunk.len() - 1]);
            let (leading_context, trailing_context) =
                (first_edit.old.start.min(CONTEXT_LINES), (old.len() - last_edit.old.end).min(CONTEXT_LINES));
            let format_span = |start: usize, end: usize| {
                let line_count = end + trailing_context - (start - leading_context);
                format!("{},{line_count}", skipped_lines + start - leading_context + usize::from(line_count > 0))
            };
            let spans = (
                format_span(first_edit.old.start, last_edit.old.end),
                format_span(first_edit.new.start, last_edit.new.end),
            );
            diff.patch.extend(format!("@@ -{} +{} @@\n", spans.0, spans.1).bytes());
            let mut next_line = first_edit.old.start - leading_context;
            for edit in hunk {
                diff.write_lines(b' ', &old[next_line..edit.old.start]);
                diff.write_lines(b'-', &old[edit.old.clone()]);
                diff.write_lines(b'+', &new[edit.new.clone()]);
                diff.removed_lines += edit.old.len() as u64;
                diff.added_lines += edit.new.len() as u64;
                next_line = edit.old.end;
            }
            diff.write_lines(b' ', &old[next_line..next_line + trailing_context]);
        }
        diff
    }

    fn write_lines(&mut self, sign: u8, lines: &[&[u8]]) {
        for line in lines {
            self.patch.push(sign);
            self.patch.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.patch.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
}

/// Escapes control and invisible characters in `patch`, except tabs, for display.
pub fn escape_patch(patch: &[u8]) -> String {
    let escape_line = |line: &str| line.split('\t').map(escape_unprintable_chars).collect::<Vec<_>>().join("\t") + "\n";
    String::from_utf8_lossy(patch).split_terminator('\n').map(escape_line).collect()
}

#[derive(Default)]
struct CommonPrefix {
    byte_count: u64,
    /// The offset of the line that contains the first difference.
    last_line_offset: u64,
    /// The offset of the context before that line.
    context_offset: u64,
    lines_before_context: usize,
}

impl CommonPrefix {
    fn from_streams(old: &mut (impl Read + Seek), new: &mut (impl Read + Seek), limit: u64) -> io::Result<Self> {
        let (mut byte_count, mut line_count, mut line_offsets) = (0, 0_usize, [0; CONTEXT_LINES + 1]);
        while byte_count < limit {
            let block = byte_count..limit.min(byte_count + BLOCK_BYTES as u64);
            let (left, right) = (read_range(old, block.clone())?, read_range(new, block)?);
            let common_length = if left == right { left.len() } else { count_common_prefix(left.iter(), right.iter()) };
            for offset in memchr::memchr_iter(b'\n', &left[..common_length]) {
                line_offsets.rotate_left(1);
                line_offsets[CONTEXT_LINES] = byte_count + offset as u64 + 1;
                line_count += 1;
            }
            byte_count += common_length as u64;
            if common_length < left.len() {
                break;
            }
        }
        let lines_before_context = line_count.saturating_sub(CONTEXT_LINES);
        Ok(Self {
            byte_count,
            last_line_offset: line_offsets[CONTEXT_LINES],
            context_offset: line_offsets[0],
            lines_before_context,
        })
    }
}

fn compute_common_suffix_length(
    old: &mut (impl Read + Seek),
    new: &mut (impl Read + Seek),
    sizes: [u64; 2],
    limit: u64,
) -> io::Result<u64> {
    let mut suffix_length = 0;
    while suffix_length < limit {
        let get_block = |size: u64| size - limit.min(suffix_length + BLOCK_BYTES as u64)..size - suffix_length;
        let (left, right) = (read_range(old, get_block(sizes[0]))?, read_range(new, get_block(sizes[1]))?);
        if left != right {
            return Ok(suffix_length + count_common_prefix(left.iter().rev(), right.iter().rev()) as u64);
        }
        suffix_length += left.len() as u64;
    }
    Ok(suffix_length)
}

fn count_common_prefix<T: PartialEq>(left: impl Iterator<Item = T>, right: impl Iterator<Item = T>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).count()
}

fn read_range(source: &mut (impl Read + Seek), range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    source.seek(SeekFrom::Start(range.start))?;
    source.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads `range`, the rest of its last line and the trailing context. Returns `None` over the limits.
fn read_changed_range(source: &mut (impl Read + Seek), range: Range<u64>) -> io::Result<Option<Vec<u8>>> {
    let Some(remaining_bytes) = MAX_CHANGED_RANGE_BYTES.checked_sub(range.end - range.start) else { return Ok(None) };
    let mut bytes = read_range(source, range)?;
    let mut reader = BufReader::new(source.take(remaining_bytes + 1));
    for _ in 0..=CONTEXT_LINES {
        reader.read_until(b'\n', &mut bytes)?;
    }
    let lines = memchr::memchr_iter(b'\n', &bytes).count() as u64;
    Ok((bytes.len() as u64 <= MAX_CHANGED_RANGE_BYTES && lines <= MAX_CHANGED_RANGE_LINES).then_some(bytes))
}

fn count_lines(source: &mut (impl Read + Seek), range: Range<u64>) -> io::Result<u64> {
    let (mut line_count, mut has_partial_line) = (0, false);
    for start in range.clone().step_by(BLOCK_BYTES) {
        let block = read_range(source, start..range.end.min(start + BLOCK_BYTES as u64))?;
        line_count += memchr::memchr_iter(b'\n', &block).count() as u64;
        has_partial_line = !block.ends_with(b"\n");
    }
    Ok(line_count + u64::from(has_partial_line))
}

struct Edit {
    old: Range<usize>,
    new: Range<usize>,
}

/// Strips the common prefix and suffix first, because the algorithm could move an edit into the context.
fn compute_edits(old: &[&[u8]], new: &[&[u8]]) -> Vec<Edit> {
    let prefix_length = count_common_prefix(old.iter(), new.iter());
    let suffix_length = count_common_prefix(old[prefix_length..].iter().rev(), new[prefix_length..].iter().rev());
    let (old, new) = (&old[prefix_length..old.len() - suffix_length], &new[prefix_length..new.len() - suffix_length]);
    let operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + DIFF_TIMEOUT));
    let mut cursor = Edit { old: prefix_length..prefix_length, new: prefix_length..prefix_length };
    let edits = operations.iter().filter_map(|operation| {
        cursor.old = cursor.old.end..cursor.old.end + operation.old_range().len();
        cursor.new = cursor.new.end..cursor.new.end + operation.new_range().len();
        (operation.tag() != DiffTag::Equal).then(|| Edit { old: cursor.old.clone(), new: cursor.new.clone() })
    });
    edits.collect()
}

fn detect_annotation(old: &[u8], new: &[u8]) -> Option<DiffAnnotation> {
    let (old, new) = (str::from_utf8(old).ok()?, str::from_utf8(new).ok()?);
    let is_equal_ignoring_chars = |should_skip: fn(char) -> bool| {
        old.split(should_skip).flat_map(str::bytes).eq(new.split(should_skip).flat_map(str::bytes))
    };
    if old.trim_start_matches('\u{feff}') == new.trim_start_matches('\u{feff}') {
        Some(DiffAnnotation::ByteOrderMark)
    } else if old.lines().eq(new.lines()) {
        Some(DiffAnnotation::LineEnds)
    } else {
        is_equal_ignoring_chars(|character| {
            character.is_whitespace() || character.is_control() || is_invisible(character)
        })
        .then_some(DiffAnnotation::Invisible)
    }
}

/// `patch` reads a name up to the first space unless a tab ends it.
fn format_header(name: &str) -> String {
    format!("{}{}", escape_unprintable_chars(name), if name.contains(' ') { "\t" } else { "" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn compute_diff(old: &str, new: &str) -> Diff {
        Diff::from_bytes(old.as_bytes(), new.as_bytes(), ["a", "b"])
    }

    /// Applies a patch with no fuzz, checking every number and every context line.
    fn apply_patch(old: &str, patch: &str) -> String {
        let old: Vec<_> = old.split_inclusive('\n').collect();
        let (mut new, mut next_line) = (Vec::new(), 0);
        for hunk in patch.split("@@ -").skip(1) {
            let (spans, body) = hunk.split_once(" @@\n").unwrap();
            let numbers: Vec<usize> = spans.split([',', ' ']).map(|number| number.parse().unwrap()).collect();
            let start = numbers[0] - usize::from(numbers[1] > 0);
            new.extend(old[next_line..start].iter().map(|line| line.to_string()));
            next_line = start;
            assert_eq!(new.len(), numbers[2] - usize::from(numbers[3] > 0));
            let hunk_start = new.len();
            for line in body.replace("\n\\ No newline at end of file", "$").split_inclusive('\n') {
                let text = line[1..].replace("$\n", "");
                if !line.starts_with('+') {
                    assert_eq!(old[next_line], text);
                    next_line += 1;
                }
                if !line.starts_with('-') {
                    new.push(text);
                }
            }
            assert_eq!((next_line - start, new.len() - hunk_start), (numbers[1], numbers[3]));
        }
        new.concat() + &old[next_line..].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn applying_a_patch_reproduces_the_new_text(affixes in ["[ab\n]{0,40}", "[ab\n]{0,40}"], infixes in ["[ab\r\n]{0,60}", "[ab\r\n]{0,60}"]) {
            let [old, new] = infixes.map(|infix| format!("{}{infix}{}", affixes[0], affixes[1]));
            prop_assert_eq!(apply_patch(&old, str::from_utf8(&compute_diff(&old, &new).patch).unwrap()), new);
        }
    }

    #[test]
    fn a_small_change_in_an_oversized_file_produces_a_small_patch() {
        let padding = "0123456789abcdef\n".repeat(600_000);
        let actual = compute_diff(&format!("{padding}old\n{padding}"), &format!("{padding}new\n{padding}"));
        assert_eq!((actual.added_lines, actual.removed_lines, actual.annotation), (1, 1, None));
        assert!(actual.patch.starts_with(b"--- a\n+++ b\n@@ -599998,7 +599998,7 @@\n"));
        let oversized_diff = compute_diff("", &padding);
        assert_eq!(
            (oversized_diff.added_lines, oversized_diff.removed_lines, oversized_diff.annotation),
            (600_000, 0, Some(DiffAnnotation::TooLarge))
        );
    }

    #[test]
    fn size_limits_are_inclusive() {
        let (lines, bytes) = (MAX_CHANGED_RANGE_LINES as usize, MAX_CHANGED_RANGE_BYTES as usize);
        for (unit, limit) in [("\n", lines), ("x", bytes)] {
            let is_too_large =
                |count| compute_diff("", &unit.repeat(count)).annotation == Some(DiffAnnotation::TooLarge);
            assert_eq!([is_too_large(limit), is_too_large(limit + 1)], [false, true], "{unit:?}");
        }
    }

    #[test]
    fn invisible_changes_are_annotated() {
        for (new, annotation, escaped_line) in [
            ("one\r\ntwo\r\n", Some(DiffAnnotation::LineEnds), "+one\\r\n"),
            ("\u{feff}one\ntwo\n", Some(DiffAnnotation::ByteOrderMark), "+\\u{feff}one\n"),
            ("o\u{200b}ne\ntwo\n", Some(DiffAnnotation::Invisible), "+o\\u{200b}ne\n"),
            ("one\n\0obey\n", None, "+\\u{0}obey\n"),
        ] {
            let actual = compute_diff("one\ntwo\n", new);
            assert_eq!(actual.annotation, annotation);
            assert!(escape_patch(&actual.patch).contains(escaped_line), "{new:?}");
        }
    }
}
