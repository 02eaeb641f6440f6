//! Pieces that take the place of a chunk which has been read. Each carries its records, since the input may not
//! give the same ones again.

use std::sync::Arc;

use batchline_api::{BadRow, Failure, Identity, Read, Result, Rows, Unreadable, pack};
use batchline_proto::{Chunk, from_document, to_document};
use serde::{Deserialize, Serialize};

/// A piece that is still too large is divided again.
pub const PIECES_MAX: usize = 200;

/// What a piece holds beside its rows, in order of origin.
#[derive(Serialize, Deserialize)]
struct Record {
    origin: u32,
    id: Option<u64>,
    place: String,
    /// The reason and the text.
    unreadable: Option<(String, String)>,
}

pub fn divide(read: &Read, rows_each: usize) -> Result<Vec<Chunk>> {
    let readable = read.rows.origin.values().iter().map(|origin| (*origin, None));
    let unreadable =
        read.unreadable.iter().map(|it| (it.row.origin, Some((it.row.reason.clone(), it.text.clone()))));
    let record = |(origin, unreadable)| {
        let id = read.identity.as_ref().map(|identity| identity(origin));
        Record { origin, id, place: (read.place)(origin), unreadable }
    };
    let mut records: Vec<_> = readable.chain(unreadable).map(record).collect();
    records.sort_by_key(|record| record.origin);
    let mut next_row = 0;
    let piece = |records: &[Record]| {
        let count = records.iter().filter(|record| record.unreadable.is_none()).count();
        let rows = pack::encode(&read.rows.batch.slice(next_row, count));
        let rows = rows.map_err(|error| Failure::fatal(format!("cannot divide a chunk: {error}")))?;
        next_row += count;
        // JSON holds no NUL.
        let bytes = [to_document(&records).as_bytes(), b"\0", &rows].concat();
        Ok(Chunk {
            place: format!("{} and the {} records after", records[0].place, records.len() - 1),
            bounds_json: to_document(&()),
            rows: records.len() as u64,
            carried: Some(compress(&bytes)),
            ..Chunk::default()
        })
    };
    records.chunks(rows_each.max(records.len().div_ceil(PIECES_MAX))).map(piece).collect()
}

pub fn unpack(bytes: &[u8]) -> Result<Read> {
    let end = bytes.iter().position(|byte| *byte == 0).ok_or_else(|| damaged("it has no rows"))?;
    let records: Arc<[Record]> = from_document(str::from_utf8(&bytes[..end]).map_err(damaged)?)?;
    let batch = pack::decode(&bytes[end + 1..]).map_err(damaged)?;
    let origin = records.iter().filter(|it| it.unreadable.is_none()).map(|it| it.origin).collect();
    let unreadable = records.iter().filter_map(|record| {
        let (reason, text) = record.unreadable.clone()?;
        Some(Unreadable { row: BadRow { origin: record.origin, reason }, text })
    });
    let (placed, named) = (records.clone(), records.clone());
    let identity = move |origin| find(&named, origin).and_then(|it| it.id).unwrap_or(origin.into());
    Ok(Read {
        rows: Rows { batch, origin },
        unreadable: unreadable.collect(),
        place: Box::new(move |origin| find(&placed, origin).map(|it| it.place.clone()).unwrap_or_default()),
        identity: Some(Arc::new(identity) as Identity),
    })
}

fn find(records: &[Record], origin: u32) -> Option<&Record> {
    records.binary_search_by_key(&origin, |record| record.origin).ok().map(|at| &records[at])
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(bytes)
}

pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    lz4_flex::block::decompress_size_prepended(bytes).map_err(damaged)
}

fn damaged(why: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!("the rows that the repository kept for this chunk are damaged: {why}"))
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Int64Array, RecordBatch};

    use super::*;

    /// Origin, value or reason, place and id.
    fn listed(read: &Read) -> Vec<String> {
        let values = read.rows.batch.column(0).as_any().downcast_ref::<Int64Array>().unwrap().values();
        let rows =
            read.rows.origin.values().iter().zip(values).map(|(origin, value)| (*origin, value.to_string()));
        let mut all: Vec<_> =
            rows.chain(read.unreadable.iter().map(|it| (it.row.origin, it.text.clone()))).collect();
        all.sort();
        let id = read.identity.as_ref().unwrap();
        all.iter().map(|(origin, text)| format!("{text} {} {}", (read.place)(*origin), id(*origin))).collect()
    }

    #[test]
    fn pieces_of_any_size_hold_what_the_whole_held() {
        let (good, bad): (Vec<u32>, Vec<u32>) = (0..500).partition(|origin| origin % 7 > 1);
        let values = Arc::new(Int64Array::from_iter_values(good.iter().map(|origin| i64::from(*origin) * 3)));
        let batch = RecordBatch::try_from_iter([("n", values as ArrayRef)]).unwrap();
        let unreadable =
            |origin| Unreadable { row: BadRow { origin, reason: "no".into() }, text: format!("\0{origin}") };
        let whole = Read {
            unreadable: bad.into_iter().map(unreadable).collect(),
            identity: Some(Arc::new(|origin| u64::MAX - u64::from(origin))),
            ..Read::new(Rows { batch, origin: good.into() }, |origin| format!("line {origin}"))
        };
        for rows_each in [1, 3, 7, 499, 1000] {
            let pieces = divide(&whole, rows_each).unwrap();
            assert!(pieces.len() <= PIECES_MAX);
            let read = |piece: &Chunk| unpack(&decompress(piece.carried.as_ref().unwrap()).unwrap()).unwrap();
            assert_eq!(
                pieces.iter().flat_map(|piece| listed(&read(piece))).collect::<Vec<_>>(),
                listed(&whole)
            );
        }
    }
}
