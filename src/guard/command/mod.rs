//! `aegis guard`. It keeps soul-guardian's subcommands, flags and exit codes.

mod args;
mod schedule;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use aegis_common::error::{Error, Result};
use aegis_common::fs;
use aegis_common::text::{escape_unprintable_chars, truncate_chars};
pub use args::Args;
use args::{Command, Format};
use serde_json::json;

use super::audit::audit_workspaces;
use super::decide::{ApprovalRequest, ApprovedFile, FileSelection, RestoreRequest};
use super::finding::{Finding, FindingStatus};
use super::import::ImportRequest;
use super::init::InitOptions;
use super::render;
use super::render::{soul_guardian, tools};
use super::watcher::WorkspaceWatcher;
use super::workspace::{Workspace, WorkspaceLocation};
use crate::app::App;
use crate::diff;
use crate::diff::MAX_CHANGED_RANGE_BYTES;
use crate::host::authorization;
use crate::host::authorization::Authority;
use crate::host::settings::expand_home;
use crate::review::actor::Actor;
use crate::terminal::console::{Console, print_notice};
use crate::terminal::exit::{EXIT_SUCCESS, ExitCode};

const EXIT_FAILURE: ExitCode = 1;
const EXIT_DRIFT: ExitCode = 2;
const MAX_LISTED_FILES: usize = 20;
const MAX_PATCH_CHARS: usize = 2000;

pub fn run(args: Args, open_app: &dyn Fn() -> Result<App>, console: &mut Console) -> Result<ExitCode> {
    match open_app().and_then(|app| dispatch_command(args, &app, console)) {
        Err(error) if error.io_kind() != Some(ErrorKind::BrokenPipe) => {
            print_notice(format_args!("ERROR: {error}"));
            let report = json!({ "ok": false, "error": error.to_string(), "code": error.code() });
            console.print_report(&report, |_, _| String::new()).map(|()| EXIT_FAILURE)
        }
        result => result,
    }
}

fn dispatch_command(args: Args, app: &App, console: &mut Console) -> Result<ExitCode> {
    let expand_path = |input: &Option<String>| input.as_deref().map(expand_home).transpose();
    let location =
        WorkspaceLocation { workspace: expand_path(&args.workspace)?, state_dir: expand_path(&args.state_dir)? };
    let default_actor = match args.command {
        Command::Schedule(_) => "cron",
        _ if authorization::is_agent_shell() => Actor::AGENT,
        _ => "user",
    };
    let actor = &Actor::new(args.actor.as_deref().unwrap_or(default_actor), "local").with_note(args.note);
    let workspace = &find_workspace(app, &args.command, &location, actor)?;
    match args.command {
        Command::Init { force_policy, reset } => {
            let report = workspace.init(&InitOptions { force_policy, reset }, actor)?;
            location.state_dir.iter().try_for_each(|directory| workspace.write_state_pointer(directory))?;
            console.print_report(&report, render::format_init_result)?;
            print_unresolved_findings(&report.open);
            print_missing_targets(workspace)?;
        }
        Command::Status => {
            let files = workspace.list_file_statuses(None, true)?.1;
            console.print_line(soul_guardian::format_status(workspace, app.log_path.active_path(), &files))?;
        }
        Command::Check { no_restore, output_format } => {
            let result = workspace.check(!no_restore, actor)?;
            console.print_report(&result, |result, palette| match output_format {
                Format::Json => soul_guardian::format_drift_line(&result.findings),
                Format::Alert => soul_guardian::format_alert(&result.findings, palette),
            })?;
            return Ok(if result.findings.is_empty() { EXIT_SUCCESS } else { EXIT_DRIFT });
        }
        Command::Approve { files, digest } => {
            let request =
                ApprovalRequest { selection: files.into_selection_or_default(), digest, authority: Authority::Shell };
            let (approved_files, unresolved_findings) = workspace.approve(&request, actor)?;
            console.print_report(&approved_files, |approved_files, _| {
                join_lines(approved_files.iter().map(soul_guardian::format_approved_file), "Nothing to approve.")
            })?;
            console.flush()?;
            if request.digest.is_none() {
                print_approved_patches(&approved_files);
            }
            print_unresolved_findings(&unresolved_findings);
            if matches!(request.selection, FileSelection::Policy) {
                print_missing_targets(workspace)?;
            }
        }
        Command::Restore { mut files, to: target } => {
            let target = target.or_else(|| files.take_version());
            return run_restore(
                workspace,
                &RestoreRequest { selection: files.into_selection_or_default(), target, authority: Authority::Shell },
                actor,
                console,
            );
        }
        Command::VerifyAudit => return run_verify(workspace, console),
        Command::Watch { interval, no_restore } => run_watch(workspace, interval, !no_restore, actor, console)?,
        Command::Diff { files, patch } => {
            let reviews = workspace.list_reviews(files.into_selection().as_ref(), actor)?;
            match patch {
                true => reviews.iter().try_for_each(|review| console.write_bytes(&review.patch))?,
                false => console.print_report(&reviews, |reviews, palette| render::format_reviews(reviews, palette))?,
            }
            workspace.save_review_markers(&reviews)?;
        }
        Command::History { files } => {
            let versions = workspace.list_history(&files.into_selection().unwrap_or(FileSelection::All), actor)?;
            console.print_report(&versions, |versions, palette| {
                render::format_history(versions, &workspace.format_command(), palette)
            })?;
        }
        Command::Import { from: source, policy, force } => {
            let request =
                ImportRequest { source_directory: expand_home(&source)?, policy: expand_path(&policy)?, force };
            console.print_report(&workspace.import(&request, actor)?, render::format_import_result)?;
        }
        Command::Forget => {
            workspace.unregister_workspace(actor)?;
            let (directory, state_directory) = (workspace.paths.workspace.display(), workspace.paths.state.display());
            let text = format!("{directory} is no longer guarded. Its stored versions are in {state_directory}");
            console.print_report(&json!({ "ok": true }), |_, _| escape_unprintable_chars(&text).into())?;
        }
        Command::Schedule(options) => schedule::run(&options, workspace, actor, console)?,
    }
    Ok(EXIT_SUCCESS)
}

