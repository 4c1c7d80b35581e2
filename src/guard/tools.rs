//! The four `clawsec_*` operations, for the host's tools, the MCP server and the library.

use aegis_common::error::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::audit::audit_workspaces;
use super::decide::{ApprovalRequest, FileSelection};
use super::finding::Finding;
use super::render::tools;
use super::settings::GuardSettings;
use super::workspace::Workspace;
use crate::app::App;
use crate::host::authorization::Authority;
use crate::host::settings::expand_home;
use crate::review::actor::Actor;
use crate::review::digest_prefix::DigestPrefix;

/// Parameters that the calling program sets. A model never chooses any of them.
pub struct Caller {
    pub workspace: String,
    pub actor: String,
    pub authority: Authority,
    /// The digest of the change that was reviewed.
    pub digest: Option<DigestPrefix>,
    pub max_rows: Option<usize>,
}

/// A tool's arguments.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arguments {
    mode: Option<CheckMode>,
    auto_restore: Option<bool>,
    path: Option<String>,
    note: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CheckMode {
    Check,
    Status,
}

pub struct ToolCall<'a> {
    app: &'a App,
    workspace: Workspace<'a>,
    actor: Actor,
    max_rows: usize,
    caller: Caller,
    arguments: Arguments,
}

impl<'a> ToolCall<'a> {
    pub fn open(app: &'a App, caller: Caller, mut arguments: Arguments) -> Result<Self> {
        let workspace = Workspace::open(app, &expand_home(&caller.workspace)?)?;
        let actor = Actor::new(&caller.actor, "tool").with_note(arguments.note.take().unwrap_or_default());
        Ok(Self { app, workspace, actor, max_rows: caller.max_rows.unwrap_or(tools::MAX_ROWS), caller, arguments })
    }

    pub fn check_integrity(&self) -> Result<Value> {
        if self.arguments.mode == Some(CheckMode::Status) {
            let mut status = self.build_status(None)?;
            status["mode"] = json!("status");
            return Ok(status);
        }
        self.workspace.reject_empty_workspace()?;
        let is_first_baseline = self.workspace.ensure_baseline(&self.actor)?;
        let findings = self.workspace.check(self.arguments.auto_restore.unwrap_or(true), &self.actor)?;
        Ok(tools::build_check_result(&findings, is_first_baseline, self.max_rows))
    }

    pub fn get_integrity_status(&self) -> Result<Value> {
        self.build_status(self.arguments.path.as_deref())
    }

    pub fn verify_audit(&self) -> Result<Value> {
        Ok(tools::build_audit_result(&audit_workspaces(self.app, std::slice::from_ref(&self.workspace))?))
    }

    /// Returns `None` if agents may approve without a prompt.
    pub fn build_approval_prompt(&self) -> Result<Option<Value>> {
        if GuardSettings::load(self.app)?.self_approve {
            return Ok(None);
        }
        Ok(Some(tools::build_approval_prompt(&self.workspace.find_label(), &self.find_pending_change()?)))
    }

    pub fn approve_change(&self) -> Result<Value> {
        let authority = self.caller.authority;
        if authority == Authority::Agent && !GuardSettings::load(self.app)?.self_approve {
            return Ok(tools::build_pending_result(&self.find_pending_change()?));
        }
        let request = ApprovalRequest { selection: self.select_file()?, digest: self.caller.digest.clone(), authority };
        let approved_files = self.workspace.approve(&request, &self.actor)?.0;
        Ok(approved_files.first().map_or(Value::Null, |file| tools::build_approval_result(file, &self.actor.note)))
    }

    fn build_status(&self, path: Option<&str>) -> Result<Value> {
        self.workspace.reject_empty_workspace()?;
        let (baseline_time, files) = self.workspace.list_file_statuses(path, false)?;
        Ok(tools::build_status_result(baseline_time, files, self.max_rows))
    }

    fn select_file(&self) -> Result<FileSelection> {
        let path = self.arguments.path.clone().ok_or_else(|| Error::Invalid("parameter `path` is required".into()))?;
        Ok(FileSelection::Files(vec![path]))
    }

    fn find_pending_change(&self) -> Result<Finding> {
        let review = self.workspace.list_reviews(Some(&self.select_file()?), &self.actor)?.pop();
        let finding =
            review.ok_or_else(|| Error::Refused("the file at `path` has no change to approve".into()))?.finding;
        match (&finding.digest, &finding.error) {
            (None, Some(reason)) => Err(Error::Refused(format!("{} cannot be approved: {reason}", finding.path))),
            _ => Ok(finding),
        }
    }
}
