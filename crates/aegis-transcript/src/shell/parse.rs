//! Parses a shell line into the structure that determines its exit code.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::lex;
use super::lex::{MAX_DEPTH, Token, Word};

pub struct Statement<'a> {
    /// Each pipeline, with whether `||` rather than `&&` comes before it.
    pub chain: Vec<(bool, Pipeline<'a>)>,
    pub is_background: bool,
}

pub struct Pipeline<'a> {
    pub is_negated: bool,
    pub stages: Vec<Command<'a>>,
}

#[derive(Default)]
pub struct Command<'a> {
    pub assignments: Vec<String>,
    pub words: Vec<String>,
    /// Files that its output is redirected to.
    pub output_paths: Vec<String>,
    pub substitutions: Vec<&'a str>,
    pub block: Option<(Block, Vec<Statement<'a>>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Braces,
    Subshell,
    /// A condition or a loop, whose parts may or may not run.
    Control,
}

pub fn parse(line: &str) -> Option<Vec<Statement<'_>>> {
    Parser(lex::tokenize_line(line)?.into_iter().peekable()).parse_statements(None, 0)
}

struct Parser<'a>(Peekable<IntoIter<Token<'a>>>);

impl<'a> Parser<'a> {
    fn parse_statements(&mut self, terminator: Option<&str>, depth: usize) -> Option<Vec<Statement<'a>>> {
        let is_control_block = matches!(terminator, Some("fi" | "done"));
        let mut statements = Vec::new();
        (depth < MAX_DEPTH).then_some(())?;
        loop {
            while self.consume_any_token(&["\n", ";"])
                || (is_control_block && self.consume_any_token(&["then", "elif", "else", "do"]))
            {}
            if (terminator.is_none() && self.0.peek().is_none()) || self.consume_any_token(terminator.as_slice()) {
                return Some(statements);
            }
            let mut chain = vec![(false, self.parse_pipeline(depth)?)];
            while let Some(operator) = ["&&", "||"].into_iter().find(|operator| self.consume_any_token(&[operator])) {
                chain.push((operator == "||", self.parse_pipeline(depth)?));
            }
            statements.push(Statement { chain, is_background: self.consume_any_token(&["&"]) });
        }
    }

    fn parse_pipeline(&mut self, depth: usize) -> Option<Pipeline<'a>> {
        while self.consume_any_token(&["\n"]) {}
        let (is_negated, mut stages) = (self.consume_any_token(&["!"]), vec![self.parse_command(depth)?]);
        while self.consume_any_token(&["|", "|&"]) {
            while self.consume_any_token(&["\n"]) {}
            stages.push(self.parse_command(depth)?);
        }
        Some(Pipeline { is_negated, stages })
    }

    fn parse_command(&mut self, depth: usize) -> Option<Command<'a>> {
        const BLOCK_DELIMITERS: [(&[&str], &str, Block); 4] = [
            (&["("], ")", Block::Subshell),
            (&["{"], "}", Block::Braces),
            (&["if"], "fi", Block::Control),
            (&["for", "until", "while"], "done", Block::Control),
        ];
        let mut command = Command::default();
        if let Some((_, terminator, block)) =
            BLOCK_DELIMITERS.into_iter().find(|(start_tokens, ..)| self.consume_any_token(start_tokens))
        {
            command.block = Some((block, self.parse_statements(Some(terminator), depth + 1)?));
        } else if self.consume_any_token(&["[["]) {
            while !self.consume_any_token(&["]]"]) {
                self.0.next()?;
            }
            command.words.push("[[".into());
        } else if self
            .consume_any_token(&["!", "}", "coproc", "do", "done", "elif", "else", "fi", "function", "select", "then"])
        {
            return None;
        }

        let mut is_empty = command.block.is_none() && command.words.is_empty();
        loop {
            if let Some(Token::Operator(operator)) =
                self.0.next_if(|token| matches!(token, Token::Operator(operator) if operator.contains(['<', '>'])))
            {
                let target = self.parse_word(&mut command)?;
                command
                    .output_paths
                    .extend(matches!(operator, ">" | ">>" | ">|" | "&>" | "&>>").then_some(target.text));
            } else if command.block.is_none()
                && let Some(word) = self.parse_word(&mut command)
            {
                let is_assignment = command.words.is_empty()
                    && word.source_text.split_once('=').is_some_and(|(name, _)| is_variable_name(name));
                if is_assignment { &mut command.assignments } else { &mut command.words }.push(word.text);
            } else {
                // A parenthesis here defines a function or an array.
                return (!is_empty && !self.consume_any_token(&["("])).then_some(command);
            }
            is_empty = false;
        }
    }

    fn parse_word(&mut self, command: &mut Command<'a>) -> Option<Word<'a>> {
        let Token::Word(word) = self.0.next_if(|token| matches!(token, Token::Word(_)))? else { return None };
        command.substitutions.extend(&word.substitutions);
        Some(word)
    }

    /// Consumes the next token if it is an operator or an unquoted word in `expected`.
    fn consume_any_token(&mut self, expected: &[&str]) -> bool {
        let is_expected = |token: &Token| match token {
            Token::Word(Word { source_text: text, .. }) | Token::Operator(text) => expected.contains(text),
        };
        self.0.next_if(is_expected).is_some()
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.trim_end_matches('+').chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
