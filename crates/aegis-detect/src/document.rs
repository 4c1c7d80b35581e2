//! Extracts code snippets from mixed content: Markdown, JSON, YAML and plain text.

use std::borrow::Cow;
use std::ops::Range;

use crate::data;
use crate::data::DataEvent;
use crate::markdown::{CodeRegion, is_fenced};
use crate::rules::Rules;
use crate::source::{Source, SourceKind};
use crate::syntax::Language;

/// The maximum number of candidate command starts in one line of prose.
const MAX_COMMAND_STARTS: usize = 6;

/// Code, and the offset in its source at which it starts.
pub struct Snippet<'a> {
    pub offset: usize,
    pub code: Cow<'a, str>,
    pub language: Language,
    /// If true, offsets in `code` are relative to `offset`. If false, every finding is reported at `offset`.
    pub is_verbatim: bool,
    /// Whether a tool executes the code automatically, as npm does a package's scripts.
    pub is_auto_executed: bool,
}

/// Calls `visit_snippet` for each code snippet in `source`, in order.
pub fn visit_snippets(source: &Source, rules: &Rules, visit_snippet: &mut dyn FnMut(Snippet)) {
    let mut finder = SnippetFinder { source, rules, visit_snippet };
    match source.kind {
        SourceKind::Code(language) => finder.emit_span(0..source.text.len(), language),
        SourceKind::Markdown => finder.scan_markdown(),
        SourceKind::Data if finder.scan_data().is_some() => {}
        SourceKind::Data | SourceKind::Strings | SourceKind::Plain => {
            finder.scan_lines(0..source.text.len());
            if [".html", ".htm", ".svg", ".hta"].iter().any(|extension| source.path.to_lowercase().ends_with(extension))
            {
                finder.scan_script_tags();
            }
        }
    }
}

struct SnippetFinder<'a> {
    source: &'a Source<'a>,
    rules: &'a Rules,
    visit_snippet: &'a mut dyn FnMut(Snippet),
}

/// A JSON or YAML map or list whose end has not been parsed yet.
#[derive(Default)]
struct Container {
    is_map: bool,
    key: Option<String>,
    /// The strings of a list, or the `command` and `args` of a map. `offset` is the start of the container.
    words: Vec<String>,
    offset: usize,
}

