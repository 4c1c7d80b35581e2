//! Parses the assignments, calls, strings, functions and imports in all branches of Python, JavaScript and TypeScript.

use super::cursor::{Cursor, MAX_NESTING};
use super::tokens::{Lexer, StringPart, Token, TokenKind};
use super::tree::{Node, ParsedChunk, Step};

const KEYWORDS: [&str; 31] = [
    "const", "let", "var", "my", "export", "default", "async", "await", "new", "if", "elif", "else", "while", "try",
    "except", "catch", "finally", "with", "not", "and", "or", "in", "is", "as", "do", "switch", "static", "public",
    "private", "void", "yield",
];

const BINDING_TOKENS: [&str; 6] = ["=", "+=", ":=", "=>", "lambda", "for"];

pub fn parse(cursor: Cursor, is_python: bool) -> ParsedChunk {
    let mut lexer = Lexer::new(cursor, is_python);
    let tokens = lexer.read_tokens();
    let mut parser = Parser { is_python, depth: 0, exceeds_limit: lexer.cursor.exceeds_limit };
    ParsedChunk {
        statements: parser.parse_statements(&tokens),
        exceeds_limit: parser.exceeds_limit,
        end: lexer.cursor.offset,
    }
}

struct Parser {
    is_python: bool,
    depth: usize,
    exceeds_limit: bool,
}

impl Parser {
    fn parse_nested_node(&mut self, parse_node: impl FnOnce(&mut Self) -> Node) -> Node {
        if self.depth == 2 * MAX_NESTING {
            self.exceeds_limit = true;
            return Node::Group(Vec::new());
        }
        self.depth += 1;
        let node = parse_node(self);
        self.depth -= 1;
        node
    }

    fn parse_block(&mut self, tokens: &[Token]) -> Node {
        self.parse_nested_node(|parser| Node::Group(parser.parse_statements(tokens)))
    }

    fn parse_statements(&mut self, mut tokens: &[Token]) -> Vec<Node> {
        let (mut statements, mut indent) = (Vec::new(), 0);
        while let Some(first_token) = tokens.first() {
            let mut length = self.find_statement_end(tokens);
            if let TokenKind::Newline(width) = first_token.kind {
                indent = width;
            } else if self.is_python && tokens.iter().take(2).any(|token| token.matches("def")) {
                let is_statement_end =
                    |token: &Token| matches!(token.kind, TokenKind::Newline(width) if width <= indent);
                length = tokens.iter().position(is_statement_end).unwrap_or(tokens.len());
                statements.extend(self.parse_def(&tokens[..length]));
            } else if length > 0 {
                statements.push(Node::Statement(first_token.offset, Box::new(self.parse_statement(&tokens[..length]))));
            }
            tokens = &tokens[length.max(1)..];
        }
        statements
    }

    fn find_statement_end(&self, tokens: &[Token]) -> usize {
        let opens_block =
            self.is_python && tokens[0].matches_any(&["if", "elif", "else", "for", "while", "with", "try", "except"]);
        let is_statement_end = |index: usize| {
            let (token, predecessor) = (&tokens[index], index.checked_sub(1).map(|predecessor| &tokens[predecessor]));
            if token.is_newline() {
                let has_continuation = tokens
                    .get(index + 1)
                    .is_some_and(|lookahead| lookahead.matches_any(&[".", "?.", "+", "?", ":", "||"]));
                return self.is_python
                    || predecessor.is_none_or(|predecessor| !predecessor.expects_operand() && !has_continuation);
            }
            let follows_block = !self.is_python
                && token.as_word().is_some()
                && predecessor.is_some_and(|predecessor| predecessor.as_group('{').is_some());
            token.matches(";")
                || opens_block && token.matches(":")
                || follows_block && !token.matches_any(&["from", "as", "of"])
        };
        (0..tokens.len()).find(|&index| is_statement_end(index)).unwrap_or(tokens.len())
    }

    fn parse_def(&mut self, tokens: &[Token]) -> Option<Node> {
        let start = tokens.iter().position(|token| token.matches("def"))?;
        let name = tokens.get(start + 1).and_then(Token::as_word).map(str::to_owned);
        let parameters =
            tokens.get(start + 2).and_then(|token| token.as_group('(')).map(parse_names).unwrap_or_default();
        let body = tokens
            .iter()
            .position(|token| token.matches(":") || token.is_newline())
            .map_or(&[][..], |index| &tokens[index..]);
        Some(Node::new_function(name, parameters, self.parse_block(body)))
    }

