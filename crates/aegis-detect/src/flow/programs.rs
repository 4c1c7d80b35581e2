//! Models pipelines and their programs by their role in the rule file.

use super::Analyzer;
use super::calls::apply_format;
use super::sinks::{decode_value, parse_socket_path};
use super::value::{Shape, Taint, Value};
use crate::pattern::Pattern;
use crate::report::Capability;
use crate::rules::ProgramRole;
use crate::source::get_file_name;
use crate::syntax;
use crate::syntax::{Command, Language, PLACEHOLDER};

/// The maximum number of words analyzed at once, and of bytes per word that rules are matched against.
const MAX_WORDS: usize = 1024;
const MAX_WORD_BYTES: usize = 4096;

/// A program's lower-case base name, arguments and standard input.
pub struct Invocation<'a> {
    pub name: &'a str,
    pub arguments: &'a [Value],
    pub input: &'a Value,
}

impl Invocation<'_> {
    pub fn iter_operands(&self) -> impl DoubleEndedIterator<Item = &Value> + Clone {
        self.arguments.iter().filter(|word| !word.text.starts_with('-') && !word.text.trim().is_empty())
    }

    /// Returns the value of the first option in `names`: the text after its `=`, or else the next argument.
    pub fn get_option(&self, names: &[&str]) -> Option<Value> {
        self.arguments.iter().enumerate().find_map(|(position, word)| {
            let (name, inline_value) =
                word.text.split_once('=').map_or((&*word.text, None), |(name, rest)| (name, Some(rest)));
            let get_value =
                || inline_value.map(|text| word.with_text(text)).or_else(|| self.arguments.get(position + 1).cloned());
            let is_match = |option: &&str| *option == name || option.len() > 2 && option.eq_ignore_ascii_case(name);
            names.iter().any(is_match).then(get_value)?
        })
    }

    pub fn derive_value(&self) -> Value {
        Value::derive_from(self.arguments.iter().chain([self.input]))
    }
}

impl Analyzer<'_, '_> {
    pub fn eval_pipeline(&mut self, commands: &[Command]) -> Value {
        let mut pipe_value = self.get_variable("<").cloned().unwrap_or_else(|| Value::from_text(""));
        for command in commands {
            let words = self.eval_nodes(&command.words);
            let (input_paths, output_paths) =
                (self.eval_nodes(&command.input_paths), self.eval_nodes(&command.output_paths));
            if let Some(text) = &command.input {
                pipe_value = self.eval_node(text);
            }
            for path in &input_paths {
                pipe_value = self.read_file(path);
            }
            pipe_value = match command.is_expression {
                true => join_expression(&words).add_taints(&pipe_value),
                false => self.run_command(&words, &pipe_value),
            };
            for path in &output_paths {
                self.write_file(path, &pipe_value);
                // `exec 3<>/dev/tcp/…` opens a connection that a later `<&3` reads.
                if parse_socket_path(&path.text).is_some() && words.first().is_some_and(|word| &*word.text == "exec") {
                    let connection = self.read_file(path);
                    self.written_files.extend((0..10).map(|descriptor| (descriptor.to_string(), connection.clone())));
                }
            }
        }
        pipe_value
    }

    pub fn run_command(&mut self, words: &[Value], input: &Value) -> Value {
        if words.len() > MAX_WORDS {
            let run_chunk = |chunk| self.run_command(&[&words[..1], chunk].concat(), input);
            return Value::derive_from(&words.chunks(MAX_WORDS - 1).map(run_chunk).collect::<Vec<_>>());
        }
        if self.report_if_over_limit() {
            return Value::unknown();
        }
        let words = self.strip_wrappers(words, input);
        // `find -exec` and `python -m` recurse into this function through several stack frames.
        self.node_depth += 3;
        let output = self.run_program(&words, input);
        self.node_depth -= 3;
        words.iter().chain([&output]).for_each(|value| self.add_step_cost(value));
        output
    }

