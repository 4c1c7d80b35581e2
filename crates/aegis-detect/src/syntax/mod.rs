//! Parsers from each language to a common syntax tree. They accept any input, in linear time and bounded depth.

mod cursor;
mod powershell;
mod script;
mod shell;
mod tokens;
mod tree;

use cursor::Cursor;
pub use cursor::{ESCAPE_MARKER, parse_escapes};
pub use tree::{Command, Function, Node, PLACEHOLDER, PLACEHOLDER_TEXT, ParsedChunk, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Shell,
    /// PowerShell, and batch files, in which a backslash is also a literal.
    PowerShell,
    /// Python, and other languages whose comments start with `#`.
    Python,
    /// JavaScript, TypeScript, and other languages with braces and `//`.
    JavaScript,
}

/// Parses one chunk of `source`, from the offset `start`.
pub fn parse(source: &str, start: usize, language: Language) -> ParsedChunk {
    let cursor = Cursor { offset: start, ..Cursor::new(source) };
    match language {
        Language::Shell | Language::PowerShell => shell::parse(cursor, language == Language::PowerShell),
        Language::Python | Language::JavaScript => script::parse(cursor, language == Language::Python),
    }
}

impl Language {
    /// `name` is a lower-case file extension, code block label or interpreter name.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches(|ch: char| ch.is_ascii_digit() || ch == '.') {
            "sh" | "bash" | "zsh" | "ksh" | "dash" | "fish" | "shell" | "command" | "shellscript" => Self::Shell,
            "ps" | "psm" | "powershell" | "pwsh" | "bat" | "batch" | "cmd" => Self::PowerShell,
            "py" | "pyw" | "pth" | "python" | "rb" | "ruby" | "pl" | "perl" | "r" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "javascript" | "node" | "deno" | "bun" | "php" | "go" => Self::JavaScript,
            "ts" | "mts" | "cts" | "tsx" | "typescript" => Self::JavaScript,
            _ => return None,
        })
    }

    pub fn is_shell(self) -> bool {
        matches!(self, Self::Shell | Self::PowerShell)
    }
}
