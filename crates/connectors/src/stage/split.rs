//! Cuts large pieces into chunks, and joins small ones.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use batchline_api::{Chunk, Cut, Staged, to_json};
use serde::{Deserialize, Serialize};

/// Pieces are joined only up to this much memory.
const JOINED_BYTES_MAX: usize = 16 << 20;
/// Each piece costs its chunk a call.
const JOINED_PIECES_MAX: usize = 1000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The last piece that has been cut to its end.
    pub after: Option<i64>,
    /// The rows of the next piece that have been cut.
    offset: u64,
    /// The rows of the stage that have been cut.
    rows: u64,
}

/// `rows` rows of these pieces laid end to end, from `offset` on.
#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub pieces: Vec<i64>,
    pub offset: u64,
    pub rows: u64,
    pub rows_before: u64,
}

/// What decides whether a piece can be joined to its neighbours.
pub struct Shape {
    schema: SchemaRef,
    bytes: usize,
}

impl Shape {
    pub fn of(batch: &RecordBatch) -> Shape {
        let sizes = batch.columns().iter().map(|array| {
            array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
        });
        Shape { schema: batch.schema(), bytes: sizes.sum() }
    }
}

pub struct Cutter {
    chunk_rows: u64,
    cursor: Cursor,
    /// Small pieces that the next may still join.
    open: Option<(Bounds, Shape)>,
}

impl Cutter {
    pub fn new(chunk_rows: u64, cursor: Cursor) -> Cutter {
        Cutter { chunk_rows, cursor, open: None }
    }

    /// The chunks that are complete once `piece` is known. One with no `shape` is never joined.
    pub fn take(
        &mut self,
        Staged { piece, rows, .. }: Staged,
        shape: Option<Shape>,
    ) -> impl Iterator<Item = (Bounds, Cursor)> + use<> {
        let (before, chunk_rows) = (self.cursor, self.chunk_rows);
        let rest = rows.saturating_sub(before.offset);
        let joins = shape.as_ref().is_some_and(|shape| self.has_room(rest, shape));
        let closed = if joins { None } else { self.close() };
        let end = Cursor { after: Some(piece), offset: 0, rows: before.rows + rest };
        self.cursor = end;
        let sliced = if shape.is_some() { 0 } else { rest };
        if let Some(Shape { schema, bytes }) = shape {
            let bounds =
                Bounds { pieces: Vec::new(), offset: before.offset, rows: 0, rows_before: before.rows };
            let (bounds, joined) = self.open.get_or_insert((bounds, Shape { schema, bytes: 0 }));
            bounds.pieces.push(piece);
            bounds.rows += rest;
            joined.bytes += bytes;
        }
        let slices = (0..sliced).step_by(chunk_rows as usize).map(move |done| {
            let (offset, rows_before) = (before.offset + done, before.rows + done);
            let rows = chunk_rows.min(rest - done);
            let within = Cursor { after: before.after, offset: offset + rows, rows: rows_before + rows };
            let cursor = if done + rows == rest { end } else { within };
            (Bounds { pieces: vec![piece], offset, rows, rows_before }, cursor)
        });
        closed.into_iter().chain(slices)
    }

    fn has_room(&self, rows: u64, shape: &Shape) -> bool {
        self.open.as_ref().is_some_and(|(bounds, joined)| {
            joined.schema == shape.schema
                && joined.bytes + shape.bytes <= JOINED_BYTES_MAX
                && bounds.rows + rows <= self.chunk_rows
                && bounds.pieces.len() < JOINED_PIECES_MAX
        })
    }

    pub fn close(&mut self) -> Option<(Bounds, Cursor)> {
        self.open.take().map(|(bounds, _)| (bounds, self.cursor))
    }
}

/// `first` counts from 1.
pub fn place(stage: &str, first: u64, rows: u64) -> String {
    match rows {
        1 => format!("stage {stage} row {first}"),
        _ => format!("stage {stage} rows {first}-{}", first + rows - 1),
    }
}

pub fn cuts(stage: &str, (bounds, cursor): (Bounds, Cursor)) -> [Cut; 2] {
    let place = place(stage, bounds.rows_before + 1, bounds.rows);
    [Cut::Chunk(Chunk { place, bounds: to_json(&bounds), rows: bounds.rows }), Cut::Cursor(to_json(&cursor))]
}
