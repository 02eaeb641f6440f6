use std::sync::Arc;

use arrow_array::Array;
use batchline_api::{
    Chunk, Column, Cut, Cx, Json, Read, Rows, Scope, Source, Type, Value, Zone, convert::to_text,
    is_unique_on, type_of,
};
use bson::{Binary, Bson, DateTime, Decimal128, doc, oid::ObjectId, spec::BinarySubtype};
use futures::TryStreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Docs, writing::load};
use crate::{
    assert_mentions,
    postgres::{
        fixture::{origins, strict},
        reader::divided,
    },
};

async fn spec(reader: &dyn Source, cx: &Cx) -> Json {
    reader.survey(cx).await.unwrap().partitions.remove(0).spec
}

/// Each chunk with the cursor that follows it.
async fn split(reader: &dyn Source, cx: &Cx, spec: &Json, cursor: Option<Json>) -> Vec<(Chunk, Json)> {
    let cuts: Vec<_> = reader.split(cx, spec.clone(), cursor).try_collect().await.unwrap();
    let pair = |pair: &[Cut]| match pair {
        [Cut::Chunk(chunk), Cut::Cursor(cursor)] => (chunk.clone(), cursor.clone()),
        _ => panic!("{pair:?}"),
    };
    cuts.chunks(2).map(pair).collect()
}

async fn read_all(docs: &Docs, options: &str, cx: &Cx) -> Read {
    let reader = docs.reader(options).unwrap();
    let spec = spec(&*reader, cx).await;
    let [(chunk, _)] = split(&*reader, cx, &spec, None).await.try_into().unwrap();
    reader.read(cx, &spec, &chunk.bounds).await.unwrap()
}

fn lines(rows: &Rows) -> Vec<String> {
    let texts = |(field, array): (arrow_schema::FieldRef, _)| {
        to_text(&Column { ty: type_of(&field).unwrap(), array }, &Zone::default())
    };
    let columns: Vec<_> = rows.columns().map(texts).collect();
    let cells = |row| columns.iter().map(move |it| if it.is_null(row) { "~" } else { it.value(row) });
    (0..rows.len()).map(|row| cells(row).collect::<Vec<_>>().join("|")).collect()
}

fn mixed_ids(count: i32) -> Vec<Bson> {
    let mut random = StdRng::seed_from_u64(6);
    let id = |n: i32| match random.random_range(0..9) {
        0 => n.into(),
        1 => (i64::from(n) << 33).into(),
        2 => (f64::from(n) + 0.5).into(),
        3 => format!("${n}").into(),
        4 => ObjectId::from_bytes(random.random()).into(),
        5 => doc! { "a": n % 3, "b": [n] }.into(),
        6 => DateTime::from_millis((-n).into()).into(),
        7 => Binary { subtype: BinarySubtype::Generic, bytes: n.to_string().into() }.into(),
        _ => format!("{n}.25").parse::<Decimal128>().unwrap().into(),
    };
    (1..=count).map(id).chain([Bson::MinKey, Bson::Null, f64::NAN.into(), true.into()]).collect()
}

#[tokio::test]
async fn ids_of_mixed_types_are_each_read_once_from_any_cursor() {
    for (count, chunk_rows) in [(40, 1), (40, 7), (1996, 300)] {
        let Some(docs) = Docs::new().await else { return };
        let documents = mixed_ids(count).into_iter().zip(0..).map(|(id, n)| doc! { "_id": id, "n": n });
        docs.c().insert_many(documents).await.unwrap();
        let (reader, cx) = (docs.reader("columns: { n: integer }").unwrap(), Cx { chunk_rows, ..strict() });
        let (spec, expected) = (spec(&*reader, &cx).await, docs.show("n").await);
        docs.c().insert_one(doc! { "_id": Bson::MaxKey, "n": "after the step opened" }).await.unwrap();
        let (chunks, mut seen) = (split(&*reader, &cx, &spec, None).await, Vec::new());
        for (chunk, _) in &chunks {
            let read = reader.read(&cx, &spec, &chunk.bounds).await.unwrap();
            assert!(read.rows.len() as u64 == chunk.rows && read.rows.len() <= chunk_rows);
            seen.extend(lines(&read.rows));
        }
        assert_eq!(seen.join(" "), expected);
        assert_eq!(split(&*reader, &cx, &spec, Some(chunks[2].1.clone())).await, chunks[3..]);
    }
}

#[tokio::test]
async fn a_chunk_examines_only_its_own_documents() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_many(mixed_ids(500).into_iter().map(|id| doc! { "_id": id })).await.unwrap();
    let (reader, cx) = (docs.reader("").unwrap(), Cx { chunk_rows: 20, ..strict() });
    let spec = spec(&*reader, &cx).await;
    let chunks = split(&*reader, &cx, &spec, None).await;
    docs.run(doc! { "profile": 2 }).await;
    for (chunk, _) in &chunks {
        reader.read(&cx, &spec, &chunk.bounds).await.unwrap();
    }
    docs.run(doc! { "profile": 0 }).await;
    let frugal = doc! { "command.find": "c", "keysExamined": { "$lte": 22 }, "docsExamined": { "$lte": 22 } };
    let profile = docs.database.collection::<bson::Document>("system.profile");
    assert_eq!(profile.count_documents(frugal).await.unwrap(), chunks.len() as u64);
}

#[tokio::test]
async fn large_documents_make_short_chunks() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_many((1..=3).map(|id| doc! { "_id": id, "body": "x".repeat(12 << 20) })).await.unwrap();
    let (reader, cx) = (docs.reader("").unwrap(), strict());
    let chunks = split(&*reader, &cx, &spec(&*reader, &cx).await, None).await;
    assert_eq!(chunks.iter().map(|(chunk, _)| &chunk.place).collect::<Vec<_>>(), ["c _id 1 to 2", "c _id 3"]);
}

