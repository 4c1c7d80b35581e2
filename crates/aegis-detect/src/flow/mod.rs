//! Taint analysis of a skill's code, from sources (network, secrets, decoders) to sinks (execute, send, write, delete).
//! Every branch is evaluated once, and each call is evaluated with its actual arguments.

mod calls;
mod eval;
mod programs;
mod sinks;
mod transfers;
mod value;

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use value::{Closure, CodeSite, Shape, Value};

use crate::context::MatchKind;
use crate::document::Snippet;
use crate::rules::{Rule, Rules};
use crate::scan::Scan;
use crate::source::{Location, SourceKind, get_file_name};
use crate::syntax::{Function, Language, Node, ParsedChunk};
use crate::{document, syntax};

/// The maximum length of text that a variable retains between chunks of a long file.
const MAX_RETAINED_BYTES: usize = 1024;
/// The maximum combined depth of calls, imports and code inside strings.
const MAX_CALL_DEPTH: usize = 12;
/// The maximum depth of nested node evaluations, across calls. This bounds the stack.
const MAX_NODE_DEPTH: usize = 300;
/// These set a file's step budget. Calls with untainted arguments are evaluated until half of it is used, and analysis
/// stops at four times the budget.
const STEPS_PER_BYTE: usize = 8;
const BASE_STEP_BUDGET: usize = 200_000;
const MAX_STEP_BUDGET: usize = 4_000_000;
const MAX_SKILL_STEPS: usize = 100_000_000;

type Scope = HashMap<String, Value>;

pub fn analyze_data_flow(scan: &mut Scan) {
    let sources = scan.sources;
    let mut analyzer = Analyzer::new(scan);
    let (code_ids, document_ids): (Vec<_>, Vec<_>) =
        (0..sources.len()).partition(|&index| matches!(sources[index].kind, SourceKind::Code(_)));
    code_ids.iter().for_each(|&source_id| analyzer.visit_source(source_id));
    // A script may execute or send a file that a later script writes.
    if code_ids.len() > 1 && analyzer.needs_second_pass {
        code_ids.iter().for_each(|&source_id| analyzer.visit_source(source_id));
    }
    analyzer.is_code_analyzed = true;
    document_ids.iter().for_each(|&source_id| analyzer.visit_source(source_id));
}

struct Analyzer<'a, 'b> {
    scan: &'b mut Scan<'a>,
    rules: &'a Rules,
    site: CodeSite,
    /// The top-level variables of each source.
    globals: Vec<Scope>,
    /// The local variables of the function being evaluated.
    locals: Option<Scope>,
    /// Identifies the current call of that function.
    frame_id: u64,
    return_values: Vec<Value>,
    /// Functions that are defined and not yet summarized.
    pending_functions: VecDeque<Rc<Closure>>,
    /// The functions of the current file and of those that it loaded, by name in lower case.
    methods: HashMap<String, Rc<Closure>>,
    /// The result of each evaluated call, by function and hash of the arguments.
    call_cache: HashMap<(*const Function, u64), (Rc<Closure>, Value)>,
    /// The return value of each function for unknown arguments.
    summaries: HashMap<*const Function, (Rc<Closure>, Value)>,
    /// The content that the skill has written, by file name.
    written_files: HashMap<String, Value>,
    /// The file names that code has looked up in `written_files`.
    queried_files: HashSet<String>,
    /// Whether a second pass may find more: a queried file was written later, or a script leaves a download extracted.
    needs_second_pass: bool,
    /// Whether all code files have been analyzed, so that only documents remain.
    is_code_analyzed: bool,
    /// A downloaded archive or repository that the current file has extracted.
    extracted_archive: Option<Value>,
    /// The index of each source by file name, and for code also by file stem.
    source_ids: HashMap<&'a str, usize>,
    /// The sources that were imported or executed. Their globals are retained.
    loaded_sources: HashSet<usize>,
    call_depth: usize,
    node_depth: usize,
    step_count: usize,
    step_budget: usize,
    /// The total step count of the previous files.
    prior_step_count: usize,
}

