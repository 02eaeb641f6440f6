//! What a job is, and every decision about one that needs no I/O.

mod cron;
mod failure;
pub mod flow;
mod job;
mod limit;
mod outputs;
pub mod params;
pub mod resume;
pub mod retry;
pub mod schedule;
pub mod schema;
mod scope;
mod status;
mod step;
mod tally;
mod tls;
mod yaml;

pub use batchline_values::{self as values, Type, Value, Values, Zone};
pub use cron::Cron;
pub use failure::{Failure, Kind, Result, file_name, quote, suggest};
pub use job::Job;
pub use limit::{Concurrency, Declared, Limit, Rate, Throttle, Uses};
pub use scope::{Known, Scope};
pub use status::{Status, StepStatus};
pub use step::{Component, IfFailed, OnShutdown, SkipLimit, Span, Step, Work};
pub use tally::{Fold, Progress, Receipt, Record, Replayed, Tally, Terms, Total};
pub use yaml::{Located, Node, TEXT_BYTES_MAX, find_word};
