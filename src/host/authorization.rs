//! Distinguishes the owner's shell from an agent's. This stops a cooperative agent, not an evasive one: an unconfined
//! shell can unset `OPENCLAW_SHELL`, and can also read the keys.

use aegis_common::error::{Error, Result};
use serde::Deserialize;

/// The host sets `OPENCLAW_SHELL` in every shell that it starts. `tui-local` is a person typing `!command`.
pub fn is_agent_shell() -> bool {
    std::env::var_os("OPENCLAW_SHELL").is_some_and(|shell| !shell.is_empty() && shell != "tui-local")
}

/// Evidence that the owner made a decision, or allowed agents to make it. `App::decide` requires one.
#[derive(Clone, Copy, PartialEq)]
pub struct Authorization(Authority);

impl Authorization {
    pub fn is_self_approval(self) -> bool {
        self.0 == Authority::Agent
    }

    /// The value of an entry's `via` field.
    pub fn name(self) -> &'static str {
        match self.0 {
            Authority::Shell => "shell",
            Authority::Chat => "chat",
            Authority::Prompt => "prompt",
            Authority::Agent => "agent",
        }
    }
}

/// The source of an approval.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Authority {
    /// A command or a program, unless it runs in an agent's shell.
    Shell,
    /// The owner's chat command.
    Chat,
    /// A person answered the host's or an MCP client's prompt.
    Prompt,
    /// The agent itself, if `guard.selfApprove` allows it.
    Agent,
}

impl Authority {
    /// Fails if `action`, such as "approve a change", comes from an agent and `allows_self_approval` is false.
    pub fn authorize_action(self, action: &str, allows_self_approval: bool) -> Result<Authorization> {
        let is_agent = self == Self::Agent || (self != Self::Chat && is_agent_shell());
        match self {
            _ if !is_agent => Ok(Authorization(self)),
            _ if allows_self_approval => Ok(Authorization(Self::Agent)),
            Self::Agent => Err(Error::Refused(format!("only a person may {action}"))),
            _ => Err(Error::Refused(format!(
                "only a person may {action}, and this is an agent's shell; ask the owner to run the command in their \
                 own terminal"
            ))),
        }
    }
}

/// Authorizes `action` for a command, unless that runs in an agent's shell.
pub fn require_owner(action: &str) -> Result<Authorization> {
    Authority::Shell.authorize_action(action, false)
}
