//! The `batchline` command.

mod args;
mod client;
mod engine;
mod exit;
mod servers;
mod signals;

use std::{process::ExitCode, time::Duration};

use batchline_api::Registry;
use batchline_model::Failure;
use clap::Parser;

use crate::{
    args::{Arguments, Command},
    exit::Exit,
};

/// Tasks have threads of their own, so these only move bytes.
const IO_THREADS: usize = 2;
/// More than any number of slots.
const TASK_THREADS_MAX: usize = 4096;

pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let ended = match runtime
        .worker_threads(IO_THREADS)
        .max_blocking_threads(TASK_THREADS_MAX)
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            let ended = runtime.block_on(dispatch(command, engine::registry(), json));
            runtime.shutdown_timeout(Duration::from_millis(100));
            ended
        }
        Err(error) => Err(Failure::fatal(format!("cannot start: {error}"))),
    };
    ExitCode::from(ended.unwrap_or_else(|failure| client::refuse(&failure, json)).code())
}

async fn dispatch(command: Command, registry: Registry, json: bool) -> Result<Exit, Failure> {
    match command {
        Command::Coordinator(arguments) => servers::coordinator(arguments).await,
        Command::Worker(arguments) => servers::worker(arguments, registry).await,
        Command::Client(command) => client::run(command, registry, json).await,
    }
}
