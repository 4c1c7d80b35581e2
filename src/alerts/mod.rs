//! Messages for the owner.

pub mod outbox;