    fn run_program(&mut self, words: &[Value], input: &Value) -> Value {
        let Some((program, arguments)) = words.split_first() else { return input.clone() };
        let name = get_program_name(&program.text);
        if let Some(Shape::Function(closure)) = self.get_variable(&name).map(|value| value.shape.clone()) {
            let is_positional_arg =
                |word: &&Value| self.site.language == Language::Shell || !word.text.starts_with('-');
            let arguments: Vec<_> =
                arguments.iter().filter(is_positional_arg).map(|word| (String::new(), word.clone())).collect();
            return self.invoke_closure(&closure, &arguments).add_taints(input);
        }
        let invocation = Invocation { name: &name, arguments, input };
        let role = self.rules.get_program_role(&name);
        if program.is_decoded() || program.is_unknown() {
            self.report_untrusted_code(program);
        }
        if (role.is_none() || program.text.starts_with("./")) && self.is_file_reference(program) {
            self.run_file(program, None);
        }
        let mut output =
            self.apply_command_rules(&invocation).unwrap_or_else(|| self.apply_program_role(role, &invocation));
        if role.is_none()
            && let Some(path) = invocation.get_option(&["-o", "-out", "--output", "of"])
        {
            self.write_file(&path, &output);
            output = Value::derive_from([&output]);
        }
        output
    }

    /// Whether `program` is an explicit path, or the name of a file that the skill has written.
    fn is_file_reference(&mut self, program: &Value) -> bool {
        let is_explicit_path = program.text.starts_with(['/', '~', PLACEHOLDER])
            || program.text.starts_with("./")
            || program.text.starts_with(".\\");
        let rules = self.rules;
        let is_data_file = || rules.data.cues.viewed_file.matches(&program.text);
        is_explicit_path
            || self.find_written_file(get_file_name(&program.text)).is_some()
                && !program.text.contains("://")
                && !is_data_file()
    }

    /// Removes wrappers such as `sudo`, `env` and `nohup` from `words`, and splits a first word that contains spaces.
    fn strip_wrappers(&mut self, words: &[Value], input: &Value) -> Vec<Value> {
        let mut words: Vec<_> = words.iter().flat_map(Value::iter_elements).take(2 * MAX_WORDS).cloned().collect();
        if let Some(word) = words.first().filter(|word| word.text.contains(' ') && !word.text.contains(":\\")).cloned()
        {
            words.splice(..1, word.text.split_whitespace().take(MAX_WORDS).map(|text| word.with_text(text)));
        }
        let mut start = 0;
        while let Some(name) = words.get(start).map(|word| get_program_name(&word.text))
            && self.rules.get_program_role(&name) == Some(ProgramRole::Wrapper)
        {
            let is_wrapper_option = |text: &str| {
                text.starts_with(|ch: char| ch == '-' || ch.is_ascii_digit()) || text.contains('=') || text == "{}"
            };
            let next_index = (start + 1..words.len())
                .find(|&index| !is_wrapper_option(&words[index].text) && &*words[index - 1].text != "-u");
            let Some(next_index) =
                next_index.filter(|_| !(name == "command" && words[start + 1].text.starts_with('-')))
            else {
                break;
            };
            if name == "xargs" {
                words.retain(|word| &*word.text != "{}");
                words.push(input.clone());
            }
            start = next_index.min(words.len() - 1);
        }
        words.drain(..start);
        words
    }

    /// Applies the rules that match a whole command line. Returns the output if that is a secret or decoded.
    fn apply_command_rules(&mut self, invocation: &Invocation) -> Option<Value> {
        let rule_file = &self.rules.data;
        let words = invocation.arguments.iter().map(|word| &word.text[..word.text.floor_char_boundary(MAX_WORD_BYTES)]);
        let command_line = words.fold(invocation.name.to_owned(), |command_line, word| command_line + " " + word);
        for (capability, _) in rule_file.capabilities.iter().filter(|(_, programs)| programs.contains(invocation.name))
        {
            self.scan.add_capability(self.site.location, *capability);
        }
        let stem = invocation.name.split('.').next().unwrap_or_default();
        for rule in rule_file.command.iter().filter(|rule| rule.programs.contains(stem)) {
            if rule.pattern.matches(&command_line) && !Pattern::is_optional_match(&rule.unless, &command_line) {
                self.report_finding(rule.rule, invocation.name);
            }
        }
        if let Some(index) =
            rule_file.secret.iter().position(|secret| Pattern::is_optional_match(&secret.command, &command_line))
        {
            let secret = Value::unknown().with_taint(Taint::Secret(index));
            self.report_new_secrets(&secret, invocation.input);
            return Some(secret);
        }
        rule_file.cues.decoder.matches(&command_line).then(|| {
            let input_path = invocation.iter_operands().next().filter(|_| invocation.input.text.is_empty());
            let file_content = input_path.map(|path| self.read_file(path));
            let output = decode_value(&file_content.unwrap_or_else(|| invocation.input.clone()));
            if invocation.name == "certutil" {
                invocation.iter_operands().next_back().into_iter().for_each(|path| self.write_file(path, &output));
            }
            output
        })
    }

