//! `aegis checkpoint`, `prove`, `key`, `archive` and `prune`.

use aegis_common::error::Result;
use aegis_common::time;
use jiff::ZonedDateTime;
use serde_json::json;

use super::operations::{archive_log, build_key_report, prune_log, rotate_key};
use super::render;
use super::witness::create_checkpoint;
use crate::app::App;
use crate::history::proof::build_proof;
use crate::terminal::console::Console;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a signed checkpoint of the whole log, to keep somewhere else
    #[command(after_help = "Examples:
  aegis checkpoint > saved.txt
  aegis verify --checkpoint saved.txt     later: nothing up to then has changed")]
    Checkpoint,
    /// Print a small file that proves one entry and shows no other
    #[command(after_help = "Examples:
  aegis prove 42 > call.json
  aegis verify public.key --proof call.json     on the auditor's machine")]
    Prove {
        /// The entry's number, as `aegis log` shows it
        seq: u64,
        /// Let the auditor test this entry's arguments and result
        #[arg(long)]
        salts: bool,
    },
    /// Show or replace the signing key
    #[command(subcommand, after_help = "Examples:\n  aegis key show\n  aegis key rotate")]
    Key(Key),
    /// Archive the current log, damaged or not, and start a new one that is linked to it
    #[command(after_help = "Example:\n  aegis archive")]
    Archive,
    /// Delete old segments of the log, and sign that you did
    #[command(after_help = "Examples:\n  aegis prune --before 1y --dry-run\n  aegis prune --before 2026-01-01")]
    Prune {
        /// Delete the segments that hold only entries older than this age (90d, 6mo, 1y) or date
        #[arg(long, value_name = "TIME")]
        before: String,
        /// Only print what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Key {
    /// Show the public key, which is safe to share
    #[command(after_help = "Example:\n  aegis key show")]
    Show,
    /// Hand over to a new key inside the log. The gateway may keep running
    #[command(after_help = "Examples:\n  aegis key rotate\n  aegis key rotate --compromised")]
    Rotate {
        /// Someone else may have the old key: archive its log, and start one that it does not vouch for
        #[arg(long)]
        compromised: bool,
    },
}

pub fn run(command: Command, app: &App, console: &mut Console) -> Result<()> {
    match command {
        Command::Checkpoint => {
            let checkpoint = create_checkpoint(app)?;
            let (origin, size, root) = (&checkpoint.origin, checkpoint.size, checkpoint.root);
            let report = json!({ "origin": origin, "size": size, "root": root, "checkpoint": checkpoint });
            console.print_report(&report, |_, _| checkpoint.to_string())
        }
        Command::Prove { seq, salts } => console.print_json(&build_proof(app, seq, salts)?),
        Command::Key(Key::Show) => console.print_report(&build_key_report(app)?, render::format_key_report),
        Command::Key(Key::Rotate { compromised }) => {
            console.print_report(&rotate_key(app, compromised)?, render::format_rotation)
        }
        Command::Archive => console.print_report(&archive_log(app)?, render::format_archive),
        Command::Prune { before, dry_run } => {
            let cutoff = time::parse_cutoff(&before, &ZonedDateTime::now())?;
            console.print_report(&prune_log(app, cutoff, dry_run)?, render::format_prune)
        }
    }
}
