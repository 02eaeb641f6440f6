use std::{collections::HashMap, sync::Arc};

use arrow_schema::SchemaRef;
use futures::stream::BoxStream;
use serde::{Serialize, de::DeserializeOwned};

use crate::{BadRow, Cx, Failure, Json, Result, Rows, Sifted, Values, async_trait};

/// An ordered slice of the input with its own cursor: a file, a range.
#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    /// For people: `payments.csv`.
    pub label: String,
    pub spec: Json,
}

/// A fixed piece of a partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    /// For people: `payments.csv lines 2-50001`.
    pub place: String,
    /// Only the source gives these a meaning.
    pub bounds: Json,
    /// How many records it holds, for progress.
    pub rows: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cut {
    /// A partition within this one, split in its turn.
    Fork(Partition),
    Chunk(Chunk),
    /// A chunk with its records, for an input that cannot be read again by position. The repository keeps
    /// the bytes, compressed, until the chunk has committed.
    Carried(Chunk, Vec<u8>),
    /// Splitting can go on from here. Cuts count only once a cursor, or the end, follows them.
    Cursor(Json),
}

/// The input as it stands when the step opens.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Each distinct set of columns that `read` will give, so that the step can be checked against it.
    pub schemas: Vec<SchemaRef>,
    pub partitions: Vec<Partition>,
    /// The files of each partition that has several, by its index. A restart tells new files by these names.
    pub members: HashMap<usize, Vec<String>>,
    /// About how many records there are, for progress.
    pub rows_estimate: Option<u64>,
    /// What the step hands on beside its counts, such as `trailer.count`.
    pub values: Values,
    /// The files that will be read, by names that no other file has, so that a writer can refuse to replace one.
    pub inputs: Vec<String>,
}

/// A chunk's records as they were read, which is how a rejected one is kept.
pub struct Read {
    pub rows: Rows,
    pub unreadable: Vec<Unreadable>,
    /// Where the record with some origin stands: `payments.csv line 18204`.
    pub place: Box<dyn Fn(u32) -> String + Send + Sync>,
    /// Given where records may come and go between two reads of a chunk, so that origins shift.
    pub identity: Option<Identity>,
}

/// From a record's origin, a number that no other record of its chunk has, and that is the same at every read.
pub type Identity = Arc<dyn Fn(u32) -> u64 + Send + Sync>;

impl Read {
    pub fn new(rows: Rows, place: impl Fn(u32) -> String + Send + Sync + 'static) -> Read {
        Read { rows, unreadable: Vec::new(), place: Box::new(place), identity: None }
    }
}

/// A record that could not be taken apart into the columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub row: BadRow,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Planned {
    pub chunk: Chunk,
    pub committed: bool,
}

/// A new plan for a partition whose input changed only where nothing was committed.
#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub spec: Json,
    /// In input order: every committed chunk where it now stands, and new chunks for what lies between.
    pub plan: Vec<Planned>,
    /// Where splitting goes on, or `None` for the start.
    pub cursor: Option<Json>,
}

#[async_trait]
pub trait Source: Send + Sync {
    async fn survey(&self, cx: &Cx) -> Result<Survey>;

    /// The names of the survey's `values`.
    fn hands_on(&self) -> Vec<String> {
        Vec::new()
    }

    /// Walks a partition from a cursor, or from its start.
    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>>;

    /// Gives the same records every time, or fails, or gives them an [`Identity`].
    async fn read(&self, cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read>;

    /// Stands in for `read` where the chunk was [`Cut::Carried`].
    fn unpack(&self, _cx: &Cx, _spec: &Json, _bounds: &Json, _bytes: Vec<u8>) -> Result<Read> {
        Err(Failure::fatal("this reader carries no rows"))
    }

    /// Cuts a chunk into at most `most` that hold the same input, of about `cx.chunk_rows` rows if that is enough.
    /// Asked when a limit has been lowered, and only for a reader that gives an [`Identity`].
    async fn divide(
        &self,
        _cx: &Cx,
        _spec: &Json,
        _bounds: &Json,
        _most: usize,
    ) -> Result<Option<Vec<Chunk>>> {
        Ok(None)
    }

    /// Gives columns the types that the job declares. Rows that are replayed pass here too.
    fn decode(&self, _cx: &Cx, rows: Rows) -> Result<Sifted> {
        Ok(rows.into())
    }

    /// Asked at a restart. Gives `None` if the plan stands, and fails if committed input has changed.
    async fn revise(&self, _cx: &Cx, _spec: &Json, _plan: &[Planned]) -> Result<Option<Revision>> {
        Ok(None)
    }
}

/// For a spec, cursor, bounds or state that the component itself stored.
pub fn from_json<T: DeserializeOwned>(json: &Json) -> Result<T> {
    T::deserialize(json).map_err(|error| Failure::fatal(format!("the stored plan cannot be read: {error}")))
}

pub fn to_json(value: &impl Serialize) -> Json {
    serde_json::json!(value)
}