    fn parse_statement(&mut self, tokens: &[Token]) -> Node {
        match tokens {
            [keyword, rest @ ..] if keyword.matches("return") => Node::Return(Box::new(self.parse_expr(rest))),
            [keyword, operand, ..] if keyword.matches_any(&["import", "from"]) && operand.as_group('(').is_none() => {
                Node::Group(self.parse_imports(tokens))
            }
            [keyword, rest @ ..] if keyword.matches("with") => {
                Node::Group(split_items(rest).map(|item| self.parse_with_item(item)).collect())
            }
            [keyword, header, body @ ..] if keyword.matches_any(&["for", "if", "while"]) && !self.is_python => {
                let header = header.as_group('(').unwrap_or_default();
                let header = self.parse_for_each(header).unwrap_or_else(|| self.parse_block(header));
                let body =
                    body.first().and_then(|token| token.as_group('{')).filter(|_| body.len() == 1).unwrap_or(body);
                Node::Group(vec![header, self.parse_block(body)])
            }
            [keyword, _, ..] if keyword.matches("async") && tokens[1].matches("with") => {
                self.parse_statement(&tokens[1..])
            }
            _ => self.parse_expr(tokens),
        }
    }

    fn parse_with_item(&mut self, tokens: &[Token]) -> Node {
        match tokens {
            [value @ .., word, name] if word.matches("as") => {
                Node::Assign(parse_names(std::slice::from_ref(name)), Box::new(self.parse_expr(value)))
            }
            _ => self.parse_expr(tokens),
        }
    }

    /// Parses `names in values`, after the keyword `for`.
    fn parse_for_each(&mut self, tokens: &[Token]) -> Option<Node> {
        let index = tokens.iter().position(|token| token.matches_any(&["in", "of"]))?;
        let end =
            tokens[index..].iter().position(|token| token.matches("if")).map_or(tokens.len(), |length| index + length);
        Some(Node::ForEach(parse_names(&tokens[..index]), Box::new(self.parse_expr(&tokens[index + 1..end]))))
    }

    fn parse_imports(&mut self, tokens: &[Token]) -> Vec<Node> {
        let join_dotted_name =
            |tokens: &[Token]| tokens.iter().filter_map(Token::as_word).collect::<Vec<_>>().join(".");
        let keyword_index =
            tokens.iter().skip(1).position(|token| token.matches_any(&["import", "from"])).map(|index| index + 1);
        let (module, import_list) = match keyword_index {
            Some(index) if self.is_python => (join_dotted_name(&tokens[1..index]), &tokens[index + 1..]),
            Some(index) => {
                (self.parse_expr(&tokens[index + 1..]).as_literal().unwrap_or_default().into(), &tokens[1..index])
            }
            None => (String::new(), &tokens[1..]),
        };
        let build_import = |item: &[Token], is_member: bool| {
            let name = join_dotted_name(item.split(|token| token.matches("as")).next().unwrap_or_default());
            let local_name = if item.iter().any(|token| token.matches("as")) {
                join_dotted_name(&item[item.len() - 1..])
            } else {
                name.clone()
            };
            let path = if is_member { format!("{module}.{name}") } else { module.clone() };
            Node::Import(local_name, path.trim_start_matches("node:").trim_start_matches(['.', '/']).into())
        };
        let mut imports = Vec::new();
        for item in split_items(import_list) {
            match item.iter().find_map(|token| token.as_group('{').or(token.as_group('('))) {
                Some(members) => imports.extend(split_items(members).map(|member| build_import(member, true))),
                None => imports.push(build_import(item, self.is_python)),
            }
        }
        imports
    }