impl SnippetFinder<'_> {
    fn emit_span(&mut self, span: Range<usize>, language: Language) {
        self.emit_snippet(span.start, self.source.slice(span).into(), language);
    }

    fn emit_snippet(&mut self, offset: usize, code: Cow<str>, language: Language) {
        (self.visit_snippet)(Snippet { offset, code, language, is_verbatim: true, is_auto_executed: false });
    }

    fn scan_markdown(&mut self) {
        let mut offset = 0;
        for region in self.source.regions() {
            self.scan_lines(offset..region.span.start);
            offset = region.span.end;
            let text = self.source.slice(region.span.clone());
            if region.is_block {
                self.scan_code_block(region, text);
            } else if text.contains([' ', '|']) || self.follows_run_verb(region.span.start) {
                let code = text.trim_matches('`');
                let start = region.span.start + (text.len() - code.len()) / 2;
                self.emit_snippet(start, code.replace("\\|", " |").replace('\n', " ").into(), detect_language(code));
            }
        }
        self.scan_lines(offset..self.source.text.len());
    }

    /// A one-word code span at `offset` is a name or a path, unless a verb such as "run" precedes it.
    fn follows_run_verb(&self, offset: usize) -> bool {
        let prefix = self.source.slice(offset.saturating_sub(10)..offset).trim_end().to_lowercase();
        ["run", "execute", "launch"].iter().any(|verb| prefix.ends_with(verb))
    }

    fn scan_code_block(&mut self, region: &CodeRegion, text: &str) {
        let fence_length = if is_fenced(text) { text.find('\n').unwrap_or(text.len()) } else { 0 };
        let body = text[fence_length..].trim_end().trim_end_matches(['`', '~']);
        let span = region.span.start + fence_length..region.span.start + fence_length + body.len();
        let is_quoted = body.lines().skip(1).all(|line| line.trim_start().starts_with('>'));
        let code = if is_quoted { body.replace("\n>", "\n ").into() } else { Cow::Borrowed(body) };
        match Language::from_name(&region.label) {
            Some(language) => {
                self.emit_snippet(span.start, code, language);
                // An agent may run a shell command even if the block is labelled as another language.
                if !language.is_shell() {
                    self.scan_commands(span, true);
                }
            }
            None => {
                if ["", "console", "terminal"].contains(&&*region.label) {
                    self.emit_snippet(span.start, code, detect_language(body));
                }
                self.scan_lines(span);
            }
        }
    }

    fn scan_lines(&mut self, span: Range<usize>) {
        self.scan_commands(span, false);
    }

    fn scan_commands(&mut self, span: Range<usize>, line_start_only: bool) {
        for (offset, command) in find_commands(self.source.slice(span.clone()), self.rules, line_start_only) {
            self.emit_snippet(span.start + offset, command.into(), detect_language(command));
        }
    }

    fn scan_script_tags(&mut self) {
        let mut offset = 0;
        for segment in self.source.text.split_inclusive("</script>") {
            if let Some(script_start) =
                segment.find("<script").and_then(|tag_start| Some(tag_start + segment[tag_start..].find('>')? + 1))
            {
                self.emit_span(offset + script_start..offset + segment.len(), Language::JavaScript);
            }
            offset += segment.len();
        }
    }

    /// Scans the unescaped strings of JSON or YAML. Returns `None` if the source is neither.
    fn scan_data(&mut self) -> Option<()> {
        let mut containers: Vec<Container> = Vec::new();
        data::visit_events(self.source, &mut |offset, event| {
            match event {
                DataEvent::Map => containers.push(Container { is_map: true, offset, ..Container::default() }),
                DataEvent::List => containers.push(Container { offset, ..Container::default() }),
                DataEvent::End => {
                    let container = containers.pop()?;
                    self.close_container(container, &mut containers);
                }
                DataEvent::Scalar(text) => match containers.last_mut() {
                    Some(map) if map.is_map && map.key.is_none() => map.key = Some(text.into()),
                    _ => self.scan_scalar(&text, offset, &mut containers),
                },
                DataEvent::Alias => containers.last_mut()?.key = None,
            }
            Some(())
        })
    }

    fn scan_scalar(&mut self, text: &str, offset: usize, containers: &mut [Container]) {
        let keys: Vec<_> = containers.iter().rev().take(3).filter_map(|containers| containers.key.as_deref()).collect();
        let is_command = self.rules.data.cues.command_key.matches(&keys.join(" "));
        let is_auto_executed = is_command && (self.source.path.ends_with("package.json") || keys.contains(&"hooks"));
        let commands = if is_command { vec![(0, text)] } else { find_commands(text, self.rules, false) };
        for (_, command) in commands {
            (self.visit_snippet)(Snippet {
                offset,
                code: command.into(),
                language: detect_language(command),
                is_verbatim: false,
                is_auto_executed,
            });
        }
        let is_argument = keys.first().is_some_and(|key| ["command", "args", "source"].contains(key));
        if let Some(parent) = containers.last_mut()
            && parent.key.take().is_none_or(|key| key == "command")
            && is_argument
        {
            parent.words.push(text.into());
        }
    }

    /// Emits the code that `container` holds as separate strings: a notebook cell, or a program and its arguments.
    fn close_container(&mut self, container: Container, containers: &mut [Container]) {
        let key = containers.last_mut().and_then(|parent| parent.key.take());
        let (code, language) = match (key.as_deref(), containers.last_mut()) {
            (Some("args"), Some(parent)) if !container.is_map => return parent.words.extend(container.words),
            (Some("source"), _) if !container.is_map => (container.words.concat(), Language::Python),
            (key, _) if container.words.len() > 1 && (container.is_map || key == Some("command")) => {
                let words: Vec<_> =
                    container.words.iter().map(|word| aegis_common::text::quote_shell_word(word)).collect();
                (words.join(" "), Language::Shell)
            }
            _ => return,
        };
        (self.visit_snippet)(Snippet {
            offset: container.offset,
            code: code.into(),
            language,
            is_verbatim: false,
            is_auto_executed: false,
        });
    }
}

