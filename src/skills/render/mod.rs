//! Reports about skills.

pub mod audit;
pub mod chat;
pub mod findings;
pub mod review;
pub mod sarif;
