//! The databases and folders that the operator has named in `batchline.yaml`.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use batchline_model::{Component, Declared, Limit};
use futures::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::{Failure, Located, Node, Result, async_trait, suggest};

/// One kind of resource. Each named one is built once, so it can hold a pool of connections.
pub trait Resource: Any + Send + Sync + Sized {
    /// Its key in `batchline.yaml`.
    const KIND: &str;
    /// Its components ask [`crate::Host::permit`] for each call. Otherwise a task is one connection and one request.
    const COUNTS_CALLS: bool = false;

    /// What [`Resource::build`] reads, which tells editors the keys.
    type Options: JsonSchema;

    /// Does no I/O. `folder` holds the file that the options come from.
    fn build(name: &str, options: &Node, folder: &Path) -> Result<Self>;

    /// Makes one item of `slow_down_when`, with no I/O.
    fn probe(&self, probe: &Component) -> Result<Box<dyn Probe>> {
        Err(Failure::invalid(format!("a {} resource has no probe `{}`", Self::KIND, probe.kind)))
    }

    /// Closes the connections that no task is using. Follows each task while `concurrency` is limited.
    fn rest(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// Asked about once a second, by one worker, while a step uses the resource.
#[async_trait]
pub trait Probe: Send + Sync {
    /// Why work should hold back now, if it should: `replica r1 is 12s behind`.
    async fn objection(&self) -> Result<Option<String>>;
}

/// A resource of any kind.
trait Erased: Any + Send + Sync {
    fn rest(&self) -> BoxFuture<'_, ()>;
}

impl<R: Resource> Erased for R {
    fn rest(&self) -> BoxFuture<'_, ()> {
        Resource::rest(self)
    }
}

type Shared = Arc<dyn Erased>;

#[derive(Clone, Default)]
pub struct Resources {
    file: PathBuf,
    declared: BTreeMap<String, Declared>,
    probes: BTreeMap<String, Vec<Arc<dyn Probe>>>,
    asked_for: Arc<Mutex<BTreeSet<String>>>,
    /// A resource that cannot be built, for want of a variable say, fails only the jobs that use it.
    built: BTreeMap<String, Result<Shared>>,
    defaults: BTreeMap<&'static str, Shared>,
    kinds: BTreeMap<&'static str, fn(&mut SchemaGenerator) -> Schema>,
    counting_calls: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    resources: BTreeMap<String, Declared>,
}

impl Resources {
    /// Follow with [`Resources::offer`] for each kind, and then [`Resources::check`].
    pub fn parse(text: &str, file: &Path) -> Result<Resources> {
        Resources::read(&Node::parse(text).map_err(|failure| in_file(failure, file))?, file)
    }

    pub fn read(node: &Node, file: &Path) -> Result<Resources> {
        let declared = node.read::<File>().map_err(|failure| in_file(failure, file))?.resources;
        Ok(Resources { file: file.to_owned(), declared, ..Resources::default() })
    }

    pub fn offer<R: Resource>(&mut self) {
        self.kinds.insert(R::KIND, R::Options::json_schema);
        let folder = self.file.parent().unwrap_or(Path::new(""));
        for (name, declared) in self.declared.iter().filter(|(_, it)| it.component.kind == R::KIND) {
            self.counting_calls.extend(R::COUNTS_CALLS.then(|| name.clone()));
            let Declared { component, slow_down_when, .. } = declared;
            let built = R::build(name, &component.options, folder).and_then(|resource| {
                let probes = slow_down_when
                    .iter()
                    .map(|it| resource.probe(it).map(Arc::from).map_err(|failure| failure.on_line(it.line)));
                self.probes.insert(name.clone(), probes.collect::<Result<_>>()?);
                Ok(Arc::new(resource) as Shared)
            });
            self.built.insert(
                name.clone(),
                built.map_err(|failure| in_file(failure.on_line(component.line), &self.file)),
            );
        }
    }

    /// The JSON Schema of a resources file, for the kinds on offer. `Probes` describes an item of `slow_down_when`.
    pub fn schema<Probes: JsonSchema>(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut keys: serde_json::Map<_, _> = self
            .kinds
            .iter()
            .map(|(kind, describe)| ((*kind).to_owned(), describe(generator).into()))
            .collect();
        let mut beside = |key: &str, mut schema: Schema, description: &str| {
            schema.insert("description".to_owned(), description.into());
            keys.insert(key.to_owned(), schema.into());
        };
        beside("limit", Limit::json_schema(generator), "How hard the whole cluster may use it.");
        beside(
            "slow_down_when",
            Vec::<Probes>::json_schema(generator),
            "Work holds back while one of these objects.",
        );
        let one_kind: Vec<_> = self.kinds.keys().map(|kind| json_schema!({ "required": [kind] })).collect();
        let resource = json_schema!({ "type": "object", "properties": keys, "additionalProperties": false, "oneOf": one_kind });
        json_schema!({
            "type": "object",
            "properties": { "resources": {
                "description": "What jobs may reach, by the names that they give as `use`.",
                "type": "object",
                "additionalProperties": resource,
            } },
            "additionalProperties": false,
        })
    }