fn find_workspace<'a>(
    app: &'a App,
    command: &Command,
    location: &WorkspaceLocation,
    actor: &Actor,
) -> Result<Workspace<'a>> {
    match (command, &location.workspace, &location.state_dir) {
        (Command::Import { from: source, .. }, None, None) => Workspace::for_import(app, &expand_home(source)?),
        (Command::Import { .. }, Some(path), None) => Workspace::open(app, path),
        (_, None, None) => {
            let workspace = Workspace::locate(app, location, actor)?;
            let is_init = matches!(command, Command::Init { .. });
            if is_init { workspace.reject_empty_workspace() } else { reject_unguarded_directory(&workspace) }
                .map(|()| workspace)
        }
        _ => Workspace::locate(app, location, actor),
    }
}

/// The workspace defaults to the current directory, so a command run elsewhere would check no files.
fn reject_unguarded_directory(workspace: &Workspace) -> Result<()> {
    let (workspaces, directory) = (Workspace::list_all(workspace.app), &workspace.paths.workspace);
    let has_instructions = ["SOUL.md", "AGENTS.md"].iter().any(|name| directory.join(name).exists());
    let guarded_workspaces: Vec<_> = workspaces.iter().filter(|other| other.paths.state.exists()).collect();
    if has_instructions
        || guarded_workspaces.is_empty()
        || guarded_workspaces.iter().any(|other| other.id == workspace.id)
    {
        return Ok(());
    }
    let commands: String = guarded_workspaces.iter().map(|other| format!("\n  {} …", other.format_command())).collect();
    Err(Error::Invalid(format!("{} is not a guarded workspace; name one:{commands}", directory.display())))
}

fn run_restore(
    workspace: &Workspace,
    request: &RestoreRequest,
    actor: &Actor,
    console: &mut Console,
) -> Result<ExitCode> {
    let findings = workspace.restore(request, actor)?;
    let (restored_findings, mut unrestored_findings): (Vec<_>, Vec<_>) =
        findings.iter().cloned().partition(|finding| finding.status == FindingStatus::Restored);
    console.print_report(&findings, |_, _| {
        join_lines(restored_findings.iter().map(soul_guardian::format_restored_file), "Nothing to restore.")
    })?;
    unrestored_findings.retain(|finding| finding.status != FindingStatus::Ok);
    if restored_findings.is_empty() && unrestored_findings.is_empty() && request.target.is_none() && !console.json {
        print_notice("To take an approval back, add --to previous.");
    }
    let failures: Vec<_> = unrestored_findings.iter().filter_map(|finding| finding.error.as_ref()).collect();
    failures.iter().for_each(|failure| print_notice(format_args!("ERROR: {failure}")));
    print_unresolved_findings(&unrestored_findings);
    Ok(if failures.is_empty() { EXIT_SUCCESS } else { EXIT_FAILURE })
}

