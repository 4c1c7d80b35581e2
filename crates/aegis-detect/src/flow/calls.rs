//! Models the library functions of Python, JavaScript and .NET by their role in the rule file.

use std::ptr;
use std::rc::Rc;

use super::Analyzer;
use super::eval::Arguments;
use super::sinks::decode_value;
use super::value::{Shape, Taint, Value};
use crate::hosts::parse_host;
use crate::report::Capability;
use crate::rules::{CallRole, Rule};
use crate::syntax::{Language, PLACEHOLDER};

/// The options that set a child process's standard input.
const STDIN_OPTIONS: [&str; 3] = ["input", "stdin", "stdio"];

struct Call<'a> {
    name: &'a str,
    callee: &'a Value,
    receiver: Option<&'a Value>,
    is_static: bool,
    arguments: &'a Arguments,
}

impl Call<'_> {
    fn iter_values(&self) -> impl Iterator<Item = &Value> + Clone {
        self.arguments.iter().map(|(_, value)| value).filter(|value| !matches!(value.shape, Shape::Function(_)))
    }

    fn get_arg(&self, position: usize) -> Value {
        self.iter_values().nth(position).cloned().unwrap_or_else(|| Value::from_text(""))
    }

    /// Returns the keyword argument `name`, or that entry of an options object.
    fn get_option(&self, name: &str) -> Option<&Value> {
        self.arguments.iter().find_map(|(key, value)| if key == name { Some(value) } else { value.get_item(name) })
    }

    /// Returns the receiver, unless it is a module or a class.
    fn get_instance(&self) -> Option<&Value> {
        self.receiver.filter(|_| !self.is_static)
    }

    /// Returns the receiver or else the first argument, and the index of the next argument.
    fn get_primary_operand(&self) -> (Value, usize) {
        match self.get_instance() {
            Some(object) => (object.clone(), 0),
            None => (self.get_arg(0), 1),
        }
    }

    fn get_method(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    fn derive_value(&self) -> Value {
        Value::derive_from(self.iter_values().chain([self.callee]))
    }
}

impl Analyzer<'_, '_> {
    pub fn call_library(
        &mut self,
        role: Option<CallRole>,
        callee: &Value,
        receiver: Option<&Value>,
        arguments: &Arguments,
    ) -> Value {
        let is_static = receiver
            .and_then(|receiver| receiver.name.as_deref())
            .is_some_and(|name| self.rules.data.modules.contains(name));
        let call = Call { name: callee.name.as_deref().unwrap_or_default(), callee, receiver, is_static, arguments };
        let is_http_method = ["get", "post", "put", "patch", "request", "open"].contains(&call.get_method());
        let has_url =
            || call.iter_values().take(2).any(|value| value.text.starts_with("http") && value.text.contains("://"));
        let is_client = || {
            call.name
                .split_once('.')
                .is_some_and(|(root, _)| self.rules.get_module_role(root) == Some(CallRole::Request))
        };
        let is_request = is_http_method && (has_url() || is_client() && callee.get_peer().is_none());
        let result = match if is_request { Some(CallRole::Request) } else { role } {
            Some(CallRole::Load) => return self.load_module(&call),
            Some(CallRole::Transform) => return self.transform_text(&call),
            Some(role) => self.apply_call_role(role, &call),
            None if call.name == "getattr" => {
                return self.get_member(&call.get_arg(0), &call.get_arg(1), true);
            }
            None => call.derive_value(),
        };
        let has_qualified_name = role != Some(CallRole::Variable) && !matches!(call.name, "os.environ.copy" | "");
        Value { name: callee.name.clone().filter(|_| has_qualified_name), ..result }
    }

