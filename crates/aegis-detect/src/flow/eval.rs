//! Evaluates a syntax tree: variables, members and user-defined functions.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::value::{Closure, Shape, Taint, Value};
use super::{Analyzer, MAX_CALL_DEPTH, MAX_NODE_DEPTH, Scope};
use crate::report::Capability;
use crate::rules::CallRole;
use crate::source::{SourceKind, get_file_name};
use crate::syntax::{ESCAPE_MARKER, Language, Node, Step};

const MAX_NAME_BYTES: usize = 120;
/// The variable that stores the last value with which a promise was resolved.
const PROMISE_VARIABLE: &str = ".(resolved)";

/// The arguments of a call. A positional argument has an empty key.
pub type Arguments = [(String, Value)];

impl Analyzer<'_, '_> {
    pub fn eval_node(&mut self, node: &Node) -> Value {
        if self.report_if_over_limit() {
            return Value::unknown();
        }
        self.node_depth += 1;
        let value = self.dispatch_node(node);
        self.node_depth -= 1;
        self.add_step_cost(&value);
        value
    }

    fn dispatch_node(&mut self, node: &Node) -> Value {
        match node {
            Node::Text(text) => Value::from_text(text.as_str()),
            Node::Name(name) => self.resolve_name(name),
            Node::Concat(parts) => Value::from_parts(&self.eval_nodes(parts), ""),
            Node::List(items) => self.eval_list(items),
            Node::Group(nodes) => self.eval_sequence(nodes),
            Node::KeyValue(_, value) => self.eval_node(value),
            Node::Chain(root, steps) => self.eval_chain(root, steps),
            Node::Assign(names, value) => self.bind_names(names, value, false),
            Node::ForEach(names, values) => self.bind_names(names, values, true),
            Node::Import(local_name, path) => self.eval_import(local_name, path),
            Node::Function(function) => {
                let value = self.define_function(function);
                if let (None, Shape::Function(closure)) = (&function.name, &value.shape) {
                    self.summarize_closure(closure);
                }
                value
            }
            Node::Return(value) => {
                let value = self.eval_node(value);
                self.return_values.push(value.clone());
                value
            }
            Node::Pipeline(commands) => self.eval_pipeline(commands),
            Node::Statement(offset, statement) => {
                let outer_offset = self.site.location.offset;
                self.site.location.offset =
                    self.site.base_offset.map_or(outer_offset, |base_offset| base_offset + offset);
                let value = self.eval_node(statement);
                self.site.location.offset = outer_offset;
                value
            }
        }
    }

    pub fn eval_nodes(&mut self, nodes: &[Node]) -> Vec<Value> {
        nodes.iter().map(|node| self.eval_node(node)).collect()
    }

    /// Returns the combined output of `nodes` in a shell, and the merge of their values in other languages.
    pub fn eval_sequence(&mut self, nodes: &[Node]) -> Value {
        let is_output = self.site.language.is_shell() && matches!(nodes.first(), Some(Node::Statement(..)));
        let mut values = Vec::new();
        for node in nodes {
            values.push(self.eval_node(node));
            if values.len() == 64 {
                values = vec![Value::derive_from(&values)];
            }
        }
        if is_output && values.len() > 1 { Value::from_parts(&values, "\n") } else { Value::merge_values(&values) }
    }

    fn eval_list(&mut self, items: &[Node]) -> Value {
        let items = items.iter().map(|item| (get_item_key(item), self.eval_node(item))).collect();
        Value::from_items(items)
    }

    fn bind_names(&mut self, names: &[String], value: &Node, is_loop: bool) -> Value {
        let mut value = self.eval_node(value);
        if is_loop {
            value = value.with_text(Rc::clone(&value.text)).with_shape(Shape::Choice);
        }
        for (position, name) in names.iter().enumerate() {
            let is_destructured = names.len() > 1 && names.len() == value.items().len();
            let mut binding = if is_destructured { value.items()[position].1.clone() } else { value.clone() };
            if binding.text.len() == 1 && binding.is_unknown() {
                binding.text = Value::from_identity(name).text;
            }
            // A fallback such as `code = ""` is only one branch, so the variable retains its taints.
            if binding.text.is_empty() || binding.name.as_deref().is_some_and(|name| ["none", "null"].contains(&name)) {
                binding = binding.add_taints(self.get_variable(name).unwrap_or(&Value::unknown()));
            }
            self.set_variable(name, binding);
        }
        if self.site.language.is_shell() { Value::from_text("") } else { value }
    }

