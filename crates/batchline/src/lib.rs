//! The `batchline` command.

mod app;
mod args;
mod author;
mod client;
mod context;
mod engine;
mod error;
mod exit;
mod help;
mod own;
mod servers;
mod signals;
pub mod testing;
mod typed;

use batchline_api::Registry;
use batchline_model::Failure;
pub use sqlx;

pub use crate::{
    app::{App, NoOptions},
    context::Context,
    error::{Error, Mark, Result},
    own::{Effects, Outcome, PostgresBatchWriter, PostgresTasklet, PostgresWriter, Tasklet, Writer},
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
