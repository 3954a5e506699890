//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::engine::{Moment, Now, secs};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The clock that the samples are written for, a day after the boot.
pub fn sample_clock() -> Now {
    Now { moment: Moment::BOOT + secs(86_400), wall: "2030-03-05T10:00:00Z".parse().unwrap() }
}

pub fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