    /// What a job gets when no resource of this kind is declared.
    pub fn set_default<R: Resource>(&mut self, resource: R) {
        self.defaults.insert(R::KIND, Arc::new(resource));
    }

    /// Refuses a file that is wrong in itself, whatever the environment holds.
    pub fn check(&self) -> Result<()> {
        self.faults().next().map_or(Ok(()), Err)
    }

    /// The first mistake in each resource.
    pub fn faults(&self) -> impl Iterator<Item = Failure> {
        let declared = self.declared.iter().map(|(name, it)| (name, &it.component));
        declared.filter_map(|(name, Component { kind, line, .. })| match self.built.get(name) {
            Some(built) => {
                built.as_ref().err().filter(|failure| failure.kind == crate::Kind::Invalid).cloned()
            }
            None => {
                let failure = Failure::invalid(format!("there is no kind of resource `{kind}`"));
                Some(in_file(failure.on_line(*line).advise(suggest(kind, self.kinds.keys())), &self.file))
            }
        })
    }

    /// The resource that a component's `use` names, or the only one of its kind.
    pub fn get<R: Resource>(&self, wanted: Option<&Located<String>>) -> Result<Arc<R>> {
        let kind = R::KIND;
        let names: Vec<_> = self
            .declared
            .iter()
            .filter(|(_, it)| it.component.kind == kind)
            .map(|(name, _)| name.as_str())
            .collect();
        let declare =
            || format!("declare it under `resources` in the workers' batchline.yaml, as `{kind}: {{ ... }}`");
        let found = match (wanted, names.as_slice()) {
            (Some(name), _) if !names.contains(&name.as_str()) => {
                let failure = Failure::invalid(format!("there is no {kind} resource `{}`", name.value));
                let advice = if names.is_empty() { declare() } else { suggest(name, &names) };
                return Err(failure.on_line(name.line).advise(advice));
            }
            (Some(name), _) => self.hand_out(name),
            (None, [only]) => self.hand_out(only),
            (None, []) => self.defaults.get(kind).cloned().map(Ok),
            (None, _) => {
                let failure = Failure::invalid(format!("there are several {kind} resources"));
                return Err(failure.advise(format!("add `use:` with one of {}", names.join(", "))));
            }
        };
        let resource =
            found.transpose()?.and_then(|shared| (shared as Arc<dyn Any + Send + Sync>).downcast().ok());
        resource.ok_or_else(|| Failure::invalid(format!("this needs a {kind} resource")).advise(declare()))
    }

    fn hand_out(&self, name: &str) -> Option<Result<Shared>> {
        self.asked_for.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
        self.built.get(name).cloned()
    }

    /// What `build` gives, and the names of the resources that it asked for. Their limits bind what it built.
    pub fn noting<T>(&self, build: impl FnOnce(&Resources) -> T) -> (T, BTreeSet<String>) {
        let noting = Resources { asked_for: Arc::default(), ..self.clone() };
        let built = build(&noting);
        (built, noting.asked_for.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Every declared resource, with what the file says of its limit.
    pub fn limits(&self) -> BTreeMap<String, Limit> {
        self.declared.iter().map(|(name, declared)| (name.clone(), declared.limit)).collect()
    }

    pub fn counting_calls(&self) -> &BTreeSet<String> {
        &self.counting_calls
    }

    pub fn probes(&self, name: &str) -> &[Arc<dyn Probe>] {
        self.probes.get(name).map_or(&[], Vec::as_slice)
    }

    pub async fn rest(&self, name: &str) {
        if let Some(Ok(resource)) = self.built.get(name) {
            resource.rest().await;
        }
    }
}

/// A line of the resources file must not be taken for a line of the job, and a URL that stands in the wrong
/// place must not be quoted.
fn in_file(mut failure: Failure, file: &Path) -> Failure {
    if let Some(at) = failure.message.find("://").filter(|_| failure.message.contains(['"', '`'])) {
        failure.message.replace_range(at.., "://(hidden)");
    }
    failure.in_file(&file.to_string_lossy())
}

/// Replaces each `${NAME}` from the environment. The result may be a secret, and is in no error.
pub fn expand_variables(text: &Located<String>) -> Result<String> {
    expand_noting(text, |_| {})
}

/// The same, and shows each variable's value to `note`.
pub fn expand_noting(text: &Located<String>, mut note: impl FnMut(&str)) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text.as_str());
    while let Some((before, after)) = rest.split_once("${") {
        let unclosed = || Failure::invalid("`${` has no closing `}`").on_line(text.line);
        let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
        let value = std::env::var(name).map_err(|_| {
            Failure::fatal(format!("the environment variable {name} is not set"))
                .on_line(text.line)
                .advise("set it where the worker, or `run`, is started")
        })?;
        note(&value);
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
