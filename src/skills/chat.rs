//! `/aegis skills`. The host has already checked that the sender is the owner.

use aegis_common::error::{Error, Result};
use aegis_common::text::to_code_span;

use super::alert_messages::{self, CommandSyntax};
use super::ledger::parse_digest;
use super::ledger_store;
use super::render::chat;
use super::root_config::RootHints;
use super::show::diff_snapshots;
use crate::app::App;
use crate::host::authorization::Authority;
use crate::review::actor::Actor;
use crate::review::digest_prefix::split_version;

pub fn run_chat_command(app: &App, args: &str, owner: &Actor) -> Result<String> {
    let args = args.trim_matches('`');
    let (subcommand, operands) =
        args.split_once(' ').map_or((args, ""), |(subcommand, operands)| (subcommand, operands.trim()));
    let (skill, digest) = split_version(operands, |word| parse_digest(word).map(|prefix| prefix.to_string()));
    ledger_store::with_transaction(app, owner, |transaction| {
        transaction.scan(&RootHints::default(), None)?;
        match (subcommand.to_lowercase().as_str(), digest) {
            ("" | "list" | "status", _) => Ok(chat::format_status(&transaction.ledger)),
            ("approve", Some(digest)) => {
                let authorization = Authority::Chat.authorize_action("approve a skill", false)?;
                let approved_skills =
                    transaction.approve_skills(&[skill.into()], Some(&digest), None, authorization)?;
                Ok(approved_skills
                    .iter()
                    .map(|skill| format!("Approved {}, rated {}.", to_code_span(&skill.key), skill.level))
                    .collect())
            }
            ("revoke", _) => Ok(format!("Revoked the approval of {}.", to_code_span(&transaction.revoke(operands)?))),
            // An approval without a digest gets the summary and the exact command.
            (subcommand @ ("show" | "diff" | "approve"), _) => {
                let skill = Some(operands).filter(|skill| !skill.is_empty());
                let mut lines =
                    vec![chat::format_snapshot_diff(&diff_snapshots(app, skill, None, subcommand == "diff")?)];
                let key = skill.and_then(|skill| transaction.ledger.resolve_key(skill).ok());
                lines.extend(
                    key.iter().flat_map(|key| {
                        alert_messages::format_skill_lines(&transaction.ledger, key, CommandSyntax::Chat)
                    }),
                );
                Ok(lines.join("\n"))
            }
            _ => Err(Error::Invalid(format!(
                "unknown subcommand {subcommand:?}; use show, diff, approve or revoke, and a skill's name"
            ))),
        }
    })
}
