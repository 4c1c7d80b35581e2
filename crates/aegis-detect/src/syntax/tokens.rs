//! The lexer for Python and JavaScript. It nests tokens by their brackets and discards comments.

use super::cursor::{Cursor, is_word_char};
use super::tree::{Node, get_trailing_text, push_char};

const OPERATORS: [&str; 18] =
    ["===", "!==", "...", "**", "=>", "==", "!=", "<=", ">=", "+=", ":=", "?.", "??", "||", "&&", "->", "::", "++"];

pub struct Token<'a> {
    pub offset: usize,
    pub kind: TokenKind<'a>,
}

pub enum TokenKind<'a> {
    Word(&'a str),
    Operator(&'a str),
    /// A string: literal text alternating with the tokens of each interpolation.
    Text(Vec<StringPart<'a>>),
    Brackets(char, Vec<Token<'a>>),
    /// A line break, with the indentation of the line after it.
    Newline(usize),
}

pub enum StringPart<'a> {
    Literal(Vec<Node>),
    Code(Vec<Token<'a>>),
}

pub struct Lexer<'a> {
    pub cursor: Cursor<'a>,
    is_python: bool,
    /// The tokens of all unclosed brackets, outermost first.
    token_stack: Vec<Token<'a>>,
    /// The number of unclosed strings. A chunk cannot end inside a string.
    string_depth: usize,
    is_finished: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(cursor: Cursor<'a>, is_python: bool) -> Self {
        Self { cursor, is_python, token_stack: Vec::new(), string_depth: 0, is_finished: false }
    }

    /// Reads tokens up to the closing bracket or the end of the chunk.
    pub fn read_tokens(&mut self) -> Vec<Token<'a>> {
        let stack_start = self.token_stack.len();
        self.push_tokens(stack_start);
        self.token_stack.drain(stack_start..).collect()
    }

    fn push_tokens(&mut self, stack_start: usize) {
        while !self.is_finished {
            self.cursor.take_while(|ch| ch != '\n' && ch.is_whitespace());
            let offset = self.cursor.offset;
            let Some(ch) = self.cursor.peek() else { return };
            let kind = match ch {
                '#' | '/' | '\\' if self.skip_comment() => continue,
                '\n' => {
                    let whitespace = self.cursor.take_while(char::is_whitespace);
                    if self.is_python && self.cursor.depth > 0 {
                        continue;
                    }
                    if self.token_stack[stack_start..].last().is_some_and(Token::is_newline) {
                        self.token_stack.pop();
                    }
                    TokenKind::Newline(whitespace.len() - whitespace.rfind('\n').map_or(0, |index| index + 1))
                }
                '(' | '[' | '{' => {
                    self.cursor.next_char();
                    self.cursor.add_token_count(1);
                    TokenKind::Brackets(ch, self.read_nested_tokens())
                }
                ')' | ']' | '}' => {
                    self.cursor.next_char();
                    if self.cursor.depth > 0 {
                        return;
                    }
                    TokenKind::Operator(";")
                }
                '"' | '\'' | '`' => self.read_string(""),
                '/' if !self.is_python && self.token_stack[stack_start..].last().is_none_or(Token::expects_operand) => {
                    self.read_regex()
                }
                _ if is_word_char(ch) || ch == '$' => self.read_word(),
                _ => {
                    let long_operator =
                        OPERATORS.iter().find(|operator| operator.starts_with(ch) && self.cursor.starts_with(operator));
                    self.cursor.offset += long_operator.map_or(ch.len_utf8(), |operator| operator.len());
                    TokenKind::Operator(&self.cursor.source[offset..self.cursor.offset])
                }
            };
            self.is_finished |= self.cursor.is_chunk_full() && self.string_depth == 0 && matches!(ch, ';' | ',' | '\n');
            self.token_stack.push(Token { offset, kind });
            self.cursor.add_token_count(1);
        }
    }

    fn read_nested_tokens(&mut self) -> Vec<Token<'a>> {
        if !self.cursor.enter_nesting() {
            return Vec::new();
        }
        let tokens = self.read_tokens();
        self.cursor.depth -= 1;
        tokens
    }

    fn skip_comment(&mut self) -> bool {
        if self.cursor.consume(if self.is_python { "#" } else { "//" }) || self.cursor.consume("#!") {
            self.cursor.take_while(|ch| ch != '\n');
        } else if !self.is_python && self.cursor.consume("/*") {
            self.cursor.take_until("*/");
        } else {
            return self.cursor.consume("\\\n");
        }
        true
    }

    fn read_word(&mut self) -> TokenKind<'a> {
        let word = self.cursor.take_while(|ch| is_word_char(ch) || ch == '$');
        let is_prefix = self.is_python && word.len() <= 2 && word.chars().all(|ch| "rbfuRBFU".contains(ch));
        if is_prefix && self.cursor.remaining_text().starts_with(['"', '\'']) {
            self.read_string(word)
        } else {
            TokenKind::Word(word)
        }
    }

    fn read_string(&mut self, prefix: &str) -> TokenKind<'a> {
        let triple_quote = ["\"\"\"", "'''"].into_iter().find(|quote| self.is_python && self.cursor.starts_with(quote));
        let quote = triple_quote.unwrap_or(&self.cursor.remaining_text()[..1]);
        self.cursor.consume(quote);
        let (is_raw, is_format_string) = (prefix.contains(['r', 'R']), prefix.contains(['f', 'F']));
        let is_multiline = triple_quote.is_some() || quote == "`" && !self.is_python;
        let (mut parts, mut literal) = (Vec::new(), Vec::new());
        while !self.cursor.consume(quote) && (is_multiline || !self.cursor.starts_with("\n")) {
            match self.cursor.next_char() {
                None => break,
                Some('\\') if is_raw => {
                    ['\\'].into_iter().chain(self.cursor.next_char()).for_each(|ch| push_char(&mut literal, ch))
                }
                Some('\\') => self.cursor.parse_escape(&mut literal),
                Some(ch)
                    if is_format_string && ch == '{' && !self.cursor.consume("{")
                        || quote == "`" && ch == '$' && self.cursor.consume("{") =>
                {
                    self.string_depth += 1;
                    parts.extend([
                        StringPart::Literal(std::mem::take(&mut literal)),
                        StringPart::Code(self.read_interpolation()),
                    ]);
                    self.string_depth -= 1;
                    self.cursor.add_token_count(1);
                }
                Some(ch) => {
                    let plain_text =
                        self.cursor.take_while(|ch| !matches!(ch, '"' | '\'' | '`' | '\\' | '{' | '$' | '\n'));
                    get_trailing_text(&mut literal).extend([ch.encode_utf8(&mut [0; 4]), plain_text]);
                }
            }
        }
        // A string takes as much memory as several words.
        self.cursor.add_token_count(1);
        parts.push(StringPart::Literal(literal));
        TokenKind::Text(parts)
    }

    /// A format specification can contain `#` or a quote, so it is skipped after a simple Python name.
    fn read_interpolation(&mut self) -> Vec<Token<'a>> {
        let start = self.cursor.offset;
        let name = self.cursor.take_while(|ch| is_word_char(ch) || ch == '.');
        if !(self.is_python && self.cursor.remaining_text().starts_with([':', '!'])) {
            self.cursor.offset = start;
            return self.read_nested_tokens();
        }
        self.cursor.take_while(|ch| ch != '}' && ch != '\n');
        self.cursor.consume("}");
        vec![Token { offset: start, kind: TokenKind::Word(name) }]
    }

    fn read_regex(&mut self) -> TokenKind<'a> {
        self.cursor.next_char();
        let mut in_class = false;
        while let Some(ch) = self.cursor.peek().filter(|&ch| ch != '\n') {
            self.cursor.next_char();
            match ch {
                '\\' => drop(self.cursor.next_char()),
                '[' | ']' => in_class = ch == '[',
                '/' if !in_class => break,
                _ => {}
            }
        }
        TokenKind::Word("RegExp")
    }
}

impl Token<'_> {
    /// Whether this token is the word or operator `text`.
    pub fn matches(&self, text: &str) -> bool {
        matches!(self.kind, TokenKind::Word(lexeme) | TokenKind::Operator(lexeme) if lexeme == text)
    }

    pub fn matches_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.matches(text))
    }

    pub fn as_word(&self) -> Option<&str> {
        if let TokenKind::Word(word) = self.kind { Some(word) } else { None }
    }

    pub fn as_group(&self, bracket: char) -> Option<&[Self]> {
        match &self.kind {
            TokenKind::Brackets(opening, tokens) if *opening == bracket => Some(tokens),
            _ => None,
        }
    }

    pub fn is_newline(&self) -> bool {
        matches!(self.kind, TokenKind::Newline(_))
    }

    pub fn expects_operand(&self) -> bool {
        matches!(self.kind, TokenKind::Operator(operator) if !["++", "<", ">", "!"].contains(&operator))
            || self.matches("return")
    }
}
