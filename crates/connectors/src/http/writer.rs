//! The `http` writer, which sends each row, or each batch of rows, as JSON.

use std::{
    ops::ControlFlow,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, Kind, Located, Node, Receipt, Result, Rows, Setup, Sink, Target, Terms,
    Write, async_trait, suggest,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Address, Caller, Request, Route, Server,
    by_row::{RowRoute, Unaddressed},
    pool::{self, Pool, Settled},
    send::{Method, idempotency_key},
};
use crate::json::Encoder;
use crate::schema;

const BATCH_MAX: u32 = 50_000;
/// These blame what a request holds, so part of it may do. A 409 may mean that it is still being applied.
const WORTH_HALVING: [u16; 3] = [400, 413, 422];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `http` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// What is added to the URL of the resource. `{name}` stands for a value.
    path: Option<Located<String>>,
    /// Parameters to add to the URL.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    query: IndexMap<String, Located<String>>,
    /// Default: POST.
    #[serde(default)]
    #[schemars(with = "schema::Either<Method, schema::LowerCaseMethod>")]
    method: Method,
    /// Send arrays of up to this many rows. Default: one object for each call.
    batch: Option<Located<u32>>,
    /// Calls at once for the whole step. Default: 1.
    concurrency: Option<Located<u32>>,
    /// Text columns that hold JSON, to be sent as that.
    #[serde(default)]
    json: Vec<String>,
}

enum Shape {
    Single(RowRoute),
    Batched(Route, u32),
}

struct Sender {
    caller: Caller,
    shape: Shape,
    method: Method,
    concurrency: u32,
    json: Vec<String>,
}

#[derive(Clone)]
struct Writer(Arc<Sender>);

pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Options { resource, path, query, method, batch, concurrency, json } = options.read()?;
    if method == Method::Get {
        return Err(Failure::invalid("a GET writes nothing").advise("use POST, PUT, PATCH or DELETE"));
    }
    let shape = match batch {
        None => Shape::Single(RowRoute::parse(path.as_ref(), &query, setup)?),
        Some(Located { value: size @ 1..=BATCH_MAX, .. }) => {
            Shape::Batched(Route::parse(path.as_ref(), &query, setup)?, size)
        }
        Some(Located { line, .. }) => {
            return Err(Failure::invalid(format!("`batch` must be from 1 to {BATCH_MAX} rows")).on_line(line));
        }
    };
    let concurrency = pool::concurrency(concurrency.as_ref(), 1)?;
    let caller = Caller::new(&*setup.resources.get::<Server>(resource.as_ref())?, options.line, concurrency);
    Ok(Box::new(Writer(Arc::new(Sender { caller, shape, method, concurrency, json }))))
}

#[async_trait]
impl Target for Writer {
    fn terms(&self) -> Terms {
        let Sender { caller, shape, method, concurrency, .. } = &*self.0;
        let (terms, calls) = (method.terms(caller.server()), pool::calls_per_chunk(*concurrency));
        let batch = if let Shape::Batched(_, size) = shape { *size } else { 1 };
        let chunk_rows = batch * calls.min(terms.chunk_rows / batch).max(1);
        Terms { ordered: *concurrency == 1, chunk_rows, ..terms }
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        for schema in schemas {
            if let Shape::Single(route) = &self.0.shape {
                route.check(schema, &cx.scope)?;
            }
            if let Some(name) = self.0.json.iter().find(|name| schema.index_of(name).is_err()) {
                return Err(Failure::invalid(format!("`json` names `{name}`, which is no column"))
                    .advise(suggest(name, schema.fields().iter().map(|field| field.name()))));
            }
        }
        Ok(self.terms())
    }
}

#[async_trait]
impl Sink for Writer {
    async fn begin(&self, _cx: &Cx, _key: Key) -> Result<Begun> {
        Ok(Begun::Fresh(Box::new(self.clone())))
    }
}

