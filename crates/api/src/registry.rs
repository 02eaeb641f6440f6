use std::{collections::BTreeMap, sync::Arc};

use batchline_model::{Component, Known};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{
    Cx, Failure, Located, Node, Processor, Resources, Result, Rows, Sifted, Sink, Source, Tasklet, Total,
    suggest,
};

/// Makes a component from its options, with no I/O. It refuses whatever it can tell is wrong.
pub type Build<T> = fn(&Node, &Setup<'_>) -> Result<Box<T>>;

/// Makes a user's own component from what the job gives as `with`, which is null if it gives nothing, and `use`.
pub type BuildCustom<T> =
    Arc<dyn Fn(&Node, Option<&Located<String>>, &Setup<'_>) -> Result<Box<T>> + Send + Sync>;

/// Gives the JSON Schema of a component's options.
type Describe = fn(&mut SchemaGenerator) -> Schema;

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
    pub readers: Offer<dyn Source>,
    pub processors: Offer<dyn Processor>,
    pub writers: Offer<dyn Sink>,
    pub tasklets: Offer<dyn Tasklet>,
    pub language: Arc<dyn Language>,
}

impl Registry {
    pub fn new(language: Arc<dyn Language>) -> Registry {
        Registry {
            readers: Offer::new("reader"),
            processors: Offer::new("processor"),
            writers: Offer::new("writer"),
            tasklets: Offer::new("tasklet"),
            language,
        }
    }

    pub fn reader(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
        self.readers.build(component, setup)
    }

    pub fn processor(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
        self.processors.build(component, setup)
    }

    pub fn writer(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
        self.writers.build(component, setup)
    }

    pub fn tasklet(&self, component: &Component, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
        self.tasklets.build(component, setup)
    }
}

/// The components of one role: the built-in kinds, and users' own, which a job names under `custom`.
pub struct Offer<T: ?Sized> {
    role: &'static str,
    kinds: BTreeMap<&'static str, (Build<T>, Describe)>,
    custom: BTreeMap<String, BuildCustom<T>>,
}

impl<T: ?Sized> Clone for Offer<T> {
    fn clone(&self) -> Self {
        Offer { role: self.role, kinds: self.kinds.clone(), custom: self.custom.clone() }
    }
}

const CUSTOM: &str = "custom";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Custom {
    /// The name under which the program registers it.
    name: Located<String>,
    /// Its own settings.
    with: Option<Node>,
    /// The database of a Postgres writer or tasklet. Needed only where several are declared.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
}

impl<T: ?Sized> Offer<T> {
    fn new(role: &'static str) -> Self {
        Offer { role, kinds: BTreeMap::new(), custom: BTreeMap::new() }
    }

    /// `Options` is what `build` reads, and tells editors the keys.
    pub fn insert<Options: JsonSchema>(&mut self, kind: &'static str, build: Build<T>) {
        self.kinds.insert(kind, (build, Options::json_schema));
    }

    /// Each kind, with the JSON Schema of its options.
    pub fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(&'static str, Schema)> {
        let name = match Vec::from_iter(self.custom_names()) {
            // The workers of another pool may be another program.
            names if names.is_empty() => json_schema!({ "type": "string" }),
            names => json_schema!({ "enum": names }),
        };
        let mut in_full = Custom::json_schema(generator);
        if let Some(slot) = in_full.pointer_mut("/properties/name").and_then(|it| it.as_object_mut()) {
            slot.extend(name.as_object().cloned().unwrap_or_default());
        }
        let built_in = self.kinds.iter().map(|(kind, (_, describe))| (*kind, describe(generator)));
        built_in.chain([(CUSTOM, json_schema!({ "anyOf": [name, in_full] }))]).collect()
    }

    /// Gives `false` if the name was taken.
    pub fn insert_custom(&mut self, name: &str, build: BuildCustom<T>) -> bool {
        self.custom.insert(name.to_owned(), build).is_none()
    }

    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        self.kinds.keys().copied().chain([CUSTOM])
    }

    pub fn custom_names(&self) -> impl Iterator<Item = &str> {
        self.custom.keys().map(String::as_str)
    }

    fn build(&self, Component { kind, line, options }: &Component, setup: &Setup<'_>) -> Result<Box<T>> {
        let built = match self.kinds.get(kind.as_str()) {
            Some((build, _)) => build(options, setup),
            None if kind == CUSTOM => self.build_custom(options, setup),
            None => Err(Failure::invalid(format!("there is no {} `{kind}`", self.role))
                .advise(suggest(kind, self.kinds()))),
        };
        built.map_err(|failure| failure.on_line(*line))
    }

    fn build_custom(&self, options: &Node, setup: &Setup<'_>) -> Result<Box<T>> {
        let Custom { name, with, resource } = match options.text() {
            Some(_) => Custom { name: options.read()?, with: None, resource: None },
            None => options.read()?,
        };
        let Some(build) = self.custom.get(name.as_str()) else {
            let elsewhere = "run the job with the program that registers it, or give the step the `pool` of \
                             the workers that do";
            let advice = match self.custom.is_empty() {
                true => elsewhere.to_owned(),
                false => format!("{} (or {elsewhere})", suggest(&name, self.custom_names())),
            };
            let message = format!("this program has no custom {} `{}`", self.role, name.value);
            return Err(Failure::invalid(message).on_line(name.line).advise(advice).lacking(&name));
        };
        build(&with.unwrap_or_else(|| Node::null(name.line)), resource.as_ref(), setup)
    }
}
