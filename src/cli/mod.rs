//! The `aegis` command line: it parses the arguments and dispatches to a feature's command.

use std::io::ErrorKind;

use aegis_common::error::{Error, Result, catch_panic};
use clap::{CommandFactory, Parser, Subcommand};

use crate::app::App;
use crate::claims::replay::HostTranscript;
use crate::terminal::console;
use crate::terminal::console::Console;
use crate::terminal::exit::{EXIT_ERROR, EXIT_SUCCESS, ExitCode};
use crate::{claims, export, guard, history, maintenance, report, skills};

/// Know what your OpenClaw agents did, and that their instructions and skills are the ones you approved
#[derive(Parser)]
#[command(
    name = "aegis",
    version,
    after_help = "Examples:
  aegis status                      can I trust my agents?
  aegis log --since 2h              what did they do?
  aegis report --out report.html    the same, as a page

Exit codes: 0 success, 1 findings, 2 error."
)]
struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Report(report::command::Command),
    Verify(history::verify_command::Args),
    Log(history::log_command::Args),
    Replay(claims::command::Args),
    #[command(flatten)]
    Maintenance(maintenance::command::Command),
    Guard(guard::command::Args),
    Skills(skills::command::Args),
    Export(export::command::Args),
    /// Serve the guard's four tools over MCP, on standard input and output
    #[command(after_help = "Example:\n  aegis mcp --workspace ~/.openclaw/workspace")]
    Mcp {
        /// The workspace to guard [default: the current directory]
        #[arg(long, value_name = "DIR")]
        workspace: Option<String>,
    },
    /// Print a script that lets your shell complete `aegis` commands
    #[command(after_help = "Examples:
  source <(aegis completions bash)
  aegis completions fish | source")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs one command. `args` excludes the program name. Only commands that need the state directory call `open_app`.
/// `transcript` is the one that the host has read for `replay --session`.
pub fn run(args: Vec<String>, open_app: &dyn Fn() -> Result<App>, transcript: Option<HostTranscript>) -> ExitCode {
    let cli = match Cli::try_parse_from(std::iter::once("aegis".to_owned()).chain(args)) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { EXIT_ERROR } else { EXIT_SUCCESS };
        }
    };
    let mut console = Console::new(cli.json);
    let result = catch_panic(|| dispatch_command(cli.command, open_app, transcript, &mut console));
    aegis_signer::Writer::flush_writers_at_exit().into_iter().for_each(console::print_warning);
    // A closed output pipe does not change the exit code.
    let flush_error = console.flush().err().filter(|error| error.io_kind() != Some(ErrorKind::BrokenPipe));
    match flush_error.map_or(result, Err) {
        Ok(exit_code) => exit_code,
        Err(error) if error.io_kind() == Some(ErrorKind::BrokenPipe) => EXIT_SUCCESS,
        Err(error) => {
            console::print_notice(format_args!("aegis: {error}"));
            if cli.json {
                let report = serde_json::json!({ "ok": false, "error": error.to_string(), "code": error.code() });
                let _ = console.print_line(report).and_then(|()| console.flush());
            }
            EXIT_ERROR
        }
    }
}

fn dispatch_command(
    command: Command,
    open_app: &dyn Fn() -> Result<App>,
    transcript: Option<HostTranscript>,
    console: &mut Console,
) -> Result<ExitCode> {
    match command {
        Command::Report(command) => report::command::run(command, &open_app()?, console),
        Command::Export(args) => export::command::run(args, &open_app()?, console),
        Command::Mcp { .. } => Err(Error::Refused("the MCP server runs in Node; start it as `aegis mcp`".into())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "aegis", &mut script);
            console.write_bytes(&script).map(|()| EXIT_SUCCESS)
        }
        Command::Verify(args) => history::verify_command::run(args, open_app, console),
        Command::Log(args) => history::log_command::run(args, &open_app()?, console),
        Command::Maintenance(command) => {
            maintenance::command::run(command, &open_app()?, console).map(|()| EXIT_SUCCESS)
        }
        Command::Replay(args) => claims::command::run(args, open_app, transcript, console),
        Command::Guard(args) => guard::command::run(args, open_app, console),
        Command::Skills(args) => skills::command::run(args, open_app, console),
    }
}
