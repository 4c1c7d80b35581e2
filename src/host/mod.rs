//! OpenClaw's configuration and environment.

pub mod agents;
pub mod authorization;
pub mod config;
pub mod settings;
