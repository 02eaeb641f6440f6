//! The `batchline` command.

mod app;
mod args;
mod client;
mod context;
mod engine;
mod error;
mod exit;
mod servers;
mod signals;
mod typed;

use batchline_api::Registry;
use batchline_model::Failure;

pub use crate::{
    app::{App, NoOptions},
    context::Context,
    error::{Error, Mark, Result},
};
use crate::{args::Command, exit::Exit};

async fn dispatch(command: Command, registry: Registry, json: bool) -> Result<Exit, Failure> {
    match command {
        Command::Coordinator(arguments) => servers::coordinator(arguments).await,
        Command::Worker(arguments) => servers::worker(arguments, registry).await,
        Command::Client(command) => client::run(command, registry, json).await,
    }
}
