//! Ranges of `_id`. Only the server compares ids, since it alone knows their order.

use batchline_api::{Chunk, Cut, Failure, Json, Result, from_json, quote, to_json};
use bson::{Bson, Document, RawBsonRef, RawDocument, doc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const CHUNK_BYTES_MAX: u64 = 32 << 20;

/// The BSON of `{_id: value}`, in hexadecimal. Extended JSON cannot tell every id from a document that looks like it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bound(String);

impl Bound {
    pub fn of(id: RawBsonRef<'_>) -> Bound {
        Bound(alone(id).iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn literal(&self) -> Result<Document> {
        let byte = |at| u8::from_str_radix(self.0.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..self.0.len()).step_by(2).map(byte).collect();
        let id = bytes.and_then(|bytes| Document::from_reader(bytes.as_slice()).ok()?.remove("_id"));
        id.map(|id| doc! { "$literal": id })
            .ok_or_else(|| Failure::fatal("the stored plan holds a broken `_id`"))
    }
}

fn alone(id: RawBsonRef<'_>) -> Vec<u8> {
    let mut document = bson::RawDocumentBuf::new();
    document.append(bson::raw::cstr!("_id"), id);
    document.into_bytes()
}

#[derive(Serialize, Deserialize)]
pub struct Range {
    pub after: Option<Bound>,
    pub last: Bound,
}

impl Range {
    /// A plain `$gt` would match ids of its own type only. In an expression it orders all types, by the index.
    pub fn query(&self, filter: &Document) -> Result<Document> {
        let mut all = vec![filter.clone(), doc! { "$expr": { "$lte": ["$_id", self.last.literal()?] } }];
        if let Some(after) = &self.after {
            all.push(doc! { "$expr": { "$gt": ["$_id", after.literal()?] } });
        }
        Ok(doc! { "$and": all })
    }

    /// Cuts the range by the ids that it now holds. `None` if there are none.
    pub fn divide(
        self,
        collection: &str,
        ids: Vec<bson::RawDocumentBuf>,
        rows_each: usize,
    ) -> Result<Option<Vec<Chunk>>> {
        let (mut cutter, mut cuts) = (Cutter::new(collection, rows_each, self.after), Vec::new());
        ids.into_iter().for_each(|entry| cutter.add(entry, &mut cuts));
        cutter.close(&mut cuts);
        let chunk = |cut| if let Cut::Chunk(chunk) = cut { Some(chunk) } else { None };
        let mut pieces: Vec<_> = cuts.into_iter().filter_map(chunk).collect();
        let Some(end) = pieces.last_mut() else { return Ok(None) };
        // The document at which the range ended may be gone.
        end.bounds = to_json(&Range { last: self.last, ..from_json(&end.bounds)? });
        Ok(Some(pieces))
    }
}

pub fn id_of(document: &RawDocument) -> RawBsonRef<'_> {
    document.get("_id").ok().flatten().unwrap_or(RawBsonRef::Null)
}

/// Whole numbers keep their order, which a target's index likes.
pub fn identity(id: RawBsonRef<'_>) -> u64 {
    match id.as_i64().or(id.as_i32().map(i64::from)) {
        Some(number) => number.cast_unsigned() ^ 1 << 63,
        None => xxh3_64(&alone(id)),
    }
}

pub fn show(id: RawBsonRef<'_>) -> String {
    match id {
        RawBsonRef::String(text) => quote(text),
        RawBsonRef::ObjectId(id) => id.to_string(),
        _ => Bson::try_from(id)
            .map_or("?".to_owned(), |id| id.into_relaxed_extjson().to_string().chars().take(100).collect()),
    }
}

/// Cuts a run of `{_id, size}` into chunks.
pub struct Cutter {
    collection: String,
    rows_max: u64,
    after: Option<Bound>,
    open: Option<Open>,
}

struct Open {
    first: String,
    last: bson::RawDocumentBuf,
    rows: u64,
    bytes: u64,
}

impl Cutter {
    pub fn new(collection: &str, rows_max: usize, after: Option<Bound>) -> Cutter {
        Cutter { collection: collection.to_owned(), rows_max: rows_max as u64, after, open: None }
    }

    pub fn add(&mut self, entry: bson::RawDocumentBuf, cuts: &mut Vec<Cut>) {
        let size = entry.get_i32("size").unwrap_or(0).unsigned_abs().into();
        if self.open.as_ref().is_some_and(|open| open.bytes + size > CHUNK_BYTES_MAX) {
            self.close(cuts);
        }
        let (first, rows, bytes) = match self.open.take() {
            Some(open) => (open.first, open.rows + 1, open.bytes + size),
            None => (show(id_of(&entry)), 1, size),
        };
        self.open = Some(Open { first, last: entry, rows, bytes });
        if rows >= self.rows_max {
            self.close(cuts);
        }
    }

    pub fn close(&mut self, cuts: &mut Vec<Cut>) {
        let Some(Open { first, last, rows, .. }) = self.open.take() else { return };
        let place = match rows {
            1 => format!("{} _id {first}", self.collection),
            _ => format!("{} _id {first} to {}", self.collection, show(id_of(&last))),
        };
        let last = Bound::of(id_of(&last));
        let cursor: Json = to_json(&last);
        let bounds = to_json(&Range { after: self.after.replace(last.clone()), last });
        cuts.extend([Cut::Chunk(Chunk { place, bounds, rows }), Cut::Cursor(cursor)]);
    }
}
