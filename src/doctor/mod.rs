//! `aegis doctor`: settings that weaken protection.

pub mod agents;
pub mod diagnosis;
pub mod plugin;
pub mod render;
