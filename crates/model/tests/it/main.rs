//! The model's decisions, with no I/O.

mod flow;
mod outputs;
mod params;
mod resume;
mod retry;
mod schedule;
mod tally;
mod yaml;

use batchline_model::Job;
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn job(keys: &str) -> Job {
    Job::parse(&format!("job: j\n{keys}")).unwrap_or_else(|failure| panic!("{failure}"))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: batchline_model::Result<T>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "no {part:?} in {message:?}");
}
