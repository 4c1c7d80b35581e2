//! `aegis replay`.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_common::text::{decode_lossy_utf8, quote_shell_word};
use aegis_transcript::transcript::MAX_BYTES;

use super::render::format_replay_report;
use super::replay::{HostTranscript, ReplayReport, ReplaySource, replay_source};
use crate::app::{App, PathOverrides};
use crate::terminal::console::Console;
use crate::terminal::exit::{EXIT_FINDINGS, EXIT_SUCCESS, ExitCode};

/// Compare a transcript with the signed log, call by call
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  openclaw aegis replay --session agent:main:main
  aegis replay transcript.json --all
  aegis replay calls.jsonl --log audit-log.jsonl --public-key public.key --replay-key replay.key

Exit codes: 0 nothing is altered or unsigned, 1 something is, or the log fails, 2 could not run")]
pub struct Args {
    /// The JSON of sessions.get, or {"call", "tool", "args", "result"} records, one a line
    #[arg(required_unless_present = "session")]
    file: Option<PathBuf>,
    /// The conversation to read from the host or, with FILE, the one that it must be from
    #[arg(long, value_name = "KEY")]
    session: Option<String>,
    /// List the calls that matched as well
    #[arg(long)]
    all: bool,
    /// Verify the whole log, not only from where the transcript begins
    #[arg(long)]
    full: bool,
    /// A log other than this machine's
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// That log's public key
    #[arg(long, value_name = "FILE")]
    public_key: Option<PathBuf>,
    /// That log's replay.key
    #[arg(long, value_name = "FILE")]
    replay_key: Option<PathBuf>,
}

pub fn run(
    args: Args,
    open_app: &dyn Fn() -> Result<App>,
    host_transcript: Option<HostTranscript>,
    console: &mut Console,
) -> Result<ExitCode> {
    let app = open_app()?;
    let session_key = args.session.as_deref().map(str::trim);
    let (name, bytes, text);
    let source = match &args.file {
        Some(file) => {
            (name, bytes) = (file.display().to_string(), fs::read_file(file, MAX_BYTES)?);
            text = decode_lossy_utf8(&bytes);
            ReplaySource::File { name: &name, text: &text, session_key }
        }
        None => {
            let host_command =
                format!("openclaw aegis replay --session {}", quote_shell_word(session_key.unwrap_or_default()));
            let build_error =
                || Error::Refused(format!("only the host can read its transcripts; run `{host_command}`"));
            ReplaySource::Host(host_transcript.as_ref().ok_or_else(build_error)?)
        }
    };
    let overrides = PathOverrides { log: args.log, public_key: args.public_key, replay_key: args.replay_key };
    let report = replay_source(&app.with_paths(overrides)?, &source, args.full)?;
    console.print_report(&report, |report, palette| format_replay_report(report, args.all, palette))?;
    Ok(if matches!(&report, ReplayReport::Completed(summary) if summary.ok) { EXIT_SUCCESS } else { EXIT_FINDINGS })
}
