//! The agent's tool, `aegis_review_skill`.

use aegis_common::error::Result;
use aegis_detect::Level;
use serde::Deserialize;

use super::ledger_store;
use super::overview::SkillsOverview;
use super::render::{chat, review};
use super::root_config::RootHints;
use super::show::diff_snapshots;
use crate::app::App;
use crate::review::actor::Actor;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum ToolRequest {
    List,
    Changes { skill: Option<String>, range: Option<String> },
    Evidence { skill: String, file: Option<String>, page: Option<usize> },
    Verdict { skill: String, digest: String, level: Level, reason: String },
}

pub fn run_tool(app: &App, request: ToolRequest, agent: &Actor) -> Result<String> {
    // Models fill the arguments that they do not need with empty strings.
    let filter_nonempty_text = |text: Option<String>| text.filter(|text| !text.is_empty());
    ledger_store::with_transaction(app, agent, |transaction| {
        let scan = transaction.scan(&RootHints::default(), None)?;
        Ok(match request {
            ToolRequest::List => review::format_pending_reviews(&SkillsOverview::from_ledger(&transaction.ledger)),
            ToolRequest::Changes { skill, range } => {
                review::wrap_untrusted_text(&chat::format_snapshot_diff(&diff_snapshots(
                    app,
                    filter_nonempty_text(skill).as_deref(),
                    filter_nonempty_text(range).as_deref(),
                    false,
                )?))
            }
            ToolRequest::Evidence { skill, file, page } => review::format_evidence_page(
                &transaction.read_evidence(&scan, &skill)?,
                filter_nonempty_text(file).as_deref(),
                page.unwrap_or(1),
            )?,
            ToolRequest::Verdict { skill, digest, level, reason } => {
                let rating =
                    transaction.record_review(&transaction.read_evidence(&scan, &skill)?, &digest, level, &reason)?;
                format!(
                    "Recorded. The skill is rated {rating} ({}). A verdict never lowers a rating.",
                    rating.to_decision()
                )
            }
        })
    })
}
