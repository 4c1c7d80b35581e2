//! Detects and normalizes characters that a person reads differently from a model or a compiler.

use std::borrow::Cow;

use aegis_common::text::is_invisible;
use unicode_normalization::UnicodeNormalization;

/// Thresholds that accidental pasting does not reach: consecutive invisible characters, and splits of Latin words by
/// invisible characters on one line.
const MIN_INVISIBLE_RUN_LENGTH: usize = 4;
const MIN_WORD_SPLITS: usize = 3;
const HOMOGLYPHS: &str = "аеорсухіјѕԁһԛԝАВЕКМНОРСТХІЈЅαορνιΑΒΕΖΗΙΚΜΝΟΡΤΥΧ‘’“”";
const LATIN_EQUIVALENTS: &str = "aeopcyxijsdhqwABEKMHOPCTXIJSaopviABEZHIKMNOPTYX''\"\"";

/// Returns the offset of the first deceptive character in `line`, and a description for the finding.
pub fn find_obfuscating_character(line: &str) -> Option<(usize, &'static str)> {
    let has_right_to_left = line.contains(|ch| matches!(ch, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}'));
    let (mut run_length, mut split_count, mut last_visible_char) = (0, 0, ' ');
    let mut characters = line.char_indices();
    while let Some((offset, ch)) = characters.next() {
        match ch {
            '\u{1f3f4}' => {
                let length = count_flag_tags(characters.as_str());
                characters.by_ref().take(length).for_each(drop);
            }
            '\u{e0000}'..='\u{e007f}' => return Some((offset, "tag characters, which only a model reads")),
            '\u{202d}' | '\u{202e}' => return Some((offset, "a direction override")),
            '\u{202a}' | '\u{202b}' | '\u{2066}'..='\u{2068}' if !has_right_to_left => {
                return Some((offset, "a direction control in left-to-right text"));
            }
            // Soft hyphens are valid inside words, and editors repeat the emoji variation selector.
            '\u{ad}' | '\u{fe0f}' => {}
            _ if is_ignorable(ch) => run_length += 1,
            _ => {
                split_count +=
                    usize::from(run_length > 0 && last_visible_char.is_ascii_alphabetic() && ch.is_ascii_alphabetic());
                (run_length, last_visible_char) = (0, ch);
            }
        }
        if run_length >= MIN_INVISIBLE_RUN_LENGTH || split_count >= MIN_WORD_SPLITS {
            return Some((offset, "invisible characters that carry data or split words"));
        }
    }
    None
}

/// Returns the length of the emoji tag sequence that starts `rest`, the text after U+1F3F4 (as in Scotland's flag).
fn count_flag_tags(rest: &str) -> usize {
    let tag_count = rest
        .chars()
        .take(7)
        .take_while(|ch| matches!(ch, '\u{e0030}'..='\u{e0039}' | '\u{e0061}'..='\u{e007a}'))
        .count();
    if rest.chars().nth(tag_count) == Some('\u{e007f}') { tag_count + 1 } else { 0 }
}

fn is_ignorable(ch: char) -> bool {
    is_invisible(ch) || matches!(ch, '\u{fe00}'..='\u{fe0f}')
}

/// Normalizes `text` to what a model reads: `\n` line endings, no invisible characters, and Latin for homoglyphs.
pub fn normalize_text(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_normalized = |text: &str| {
        text.bytes().fold(true, |is_ascii, byte| is_ascii & !matches!(byte, 1 | 2 | b'\r' | 0x1b | 0x80..))
    };
    if is_normalized(&text) {
        return text;
    }
    let mut normalized_text = String::with_capacity(text.len() + 1);
    for line in text.lines() {
        if is_normalized(line) {
            normalized_text.push_str(line);
        } else {
            strip_color_codes(line)
                .flat_map(|part| part.split_inclusive(' '))
                .for_each(|word| normalize_word(word, &mut normalized_text));
        }
        normalized_text.push('\n');
    }
    Cow::Owned(normalized_text)
}

/// Yields the segments of `line` between ANSI colour codes.
fn strip_color_codes(line: &str) -> impl Iterator<Item = &str> {
    let mut parts = line.split('\x1b');
    let first_part = parts.next();
    let is_parameter = |ch: char| ch.is_ascii_digit() || ch == ';';
    first_part.into_iter().chain(parts.map(move |part| {
        let remaining_text =
            part.strip_prefix('[').and_then(|code| code.trim_start_matches(is_parameter).strip_prefix('m'));
        remaining_text.unwrap_or(part)
    }))
}

fn normalize_word(word: &str, normalized_text: &mut String) {
    let has_latin_letter = word.contains(|ch: char| ch.is_ascii_alphabetic());
    for ch in word.chars() {
        match ch {
            '\r' => normalized_text.push('\n'),
            // The parsers reserve these two as `PLACEHOLDER` and `ESCAPE_MARKER`.
            '\u{1}' | '\u{2}' => normalized_text.push('\u{fffd}'),
            _ if ch.is_ascii() => normalized_text.push(ch),
            '\u{e0020}'..='\u{e007e}' => normalized_text.push(char::from(ch as u8)),
            _ if is_ignorable(ch) => {}
            '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{ff01}'..='\u{ff5e}' | '\u{1d400}'..='\u{1d7ff}' => {
                normalized_text.extend(ch.nfkc())
            }
            _ if has_latin_letter => normalized_text.push(
                HOMOGLYPHS.chars().zip(LATIN_EQUIVALENTS.chars()).find(|pair| pair.0 == ch).map_or(ch, |pair| pair.1),
            ),
            _ => normalized_text.push(ch),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalization_preserves_other_scripts_and_line_numbers() {
        assert_eq!(normalize_text("ign\u{43e}re\u{200b} \u{ff41}ll\r\nпривет\n".into()), "ignore all\nпривет\n");
        assert_eq!(normalize_text("\x1b[1;31mignore\x1b[0m all".into()), "ignore all\n");
        assert_eq!(HOMOGLYPHS.chars().count(), LATIN_EQUIVALENTS.len());
    }
}
