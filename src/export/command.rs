//! `aegis export`.

use aegis_common::error::{Error, Result};
use aegis_common::text::format_count;
use clap::ValueEnum;

use super::batch::for_each_batch;
use super::collector::{Collector, post_entries};
use super::{csv, otlp};
use crate::app::App;
use crate::history::listing::build_filter;
use crate::history::log_command::Filters;
use crate::terminal::console::Console;
use crate::terminal::exit::{EXIT_SUCCESS, ExitCode, to_exit_code};

/// Print the log for a spreadsheet or a log store, or post it to an OpenTelemetry collector
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis export --format csv --since 7d > week.csv
  aegis export --format otlp > logs.jsonl
  aegis export --format otlp --endpoint http://localhost:4318 --follow")]
pub struct Args {
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Post to this OTLP/HTTP URL, resuming after the last export to it
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A header for the collector, in addition to those in OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "NAME=VALUE", requires = "endpoint")]
    header: Vec<String>,
    /// Keep exporting entries as they are written
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One row for each entry
    Csv,
    /// OpenTelemetry logs as JSON, one request a line
    Otlp,
}

pub fn run(args: Args, app: &App, console: &mut Console) -> Result<ExitCode> {
    if let Some(endpoint) = args.endpoint {
        if args.format == Format::Csv {
            return Err(Error::Invalid("--endpoint requires --format otlp, not csv".into()));
        }
        let env_headers = std::env::var("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
        let headers = env_headers.split(',').chain(args.header.iter().map(String::as_str));
        let headers = headers.filter(|text| !text.trim().is_empty()).map(parse_header);
        let collector = Collector { endpoint, headers: headers.collect::<Result<_>>()?, follow: args.follow };
        let counts = post_entries(app, args.filters.into(), &collector, otlp::encode_request)?;
        console
            .print_report(&counts, |counts, _| format!("Sent {}.", format_count(counts.sent, "entry", "entries")))?;
        return Ok(to_exit_code(counts.rejected == 0));
    }
    if args.format == Format::Csv && console.json {
        return Err(Error::Invalid("--json conflicts with --format csv; use `aegis log --json` or otlp".into()));
    }
    let filter = build_filter(app, args.filters.into())?;
    if args.format == Format::Csv && (args.follow || app.has_log()) {
        console.write_bytes(csv::format_header().as_bytes())?;
    }
    for_each_batch(app, &filter, 0, args.follow, |batch| {
        match args.format {
            Format::Csv => console.write_bytes(&csv::format_rows(batch))?,
            Format::Otlp => console.write_bytes(&otlp::encode_request(batch)).and_then(|()| console.print_line(""))?,
        }
        console.flush()
    })?;
    Ok(EXIT_SUCCESS)
}

/// The value is percent-encoded, as in OTEL_EXPORTER_OTLP_HEADERS. It may be a secret, so no error includes it.
fn parse_header(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| Error::Invalid("each header must have the form NAME=VALUE".into()))?;
    Ok((name.trim().into(), percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into()))
}
