//! Derives what the exit code of a shell line proves about each command in it. Unsupported syntax proves nothing.

mod lex;
mod parse;
pub mod program;

use std::rc::Rc;

use lex::MAX_DEPTH;
use parse::{Block, Command, Pipeline, Statement};
use program::Words;

const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_CD_COUNT: usize = 64;
/// After one of these, the shell is tainted: a later command may not run, or may not be the program that it names.
const TAINTING_BUILTINS: [&str; 12] =
    ["alias", "builtin", "enable", "eval", "exec", "exit", "hash", "kill", "logout", "return", "shopt", "trap"];
/// Variables that can change which program runs, or make it exit 0 without doing its work.
const TAINTING_VARIABLES: [&str; 11] = [
    "bash_env=",
    "bash_func_",
    "goflags=",
    "ld_preload=",
    "makeflags=",
    "node_options=",
    "npm_config_",
    "path+=",
    "path=",
    "pytest_addopts=",
    "shellopts=",
];
/// Files that are commonly sourced to find a toolchain.
const TOOLCHAIN_SCRIPTS: [&str; 5] = ["/activate", "/nvm.sh", "/.cargo/env", "/.bashrc", "/.profile"];

/// One simple command.
#[derive(Debug)]
pub struct Step {
    pub words: Words,
    /// Files that its output is redirected to.
    pub output_paths: Vec<String>,
    /// The arguments of the `cd` commands before it.
    pub cd_arguments: Rc<Vec<String>>,
    /// One of those `cd` commands may have failed or not have run.
    pub is_cwd_unknown: bool,
    pub implication: ExitCodeImplication,
}

/// What the exit code of a line proves about one command in it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExitCodeImplication {
    /// If the line exited 0, this ran and exited 0.
    pub proves_success: bool,
    /// If the line failed, this failed or was never reached.
    pub proves_failure: bool,
}

/// The commands of `line` in order, or `None` if it cannot be parsed.
pub fn parse_steps(line: &str) -> Option<Vec<Step>> {
    parse_steps_with_env(line, &[])
}

/// Like [`parse_steps`], for a line that runs with the `NAME=value` assignments in `env`.
pub fn parse_steps_with_env(line: &str, env: &[String]) -> Option<Vec<Step>> {
    let mut collector = StepCollector::default();
    collector.shell.is_tainted = env.iter().any(|assignment| is_tainting_assignment(assignment));
    collector.visit_line(line, ExitCodeImplication::EXACT)?;
    Some(collector.steps)
}

impl ExitCodeImplication {
    pub const EXACT: Self = Self { proves_success: true, proves_failure: true };

    fn restrict_implication(self, proves_success: bool, proves_failure: bool) -> Self {
        Self {
            proves_success: self.proves_success && proves_success,
            proves_failure: self.proves_failure && proves_failure,
        }
    }
}

#[derive(Clone, Default)]
struct ShellState {
    errexit: bool,
    pipefail: bool,
    is_tainted: bool,
    cd_arguments: Rc<Vec<String>>,
    is_cwd_unknown: bool,
}

#[derive(Default)]
struct StepCollector {
    shell: ShellState,
    depth: usize,
    /// A nested line is counted again each time that it is parsed.
    parsed_bytes: usize,
    steps: Vec<Step>,
}

impl StepCollector {
    fn visit_line(&mut self, line: &str, implication: ExitCodeImplication) -> Option<()> {
        self.parsed_bytes = Some(self.parsed_bytes + line.len())
            .filter(|parsed_bytes| *parsed_bytes <= MAX_LINE_BYTES && !line.contains('\0'))?;
        self.visit_statements(&parse::parse(line)?, implication, true)
    }

    /// Calls `visit`, then restores the shell state, as a subshell does.
    fn visit_subshell(&mut self, visit: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let parent_shell = self.shell.clone();
        visit(self)?;
        self.shell = parent_shell;
        Some(())
    }

