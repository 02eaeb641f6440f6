use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::Schema;
use batchline_api::{
    Begun, Chunk, Column, Cut, Cx, Host, Json, Progress, Read, Receipt, Resources, Result, Rows, Scope,
    Source, Staged, Tally, Type, async_trait,
};
use batchline_connectors::stage;
use futures::{TryStreamExt, future::try_join_all};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{assert_mentions, build};

/// Numbers its pieces downwards, since ids say nothing of order.
#[derive(Default)]
struct Repository {
    pieces: Vec<(u64, Vec<u8>)>,
    fetches: AtomicUsize,
}

#[async_trait]
impl Host for Repository {
    async fn dead_attempts(&self, _: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn waiting_for(&self, _: Option<String>) {}

    async fn staged(&self, stage: &str, after: Option<i64>) -> Result<Vec<Staged>> {
        assert_eq!(stage, "orders");
        let all = (0..).zip(&self.pieces).map(|(at, (rows, bytes))| Staged {
            piece: -at,
            rows: *rows,
            kind: bytes.first_chunk().copied().map_or(0, u64::from_be_bytes),
        });
        Ok(all.filter(|it| after.is_none_or(|after| it.piece < after)).take(3).collect())
    }

    async fn staged_bytes(&self, piece: i64) -> Result<Vec<u8>> {
        self.fetches.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
        Ok(self.pieces[-piece as usize].1.clone())
    }
}

/// Text and numeric differ only in their field's metadata.
fn batch(ids: std::ops::Range<i64>, ty: Type, width: usize) -> RecordBatch {
    let texts: StringArray =
        ids.clone().map(|id| (id % 5 > 0).then(|| id.to_string().repeat(width))).collect();
    let columns: Vec<ArrayRef> = vec![Arc::new(Int64Array::from_iter_values(ids)), Arc::new(texts)];
    let schema = Schema::new(vec![Column::field("id", Type::BigInt), Column::field("value", ty)]);
    RecordBatch::try_new(Arc::new(schema), columns).unwrap()
}

async fn written(batch: &RecordBatch) -> Option<Vec<u8>> {
    let (sink, cx) =
        (build(stage::writer, &Resources::default(), "orders").unwrap(), Cx::detached(Scope::default()));
    let Begun::Fresh(mut write) = sink.begin(&cx, 1).await.unwrap() else {
        panic!("a stage has no receipts")
    };
    assert_eq!(write.write(&cx, &Rows::new(batch.clone())).await.unwrap(), []);
    write
        .commit(&cx, &Receipt { claim: cx.claim, tally: Tally::default(), progress: Progress::Done })
        .await
        .unwrap()
}

struct Stage {
    source: Box<dyn Source>,
    cx: Cx,
    repository: Arc<Repository>,
}

impl Stage {
    fn holding(pieces: Vec<(u64, Vec<u8>)>, chunk_rows: usize) -> Stage {
        let repository = Arc::new(Repository { pieces, ..Repository::default() });
        let cx = Cx { chunk_rows, host: repository.clone(), ..Cx::detached(Scope::default()) };
        Stage { source: build(stage::reader, &Resources::default(), "orders").unwrap(), cx, repository }
    }

    async fn of(batches: &[RecordBatch], chunk_rows: usize) -> Stage {
        let mut pieces = Vec::new();
        for batch in batches {
            pieces.extend(written(batch).await.map(|bytes| (batch.num_rows() as u64, bytes)));
        }
        Stage::holding(pieces, chunk_rows)
    }

    async fn split(&self, cursor: Option<Json>) -> Vec<(Chunk, Json)> {
        let cuts: Vec<_> = self.source.split(&self.cx, Json::Null, cursor).try_collect().await.unwrap();
        let pair = |pair: &[Cut]| match pair {
            [Cut::Chunk(chunk), Cut::Cursor(cursor)] => (chunk.clone(), cursor.clone()),
            other => panic!("unexpected cuts: {other:?}"),
        };
        cuts.chunks(2).map(pair).collect()
    }

    async fn read(&self, chunks: &[(Chunk, Json)]) -> Result<Vec<Read>> {
        try_join_all(chunks.iter().map(|(chunk, _)| self.source.read(&self.cx, &Json::Null, &chunk.bounds)))
            .await
    }

