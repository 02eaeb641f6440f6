//! Cuts a user's reader into carried chunks.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Chunk, Cut, Cx, Failure, Json, Kind, Partition, Read, Result, Rows, Source, Survey, Unreadable,
    Zone, async_trait, from_json, pack, quote, to_json,
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use super::{encode::Encoder, reader::AsyncReader};
use crate::{
    Context,
    error::{guarded, guarded_async},
};

/// A chunk ends with the item that takes it past this.
const CHUNK_BYTES: usize = 8 << 20;
/// What a slow reader has given is stored after this long, so that it is worked on and not read again.
const CHUNK_TIME: Duration = Duration::from_secs(1);

pub struct Items<R: AsyncReader> {
    name: String,
    options: R::Options,
    schema: SchemaRef,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    partition: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    /// How many items came before.
    items: u64,
    checkpoint: Json,
}

#[derive(Serialize, Deserialize)]
struct Bounds {
    before: u64,
    count: u32,
}

impl<R: AsyncReader> Items<R> {
    pub fn new(name: String, options: R::Options) -> Result<Items<R>> {
        let schema = Encoder::<R::Item>::new()?.finish(&Zone::default())?.rows.batch.schema();
        if schema.fields().is_empty() {
            return Err(Failure::invalid("a reader's item must be a struct with at least one field"));
        }
        Ok(Items { name, options, schema })
    }

    fn label(&self, spec: &Spec) -> String {
        spec.partition.as_ref().map_or_else(|| self.name.clone(), |part| format!("{} {part}", self.name))
    }

    async fn open(&self, cx: &Cx, spec: &Json, cursor: Option<Json>) -> Result<Walk<R>> {
        let (spec, cursor) =
            (from_json::<Spec>(spec)?, cursor.as_ref().map(from_json::<Cursor>).transpose()?);
        let label = self.label(&spec);
        let context = Context { partition: spec.partition.map(Into::into), ..Context::new(cx) };
        let opened = guarded_async(async {
            let from = cursor.as_ref().map(|cursor| from_json(&cursor.checkpoint)).transpose()?;
            R::open(&self.options, from, &context).await
        });
        let reader = opened.await.map_err(|error| of_no_row(error).at(&label))?;
        Ok(Walk { reader, label, items: cursor.map_or(0, |cursor| cursor.items), refused_at: None })
    }
}

/// With no item in hand there is nothing to skip.
fn of_no_row(error: crate::Error) -> Failure {
    let failure = Failure::from(error);
    Failure { kind: if failure.kind == Kind::Row { Kind::Fatal } else { failure.kind }, ..failure }
}

#[async_trait]
impl<R: AsyncReader> Source for Items<R> {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let named = guarded_async(async { R::partitions(&self.options, &Context::new(cx)).await });
        let names = named.await.map_err(of_no_row)?;
        let mut seen = BTreeSet::new();
        if let Some(twice) = names.iter().flatten().find(|name| !seen.insert(*name)) {
            return Err(Failure::fatal(format!(
                "`{}` lists the partition {} twice",
                self.name,
                quote(twice)
            )));
        }
        let names = names.map_or(vec![None], |names| names.into_iter().map(Some).collect());
        let specs = names.into_iter().map(|partition| Spec { partition });
        let partitions =
            specs.map(|spec| Partition { label: self.label(&spec), spec: to_json(&spec) }).collect();
        Ok(Survey { schemas: vec![self.schema.clone()], partitions, ..Survey::default() })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        let chunks = stream::once(async move { self.open(cx, &spec, cursor).await }).map_ok(move |walk| {
            stream::try_unfold(Some(walk), move |walk| async move {
                let Some(mut walk) = walk else { return Ok(None) };
                let (cuts, goes_on) = walk.next_chunk(cx).await?;
                Ok::<_, Failure>(Some((stream::iter(cuts).map(Ok), goes_on.then_some(walk))))
            })
        });
        chunks.try_flatten().try_flatten().boxed()
    }

    async fn read(&self, _: &Cx, _: &Json, _: &Json) -> Result<Read> {
        Err(Failure::fatal("the chunk has lost the items that it carried"))
    }

    fn unpack(&self, _: &Cx, spec: &Json, bounds: &Json, bytes: Vec<u8>) -> Result<Read> {
        let (label, Bounds { before, count }) = (self.label(&from_json(spec)?), from_json(bounds)?);
        let (rows, unreadable) = unpack(&bytes, count)
            .map_err(|reason| Failure::fatal(format!("the stored items cannot be read: {reason}")))?;
        let place = move |origin| item_place(&label, before + u64::from(origin));
        Ok(Read { unreadable, ..Read::new(rows, place) })
    }
}

fn item_place(label: &str, before: u64) -> String {
    format!("{label} item {}", before + 1)
}

