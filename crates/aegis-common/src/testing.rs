//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

/// A proptest configuration that generates the same `case_count` cases on every run.
pub fn create_seeded_config(case_count: u32) -> Config {
    Config { cases: case_count, rng_seed: RngSeed::Fixed(6962), failure_persistence: None, ..Config::default() }
}