#[tokio::test]
async fn columns_are_typed_and_a_document_that_does_not_fit_is_one_bad_row() {
    let Some(docs) = Docs::new().await else { return };
    let price: Decimal128 = "19.90".parse().unwrap();
    let documents = [
        doc! { "_id": 1, "n": i64::MAX, "price": price, "at": DateTime::from_millis(-1), "to": { "city": "Oslo" } },
        doc! { "_id": 2, "n": 3.0, "price": 7, "to": null },
        doc! { "_id": 3, "n": 3.5 },
        doc! { "_id": 42, "n": [1] },
        doc! { "_id": 43, "to": "Oslo" },
    ];
    docs.c().insert_many(documents).await.unwrap();
    let options = "columns: { _id: bigint, n: bigint, price: numeric, at: timestamptz, city: { type: text, path: to.city } }";
    let read = read_all(&docs, options, &strict()).await;
    let typed = docs.reader(options).unwrap().decode(&strict(), read.rows.clone()).unwrap();
    assert_eq!(
        lines(&typed.rows),
        ["1|9223372036854775807|19.90|1969-12-31 23:59:59.999+00|Oslo", "2|3|7|~|~"]
    );
    assert!(is_unique_on([typed.rows.batch.schema().field(0)]));
    assert_eq!((origins(&typed.bad), read.unreadable.len()), (vec![2], 2));
    assert_mentions(&read.unreadable[0].row.reason, &["column n", "Array", "bigint"]);
    assert_eq!((read.place)(read.unreadable[0].row.origin), "c _id 42");

    docs.c().delete_one(doc! { "_id": 1 }).await.unwrap();
    assert_eq!(read_all(&docs, options, &strict()).await.identity.unwrap()(0), read.identity.unwrap()(1));
}

#[tokio::test]
async fn with_no_columns_a_copy_loses_nothing() {
    let (Some(from), Some(to)) = (Docs::new().await, Docs::new().await) else { return };
    let documents = mixed_ids(40).into_iter().filter(|id| id.as_f64().is_none_or(|it| !it.is_nan()));
    let documents =
        documents.map(|id| doc! { "_id": id.clone(), "long": 1_i64, "list": [1, 1.0, { "id": id }] });
    from.c().insert_many(documents).await.unwrap();
    let read = read_all(&from, "", &strict()).await;
    assert_eq!(load(&to, "json: [_id]\nspread: document", &read.rows).await, []);
    assert_eq!(to.all().await, from.all().await);
}

#[tokio::test]
async fn values_in_a_filter_stay_data() {
    let Some(docs) = Docs::new().await else { return };
    let tricky = r#"$who", "x": {"$ne": 1}"#;
    let documents = [(":who", 9), ("$who", 9), (tricky, 0), (tricky, 9)].into_iter().zip(1..);
    let documents = documents
        .map(|((who, at), id)| doc! { "_id": id, "who": who, "at": DateTime::from_millis(at * 1000) });
    docs.c().insert_many(documents).await.unwrap();
    let since = Value::parse("1970-01-01 00:00:05Z", Type::Timestamptz, &Zone::default()).unwrap();
    let values = [("who", Value::text(tricky)), ("path", Value::text("$who")), ("last.until", since)];
    let values = values.map(|(name, value)| (name.to_owned(), value)).into();
    let cx = Cx { scope: Arc::new(Scope { values, ..Scope::default() }), ..strict() };
    for (filter, id) in [
        (r#"{"who"::who, "at": {"$gte": :last.until}}"#, "4"),
        (r#"{"who": ":who"}"#, "1"),
        (r#"{"$expr": {"$eq": ["$who", :path]}}"#, "2"),
    ] {
        let read = read_all(&docs, &format!("filter: '{filter}'\ncolumns: {{ _id: text }}"), &cx).await;
        assert_eq!(lines(&read.rows), [id]);
    }
    assert_mentions(docs.reader(r#"filter: '{"$where": :who}'"#).err().unwrap(), &["$where", "line 2"]);
    assert_mentions(docs.reader("filter: { who: me }").err().unwrap(), &["single quotes"]);
}

#[tokio::test]
async fn a_missing_collection_is_not_an_empty_one() {
    let Some(docs) = Docs::new().await else { return };
    let reader = docs.reader("").unwrap();
    assert_mentions(reader.survey(&strict()).await.unwrap_err(), &["no collection `c`"]);
    docs.run(doc! { "create": "c" }).await;
    assert_eq!(reader.survey(&strict()).await.unwrap().partitions, []);
}

#[tokio::test]
async fn the_pieces_of_a_range_hold_its_documents_with_their_identities() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_many(mixed_ids(36).into_iter().map(|id| doc! { "_id": id })).await.unwrap();
    let (reader, cx) = (docs.reader("").unwrap(), Cx { chunk_rows: 20, ..strict() });
    let (spec, all) = (spec(&*reader, &cx).await, docs.all().await);
    let chunks = split(&*reader, &cx, &spec, None).await;
    for last in [19, 39] {
        docs.c().delete_one(all[last].clone()).await.unwrap();
    }
    for (rows, most, expected) in [(7, 200, &[7, 7, 5][..]), (1, 2, &[10, 9])] {
        for (whole, _) in &chunks {
            let pieces = divided(&*reader, &spec, whole, rows, most).await;
            assert_eq!(pieces.iter().map(|piece| piece.rows).collect::<Vec<_>>(), expected);
            assert_eq!(pieces[pieces.len() - 1].bounds["last"], whole.bounds["last"]);
        }
    }
}