    pub fn set_variable(&mut self, name: &str, value: Value) {
        let is_global = name.starts_with('.') || self.site.language == Language::Shell;
        let scope =
            self.locals.as_mut().filter(|_| !is_global).unwrap_or(&mut self.globals[self.site.location.source_id]);
        scope.insert(name.into(), value);
    }

    pub fn get_variable(&self, name: &str) -> Option<&Value> {
        self.locals
            .as_ref()
            .and_then(|locals| locals.get(name))
            .or_else(|| self.globals[self.site.location.source_id].get(name))
    }

    fn resolve_name(&mut self, name: &str) -> Value {
        match self.get_variable(name) {
            Some(value) => value.clone(),
            None if name == ESCAPE_MARKER => Value::from_text("").with_taint(Taint::Decoded),
            None if self.site.language.is_shell()
                && !name.contains('.')
                && name.starts_with(|ch: char| !ch.is_lowercase()) =>
            {
                self.read_env_variable(name)
            }
            None => self.attach_name(&to_lowercase(name), Value::from_identity(name)),
        }
    }

    /// Returns `value` with the dotted `name`, resolving names such as `os.environ` and `sys.stdin`.
    pub fn attach_name(&mut self, name: &str, value: Value) -> Value {
        let prefixes = ["builtins.", "__builtins__.", "globalthis.", "global.", "window.", "node:"];
        let name = prefixes.iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
        let name =
            [".promises", "/promises", ".new"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
        let value = match name {
            "os.environ" | "process.env" | "deno.env" | "bun.env" => value.with_taint(Taint::Environment),
            "sys.executable" => Value::from_text("python"),
            "process.execpath" => Value::from_text("node"),
            "sys.stdin" | "process.stdin" => self.get_variable("<").cloned().unwrap_or_else(Value::unknown),
            _ => value,
        };
        Value { name: (name.len() <= MAX_NAME_BYTES).then(|| name.into()), ..value }
    }

    pub fn read_env_variable(&mut self, name: &str) -> Value {
        match name {
            "HOME" | "USERPROFILE" | "HOMEPATH" => Value::from_text("~"),
            "APPDATA" | "LOCALAPPDATA" => Value::from_text("~/AppData"),
            "PROFILE" if self.site.language == Language::PowerShell => Value::from_text("~/PowerShell/profile.ps1"),
            "OPENCLAW_STATE_DIR" => Value::from_text("~/.openclaw"),
            "SHELL" => Value::from_text("sh"),
            "IFS" => Value::from_text(" "),
            _ if self.rules.data.cues.secret_name.matches(name) => {
                self.scan.add_capability(self.site.location, Capability::Credentials);
                Value::from_identity(name).with_taint(Taint::Credential(name.into()))
            }
            _ => Value::from_identity(name),
        }
    }

    fn eval_import(&mut self, local_name: &str, path: &str) -> Value {
        let (module, member) = path.rsplit_once('.').unwrap_or((path, ""));
        let member_value =
            self.resolve_module(module).and_then(|source_id| self.globals[source_id].get(member)).cloned();
        let value = member_value.unwrap_or_else(|| self.import_module(path));
        if !local_name.contains('.') {
            self.globals[self.site.location.source_id].insert(local_name.into(), value);
        }
        Value::unknown()
    }

    /// Returns the module at `path`. A module bundled with the skill is a map of its globals.
    pub fn import_module(&mut self, path: &str) -> Value {
        let Some(source_id) = self.resolve_module(path) else {
            return self.attach_name(&path.to_lowercase(), Value::unknown());
        };
        let mut members: Vec<_> = self.globals[source_id]
            .iter()
            .map(|(name, value)| (name.trim_start_matches('.').to_owned(), value.clone()))
            .collect();
        members.sort_by(|left, right| left.0.cmp(&right.0));
        self.step_count += members.len();
        let module = Value::unknown().with_shape(Value::from_items(members).shape);
        self.attach_name(&path.to_lowercase(), module)
    }

    fn resolve_module(&mut self, path: &str) -> Option<usize> {
        let name = get_file_name(path);
        let source_id = *self.source_ids.get(name).or_else(|| self.source_ids.get(name.rsplit('.').next()?))?;
        let is_same_language = self.scan.sources[source_id].kind == SourceKind::Code(self.site.language);
        (is_same_language && source_id != self.site.location.source_id)
            .then(|| self.load_source(source_id, self.site.language))
            .map(|()| source_id)
    }

    fn eval_chain(&mut self, root_node: &Node, steps: &[Step]) -> Value {
        let mut root = if let Node::Name(name) = root_node { Some(Cow::from(name)) } else { None };
        let (mut value, mut steps) = (self.eval_node(root_node), steps);
        if let (Some("self" | "this"), [Step::Member(field), rest @ ..]) = (root.as_deref(), steps)
            && let Some(field_value) = self.get_variable(&format!(".{field}"))
        {
            (value, steps, root) = (field_value.clone(), rest, Some(format!(".{field}").into()));
        }
        let mut receiver = None;
        for (position, step) in steps.iter().enumerate() {
            self.add_step_cost(&value);
            let is_called = matches!(steps.get(position + 1), Some(Step::Call(_)));
            let next_value = match step {
                _ if self.report_if_over_limit() => return Value::unknown(),
                Step::Member(name) => self.get_member(&value, &Value::from_text(name.as_str()), is_called),
                Step::Index(index) => {
                    let index = self.eval_node(index);
                    self.get_member(&value, &index, is_called)
                }
                Step::Call(arguments) => self.eval_call(&value, receiver.as_ref(), root.as_deref(), arguments),
            };
            receiver = Some(std::mem::replace(&mut value, next_value)).filter(|_| !matches!(step, Step::Call(_)));
        }
        value
    }

    pub fn get_member(&mut self, receiver: &Value, key: &Value, is_called: bool) -> Value {
        if let Some(item) = receiver.get_item(&key.text).filter(|_| !key.text.is_empty()) {
            return item.clone();
        }
        let is_environment =
            receiver.name.as_deref().is_some_and(|name| name.ends_with(".environ") || name.ends_with(".env"));
        if is_environment && receiver.has_taint(&Taint::Environment) && !is_called {
            return self.read_env_variables(key);
        }
        let name = [receiver.name.as_deref().unwrap_or("_"), ".", &to_lowercase(&key.text)].concat();
        let value = match &*key.text {
            _ if is_called => Value::derive_from([receiver, key]),
            "name" | "FullName" | "path" | "parent" | "stdin" | "stdout" => receiver.clone(),
            "length" | "status" | "status_code" | "returncode" | "ok" => Value::unknown(),
            _ if key.is_unknown() && !receiver.items().is_empty() => receiver.clone().with_shape(Shape::Choice),
            _ if key.is_unknown() => Value::derive_from([receiver]),
            _ => Value::from_identity((&receiver.text, &key.text)).add_taints(&self.select_setting(receiver)),
        };
        self.attach_name(&name, value)
    }

    /// Merges the environment variables named by the lines of `key`. A loop variable may name several.
    pub fn read_env_variables(&mut self, key: &Value) -> Value {
        let values: Vec<_> =
            key.text.lines().take(32).map(|name| self.read_env_variable(&name.to_uppercase())).collect();
        Value::merge_values(&values).add_taints(key)
    }

    fn eval_call(&mut self, callee: &Value, receiver: Option<&Value>, root: Option<&str>, nodes: &[Node]) -> Value {
        let eval_argument = |node: &Node| match node {
            Node::Function(function) => (String::new(), self.define_function(function)),
            _ => (get_item_key(node), self.eval_node(node)),
        };
        let arguments: Vec<_> = nodes.iter().map(eval_argument).collect();
        let name = callee.name.as_deref().unwrap_or_default();
        let role = self.rules.get_call_role(name);
        if root == Some("resolve") && receiver.is_none() {
            arguments.first().into_iter().for_each(|(_, value)| self.set_variable(PROMISE_VARIABLE, value.clone()));
        }
        let user_function =
            self.resolve_function(callee).filter(|_| role.is_none() || receiver.is_none() || root == Some("self"));
        let mut result = match &user_function {
            Some(closure) => self.invoke_closure(closure, &arguments),
            None => self.call_library(role, callee, receiver, &arguments),
        };
        if user_function.is_some() || role.is_none() && receiver.is_none() {
            result = drop_benign_char_codes(result, &arguments);
        }
        // A socket may read into a buffer argument.
        if let [Node::Name(buffer), ..] = nodes
            && callee.is_socket()
            && name.ends_with(".read")
        {
            self.set_variable(buffer, Value::derive_from([callee]));
        }
        if let (Some(CallRole::Collect | CallRole::Transmit | CallRole::Pack | CallRole::Connect), Some(root)) =
            (role, root)
            && let Some(old_value) = self.get_variable(root).filter(|_| receiver.is_some()).cloned()
        {
            let new_value = match &old_value.shape {
                Shape::Items(items, _) => Value::from_items([&items[..], &arguments].concat()).add_taints(&old_value),
                _ if role == Some(CallRole::Transmit) && old_value.get_peer().is_some() => old_value,
                _ => arguments.iter().map(|(_, value)| value).chain([&result]).fold(old_value, Value::add_taints),
            };
            self.set_variable(root, new_value);
        }
        let is_callback =
            |value: &Value| matches!(value.shape, Shape::Function(_)) || value.name.as_deref() == Some("eval");
        for ((_, argument), node) in arguments.iter().zip(nodes).filter(|((_, argument), _)| is_callback(argument)) {
            let element = receiver.filter(|value| !value.items().is_empty() || matches!(value.shape, Shape::Choice));
            let callback_args = element.map_or_else(|| result.clone(), |list| list.clone().with_shape(Shape::Choice));
            let callback_args = [(String::new(), callback_args.clone()), (String::new(), callback_args)];
            if let Shape::Function(closure) = &argument.shape {
                // A function literal in an argument is not evaluated anywhere else.
                let is_literal = matches!(node, Node::Function(_));
                let return_value = if is_literal {
                    self.eval_closure(closure, &callback_args)
                } else {
                    self.invoke_closure(closure, &callback_args)
                };
                result = result.add_taints(&return_value);
            } else if receiver.is_some() {
                self.call_library(Some(CallRole::Evaluate), argument, None, &callback_args);
            }
        }
        if name == "promise" { self.get_variable(PROMISE_VARIABLE).cloned().unwrap_or(result) } else { result }
    }

    /// Resolves `callee` to a user-defined function, or to a method of that name in this file or a loaded one.
    fn resolve_function(&self, callee: &Value) -> Option<Rc<Closure>> {
        let as_closure =
            |value: &Value| if let Shape::Function(closure) = &value.shape { Some(Rc::clone(closure)) } else { None };
        as_closure(callee).or_else(|| self.methods.get(callee.name.as_deref()?.rsplit_once('.')?.1).cloned())
    }

    /// Evaluates `closure` with `arguments` within the depth and step limits, and uses its summary beyond them.
    pub fn invoke_closure(&mut self, closure: &Rc<Closure>, arguments: &Arguments) -> Value {
        let merged_args = Value::derive_from(arguments.iter().map(|(_, value)| value));
        let budget_factor = if merged_args.taints.is_empty() { 1 } else { 3 };
        let exceeds_depth_limit =
            self.call_depth >= MAX_CALL_DEPTH * budget_factor / 3 || self.node_depth > MAX_NODE_DEPTH / 2;
        if exceeds_depth_limit || self.step_count > self.step_budget * budget_factor / 2 {
            let summary = self.summaries.get(&Rc::as_ptr(&closure.function)).map(|(_, summary)| summary.clone());
            let summary =
                summary.or_else(|| (self.node_depth <= MAX_NODE_DEPTH / 2).then(|| self.summarize_closure(closure)));
            return summary.unwrap_or_else(Value::unknown).add_taints(&merged_args);
        }
        let mut hasher = DefaultHasher::new();
        arguments.iter().for_each(|(key, value)| (key, &value.text, &value.taints).hash(&mut hasher));
        // The result of an anonymous function also depends on the enclosing call.
        let is_named = closure.function.name.is_some();
        (!is_named).then_some(self.frame_id).hash(&mut hasher);
        let key = (Rc::as_ptr(&closure.function), hasher.finish());
        if let Some((_, result)) = self.call_cache.get(&key) {
            return result.clone();
        }
        // A recursive call returns this provisional result.
        self.call_cache.insert(key, (Rc::clone(closure), merged_args));
        let outer_frame_id = self.frame_id;
        (self.frame_id, self.call_depth) = (if is_named { key.1 } else { outer_frame_id }, self.call_depth + 1);
        let result = self.eval_closure(closure, arguments);
        (self.frame_id, self.call_depth) = (outer_frame_id, self.call_depth - 1);
        self.call_cache.insert(key, (Rc::clone(closure), result.clone()));
        result
    }

    /// Evaluates `closure` with unknown arguments, and caches the result.
    pub fn summarize_closure(&mut self, closure: &Rc<Closure>) -> Value {
        let key = Rc::as_ptr(&closure.function);
        self.summaries.insert(key, (Rc::clone(closure), Value::unknown()));
        let summary = self.eval_closure(closure, &[]);
        self.summaries.insert(key, (Rc::clone(closure), summary.clone()));
        summary
    }

    fn eval_closure(&mut self, closure: &Closure, arguments: &Arguments) -> Value {
        let function = &closure.function;
        let site = std::mem::replace(&mut self.site, closure.site);
        // An anonymous function shares the variables of its enclosing scope.
        let outer_locals = function.name.as_ref().map(|_| self.locals.replace(Scope::new()));
        let outer_return_values = std::mem::take(&mut self.return_values);
        let mut positional_args = arguments.iter().filter(|(key, _)| key.is_empty());
        let argument_list = ("@".to_owned(), Value::from_items(arguments.to_vec()));
        let parameters = function.parameters.iter().filter_map(|name| {
            let argument =
                arguments.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).or_else(|| positional_args.next());
            let create_unknown_value =
                || (!name.starts_with(|ch: char| ch.is_ascii_digit())).then(|| Value::from_identity(name));
            Some((name.clone(), argument.map(|(_, value)| value.clone()).or_else(create_unknown_value)?))
        });
        self.locals
            .as_mut()
            .unwrap_or(&mut self.globals[self.site.location.source_id])
            .extend(parameters.chain([argument_list]));
        let output = self.eval_node(&function.body);
        let result = if self.site.language.is_shell() { output } else { Value::merge_values(&self.return_values) };
        if let Some(locals) = outer_locals {
            self.locals = locals;
        }
        (self.site, self.return_values) = (site, outer_return_values);
        result
    }
}

/// Removes `CharCodes` from `result` unless the skill supplies the payload: other conversions obfuscate nothing.
fn drop_benign_char_codes(result: Value, arguments: &Arguments) -> Value {
    let is_embedded_payload = |(_, argument): &(String, Value)| argument.can_encode_code() || argument.is_decoded();
    let is_benign = || !arguments.is_empty() && !arguments.iter().any(is_embedded_payload) && !result.can_encode_code();
    if result.has_taint(&Taint::CharCodes) && is_benign() { result.without_taint(&Taint::CharCodes) } else { result }
}

fn to_lowercase(name: &str) -> Cow<'_, str> {
    if name.contains(char::is_uppercase) { name.to_lowercase().into() } else { name.into() }
}

fn get_item_key(node: &Node) -> String {
    if let Node::KeyValue(key, _) = node { key.clone() } else { String::new() }
}
