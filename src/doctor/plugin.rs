//! Whether the plugin is installed, has its binary, and is loaded in a gateway.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use aegis_common::error::{IoContext, Result};
use aegis_common::fs;
use aegis_common::problem::Problem;
use aegis_common::text::quote_shell_word;
use serde::Serialize;
use serde_json::{Value, json};

use crate::app::App;
use crate::host::settings::{PLUGIN_ID, PLUGIN_MANIFEST, Settings, expand_home};

/// The host's install directories, each with the maximum depth of a plugin manifest.
const INSTALL_DIRECTORIES: [(&str, usize); 3] = [("extensions", 2), ("git", 3), ("npm", 5)];
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// A shared lock that the plugin holds while a gateway runs it. The OS releases it when the process exits.
pub struct GatewayLock {
    _file: File,
}

impl GatewayLock {
    pub fn acquire(app: &App) -> Result<Self> {
        let path = get_gateway_lock_path(app);
        fs::create_private_directory(fs::get_parent(&path))?;
        let file = fs::create_private_open_options()
            .create(true)
            .read(true)
            .append(true)
            .open(&path)
            .with_io_context("open", &path)?;
        file.lock_shared().with_io_context("lock", &path)?;
        Ok(Self { _file: file })
    }
}

fn get_gateway_lock_path(app: &App) -> PathBuf {
    app.settings.state_dir.join("aegis/gateway.lock")
}

/// Why no call is being signed.
#[derive(Serialize)]
pub struct SigningProblem {
    #[serde(flatten)]
    pub problem: Problem,
    /// False if the only cause is that no gateway is installed or running.
    pub is_fault: bool,
}

pub fn find_signing_problem(app: &App) -> Result<Option<SigningProblem>> {
    if File::open(get_gateway_lock_path(app)).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    {
        return Ok(None);
    }
    let (plugins, installations) = (&app.settings.host["plugins"], find_installations(&app.settings)?);
    let is_listed =
        |name| plugins[name].as_array().filter(|ids| !ids.is_empty()).map(|ids| ids.contains(&PLUGIN_ID.into()));
    let (binary, is_disabled) =
        (format!("aegis.{}.node", get_platform_name()), plugins["entries"][PLUGIN_ID]["enabled"] == false);
    let build_problem =
        |message: &str, fix: &str, is_fault| Ok(Some(SigningProblem { problem: Problem::new(message, fix), is_fault }));
    if installations.is_empty() {
        // Uninstalling leaves the plugin disabled.
        let fix = concat!(
            "openclaw plugins install ./openclaw-aegis-signer-",
            env!("CARGO_PKG_VERSION"),
            ".tgz --force --accept-capabilities"
        );
        build_problem("the plugin is not installed in this state directory", fix, is_disabled)
    } else if !installations.iter().any(|directory| directory.join(&binary).exists()) {
        let fix = format!("npm run build --prefix {}", quote_shell_word(&installations[0].to_string_lossy()));
        build_problem(&format!("the installed plugin has no {binary}"), &fix, true)
    } else if plugins["enabled"] == false {
        build_problem("all plugins are disabled", "openclaw config set plugins.enabled true", true)
    } else if is_listed("deny") == Some(true) || is_listed("allow") == Some(false) {
        let fix = "put aegis-signer in plugins.allow, and not in plugins.deny";
        build_problem("the host may not load the plugin", fix, true)
    } else if is_disabled {
        build_problem("the plugin is disabled", "openclaw plugins enable aegis-signer", true)
    } else {
        build_problem("no running gateway has the plugin loaded", "openclaw gateway restart", false)
    }
}

/// `openclaw skills install` passes through no plugin's hook, only through the host's install policy.
pub fn find_gate_problems(settings: &Settings) -> Result<Vec<Problem>> {
    let policy = &settings.host["security"]["installPolicy"];
    if policy["enabled"] == true {
        let args = policy["exec"]["args"].as_array().into_iter().flatten();
        let mut files = [&policy["exec"]["command"]].into_iter().chain(args).filter_map(Value::as_str).map(Path::new);
        let missing_file_problem = files.find(|file| file.is_absolute() && !file.exists()).map(|file| {
            let message = format!(
                "the install policy runs {}, which does not exist, so every install fails, including this plugin's",
                file.display()
            );
            Problem::new(message, "openclaw config unset security.installPolicy")
        });
        return Ok(Vec::from_iter(missing_file_problem));
    }
    let directory = find_installations(settings)?
        .into_iter()
        .next()
        .unwrap_or(settings.state_dir.join("extensions").join(PLUGIN_ID));
    let (node_path, script_path) =
        (std::env::current_exe().with_io_context("find", "node")?, directory.join("bin/aegis.js"));
    let args = [&*script_path.to_string_lossy(), "skills", "gate"];
    let exec = json!({
        "source": "exec",
        "command": node_path.to_string_lossy(),
        "args": args,
        "passEnv": ["HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"],
        "timeoutMs": 120_000,
    });
    let policy = json!({ "enabled": true, "exec": exec });
    let fix = format!("openclaw config set security.installPolicy {}", quote_shell_word(&policy.to_string()));
    Ok(vec![Problem::new("a skill from `openclaw skills install` is rated only after it is installed", fix)])
}

fn find_installations(settings: &Settings) -> Result<Vec<PathBuf>> {
    let load_paths =
        settings.host["plugins"]["load"]["paths"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut roots = load_paths.map(|path| Ok((expand_home(path)?, 2))).collect::<Result<Vec<_>>>()?;
    roots.extend(INSTALL_DIRECTORIES.map(|(name, depth)| (settings.state_dir.join(name), depth)));
    let files = roots.iter().flat_map(|(root, depth)| walkdir::WalkDir::new(root).max_depth(*depth)).flatten();
    let manifests = files.map(|file| file.path().to_owned()).filter(|path| path.ends_with(PLUGIN_MANIFEST));
    let has_plugin_id = |path: &PathBuf| {
        let text = fs::read_text(path, MAX_MANIFEST_BYTES).unwrap_or_default();
        serde_json::from_str::<Value>(&text).is_ok_and(|manifest| manifest["id"] == PLUGIN_ID)
    };
    Ok(manifests.filter(has_plugin_id).map(|manifest| fs::get_parent(&manifest).into()).collect())
}

/// `process.platform` and `process.arch`, joined by a hyphen.
fn get_platform_name() -> String {
    use std::env::consts::{ARCH, OS};
    let node_names =
        [("macos", "darwin"), ("windows", "win32"), ("x86_64", "x64"), ("aarch64", "arm64"), ("x86", "ia32")];
    [OS, ARCH]
        .map(|name| {
            node_names.iter().find(|(rust_name, _)| *rust_name == name).map_or(name, |(_, node_name)| node_name)
        })
        .join("-")
}
