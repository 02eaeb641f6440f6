//! The `postgres` reader.

mod carry;
mod chunk;
pub(super) mod columns;
pub(super) mod decode;
mod explain;
mod input;
mod plan;
mod ranges;
mod survey;

use batchline_api::{
    Chunk, Cut, Cx, Failure, Json, Located, Node, Read, Result, Setup, Source, Survey, async_trait, from_json,
};
use futures::{
    SinkExt, StreamExt,
    channel::mpsc,
    future::ready,
    stream::{self, BoxStream},
};
use schemars::JsonSchema;
use serde::Deserialize;
use sqlx::postgres::PgRow;

pub(super) use self::plan::describe_key;
use self::{
    input::Input,
    plan::{Bounds, Plan},
};
use super::{Database, error, ledger::of_no_row, session::Session};

/// Whatever the role's own settings, each value is printed in full, in a form that any server reads back.
const EXACT_AND_READ_ONLY: &str = "SET TRANSACTION READ ONLY; SET LOCAL jit = off;
    SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3;
    SET LOCAL bytea_output = hex; SET LOCAL standard_conforming_strings = on;";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `postgres` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// A table or view, named as in SQL.
    table: Option<Located<String>>,
    /// One statement that gives rows, in place of `table`.
    query: Option<Located<String>>,
    /// A condition in SQL.
    #[serde(rename = "where")]
    condition: Option<Located<String>>,
    /// The columns that order and split the rows. Default: the primary key.
    #[schemars(with = "Option<Vec<String>>")]
    key: Option<Node>,
    /// Read only these. Default: all.
    #[schemars(with = "Option<Vec<String>>")]
    columns: Option<Node>,
    /// With `true`, every row is read as of one moment. With `false`, in ranges of `key`.
    snapshot: Option<bool>,
}

struct Reader {
    database: Database,
    input: Input,
    /// Empty where the job names none, as is `columns`.
    key: Vec<Located<String>>,
    columns: Vec<Located<String>>,
    snapshot: Option<bool>,
}

/// Builds the reader of a table or a query.
pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let Options { resource, table, query, condition, key, columns, snapshot } = options.read()?;
    let names = |node: Option<Node>| node.as_ref().map_or(Ok(Vec::new()), columns::listed);
    Ok(Box::new(Reader {
        input: Input::new(table, query, condition, setup)?,
        key: names(key)?,
        columns: names(columns)?,
        snapshot,
        database: Database::clone(&*setup.resources.get(resource.as_ref())?),
    }))
}

/// Begins a transaction that can only read, and runs `first` in it.
pub(super) async fn begin(database: &Database, cx: &Cx, first: &str) -> sqlx::Result<(Session, Vec<PgRow>)> {
    Session::begin(database, cx, &format!("{EXACT_AND_READ_ONLY} {first}")).await
}

/// No error of a read is one row's fault. The server's hint names the column that was likely meant.
pub(super) fn failure(database: &Database, cause: &sqlx::Error) -> Failure {
    let failure = of_no_row(database.failure(cause));
    match (error::code(cause), error::from_server(cause).and_then(|it| it.hint())) {
        ("42703", Some(hint)) => failure.advise(error::tidy(hint)),
        ("25006", _) => failure.advise("a reader may change nothing: do that in a `sql` step"),
        _ => failure,
    }
}

/// One task's work on a surveyed input.
struct Reading<'a> {
    database: &'a Database,
    cx: &'a Cx,
    plan: Plan,
    /// A FROM clause and a WHERE clause, to which conditions can be added with AND.
    from: String,
}

/// Where a splitter puts its cuts. It is held up until each is taken.
struct Cuts(mpsc::Sender<Result<Cut>>);

impl Cuts {
    async fn give(&mut self, cut: Result<Cut>) {
        // The receiver is dropped only together with the splitter.
        let _ = self.0.send(cut).await;
    }
}

impl Reader {
    fn reading<'a>(&'a self, cx: &'a Cx, spec: &Json) -> Result<Reading<'a>> {
        Ok(Reading {
            database: &self.database,
            cx,
            plan: from_json(spec)?,
            from: self.input.from(&cx.scope)?,
        })
    }

    async fn cut(&self, cx: &Cx, spec: Json, cursor: Option<Json>, cuts: &mut Cuts) -> Result<()> {
        let reading = self.reading(cx, &spec)?;
        match &reading.plan.ranges {
            Some(ranges) => {
                reading.cut_ranges(ranges, cursor.as_ref().map(from_json).transpose()?, cuts).await
            }
            None => reading.carry("true", cuts).await,
        }
    }
}

impl Reading<'_> {
    fn failure(&self, error: &sqlx::Error) -> Failure {
        failure(self.database, error)
    }
}

#[async_trait]
impl Source for Reader {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        survey::survey(self, cx).await
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        let (sender, receiver) = mpsc::channel(0);
        let splitter = stream::once(async move {
            let mut cuts = Cuts(sender);
            if let Err(failure) = self.cut(cx, spec, cursor, &mut cuts).await {
                cuts.give(Err(failure)).await;
            }
        });
        stream::select(receiver, splitter.filter_map(|()| ready(None))).boxed()
    }

    async fn read(&self, cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read> {
        let reading = self.reading(cx, spec)?;
        let (Some(ranges), Bounds::Keys(range)) = (&reading.plan.ranges, from_json(bounds)?) else {
            return Err(Failure::fatal("a carried chunk came without its rows"));
        };
        let tuples = reading.fetch(&reading.plan.within(ranges, &range)).await?;
        chunk::assemble(reading.plan, &tuples, None)
    }

    /// Rows that are alike share a key, and so a piece. Each therefore keeps its identity.
    async fn divide(&self, cx: &Cx, spec: &Json, bounds: &Json, most: usize) -> Result<Option<Vec<Chunk>>> {
        let reading = self.reading(cx, spec)?;
        let (Some(ranges), Bounds::Keys(range)) = (&reading.plan.ranges, from_json(bounds)?) else {
            return Ok(None);
        };
        reading.divide(ranges, range, most).await.map(Some).map_err(|error| reading.failure(&error))
    }

    fn unpack(&self, _: &Cx, spec: &Json, bounds: &Json, bytes: Vec<u8>) -> Result<Read> {
        let Bounds::Carried { before } = from_json(bounds)? else {
            return Err(Failure::fatal("a range of keys came with rows"));
        };
        chunk::assemble(from_json(spec)?, &bytes, Some(before))
    }
}
