//! Parses shell syntax: pipelines, redirections, quoting and substitution. `powershell` adds PowerShell's forms.

use super::cursor::{Cursor, is_word_char, parse_escapes};
use super::tree::{Command, Node, PLACEHOLDER, PLACEHOLDER_TEXT, ParsedChunk, get_trailing_text, push_char};

/// Keywords that affect only control flow or scope. Every branch is analyzed, so they are discarded.
const KEYWORDS: [&str; 18] = [
    "if", "then", "else", "elif", "fi", "while", "until", "do", "done", "esac", "!", "export", "local", "readonly",
    "declare", "typeset", "$", "return",
];

pub fn parse(cursor: Cursor, is_powershell: bool) -> ParsedChunk {
    let mut parser = Parser { cursor, is_powershell, here_document_range: None, in_backticks: false };
    let statements = parser.parse_statements(None);
    ParsedChunk { statements, exceeds_limit: parser.cursor.exceeds_limit, end: parser.cursor.offset }
}

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    is_powershell: bool,
    /// The end offset of the current line, and the offset after its here-documents, at which parsing resumes.
    here_document_range: Option<(usize, usize)>,
    in_backticks: bool,
}

impl Parser<'_> {
    fn parse_statements(&mut self, terminator: Option<char>) -> Vec<Node> {
        let mut statements = Vec::new();
        loop {
            self.skip_whitespace();
            let start = self.cursor.offset;
            match self.cursor.peek() {
                None => break,
                Some(ch) if Some(ch) == terminator => {
                    self.cursor.next_char();
                    break;
                }
                Some('\n') => {
                    self.skip_newline();
                    if terminator.is_none() && self.cursor.is_chunk_full() {
                        break;
                    }
                }
                Some(_) => statements.extend(self.parse_statement().map(|node| Node::Statement(start, Box::new(node)))),
            }
            if self.cursor.offset == start {
                self.cursor.next_char();
            }
        }
        statements
    }

    /// Parses statements up to `terminator`. The opening bracket has been consumed.
    pub fn parse_block(&mut self, terminator: char) -> Node {
        if !self.cursor.enter_nesting() {
            return Node::Group(Vec::new());
        }
        let was_in_backticks = std::mem::replace(&mut self.in_backticks, terminator == '`');
        let statements = self.parse_statements(Some(terminator));
        self.in_backticks = was_in_backticks;
        self.cursor.depth -= 1;
        Node::from_group(statements)
    }

    fn skip_newline(&mut self) {
        let here_document_range = self.here_document_range.take_if(|(line_end, _)| *line_end <= self.cursor.offset);
        self.cursor.offset = here_document_range
            .map_or(self.cursor.offset + 1, |(_, resume_offset)| resume_offset.max(self.cursor.offset + 1));
    }

    pub fn skip_whitespace(&mut self) {
        loop {
            self.cursor.take_while(|ch| ch != '\n' && ch.is_whitespace());
            if self.is_powershell && self.cursor.consume("<#") {
                self.cursor.take_until("#>");
            } else if self.cursor.starts_with("#") {
                self.cursor.take_while(|ch| ch != '\n');
            } else if !(self.cursor.consume("\\\n")
                || self.is_powershell && (self.cursor.consume("`\n") || self.cursor.consume("^\n")))
            {
                return;
            }
        }
    }

    fn parse_statement(&mut self) -> Option<Node> {
        let start = self.cursor.offset;
        let first_word = self.cursor.take_while(|ch| is_word_char(ch) || "-!$:".contains(ch));
        let is_whole_word = self.cursor.peek().is_none_or(|ch| ch.is_whitespace() || ch == ';');
        if is_whole_word && KEYWORDS.contains(&first_word) {
            return None;
        }
        if is_whole_word && first_word == "for" && !self.is_powershell {
            let mut words = self.parse_command().words.into_iter();
            let name = words.next()?.as_literal()?.to_owned();
            return Some(Node::ForEach(vec![name], Box::new(Node::List(words.skip(1).collect()))));
        }
        if self.is_powershell
            && first_word.eq_ignore_ascii_case("foreach")
            && let Some(loop_node) = self.parse_foreach()
        {
            return Some(loop_node);
        }
        if is_whole_word && first_word.eq_ignore_ascii_case("function") {
            self.skip_whitespace();
            let name = self.cursor.take_while(|ch| is_word_char(ch) || ch == '-');
            return Some(self.parse_function(name));
        }
        if !self.is_powershell
            && !first_word.is_empty()
            && (self.cursor.starts_with("()") || self.cursor.starts_with(" ()"))
        {
            return Some(self.parse_function(first_word));
        }
        let assignment = if self.is_powershell {
            self.parse_powershell_assignment(first_word)
        } else {
            self.parse_assignment(first_word)
        };
        assignment.or_else(|| {
            self.cursor.offset = start;
            self.parse_pipeline()
        })
    }

    fn parse_function(&mut self, name: &str) -> Node {
        self.cursor.add_token_count(16);
        self.skip_whitespace();
        let parameter_list =
            if self.cursor.consume("(") { self.cursor.take_while(|ch| ch != ')' && ch != '{') } else { "" };
        self.cursor.take_while(|ch| ch.is_whitespace() || ch == ')');
        let has_body = self.cursor.consume("{");
        let parameters = match self.is_powershell {
            true => self.parse_parameters(parameter_list),
            false => (1..=9).map(|position| position.to_string()).collect(),
        };
        let body = if has_body { self.parse_block('}') } else { Node::Group(Vec::new()) };
        Node::new_function(Some(name.to_lowercase()), parameters, body)
    }

    fn parse_assignment(&mut self, name: &str) -> Option<Node> {
        let is_append = self.cursor.starts_with("+=");
        if name.is_empty()
            || !name.chars().all(is_word_char)
            || !(self.cursor.consume("=") || self.cursor.consume("+="))
        {
            return None;
        }
        let value = if self.cursor.consume("(") { self.parse_array() } else { self.parse_word() };
        Some(build_assignment(name.to_owned(), is_append, value))
    }

    fn parse_array(&mut self) -> Node {
        let mut items = Vec::new();
        loop {
            self.skip_whitespace();
            let start = self.cursor.offset;
            if !self.cursor.consume("\n") {
                items.push(self.parse_word());
            }
            if self.cursor.consume(")") || self.cursor.offset == start {
                return Node::List(items);
            }
        }
    }

    pub fn parse_pipeline(&mut self) -> Option<Node> {
        let mut commands = vec![self.parse_command()];
        while !self.cursor.consume("||") && (self.cursor.consume("|&") || self.cursor.consume("|")) {
            self.skip_whitespace();
            while self.cursor.starts_with("\n") {
                self.skip_newline();
                self.skip_whitespace();
            }
            commands.push(self.parse_command());
        }
        commands.retain(|command| {
            !(command.words.is_empty() && command.output_paths.is_empty() && command.input_paths.is_empty())
        });
        (!commands.is_empty()).then_some(Node::Pipeline(commands))
    }

    fn parse_command(&mut self) -> Command {
        // A command takes as much memory as several words.
        self.cursor.add_token_count(4);
        let mut command = Command::default();
        self.skip_whitespace();
        if self.is_powershell {
            command.is_expression = !self.cursor.consume("& ") && self.is_expression_start();
        } else if let Some(terminator) =
            [("(", ')'), ("{ ", '}'), ("{\n", '}')].iter().find(|(opening, _)| self.cursor.starts_with(opening))
        {
            self.cursor.next_char();
            command.is_expression = true;
            command.words.push(self.parse_block(terminator.1));
        }
        loop {
            self.skip_whitespace();
            let start = self.cursor.offset;
            if !self.parse_redirection(&mut command) {
                let word = if self.is_powershell { self.parse_powershell_word() } else { self.parse_word() };
                if self.cursor.offset == start {
                    return command;
                }
                command.words.push(word);
            }
        }
    }

    fn parse_redirection(&mut self, command: &mut Command) -> bool {
        let rest = self.cursor.remaining_text();
        let operator = rest.strip_prefix(|ch: char| ch.is_ascii_digit() || ch == '&').unwrap_or(rest);
        if !operator.starts_with(['<', '>']) || operator[1..].starts_with('(') {
            return false;
        }
        self.cursor.offset += rest.len() - operator.len();
        // In documentation, `<name>` is a placeholder and not a redirection.
        let name_length = operator[1..]
            .chars()
            .take(60)
            .take_while(|&ch| is_word_char(ch) || ch == '-')
            .map(char::len_utf8)
            .sum::<usize>();
        if operator.starts_with('<') && name_length > 0 && operator[1 + name_length..].starts_with('>') {
            self.cursor.offset += name_length + 2;
            command.words.push(Node::Concat(vec![Node::Text("_".into()), self.parse_word()]));
            return true;
        }
        let operator = self.cursor.take_while(|ch| "<>&".contains(ch));
        if operator == "<<" {
            command.input = Some(self.parse_here_document());
            return true;
        }
        self.cursor.consume("|");
        self.skip_whitespace();
        let word = self.parse_word();
        match operator {
            "<<<" => command.input = Some(word),
            "<" | "<&" => command.input_paths.push(word),
            _ if operator.ends_with('&') && word.as_literal().is_some_and(|text| text.len() == 1) => {}
            _ => command.output_paths.push(word),
        }
        true
    }

    fn parse_here_document(&mut self) -> Node {
        self.cursor.consume("-");
        self.skip_whitespace();
        let is_quoted = self.cursor.remaining_text().starts_with(['\'', '"', '\\']);
        let delimiter =
            self.cursor.take_while(|ch| is_word_char(ch) || "'\"\\-".contains(ch)).trim_matches(['\'', '"', '\\']);
        let source = self.cursor.source;
        let (line_end, start) = self
            .here_document_range
            .filter(|(_, resume_offset)| *resume_offset >= self.cursor.offset)
            .unwrap_or_else(|| {
                let line_end =
                    self.cursor.remaining_text().find('\n').map_or(source.len(), |length| self.cursor.offset + length);
                (line_end, source.len().min(line_end + 1))
            });
        let lines = source[start..].split_inclusive('\n');
        let end = start + lines.take_while(|line| line.trim() != delimiter).map(str::len).sum::<usize>();
        // Without a closing delimiter, `<<` is a shift operator or a typo, and the following lines are code.
        if end == source.len() {
            self.here_document_range = Some((source.len(), source.len()));
            return Node::Group(Vec::new());
        }
        self.here_document_range =
            Some((line_end, source[end..].find('\n').map_or(source.len(), |length| end + length + 1)));
        if is_quoted || !self.cursor.enter_nesting() {
            return Node::Text(source[start..end].into());
        }
        let cursor = Cursor { source: &source[..end], offset: start, ..self.cursor };
        let mut body_parser = Parser { cursor, is_powershell: false, here_document_range: None, in_backticks: false };
        let mut parts = Vec::new();
        body_parser.parse_interpolated_text(&mut parts, None);
        self.cursor.depth -= 1;
        self.cursor.exceeds_limit |= body_parser.cursor.exceeds_limit;
        self.cursor.add_token_count(parts.len());
        Node::from_parts(parts)
    }

    pub fn parse_word(&mut self) -> Node {
        let mut parts = Vec::new();
        let mut brace_depth = 0usize;
        self.cursor.add_token_count(1);
        if !self.is_powershell && (self.cursor.consume("<(") || self.cursor.consume(">(")) {
            return self.parse_block(')');
        }
        while let Some(ch) = self.cursor.peek() {
            let is_terminator = ch == '}' && brace_depth == 0 || ch == '`' && self.in_backticks;
            let is_operator = matches!(ch, ';' | '&' | '|' | '<' | '>' | '(' | ')');
            if is_terminator || ch.is_whitespace() || is_operator || self.is_powershell && matches!(ch, ',' | '{') {
                break;
            }
            self.cursor.next_char();
            brace_depth = (brace_depth + usize::from(ch == '{')).saturating_sub(usize::from(ch == '}'));
            match ch {
                '\'' => get_trailing_text(&mut parts).push_str(self.cursor.take_until("'")),
                '"' => self.parse_interpolated_text(&mut parts, Some("\"")),
                '$' if !self.is_powershell && self.cursor.consume("'") => {
                    parts.push(parse_escapes(self.cursor.take_until("'")));
                    self.cursor.add_token_count(2);
                }
                '^' if self.is_powershell => {}
                _ if ch == self.get_escape_char() => {
                    self.cursor
                        .next_char()
                        .into_iter()
                        .filter(|&ch| ch != '\n')
                        .for_each(|ch| push_char(&mut parts, ch));
                }
                _ => self.parse_expansion(ch, &mut parts),
            }
        }
        Node::from_parts(parts)
    }

    fn get_escape_char(&self) -> char {
        if self.is_powershell { '`' } else { '\\' }
    }

    pub fn parse_interpolated_text(&mut self, parts: &mut Vec<Node>, terminator: Option<&str>) {
        while !terminator.is_some_and(|terminator| self.cursor.consume(terminator)) {
            let Some(ch) = self.cursor.next_char() else { return };
            match self.cursor.peek() {
                Some(next_char) if ch == self.get_escape_char() && "\"$`\\".contains(next_char) => {
                    self.cursor.next_char();
                    push_char(parts, next_char);
                }
                _ => self.parse_expansion(ch, parts),
            }
        }
    }

    /// Appends to `parts` the consumed `ch`, or the variable or substitution that it starts.
    fn parse_expansion(&mut self, ch: char, parts: &mut Vec<Node>) {
        let node = match ch {
            PLACEHOLDER => Node::Name(PLACEHOLDER_TEXT.into()),
            '`' if !self.is_powershell => self.parse_block('`'),
            '$' if self.cursor.consume("(") => self.parse_block(')'),
            '$' if self.cursor.consume("{") => self.parse_braced_variable(),
            '$' if self.cursor.consume("@") || self.cursor.consume("*") => Node::Name("@".into()),
            '$' if self.cursor.peek().is_some_and(is_word_char) => self.parse_variable(),
            '%' if self.is_powershell => match self.parse_batch_variable() {
                Some(variable) => variable,
                None => return push_char(parts, ch),
            },
            _ => return push_char(parts, ch),
        };
        parts.push(node);
        self.cursor.add_token_count(1);
    }

    fn parse_variable(&mut self) -> Node {
        if self.is_powershell {
            self.parse_powershell_variable()
        } else {
            Node::Name(self.cursor.take_while(is_word_char).into())
        }
    }

    /// Parses `${name}`, with its default value if it has one.
    fn parse_braced_variable(&mut self) -> Node {
        let name = self.parse_variable();
        if [":-", ":=", "-"].iter().any(|operator| self.cursor.consume(operator)) && self.cursor.enter_nesting() {
            let mut default_parts = Vec::new();
            self.parse_interpolated_text(&mut default_parts, Some("}"));
            self.cursor.depth -= 1;
            return Node::Group(vec![name, Node::from_parts(default_parts)]);
        }
        self.cursor.take_while(|ch| ch != '}' && ch != '\n');
        self.cursor.consume("}");
        name
    }
}

pub(super) fn build_assignment(name: String, is_append: bool, value: Node) -> Node {
    let value = if is_append { Node::Concat(vec![Node::Name(name.clone()), value]) } else { value };
    Node::Assign(vec![name], Box::new(value))
}
