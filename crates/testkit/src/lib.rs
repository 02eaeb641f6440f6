//! Private servers and child processes for tests. None outlives the test process, however that ends.

mod api;
mod mongo;
mod pooler;
mod port;
mod postgres;
mod process;
mod rabbit;
mod tap;
mod wait;
mod watchdog;

pub use api::{MockApi, Reply, Request};
pub use mongo::Mongo;
pub use pooler::Pooler;
pub use port::free_port;
pub use postgres::Postgres;
pub use process::Process;
pub use rabbit::Rabbit;
pub use rustix::process::Signal;
pub use tap::{Caught, Tap, Verdict};
pub use wait::{DEADLINE, eventually};
