//! `aegis skills`.

mod audit;
mod gate;
mod inspect;

use aegis_common::error::Result;

use crate::app::App;
use crate::terminal::console::{Console, print_warning};
use crate::terminal::exit::ExitCode;

/// Audit skills: what they would do, and whether they changed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis skills inspect ./some-skill     before you install it
  aegis skills scan                     what is installed, and what changed")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Audit(audit::Command),
    Inspect(inspect::Args),
    Gate(gate::Args),
    Rules(inspect::RulesArgs),
}

pub fn run(args: Args, open_app: &dyn Fn() -> Result<App>, console: &mut Console) -> Result<ExitCode> {
    match args.command {
        Command::Audit(command) => audit::run(command, &open_app()?, console),
        Command::Inspect(args) => inspect::run(args, try_open_app(open_app).as_ref(), console),
        Command::Gate(args) => gate::run(args, try_open_app(open_app).as_ref(), console),
        Command::Rules(_) => inspect::print_rules(console),
    }
}

/// Rating a skill needs no state, so it also works where the host's settings cannot be read.
fn try_open_app(open_app: &dyn Fn() -> Result<App>) -> Option<App> {
    open_app().inspect_err(|error| print_warning(format!("continuing without the settings and the log: {error}"))).ok()
}
