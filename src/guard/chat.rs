//! The guard's subcommands of `/aegis`. The host has already checked that the sender is the owner.

use aegis_common::error::{Error, Result};
use aegis_common::text::to_code_span;

use super::alert_messages::describe_finding;
use super::audit::audit_workspaces;
use super::decide::{ApprovalRequest, FileSelection, RestoreRequest, RestoreTarget};
use super::finding::{Finding, FindingStatus};
use super::overview::ChangeReview;
use super::render::chat;
use super::workspace::Workspace;
use crate::app::App;
use crate::host::authorization::Authority;
use crate::review::actor::Actor;
use crate::review::digest_prefix::split_version;

/// The maximum number of diffs in one reply.
const MAX_REVIEWS: usize = 3;

#[derive(Clone, Copy)]
pub enum FileCommand {
    Diff,
    Approve,
    Restore,
}

pub fn run_verify_command(app: &App) -> Result<String> {
    Ok(chat::format_audit(&audit_workspaces(app, &Workspace::list_all(app))?))
}

/// Returns the reply. `args` is `[[AGENT:]FILE] [VERSION]`.
pub fn run_file_command(app: &App, command: FileCommand, args: &str, actor: &Actor) -> Result<String> {
    let workspaces = Workspace::list_all(app);
    let (file, version) = split_version(args.trim_matches('`'), |token| token.parse().ok());
    let qualified_file = file.split_once(':').and_then(|(label, file)| {
        Some((workspaces.iter().find(|workspace| workspace.find_label().eq_ignore_ascii_case(label))?, file))
    });
    let (candidates, file) =
        qualified_file.map_or((&workspaces[..], file), |(workspace, file)| (std::slice::from_ref(workspace), file));
    let selection = (!file.is_empty()).then(|| FileSelection::Files(vec![file.into()]));
    let changes = list_pending_changes(candidates, selection.as_ref(), actor)?;
    let workspace = match (candidates, &changes[..]) {
        ([workspace], _) => Some(workspace),
        (_, [(workspace, _)]) => Some(*workspace),
        _ => None,
    };
    match (command, workspace.zip(selection), version) {
        (FileCommand::Approve, Some((workspace, selection)), Some(RestoreTarget::Digest(digest))) => {
            workspace
                .approve(&ApprovalRequest { selection, digest: Some(digest), authority: Authority::Chat }, actor)?;
            Ok(format!("Approved {} of {}.", to_code_span(file), to_code_span(&workspace.find_label())))
        }
        (FileCommand::Restore, Some((workspace, selection)), version) => {
            let findings = workspace.restore(
                &RestoreRequest {
                    selection,
                    target: version.or(Some(RestoreTarget::Approved)),
                    authority: Authority::Chat,
                },
                actor,
            )?;
            match findings.into_iter().next_back() {
                Some(finding) if finding.status == FindingStatus::Restored => {
                    Ok(format!("Restored {} to an approved version. What it replaced is kept.", to_code_span(file)))
                }
                Some(Finding { error: Some(error), .. }) => Err(Error::Refused(error)),
                Some(finding) if finding.status != FindingStatus::Ok => Ok(format!(
                    "That version is on disk, and is not approved.\n{}",
                    describe_finding(&workspace.find_label(), &finding)
                )),
                _ => Ok("Nothing to restore.".into()),
            }
        }
        // A command without a digest to approve, or without a unique file, gets the diffs and the exact commands.
        _ => Ok(format_reviews(&changes)),
    }
}

/// Skips each workspace that fails, such as one that does not guard `selection`. Fails if all of them do.
fn list_pending_changes<'a>(
    workspaces: &'a [Workspace<'a>],
    selection: Option<&FileSelection>,
    actor: &Actor,
) -> Result<Vec<(&'a Workspace<'a>, ChangeReview)>> {
    let (mut changes, mut errors) = (Vec::new(), Vec::new());
    for workspace in workspaces {
        match workspace.list_reviews(selection, actor) {
            Ok(reviews) => changes.extend(reviews.into_iter().map(|review| (workspace, review))),
            Err(error) => errors.push(error),
        }
    }
    changes.sort_by_key(|(_, review)| (review.finding.status == FindingStatus::Restored, !review.finding.is_held()));
    errors.pop().filter(|_| errors.len() + 1 == workspaces.len()).map_or(Ok(changes), Err)
}

fn format_reviews(changes: &[(&Workspace, ChangeReview)]) -> String {
    let format_review = |(workspace, review): &(&Workspace, ChangeReview)| {
        chat::format_review(&workspace.find_label(), review, &workspace.format_command())
    };
    let mut parts: Vec<_> = changes.iter().take(MAX_REVIEWS).map(format_review).collect();
    parts.extend(
        (changes.len() > MAX_REVIEWS)
            .then(|| format!("And {} more; name a file to see it.", changes.len() - MAX_REVIEWS)),
    );
    parts.extend(changes.is_empty().then(|| "Nothing is pending.".into()));
    parts.join("\n\n")
}
