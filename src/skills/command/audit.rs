//! The `aegis skills` commands that use the ledger.

use std::path::PathBuf;

use aegis_common::error::Result;
use aegis_common::text::{escape_unprintable_chars, format_count};
use serde_json::{Value, json};

use crate::app::App;
use crate::host::authorization;
use crate::review::actor::Actor;
use crate::skills::ledger_store;
use crate::skills::ledger_store::LedgerTransaction;
use crate::skills::overview::read_overview;
use crate::skills::records::build_scan_report;
use crate::skills::render::audit;
use crate::skills::show::diff_snapshots;
use crate::skills::template::Template;
use crate::skills::update::ScanResult;
use crate::terminal::console::{Console, print_notice, print_warning};
use crate::terminal::exit::{EXIT_ERROR, EXIT_SUCCESS, ExitCode, to_exit_code};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the skills-audit directory, or import Skill Auditor's
    #[command(after_help = "Examples:\n  aegis skills init\n  aegis skills init --workspace ~/agent")]
    Init(WorkspaceArgument),
    /// Rate, snapshot and sign what changed, and print one line of JSON; the exit code is 0 whatever the risk
    #[command(after_help = "Examples:\n  aegis skills scan\n  aegis skills scan --workspace ~/agent --who user")]
    Scan(ScanArgs),
    /// Scan, and print a notification if a skill changed that is not approved
    #[command(after_help = "The wording is in skills-audit/notify.txt.\n\nExample:\n  aegis skills notify")]
    Notify(ScanArgs),
    /// List the skills as of the last scan; the exit code is 1 if one needs your attention
    #[command(after_help = "Examples:\n  aegis skills list\n  aegis skills list --json")]
    List,
    /// Summarize what changed between two snapshots
    #[command(after_help = "Examples:
  aegis skills show
  aegis skills show --skill weather --raw
  aegis skills show --commit-range HEAD~3..HEAD~2")]
    Show(ShowArgs),
    /// Approve skills as they are now; any later change breaks the approval
    #[command(after_help = "Examples:
  aegis skills approve --skill weather --digest 3f9a0c51d2e7
  aegis skills approve --all")]
    Approve(ApproveArgs),
    /// List approvals, or revoke one
    #[command(
        after_help = "Examples:\n  aegis skills baseline --list\n  aegis skills baseline --revoke --skill weather"
    )]
    Baseline(BaselineArgs),
}

