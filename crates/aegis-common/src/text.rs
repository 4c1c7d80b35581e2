//! Decodes untrusted text, and escapes it for terminals, shells and Markdown.

use std::borrow::Cow;

/// Decodes UTF-8, or UTF-16 if `bytes` starts with its byte-order mark. The mark is removed.
pub fn decode_lossy_utf8(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// One line in which control, invisible and direction-changing characters appear as `\u{…}` or `\n`.
pub fn escape_unprintable_chars(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped_text = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unprintable(character) {
            escaped_text.extend(character.escape_default())
        } else {
            escaped_text.push(character)
        }
    }
    Cow::Owned(escaped_text)
}

/// Zero-width characters and bidirectional controls.
pub fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{200b}'..='\u{200f}'
        | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}')
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || is_invisible(character)
}

/// `count` and the noun that agrees with it.
pub fn format_count(count: u64, singular: &str, plural: &str) -> String {
    format!("{count} {}", if count == 1 { singular } else { plural })
}

/// Quotes `text` as one POSIX shell word, for suggested commands.
pub fn quote_shell_word(text: &str) -> Cow<'_, str> {
    let is_safe_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-:=@+,".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_safe_byte) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("'{}'", text.replace('\'', r"'\''")))
}

/// At most `max_chars` characters, the last of which is an ellipsis if any were removed.
pub fn truncate_chars(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.chars().nth(max_chars) {
        Some(_) => text.chars().take(max_chars - 1).chain(['…']).collect(),
        None => text.into(),
    }
}

/// One line of untrusted text as a Markdown code span, in which a chat shows no link, mention or formatting.
pub fn to_code_span(text: &str) -> String {
    format!("`{}`", truncate_chars(&escape_unprintable_chars(text), 300).replace('`', r"\u{60}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_span_escapes_backticks_and_newlines() {
        assert_eq!(to_code_span("a`[x](y)\n"), r"`a\u{60}[x](y)\n`");
    }
}
