//! Inserts that can be undone, and that know their own earlier work from a true duplicate.

use std::collections::{HashMap, HashSet};

use batchline_api::Result;
use bson::{Binary, Bson, RawBsonRef, RawDocument, RawDocumentBuf, doc, spec::BinarySubtype};
use mongodb::options::FindOptions;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    command::{Refusal, change, send},
    layout::Batch,
    ledger::{Held, Ledger},
};
use crate::mongodb::{
    cells::{framed, nested},
    error::DUPLICATE_KEY,
};

/// How many whole documents are fetched at a time.
const FETCH: usize = 500;

/// The documents that an insert may add. None of them was there before.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    /// Their `_id` fields, one after another.
    ids: Binary,
    /// Eight bytes for each. Empty for derived ids, which nobody else would use.
    digests: Binary,
}

impl Intent {
    pub fn is_derived(&self) -> bool {
        self.digests.bytes.is_empty()
    }
}

/// The first field of a document, which is `_id`, as its bytes.
fn id_field(document: &[u8]) -> &[u8] {
    let first = RawDocument::from_bytes(document).ok().and_then(|it| it.iter_elements().next()?.ok());
    first.and_then(|id| document.get(4..4 + id.key().len() + 2 + id.size())).unwrap_or_default()
}

fn id_value(document: &[u8]) -> Option<RawBsonRef<'_>> {
    RawDocument::from_bytes(document).ok()?.get("_id").ok()?
}

fn to_bson(id: Option<RawBsonRef<'_>>) -> Bson {
    id.and_then(|id| id.try_into().ok()).unwrap_or(Bson::Null)
}

/// The lowest and highest id, if all are of one type whose order is the same under any collation.
fn ends(batch: &Batch) -> Option<[Bson; 2]> {
    let mut ranked = batch.documents().map(|document| {
        let id = id_value(document)?;
        let rank = match id {
            RawBsonRef::Int32(number) => (0, number.into(), &[][..]),
            RawBsonRef::Int64(number) => (0, number, &[][..]),
            RawBsonRef::Binary(it) if it.subtype == BinarySubtype::Generic => {
                (1, it.bytes.len() as i64, it.bytes)
            }
            _ => return None,
        };
        Some((rank, id))
    });
    let first = ranked.next()??;
    let (low, high) = ranked.try_fold((first, first), |(low, high), next| {
        let next = next?;
        Some((if next.0 < low.0 { next } else { low }, if next.0 > high.0 { next } else { high }))
    })?;
    (low.0.0 == high.0.0).then(|| [low.1, high.1].map(|id| to_bson(Some(id))))
}

/// Those ids of the batch that the collection already has. Most often one look at their range shows that none is.
async fn present(ledger: &Ledger, batch: &Batch) -> Result<Vec<RawDocumentBuf>> {
    let find = async |ids, limit: Option<i64>| {
        let options = FindOptions::builder().projection(doc! { "_id": 1 }).limit(limit).build();
        ledger.link.find_latest(&ledger.collection, doc! { "_id": Bson::Document(ids) }, options).await
    };
    if let Some([low, high]) = ends(batch)
        && find(doc! { "$gte": low, "$lte": high }, Some(1)).await?.is_empty()
    {
        return Ok(Vec::new());
    }
    find(among(batch.documents().map(id_value)), None).await
}

/// A regular expression is no `_id`, and under `$in` it would match others.
fn among<'a>(ids: impl Iterator<Item = Option<RawBsonRef<'a>>>) -> bson::Document {
    let is_operator =
        |id: &Bson| id.as_document().is_some_and(|it| it.keys().any(|key| key.starts_with('$')));
    let ids = ids.map(to_bson).filter(|id| !matches!(id, Bson::RegularExpression(_) | Bson::Undefined));
    doc! { "$in": ids.filter(|id| !is_operator(id)).collect::<Vec<_>>() }
}

