//! `aegis skills inspect` and `aegis skills rules`.

use std::path::PathBuf;

use aegis_common::error::{Error, Result};
use aegis_detect::{Level, Rules};

use crate::app::App;
use crate::skills::inspect::{expand_skill_paths, inspect_skills};
use crate::skills::render::{findings, sarif};
use crate::skills::settings::SkillSettings;
use crate::terminal::console::{Console, create_progress_bar};
use crate::terminal::exit::{EXIT_FINDINGS, EXIT_SUCCESS, ExitCode};

/// Rate skills before you install them; nothing is run and nothing is stored
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis skills inspect ./weather
  aegis skills inspect ~/Downloads/skill.zip --json
  aegis skills inspect skills --sarif --fail-on medium > skills.sarif")]
pub struct Args {
    /// A skill, a directory of skills, a plugin or an archive
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Print SARIF 2.1.0, for code scanning
    #[arg(long)]
    sarif: bool,
    /// Exit with 1 if a skill is rated at this level or above: low, medium, high or extreme
    #[arg(long, value_name = "LEVEL", default_value = "high")]
    fail_on: Level,
    /// Use this rule file in place of the configured or bundled one
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

/// Print the bundled rule file, to edit a copy of it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  aegis skills rules > my-rules.toml
  aegis skills inspect ./weather --rules my-rules.toml")]
pub struct RulesArgs {}

pub fn run(args: Args, app: Option<&App>, console: &mut Console) -> Result<ExitCode> {
    if args.sarif && console.json {
        return Err(Error::Invalid("--sarif and --json are mutually exclusive; specify one of them".into()));
    }
    let rules = SkillSettings::load_or_default(app)?.load_rules(args.rules.as_deref())?;
    let paths = expand_skill_paths(&args.paths)?;
    let progress_bar = create_progress_bar("Inspecting", paths.len() as u64);
    let skills = inspect_skills(&paths, &rules, || progress_bar.inc(1))?;
    drop(progress_bar);
    if args.sarif {
        console.print_line(format_args!("{:#}", sarif::build_sarif_log(&skills, &rules)))?;
    } else {
        console.print_report(&skills, |skills, palette| findings::format_inspections(skills, &rules, palette))?;
    }
    Ok(if skills.iter().any(|skill| skill.assessment.risk.level >= args.fail_on) {
        EXIT_FINDINGS
    } else {
        EXIT_SUCCESS
    })
}

pub fn print_rules(console: &mut Console) -> Result<ExitCode> {
    console.print_report(&serde_json::json!({ "toml": Rules::BUNDLED_TOML }), |_, _| Rules::BUNDLED_TOML.into())?;
    Ok(EXIT_SUCCESS)
}