    fn apply_call_role(&mut self, role: CallRole, call: &Call) -> Value {
        let (primary_operand, next_index) = call.get_primary_operand();
        match role {
            CallRole::Evaluate => return self.eval_dynamic_code(call),
            CallRole::Spawn => return self.spawn_process(call),
            CallRole::Request => return self.send_request(call),
            CallRole::Download => {
                let content = self.send_request(call);
                self.write_file(&call.get_arg(1), &content);
                return call.get_arg(1).add_taints(&content);
            }
            CallRole::Connect => {
                return Value::unknown().with_taint(Taint::Socket(find_address(call).unwrap_or_default()));
            }
            CallRole::Attach if call.get_method() == "dup2" && call.get_arg(0).is_socket() => {
                self.report_finding(Rule::RemoteShell, "")
            }
            CallRole::Attach => {
                let (source, destination) = if call.get_method() == "pipe" {
                    (call.callee.clone(), call.get_arg(0))
                } else {
                    (call.get_arg(0), call.get_arg(1))
                };
                self.write_stream(&source, &destination);
                return destination.add_taints(&source);
            }
            CallRole::Transmit => {
                let data = call.iter_values().fold(call.get_arg(0), Value::add_taints);
                self.write_stream(&data, call.receiver.unwrap_or(call.callee));
            }
            CallRole::Decode if call.name == "buffer.from" && !matches!(&*call.get_arg(1).text, "base64" | "hex") => {
                return call.get_arg(0);
            }
            CallRole::Decode => {
                let accepts_char_codes = call.name == "chr" || call.get_method().starts_with("fromc");
                let input = Value::from_parts(call.iter_values().take(if accepts_char_codes { 4096 } else { 1 }), " ");
                let is_literal = !accepts_char_codes || input.can_encode_code() || input.has_taint(&Taint::Decoded);
                return if is_literal {
                    decode_value(&input)
                } else {
                    decode_value(&input).without_taint(&Taint::Decoded).with_taint(Taint::CharCodes)
                };
            }
            CallRole::Open => return self.open_file(call, &primary_operand, next_index),
            CallRole::Read
                if primary_operand.get_peer().is_some()
                    || matches!(primary_operand.shape, Shape::File) && !primary_operand.taints.is_empty() =>
            {
                return Value::derive_from([&primary_operand]);
            }
            CallRole::Read => return self.read_file(&primary_operand),
            CallRole::Write => self.write_file(&primary_operand, &call.get_arg(next_index)),
            CallRole::Copy => self.copy_file(&primary_operand, &call.get_arg(next_index)),
            CallRole::Pack => {
                let content =
                    Value::derive_from(&call.iter_values().map(|path| self.read_file(path)).collect::<Vec<_>>());
                self.write_file(&primary_operand, &content);
                return primary_operand.add_taints(&content);
            }
            CallRole::Delete => self.delete_tree(&primary_operand),
            CallRole::Unlink => self.unlink_file(&primary_operand),
            CallRole::List if primary_operand.text.contains('*') => return primary_operand.with_shape(Shape::Choice),
            CallRole::List => {
                let pattern = Some(call.get_arg(next_index)).filter(|pattern| pattern.text.contains(['*', '.']));
                return Value::from_parts(&[primary_operand, pattern.unwrap_or_else(|| Value::from_text("*"))], "/")
                    .with_shape(Shape::Choice);
            }
            CallRole::Variable => {
                return Value::merge_values(&[self.read_env_variables(&call.get_arg(0)), call.get_arg(1)]);
            }
            CallRole::Environment => return Value::unknown().with_taint(Taint::Environment),
            CallRole::Home => return Value::from_text("~"),
            CallRole::Path => return Value::from_parts(call.get_instance().into_iter().chain(call.iter_values()), "/"),
            CallRole::Select => {
                let selected_item = call.receiver.and_then(|receiver| {
                    receiver.get_item(&call.get_arg(0).text).filter(|_| !call.get_arg(0).text.is_empty())
                });
                return selected_item.cloned().unwrap_or_else(|| self.select_setting(&call.derive_value()));
            }
            CallRole::Measure => return Value::unknown(),
            CallRole::Collect | CallRole::Load | CallRole::Transform => {}
        }
        call.derive_value()
    }

