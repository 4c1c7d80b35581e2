//! Replay, claim checks and audit trails.

pub mod command;
mod error;
pub mod question;
mod records;
pub mod render;
pub mod replay;
mod row;
mod window;
