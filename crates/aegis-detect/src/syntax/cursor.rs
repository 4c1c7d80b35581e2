//! A position in source text, with the nesting depth and token count at that position.

use super::tree::{Node, push_char};

/// The maximum nesting depth of brackets, substitutions and function bodies.
pub const MAX_NESTING: usize = 48;
/// These bound the memory of one tree. After `CHUNK_TOKENS`, a chunk ends at the next statement or element.
const CHUNK_TOKENS: usize = 200_000;
const MAX_TOKENS: usize = 300_000;

/// The name of an empty string part, which marks its string as containing letters written as escape sequences.
pub const ESCAPE_MARKER: &str = "\u{2}";

pub struct Cursor<'a> {
    pub source: &'a str,
    pub offset: usize,
    pub depth: usize,
    pub exceeds_limit: bool,
    pub token_count: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, offset: 0, depth: 0, exceeds_limit: false, token_count: 0 }
    }

    pub fn remaining_text(&self) -> &'a str {
        &self.source[self.offset..]
    }

    pub fn peek(&self) -> Option<char> {
        self.remaining_text().chars().next()
    }

    pub fn next_char(&mut self) -> Option<char> {
        self.peek().inspect(|ch| self.offset += ch.len_utf8())
    }

    pub fn starts_with(&self, text: &str) -> bool {
        self.remaining_text().starts_with(text)
    }

    pub fn consume(&mut self, text: &str) -> bool {
        let is_match = self.starts_with(text);
        self.offset += if is_match { text.len() } else { 0 };
        is_match
    }

    pub fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> &'a str {
        let rest = self.remaining_text();
        let length = rest.find(|ch| !predicate(ch)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }

    /// Consumes the text up to and including `terminator`, and returns it without `terminator`.
    pub fn take_until(&mut self, terminator: &str) -> &'a str {
        let (prefix, suffix) = self.remaining_text().split_once(terminator).unwrap_or((self.remaining_text(), ""));
        self.offset = self.source.len() - suffix.len();
        prefix
    }

    /// Adds `token_count` to the total, and skips the rest of the source once the total exceeds `MAX_TOKENS`.
    pub fn add_token_count(&mut self, token_count: usize) {
        self.token_count += token_count;
        if self.token_count > MAX_TOKENS {
            (self.offset, self.exceeds_limit) = (self.source.len(), true);
        }
    }

    pub fn is_chunk_full(&self) -> bool {
        self.token_count > CHUNK_TOKENS
    }

    /// Increments `depth` and returns true, unless it is at `MAX_NESTING`. The caller decrements it.
    pub fn enter_nesting(&mut self) -> bool {
        let is_within_limit = self.depth < MAX_NESTING;
        self.depth += usize::from(is_within_limit);
        self.exceeds_limit |= !is_within_limit;
        is_within_limit
    }

    /// Parses the escape sequence after a backslash into `parts`, as C, Python, JavaScript and `printf` do.
    pub fn parse_escape(&mut self, parts: &mut Vec<Node>) {
        let Some(escape_char) = self.peek() else { return };
        let (prefix_length, length, radix) = match escape_char {
            'x' => (1, 2, 16),
            'u' => (1, 4, 16),
            _ => (0, 3, 8),
        };
        let digits = self.remaining_text().get(prefix_length..prefix_length + length);
        if let Some(ch) = digits.and_then(|digits| u32::from_str_radix(digits, radix).ok()).and_then(char::from_u32) {
            self.offset += prefix_length + length;
            if ch.is_ascii_alphabetic() && !matches!(parts.first(), Some(Node::Name(name)) if name == ESCAPE_MARKER) {
                parts.insert(0, Node::Name(ESCAPE_MARKER.into()));
            }
            return push_char(parts, ch);
        }
        self.next_char();
        match escape_char {
            '\n' => {}
            'n' | 'r' => push_char(parts, '\n'),
            't' => push_char(parts, '\t'),
            '\\' | '"' | '\'' | '`' | '/' | '$' => push_char(parts, escape_char),
            other => ['\\', other].into_iter().for_each(|ch| push_char(parts, ch)),
        }
    }
}

pub fn is_word_char(ch: char) -> bool {
    ch.is_alphanumeric() || ch == '_'
}

/// Resolves the backslash escapes in `text`, as `printf` does.
pub fn parse_escapes(text: &str) -> Node {
    let (mut cursor, mut parts) = (Cursor::new(text), Vec::new());
    while let Some(ch) = cursor.next_char() {
        if ch == '\\' { cursor.parse_escape(&mut parts) } else { push_char(&mut parts, ch) }
    }
    Node::from_parts(parts)
}