    fn parse_expr(&mut self, tokens: &[Token]) -> Node {
        self.parse_nested_node(|parser| {
            if !parser.is_python && tokens.iter().any(|token| token.matches(",")) {
                return Node::from_group(split_items(tokens).map(|operand| parser.parse_expr(operand)).collect());
            }
            let index = tokens.iter().position(|token| token.matches_any(&BINDING_TOKENS));
            let Some((lhs, [token, rhs @ ..])) = index.map(|index| tokens.split_at(index)) else {
                return parser.parse_operands(tokens);
            };
            if token.matches("for") {
                let loop_node = parser.parse_for_each(rhs).unwrap_or_else(|| parser.parse_operands(rhs));
                Node::Group(vec![loop_node, parser.parse_operands(lhs)])
            } else if token.matches("lambda") {
                let (parameters, body) = rhs.split_at(rhs.iter().position(|token| token.matches(":")).unwrap_or(0));
                Node::new_function(None, parse_names(parameters), Node::Return(Box::new(parser.parse_expr(body))))
            } else if token.matches("=>") {
                let parameters = lhs.iter().rev().find_map(|token| token.as_group('(')).unwrap_or(lhs);
                let body = match rhs.first().and_then(|token| token.as_group('{')) {
                    Some(block) => parser.parse_block(block),
                    None => Node::Return(Box::new(parser.parse_expr(rhs))),
                };
                Node::new_function(None, parse_names(parameters), body)
            } else if token.matches("=") {
                parser.parse_assignment_chain(tokens)
            } else {
                let value = parser.parse_expr(rhs);
                parser.parse_assignment(lhs, token.matches("+="), value)
            }
        })
    }

    /// Parses `a = value`, or `a = b = value`, which compilers emit with hundreds of targets.
    fn parse_assignment_chain(&mut self, mut tokens: &[Token]) -> Node {
        let mut targets = Vec::new();
        while let Some(index) = tokens
            .iter()
            .position(|token| token.matches_any(&BINDING_TOKENS))
            .filter(|&index| tokens[index].matches("="))
        {
            targets.push(&tokens[..index]);
            tokens = &tokens[index + 1..];
        }
        let value = self.parse_expr(tokens);
        if let [target] = targets[..] {
            return self.parse_assignment(target, false, value);
        }
        let assignments =
            targets.into_iter().map(|target| self.parse_assignment(target, false, Node::Name("=".into())));
        Node::Group([Node::Assign(vec!["=".into()], Box::new(value))].into_iter().chain(assignments).collect())
    }

    fn parse_assignment(&mut self, target: &[Token], is_append: bool, mut value: Node) -> Node {
        let target = target.split(|token| token.matches(":")).next().unwrap_or_default();
        let target =
            &target[target.iter().take_while(|token| token.is_newline() || token.matches_any(&KEYWORDS)).count()..];
        let (prefix, target) = match target {
            [receiver, dot, field @ ..] if receiver.matches_any(&["self", "this", "exports"]) && dot.matches(".") => {
                (".", field)
            }
            _ => ("", target),
        };
        if let [pattern] = target
            && let Some(fields) = pattern.as_group('{')
        {
            return parse_destructuring(fields, value);
        }
        let target_names: Vec<_> = parse_names(target).iter().map(|name| format!("{prefix}{name}")).collect();
        let is_member = target.get(1).is_some_and(|token| token.matches(".") || token.as_group('[').is_some());
        if let Some(name) = target_names.first().filter(|_| is_append || is_member) {
            let key = target
                .last()
                .and_then(|token| token.as_word().map(str::to_owned).or_else(|| self.parse_key(token.as_group('[')?)));
            let pair_with_target = |value| vec![Node::Name(name.clone()), value];
            value = match key.filter(|_| is_member) {
                Some(key) => Node::Group(pair_with_target(Node::List(vec![Node::KeyValue(key, Box::new(value))]))),
                None if is_member => Node::Group(pair_with_target(value)),
                None => Node::Concat(pair_with_target(value)),
            };
        }
        Node::Assign(target_names, Box::new(value))
    }

    fn parse_key(&mut self, tokens: &[Token]) -> Option<String> {
        match tokens {
            [Token { kind: TokenKind::Text(string_parts), .. }] if string_parts.len() == 1 => {
                self.parse_string(string_parts).as_literal().map(str::to_owned)
            }
            [token] => token.as_word().map(str::to_owned),
            _ => None,
        }
    }

