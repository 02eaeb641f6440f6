//! The `http` reader. The splitter fetches each page, and its items travel with its chunks.

mod link;
mod page;
mod paging;
mod trail;
mod walk;

use std::sync::Arc;

use batchline_api::{
    Cut, Cx, Failure, Json, Located, Node, Partition, Read, Result, Rows, Setup, Sifted, Source, Survey,
    async_trait, from_json, to_json,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{paging::Paging, walk::Walk};
use super::{Caller, Route, Server, pool};
use crate::json::{self, Columns, Decoder, Pointer};
use crate::schema;

const CONCURRENCY: u32 = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// An `http` resource, or a list of them that are read side by side.
    #[serde(rename = "use")]
    #[schemars(with = "Option<Vec<String>>")]
    resources: Option<Node>,
    /// What is added to the URL of the resource. `{name}` stands for a value.
    path: Option<Located<String>>,
    /// Parameters to add to the URL.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    query: IndexMap<String, Located<String>>,
    /// A JSON pointer to the array of records. Default: the reply is the array.
    #[serde(default)]
    items: Pointer,
    /// Types by column: `name: type`, or `name: { type, at, format }`. The others are text.
    #[serde(default)]
    columns: Columns,
    /// How to ask for the next page. Default: one call.
    #[schemars(with = "Option<schema::Either<schema::Link, paging::Written>>")]
    paginate: Option<Node>,
    /// Calls at once to each resource, where `pages` is given. Default: 4.
    concurrency: Option<Located<u32>>,
}

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let Options { resources, path, query, items, columns, paginate, concurrency } = options.read()?;
    let route = Route::parse(path.as_ref(), &query, setup)?;
    let paging = paginate.as_ref().map_or(Ok(Paging::None), Paging::parse)?;
    if let Some((key, value)) = paging.key().and_then(|key| query.get_key_value(key)) {
        let failure = Failure::invalid(format!("`{key}` is set by both `query` and `paginate`"));
        return Err(failure.on_line(value.line).advise("take it out of `query`"));
    }
    let concurrency = pool::concurrency(concurrency.as_ref(), CONCURRENCY)?;
    let callers = servers(resources.as_ref(), setup)?
        .into_iter()
        .map(|(name, server)| (name, Caller::new(&server, options.line, concurrency)))
        .collect();
    Ok(Box::new(Reader { callers, route, items, columns, paging, concurrency }))
}

fn servers(named: Option<&Node>, setup: &Setup<'_>) -> Result<IndexMap<String, Arc<Server>>> {
    let names: Vec<Option<Located<String>>> = match named {
        Some(list) if list.is_list() => list.read::<Vec<_>>()?.into_iter().map(Some).collect(),
        one => vec![one.map(Node::read).transpose()?],
    };
    let mut servers = IndexMap::new();
    for name in &names {
        let server = setup.resources.get::<Server>(name.as_ref())?;
        servers.insert(server.name().to_owned(), server);
    }
    match named.filter(|_| names.is_empty() || servers.len() < names.len()) {
        Some(list) => {
            Err(Failure::invalid("`use` must name one or more resources, each once").on_line(list.line))
        }
        None => Ok(servers),
    }
}

struct Reader {
    callers: IndexMap<String, Caller>,
    route: Route,
    items: Pointer,
    columns: Columns,
    paging: Paging,
    concurrency: u32,
}

#[derive(Serialize, Deserialize)]
struct Bounds {
    page: String,
    /// How many of the page's items come before the chunk's.
    before: usize,
    keys: Vec<String>,
}

impl Reader {
    fn take_apart(&self, keys: &[String], items: &[&str]) -> Decoder {
        let found = (!self.columns.are_declared()).then(|| Columns::of_keys(keys.iter().cloned()));
        let bytes = items.iter().map(|item| item.len()).sum();
        let mut decoder = Decoder::new(found.as_ref().unwrap_or(&self.columns), items.len(), bytes);
        (0..).zip(items).for_each(|(origin, item)| decoder.push(origin, item));
        decoder
    }

    fn walk<'a>(&'a self, cx: &'a Cx, spec: &Json, cursor: Option<&Json>) -> Result<Walk<'a>> {
        let name: String = from_json(spec)?;
        let caller = self.callers.get(&name).ok_or_else(|| {
            Failure::fatal(format!("this step began to read `{name}`, which `use` no longer names"))
        })?;
        Walk::new(self, cx, caller, cursor.map(from_json).transpose()?.unwrap_or_default())
    }
}

#[async_trait]
impl Source for Reader {
    /// Makes no call, so that a server that is down fails only its own partition.
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        self.route.fill(&cx.scope, |_| None)?;
        let partitions =
            self.callers.keys().map(|name| Partition { label: name.clone(), spec: to_json(name) });
        let schemas = Vec::from_iter(self.columns.are_declared().then(|| Arc::new(self.columns.schema())));
        Ok(Survey { schemas, partitions: partitions.collect(), rows_estimate: None, ..Survey::default() })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        match self.walk(cx, &spec, cursor.as_ref()) {
            Ok(walk) => {
                let pages = stream::unfold(Some(walk), |walk| async { Some(walk?.step().await) });
                pages.flat_map(stream::iter).boxed()
            }
            Err(failure) => stream::iter([Err(failure)]).boxed(),
        }
    }

    async fn read(&self, _cx: &Cx, _spec: &Json, _bounds: &Json) -> Result<Read> {
        Err(Failure::fatal("the stored chunk has lost its page"))
    }

    fn unpack(&self, _cx: &Cx, _spec: &Json, bounds: &Json, bytes: Vec<u8>) -> Result<Read> {
        let Bounds { page, before, keys } = from_json(bounds)?;
        let items = simdutf8::basic::from_utf8(&bytes).map_err(|it| it.to_string()).and_then(json::elements);
        let items =
            items.map_err(|reason| Failure::fatal(format!("the stored page is damaged: {reason}")))?;
        let (rows, unreadable) = self.take_apart(&keys, &items).finish()?;
        let place = move |origin| format!("{page} item {}", before + origin as usize + 1);
        Ok(Read { unreadable, ..Read::new(rows, place) })
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        self.columns.decode(rows, &cx.scope.zone)
    }
}
