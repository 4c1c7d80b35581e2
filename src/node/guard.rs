//! Exports for the guard in a gateway: the prompt filter, the watcher thread and the chat commands.

use std::sync::Arc;

use aegis_common::error::IoContext;
use napi::Env;
use napi_derive::napi;

use super::handle::Handle;
use super::task::{Promise, run_async, run_sync};
use crate::app::App;
use crate::guard::chat::{self, FileCommand};
use crate::guard::hold::{self, PromptFilter};
use crate::guard::settings::GuardSettings;
use crate::guard::watch_loop::run_watch_loop;
use crate::guard::watcher::WorkspaceWatcher;
use crate::guard::workspace::Workspace;
use crate::review::actor::Actor;
use crate::watch::WatcherHandle;

#[napi(object, object_to_js = false)]
pub struct Turn {
    pub workspace: String,
    pub source_directory: String,
    pub session: String,
    pub files: Vec<PromptFile>,
}

#[napi(object)]
pub struct PromptFile {
    pub path: String,
    /// Absent for a missing file.
    pub content: Option<String>,
}

#[napi]
pub struct GuardService {
    app: Arc<App>,
    filter: Arc<PromptFilter>,
    watcher_handle: Option<WatcherHandle>,
}

#[napi]
impl GuardService {
    #[napi(constructor, catch_unwind)]
    pub fn new(handle: &Handle) -> Self {
        Self { app: handle.app.clone(), filter: Arc::default(), watcher_handle: None }
    }

    #[napi(catch_unwind)]
    pub fn is_clean(&self, turn: Turn) -> bool {
        self.filter.is_clean(&turn.into())
    }

    /// Resolves to the files that replace the host's.
    #[napi(catch_unwind)]
    pub fn filter_files(&self, turn: Turn) -> Promise<Vec<PromptFile>> {
        let (app, filter) = (self.app.clone(), self.filter.clone());
        run_async(move || {
            let files = filter.filter_files(&app, &turn.into())?;
            Ok(files.into_iter().map(|hold::PromptFile { path, content }| PromptFile { path, content }).collect())
        })
    }

    /// Checks every guarded workspace, for a process with no watcher thread.
    #[napi(catch_unwind)]
    pub fn check_workspaces(&self) -> Promise<()> {
        let app = self.app.clone();
        run_async(move || {
            let auto_restore = GuardSettings::load(&app)?.auto_restore;
            Workspace::list_all(&app)
                .iter()
                .try_for_each(|workspace| workspace.check(auto_restore, &Actor::gateway()).map(drop))
        })
    }

    #[napi(catch_unwind)]
    pub fn start_watcher(&mut self, env: Env) -> napi::Result<()> {
        run_sync(env, || {
            let (app, watcher) = (self.app.clone(), WorkspaceWatcher::default());
            self.stop_watcher();
            self.watcher_handle = Some(watcher.handle());
            let thread = std::thread::Builder::new().name("aegis-guard".into());
            thread
                .spawn(move || run_watch_loop(&app, watcher))
                .map(drop)
                .with_io_context("start", "the guard's watcher thread")
        })
    }

    #[napi(catch_unwind)]
    pub fn stop_watcher(&mut self) {
        self.watcher_handle.take().inspect(|watcher_handle| watcher_handle.stop());
    }
}

impl Drop for GuardService {
    fn drop(&mut self) {
        self.stop_watcher();
    }
}

impl From<Turn> for hold::Turn {
    fn from(Turn { workspace, source_directory, session, files }: Turn) -> Self {
        let files = files.into_iter().map(|PromptFile { path, content }| hold::PromptFile { path, content }).collect();
        Self { workspace: workspace.into(), source_directory: source_directory.into(), session, files }
    }
}

/// Resolves to the reply to `/aegis diff ARGS`.
#[napi(catch_unwind)]
pub fn run_diff_command(handle: &Handle, args: String, actor: String) -> Promise<String> {
    handle.spawn_task(move |app| chat::run_file_command(app, FileCommand::Diff, &args, &Actor::new(&actor, "chat")))
}

/// Resolves to the reply to `/aegis approve ARGS`.
#[napi(catch_unwind)]
pub fn run_approve_command(handle: &Handle, args: String, actor: String) -> Promise<String> {
    handle.spawn_task(move |app| chat::run_file_command(app, FileCommand::Approve, &args, &Actor::new(&actor, "chat")))
}

/// Resolves to the reply to `/aegis restore ARGS`.
#[napi(catch_unwind)]
pub fn run_restore_command(handle: &Handle, args: String, actor: String) -> Promise<String> {
    handle.spawn_task(move |app| chat::run_file_command(app, FileCommand::Restore, &args, &Actor::new(&actor, "chat")))
}

/// Resolves to the reply to `/aegis verify`.
#[napi(catch_unwind)]
pub fn run_verify_command(handle: &Handle) -> Promise<String> {
    handle.spawn_task(chat::run_verify_command)
}