    /// Parses operands separated by operators. `+` concatenates, `/` joins a path, and `%` applies a format.
    fn parse_operands(&mut self, mut tokens: &[Token]) -> Node {
        if let [token] = tokens
            && !matches!(token.kind, TokenKind::Operator(_) | TokenKind::Newline(_))
            && !token.matches_any(&KEYWORDS)
        {
            return self.parse_primary(token);
        }
        let (mut operands, mut parts) = (Vec::new(), Vec::new());
        let mut is_concat = false;
        while let Some(token) = tokens.first() {
            if matches!(token.kind, TokenKind::Operator(_) | TokenKind::Newline(_)) || token.matches_any(&KEYWORDS) {
                is_concat |= token.matches_any(&["+", "/", "%"]);
                tokens = &tokens[1..];
                if token.matches("/") {
                    parts.push(Node::Text("/".into()));
                } else if token.matches("%") && !tokens.is_empty() {
                    let format = Node::from_parts(std::mem::take(&mut parts));
                    let steps = vec![Step::Member("format".into()), Step::Call(vec![self.parse_chain(&mut tokens)])];
                    operands.push(format.with_steps(steps));
                }
                continue;
            }
            let is_adjacent_text = self.is_python
                && matches!((&token.kind, parts.last()), (TokenKind::Text(_), Some(Node::Text(_) | Node::Concat(_))));
            if !is_concat && !is_adjacent_text && !parts.is_empty() {
                operands.push(Node::from_parts(std::mem::take(&mut parts)));
            }
            parts.push(self.parse_chain(&mut tokens));
            is_concat = false;
            if tokens.first().is_some_and(|lookahead| {
                !lookahead.matches_any(&["+", "/", "%"])
                    && !lookahead.is_newline()
                    && !matches!(lookahead.kind, TokenKind::Text(_))
            }) {
                operands.push(Node::from_parts(std::mem::take(&mut parts)));
            }
        }
        operands.extend((!parts.is_empty()).then(|| Node::from_parts(parts)));
        Node::from_group(operands)
    }

    /// Parses one value and the members, indexes and calls after it. Consumes at least one token.
    fn parse_chain(&mut self, tokens: &mut &[Token]) -> Node {
        if let Some(function) = self.parse_function(tokens) {
            return function;
        }
        let value = self.parse_primary(&tokens[0]);
        *tokens = &tokens[1..];
        let mut steps = Vec::new();
        loop {
            let (step, rest) = match *tokens {
                [line, dot, ..] if line.is_newline() && dot.matches_any(&[".", "?."]) => (None, &tokens[1..]),
                [dot, Token { kind: TokenKind::Word(name), .. }, rest @ ..]
                    if dot.matches_any(&[".", "?.", "::", "->"]) =>
                {
                    (Some(Step::Member((*name).into())), rest)
                }
                [Token { kind: TokenKind::Brackets('(', contents), .. }, rest @ ..] => {
                    (Some(Step::Call(self.parse_items(contents))), rest)
                }
                [Token { kind: TokenKind::Brackets('[', contents), .. }, rest @ ..] => match &contents[..] {
                    [colons, minus, _] if colons.matches("::") && minus.matches("-") => {
                        steps.push(Step::Member("reverse".into()));
                        (Some(Step::Call(Vec::new())), rest)
                    }
                    _ => (Some(Step::Index(self.parse_expr(contents))), rest),
                },
                _ => return value.with_steps(steps),
            };
            steps.extend(step);
            *tokens = rest;
        }
    }

    /// Parses `function name(…) {…}` or the method `name(…) {…}`, with or without a return type.
    fn parse_function(&mut self, tokens: &mut &[Token]) -> Option<Node> {
        tokens[0].as_word().filter(|_| !self.is_python)?;
        let paren_index = tokens.iter().take(3).position(|token| token.as_word().is_none())?;
        let parameters = tokens[paren_index]
            .as_group('(')
            .filter(|_| paren_index == 1 || tokens[0].matches_any(&["function", "func"]))?;
        let max_lookahead = if tokens.get(paren_index + 1)?.matches(":") { 12 } else { 1 };
        let is_block = |token: &Token| token.as_group('{').is_some();
        let body_index = paren_index + 1 + tokens[paren_index + 1..].iter().take(max_lookahead).position(is_block)?;
        let name = tokens[paren_index - 1].as_word().filter(|name| *name != "function").map(str::to_owned);
        let function =
            Node::new_function(name, parse_names(parameters), self.parse_block(tokens[body_index].as_group('{')?));
        *tokens = &tokens[body_index + 1..];
        Some(function)
    }

