//! `aegis log`, and the filters that `aegis export` shares.

use aegis_common::error::Result;

use super::listing::{FilterArguments, ListingEvent, build_filter, list_entries};
use super::render::write_entry;
use crate::app::{App, PathOverrides};
use crate::terminal::console::{Console, print_notice};
use crate::terminal::exit::{EXIT_SUCCESS, ExitCode};

/// List the log's entries. This does not verify them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis log --since 2h
  aegis log --agent main --tool exec --status exit
  aegis log --session agent:main:main --follow
  aegis log --since 2027-01-02 --until 2027-01-03 --json")]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Keep listing entries as they are written
    #[arg(long, short)]
    follow: bool,
    /// List this copy of a log, and not this machine's
    #[arg(long, value_name = "FILE")]
    log: Option<std::path::PathBuf>,
}

#[derive(clap::Args)]
pub struct Filters {
    /// Only this agent's entries
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Only this session's, by its key (agent:main:main) or its id
    #[arg(long, value_name = "KEY")]
    session: Option<String>,
    /// Only this run's
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only entries of this kind, such as tool, start or drift
    #[arg(long)]
    kind: Option<String>,
    /// Only calls that ended so; `exit` is a non-zero exit code, `unfinished` a start with no end
    #[arg(long, ignore_case = true, value_parser = ["ok", "error", "exit", "blocked", "running", "unfinished"])]
    status: Option<String>,
    /// From this time: an age (2h), a local date (2027-01-02) or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time; a date includes that whole day
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl From<Filters> for FilterArguments {
    fn from(Filters { agent, session, run, tool, kind, status, since, until }: Filters) -> Self {
        Self { agent, session, run, tool, kind, status: status.map(|status| status.to_lowercase()), since, until }
    }
}

pub fn run(args: Args, app: &App, console: &mut Console) -> Result<ExitCode> {
    let (app, mut text) = (app.with_paths(PathOverrides { log: args.log, ..PathOverrides::default() })?, String::new());
    let filter = build_filter(&app, args.filters.into())?;
    list_entries(&app, &filter, 0, args.follow, |event| match event {
        ListingEvent::Entry(entry) if console.json => console.print_line(entry.line()),
        ListingEvent::Entry(entry) => {
            text.clear();
            write_entry(&mut text, entry, console.palette);
            console.write_bytes(text.as_bytes())
        }
        ListingEvent::Begin | ListingEvent::EndOfLog => console.flush(),
    })?;
    if text.is_empty() && !console.json {
        let hint = if filter.field_values.is_empty() { "" } else { "; names are matched whole, in their letter case" };
        print_notice(format_args!("aegis: no entry matches{hint}"));
    }
    Ok(EXIT_SUCCESS)
}