#[async_trait]
impl Write for Writer {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        let sender = &*self.0;
        let pool = match cx.ordered || sender.concurrency == 1 {
            true => Pool::in_order(&sender.caller, cx),
            false => Pool::new(&sender.caller, cx, sender.concurrency),
        };
        let encoder = Encoder::new(rows, &cx.scope.zone, &sender.json)?;
        let sending = Sending { sender, cx, rows, pool, encoder, bad: Mutex::default() };
        let mut failure = None;
        let work = sender.parcels(cx, rows)?.into_iter().map(|parcel| sending.deliver(parcel));
        let settle = |delivered: Result<()>| {
            failure = failure.take().or(delivered.err());
            match failure.is_some() || sending.is_doomed() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(Settled::Answered),
            }
        };
        sending.pool.run(work, settle).await?;
        let mut bad = std::mem::take(&mut *sending.bad());
        bad.sort_by_key(|row| row.origin);
        failure.map_or(Ok(bad), Err)
    }

    async fn commit(self: Box<Self>, _cx: &Cx, _receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// The rows of one call, unless it is refused.
struct Parcel {
    address: Result<Address, Unaddressed>,
    rows: std::ops::Range<usize>,
}

impl Sender {
    fn parcels(&self, cx: &Cx, rows: &Rows) -> Result<Vec<Parcel>> {
        Ok(match &self.shape {
            Shape::Single(route) => (route.addresses(rows, &cx.scope)?.into_iter().enumerate())
                .map(|(row, address)| Parcel { address, rows: row..row + 1 })
                .collect(),
            Shape::Batched(route, size) => {
                let (address, size) = (route.fill(&cx.scope, |_| None)?, *size as usize);
                let parcel = |first| Parcel {
                    address: Ok(address.clone()),
                    rows: first..rows.len().min(first + size),
                };
                (0..rows.len()).step_by(size).map(parcel).collect()
            }
        })
    }
}

/// One chunk on its way.
struct Sending<'a> {
    sender: &'a Sender,
    cx: &'a Cx,
    rows: &'a Rows,
    pool: Pool<'a>,
    encoder: Encoder,
    /// Not kept by each parcel: one in backoff is dropped once these are too many, and they must then still be.
    bad: Mutex<Vec<BadRow>>,
}

impl Sending<'_> {
    fn bad(&self) -> MutexGuard<'_, Vec<BadRow>> {
        self.bad.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_doomed(&self) -> bool {
        self.bad().len() as u64 > self.cx.skip_limit
    }

    fn blame(&self, rows: impl IntoIterator<Item = usize>, reason: &str) {
        self.bad().extend(rows.into_iter().map(|row| self.rows.bad_row(row, reason)));
    }

    /// The inner failure is a call whose retries are spent, after which others under way may still end.
    async fn deliver(&self, parcel: Parcel) -> Result<Result<()>> {
        match self.send_all(parcel).await {
            Err(failure) if failure.kind != Kind::Row => Err(failure),
            sent => Ok(sent),
        }
    }

    /// A refused batch is sent again in halves, in order, until the rows at fault stand alone.
    async fn send_all(&self, Parcel { address, rows }: Parcel) -> Result<()> {
        let address = match address {
            Ok(address) => address,
            Err(Unaddressed::Null(reason) | Unaddressed::Unfit(reason)) => {
                self.blame(rows, &reason);
                return Ok(());
            }
        };
        let mut objects = Vec::with_capacity(rows.len());
        for row in rows {
            let mut object = String::new();
            match self.encoder.write(&mut object, row) {
                Ok(()) => objects.push((row, object)),
                Err(reason) => self.blame([row], &reason),
            }
        }
        let mut unsent = vec![&objects[..]];
        while let Some(part) = unsent.pop().filter(|part| !part.is_empty() && !self.is_doomed()) {
            match self.send(&address, part).await? {
                None => {}
                Some((status, _)) if part.len() > 1 && WORTH_HALVING.contains(&status) => {
                    let (first, second) = part.split_at(part.len() / 2);
                    unsent.extend([second, first]);
                }
                Some((_, reason)) => self.blame(part.iter().map(|(row, _)| *row), &reason),
            }
        }
        Ok(())
    }

    /// Gives the status and the reason of a refusal.
    async fn send(&self, address: &Address, part: &[(usize, String)]) -> Result<Option<(u16, String)>> {
        let Sender { caller, shape, method, .. } = self.sender;
        let objects = part.iter().map(|(_, object)| object.as_str()).collect::<Vec<_>>().join(",");
        let body = match shape {
            Shape::Batched(..) => Some(format!("[{objects}]")),
            Shape::Single(_) => (*method != Method::Delete).then_some(objects),
        };
        let ids = part.iter().map(|(row, _)| self.cx.row_id(self.rows.origin.value(*row)));
        let request = method.request(address.clone(), idempotency_key(self.cx, self.cx.chunk, ids), body);
        let request = Request { for_status: true, ..request };
        let name = |failure| caller.name_call(&request, failure);
        let reply = self.pool.call(&request).await.map_err(name)?;
        let status = reply.status;
        match caller.accept(reply).map_err(name) {
            Ok(_) => Ok(None),
            Err(refusal) if status.is_client_error() => Ok(Some((status.as_u16(), refusal.to_string()))),
            Err(failure) => Err(failure),
        }
    }
}