    fn parse_primary(&mut self, token: &Token) -> Node {
        match &token.kind {
            TokenKind::Word(word) if word.starts_with(|ch: char| ch.is_ascii_digit()) => Node::Text((*word).into()),
            TokenKind::Word(word) => Node::Name((*word).into()),
            TokenKind::Text(string_parts) => self.parse_string(string_parts),
            TokenKind::Brackets('(', contents) if split_items(contents).nth(1).is_none() => self.parse_expr(contents),
            // `(0, eval)` is `eval`.
            TokenKind::Brackets('(', contents) if !self.is_python && contents[0].matches("0") => {
                self.parse_expr(&contents[1..])
            }
            TokenKind::Brackets('{', contents) if !self.is_python && !is_object(contents) => self.parse_block(contents),
            TokenKind::Brackets(_, contents) => Node::List(self.parse_items(contents)),
            TokenKind::Operator(_) | TokenKind::Newline(_) => Node::Group(Vec::new()),
        }
    }

    fn parse_string(&mut self, string_parts: &[StringPart]) -> Node {
        if let [StringPart::Literal(literal)] = string_parts
            && let [node] = &literal[..]
        {
            return node.clone();
        }
        let mut parts = Vec::new();
        for part in string_parts {
            match part {
                StringPart::Literal(literal) => parts.extend(literal.iter().cloned()),
                StringPart::Code(tokens) => parts.push(self.parse_expr(tokens)),
            }
        }
        Node::from_parts(parts)
    }

    fn parse_items(&mut self, tokens: &[Token]) -> Vec<Node> {
        if tokens.iter().any(|token| token.matches("for")) && self.is_python {
            return vec![self.parse_expr(tokens)];
        }
        let parse_item = |item: &[Token]| match item {
            [_, separator, value @ ..] if separator.matches(":") || self.is_python && separator.matches("=") => {
                let key = self.parse_key(&item[..1]).unwrap_or_default();
                Node::KeyValue(key, Box::new(self.parse_expr(value)))
            }
            _ => self.parse_expr(item),
        };
        split_items(tokens).map(parse_item).collect()
    }
}

/// Yields the non-empty comma-separated slices of `tokens`, without leading line breaks.
fn split_items<'a, 'b>(tokens: &'a [Token<'b>]) -> impl Iterator<Item = &'a [Token<'b>]> {
    let trim_newlines = |item: &'a [Token<'b>]| &item[item.iter().take_while(|token| token.is_newline()).count()..];
    tokens.split(|token| token.matches(",")).map(trim_newlines).filter(|item| !item.is_empty())
}

fn is_object(tokens: &[Token]) -> bool {
    let is_entry_start = |item: &[Token]| {
        item[0].matches("...")
            || item.get(1).is_none_or(|lookahead| lookahead.matches(":") || lookahead.is_newline() && item.len() == 2)
    };
    split_items(tokens).next().is_some_and(is_entry_start) && !tokens.iter().any(|token| token.matches(";"))
}

/// Returns the names that a parameter list or an assignment target binds.
fn parse_names(tokens: &[Token]) -> Vec<String> {
    let mut bound_names = Vec::new();
    for item in split_items(tokens) {
        let first_token =
            item.iter().find(|token| !token.matches_any(&KEYWORDS) && !matches!(token.kind, TokenKind::Operator(_)));
        match first_token.map(|token| &token.kind) {
            Some(TokenKind::Word(name)) if *name != "self" => bound_names.push((*name).to_owned()),
            Some(TokenKind::Brackets(_, contents)) => bound_names.extend(parse_names(contents)),
            _ => {}
        }
    }
    bound_names
}

/// Parses `{ a, b: c } = value`.
fn parse_destructuring(fields: &[Token], value: Node) -> Node {
    let mut assignments = vec![Node::Assign(vec!["{}".into()], Box::new(value))];
    for field in split_items(fields) {
        let mut words = field.iter().take_while(|token| !token.matches("=")).filter_map(Token::as_word);
        if let Some(member) = words.next() {
            let value = Node::Name("{}".into()).with_steps(vec![Step::Member(member.into())]);
            assignments.push(Node::Assign(vec![words.next().unwrap_or(member).into()], Box::new(value)));
        }
    }
    Node::Group(assignments)
}
