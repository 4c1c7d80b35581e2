//! The syntax tree that all parsers produce.

use std::rc::Rc;

/// Represents text that is computed at run time. The shell parser treats it as a variable of that name.
pub const PLACEHOLDER: char = '\u{1}';
pub const PLACEHOLDER_TEXT: &str = "\u{1}";

#[derive(Clone, Debug)]
pub enum Node {
    Text(String),
    Name(String),
    /// Parts of one string.
    Concat(Vec<Node>),
    /// The elements of a list, or the entries of a map.
    List(Vec<Node>),
    /// Statements, or the operands of an operator that is not modelled. Its value derives from all of them.
    Group(Vec<Node>),
    /// A keyword argument, or an entry of a map.
    KeyValue(String, Box<Node>),
    /// A value and the member accesses, indexes and calls applied to it, from left to right.
    Chain(Box<Node>, Vec<Step>),
    /// A name that starts with a dot is a field of `self` or `this`.
    Assign(Vec<String>, Box<Node>),
    /// A loop binding: the names are assigned an element of the value.
    ForEach(Vec<String>, Box<Node>),
    /// Binds a local name to a dotted path.
    Import(String, String),
    Function(Rc<Function>),
    Return(Box<Node>),
    Pipeline(Vec<Command>),
    /// A statement, with the byte offset at which it starts.
    Statement(usize, Box<Node>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    Index(Node),
    Call(Vec<Node>),
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: Option<String>,
    pub parameters: Vec<String>,
    pub body: Node,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub words: Vec<Node>,
    /// Whether `words` is an expression or a block, rather than a program and its arguments.
    pub is_expression: bool,
    pub input_paths: Vec<Node>,
    pub output_paths: Vec<Node>,
    /// A here-document or here-string.
    pub input: Option<Node>,
}

pub struct ParsedChunk {
    pub statements: Vec<Node>,
    /// Whether the code exceeds the nesting or token limit, so that `statements` is incomplete.
    pub exceeds_limit: bool,
    /// The start offset of the next chunk, or the length of the source after the last chunk.
    pub end: usize,
}

impl Node {
    pub fn from_group(mut nodes: Vec<Self>) -> Self {
        if nodes.len() == 1 { nodes.remove(0) } else { Self::Group(nodes) }
    }

    pub fn from_parts(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { Self::Concat(parts) }
    }

    pub fn with_steps(self, steps: Vec<Step>) -> Self {
        if steps.is_empty() { self } else { Self::Chain(Box::new(self), steps) }
    }

    pub fn new_function(name: Option<String>, parameters: Vec<String>, body: Self) -> Self {
        Self::Function(Rc::new(Function { name, parameters, body }))
    }

    pub fn as_literal(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

pub fn push_char(parts: &mut Vec<Node>, ch: char) {
    get_trailing_text(parts).push(ch);
}

/// Returns the last of `parts` as mutable text, first appending an empty `Node::Text` if it is another node.
pub fn get_trailing_text(parts: &mut Vec<Node>) -> &mut String {
    if !matches!(parts.last(), Some(Node::Text(_))) {
        parts.push(Node::Text(String::new()));
    }
    let Some(Node::Text(text)) = parts.last_mut() else { unreachable!("the last part is a Node::Text") };
    text
}
