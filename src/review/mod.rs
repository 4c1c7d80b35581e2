//! What the guard and the skill audit share: anchored state, actors, and the naming of a version.

pub mod actor;
pub mod digest_prefix;
pub mod store;
#[cfg(test)]
mod tests;
