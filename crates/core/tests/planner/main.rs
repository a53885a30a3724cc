//! The rules of this crate, in examples, tables and seeded properties. The folders follow those of `src`.

mod detect;
mod example;
#[path = "../../../../tests/fuzz.rs"]
mod fuzz;
mod guard;
mod hook;
mod ledger;
mod model;
mod plan;
mod policy;
mod predict;
mod proof;
mod report;
mod schedule;

use lifeboat_core::util::time::Timestamp;
use proptest::test_runner::{Config, RngSeed};

/// Seconds on the tests' own clock, which begins at 08:00 UTC.
fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).expect("in range")
}

/// Makes a property test try the same cases at every run.
fn seeded() -> Config {
    Config { cases: 2000, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
