//! Exports for the skill audit in a gateway: the watcher, the hooks, the agent's tool and `/aegis skills`.

use napi::Env;
use napi_derive::napi;
use serde::Deserialize;
use serde_json::Value;

use super::convert::{Unvalidated, transcode};
use super::handle::Handle;
use super::task::{Promise, run_sync};
use crate::review::actor::Actor;
use crate::skills::chat::run_chat_command;
use crate::skills::hooks::{self, Source, evaluate_candidate};
use crate::skills::tool::{ToolRequest, run_tool};
use crate::skills::watch::SkillWatcher;
use crate::skills::withhold;

#[napi]
pub struct SkillService(Option<SkillWatcher>);

#[napi]
impl SkillService {
    /// Starts the watcher thread.
    #[napi(constructor, catch_unwind)]
    pub fn new(env: Env, handle: &Handle, host_program_path: String) -> napi::Result<Self> {
        run_sync(env, || Ok(Self(Some(SkillWatcher::start(handle.app.clone(), host_program_path.into())?))))
    }

    #[napi(catch_unwind)]
    pub fn add_session_directory(&self, directory: String) {
        self.0.as_ref().inspect(|watcher| watcher.add_session_directory(directory.into()));
    }

    #[napi(catch_unwind)]
    pub fn stop(&mut self) {
        self.0 = None;
    }
}

#[napi(object, object_to_js = false)]
pub struct ProposalFile {
    pub path: String,
    pub content: String,
    pub encoding: String,
}

#[napi(object, object_from_js = false)]
#[derive(Deserialize)]
pub struct GateResponse {
    #[napi(ts_type = "'allow' | 'warn' | 'block'")]
    pub decision: String,
    pub reason: String,
    /// In the host's format.
    #[napi(ts_type = "object[]")]
    pub findings: Vec<Value>,
}

/// Rates the skill that the host has staged at `path`, and signs the decision.
#[napi(catch_unwind)]
pub fn evaluate_install(handle: &Handle, name: String, path: String) -> Promise<GateResponse> {
    handle.spawn_task(move |app| transcode(evaluate_candidate(app, &name, Source::Install(path.into()))))
}

/// Rates the skill that an agent proposes, and signs the decision.
#[napi(catch_unwind)]
pub fn evaluate_proposal(handle: &Handle, name: String, files: Vec<ProposalFile>) -> Promise<GateResponse> {
    let files = files.into_iter().map(|ProposalFile { path, content, encoding }| hooks::ProposalFile {
        path,
        content,
        encoding,
    });
    handle.spawn_task(move |app| transcode(evaluate_candidate(app, &name, Source::Proposal(files.collect()))))
}

/// Resolves to the reason why the agent may not read the `SKILL.md` at `path`, or to null.
#[napi(catch_unwind)]
pub fn find_skill_refusal(handle: &Handle, agent_id: String, path: String) -> Promise<Option<String>> {
    handle.spawn_task(move |app| withhold::find_block_message(app, &agent_id, &path))
}

/// Resolves to the result text of `aegis_review_skill`.
#[napi(catch_unwind)]
pub fn review_skill(
    handle: &Handle,
    #[napi(ts_arg_type = "unknown")] args: Unvalidated<ToolRequest>,
    agent_id: String,
) -> Promise<String> {
    handle.spawn_task(move |app| run_tool(app, args.parse()?, &Actor::new(&agent_id, "tool")))
}

/// Resolves to the reply to `/aegis skills ARGS`.
#[napi(catch_unwind)]
pub fn run_skills_command(handle: &Handle, args: String, actor: String) -> Promise<String> {
    handle.spawn_task(move |app| run_chat_command(app, &args, &Actor::new(&actor, "chat")))
}