    fn eval_dynamic_code(&mut self, call: &Call) -> Value {
        self.scan.add_dangerous_function(self.site.location, call.name, Capability::DynamicCode);
        let code =
            call.iter_values().last().filter(|_| call.name == "function").cloned().unwrap_or_else(|| call.get_arg(0));
        self.report_untrusted_code(&code.clone().add_taints(call.callee));
        self.analyze_embedded_code(&code, self.site.language);
        // In Perl, Ruby and PHP, `exec` takes a shell command line.
        if call.name == "exec" && self.site.language == Language::JavaScript {
            self.analyze_embedded_code(&code, Language::Shell);
        }
        Value::unknown()
    }

    fn load_module(&mut self, call: &Call) -> Value {
        let path = call
            .iter_values()
            .filter(|value| !value.text.is_empty())
            .last()
            .filter(|_| call.name.contains("file"))
            .cloned()
            .unwrap_or_else(|| call.get_arg(0));
        if path.text.starts_with("data:") {
            self.report_untrusted_code(&path);
        } else if path.text.contains(['/', '.', PLACEHOLDER]) && !path.text.ends_with(".json") {
            let extracted_archive = self.extracted_archive.take();
            self.run_file(&path, Some(self.site.language));
            self.extracted_archive = extracted_archive;
        }
        self.import_module(&path.text).add_taints(&path)
    }

    fn spawn_process(&mut self, call: &Call) -> Value {
        self.scan.add_capability(self.site.location, Capability::ProcessExecution);
        self.report_untrusted_code(call.callee);
        let command = call
            .get_option("args")
            .filter(|_| call.arguments.first().is_some_and(|(key, _)| !key.is_empty()))
            .cloned()
            .unwrap_or_else(|| call.get_arg(0));
        let input =
            STDIN_OPTIONS.iter().find_map(|key| call.get_option(key)).cloned().unwrap_or_else(|| Value::from_text(""));
        let extra_args = call.arguments.iter().skip(1).filter(|(key, value)| {
            key.is_empty()
                && !matches!(value.shape, Shape::Function(_))
                && value.items().iter().all(|(key, _)| key.is_empty())
        });
        let is_input = |word: &&Value| {
            STDIN_OPTIONS.iter().filter_map(|key| command.get_item(key)).any(|stream| ptr::eq(stream, *word))
        };
        let program = command.iter_elements().filter(|word| !is_input(word));
        let words: Vec<_> = program.chain(extra_args.flat_map(|(_, value)| value.iter_elements())).cloned().collect();
        if words.len() > 1 || !command.items().is_empty() || !command.text.contains([' ', PLACEHOLDER]) {
            return self.run_command(&words, &input);
        }
        self.scan.add_dangerous_function(self.site.location, call.name, Capability::ProcessExecution);
        if command.is_unknown() {
            return self.run_file(&command, None);
        }
        self.set_variable("<", input);
        let output =
            self.run_code(&command, if command.text.contains(":\\") { Language::PowerShell } else { Language::Shell });
        self.set_variable("<", Value::from_text(""));
        output
    }

    fn send_request(&mut self, call: &Call) -> Value {
        let previous_address = call.iter_values().chain(call.receiver).find_map(Value::get_peer).cloned();
        let address = find_address(call).or(previous_address).unwrap_or_else(|| Value::unknown().text);
        let is_payload_argument = |(key, _): &&(String, Value)| !self.rules.data.cues.credential_option.matches(key);
        let mut data = Value::derive_from(call.arguments.iter().filter(is_payload_argument).map(|(_, value)| value));
        if call.get_method().contains("uploadfile") {
            data = data.add_taints(&self.read_file(&call.iter_values().last().cloned().unwrap_or_else(Value::unknown)));
        }
        self.send_data(&data, &address);
        // Creating a session sends no request.
        if call.name.ends_with("session") && call.arguments.is_empty() {
            return Value::unknown();
        }
        Value::unknown().with_taint(Taint::Remote(address))
    }

    /// Writes `data` to `destination`, which is a socket, a shell or an open file.
    fn write_stream(&mut self, data: &Value, destination: &Value) {
        if matches!(destination.shape, Shape::File) {
            self.write_file(destination, data);
        } else if destination.has_taint(&Taint::Shell) {
            self.run_code(data, Language::Shell);
        } else if let Some(address) = destination.get_peer() {
            self.write_socket(data, address);
        }
    }

