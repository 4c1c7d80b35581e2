//! `aegis verify`, which `node verify` runs too.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_log::checkpoint::WitnessKey;
use aegis_log::proof::Proof;
use aegis_log::query::VerifyRequirements;

use super::proof::{ProofRequirements, check_proof};
use super::render::{format_proof_verdict, format_verdict};
use super::verify::verify_log;
use crate::app::{App, PathOverrides};
use crate::terminal::console::{Console, create_log_progress};
use crate::terminal::exit::{ExitCode, to_exit_code};

/// Check that the log is whole and unchanged, or check a proof of one entry
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis verify                                  this machine's log
  aegis verify public.key audit-log.jsonl       a copy that you were given
  aegis verify --checkpoint saved.txt           and that it extends a checkpoint that you kept
  aegis verify public.key --proof call.json     one entry, without the log")]
pub struct Args {
    /// The log's public key, from any time in its life [default: this machine's]
    public_key: Option<PathBuf>,
    /// The log file; its segments and checkpoint are found beside it [default: this machine's]
    #[arg(conflicts_with = "proof")]
    log: Option<PathBuf>,
    /// A checkpoint saved earlier, which the log must extend
    #[arg(long, value_name = "FILE", conflicts_with = "proof")]
    checkpoint: Vec<PathBuf>,
    /// A witness's key (name+id+base64), whose cosignature must be there
    #[arg(long, value_name = "KEY")]
    witness: Vec<WitnessKey>,
    /// Check this file from `aegis prove` instead of a log
    #[arg(long, value_name = "FILE")]
    proof: Option<PathBuf>,
    /// JSON that the proven call must have had as its arguments
    #[arg(long, value_name = "FILE", requires = "proof")]
    args: Option<PathBuf>,
    /// JSON that the proven call must have had as its result
    #[arg(long, value_name = "FILE", requires = "proof")]
    result: Option<PathBuf>,
}

pub fn run(args: Args, open_app: &dyn Fn() -> Result<App>, console: &mut Console) -> Result<ExitCode> {
    let app = open_app()?.with_paths(PathOverrides { log: args.log, public_key: args.public_key, replay_key: None })?;
    if let Some(proof) = &args.proof {
        let requirements =
            ProofRequirements { args: args.args.as_deref(), result: args.result.as_deref(), witnesses: &args.witness };
        let verdict = check_proof(&app, proof, &requirements)?;
        console.print_report(&verdict, format_proof_verdict)?;
        return Ok(to_exit_code(verdict.ok));
    }
    let verdict = verify_log(
        &app,
        VerifyRequirements { checkpoints: args.checkpoint, witnesses: args.witness },
        Some(&create_log_progress(app.open_reader()?.end_position())),
    );
    if !verdict.as_ref().is_ok_and(|verdict| verdict.entries > 0) && Proof::read(app.log_path.active_path()).is_ok() {
        let path = app.log_path.active_path().display();
        return Err(Error::Invalid(format!("{path} is a proof, not a log; put --proof before its path")));
    }
    let verdict = verdict?;
    console.print_report(&verdict, format_verdict)?;
    Ok(to_exit_code(verdict.ok))
}
