//! The addon of openclaw-aegis-signer. `ARCHITECTURE.md` describes its directories.

pub mod alerts;
pub mod app;
pub mod claims;
pub mod cli;
pub mod compat;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod guard;
pub mod history;
pub mod host;
pub mod maintenance;
mod node;
pub mod report;
pub mod review;
pub mod skills;
pub mod terminal;
pub mod watch;
