//! The command line, with users' own components on offer.

use std::{process::ExitCode, sync::Arc, time::Duration};

use batchline_api::{Failure, Located, Node, Offer, Registry, Setup};
use clap::Parser;
use serde::de::DeserializeOwned;

use crate::{Result, args::Arguments, client, dispatch, engine, error::guarded};

/// Tasks have threads of their own, so these only move bytes.
const IO_THREADS: usize = 2;
/// More than any number of slots.
const TASK_THREADS_MAX: usize = 4096;

/// The whole `batchline` command line, with the built-in components and those that you add.
///
/// A job names one of yours as `custom: NAME`, or as `custom: { name: NAME, with: OPTIONS }`.
/// Each method that adds one panics if another of the same role has the name.
#[derive(Clone)]
#[must_use = "call `main` to run it"]
pub struct App {
    pub(crate) registry: Registry,
}

impl Default for App {
    fn default() -> App {
        App::new()
    }
}

impl App {
    /// With only the built-in components.
    pub fn new() -> App {
        App { registry: engine::registry() }
    }

    /// Does what the program's arguments ask, and gives the exit code.
    ///
    /// It starts a Tokio runtime of its own, so call it from a plain `fn main`.
    pub fn main(self) -> ExitCode {
        let Arguments { command, json } = Arguments::parse();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let ended = match runtime
            .worker_threads(IO_THREADS)
            .max_blocking_threads(TASK_THREADS_MAX)
            .enable_all()
            .build()
        {
            Ok(runtime) => {
                let ended = runtime.block_on(dispatch(command, self.registry, json));
                runtime.shutdown_timeout(Duration::from_millis(100));
                ended
            }
            Err(error) => Err(Failure::fatal(format!("cannot start: {error}"))),
        };
        ExitCode::from(ended.unwrap_or_else(|failure| client::refuse(&failure, json)).code())
    }
}

/// The options of a component that takes none.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

/// Offers a user's component, which `make` builds from the job's `with`. An error from it refuses the job.
pub(crate) fn offer<W: DeserializeOwned, T: ?Sized>(
    offer: &mut Offer<T>,
    name: &str,
    make: impl Fn(W) -> Result<Box<T>> + Send + Sync + 'static,
) {
    let label = name.to_owned();
    let none = move |wanted: Option<&Located<String>>, _: &Setup<'_>| match wanted {
        Some(wanted) => Err(Failure::invalid(format!("`{label}` takes no `use`"))
            .on_line(wanted.line)
            .advise("remove it")),
        None => Ok(()),
    };
    offer_using(offer, name, none, move |options, ()| make(options));
}

/// As [`offer`], for a component that works on the resource which `pick` finds for the job's `use`.
pub(crate) fn offer_using<W: DeserializeOwned, R, T: ?Sized>(
    offer: &mut Offer<T>,
    name: &str,
    pick: impl Fn(Option<&Located<String>>, &Setup<'_>) -> Result<R, Failure> + Send + Sync + 'static,
    make: impl Fn(W, R) -> Result<Box<T>> + Send + Sync + 'static,
) {
    let label = name.to_owned();
    let build = move |with: &Node, wanted: Option<&Located<String>>, setup: &Setup<'_>| {
        let (options, resource) = (read_options(with)?, pick(wanted, setup)?);
        guarded(|| make(options, resource)).map_err(|error| Failure::invalid(format!("`{label}`: {error}")))
    };
    assert!(offer.insert_custom(name, Arc::new(build)), "two components of one role are named `{name}`");
}

/// No `with` is the same as an empty one, so that a struct whose fields all have defaults needs none.
fn read_options<W: DeserializeOwned>(with: &Node) -> Result<W, Failure> {
    match with.read() {
        Err(_) if with.is_null() => Node::parse("{}")?.read().map_err(|failure| {
            Failure { line: Some(with.line), ..failure }
                .advise("give it as `custom: { name: NAME, with: ... }`")
        }),
        read => read,
    }
}
