//! The guard of instruction files.

pub mod alert_messages;
pub mod audit;
pub mod chat;
pub mod check;
pub mod command;
pub mod decide;
pub mod file_reader;
pub mod finding;
pub mod hold;
pub mod import;
pub mod import_policy;
pub mod init;
pub mod manifest;
pub mod manifest_format;
pub mod obstacles;
pub mod overview;
pub mod pin;
pub mod policy;
pub mod render;
pub mod restore;
pub mod scan;
pub mod settings;
pub mod store;
pub mod swap;
#[cfg(all(test, unix))]
mod tests;
pub mod tools;
pub mod transaction;
pub mod watch_loop;
pub mod watcher;
pub mod workspace;
