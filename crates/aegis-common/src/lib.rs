//! Utilities for every other crate. None of them depends on the log format.
//!
//! Reading order: `error`, `digest`, then `fs` (atomic writes and file locks), on which the log's durability depends.
//! `http` is the only network client. `text`, `time` and `problem` parse user input and format output.

pub mod digest;
pub mod error;
pub mod fs;
#[cfg(feature = "http")]
pub mod http;
pub mod problem;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
pub mod time;