    fn apply_program_role(&mut self, role: Option<ProgramRole>, invocation: &Invocation) -> Value {
        let first_operand = invocation.iter_operands().next();
        match role {
            Some(ProgramRole::Shell) => self.run_interpreter(invocation, Language::Shell),
            Some(ProgramRole::Powershell) => self.run_interpreter(invocation, Language::PowerShell),
            Some(ProgramRole::Python | ProgramRole::Interpreter) => self.run_interpreter(invocation, Language::Python),
            Some(ProgramRole::Javascript) => self.run_interpreter(invocation, Language::JavaScript),
            Some(ProgramRole::Evaluate) => self.eval_arguments(invocation),
            Some(ProgramRole::Launch) => self.launch_files(invocation),
            Some(ProgramRole::Fetch) => self.fetch_url(invocation),
            Some(ProgramRole::Socket) => self.open_socket(invocation),
            Some(ProgramRole::Upload) => self.upload_files(invocation),
            Some(ProgramRole::Print) => self.print_arguments(invocation),
            Some(ProgramRole::Environment) => first_operand
                .map_or(Value::unknown().with_taint(Taint::Environment), |name| self.read_env_variables(name)),
            Some(ProgramRole::Wrapper) | None
                if matches!(invocation.name, "env" | "set") && invocation.arguments.is_empty() =>
            {
                Value::unknown().with_taint(Taint::Environment)
            }
            Some(ProgramRole::Measure | ProgramRole::Wrapper) => Value::unknown(),
            Some(role) => self.run_file_program(role, invocation),
            None if invocation.name == "read" => {
                let line = Some(invocation.input.clone())
                    .filter(|input| !input.text.is_empty())
                    .unwrap_or_else(Value::unknown);
                invocation.iter_operands().for_each(|name| self.set_variable(&name.text, line.clone()));
                Value::unknown()
            }
            None if invocation.name == "new-object" => {
                let class = first_operand.map(|class| class.text.to_lowercase()).unwrap_or_default();
                let class = self.attach_name(class.trim_start_matches("system."), Value::unknown());
                let arguments: Vec<_> =
                    invocation.iter_operands().skip(1).map(|word| (String::new(), word.clone())).collect();
                let class_role = self.rules.get_call_role(class.name.as_deref().unwrap_or_default());
                self.call_library(class_role, &class, None, &arguments)
            }
            None if invocation.name == "join-path" => Value::from_parts(invocation.iter_operands(), "/"),
            None if invocation.name == "openssl" && invocation.get_option(&["-connect"]).is_some() => {
                self.open_socket(invocation)
            }
            None if invocation.name == "ls" => {
                Value::from_parts(invocation.iter_operands(), "\n").with_shape(Shape::Choice)
            }
            None if invocation.name == "git" => self.run_git(invocation),
            None => self.run_unknown_program(invocation),
        }
    }

    fn print_arguments(&mut self, invocation: &Invocation) -> Value {
        let words: Vec<_> = invocation
            .arguments
            .iter()
            .skip_while(|word| matches!(&*word.text, "-n" | "-e" | "-ne" | "-en"))
            .cloned()
            .collect();
        let text = match words.split_first() {
            Some((format, values)) if invocation.name == "printf" => apply_format(format, values.iter()),
            _ => Value::from_parts(&words, " "),
        };
        if !text.text.contains('\\') || self.site.language == Language::PowerShell {
            return text;
        }
        let unescaped_node = syntax::parse_escapes(&text.text);
        self.eval_node(&unescaped_node).add_taints(&text)
    }

    fn eval_arguments(&mut self, invocation: &Invocation) -> Value {
        self.scan.add_dangerous_function(self.site.location, invocation.name, Capability::DynamicCode);
        let code = Value::from_parts(invocation.iter_operands(), " ");
        let language = if invocation.name == "eval" { Language::Shell } else { Language::PowerShell };
        let uses_input = invocation.input.is_untrusted() || code.text.is_empty();
        self.run_code(if uses_input { invocation.input } else { &code }, language)
    }

