//! Splits a shell line into words and operators. Rejects syntax that is complex or that differs between shells.

pub const MAX_DEPTH: usize = 32;

/// Longest first.
const OPERATORS: [&str; 21] = [
    "&>>", "<<<", "<<-", "&&", "||", "|&", "&>", ">>", ">|", ">&", "<<", "<&", "<>", "<", ">", "|", "&", ";", "(", ")",
    "\n",
];

pub enum Token<'a> {
    Word(Word<'a>),
    Operator(&'static str),
}

#[derive(Default)]
pub struct Word<'a> {
    pub source_text: &'a str,
    /// The word after quote removal. Expansions are not evaluated.
    pub text: String,
    /// The command lines of its command and process substitutions.
    pub substitutions: Vec<&'a str>,
}

pub fn tokenize_line(line: &str) -> Option<Vec<Token<'_>>> {
    Lexer { remaining_input: line, depth: 0 }.read_tokens()
}

struct Lexer<'a> {
    remaining_input: &'a str,
    /// The number of unclosed substitutions.
    depth: usize,
}

impl<'a> Lexer<'a> {
    /// Reads to the end or, in a substitution, past its closing parenthesis.
    fn read_tokens(&mut self) -> Option<Vec<Token<'a>>> {
        let (mut tokens, mut heredocs, mut open_paren_count) = (Vec::new(), Vec::new(), 0usize);
        loop {
            while self.consume_text(" ") || self.consume_text("\t") || self.consume_text("\\\n") {}
            if self.remaining_input.starts_with('#') {
                self.remaining_input =
                    &self.remaining_input[self.remaining_input.find('\n').unwrap_or(self.remaining_input.len())..];
            }
            if self.remaining_input.is_empty() {
                return (self.depth == 0).then_some(tokens);
            }
            let text_after_descriptor =
                self.remaining_input.trim_start_matches(|character: char| character.is_ascii_digit());
            self.remaining_input = if text_after_descriptor.starts_with(['<', '>']) {
                text_after_descriptor
            } else {
                self.remaining_input
            };
            // Arithmetic, in which `<<` opens no here-document.
            if self.remaining_input.starts_with("((") {
                return None;
            }
            let operator = if self.is_at_process_substitution() {
                None
            } else {
                OPERATORS.into_iter().find(|operator| self.consume_text(operator))
            };
            match operator {
                Some("(") => open_paren_count += 1,
                Some(")") if open_paren_count == 0 => return (self.depth > 0 && heredocs.is_empty()).then_some(tokens),
                Some(")") => open_paren_count -= 1,
                Some("\n") => {
                    heredocs.drain(..).try_for_each(|(delimiter, is_quoted, strips_tabs): (String, _, _)| {
                        self.skip_heredoc(&delimiter, is_quoted, strips_tabs)
                    })?
                }
                Some(_) => {}
                None => {
                    let word = self.read_word().filter(|word| word.source_text != "case")?;
                    if let Some(Token::Operator(heredoc_operator @ ("<<" | "<<-"))) = tokens.last() {
                        heredocs.push((word.text.clone(), word.text != word.source_text, *heredoc_operator == "<<-"));
                    }
                    tokens.push(Token::Word(word));
                }
            }
            tokens.extend(operator.map(Token::Operator));
        }
    }

    fn skip_heredoc(&mut self, delimiter: &str, is_quoted: bool, strips_tabs: bool) -> Option<()> {
        while !self.remaining_input.is_empty() && !delimiter.contains(['$', '`', '\\']) {
            let (line, remaining_input) = self.remaining_input.split_once('\n').unwrap_or((self.remaining_input, ""));
            self.remaining_input = remaining_input;
            if delimiter == if strips_tabs { line.trim_start_matches('\t') } else { line } {
                return Some(());
            }
            if !is_quoted && line.ends_with('\\') {
                break;
            }
        }
        None
    }

    fn read_word(&mut self) -> Option<Word<'a>> {
        let (start, mut word, mut in_quotes) = (self.remaining_input, Word::default(), false);
        while let Some(character) = self.remaining_input.chars().next() {
            let previous_input = self.remaining_input;
            if self.remaining_input.starts_with("$(") || (!in_quotes && self.is_at_process_substitution()) {
                let mut nested_lexer = Lexer {
                    remaining_input: &previous_input[2..],
                    depth: Some(self.depth + 1).filter(|depth| *depth < MAX_DEPTH)?,
                };
                nested_lexer.read_tokens()?;
                self.remaining_input = nested_lexer.remaining_input;
                word.substitutions.push(&previous_input[2..previous_input.len() - self.remaining_input.len() - 1]);
            } else if self.consume_text("`") {
                word.substitutions.push(self.read_until_terminator('`', &['\\'])?);
            } else if self.consume_text("${") {
                self.read_until_terminator('}', &['\\', '\'', '"', '`', '(', '{', '='])?;
            } else if self.remaining_input.starts_with("$[") || (!in_quotes && self.remaining_input.starts_with("$'")) {
                return None;
            } else if !in_quotes && " \t\n|&;()<>".contains(character) {
                break;
            } else {
                self.remaining_input = &previous_input[character.len_utf8()..];
                match character {
                    '"' => in_quotes = !in_quotes,
                    '\'' if !in_quotes => word.text += self.read_until_terminator('\'', &[])?,
                    '\\' if !in_quotes || self.remaining_input.starts_with(['"', '\\', '$', '`', '\n']) => {
                        let escaped_char = self.remaining_input.chars().next()?;
                        self.remaining_input = &self.remaining_input[escaped_char.len_utf8()..];
                        word.text.extend(Some(escaped_char).filter(|escaped_char| *escaped_char != '\n'));
                    }
                    _ => word.text.push(character),
                }
                continue;
            }
            word.text += &previous_input[..previous_input.len() - self.remaining_input.len()];
        }
        word.source_text = &start[..start.len() - self.remaining_input.len()];
        (!in_quotes).then_some(word)
    }

    fn read_until_terminator(&mut self, terminator: char, forbidden_chars: &[char]) -> Option<&'a str> {
        let (content, remaining_input) =
            self.remaining_input.split_once(terminator).filter(|(content, _)| !content.contains(forbidden_chars))?;
        self.remaining_input = remaining_input;
        Some(content)
    }

    fn is_at_process_substitution(&self) -> bool {
        self.remaining_input.starts_with("<(") || self.remaining_input.starts_with(">(")
    }

    fn consume_text(&mut self, text: &str) -> bool {
        self.remaining_input.strip_prefix(text).map(|remaining_input| self.remaining_input = remaining_input).is_some()
    }
}
