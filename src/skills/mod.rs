//! The skill audit.

pub mod alert_messages;
pub mod bundled_skills;
pub mod command;
pub mod decide;
pub mod discover;
pub mod fingerprint;
pub mod gate;
pub mod hooks;
pub mod inspect;
pub mod ledger;
pub mod ledger_store;
pub mod overview;
pub mod read;
pub mod records;
pub mod render;
pub mod review;
pub mod root_config;
pub mod roots;
pub mod scan;
pub mod settings;
pub mod show;
pub mod snapshots;
pub mod watch;
pub mod withhold;