#[derive(clap::Args)]
pub struct WorkspaceArgument {
    /// Audit this workspace from now on, besides those of the configured agents
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ScanArgs {
    #[command(flatten)]
    workspace_argument: WorkspaceArgument,
    /// Who is scanning, for the records
    #[arg(long, default_value = "cron")]
    who: String,
    /// The channel that requested the scan, for the records
    #[arg(long, default_value = "local")]
    channel: String,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// Only this skill: what changed since its approval, or else its latest change
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// The same as --skill
    #[arg(conflicts_with = "skill")]
    name: Option<String>,
    /// Two snapshots [default: HEAD~1..HEAD]
    #[arg(long, value_name = "FROM..TO", allow_hyphen_values = true)]
    commit_range: Option<String>,
    /// Also print the changed lines, which may hold secrets
    #[arg(long)]
    raw: bool,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The skill to approve; may be repeated
    #[arg(long, value_name = "NAME", required_unless_present_any = ["all", "name"])]
    skill: Vec<String>,
    /// The same as --skill
    name: Vec<String>,
    /// Approve every skill
    #[arg(long, conflicts_with_all = ["skill", "name", "digest"])]
    all: bool,
    /// Approve only if this is still the skill's digest, or its first 12 digits
    #[arg(long)]
    digest: Option<String>,
    #[command(flatten)]
    workspace_argument: WorkspaceArgument,
    /// Who is approving, for the records
    #[arg(long, default_value = "user")]
    who: String,
}

#[derive(clap::Args)]
pub struct BaselineArgs {
    /// Scan, and list each approval with whether it still holds
    #[arg(long, required_unless_present = "revoke", conflicts_with_all = ["revoke", "skill"])]
    list: bool,
    /// Revoke an approval
    #[arg(long, requires = "skill")]
    revoke: bool,
    /// The skill whose approval is revoked
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
}

pub fn run(command: Command, app: &App, console: &mut Console) -> Result<ExitCode> {
    let actor = Actor::new("user", "local");
    match command {
        Command::Init(args) => {
            let report = ledger_store::with_transaction(app, &actor, |transaction| run_init(transaction, args))?;
            console.print_report(&report, |report, _| report["message"].as_str().unwrap_or_default().into())?;
        }
        Command::Scan(args) => {
            return scan_and_print_report(app, args, console, |transaction| {
                build_scan_report(&transaction.ledger, &transaction.paths).to_string()
            });
        }
        Command::Notify(args) => {
            let (template, is_json) = (Template::load(app)?, console.json);
            return scan_and_print_report(app, args, console, |transaction| {
                match template.render_notification(app, &transaction.ledger) {
                    text if is_json => {
                        json!({ "notification": text, "scan": build_scan_report(&transaction.ledger, &transaction.paths) })
                            .to_string()
                    }
                    text => text,
                }
            });
        }
        Command::List => {
            let overview = read_overview(app)?;
            console.print_report(&overview, audit::format_list)?;
            return Ok(to_exit_code(overview.problems.is_empty() && overview.list_urgent_skills().next().is_none()));
        }
        Command::Show(ShowArgs { skill, name, commit_range, raw }) => {
            let diff = diff_snapshots(app, skill.or(name).as_deref(), commit_range.as_deref(), raw)?;
            raw.then(|| print_notice(format_args!("Warning: {}", audit::RAW_CONTENT_WARNING)));
            console.print_report(&diff, audit::format_snapshot_diff)?;
        }
        Command::Approve(args) => run_approve(app, args, console)?,
        Command::Baseline(BaselineArgs { skill: Some(skill), .. }) => {
            let key = ledger_store::with_transaction(app, &actor, |transaction| transaction.revoke(&skill))?;
            console.print_report(&json!({ "revoked": key }), |_, _| {
                format!("Revoked the approval of {}.", escape_unprintable_chars(&key))
            })?;
        }
        Command::Baseline(_) => {
            let rows = ledger_store::with_transaction(app, &actor, |transaction| {
                run_scan(transaction, None).map(|_| transaction.list_approvals())
            })?;
            console.print_report(&rows, |rows, _| audit::format_approvals(rows))?;
        }
    }
    Ok(EXIT_SUCCESS)
}

fn run_init(transaction: &mut LedgerTransaction, args: WorkspaceArgument) -> Result<Value> {
    transaction.register_roots(&transaction.build_hints(args.workspace)?)?;
    let (directory, skill_count, approval_count) =
        (transaction.paths.directory.display(), transaction.ledger.skills.len(), transaction.ledger.approvals.len());
    let message = format!(
        "{directory} is ready, with {} and {}.\nNext: `aegis skills scan`. A gateway with the plugin scans by itself; nothing \
         has been scheduled.",
        format_count(skill_count as u64, "known skill", "known skills"),
        format_count(approval_count as u64, "approval", "approvals"),
    );
    Ok(json!({ "dir": directory.to_string(), "skills": skill_count, "approvals": approval_count, "message": message }))
}

fn run_scan(transaction: &mut LedgerTransaction, workspace: Option<PathBuf>) -> Result<ScanResult> {
    let scan_result = transaction.scan(&transaction.build_hints(workspace)?, None)?;
    scan_result.problems.iter().for_each(|problem| print_warning(format!("not scanned: {problem}")));
    Ok(scan_result)
}

/// Changes count as reported only once they have been printed.
fn scan_and_print_report(
    app: &App,
    args: ScanArgs,
    console: &mut Console,
    format_output: impl FnOnce(&LedgerTransaction) -> String,
) -> Result<ExitCode> {
    let (scan_result, output, unreported_changes) =
        ledger_store::with_transaction(app, &Actor::new(&args.who, &args.channel), |transaction| {
            let scan_result = run_scan(transaction, args.workspace_argument.workspace)?;
            Ok((scan_result, format_output(transaction), std::mem::take(&mut transaction.ledger.unreported)))
        })?;
    if !output.is_empty() {
        console.print_line(output.trim_end())?;
        console.flush()?;
    }
    if !unreported_changes.changes.is_empty() {
        ledger_store::mark_changes_reported(app, &unreported_changes.id)?;
    }
    Ok(if scan_result.problems.is_empty() { EXIT_SUCCESS } else { EXIT_ERROR })
}

fn run_approve(app: &App, args: ApproveArgs, console: &mut Console) -> Result<()> {
    let authorization = authorization::require_owner("approve a skill")?;
    let approved_skills = ledger_store::with_transaction(app, &Actor::new(&args.who, "local"), |transaction| {
        run_scan(transaction, args.workspace_argument.workspace.clone())?;
        transaction.approve_skills(
            &[args.skill, args.name].concat(),
            args.digest.as_deref(),
            args.workspace_argument.workspace.as_deref(),
            authorization,
        )
    })?;
    console.print_report(&approved_skills, |approved_skills, palette| {
        let summary = format!("Approved {}.", format_count(approved_skills.len() as u64, "skill", "skills"));
        approved_skills
            .iter()
            .map(|skill| audit::format_skill(skill, palette))
            .chain([summary])
            .collect::<Vec<_>>()
            .join("\n")
    })
}
