//! The arguments of `aegis guard`.

use std::time::Duration;

use super::schedule;
use crate::guard::decide::{FileSelection, RestoreTarget};
use crate::review::digest_prefix::DigestPrefix;

/// Guard an agent's instruction files
#[derive(clap::Args)]
#[command(
    infer_long_args = true,
    after_help = "\
Exit codes: 0 success, 2 `check` found something (or a usage error), 1 any other failure.

Examples:
  cd ~/.openclaw/workspace && aegis guard init
  aegis guard diff
  aegis guard approve --file SOUL.md --note \"new tone\""
)]
pub struct Args {
    /// The agent's workspace [default: the one that --state-dir belongs to, else the current directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Option<String>,
    /// Where this workspace's baselines are kept, or soul-guardian's state directory to import
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<String>,
    /// The actor to record in the log [default: user; agent in an agent's shell; cron for `schedule`]
    #[arg(long, global = true)]
    pub actor: Option<String>,
    /// The reason to record in the log
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    pub note: String,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a baseline for each guarded file that has none
    #[command(after_help = "Example:\n  aegis guard init --actor me --note \"first baseline\"")]
    Init {
        /// Reset the policy to the default
        #[arg(long)]
        force_policy: bool,
        /// Baseline the current files again, when the signed baselines are lost
        #[arg(long)]
        reset: bool,
    },
    /// Print each file's approved and current digest, as JSON
    #[command(after_help = "Example:\n  aegis guard --workspace ~/.openclaw/workspace status")]
    Status,
    /// Report changes, and restore the restore-mode files; silent when all is clean
    #[command(
        after_help = "Examples:\n  aegis guard check --actor cron\n  aegis guard check --no-restore --output-format alert"
    )]
    Check {
        /// Leave the files as they are
        #[arg(long)]
        no_restore: bool,
        #[arg(long, value_enum, default_value_t = Format::Json, ignore_case = true)]
        output_format: Format,
    },
    /// Make a change the baseline; after a restore, bring the displaced version back [default: SOUL.md]
    #[command(
        after_help = "Examples:\n  aegis guard approve --file SOUL.md --digest 3f2a9c1e5b7d4a60\n  aegis guard approve --policy"
    )]
    Approve {
        #[command(flatten)]
        files: FileArguments,
        /// Approve only the version with this digest, as `diff` or an alert showed it
        #[arg(long)]
        digest: Option<DigestPrefix>,
    },
    /// Restore the approved version, and keep the current one [default: SOUL.md]
    #[command(
        after_help = "Examples:\n  aegis guard restore --all\n  aegis guard restore --file MEMORY.md --to previous"
    )]
    Restore {
        #[command(flatten)]
        files: FileArguments,
        /// `approved`, `previous`, or a digest from `history`. An alert-mode file is restored only with this. A version
        /// that was approved earlier is approved again
        #[arg(long, value_name = "VERSION")]
        to: Option<RestoreTarget>,
    },
    /// Verify the signed log and every approved snapshot
    #[command(after_help = "Example:\n  aegis guard verify-audit")]
    VerifyAudit,
    /// Check whenever a guarded file changes, until Ctrl-C
    #[command(after_help = "Example:\n  aegis guard watch --no-restore")]
    Watch {
        /// Seconds between checks when there is no file system event
        #[arg(long, default_value = "30", value_parser = parse_seconds)]
        interval: Duration,
        /// Leave the files as they are
        #[arg(long)]
        no_restore: bool,
    },
    /// Show what awaits a decision
    #[command(after_help = "Examples:\n  aegis guard diff\n  aegis guard diff --file SOUL.md --patch > soul.patch")]
    Diff {
        #[command(flatten)]
        files: FileArguments,
        /// Print the exact bytes for `patch`, without escaping
        #[arg(long)]
        patch: bool,
    },
    /// List the versions that can be restored
    #[command(after_help = "Example:\n  aegis guard history --file MEMORY.md")]
    History {
        #[command(flatten)]
        files: FileArguments,
    },
    /// Stop guarding a workspace, such as that of an agent you removed; its stored versions stay
    #[command(after_help = "Example:\n  aegis guard forget --workspace ~/.openclaw/workspace-old")]
    Forget,
    /// Import the state of soul-guardian or the NanoClaw monitor, leaving it unchanged
    #[command(
        after_help = "Example:\n  aegis guard import ~/.clawdbot/soul-guardian/main --workspace ~/.openclaw/workspace"
    )]
    Import {
        #[arg(value_name = "STATE_DIR")]
        from: String,
        /// The old policy, if it is not at its default path
        #[arg(long, value_name = "FILE")]
        policy: Option<String>,
        /// Import even if the old audit log fails verification, or the directory was imported before
        #[arg(long)]
        force: bool,
    },
    /// Print or write a launchd job, a systemd timer or a cron line that runs `check`
    #[command(
        alias = "enable-monitoring",
        after_help = "Examples:\n  aegis guard schedule --format cron\n  aegis guard schedule --write"
    )]
    Schedule(schedule::Options),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// One SOUL_GUARDIAN_DRIFT line
    Json,
    /// Text for a person
    Alert,
}

#[derive(clap::Args)]
pub struct FileArguments {
    /// Guarded files
    #[arg(value_name = "FILE")]
    positional_files: Vec<String>,
    /// soul-guardian's form of FILE; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<String>,
    /// Every guarded file
    #[arg(long)]
    all: bool,
    /// The policy itself
    #[arg(long, conflicts_with_all = ["positional_files", "files", "all"])]
    policy: bool,
}

impl FileArguments {
    pub fn into_selection(self) -> Option<FileSelection> {
        match self {
            Self { policy: true, .. } => Some(FileSelection::Policy),
            Self { all: true, .. } => Some(FileSelection::All),
            Self { positional_files, files, .. } => {
                Some([positional_files, files].concat()).filter(|paths| !paths.is_empty()).map(FileSelection::Files)
            }
        }
    }

    /// Removes and returns a trailing version argument, to accept the chat command's `FILE VERSION` syntax.
    pub fn take_version(&mut self) -> Option<RestoreTarget> {
        let [_, .., last_argument] = &self.positional_files[..] else { return None };
        let version = last_argument.parse().ok()?;
        self.positional_files.pop().map(|_| version)
    }

    pub fn into_selection_or_default(self) -> FileSelection {
        self.into_selection().unwrap_or_else(|| FileSelection::Files(vec!["SOUL.md".into()]))
    }
}

fn parse_seconds(input: &str) -> Result<Duration, &'static str> {
    let seconds = input.parse().ok().filter(|seconds| (0.1..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.1 to 1000000")
}