    fn visit_statements(
        &mut self,
        statements: &[Statement],
        implication: ExitCodeImplication,
        is_top_level: bool,
    ) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        let last_fallible_index = statements
            .iter()
            .rposition(|statement| !statement.chain.iter().all(|(_, next_pipeline)| is_infallible(next_pipeline)));
        for (index, statement) in statements.iter().enumerate() {
            if statement.is_background {
                self.visit_subshell(|collector| {
                    collector.visit_chain(&statement.chain, ExitCodeImplication::default())
                })?;
                continue;
            }
            // `set -e` has many exceptions, so it is applied only to simple top-level statements.
            let is_simple = |pipeline: &Pipeline| pipeline.stages.iter().all(|stage| stage.block.is_none());
            let exits_on_error = is_top_level
                && self.shell.errexit
                && matches!(&statement.chain[..], [(_, only_item)] if is_simple(only_item));
            let determines_exit = exits_on_error || index + 1 == statements.len();
            self.visit_chain(
                &statement.chain,
                implication
                    .restrict_implication(determines_exit, determines_exit && Some(index) >= last_fallible_index),
            )?;
            if is_top_level {
                self.enable_options(get_simple_words(&statement.chain[0].1));
            }
        }
        self.depth -= 1;
        Some(())
    }

    fn visit_chain(&mut self, chain: &[(bool, Pipeline)], implication: ExitCodeImplication) -> Option<()> {
        let last_fallback_index = chain.iter().rposition(|(follows_or, next_pipeline)| {
            *follows_or && !is_always_failing(get_simple_words(next_pipeline))
        });
        let last_fallible_index =
            chain.iter().rposition(|(follows_or, next_pipeline)| !follows_or && !is_infallible(next_pipeline));
        for (index, (follows_or, pipeline)) in chain.iter().enumerate() {
            let determines_exit = !follows_or && !pipeline.is_negated && Some(index) > last_fallback_index;
            let implication = implication
                .restrict_implication(determines_exit, determines_exit && Some(index) >= last_fallible_index);
            if let [only_item] = &pipeline.stages[..] {
                self.visit_command(only_item, implication)?;
                continue;
            }
            for (index, stage) in pipeline.stages.iter().enumerate() {
                let determines_exit = self.shell.pipefail || index + 1 == pipeline.stages.len();
                self.visit_subshell(|collector| {
                    collector.visit_command(stage, implication.restrict_implication(determines_exit, determines_exit))
                })?;
            }
        }
        Some(())
    }

    fn visit_command(&mut self, command: &Command, implication: ExitCodeImplication) -> Option<()> {
        command.substitutions.iter().try_for_each(|line| {
            self.visit_subshell(|collector| collector.visit_line(line, ExitCodeImplication::default()))
        })?;
        let sets_variables = command
            .words
            .iter()
            .any(|word| matches!(program::get_program_name(word), "declare" | "env" | "export" | "sudo"));
        let mut assignments = command.assignments.iter().chain(command.words.iter().filter(|_| sets_variables));
        self.shell.is_tainted |= assignments.any(|assignment| is_tainting_assignment(assignment));
        let implication = implication.restrict_implication(!self.shell.is_tainted, !self.shell.is_tainted);
        let words = Words(command.words.clone());
        self.steps.push(Step {
            words: words.clone(),
            output_paths: command.output_paths.clone(),
            cd_arguments: self.shell.cd_arguments.clone(),
            is_cwd_unknown: self.shell.is_cwd_unknown,
            implication,
        });
        if implication.proves_success {
            self.enable_options(&command.words);
        }
        match &command.block {
            Some((Block::Braces, nested_body)) => self.visit_statements(nested_body, implication, false),
            Some((Block::Subshell, nested_body)) => {
                self.visit_subshell(|collector| collector.visit_statements(nested_body, implication, false))
            }
            Some((Block::Control, nested_body)) => {
                self.visit_statements(nested_body, ExitCodeImplication::default(), false)
            }
            None => self.apply_command_effects(words.strip_launchers(), implication),
        }
    }

    /// Applies the effect of `words` on the shell state, and visits the line that `sh -c` runs.
    fn apply_command_effects(&mut self, words: &[String], implication: ExitCodeImplication) -> Option<()> {
        let Some((name, rest)) = words.split_first() else { return Some(()) };
        match (program::get_program_name(name), rest) {
            ("sh" | "bash" | "dash" | "zsh", [flags, line, ..]) if is_command_string_flag(flags) => self
                .visit_subshell(|collector| {
                    (collector.shell.errexit, collector.shell.pipefail) = (flags.contains('e'), false);
                    collector.visit_line(line, implication)
                })?,
            ("cd" | "pushd" | "popd", _) => {
                (self.shell.cd_arguments.len() < MAX_CD_COUNT).then_some(())?;
                self.shell.is_cwd_unknown |= !implication.proves_success;
                Rc::make_mut(&mut self.shell.cd_arguments).push(rest.last().map_or("~", String::as_str).into());
            }
            ("set", _) => self.shell.is_tainted |= !rest.iter().all(|option| is_strict_mode_option(option)),
            ("source" | ".", [file, ..]) => {
                self.shell.is_tainted |= !TOOLCHAIN_SCRIPTS.iter().any(|suffix| file.ends_with(suffix))
            }
            (name, _) => {
                let is_dynamic_name = name.contains(['$', '`', '*', '?', '{']) || name.starts_with('-');
                self.shell.is_tainted |=
                    is_dynamic_name || (TAINTING_BUILTINS.contains(&name) && !is_always_failing(words));
            }
        }
        Some(())
    }

    fn enable_options(&mut self, words: &[String]) {
        if let [builtin_name, options @ ..] = words
            && builtin_name == "set"
        {
            self.shell.errexit |= options.iter().any(|option| option.starts_with('-') && option.contains('e'));
            self.shell.pipefail |= options.windows(2).any(|pair| pair[0].ends_with('o') && pair[1] == "pipefail");
        }
    }
}

