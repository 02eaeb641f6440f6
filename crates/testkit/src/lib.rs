//! Private servers and child processes for tests. None outlives the test process, however that ends.

mod api;
mod authority;
mod mongo;
mod pooler;
mod port;
mod postgres;
mod process;
mod rabbit;
mod s3;
mod tap;
mod wait;

pub use api::{MockApi, Reply, Request};
pub use authority::Authority;
use batchline_localpg::watchdog;
pub use mongo::Mongo;
pub use pooler::Pooler;
pub use port::free_port;
pub use postgres::Postgres;
pub use process::Process;
pub use rabbit::Rabbit;
pub use rustix::process::Signal;
pub use s3::{Prefix, S3};
pub use tap::{Caught, Tap, Verdict};
pub use wait::{DEADLINE, eventually};

/// Whether `scripts/with.sh` went on without a program. If so, it says which test is passed over.
pub fn is_missing(program: &str) -> bool {
    use std::io::Write;

    let missing = std::env::var_os(format!("NO_{}", program.to_uppercase().replace('-', "_"))).is_some();
    if missing {
        // Not `eprintln!`, which the test harness would swallow.
        let test = std::thread::current();
        let _ = writeln!(
            std::io::stderr(),
            "NOT RUN, for want of {program}: {}",
            test.name().unwrap_or("a test")
        );
    }
    missing
}
