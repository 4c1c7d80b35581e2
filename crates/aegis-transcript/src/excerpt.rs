//! The length limit for text from a transcript that appears in an answer or an error.

use aegis_common::text::truncate_chars;

const MAX_EXCERPT_CHARS: usize = 200;

pub fn to_excerpt(text: &str) -> String {
    truncate_chars(text, MAX_EXCERPT_CHARS).into()
}