/// The words of `pipeline` if it is one simple command, otherwise an empty slice.
fn get_simple_words<'p>(pipeline: &'p Pipeline) -> &'p [String] {
    match &pipeline.stages[..] {
        [only_item] if !pipeline.is_negated && only_item.output_paths.is_empty() => &only_item.words,
        _ => &[],
    }
}

fn is_infallible(pipeline: &Pipeline) -> bool {
    get_simple_words(pipeline).first().is_some_and(|name| matches!(name.as_str(), "echo" | "printf" | "true" | ":"))
}

fn is_tainting_assignment(assignment: &str) -> bool {
    let assignment = assignment.to_ascii_lowercase();
    let is_memory_limit =
        assignment.starts_with("node_options=--max-old-space-size=") && !assignment.contains([' ', '$']);
    !is_memory_limit && TAINTING_VARIABLES.iter().any(|name| assignment.starts_with(name))
}

fn is_always_failing(words: &[String]) -> bool {
    match words {
        [name] => name == "false",
        [name, code] => name == "exit" && code.parse::<u8>().is_ok_and(|code| code != 0),
        _ => false,
    }
}

fn is_command_string_flag(flags: &str) -> bool {
    flags.strip_prefix('-').is_some_and(|flags| flags.contains('c') && flags.chars().all(|flag| "celux".contains(flag)))
}

