use std::{collections::BTreeMap, sync::Arc};

use batchline_model::{Component, Known};
use indexmap::IndexMap;

use crate::{
    Cx, Failure, Located, Node, Processor, Resources, Result, Rows, Sifted, Sink, Source, Tasklet, Total,
    suggest,
};

/// Makes a component from its options, with no I/O. It refuses whatever it can tell is wrong.
pub type Build<T> = fn(&Node, &Setup<'_>) -> Result<Box<T>>;

pub struct Setup<'a> {
    pub resources: &'a Resources,
    /// `None` once the job has been checked.
    pub known: Option<&'a Known>,
}

impl Setup<'_> {
    /// Refuses a `:name` or `{name}` that this step will not have.
    pub fn check_value(&self, name: &str) -> Result<()> {
        self.known.map_or(Ok(()), |known| known.check(name))
    }
}

/// The expressions that belong to a step rather than to one of its components.
pub trait Language: Send + Sync {
    fn check_condition(&self, condition: &Located<String>, setup: &Setup<'_>) -> Result<()>;

    fn totals(
        &self,
        totals: &IndexMap<String, Located<String>>,
        setup: &Setup<'_>,
    ) -> Result<Box<dyn Totals>>;
}

/// Works in two parts, since a row can be at fault in a total, and can also be refused after that.
pub trait Totals: Send + Sync {
    /// For each row, what it adds to the totals.
    fn arguments(&self, cx: &Cx, rows: &Rows) -> Result<Sifted>;

    /// Over the arguments of the rows that were written.
    fn fold(&self, cx: &Cx, arguments: &Rows) -> Result<IndexMap<String, Total>>;
}

/// The components that a worker offers, by the name that a job gives them.
#[derive(Clone)]
pub struct Registry {
    pub readers: BTreeMap<&'static str, Build<dyn Source>>,
    pub processors: BTreeMap<&'static str, Build<dyn Processor>>,
    pub writers: BTreeMap<&'static str, Build<dyn Sink>>,
    pub tasklets: BTreeMap<&'static str, Build<dyn Tasklet>>,
    pub language: Arc<dyn Language>,
}

impl Registry {
    pub fn new(language: Arc<dyn Language>) -> Registry {
        let (readers, processors, writers, tasklets) = Default::default();
        Registry { readers, processors, writers, tasklets, language }
    }

    pub fn reader(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
        build("reader", &self.readers, component, setup)
    }

    pub fn processor(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
        build("processor", &self.processors, component, setup)
    }

    pub fn writer(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
        build("writer", &self.writers, component, setup)
    }

    pub fn tasklet(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
        build("tasklet", &self.tasklets, component, setup)
    }
}

fn build<T: ?Sized>(
    role: &str,
    offered: &BTreeMap<&'static str, Build<T>>,
    Component { kind, line, options }: &Component,
    setup: &Setup<'_>,
) -> Result<Box<T>> {
    let unknown =
        || Failure::invalid(format!("there is no {role} `{kind}`")).advise(suggest(kind, offered.keys()));
    let built = offered.get(kind.as_str()).ok_or_else(unknown).and_then(|build| build(options, setup));
    built.map_err(|failure| failure.on_line(*line))
}
