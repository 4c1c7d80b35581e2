//! The actor of a command.

use serde::Serialize;

/// The identity that the caller reports. It is signed as given and is not authenticated.
#[derive(Clone, Serialize)]
pub struct Actor {
    #[serde(rename = "who")]
    pub name: String,
    /// Where the command came from, for the skill audit's records.
    pub channel: String,
    /// The reason, for the guard's entries.
    #[serde(skip)]
    pub note: String,
}

impl Actor {
    /// The name for an agent's tools and shell.
    pub const AGENT: &'static str = "agent";

    pub fn new(name: &str, channel: &str) -> Self {
        Self { name: name.into(), channel: channel.into(), note: String::new() }
    }

    pub fn with_note(self, note: String) -> Self {
        Self { note, ..self }
    }

    pub fn gateway() -> Self {
        Self::new("gateway", "watch")
    }
}
