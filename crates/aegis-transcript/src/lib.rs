//! Replays transcripts against signed log entries, and evaluates claims from the result. This crate does no I/O.

pub mod claim;
mod evidence;
pub mod excerpt;
mod files;
pub mod follow;
pub mod records;
pub mod replay;
mod rows;
pub mod scope;
pub mod shell;
mod shortened;
pub mod signed;
pub mod stored;
#[cfg(test)]
mod testing;
pub mod trail;
pub mod transcript;
pub mod verdict;