struct Walk<R> {
    reader: R,
    label: String,
    items: u64,
    /// The checkpoint after the last item, if that was refused.
    refused_at: Option<Json>,
}

impl<R: AsyncReader> Walk<R> {
    /// Also says whether there may be more.
    async fn next_chunk(&mut self, cx: &Cx) -> Result<(Vec<Cut>, bool)> {
        let (mut encoder, mut bad, mut reason_bytes) = (Encoder::<R::Item>::new()?, Vec::new(), 0);
        let (before, began, mut count) = (self.items, Instant::now(), 0);
        // Only the end of the chunk shows whether each can be encoded.
        let mut items = Vec::new();
        let goes_on = loop {
            let taken = match guarded_async(async { self.reader.next().await }).await.map_err(Failure::from) {
                Ok(None) => break false,
                Ok(Some(item)) => {
                    self.refused_at = None;
                    encoder.push(count, &item).map(|()| items.push((count, item)))
                }
                Err(failure) if failure.kind == Kind::Row => self.moved_past(failure).map(|reason| {
                    reason_bytes += reason.len();
                    bad.push((count, reason, String::new()));
                }),
                Err(failure) => Err(failure),
            };
            taken.map_err(|failure| failure.at(item_place(&self.label, self.items)))?;
            (self.items, count) = (self.items + 1, count + 1);
            let is_full = count as usize >= cx.chunk_rows || encoder.bytes() + reason_bytes >= CHUNK_BYTES;
            if is_full || began.elapsed() >= CHUNK_TIME {
                break true;
            }
        };
        let mut cuts = Vec::new();
        if count > 0 {
            let encoded = encoder.finish(&cx.scope.zone)?;
            for BadRow { origin, reason } in encoded.bad {
                let (_, item) = &items[items.partition_point(|(at, _)| *at < origin)];
                let text = guarded(|| Ok(serde_json::to_string(item)?)).unwrap_or_default();
                bad.push((origin, reason, text));
            }
            let place = format!("{} items {}-{}", self.label, before + 1, self.items);
            let chunk = Chunk { place, bounds: to_json(&Bounds { before, count }), rows: count.into() };
            cuts.push(Cut::Carried(chunk, pack(&encoded.rows, bad)?));
        }
        if goes_on {
            cuts.push(Cut::Cursor(to_json(&Cursor { items: self.items, checkpoint: self.checkpoint()? })));
        }
        Ok((cuts, goes_on))
    }

    /// Read back at once, so that one that is of no use shows before a crash needs it.
    fn checkpoint(&self) -> Result<Json> {
        let stored = guarded(|| {
            let json = serde_json::to_value(self.reader.checkpoint())?;
            R::Checkpoint::deserialize(&json)?;
            Ok(json)
        });
        stored.map_err(|error| {
            Failure::fatal(format!("the checkpoint cannot be stored: {error}")).at(&self.label)
        })
    }

    /// Gives the reason for the reject. A reader that stays at a bad item would give rejects without end.
    fn moved_past(&mut self, refusal: Failure) -> Result<String> {
        let checkpoint = Some(self.checkpoint()?);
        if checkpoint == self.refused_at {
            return Err(Failure::fatal(format!("the reader does not move past a bad item: {refusal}"))
                .advise("advance its checkpoint before it gives a row error"));
        }
        self.refused_at = checkpoint;
        Ok(refusal.to_string())
    }
}

/// An item's origin, its fault, and the item as JSON if there is one.
type BadItem = (u32, String, String);

/// A line of JSON with the bad items, and then the others.
fn pack(rows: &Rows, mut bad: Vec<BadItem>) -> Result<Vec<u8>> {
    bad.sort_by_key(|(origin, ..)| *origin);
    let batch = pack::encode(&rows.batch).map_err(|error| Failure::fatal(error.to_string()))?;
    Ok([to_json(&bad).to_string().as_bytes(), b"\n", &batch].concat())
}

fn unpack(bytes: &[u8], count: u32) -> Result<(Rows, Vec<Unreadable>), String> {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let bad: Vec<BadItem> =
        serde_json::from_slice(parts.next().unwrap_or_default()).map_err(|error| error.to_string())?;
    let batch = pack::decode(parts.next().unwrap_or_default())?;
    let is_good = |origin: &u32| bad.binary_search_by_key(origin, |(origin, ..)| *origin).is_err();
    let rows = Rows { batch, origin: (0..count).filter(is_good).collect() };
    if rows.len() != rows.batch.num_rows() {
        return Err("their count is wrong".to_owned());
    }
    let unreadable = |(origin, reason, text)| Unreadable { row: BadRow { origin, reason }, text };
    Ok((rows, bad.into_iter().map(unreadable).collect()))
}