    async fn sizes(&self) -> Vec<u64> {
        self.split(None).await.iter().map(|(chunk, _)| chunk.rows).collect()
    }
}

fn singly<'a>(batches: impl Iterator<Item = &'a RecordBatch>) -> Vec<RecordBatch> {
    batches.flat_map(|batch| (0..batch.num_rows()).map(|at| batch.slice(at, 1))).collect()
}

#[tokio::test]
async fn rows_come_back_in_order_whatever_the_chunk_sizes() {
    for seed in 0..60 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut batches, mut next) = (Vec::new(), 0);
        for _ in 0..random.random_range(0..14) {
            let rows = *[0, 1, 2, 3, 9, 40].choose(random).unwrap();
            let ty = if random.random_bool(0.2) { Type::Numeric } else { Type::Text };
            batches.push(batch(next - 3..next + rows + 2, ty, 1).slice(3, rows as usize));
            next += rows;
        }
        let mut stage = Stage::of(&batches, random.random_range(1..30)).await;
        let survey = stage.source.survey(&stage.cx).await.unwrap();
        let expected = singly(batches.iter());
        let with_columns = if next == 0 { &batches } else { &expected };
        let schemas: indexmap::IndexSet<_> = with_columns.iter().map(RecordBatch::schema).collect();
        assert_eq!(survey.schemas, Vec::from_iter(schemas));
        assert_eq!(survey.rows_estimate, Some(next as u64));
        let mut chunks = stage.split(None).await;
        assert!(chunks.iter().all(|(chunk, _)| (1..=stage.cx.chunk_rows as u64).contains(&chunk.rows)));
        // A restart goes on from some cursor, under another chunk size.
        chunks.truncate(random.random_range(0..=chunks.len()));
        stage.cx.chunk_rows = random.random_range(1..100);
        chunks.extend(stage.split(chunks.last().map(|(_, cursor)| cursor.clone())).await);
        let reads = stage.read(&chunks).await.unwrap();
        assert_eq!(singly(reads.iter().map(|read| &read.rows.batch)), expected, "seed {seed}");
        let places = reads.iter().flat_map(|read| (0..read.rows.len() as u32).map(&read.place));
        assert!(places.eq((1..=next).map(|row| format!("stage orders row {row}"))), "seed {seed}");
    }
}

#[tokio::test]
async fn small_pieces_are_joined_within_rows_and_bytes() {
    assert_eq!(Stage::of(&vec![batch(0..3, Type::Text, 1); 7], 10).await.sizes().await, [9, 9, 3]);
    assert_eq!(Stage::of(&vec![batch(1..2, Type::Text, 6 << 20); 3], 10).await.sizes().await, [2, 1]);
}

#[tokio::test]
async fn slices_share_one_fetch() {
    let stage = Stage::of(&[batch(0..100, Type::Text, 1), batch(100..200, Type::Text, 1)], 10).await;
    let chunks = stage.split(None).await;
    assert_eq!(chunks[11].0.place, "stage orders rows 111-120");
    assert_eq!(stage.read(&chunks).await.unwrap().len(), 20);
    assert_eq!(stage.repository.fetches.load(Relaxed), 2);
}

#[tokio::test]
async fn only_the_rows_of_a_slice_are_kept() {
    let whole = batch(0..10_000, Type::Text, 1);
    assert!(written(&whole.slice(5000, 2)).await.unwrap().len() < 2000);
}

#[tokio::test]
async fn damage_is_an_error() {
    let good = written(&batch(0..9, Type::Text, 1)).await.unwrap();
    let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
    // The hash of the columns comes first, and is not read back.
    let damaged = (size_of::<u64>()..good.len()).flat_map(|at| [(9, flipped(at)), (9, good[..at].to_vec())]);
    for piece in damaged.chain([(10, good.clone())]) {
        let stage = Stage::holding(vec![piece], 10);
        assert_mentions(stage.read(&stage.split(None).await).await.err().unwrap(), &["`orders` is damaged"]);
    }
    assert_mentions(
        build(stage::reader, &Resources::default(), "{ name: a }").err().unwrap(),
        &["just a name"],
    );
}