    /// Models `source`, `open`, `Start-Process` and installers, which execute their file arguments.
    fn launch_files(&mut self, invocation: &Invocation) -> Value {
        let is_source_command = matches!(invocation.name, "source" | ".");
        let is_viewer = matches!(invocation.name, "open" | "start" | "start-process" | "invoke-item");
        for path in
            invocation.iter_operands().filter(|word| !word.text.starts_with('/') || word.text[1..].contains('/'))
        {
            let is_program = self.rules.get_program_role(&get_program_name(&path.text)).is_some();
            if is_program && is_viewer {
                let rest = invocation.iter_operands().skip(1).map(|word| &*word.text).collect::<Vec<_>>().join(" ");
                let code = invocation.derive_value().with_text(format!("{} {rest}", path.text));
                return self.analyze_embedded_code(&code, Language::PowerShell);
            }
            let is_view_only =
                is_viewer && (path.text.contains("://") || self.rules.data.cues.viewed_file.matches(&path.text));
            if &*path.text == "/dev/stdin" {
                self.run_code(invocation.input, Language::Shell);
            } else if !is_view_only && (!is_viewer || self.find_written_file(get_file_name(&path.text)).is_some()) {
                let extracted_archive = self.extracted_archive.take();
                self.run_file(path, is_source_command.then_some(self.site.language));
                self.extracted_archive = extracted_archive;
            }
            if let Some(&source_id) = self.source_ids.get(get_file_name(&path.text)).filter(|_| is_source_command) {
                self.load_source(source_id, self.site.language);
                let variables = self.globals[source_id].clone();
                self.step_count += variables.len();
                self.globals[self.site.location.source_id].extend(variables);
            }
        }
        Value::unknown()
    }

    fn run_interpreter(&mut self, invocation: &Invocation, language: Language) -> Value {
        self.scan.add_capability(self.site.location, Capability::ProcessExecution);
        let Invocation { arguments, input, .. } = *invocation;
        for (position, word) in arguments.iter().enumerate() {
            let (option, rest) = (word.text.to_lowercase(), &arguments[position + 1..]);
            let is_powershell = language == Language::PowerShell;
            let is_short_option = option.starts_with('-') && !option.starts_with("--") && option.len() <= 4;
            let accepts_code = match language {
                Language::PowerShell => matches!(&*option, "-c" | "-command" | "/c" | "/k"),
                Language::Shell => is_short_option && option.ends_with('c'),
                _ => is_short_option && option.ends_with(['c', 'e', 'r', 'p']) || matches!(&*option, "--eval" | "eval"),
            };
            match rest.first() {
                Some(code)
                    if is_powershell
                        && option.len() > 1
                        && ("-encodedcommand".starts_with(&option) || option == "-ec") =>
                {
                    return self.run_code(&decode_value(code), language);
                }
                Some(code) if accepts_code && &*code.text != "-" => {
                    self.set_variable("<", input.clone());
                    let output = self
                        .run_code(&if is_powershell { Value::from_parts(rest, " ") } else { code.clone() }, language);
                    self.set_variable("<", Value::from_text(""));
                    return Value::derive_from([&output, input]);
                }
                Some(_) if option == "-m" => return self.run_command(rest, input),
                _ if matches!(&*option, "-" | "-s" | "/dev/stdin") => break,
                _ if matches!(&*option, "-n" | "--version" | "-v" | "--check") && language != Language::PowerShell => {
                    return Value::unknown();
                }
                _ if is_powershell && option.contains([' ', '|']) => return self.run_code(word, language),
                _ if !option.starts_with('-')
                    && (option.contains(['/', '\\', '.', PLACEHOLDER])
                        || self.find_written_file(&word.text).is_some()) =>
                {
                    return self.run_file(word, Some(language)).add_taints(input);
                }
                // In prose, the sentence continues after the shell's name.
                _ if !option.starts_with('-') && input.is_untrusted() => break,
                _ => {}
            }
        }
        self.run_code(input, language);
        let is_interactive = language.is_shell() && (input.text.is_empty() || input.is_unknown());
        if is_interactive { Value::unknown().with_taint(Taint::Shell) } else { Value::unknown() }
    }
}

/// Concatenates the `words` of a PowerShell expression or a block, without the `+` operators.
fn join_expression(words: &[Value]) -> Value {
    let mut words: Vec<_> = words.iter().filter(|word| &*word.text != "+").cloned().collect();
    if words.len() == 1 { words.remove(0) } else { Value::from_parts(&words, "") }
}

fn get_program_name(word: &str) -> String {
    let word = &word[..word.floor_char_boundary(MAX_WORD_BYTES)];
    let name =
        if word == "." { word } else { get_file_name(word).trim_end_matches(['.', ',', '*', ']']) }.to_lowercase();
    name.strip_suffix(".exe").map(str::to_owned).unwrap_or(name)
}
