//! One state directory, and the three interfaces through which features reach its log: query, record and decide.

mod inherit;
mod log_access;
mod state;

pub use state::{App, PathOverrides};
