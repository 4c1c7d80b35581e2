//! Parses PowerShell expressions and batch file variables.

use super::cursor::is_word_char;
use super::shell::{Parser, build_assignment};
use super::tree::{Node, Step};

impl Parser<'_> {
    pub fn is_expression_start(&self) -> bool {
        self.cursor.remaining_text().starts_with(['$', '(', '[', '"', '\'', '{'])
            || self.cursor.starts_with("@{")
            || self.cursor.starts_with("@(")
    }

    /// Parses `$name = pipeline`, `key = value` in a hash table, or `set name=value`. `first_word` has been consumed.
    pub fn parse_powershell_assignment(&mut self, first_word: &str) -> Option<Node> {
        self.skip_whitespace();
        let mut name = first_word.trim_start_matches('$').rsplit(':').next()?;
        if first_word.eq_ignore_ascii_case("set") {
            name = self.cursor.take_while(is_word_char);
            self.cursor.consume("=").then_some(())?;
            return Some(build_assignment(
                name.to_uppercase(),
                false,
                Node::Text(self.cursor.take_while(|ch| ch != '\n').into()),
            ));
        }
        let is_append = self.cursor.starts_with("+=");
        if name.is_empty() || !(self.cursor.consume("=") || self.cursor.consume("+=")) {
            return None;
        }
        let value = self.parse_pipeline().unwrap_or(Node::Group(Vec::new()));
        Some(match first_word.starts_with('$') {
            true => build_assignment(name.to_uppercase(), is_append, value),
            false => Node::KeyValue(name.into(), Box::new(value)),
        })
    }

    /// Parses `($name in values)`, after the keyword `foreach`.
    pub fn parse_foreach(&mut self) -> Option<Node> {
        self.skip_whitespace();
        self.cursor.consume("($").then_some(())?;
        let name = self.cursor.take_while(is_word_char).to_uppercase();
        self.cursor.consume(" in ").then(|| Node::ForEach(vec![name], Box::new(self.parse_block(')'))))
    }

    /// Returns the names in the `param(…)` that starts the function body, or else those in `parameter_list`.
    pub fn parse_parameters(&mut self, parameter_list: &str) -> Vec<String> {
        self.cursor.take_while(char::is_whitespace);
        let has_param_block =
            self.cursor.remaining_text().get(..5).is_some_and(|word| word.eq_ignore_ascii_case("param"));
        let parameter_list =
            if has_param_block { self.cursor.take_while(|ch| ch != ')' && ch != '}') } else { parameter_list };
        let parse_name =
            |text: &str| text.chars().take_while(|&ch| is_word_char(ch)).collect::<String>().to_uppercase();
        parameter_list.split('$').skip(1).map(parse_name).collect()
    }

    pub fn parse_powershell_variable(&mut self) -> Node {
        let mut name = self.cursor.take_while(is_word_char);
        if ["env", "script", "global"].iter().any(|scope| scope.eq_ignore_ascii_case(name)) && self.cursor.consume(":")
        {
            name = self.cursor.take_while(is_word_char);
        }
        Node::Name(name.to_uppercase())
    }

    /// Parses `%name%`. The first `%` has been consumed.
    pub fn parse_batch_variable(&mut self) -> Option<Node> {
        let start = self.cursor.offset;
        let name = self.cursor.take_while(is_word_char);
        if name.len() > 2 && self.cursor.consume("%") {
            return Some(Node::Name(name.to_uppercase()));
        }
        self.cursor.offset = start;
        None
    }

    pub fn parse_powershell_word(&mut self) -> Node {
        self.cursor.add_token_count(1);
        if self.cursor.consume(",") {
            return Node::Text(" ".into());
        }
        let Some(value) = self.parse_primary_expr() else { return self.parse_word() };
        let mut steps = Vec::new();
        loop {
            self.cursor.add_token_count(1);
            let member_text =
                self.cursor.remaining_text().strip_prefix('.').or(self.cursor.remaining_text().strip_prefix("::"));
            if let Some(suffix) = member_text.filter(|suffix| suffix.starts_with(is_word_char)) {
                self.cursor.offset = self.cursor.source.len() - suffix.len();
                steps.push(Step::Member(self.cursor.take_while(is_word_char).into()));
            } else if !steps.is_empty() && self.cursor.consume("(") {
                steps.push(Step::Call(self.parse_arguments()));
            } else if self.cursor.consume("[") {
                self.cursor.take_while(|ch| ch != ']' && ch != '\n');
                self.cursor.consume("]");
            } else if self.cursor.remaining_text().starts_with(['\\', '/']) {
                return Node::Concat(vec![value.with_steps(steps), self.parse_word()]);
            } else {
                return value.with_steps(steps);
            }
        }
    }

    fn parse_primary_expr(&mut self) -> Option<Node> {
        let mut parts = Vec::new();
        Some(if ["(", "$(", "@("].iter().any(|opening_delimiter| self.cursor.consume(opening_delimiter)) {
            self.parse_block(')')
        } else if self.cursor.consume("{") || self.cursor.consume("@{") {
            self.parse_block('}')
        } else if self.cursor.consume("@'") {
            Node::Text(self.cursor.take_until("\n'@").into())
        } else if self.cursor.consume("@\"") {
            self.parse_interpolated_text(&mut parts, Some("\n\"@"));
            Node::from_parts(parts)
        } else if self.cursor.consume("[") {
            let name = self.cursor.take_while(|ch| is_word_char(ch) || ch == '.').to_lowercase();
            self.cursor.take_while(|ch| ch == '[' || ch == ']');
            // Without `::` the type is a cast, and the next word is the value.
            let is_class = self.cursor.starts_with("::");
            if is_class { Node::Name(name.trim_start_matches("system.").into()) } else { Node::Text(String::new()) }
        } else if self.cursor.remaining_text().strip_prefix('$').is_some_and(|name| name.starts_with(is_word_char)) {
            self.cursor.next_char();
            self.parse_powershell_variable()
        } else {
            return None;
        })
    }

    fn parse_arguments(&mut self) -> Vec<Node> {
        let (mut arguments, mut parts) = (Vec::new(), Vec::new());
        if !self.cursor.enter_nesting() {
            return arguments;
        }
        loop {
            self.cursor.take_while(|ch| ch.is_whitespace() || ch == '+');
            let start = self.cursor.offset;
            if self.cursor.consume(",") {
                arguments.push(Node::from_parts(std::mem::take(&mut parts)));
                continue;
            }
            let part = self.parse_powershell_word();
            if self.cursor.offset == start {
                break;
            }
            parts.push(part);
        }
        self.cursor.consume(")");
        self.cursor.depth -= 1;
        arguments.extend((!parts.is_empty()).then(|| Node::from_parts(parts)));
        arguments
    }
}
