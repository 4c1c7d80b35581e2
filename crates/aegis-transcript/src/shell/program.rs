//! Determines which program a command runs, and with which arguments.

/// Commands that run the rest of their words and pass on its exit code.
const LAUNCHERS: [&[&str]; 17] = [
    &["bundle", "exec"],
    &["bunx"],
    &["command"],
    &["env"],
    &["nice"],
    &["nohup"],
    &["npx"],
    &["pipenv", "run"],
    &["pnpm", "exec"],
    &["poetry", "run"],
    &["python", "-m"],
    &["python3", "-m"],
    &["sudo"],
    &["time"],
    &["timeout"],
    &["uv", "run"],
    &["xvfb-run"],
];
const LAUNCHER_OPTIONS: [&str; 6] = ["--", "--yes", "-E", "-k", "-n", "-y"];
const INTERPRETERS: [&str; 5] = ["bash", "node", "python", "python3", "sh"];
/// Standard install locations. A `bin` directory elsewhere may contain any program under any name.
const SYSTEM_DIRECTORIES: [&str; 6] = ["/bin", "/nix/", "/opt/", "/sbin", "/snap/", "/usr/"];
const TOOL_DIRECTORIES: [&str; 5] = ["node_modules/.bin", "venv/bin", "/.cargo/bin", "/.local/bin", "/.nvm/"];
/// Common options that take no value. After any other option, the next word may be its value.
const BOOLEAN_OPTIONS: [&str; 11] =
    ["--force", "--quiet", "--release", "--set-upstream", "--silent", "--verbose", "-q", "-s", "-u", "-v", "-x"];
/// Options with which a program exits 0 without doing its work.
const NO_OP_OPTIONS: [&str; 12] = [
    "--collect-only",
    "--dry-run",
    "--help",
    "--if-present",
    "--just-print",
    "--list",
    "--listTests",
    "--no-run",
    "--script-shell",
    "--usage",
    "--version",
    "-h",
];

#[derive(Clone, Debug, Default)]
pub struct Words(pub Vec<String>);

impl Words {
    /// The command without its launchers.
    pub fn strip_launchers(&self) -> &[String] {
        self.iter_nested_commands().last().unwrap_or_default()
    }

    /// If these words run `expected`, the arguments that they add to it.
    pub fn find_extra_arguments(&self, expected: &Words) -> Option<Vec<&str>> {
        let (program, arguments) = expected.0.split_first()?;
        self.iter_nested_commands().filter(|command| is_program(&command[0], program)).find_map(|command| {
            let mut unmatched_arguments = strip_run_subcommand(program, arguments).iter().peekable();
            let (mut extra_arguments, mut may_be_value) = (Vec::new(), false);
            for word in strip_run_subcommand(program, &command[1..]) {
                let is_option = word.starts_with(['-', '+']);
                let is_expected = (is_option || !may_be_value) && unmatched_arguments.next_if_eq(&word).is_some();
                may_be_value = is_option && !is_expected && !is_self_contained_option(word);
                if !is_expected {
                    // Only options may precede an expected argument: `npm install test` is not `npm test`.
                    extra_arguments.push(Some(word.as_str()).filter(|_| is_option || unmatched_arguments.len() == 0)?);
                }
            }
            (unmatched_arguments.len() == 0).then_some(extra_arguments)
        })
    }

    /// Yields the whole command, then the command that each launcher runs. Every item is non-empty.
    fn iter_nested_commands(&self) -> impl Iterator<Item = &[String]> {
        std::iter::successors(Some(&self.0[..]), |words| strip_launcher(words))
            .take_while(|words| !words.is_empty())
            .take(8)
    }
}

/// `word` without its directory, if that is a standard `bin` directory.
pub fn get_program_name(word: &str) -> &str {
    let is_install_directory = |directory: &str| {
        let is_standard_directory =
            SYSTEM_DIRECTORIES.iter().any(|pattern| directory.starts_with(pattern) && !directory.contains(".."))
                || TOOL_DIRECTORIES.iter().any(|pattern| directory.contains(pattern));
        is_standard_directory && matches!(directory.rsplit('/').next(), Some("bin" | "sbin" | ".bin"))
    };
    word.rsplit_once('/').filter(|(directory, _)| is_install_directory(directory)).map_or(word, |(_, name)| name)
}

/// Whether `argument` makes `command` a no-op. `command` must not be empty.
pub fn is_no_op_option(command: &[String], argument: &str) -> bool {
    let option = argument.split('=').next().unwrap_or_default();
    let is_program_specific = match (get_program_name(&command[0]), option) {
        ("npm", "-v") | ("make", "-i" | "-n" | "-q" | "-t") | ("pytest", "--co" | "-V") => true,
        ("go", "-c" | "-list" | "-n") | ("rsync", "-n") => true,
        ("git", "-n") => command.get(1).is_some_and(|subcommand| subcommand != "commit"),
        _ => false,
    };
    is_program_specific || NO_OP_OPTIONS.contains(&option)
}

fn is_self_contained_option(option: &str) -> bool {
    let has_inline_value = option.starts_with('+') || option.contains('=') || option.ends_with(char::is_numeric);
    has_inline_value || option.starts_with("--no-") || BOOLEAN_OPTIONS.contains(&option)
}

fn strip_launcher(words: &[String]) -> Option<&[String]> {
    let (first_word, rest) = words.split_first()?;
    if INTERPRETERS.contains(&get_program_name(first_word)) && rest.first().is_some_and(|file| is_script(file)) {
        return Some(rest);
    }
    let matches_launcher = |launcher: &&&[&str]| {
        launcher[0] == get_program_name(first_word) && rest.iter().take(launcher.len() - 1).eq(&launcher[1..])
    };
    let rest = &words[LAUNCHERS.iter().find(matches_launcher)?.len()..];
    let is_launcher_argument = |word: &&String| {
        LAUNCHER_OPTIONS.contains(&word.as_str())
            || match get_program_name(first_word) {
                "nice" | "timeout" => word.starts_with(|c: char| c.is_ascii_digit()),
                "env" | "sudo" | "time" => word.contains('=') && !word.starts_with('-'),
                _ => false,
            }
    };
    Some(&rest[rest.iter().take_while(is_launcher_argument).count()..])
}

fn is_script(word: &str) -> bool {
    !word.starts_with('-') && word.rsplit('/').next().is_some_and(|file| file.contains('.'))
}

/// A script matches by its file name, but `./npm` does not match `npm`.
fn is_program(word: &str, expected: &str) -> bool {
    let script = expected.trim_start_matches("./");
    let is_same_script =
        word.strip_suffix(script).is_some_and(|directory| directory.is_empty() || directory.ends_with('/'));
    word == expected || get_program_name(word) == expected || (is_script(expected) && is_same_script)
}

/// `npm run test` is `npm test`.
fn strip_run_subcommand<'a>(program: &str, arguments: &'a [String]) -> &'a [String] {
    match (get_program_name(program), arguments) {
        ("npm", [run, script, ..]) if run == "run" && matches!(script.as_str(), "test" | "start") => &arguments[1..],
        ("pnpm" | "yarn", [run, _, ..]) if run == "run" => &arguments[1..],
        _ => arguments,
    }
}
