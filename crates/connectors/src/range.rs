//! The `range` reader: whole numbers, as column `n`.

use std::{iter, sync::Arc};

use arrow_array::{ArrayRef, Int64Array, UInt32Array};
use arrow_schema::{Field, Schema};
use batchline_api::{
    Chunk, Column, Cut, Cx, Failure, Json, Located, Node, Partition, Read, Result, Rows, Scope, Setup,
    Source, Survey, Type, async_trait, from_json, quote, to_json, values::number::parse_integer,
};
use futures::stream::{self, BoxStream, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const FORK_WAYS: i128 = 8;
const PARTITION_CHUNKS: i128 = 64;
const PARTITION_ROWS_MIN: i128 = 50_000;
const ROWS_MAX: i128 = 4_000_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The first number, or a value such as `:first`.
    from: Located<String>,
    /// The last number, or a value such as `:last`.
    to: Located<String>,
}

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let Options { from, to } = options.read()?;
    Ok(Box::new(Range { from: Bound::parse(&from, setup)?, to: Bound::parse(&to, setup)? }))
}

struct Range {
    from: Bound,
    to: Bound,
}

enum Bound {
    Number(i64),
    Value(Located<String>),
}

/// Takes `12.00` too, which is how a sum of numerics may be spelled.
fn whole_number(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    parse_integer(whole).ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

impl Bound {
    fn parse(text: &Located<String>, setup: &Setup<'_>) -> Result<Bound> {
        if let Some(name) = text.strip_prefix(':') {
            // As in SQL, where `:"my-step".read` needs its quotes.
            let name = name.replace('"', "");
            setup.check_value(&name).map_err(|failure| failure.on_line(text.line))?;
            return Ok(Bound::Value(Located { value: name, line: text.line }));
        }
        whole_number(text).map(Bound::Number).ok_or_else(|| {
            Failure::invalid(format!("{} is not a whole number that fits a bigint", quote(text)))
                .on_line(text.line)
                .advise("write a number such as 1000, or a value such as `:last`")
        })
    }

    fn number(&self, scope: &Scope) -> Result<i64> {
        let Located { value: name, line } = match self {
            Bound::Number(number) => return Ok(*number),
            Bound::Value(name) => name,
        };
        let text = scope.value(name).map_err(|failure| failure.on_line(*line))?.text;
        text.as_deref().and_then(whole_number).ok_or_else(|| {
            let shown = text.as_deref().map_or("null".to_owned(), quote);
            Failure::fatal(format!("`:{name}` is {shown}, which cannot be the end of a range"))
                .on_line(*line)
                .advise("give it a whole number that fits a bigint")
        })
    }
}

/// Both ends are included. Lengths are `i128`, since the longest is 2^64.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Numbers {
    from: i64,
    to: i64,
}

impl Numbers {
    fn count(self) -> i128 {
        (i128::from(self.to) - i128::from(self.from) + 1).max(0)
    }

    fn place(self) -> String {
        let Numbers { from, to } = self;
        match from {
            _ if from == to => format!("n {from}"),
            ..0 => format!("n {from} to {to}"),
            _ => format!("n {from}-{to}"),
        }
    }

    fn partition(self) -> Partition {
        Partition { label: self.place(), spec: to_json(&self) }
    }

    /// The parts of `size` numbers each, from `start` on. The last may be shorter.
    fn parts(self, start: i128, size: i128) -> impl Iterator<Item = Numbers> {
        let last = i128::from(self.to);
        iter::successors(Some(start), move |from| Some(from + size))
            .take_while(move |from| *from <= last)
            .map(move |from| Numbers { from: from as i64, to: (from + size - 1).min(last) as i64 })
    }
}

/// How many numbers each fork holds, or `None` if there are few enough to be cut into chunks.
fn fork_size(count: i128, chunk_rows: i128) -> Option<i128> {
    // A partition costs a task, which a handful of rows or of chunks would not repay.
    let fewest_chunks = FORK_WAYS.max(PARTITION_ROWS_MIN / chunk_rows);
    let leaf = PARTITION_CHUNKS.min(ROWS_MAX / chunk_rows).max(fewest_chunks) * chunk_rows;
    iter::successors(Some(leaf), |size| Some(size * FORK_WAYS)).take_while(|size| *size < count).last()
}

/// A cursor is the last number that has been cut.
fn cuts(cx: &Cx, spec: &Json, cursor: Option<&Json>) -> Result<Box<dyn Iterator<Item = Cut> + Send>> {
    let (numbers, done): (Numbers, Option<i64>) = (from_json(spec)?, cursor.map(from_json).transpose()?);
    let chunk_rows = (cx.chunk_rows as i128).clamp(1, ROWS_MAX);
    let start = done.map_or(numbers.from.into(), |done| i128::from(done) + 1);
    if let (None, Some(size)) = (done, fork_size(numbers.count(), chunk_rows)) {
        return Ok(Box::new(numbers.parts(start, size).map(|part| Cut::Fork(part.partition()))));
    }
    Ok(Box::new(numbers.parts(start, chunk_rows).flat_map(|part| {
        let chunk = Chunk { place: part.place(), bounds: to_json(&part), rows: part.count() as u64 };
        [Cut::Chunk(chunk), Cut::Cursor(part.to.into())]
    })))
}

fn field() -> Field {
    Column::field("n", Type::BigInt)
}

#[async_trait]
impl Source for Range {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let numbers = Numbers { from: self.from.number(&cx.scope)?, to: self.to.number(&cx.scope)? };
        Ok(Survey {
            schemas: vec![Arc::new(Schema::new(vec![field()]))],
            partitions: (numbers.count() > 0).then(|| numbers.partition()).into_iter().collect(),
            // Counts are stored as bigints.
            rows_estimate: Some(numbers.count().min(i64::MAX.into()) as u64),
            ..Survey::default()
        })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        match cuts(cx, &spec, cursor.as_ref()) {
            Ok(cuts) => stream::iter(cuts.map(Ok)).boxed(),
            Err(failure) => stream::iter([Err(failure)]).boxed(),
        }
    }

    async fn read(&self, _cx: &Cx, _spec: &Json, bounds: &Json) -> Result<Read> {
        let numbers: Numbers = from_json(bounds)?;
        if numbers.count() > ROWS_MAX {
            return Err(Failure::fatal(format!("the stored chunk `{}` is too large", numbers.place())));
        }
        let origins = 0..numbers.count() as u32;
        let number = move |origin: u32| numbers.from.saturating_add(origin.into());
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(origins.clone().map(number)));
        let rows = Rows::from_columns(UInt32Array::from_iter_values(origins), [(Arc::new(field()), values)])?;
        Ok(Read::new(rows, move |at| format!("n {}", number(at))))
    }
}
