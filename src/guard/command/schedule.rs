//! `aegis guard schedule`. It runs no program: it prints the command that activates the job.

use std::path::PathBuf;

use aegis_common::error::{Error, IoContext, Result};
use aegis_common::fs;
use aegis_common::text::quote_shell_word;
use serde::Serialize;

use crate::guard::render::schedule;
use crate::guard::render::schedule::Job;
use crate::guard::workspace::Workspace;
use crate::host::settings::expand_home;
use crate::review::actor::Actor;
use crate::terminal::console::{Console, print_notice};

#[derive(clap::Args)]
pub struct Options {
    /// [default: launchd on macOS, else systemd]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Scheduler>,
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    interval_seconds: u32,
    /// The job's name
    #[arg(long)]
    label: Option<String>,
    /// Make the job report changes and leave the files as they are
    #[arg(long)]
    no_restore: bool,
    /// Write the job where the scheduler looks for it
    #[arg(long, alias = "install")]
    write: bool,
    /// Write the job to this file; for systemd, to this directory
    #[arg(long, value_name = "PATH")]
    out: Option<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scheduler {
    Launchd,
    Systemd,
    Cron,
}

#[derive(Serialize)]
struct SchedulePlan {
    files: Vec<JobFile>,
    activate: String,
    written: bool,
}

#[derive(Serialize)]
struct JobFile {
    path: PathBuf,
    text: String,
}

pub fn run(options: &Options, workspace: &Workspace, actor: &Actor, console: &mut Console) -> Result<()> {
    let plan = build_plan(options, workspace, actor)?;
    if plan.written {
        for JobFile { path, .. } in &plan.files {
            if !options.force && fs::path_exists(path)? {
                return Err(Error::Refused(format!("{} exists; add --force to replace it", path.display())));
            }
        }
        fs::create_private_directory(&workspace.paths.state.join("logs"))?;
        plan.files.iter().try_for_each(|file| fs::write_file_atomic(&file.path, file.text.as_bytes()))?;
    }
    let format_file = |file: &JobFile| match (plan.written, plan.files.len()) {
        (true, _) => format!("Wrote {}", file.path.display()),
        (false, 1) => file.text.clone(),
        (false, _) => format!("# {}\n{}", file.path.display(), file.text),
    };
    console.print_report(&plan, |plan, _| plan.files.iter().map(format_file).collect::<Vec<_>>().join("\n"))?;
    console.flush()?;
    print_notice(format_args!(
        "{}: {}",
        if plan.written { "Turn it on with" } else { "Add --write to save this, then run" },
        plan.activate
    ));
    Ok(())
}

fn build_plan(options: &Options, workspace: &Workspace, actor: &Actor) -> Result<SchedulePlan> {
    let default_scheduler = if cfg!(target_os = "macos") { Scheduler::Launchd } else { Scheduler::Systemd };
    let label = options.label.clone().unwrap_or_else(|| format!("aegis-guard.{}", workspace.id));
    if label.is_empty() || !label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        return Err(Error::Invalid(format!("--label {label:?} is invalid; use letters, digits, dots and dashes")));
    }
    let job = Job {
        label: &label,
        command: &build_job_command(options, workspace, actor)?,
        interval_seconds: options.interval_seconds,
    };
    let resolve_output_path = |default_path: String| expand_home(options.out.as_ref().unwrap_or(&default_path));
    let quote_path = |path: &PathBuf| quote_shell_word(&path.to_string_lossy()).into_owned();
    let (files, activate) = match options.format.unwrap_or(default_scheduler) {
        Scheduler::Launchd => {
            let path = resolve_output_path(format!("~/Library/LaunchAgents/{label}.plist"))?;
            let text =
                schedule::format_launchd_job(&job, &workspace.paths.workspace, &workspace.paths.state.join("logs"));
            let activate = format!("launchctl bootstrap gui/$(id -u) {}", quote_path(&path));
            (vec![JobFile { path, text }], activate)
        }
        Scheduler::Systemd => {
            let directory = resolve_output_path("~/.config/systemd/user".into())?;
            let build_file = |(kind, text)| JobFile { path: directory.join(format!("{label}.{kind}")), text };
            let files =
                ["service", "timer"].into_iter().zip(schedule::format_systemd_units(&job)).map(build_file).collect();
            (files, format!("systemctl --user daemon-reload && systemctl --user enable --now {label}.timer"))
        }
        Scheduler::Cron => {
            let path = resolve_output_path(workspace.paths.state.join("crontab").to_string_lossy().into())?;
            let activate = format!("(crontab -l; cat {}) | crontab -", quote_path(&path));
            (vec![JobFile { path, text: schedule::format_cron_line(&job)? }], activate)
        }
    };
    Ok(SchedulePlan { files, activate, written: options.write || options.out.is_some() })
}

/// A scheduler provides a minimal environment, so the command sets every path that this process resolved.
fn build_job_command(options: &Options, workspace: &Workspace, actor: &Actor) -> Result<Vec<String>> {
    let format_path = |path: &std::path::Path| path.to_string_lossy().into_owned();
    let mut arguments =
        vec!["/usr/bin/env".into(), format!("OPENCLAW_STATE_DIR={}", format_path(&workspace.app.settings.state_dir))];
    let format_env_assignment = |name: &str| std::env::var(name).ok().map(|value| format!("{name}={value}"));
    arguments.extend(format_env_assignment("OPENCLAW_CONFIG_PATH"));
    let mut scripts = std::env::args_os().filter_map(|arg| PathBuf::from(arg).canonicalize().ok());
    match scripts.find(|path| path.ends_with("bin/aegis.js")) {
        Some(script) => arguments
            .extend([format_path(&std::env::current_exe().with_io_context("find", "node")?), format_path(&script)]),
        None => arguments.extend(format_env_assignment("PATH").into_iter().chain(["openclaw".into(), "aegis".into()])),
    }
    arguments.extend(
        ["guard", "--workspace", &format_path(&workspace.paths.workspace), "check", "--actor", &actor.name]
            .map(String::from),
    );
    arguments.extend((!actor.note.is_empty()).then(|| format!("--note={}", actor.note)));
    arguments.extend(options.no_restore.then(|| "--no-restore".into()));
    match arguments.iter().find(|argument| argument.contains(char::is_control)) {
        Some(argument) => Err(Error::Invalid(format!("job argument {argument:?} contains a control character"))),
        None => Ok(arguments),
    }
}
