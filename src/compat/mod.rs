//! The stored formats of the replaced tools.

pub mod guard_state;
pub mod skill_auditor;
