//! Users' own writers and tasklets.

mod lending;
mod outcome;
mod postgres_writer;
mod tasklet;
mod writer;

use batchline_api::{Sink, Terms};
use serde::de::DeserializeOwned;

pub use self::{
    outcome::Outcome,
    postgres_writer::{PostgresBatchWriter, PostgresWriter},
    tasklet::{PostgresTasklet, Tasklet},
    writer::Writer,
};
use crate::{App, Result, app::offer};

/// Code that makes a statement or a call for each row is slow.
const CHUNK_ROWS: u32 = 5_000;

/// What a writer or tasklet tells the engine of its work. The default is safe for any code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Effects {
    ordered: bool,
    appends: bool,
    chunk_rows: u32,
}

impl Default for Effects {
    fn default() -> Effects {
        Effects { ordered: true, appends: true, chunk_rows: CHUNK_ROWS }
    }
}

impl Effects {
    /// The outcome is the same in any order of rows, so chunks may be written side by side. Otherwise they are
    /// written one at a time, in input order.
    pub fn in_any_order(self) -> Effects {
        Effects { ordered: false, ..self }
    }

    /// Doing the step afresh adds nothing a second time, so `restart --from` may do that without `--force`.
    pub fn repeatable(self) -> Effects {
        Effects { appends: false, ..self }
    }

    /// The rows in a chunk when the job gives no `chunk`. Otherwise 5,000.
    pub fn chunk_rows(self, rows: u32) -> Effects {
        Effects { chunk_rows: rows.max(1), ..self }
    }

    fn writer_terms(self, name: &str) -> Terms {
        let Effects { ordered, appends, chunk_rows } = self;
        Terms { ordered, appends, chunk_rows, ..Terms::once(format!("custom writer `{name}`")) }
    }

    fn tasklet_terms(self, name: &str) -> Terms {
        Terms { appends: self.appends, ..Terms::once(format!("custom tasklet `{name}`")) }
    }
}

impl App {
    /// Adds a writer on the engine's own trait, which keeps its own receipts and states its own terms.
    pub fn raw_writer<W: DeserializeOwned, S: Sink + 'static>(
        mut self,
        name: &str,
        make: impl Fn(W) -> Result<S> + Send + Sync + 'static,
    ) -> App {
        offer(&mut self.registry.writers, name, move |with| Ok(Box::new(make(with)?) as _));
        self
    }

    /// Adds a tasklet on the engine's own trait, which keeps its own receipts and states its own terms.
    pub fn raw_tasklet<W: DeserializeOwned, T: batchline_api::Tasklet + 'static>(
        mut self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        offer(&mut self.registry.tasklets, name, move |with| Ok(Box::new(make(with)?) as _));
        self
    }
}
