//! The `batchline` command line, with components of your own.
//!
//! ```no_run
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Payment { cents: i64, currency: String }
//!
//! fn tidy(payment: Payment) -> batchline::Result<Option<Payment>> {
//!     if payment.cents < 0 {
//!         return Err(batchline::Error::row("the amount is negative"));
//!     }
//!     Ok(Some(Payment { currency: payment.currency.to_uppercase(), ..payment }))
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     batchline::App::new().processor("tidy", tidy).main()
//! }
//! ```
//!
//! That program has every command, and its jobs can say `process: [{ custom: tidy }]`. [`App`] lists what can be
//! added, [`Error`] how it fails, and [`testing`] runs a job in a test. Your `tracing` events go to the log.

mod app;
mod args;
mod author;
mod client;
mod context;
mod engine;
mod error;
mod exit;
mod help;
mod logged;
mod own;
mod probes;
mod servers;
mod signals;
pub mod testing;
mod traces;
mod trust;
mod typed;

use batchline_api::Registry;
use batchline_model::Failure;
pub use sqlx;

/// The Arrow crates, at the versions that the engine uses.
pub mod arrow {
    pub use arrow_array as array;
    pub use arrow_buffer as buffer;
    pub use arrow_schema as schema;
    pub use arrow_select as select;
}

/// The traits and types of the Arrow batch form.
pub use batchline_api as api;

pub use crate::{
    app::{App, NoOptions},
    context::Context,
    error::{Error, Mark, Result},
    own::{Effects, Outcome, PostgresBatchWriter, PostgresTasklet, PostgresWriter, Tasklet, Writer},
    typed::{AsyncReader, Processed, Reader},
};
use crate::{args::Command, exit::Exit};

async fn dispatch(command: Command, registry: Registry, json: bool) -> Result<Exit, Failure> {
    match command {
        Command::Coordinator(arguments) => servers::coordinator(arguments).await,
        Command::Worker(arguments) => servers::worker(arguments, registry).await,
        Command::Check(arguments) => author::check::run(arguments, registry, json).await,
        Command::Preview(arguments) => author::preview::run(arguments, registry, json).await,
        Command::Init(arguments) => author::init::run(*arguments, registry, json).await,
        Command::Schema(arguments) => author::schema::run(&arguments, &registry),
        Command::Completions(arguments) => help::completions(&arguments),
        Command::Client(command) => client::run(command, registry, json).await,
    }
}