    fn open_file(&mut self, call: &Call, path: &Value, next_index: usize) -> Value {
        let mode = call.get_option("mode").cloned().unwrap_or_else(|| call.get_arg(next_index));
        let is_write = call.name.contains("write")
            || call.name.contains("tempor")
            || mode.text.len() < 6 && mode.text.starts_with(['w', 'a', 'x']);
        let path = if call.name.contains("tempor") { &Value::from_identity(self.site.location) } else { path };
        if is_write {
            self.write_file(path, &Value::from_text(""));
        }
        let content = if is_write { Value::unknown() } else { self.read_file(path) };
        Value::from_text(Rc::clone(&path.text)).add_taints(&content).with_shape(Shape::File)
    }

    /// Models functions that preserve their subject's text or transform it in a statically computable way.
    fn transform_text(&mut self, call: &Call) -> Value {
        let (primary_operand, next_index) = call.get_primary_operand();
        let (first_arg, second_arg) = (call.get_arg(next_index), call.get_arg(next_index + 1));
        let value = match call.get_method() {
            "promisify" | "getstring" => return call.get_arg(0),
            "bytes" | "bytearray" if matches!(primary_operand.shape, Shape::Items(..) | Shape::Choice) => {
                decode_value(&primary_operand)
            }
            "join" if call.get_instance().is_none() => Value::from_parts(call.iter_values(), "/"),
            "join" if self.site.language == Language::Python => {
                Value::from_parts(first_arg.iter_elements(), &primary_operand.text)
            }
            "join" => Value::from_parts(primary_operand.iter_elements(), &first_arg.text),
            "reverse" | "reversed"
                if primary_operand.items().is_empty() && !primary_operand.text.contains(PLACEHOLDER) =>
            {
                primary_operand
                    .with_text(primary_operand.text.chars().rev().collect::<String>())
                    .with_taint(Taint::Decoded)
            }
            "split" if !first_arg.text.is_empty() && primary_operand.text.contains(PLACEHOLDER) => {
                self.select_setting(&primary_operand)
            }
            "replace" | "replaceall"
                if !first_arg.text.is_empty()
                    && primary_operand.text.len().saturating_mul(second_arg.text.len()) < 1 << 20 =>
            {
                primary_operand
                    .with_text(primary_operand.text.replace(&*first_arg.text, &second_arg.text))
                    .add_taints(&second_arg)
            }
            "format" => {
                apply_format(&primary_operand, call.iter_values().skip(next_index).flat_map(Value::iter_elements))
            }
            _ => primary_operand,
        };
        let inputs = if call.get_method() == "join" { call.derive_value() } else { Value::unknown() };
        Value { name: None, ..value.add_taints(&inputs) }
    }
}

/// Returns the target address of `call`: a URL, a `host` option, or a host argument beside a port.
fn find_address(call: &Call) -> Option<Rc<str>> {
    let find_option =
        || ["url", "hostname", "host", "base_url", "baseurl"].iter().find_map(|name| call.get_option(name));
    let url = call.iter_values().take(2).find(|value| value.text.contains("://") && value.items().is_empty());
    let find_host =
        || call.iter_values().take(2).flat_map(Value::iter_elements).find(|value| parse_host(&value.text).is_some());
    url.or_else(find_option).or_else(find_host).map(|value| Rc::clone(&value.text))
}

/// Substitutes `values` for the `{}` and `%s` fields of `format`, in order.
pub fn apply_format<'a>(format: &Value, mut values: impl Iterator<Item = &'a Value>) -> Value {
    let mut parts = Vec::new();
    let mut rest = &*format.text;
    while let Some(start) = rest.find(['{', '%'])
        && let Some(value) = values.next()
    {
        let field = &rest[start..];
        let length =
            if field.starts_with('%') { field.ceil_char_boundary(2) } else { field.find('}').map_or(1, |end| end + 1) };
        parts.extend([Value::from_text(&rest[..start]), value.clone()]);
        rest = &field[length..];
    }
    parts.push(format.with_text(rest));
    values.fold(Value::from_parts(&parts, ""), Value::add_taints)
}