fn run_verify(workspace: &Workspace, console: &mut Console) -> Result<ExitCode> {
    let audit = audit_workspaces(workspace.app, std::slice::from_ref(workspace))?;
    let errors = audit.format_errors(|line, message| format!("Audit chain broken at line {line}: {message}"));
    errors.iter().for_each(|error| print_notice(format_args!("ERROR: {error}")));
    console.print_report(&tools::build_audit_result(&audit), |_, _| match (errors.is_empty(), audit.entry_count) {
        (false, _) => String::new(),
        (true, 0) => "There is no audit log yet.".into(),
        (true, entry_count) => format!("OK: audit log hash chain verified ({entry_count} lines)"),
    })?;
    Ok(if errors.is_empty() { EXIT_SUCCESS } else { EXIT_FAILURE })
}

/// Prints each finding once. Ctrl-C lets a running check finish.
fn run_watch(
    workspace: &Workspace,
    interval: Duration,
    should_restore: bool,
    actor: &Actor,
    console: &mut Console,
) -> Result<()> {
    let (mut watcher, mut printed_ids) = (WorkspaceWatcher::default(), HashSet::new());
    let handle = watcher.handle();
    ctrlc::set_handler(move || handle.stop()).map_err(|error| Error::Internal(error.to_string()))?;
    let get_finding_id = |finding: &Finding| (finding.key.clone(), finding.at.clone(), finding.error.clone());
    loop {
        watcher.update_watches(workspace).iter().for_each(print_notice);
        let mut findings = workspace.check(should_restore, actor)?.findings;
        let previous_ids = std::mem::replace(&mut printed_ids, findings.iter().map(get_finding_id).collect());
        findings.retain(|finding| !previous_ids.contains(&get_finding_id(finding)));
        match console.json {
            true => findings.iter().try_for_each(|finding| console.print_line(json!(finding)))?,
            false => {
                console.print_report(&findings, |findings, palette| soul_guardian::format_alert(findings, palette))?
            }
        }
        console.flush()?;
        if watcher.wait_for_changes(Instant::now() + interval).is_none() {
            return Ok(());
        }
    }
}

fn join_lines(lines: impl Iterator<Item = String>, empty_text: &str) -> String {
    lines.reduce(|text, line| text + "\n" + &line).unwrap_or_else(|| empty_text.into())
}

/// Prints the patches, because an approval without a digest may cover unreviewed text.
fn print_approved_patches(approved_files: &[ApprovedFile]) {
    for (file, patch) in
        approved_files.iter().filter_map(|file| Some((file, file.patch.as_ref()?))).take(MAX_LISTED_FILES)
    {
        // The owner may have deleted the patch.
        let Ok(patch) = fs::read_file(patch, 2 * MAX_CHANGED_RANGE_BYTES) else { continue };
        print_notice(truncate_chars(&diff::escape_patch(&patch), MAX_PATCH_CHARS));
        print_notice(format_args!("To undo it: {}", escape_unprintable_chars(&file.undo_command)));
    }
}

/// Prints the undecided findings to stderr, separately from the output that scripts parse.
fn print_unresolved_findings(findings: &[Finding]) {
    for finding in findings.iter().take(MAX_LISTED_FILES) {
        let label = if finding.status == FindingStatus::Restored {
            "Settled, unless you want it back"
        } else {
            "Still to decide"
        };
        print_notice(format_args!(
            "{label}: {}",
            render::format_finding(finding, crate::terminal::palette::Palette::PLAIN)
        ));
    }
}

fn print_missing_targets(workspace: &Workspace) -> Result<()> {
    for key in workspace.find_missing_targets()?.iter().take(MAX_LISTED_FILES) {
        let hints = r#"letter case counts, a wildcard needs "pattern", and ~ is not expanded"#;
        print_notice(format_args!("The policy names {key:?}, which does not exist. If it should: {hints}."));
    }
    Ok(())
}