impl<'a, 'b> Analyzer<'a, 'b> {
    fn new(scan: &'b mut Scan<'a>) -> Self {
        let mut source_ids = HashMap::new();
        for (index, source) in scan.sources.iter().enumerate().filter(|(_, source)| source.origin.is_none()) {
            let name = get_file_name(&source.path);
            source_ids.insert(name, index);
            if let (SourceKind::Code(_), Some((stem, _))) = (source.kind, name.rsplit_once('.')) {
                source_ids.insert(stem, index);
            }
        }
        Self {
            rules: scan.rules,
            site: CodeSite {
                location: Location::default(),
                base_offset: None,
                language: Language::Shell,
                match_kind: MatchKind::Executed,
            },
            globals: vec![Scope::new(); scan.sources.len()],
            locals: None,
            frame_id: 0,
            return_values: Vec::new(),
            pending_functions: VecDeque::new(),
            methods: HashMap::new(),
            call_cache: HashMap::new(),
            summaries: HashMap::new(),
            written_files: HashMap::new(),
            queried_files: HashSet::new(),
            needs_second_pass: false,
            is_code_analyzed: false,
            extracted_archive: None,
            source_ids,
            loaded_sources: HashSet::new(),
            call_depth: 0,
            node_depth: 0,
            step_count: 0,
            step_budget: 0,
            prior_step_count: 0,
            scan,
        }
    }

    fn visit_source(&mut self, source_id: usize) {
        self.reset_caches();
        (self.step_budget, self.extracted_archive) = (BASE_STEP_BUDGET, None);
        self.analyze_source(source_id, None);
        self.needs_second_pass |= self.extracted_archive.is_some();
        if !self.loaded_sources.contains(&source_id) {
            self.globals[source_id] = Scope::new();
        }
    }

    fn reset_caches(&mut self) {
        self.prior_step_count += std::mem::take(&mut self.step_count);
        self.call_cache.clear();
        self.methods.clear();
        self.summaries.clear();
    }

    /// Analyzes an imported or executed source, at most once. A source that is not code is parsed as `language`.
    fn load_source(&mut self, source_id: usize, language: Language) {
        // A code file that is skipped here is still analyzed by `visit_source`.
        let is_within_limits = self.call_depth < MAX_CALL_DEPTH / 2 && self.node_depth < MAX_NODE_DEPTH / 4;
        let is_code = matches!(self.scan.sources[source_id].kind, SourceKind::Code(_));
        if (is_within_limits || !is_code) && self.loaded_sources.insert(source_id) {
            let (site, locals) = (self.site, self.locals.take());
            self.call_depth += 1;
            self.analyze_source(source_id, Some(language));
            self.call_depth -= 1;
            (self.site, self.locals) = (site, locals);
        }
    }

    fn analyze_source(&mut self, source_id: usize, language_override: Option<Language>) {
        let source = &self.scan.sources[source_id];
        let is_code = matches!(source.kind, SourceKind::Code(_));
        self.step_budget = MAX_STEP_BUDGET.min(self.step_budget + STEPS_PER_BYTE * source.text.len());
        let rules = self.rules;
        let mut analyze_snippet = |snippet: Snippet| {
            let match_kind = if is_code || snippet.is_auto_executed { MatchKind::Executed } else { MatchKind::Command };
            let base_offset = snippet.is_verbatim.then_some(snippet.offset);
            self.site = CodeSite {
                location: Location { source_id, offset: snippet.offset },
                base_offset,
                language: snippet.language,
                match_kind,
            };
            self.analyze_code(&snippet.code);
        };
        match language_override.filter(|_| !is_code) {
            Some(language) => {
                analyze_snippet(Snippet {
                    offset: 0,
                    code: (&*source.text).into(),
                    language,
                    is_verbatim: true,
                    is_auto_executed: true,
                });
            }
            None => document::visit_snippets(source, rules, &mut analyze_snippet),
        }
    }

    /// Parses and evaluates `code` in the current language, one chunk at a time.
    fn analyze_code(&mut self, code: &str) -> Value {
        let mut start = 0;
        while !self.report_if_over_limit() {
            let chunk = syntax::parse(code, start, self.site.language);
            self.step_count += (chunk.end - start) / 8;
            // A single line of a binary file or a document may parse as code with unclosed brackets.
            if chunk.exceeds_limit && self.site.match_kind != MatchKind::Executed && !code.contains('\n') {
                self.report_finding(Rule::OpaqueFile, "a line is nested too deeply to read");
            } else if chunk.exceeds_limit {
                self.report_unread_file("a statement is too long, or nested too deeply");
            }
            let output = self.analyze_chunk(&chunk);
            start = chunk.end;
            if start == code.len() {
                return output;
            }
            self.report_finding(Rule::OpaqueFile, "it is so long that it was followed in pieces");
            self.release_functions();
        }
        Value::unknown()
    }