/// The digest of each stored document with one of these ids, by its `_id` field.
async fn stored(ledger: &Ledger, ids: &[Option<RawBsonRef<'_>>]) -> Result<HashMap<Vec<u8>, u64>> {
    let mut digests = HashMap::new();
    for ids in ids.chunks(FETCH) {
        let filter = doc! { "_id": among(ids.iter().copied()) };
        let found = ledger.link.find_latest(&ledger.collection, filter, FindOptions::default()).await?;
        digests.extend(found.iter().map(|it| (id_field(it.as_bytes()).to_vec(), xxh3_64(it.as_bytes()))));
    }
    Ok(digests)
}

/// Gives the documents that are truly refused.
pub async fn insert(held: &mut Held, batch: &Batch, is_derived: bool) -> Result<Vec<Refusal>> {
    let before = present(&held.ledger, batch).await?;
    let before: HashSet<_> = before.iter().map(|it| id_field(it.as_bytes())).collect();
    let (mut ids, mut digests) = (Vec::new(), Vec::new());
    for document in batch.documents() {
        let id = id_field(document);
        if !before.contains(id) {
            ids.extend_from_slice(id);
            digests.extend((!is_derived).then(|| xxh3_64(document).to_le_bytes()).into_iter().flatten());
        }
    }
    let [ids, digests] = [ids, digests].map(|bytes| Binary { subtype: BinarySubtype::Generic, bytes });
    held.announce(&Intent { ids, digests }).await?;
    let command = held.command("insert").await?;
    let refusals = send(&held.ledger.link, &command, "documents", batch.documents()).await?;

    let (duplicates, mut refusals): (Vec<_>, Vec<_>) =
        refusals.into_iter().partition(|it| it.code == DUPLICATE_KEY);
    if duplicates.is_empty() {
        return Ok(refusals);
    }
    let ids: Vec<_> = duplicates.iter().map(|it| id_value(batch.document(it.at))).collect();
    let (stored, mut stale) = (stored(&held.ledger, &ids).await?, Vec::new());
    let mut first_alike = HashMap::new();
    for (at, document) in batch.documents().enumerate() {
        first_alike.entry(document).or_insert(at);
    }
    for duplicate in duplicates {
        let document = batch.document(duplicate.at);
        let is_new = !before.contains(id_field(document)) && first_alike[document] == duplicate.at;
        // A late attempt at this chunk got there first, perhaps with what the row was before it changed.
        match stored.get(id_field(document)) {
            Some(digest) if *digest == xxh3_64(document) && (is_derived || is_new) => {}
            Some(_) if is_derived => stale.push(duplicate.at),
            _ => refusals.push(duplicate),
        }
    }
    for at in stale {
        refusals.extend(replace(held, batch.document(at)).await?.map(|refusal| Refusal { at, ..refusal }));
    }
    Ok(refusals)
}

async fn replace(held: &Held, document: &[u8]) -> Result<Option<Refusal>> {
    let mut statement = Vec::new();
    framed(&mut statement, |out| {
        nested(out, "q", |out| out.extend_from_slice(id_field(document)));
        nested(out, "u", |out| out.extend_from_slice(&document[4..document.len() - 1]));
    });
    let command = held.command("update").await?;
    Ok(send(&held.ledger.link, &command, "updates", [statement.as_slice()].into_iter()).await?.pop())
}

/// Deletes what an intent's insert added. A document that is not as it was sent is someone else's, and stays.
pub async fn undo(held: &Held, Intent { ids, digests }: &Intent) -> Result<()> {
    let (link, mut list) = (&held.ledger.link, Vec::new());
    framed(&mut list, |out| out.extend_from_slice(&ids.bytes));
    let fields = RawDocument::from_bytes(&list).and_then(|list| list.iter().collect::<Result<Vec<_>, _>>());
    let mut ids: Vec<_> =
        fields.map_err(|error| link.garbled(error))?.into_iter().map(|(_, id)| Some(id)).collect();
    if !digests.bytes.is_empty() {
        let stored: HashSet<_> = stored(&held.ledger, &ids).await?.into_values().collect();
        let mut sent = digests.bytes.as_chunks().0.iter().map(|digest| u64::from_le_bytes(*digest));
        ids.retain(|_| sent.next().is_some_and(|digest| stored.contains(&digest)));
    }
    let deletes = vec![doc! { "q": { "_id": among(ids.into_iter()) }, "limit": 0 }];
    let mut command = held.command("delete").await?;
    command.insert("deletes", deletes);
    change(link, command).await.map(drop)
}
