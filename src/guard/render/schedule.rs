//! A periodic `aegis guard check`, in each scheduler's format.

use std::path::Path;

use aegis_common::error::{Error, Result};
use aegis_common::text::quote_shell_word;

pub struct Job<'a> {
    pub label: &'a str,
    /// The program and its arguments. None holds a line break.
    pub command: &'a [String],
    pub interval_seconds: u32,
}

pub fn format_launchd_job(job: &Job, workspace: &Path, log_directory: &Path) -> String {
    let format_string = |text: &str| maud::html! { string { (text) } }.into_string();
    let format_path = |path: &Path| format_string(&path.to_string_lossy());
    let arguments: String = job.command.iter().map(|argument| format!("    {}\n", format_string(argument))).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key>{}
  <key>ProgramArguments</key>
  <array>
{arguments}  </array>
  <key>WorkingDirectory</key>{}
  <key>StartInterval</key><integer>{}</integer>
  <key>RunAtLoad</key><true/>
  <key>ProcessType</key><string>Background</string>
  <key>StandardOutPath</key>{}
  <key>StandardErrorPath</key>{}
</dict>
</plist>
"#,
        format_string(job.label),
        format_path(workspace),
        job.interval_seconds,
        format_path(&log_directory.join("launchd.stdout.log")),
        format_path(&log_directory.join("launchd.stderr.log")),
    )
}

/// The service and its timer. Drift leaves the service failed, where `systemctl --failed` shows it.
pub fn format_systemd_units(job: &Job) -> [String; 2] {
    let quote_argument = |argument: &String| {
        format!("\"{}\"", argument.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$"))
    };
    let (command, seconds) =
        (job.command.iter().map(quote_argument).collect::<Vec<_>>().join(" "), job.interval_seconds);
    let unit = "[Unit]\nDescription=Check an agent's guarded files\n";
    [
        format!("{unit}\n[Service]\nType=oneshot\nExecStart={command}\n"),
        format!(
            "{unit}\n[Timer]\nOnActiveSec=1\nOnUnitActiveSec={seconds}\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
        ),
    ]
}

pub fn format_cron_line(job: &Job) -> Result<String> {
    let schedule = match job.interval_seconds {
        seconds if seconds % 60 == 0 && seconds < 3600 && 3600 % seconds == 0 => format!("*/{} * * * *", seconds / 60),
        seconds if seconds % 3600 == 0 && seconds < 86_400 && 86_400 % seconds == 0 => {
            format!("0 */{} * * *", seconds / 3600)
        }
        86_400 => "0 0 * * *".into(),
        seconds => {
            return Err(Error::Invalid(format!(
                "cron cannot run every {seconds} seconds; choose minutes that divide an hour, or hours that divide a day"
            )));
        }
    };
    let command: Vec<_> = job.command.iter().map(|argument| quote_shell_word(argument).replace('%', r"\%")).collect();
    Ok(format!("{schedule} {}\n", command.join(" ")))
}
