//! What the repository keeps of a file: its layout, its chunks and the cursor.

use batchline_api::{Chunk, to_json};
use serde::{Deserialize, Serialize};

use super::{digest::Digest, stream::Packing};

/// A partition's spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout<S> {
    pub path: String,
    /// Of the file as it is stored.
    pub length: u64,
    /// Noted for a stream, whose chunks are never held against the file again.
    pub version: Option<String>,
    pub packing: Packing,
    pub shape: S,
    pub body: Position,
    pub end: Option<u64>,
}

/// A place between records. It serves as the cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub byte: u64,
    pub line: u64,
}

/// Neighbouring records, from the first byte of the first to just before the line break of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: Position,
    pub end: Position,
    pub rows: u64,
    pub digest: Digest,
}

/// A chunk's bounds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub run: Run,
    /// No record followed it when it was cut.
    pub last: bool,
}

impl Run {
    #[inline]
    pub fn extend(&mut self, record: &Run) {
        self.end = record.end;
        self.rows += 1;
        self.digest.push(record.digest);
    }

    pub fn place(&self, path: &str) -> String {
        match (self.start.line, self.end.line) {
            (first, last) if first == last => place(path, first),
            (first, last) => format!("{path} lines {first}-{last}"),
        }
    }

    pub fn chunk(self, path: &str, last: bool) -> Chunk {
        Chunk { place: self.place(path), rows: self.rows, bounds: to_json(&Bounds { run: self, last }) }
    }
}

pub fn place(path: &str, line: u64) -> String {
    format!("{path} line {line}")
}
