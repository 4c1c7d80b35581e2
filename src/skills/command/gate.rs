//! `aegis skills gate`.

use std::io;
use std::io::Read;
use std::path::PathBuf;

use aegis_common::error::{IoContext, Result};
use aegis_detect::Level;

use crate::app::App;
use crate::skills::gate::{GatePolicy, evaluate_request};
use crate::skills::settings::SkillSettings;
use crate::terminal::console::Console;
use crate::terminal::exit::{EXIT_SUCCESS, ExitCode};

const MAX_REQUEST_BYTES: u64 = 1 << 20;

/// Decide an install for OpenClaw: reads its security.installPolicy request, and prints allow, warn or block as JSON
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  echo '{"protocolVersion":1,"sourcePath":"./weather"}' | aegis skills gate

  In openclaw.json, with the real paths of node and of this package:
  security: { installPolicy: { enabled: true, exec: {
    source: "exec", command: "/usr/bin/node", args: ["/path/to/bin/aegis.js", "skills", "gate"],
    passEnv: ["HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"], timeoutMs: 120000 } } }"#)]
pub struct Args {
    /// Block from this level up [default: the setting skills.blockOn, or high]
    #[arg(long, value_name = "LEVEL")]
    block_on: Option<Level>,
    /// From this level up, have OpenClaw ask before it installs what is not blocked
    #[arg(long, value_name = "LEVEL", default_value = "high")]
    warn_on: Level,
    /// Use this rule file in place of the configured or bundled one
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

/// The exit code is 0 for every decision: the host treats any other as a policy failure, and discards the reason.
pub fn run(args: Args, app: Option<&App>, console: &mut Console) -> Result<ExitCode> {
    let mut request = Vec::new();
    io::stdin().take(MAX_REQUEST_BYTES).read_to_end(&mut request).with_io_context("read", "standard input")?;
    let response = evaluate_request(&aegis_common::text::decode_lossy_utf8(&request), || {
        let settings = SkillSettings::load_or_default(app)?;
        let policy =
            GatePolicy { block_on: args.block_on.or(settings.parse_block_level()?), warn_on: Some(args.warn_on) };
        Ok((policy, settings.load_rules(args.rules.as_deref())?))
    });
    // The gate also works before installation, and then creates no log.
    if let Some(app) = app.filter(|app| app.has_log() && app.has_local_private_key()) {
        response.record_decision(app, false, "gate");
    }
    console.print_line(serde_json::json!(response))?;
    Ok(EXIT_SUCCESS)
}
