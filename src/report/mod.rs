//! The status of the whole product, as text and as a page.

pub mod assemble;
pub mod chat;
pub mod command;
pub mod page;
pub mod render;
pub mod status;
