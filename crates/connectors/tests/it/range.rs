use arrow_array::{cast::AsArray, types::Int64Type};
use batchline_api::{Chunk, Cut, Cx, Json, Resources, Result, Scope, Source, Type, Value};
use batchline_connectors::range;
use futures::TryStreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{assert_mentions, build};

fn reader(options: &str) -> Result<Box<dyn Source>> {
    build(range::reader, &Resources::default(), options)
}

fn cx(chunk_rows: usize) -> Cx {
    Cx { chunk_rows, ..Cx::detached(Scope::default()) }
}

/// The chunks of each partition that does not fork, in order.
async fn leaves(source: &dyn Source, cx: &Cx) -> Vec<Vec<Chunk>> {
    let (mut pending, mut leaves) = (source.survey(cx).await.unwrap().partitions, Vec::new());
    while let Some(partition) = pending.pop() {
        let split = |cursor| source.split(cx, partition.spec.clone(), cursor).try_collect::<Vec<_>>();
        let cuts = split(None).await.unwrap();
        let (mut forks, mut chunks) = (Vec::new(), Vec::new());
        for (at, cut) in cuts.iter().enumerate() {
            match cut {
                Cut::Fork(fork) => forks.push(fork.clone()),
                Cut::Chunk(chunk) | Cut::Carried(chunk, _) => chunks.push(chunk.clone()),
                Cut::Cursor(cursor) if at + 3 >= cuts.len() => {
                    assert_eq!(split(Some(cursor.clone())).await.unwrap(), cuts[at + 1..]);
                }
                Cut::Cursor(_) => {}
            }
        }
        assert!(forks.is_empty() || chunks.is_empty() && (2..=8).contains(&forks.len()));
        assert_eq!(cuts.len(), forks.len() + 2 * chunks.len());
        pending.extend(forks.into_iter().rev());
        leaves.extend((!chunks.is_empty()).then_some(chunks));
    }
    leaves
}

#[tokio::test]
async fn chunks_cover_any_range_once_and_in_order() {
    for seed in 0..60 {
        let random = &mut StdRng::seed_from_u64(seed);
        let size = *[1, 7, 1000, 50_000, 500_000].choose(random).unwrap();
        let count = random.random_range(1..=size * 700);
        let from = *[i64::MIN, -count / 2, 1, i64::MAX - (count - 1)].choose(random).unwrap();
        let to = from + (count - 1);
        let (source, cx) = (reader(&format!("{{ from: {from}, to: {to} }}")).unwrap(), cx(size as usize));
        assert_eq!(source.survey(&cx).await.unwrap().rows_estimate, Some(count as u64));
        let chunks = leaves(&*source, &cx).await.concat();
        assert_eq!(chunks.len() as u64, (count as u64).div_ceil(size as u64), "seed {seed}");
        for (index, chunk) in (0..).zip(&chunks) {
            let (first, rows) = (from + index * size, size.min(count - index * size));
            assert_eq!(chunk.bounds, serde_json::json!({ "from": first, "to": first + (rows - 1) }));
            assert_eq!(chunk.rows, rows as u64);
        }
        let last = chunks.last().unwrap();
        let read = source.read(&cx, &Json::Null, &last.bounds).await.unwrap();
        let numbers = read.rows.batch["n"].as_primitive::<Int64Type>().values();
        assert!(numbers.iter().copied().eq(to - (last.rows as i64 - 1)..=to), "seed {seed}");
        assert_eq!((read.place)(last.rows as u32 - 1), format!("n {to}"));
    }
}

#[tokio::test]
async fn partitions_suit_the_chunk_size() {
    for (to, size, partitions, first) in [
        (1_000_000_000, 500_000, 250, "n 1-500000"),
        (6_400_000, 50_000, 2, "n 1-50000"),
        (1000, 1, 1, "n 1"),
        (0, 10, 0, ""),
    ] {
        let leaves = leaves(&*reader(&format!("{{ from: 1, to: {to} }}")).unwrap(), &cx(size)).await;
        assert_eq!((leaves.len(), leaves.first().map_or("", |it| &it[0].place)), (partitions, first));
    }
}

#[tokio::test]
async fn every_bigint_can_be_forked() {
    let (source, cx) = (reader(&format!("{{ from: {}, to: {} }}", i64::MIN, i64::MAX)).unwrap(), cx(1000));
    let mut spec = source.survey(&cx).await.unwrap().partitions.remove(0).spec;
    loop {
        match source.split(&cx, spec, None).try_collect::<Vec<_>>().await.unwrap().pop().unwrap() {
            Cut::Fork(last) => spec = last.spec,
            last => break assert_eq!(last, Cut::Cursor(i64::MAX.into())),
        }
    }
}

#[tokio::test]
async fn bounds_are_whole_numbers_or_values() {
    let values =
        [("count.n", Value::count(5)), ("half", Value::text("2.5")), ("none", Value::null(Type::BigInt))];
    let values = values.map(|(name, value)| (name.to_owned(), value)).into();
    let cx = Cx::detached(Scope { values, ..Scope::default() });
    let survey = async |to: &str| reader(&format!("from: -1\nto: {to}"))?.survey(&cx).await;
    assert_eq!(survey(":count.n").await.unwrap().partitions[0].label, "n -1 to 5");
    for (to, part) in
        [(":half", "2.5"), (":none", "null"), (":cout.n", "`count.n`"), ("9223372036854775808", "bigint")]
    {
        assert_mentions(survey(to).await.unwrap_err(), &[part, "line 2"]);
    }
}