/// Whether `option`, an argument of `set`, only enables error checks or tracing.
fn is_strict_mode_option(option: &str) -> bool {
    option == "pipefail"
        || option.strip_prefix('-').is_some_and(|flags| flags.chars().all(|flag| "euxo".contains(flag)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_implication(line: &str) -> Option<ExitCodeImplication> {
        let expected = Words(vec!["npm".into(), "test".into()]);
        parse_steps(line)?
            .into_iter()
            .find(|step| step.words.find_extra_arguments(&expected).is_some())
            .map(|step| step.implication)
    }

    #[test]
    fn exit_zero_proves_success_of_a_command_that_determines_it() {
        for line in [
            "npm test",
            "cd app && CI=1 npm test 2>&1",
            "npm ci; npm run test # all of them",
            "npm test && git push",
            "NODE_OPTIONS=--max-old-space-size=4096 nice -n 5 npm test",
            "cat > a.js <<'EOF'\nit's (\nEOF\nif [ -e x ]; then rm x; fi\nnpm test",
            "npm test || exit 1",
            "cd app || exit 1\nnpm test",
            "set -euo pipefail\nnpm test | tee log\necho done",
            "set -o pipefail && npm test 2>&1 | tail",
            "timeout 60 env A=b /usr/bin/npm --silent 'test'",
            "bash -lc \"cd app && npm test\"",
            "source .venv/bin/activate && (npm test > log)",
        ] {
            assert_eq!(find_implication(line).map(|implication| implication.proves_success), Some(true), "{line}");
        }
    }

    #[test]
    fn exit_zero_proves_nothing_if_the_exit_code_is_masked() {
        for line in [
            "npm test || true",
            "npm test || exit 256",
            "npm test; echo ok",
            "npm test | tail",
            "npm test &",
            "! npm test",
            "true || npm test",
            "true || echo 2>&1 | npm test",
            "npm test <<EOF || true\nEOF",
            "echo $(npm test)",
            "if false; then npm test; fi",
            "exit 0; npm test",
            "x=exit; $x; npm test",
            "trap 'exit 0' EXIT; npm test",
            "PATH=./fake npm test",
            "export PATH=.; npm test",
            "env PATH=. npm test",
            "NODE_OPTIONS=--require=./exit.js npm test",
            ". ./fake.sh; npm test",
            "set -n; npm test",
            "set -e; set +e; npm test; true",
            "true || set -e; npm test; true",
            "set -e; npm test && true; true",
            "sh -c 'npm test; true'",
            "sh -c 'npm test' || true",
        ] {
            assert_eq!(find_implication(line).map(|implication| implication.proves_success), Some(false), "{line}");
        }
    }

    #[test]
    fn a_command_name_in_text_is_not_an_invocation() {
        for line in [
            "echo npm test",
            "echo 'a; npm test'",
            "true # npm test",
            "cat <<EOF\nnpm test\nEOF",
            "./npm test",
            "command -v npm test",
            "npm install test",
            "npm testing",
            "/tmp/bin/npm test",
            "/usr/../tmp/bin/npm test",
            "npm --prefix test ls",
            "npx 7zip npm test",
            "bash -nc 'npm test'",
            "npm test 'unclosed",
            "npm() { :; }; npm test",
            "cat <<EOF\nx\\\nEOF\nnpm test\nEOF",
            "echo \"$(echo \"; npm test \")\"",
            "[[ x || x && npm test ]]",
        ] {
            assert_eq!(find_implication(line), None, "{line}");
        }
    }

    #[test]
    fn failure_is_attributed_only_if_no_later_command_can_fail() {
        assert!(find_implication("cd app && npm test && echo ok").unwrap().proves_failure);
        assert!(!find_implication("npm test && git push").unwrap().proves_failure);
        assert!(!find_implication("npm test; false").unwrap().proves_failure);
    }

    #[test]
    fn rejects_lines_over_the_size_and_depth_limits() {
        let build_nested_line = |opening_text: &str, closing_text: &str, depth| {
            format!("{}a{}", opening_text.repeat(depth), closing_text.repeat(depth))
        };
        for (line_at_limit, line_over_limit) in [
            ("a;".repeat(MAX_LINE_BYTES / 2), "a;".repeat(MAX_LINE_BYTES / 2) + "a"),
            (build_nested_line("{ ", "; }", MAX_DEPTH - 1), build_nested_line("{ ", "; }", MAX_DEPTH)),
            (build_nested_line("a $(", ")", MAX_DEPTH - 1), build_nested_line("a $(", ")", MAX_DEPTH)),
            ("cd a;".repeat(MAX_CD_COUNT), "cd a;".repeat(MAX_CD_COUNT + 1)),
        ] {
            assert_eq!(
                (parse_steps(&line_at_limit).is_some(), parse_steps(&line_over_limit).is_some()),
                (true, false),
                "{}",
                &line_at_limit[..20]
            );
        }
        assert!(parse_steps(&format!("{}a{}", "{ ".repeat(5000), "; }".repeat(5000))).is_none());
        assert!(parse_steps(&format!("{}a{}", "sh -c \"$(".repeat(30), ")\"".repeat(30))).is_none());
    }

    /// Bash is the oracle: with a failing `npm`, a line for which `proves_success` is true must not exit 0.
    #[cfg(unix)]
    #[test]
    fn matches_bash_on_generated_lines() {
        use proptest::prelude::*;
        use proptest::strategy::ValueTree;

        let atoms = ["npm test", "npm test", "true", "false", "exit 0", "exit 1", "set -e", "set -o pipefail"];
        let lines = prop::sample::select(atoms.to_vec()).prop_map(String::from).prop_recursive(4, 12, 2, |nested_body| {
            let operators = prop::sample::select(vec![" && ", " || ", "; ", "\n", " | ", " & ", " 2>&1 | ", " >&2 && "]);
            let wrappers = prop::sample::select(vec![
                ("( ", " )"),
                ("{ ", "; }"),
                ("! ", ""),
                ("", " 2>&1"),
                ("if ", "; then :; fi"),
                ("echo $( ", " )"),
                ("bash -ec '", "'"),
                ("", " # x"),
            ]);
            prop_oneof![
                4 => (nested_body.clone(), operators, nested_body.clone()).prop_map(|(left, operator, right)| format!("{left}{operator}{right}")),
                1 => (wrappers, nested_body).prop_map(|((opening_text, closing_text), body)| format!("{opening_text}{body}{closing_text}")),
            ]
        });
        let mut runner = proptest::test_runner::TestRunner::deterministic();
        let proves_npm_success = |step: &Step| step.words.0 == ["npm", "test"] && step.implication.proves_success;
        let success_proving_lines: Vec<_> = (0..3000)
            .map(|_| lines.new_tree(&mut runner).unwrap().current())
            .filter(|line| parse_steps(line).is_some_and(|steps| steps.iter().any(proves_npm_success)))
            .collect();
        assert!(success_proving_lines.len() > 300);
        let script = r#"npm() { return 1; }; export -f npm; for line; do (eval "$line") >/dev/null 2>&1; [ $? = 0 ] && echo "$line"; done"#;
        let output = std::process::Command::new("bash")
            .args(["-c", script, "oracle"])
            .args(&success_proving_lines)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    }
}
