//! `aegis init`, `status`, `doctor` and `report`.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_common::fs;
use serde_json::json;

use super::assemble::build_report;
use super::page;
use super::render::format_status;
use super::status::read_status;
use crate::app::App;
use crate::doctor::diagnosis::run_checks;
use crate::doctor::render::{format_diagnosis, format_next_steps};
use crate::history::incremental_verify::IncrementalVerifier;
use crate::history::render::format_path;
use crate::terminal::console::{Console, create_log_progress};
use crate::terminal::exit::{ExitCode, to_exit_code};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the keys and the log if they are missing, and show what is protected
    #[command(after_help = "Example:\n  aegis init")]
    Init,
    /// Verify the log, and show what needs your attention
    #[command(after_help = "Examples:\n  aegis status\n  aegis status --json")]
    Status,
    /// Find settings that weaken your protection, each with its fix
    #[command(after_help = "Example:\n  aegis doctor")]
    Doctor,
    /// Write one offline page that shows whether your agents can be trusted
    #[command(after_help = "Examples:
  aegis report --out report.html                  to share: no diffs or source lines
  aegis report --out report.html --with-content   for yourself")]
    Report {
        /// The HTML file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Include diffs of your files and source lines of your skills
        #[arg(long)]
        with_content: bool,
    },
}

pub fn run(command: Command, app: &App, console: &mut Console) -> Result<ExitCode> {
    let is_success = match command {
        Command::Init => {
            app.flush()?;
            let (status, diagnosis) =
                (read_status(app, &create_log_progress(app.open_reader()?.end_position()))?, run_checks(app)?);
            console.print_report(&json!({ "status": status, "doctor": diagnosis }), |_, palette| {
                format_status(&status, palette) + "\n" + &format_next_steps(&diagnosis, palette)
            })?;
            status.log.verdict.is_none_or(|verdict| verdict.ok)
        }
        Command::Status => {
            let status = read_status(app, &create_log_progress(app.open_reader()?.end_position()))?;
            console.print_report(&status, format_status)?;
            status.ok
        }
        Command::Doctor => {
            let diagnosis = run_checks(app)?;
            console.print_report(&diagnosis, format_diagnosis)?;
            diagnosis.ok
        }
        Command::Report { out, with_content } => {
            check_output_path(&out)?;
            let report = build_report(
                app,
                &IncrementalVerifier::default(),
                with_content,
                Some(&create_log_progress(app.open_reader()?.end_position())),
            )?;
            fs::write_file_atomic(&out, page::render_page(&report).as_bytes())?;
            let headline = page::get_headline(&report.status);
            console.print_report(&json!({ "ok": report.status.ok, "out": out, "verdict": headline }), |_, _| {
                format!("Wrote {}. Can I trust my agents? {headline}", format_path(&out))
            })?;
            report.status.ok
        }
    };
    Ok(to_exit_code(is_success))
}

/// Prevents a mistyped `--out` from overwriting a log, a key or a device.
fn check_output_path(path: &std::path::Path) -> Result<()> {
    let is_html = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("html") || extension.eq_ignore_ascii_case("htm"));
    if !is_html && path.metadata().is_ok_and(|metadata| !metadata.is_file() || metadata.len() > 0) {
        return Err(Error::Refused(format!(
            "--out {} exists and is not an HTML file; use a name that ends in .html",
            path.display()
        )));
    }
    Ok(())
}
