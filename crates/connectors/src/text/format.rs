//! What a text format supplies to become a reader.
//!
//! A format sees a file's *text*: unpacked, without its byte order mark, and in an encoding that keeps ASCII as
//! it is. Every offset counts bytes of that text.

use std::fmt::Debug;

use arrow_schema::Schema;
use batchline_api::{Cx, Failure, Result, Rows, Sifted, Values};
use serde::{Serialize, de::DeserializeOwned};

use super::{Charset, Head, Piece, Position};

pub trait Format: Send + Sync + 'static {
    /// What `inspect` learns of one file. It is stored with the plan.
    type Shape: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    /// What to do about a record that passes `record_limit`, besides raising that.
    const LONG_RECORD_ADVICE: &str = "look for a missing line break";

    fn inspect(&self, head: &Head<'_>) -> Result<Inspected<Self::Shape>>;

    /// Completes a shape from the records, before a file is planned.
    fn study(&self, _shape: &mut Self::Shape, _charset: Charset, _walk: Walker<'_>) -> Result<()> {
        Ok(())
    }

    /// Holds what `study` found against all that it found in the step's earlier files.
    fn check(&self, _shape: &Self::Shape, _earlier: Option<&Self::Shape>) -> Result<()> {
        Ok(())
    }

    /// Adds what `study` found in another file of the step, or in an earlier copy of this one.
    fn inherit(&self, _shape: &mut Self::Shape, _other: &Self::Shape) {}

    /// Visits each whole record of `stretch`, for as long as `visit` gives true. What is left over is offered
    /// again with more bytes after it.
    fn scan(&self, shape: &Self::Shape, stretch: Stretch<'_>, visit: impl FnMut(Span) -> bool) -> Scanned;

    /// The columns that `read` gives.
    fn schema(&self, shape: &Self::Shape) -> Schema;

    /// Takes a chunk apart. Each record goes to [`Piece::note`], with the bounds that `scan` gave it, and then
    /// becomes a row or goes to [`Piece::reject`].
    fn read(&self, cx: &Cx, shape: &Self::Shape, piece: &mut Piece<'_>) -> Result<Rows>;

    /// Gives columns the types that the job declares.
    fn decode(&self, _cx: &Cx, rows: Rows) -> Result<Sifted> {
        Ok(rows.into())
    }

    /// The names of [`Start::values`].
    fn hands_on(&self) -> Vec<String> {
        Vec::new()
    }

    /// Says why rows that were written under `old` cannot be followed by those of a corrected file.
    fn conflict(&self, _old: &Self::Shape, _new: &Self::Shape) -> Option<String> {
        None
    }

    /// How many fields a record has, since wide records make for shorter chunks.
    fn width(&self, shape: &Self::Shape) -> usize {
        self.schema(shape).fields().len()
    }
}

/// Shows each record of a file to a visitor, for as long as that gives true.
pub type Walker<'a> = &'a dyn Fn(&mut dyn FnMut(&[u8]) -> Result<bool>) -> Result<()>;

pub enum Inspected<S> {
    /// Asks for a longer head. Only while [`Head::can_grow`].
    More,
    /// The file lacks even what an export of no rows would hold. A fault, unless the job has `allow_empty`.
    Empty,
    Found(Start<S>),
}

pub struct Start<S> {
    pub shape: S,
    /// Where the records begin. Lines count from 1.
    pub body: Position,
    /// Where they end, if a trailer follows them.
    pub end: Option<u64>,
    /// What the step hands on. A format that has any reads one file, not several.
    pub values: Values,
}

impl<S> Start<S> {
    pub fn new(shape: S, body: Position) -> Start<S> {
        Start { shape, body, end: None, values: Values::default() }
    }
}

/// Text that begins at the body's start, at a [`Span::end`], or at a [`Scanned::start`].
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub bytes: &'a [u8],
    /// The line on which it begins.
    pub line: u64,
    /// It begins at the body's start.
    pub is_first: bool,
    /// It ends at the body's end.
    pub is_last: bool,
}

impl Stretch<'_> {
    /// Bytes that hold whole records and nothing else.
    pub fn whole(bytes: &[u8]) -> Stretch<'_> {
        Stretch { bytes, line: 1, is_first: true, is_last: true }
    }
}

/// A record within a stretch or a piece.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    /// Before its line break, or whatever else divides it from the next.
    pub end: usize,
    /// How many lines end before `start`, and before `end`.
    pub lines: (u64, u64),
}

/// Where a scan stopped.
pub struct Scanned {
    /// The first byte that was not dealt with.
    pub start: usize,
    /// How many lines end before it.
    pub lines: u64,
    /// Why no record can be told from here on. Its place is this line, unless it has one. At the end of the
    /// last stretch, no fault means that all is read.
    pub fault: Option<Failure>,
}