    /// Frees the previous chunk's tree. Variables retain their taints, and each function is replaced by its summary.
    fn release_functions(&mut self) {
        for value in self.globals[self.site.location.source_id].values_mut() {
            let summary = match &value.shape {
                Shape::Function(closure) => self.summaries.get(&Rc::as_ptr(&closure.function)),
                Shape::Items(..) => None,
                _ if value.text.len() > MAX_RETAINED_BYTES => None,
                _ => continue,
            };
            *value = Value::derive_from(summary.map(|(_, return_value)| return_value)).add_taints(value);
        }
        self.step_count += self.globals[self.site.location.source_id].len();
        self.reset_caches();
    }

    /// Evaluates the statements of `chunk`, then summarizes the functions that they define.
    fn analyze_chunk(&mut self, chunk: &ParsedChunk) -> Value {
        let outer_pending_functions = std::mem::take(&mut self.pending_functions);
        for statement in &chunk.statements {
            if let Node::Statement(_, node) = statement
                && matches!(&**node, Node::Function(function) if function.name.is_some())
            {
                self.eval_node(statement);
            }
        }
        let output = self.eval_sequence(&chunk.statements);
        let mut summarized_functions = HashSet::new();
        while let Some(closure) = self.pending_functions.pop_front() {
            // Recompute the summary: the function may read a variable that was assigned after its last call.
            if summarized_functions.insert(Rc::as_ptr(&closure.function)) {
                self.summarize_closure(&closure);
            }
        }
        self.pending_functions = outer_pending_functions;
        output
    }

    /// Analyzes the text of `code` as `language`. Its placeholders have the taints of `code`.
    fn analyze_embedded_code(&mut self, code: &Value, language: Language) -> Value {
        if code.is_unknown() {
            return Value::unknown();
        }
        if self.call_depth > MAX_CALL_DEPTH {
            self.report_finding(Rule::OpaqueFile, "code inside strings is nested too deeply to follow");
            return Value::unknown();
        }
        let site = self.site;
        self.site = CodeSite { base_offset: None, language, ..site };
        self.call_depth += 1;
        self.set_variable(syntax::PLACEHOLDER_TEXT, Value::derive_from([code]));
        let output = self.analyze_code(&code.text);
        self.call_depth -= 1;
        self.site = site;
        output
    }

    fn define_function(&mut self, function: &Rc<Function>) -> Value {
        let closure = Rc::new(Closure { function: Rc::clone(function), site: self.site });
        let value = Value::unknown().with_shape(Shape::Function(Rc::clone(&closure)));
        if let Some(name) = &function.name {
            self.globals[self.site.location.source_id].insert(name.clone(), value.clone());
            self.methods.insert(name.to_lowercase(), Rc::clone(&closure));
            self.pending_functions.push_back(closure);
        }
        value
    }

    fn report_finding(&mut self, rule: Rule, detail: &str) {
        let mut parts = detail.split(syntax::PLACEHOLDER);
        let first_part = parts.next().unwrap_or_default().to_owned();
        let detail = parts
            .fold(first_part, |message, part| message + "…" + part.trim_start_matches(|ch: char| ch.is_ascii_digit()));
        self.scan.report_finding(self.site.location, self.site.match_kind, rule, &detail);
    }

    /// Adds the cost of creating or traversing `value` to `step_count`, which bounds both time and memory.
    fn add_step_cost(&mut self, value: &Value) {
        let is_new_allocation = Rc::strong_count(&value.text) == 1;
        self.step_count += 1 + value.items().len() / 8 + value.text.len() / if is_new_allocation { 4 } else { 64 };
    }

    fn report_if_over_limit(&mut self) -> bool {
        let is_over_budget =
            self.step_count > 4 * self.step_budget || self.prior_step_count + self.step_count > MAX_SKILL_STEPS;
        if is_over_budget || self.node_depth >= MAX_NODE_DEPTH {
            self.report_unread_file("its code is too intricate to follow");
            return true;
        }
        false
    }

    fn report_unread_file(&mut self, reason: &str) {
        self.scan.report_finding(
            Location { offset: 0, ..self.site.location },
            MatchKind::Executed,
            Rule::UnreadFile,
            reason,
        );
    }
}
