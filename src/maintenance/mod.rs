//! Keys, archives, pruning, witnesses and the monitoring of the log.

pub mod command;
pub mod log_monitor;
pub mod operations;
pub mod periodic;
pub mod render;
pub mod witness;
