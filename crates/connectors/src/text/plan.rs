//! What the repository keeps of a file: its layout, its chunks and the cursor.

use std::num::NonZeroU64;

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
    /// The number of the next record, in a format where lines do not tell records apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<NonZeroU64>,
}

impl Position {
    pub fn new(byte: u64, line: u64) -> Position {
        Position { byte, line, item: None }
    }

    /// The start of a body whose records are to be numbered.
    pub fn first_item(byte: u64, line: u64) -> Position {
        Position { byte, line, item: Some(NonZeroU64::MIN) }
    }

    #[inline]
    pub(super) fn after(self, bytes: usize, lines: u64, records: usize) -> Position {
        let item = self.item.map(|item| item.saturating_add(records as u64));
        Position { byte: self.byte + bytes as u64, line: self.line + lines, item }
    }

    pub(super) fn place(self, path: &str) -> String {
        let line = place(path, self.line);
        self.item.map_or_else(|| line.clone(), |item| format!("{line}, item {item}"))
    }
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
        let lines = match (self.start.line, self.end.line) {
            (first, last) if first == last => place(path, first),
            (first, last) => format!("{path} lines {first}-{last}"),
        };
        match self.start.item {
            None => lines,
            Some(item) if self.rows == 1 => format!("{lines}, item {item}"),
            Some(first) => format!("{lines}, items {first}-{}", first.saturating_add(self.rows - 1)),
        }
    }

    pub fn chunk(self, path: &str, last: bool) -> Chunk {
        Chunk { place: self.place(path), rows: self.rows, bounds: to_json(&Bounds { run: self, last }) }
    }
}

pub fn place(path: &str, line: u64) -> String {
    format!("{path} line {line}")
}
