//! Reading the log: verifying, listing, proving and attributing changes to calls.

pub mod activity;
pub mod cause;
pub mod incremental_verify;
pub mod listing;
pub mod log_command;
pub mod proof;
pub mod render;
pub mod verify;
pub mod verify_command;