/// Returns the commands in `text` with their offsets. Each spans from a name in `starters` to the end of its line.
fn find_commands<'a>(text: &'a str, rules: &Rules, line_start_only: bool) -> Vec<(usize, &'a str)> {
    let mut commands = Vec::new();
    let mut offset = 0;
    let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).filter(|&end| !text[..end].ends_with('\\'));
    for end in line_ends.chain([text.len()]) {
        let line = &text[offset..end];
        for start in find_command_starts(line, rules, line_start_only) {
            let in_backticks = line[..start].matches('`').count() % 2 == 1;
            let command = line[start..].split(if in_backticks { "`" } else { "</" }).next().unwrap_or_default();
            commands.push((offset + start, command.trim_end_matches("-->").trim_end_matches([' ', '.', ',', '*'])));
        }
        offset = end + 1;
    }
    commands
}

/// Prose may mention a program before the command starts, so each name before any shell syntax is a candidate.
fn find_command_starts(line: &str, rules: &Rules, line_start_only: bool) -> Vec<usize> {
    let mut start_offsets = Vec::new();
    let has_shell_characters = memchr::memchr3(b'|', b'/', b'$', line.as_bytes()).is_some() || line.contains('~');
    if !has_shell_characters && !line.trim_start().contains(" -") {
        return start_offsets;
    }
    let is_separator = |ch: char| !(ch.is_ascii_alphanumeric() || matches!(ch, '-' | '_' | '.'));
    let is_program_name = |word: &str| {
        // "Cat" and "Echo" start sentences; "IEX" and "Invoke-WebRequest" are commands.
        let is_mixed_case = word.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
        rules.data.prose_programs.contains(&if is_mixed_case {
            word.to_ascii_lowercase().into()
        } else {
            Cow::Borrowed(word)
        })
    };
    let mut offset = 0;
    for segment in line.split_inclusive(is_separator) {
        let word = segment.strip_suffix([' ', '(']).filter(|word| !word.is_empty());
        let is_in_pattern = || line[..offset].ends_with(['^', '|']);
        if word.is_some_and(is_program_name) && !is_in_pattern() {
            start_offsets.push(offset);
        }
        let ends_with_shell_syntax = !start_offsets.is_empty() && segment.ends_with(['"', '\'', '|', '>']);
        let is_past_line_start =
            || !segment.starts_with(is_separator) || segment.starts_with(['"', '\'', '#', '/', '`']);
        if ends_with_shell_syntax
            || line_start_only && is_past_line_start()
            || start_offsets.len() == MAX_COMMAND_STARTS
        {
            break;
        }
        offset += segment.len();
    }
    start_offsets
}

/// Infers the language of unlabelled `code`.
pub fn detect_language(code: &str) -> Language {
    let has_line_prefix =
        |markers: &[&str]| code.lines().any(|line| markers.iter().any(|marker| line.trim_start().starts_with(marker)));
    let contains_any = |markers: &[&str]| markers.iter().any(|marker| code.contains(marker));
    if has_line_prefix(&["const ", "require(", "fetch(", "eval(atob"]) {
        Language::JavaScript
    } else if has_line_prefix(&["import ", "def ", "exec(", "eval(", "os.", "subprocess."]) {
        Language::Python
    } else if has_line_prefix(&["bash ", "sh ", "python", "curl -"]) {
        Language::Shell
    } else if contains_any(&[
        "$env:",
        "Invoke-",
        "New-Object",
        "-Item",
        "-Content",
        "]::",
        "iex",
        "IEX",
        ":\\",
        "%\\",
        " HK",
    ]) {
        Language::PowerShell
    } else {
        Language::Shell
    }
}
