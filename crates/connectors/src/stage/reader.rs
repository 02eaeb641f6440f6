use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
};

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use batchline_api::{
    Cut, Cx, Failure, Json, Node, Partition, Read, Result, Rows, Setup, Source, Staged, Survey, async_trait,
    from_json,
};
use futures::{
    Stream, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use indexmap::IndexMap;
use tokio::sync::OnceCell;

use super::{
    piece,
    split::{self, Bounds, Cursor, Cutter, Shape},
};

const PIECES_KEPT: usize = 2;
const FETCHES_AT_ONCE: usize = 4;

pub fn reader(options: &Node, _setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    Ok(Box::new(Reader { name: super::name(options)?, kept: Mutex::default() }))
}

/// Filled by the first task that asks, while the others wait for it.
type Slot = Arc<OnceCell<RecordBatch>>;

struct Reader {
    name: String,
    /// The pieces that chunks began with lately, the newest last.
    kept: Mutex<VecDeque<(i64, Slot)>>,
}

impl Reader {
    fn pieces<'a>(&'a self, cx: &'a Cx, after: Option<i64>) -> impl Stream<Item = Result<Staged>> + 'a {
        let pages = stream::try_unfold(after, move |after| async move {
            let page = cx.host.staged(&self.name, after).await?;
            let last = page.last().map(|staged| staged.piece);
            Ok::<_, Failure>(last.map(|last| (stream::iter(page).map(Ok), Some(last))))
        });
        pages.try_flatten()
    }

    /// A piece of over half a chunk is not worth joining, so the splitter need not fetch it.
    async fn shape(&self, cx: &Cx, staged: Staged) -> Result<(Staged, Option<Shape>)> {
        if staged.rows > cx.chunk_rows as u64 / 2 {
            return Ok((staged, None));
        }
        Ok((staged, Some(Shape::of(&piece::fetch(cx, &self.name, staged.piece).await?))))
    }

    fn slot(&self, piece: i64) -> Slot {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, slot)) = kept.iter().find(|(id, _)| *id == piece) {
            return slot.clone();
        }
        if kept.len() == PIECES_KEPT {
            kept.pop_front();
        }
        kept.push_back_mut((piece, Slot::default())).1.clone()
    }

    async fn whole(&self, cx: &Cx, pieces: &[i64]) -> Result<RecordBatch> {
        let fetch = |piece| piece::fetch(cx, &self.name, piece);
        if let [only] = *pieces {
            return self.slot(only).get_or_try_init(|| fetch(only)).await.cloned();
        }
        let batches: Vec<_> =
            stream::iter(pieces.to_vec()).map(fetch).buffered(FETCHES_AT_ONCE).try_collect().await?;
        let schema =
            batches.first().ok_or_else(|| Failure::fatal("the stored chunk names no piece"))?.schema();
        concat_batches(&schema, &batches)
            .map_err(|error| piece::damaged(&self.name, pieces[0], &error.to_string()))
    }
}

#[async_trait]
impl Source for Reader {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let (mut survey, mut rows) = (Survey::default(), 0);
        let (mut with_rows, mut empty) = (IndexMap::new(), IndexMap::new());
        let mut pieces = pin!(self.pieces(cx, None));
        while let Some(staged) = pieces.try_next().await? {
            rows += staged.rows;
            let samples = if staged.rows > 0 { &mut with_rows } else { &mut empty };
            samples.entry(staged.kind).or_insert(staged.piece);
        }
        for piece in if rows > 0 { with_rows } else { empty }.into_values() {
            survey.schemas.push(self.whole(cx, &[piece]).await?.schema());
        }
        survey.rows_estimate = Some(rows);
        if rows > 0 {
            survey.partitions.push(Partition { label: format!("stage {}", self.name), spec: Json::Null });
        }
        Ok(survey)
    }

    fn split<'a>(&'a self, cx: &'a Cx, _spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        let cursor: Cursor = match cursor.as_ref().map(from_json).transpose() {
            Ok(cursor) => cursor.unwrap_or_default(),
            Err(failure) => return stream::iter([Err(failure)]).boxed(),
        };
        let mut cutter = Cutter::new(cx.chunk_rows.max(1) as u64, cursor);
        let with_rows = self.pieces(cx, cursor.after).try_filter(|staged| future::ready(staged.rows > 0));
        let shaped = with_rows.map_ok(move |staged| self.shape(cx, staged));
        let until_end = shaped.try_buffered(FETCHES_AT_ONCE).map_ok(Some).chain(stream::iter([Ok(None)]));
        let chunks = until_end.map_ok(move |next| {
            let last = next.is_none().then(|| cutter.close()).flatten();
            let complete = next.map(|(staged, shape)| cutter.take(staged, shape));
            let chunks = complete.into_iter().flatten().chain(last);
            stream::iter(chunks.flat_map(move |chunk| split::cuts(&self.name, chunk)).map(Ok))
        });
        // Ends at the first failure, so that no cursor can pass a piece that was not cut.
        let until_failure = |failed: &mut bool, cut: Result<Cut>| {
            future::ready((!std::mem::replace(failed, cut.is_err())).then_some(cut))
        };
        chunks.try_flatten().scan(false, until_failure).boxed()
    }

    async fn read(&self, cx: &Cx, _spec: &Json, bounds: &Json) -> Result<Read> {
        let Bounds { pieces, offset, rows, rows_before } = from_json(bounds)?;
        let whole = self.whole(cx, &pieces).await?;
        if offset.saturating_add(rows) > whole.num_rows() as u64 {
            return Err(piece::damaged(&self.name, pieces[0], "it holds fewer rows than were written"));
        }
        let name = self.name.clone();
        Ok(Read {
            identity: None,
            rows: Rows::new(whole.slice(offset as usize, rows as usize)),
            unreadable: Vec::new(),
            place: Box::new(move |origin| split::place(&name, rows_before + u64::from(origin) + 1, 1)),
        })
    }
}
