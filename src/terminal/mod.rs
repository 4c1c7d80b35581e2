//! Output, colours and exit codes for all commands.

pub mod console;
pub mod exit;
pub mod palette;
