use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use arrow_array::{ArrayRef, StringArray};
use batchline_api::{
    Column, Component, Cut, Cx, Failure, Json, Kind, Node, Processor, Resources, Rows, Scope, Setup, Sifted,
    Type, Value, Zone, async_trait, convert, type_of,
};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use futures::TryStreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use uuid::Uuid;

use super::{decode, decode_value, encode::Encoder};
use crate::{App, Context, Error, Mark, NoOptions, Reader, Result};

fn cx() -> Cx {
    Cx { skip_limit: u64::MAX, ..Cx::detached(Scope::default()) }
}

fn texts(columns: &[(&str, &[&str])]) -> Rows {
    let column = |(name, values): &(&str, &[&str])| {
        let array: StringArray = values.iter().map(|value| Some(value).filter(|it| !it.is_empty())).collect();
        (Arc::new(Column::field(name, Type::Text)), Arc::new(array) as ArrayRef)
    };
    Rows::from_columns((0..columns[0].1.len() as u32).collect(), columns.iter().map(column)).unwrap()
}

fn shown(rows: &Rows) -> Vec<String> {
    let show = |(field, array): (arrow_schema::FieldRef, ArrayRef)| {
        let ty = type_of(&field).unwrap();
        let values = convert::to_text(&Column { ty, array }, &Zone::default());
        format!(
            "{} {ty}: {}",
            field.name(),
            values.iter().map(|it| it.unwrap_or("null")).collect::<Vec<_>>().join("|")
        )
    };
    rows.columns().map(show).collect()
}

fn encode<T: Serialize + DeserializeOwned>(items: &[T]) -> Rows {
    let mut encoder = Encoder::new().unwrap();
    (0..).zip(items).for_each(|(origin, item)| encoder.push(origin, item).unwrap());
    let sifted = encoder.finish(&Zone::default()).unwrap();
    assert_eq!(sifted.bad, []);
    sifted.rows
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    Held { days: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    #[serde(rename = "ID", alias = "key")]
    id: i64,
    small: Option<u8>,
    wide: u64,
    real: f32,
    flag: bool,
    amount: Decimal,
    day: NaiveDate,
    time: NaiveTime,
    wall: NaiveDateTime,
    instant: Option<DateTime<Utc>>,
    uuid: Uuid,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    memo: Option<String>,
    tags: BTreeMap<String, Vec<i32>>,
    json: Json,
}

#[test]
fn columns_are_known_with_no_rows() {
    let expected = "ID bigint: small smallint: wide numeric: real real: flag boolean: amount numeric: day date: \
                    time time: wall timestamp: instant timestamptz: uuid text: status text: memo text: tags text: \
                    json text: ";
    assert_eq!(shown(&encode::<Everything>(&[])).concat(), expected);
}

#[test]
fn any_values_come_back_as_they_were() {
    let mut rng = StdRng::seed_from_u64(9);
    let mut item = |_| {
        let instant = DateTime::from_timestamp_micros(rng.random_range(-1 << 55..1 << 57)).unwrap();
        let memo: String = (0..rng.random_range(0..5)).map(|_| rng.random::<char>()).collect();
        Everything {
            id: rng.random(),
            small: rng.random::<bool>().then(|| rng.random()),
            wide: rng.random(),
            real: rng.random(),
            flag: rng.random(),
            amount: Decimal::from_i128_with_scale(rng.random::<i128>() >> 32, rng.random_range(0..=28)),
            day: instant.date_naive(),
            time: instant.time(),
            wall: instant.naive_utc(),
            instant: rng.random::<bool>().then_some(instant),
            uuid: Uuid::from_u128(rng.random()),
            status: if rng.random() { Status::Open } else { Status::Held { days: rng.random() } },
            tags: [(memo.clone(), vec![rng.random()])].into(),
            json: [Json::Null, json!(memo), json!({ "\"1e999": [1.5, true] })][rng.random_range(0..3)]
                .clone(),
            memo: rng.random::<bool>().then_some(memo),
        }
    };
    let items: Vec<_> = (0..500).map(&mut item).collect();
    let (decoded, bad) = decode::<Everything>(&cx(), &encode(&items)).unwrap();
    assert_eq!(bad, []);
    assert_eq!(decoded, (0..).zip(items).collect::<Vec<_>>());
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_never_changed() {
    fn refusal<T: DeserializeOwned>(text: &str) -> String {
        #[derive(Deserialize)]
        struct One<T> {
            #[serde(rename = "v")]
            _v: T,
        }
        decode::<One<T>>(&cx(), &texts(&[("v", &[text])])).unwrap().1.remove(0).reason
    }
    let long = "0.12345678901234567890123456789";
    for (reason, text) in [
        (refusal::<u8>("256"), "256"),
        (refusal::<u64>("-1"), "-1"),
        (refusal::<i64>("1.5"), "1.5"),
        (refusal::<Decimal>(long), long),
        (refusal::<Vec<Decimal>>(&format!("[{long}]")), &format!("[{long}]")),
        (refusal::<NaiveDate>("2026-02-30"), "2026-02-30"),
        (refusal::<Status>("Shut"), "Shut"),
    ] {
        assert!(reason.starts_with(&format!("column v: \"{text}\" ")), "{reason}");
    }
    assert_eq!(refusal::<String>(""), "column v: the value is null, and its field is not an `Option`");
}

#[test]
fn a_missing_column_is_refused_with_no_rows() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Row {
        id: Uuid,
        #[serde(default)]
        count: u8,
        memo: Option<String>,
        amount: Decimal,
    }
    let failure = decode::<Row>(&cx(), &texts(&[("id", &[]), ("amuont", &[])])).unwrap_err();
    assert!(failure.message.starts_with("there is no column `amount`"), "{failure}");
    assert_eq!(failure.advice.unwrap(), "did you mean `amuont`?");
    decode::<Row>(&cx(), &texts(&[("id", &[]), ("amount", &[])])).unwrap();
}

#[test]
fn an_optional_field_that_nearly_names_a_column_is_refused() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Row {
        #[serde(alias = "location")]
        home_address: Option<String>,
        #[serde(default)]
        size_x: u8,
        phone1: Option<String>,
    }
    let read = |names: &[&str]| {
        decode::<Row>(&cx(), &texts(&names.iter().map(|name| (*name, &[][..])).collect::<Vec<_>>()))
    };
    for near in ["home_adress", "homeAddress", "Home Address", "locatoin", "SIZE_X"] {
        let advice = read(&[near]).unwrap_err().advice.unwrap();
        assert!(advice.starts_with(&format!("did you mean `{near}`?")), "{advice}");
    }
    read(&["size_y", "size", "phone2", "phone", "work_address"]).unwrap();
    read(&["home_address", "locations"]).unwrap();
    read(&["location", "home_adress"]).unwrap();
}

/// Does what the serde code of `jiff` and `bigdecimal` does. To turn that on would rebuild most dependencies.
macro_rules! as_text {
    ($($name:ident($inner:ty) $hint:ident $expecting:literal;)+) => {$(
        #[derive(Debug, PartialEq)]
        struct $name($inner);

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expecting)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$name, E> {
                        text.parse().map($name).map_err(E::custom)
                    }
                }
                from.$hint(Text)
            }
        }
    )+};
}

#[test]
fn the_texts_of_jiff_and_bigdecimal_go_both_ways() {
    as_text! {
        Day(jiff::civil::Date) deserialize_str "a date string";
        Time(jiff::civil::Time) deserialize_str "a time string";
        Wall(jiff::civil::DateTime) deserialize_str "a datetime string";
        Instant(jiff::Timestamp) deserialize_str "a timestamp string";
        Big(bigdecimal::BigDecimal) deserialize_any "a number or formatted decimal string";
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        day: Day,
        time: Time,
        wall: Wall,
        instant: Instant,
        big: Big,
    }
    let given = texts(&[
        ("day", &["0001-01-01", "9999-12-31", "2026-03-01", "0044-03-15 BC"]),
        ("time", &["00:00:00", "23:59:59.999999", "12:00:00", "12:00:00"]),
        ("wall", &["2026-03-01 02:30:00.25"; 4]),
        ("instant", &["2026-03-01 00:30:00+02"; 4]),
        ("big", &["1e-20", "1e30", "-0.1234567890123456789012345678901234567890", "1"]),
    ]);
    let (items, bad) = decode::<Row>(&cx(), &given).unwrap();
    assert_eq!(bad.iter().map(|row| row.origin).collect::<Vec<_>>(), [3], "{bad:?}");
    let made = encode(&items.into_iter().map(|(_, item)| item).collect::<Vec<_>>());
    let expected = [
        "day date: 0001-01-01|9999-12-31|2026-03-01".to_owned(),
        "time time: 00:00:00|23:59:59.999999|12:00:00".to_owned(),
        format!("wall timestamp: {}", ["2026-03-01 02:30:00.25"; 3].join("|")),
        format!("instant timestamptz: {}", ["2026-02-28 22:30:00+00"; 3].join("|")),
        format!("big numeric: 0.{:020}|1{:030}|-0.1234567890123456789012345678901234567890", 1, 0),
    ];
    assert_eq!(shown(&made), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn closures_that_use_the_question_mark_need_no_return_type() {
    #[derive(Deserialize)]
    struct Text {
        n: String,
    }
    let apps = [
        App::new().processor("it", |row: Text| Some(Number { n: row.n.parse().ok()? })),
        App::new().processor("it", |row: Text| Ok(Some(Number { n: row.n.parse().or_row()? }))),
        App::new().processor_with("it", |_: NoOptions| {
            Ok(|row: Text, _: &Context| Ok(Some(Number { n: row.n.parse().or_row()? })))
        }),
        App::new()
            .async_processor("it", 2, async |row: Text| Ok(Some(Number { n: row.n.parse().or_row()? }))),
    ];
    for app in apps {
        assert_eq!(shown(&process(app, &cx()).await.unwrap().rows)[0], "n integer: 1|2|3|5");
    }
}

#[test]
fn flattened_fields_and_bound_values_are_read() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Row {
        id: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, String>,
    }
    let (rows, _) = decode::<Row>(&cx(), &texts(&[("id", &["7"]), ("a", &["x"])])).unwrap();
    assert_eq!(rows, [(0, Row { id: 7, rest: [("a".into(), "x".into())].into() })]);
    assert_eq!(decode_value::<u16>(&Value::count(300), &Zone::default()), Ok(300));
    assert!(decode_value::<u8>(&Value::count(300), &Zone::default()).is_err());
}

#[derive(Serialize, Deserialize)]
struct Number {
    n: i32,
}

fn custom() -> Component {
    Component { kind: "custom".to_owned(), line: 1, options: Node::parse("it").unwrap() }
}

async fn process(app: App, cx: &Cx) -> Result<Sifted, Failure> {
    let setup = Setup { resources: &Resources::default(), known: None };
    let rows = texts(&[("n", &["1", "2", "3", "x", "5"]), ("other", &["a", "b", "c", "d", "e"])]);
    app.registry.processor(&custom(), &setup)?.process(cx, rows).await
}

fn rule(Number { n }: Number) -> Result<Option<Number>> {
    if n == 3 { Err(Error::row("three")) } else { Ok((n != 2).then_some(Number { n: n * 10 })) }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_processor_sets_filters_and_refuses_and_other_columns_go_on() {
    // Opens only when the four calls are under way together.
    let gate = Arc::new(tokio::sync::Barrier::new(4));
    let overlapped = App::new().async_processor("it", 5, move |row: Number| {
        let gate = gate.clone();
        async move {
            tokio::time::timeout(std::time::Duration::from_secs(10), gate.wait()).await?;
            rule(row)
        }
    });
    for app in [App::new().processor("it", rule), overlapped] {
        let Sifted { rows, bad } = process(app, &cx()).await.unwrap();
        assert_eq!(shown(&rows), ["n integer: 10|50", "other text: a|e"]);
        assert_eq!(rows.origin.values(), &[0, 4]);
        assert_eq!(bad.iter().map(|row| row.origin).collect::<Vec<_>>(), [2, 3]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_processor_has_keys_of_its_own_in_every_attempt() {
    #[derive(Serialize, Deserialize)]
    struct Keyed {
        key: Uuid,
    }
    let keyed = |context: &Context| Some(Keyed { key: context.idempotency_key() });
    let app = App::new()
        .processor_with("hold", move |_: NoOptions| Ok(move |_: Number, context: &Context| keyed(context)))
        .async_processor_with("charge", 2, move |_: NoOptions| {
            Ok(move |_: Number, context: Context| async move { keyed(&context) })
        });
    let (cx, setup) = (cx(), Setup { resources: &Resources::default(), known: None });
    let mut keys = std::collections::BTreeSet::from([cx.idempotency_key(cx.chunk, [0])]);
    for name in ["hold", "charge", "hold", "charge"] {
        let component = Component { options: Node::parse(name).unwrap(), ..custom() };
        let processor = app.registry.processor(&component, &setup).unwrap();
        let rows = processor.process(&cx, texts(&[("n", &["1", "1"])])).await.unwrap().rows;
        keys.extend(decode::<Keyed>(&cx, &rows).unwrap().0.into_iter().map(|(_, row)| row.key));
    }
    assert_eq!(keys.len(), 5, "one for the writer's first row, and two for each processor");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_is_fatal_and_names_the_row() {
    let app = App::new().processor("it", |row: Number| Some(Number { n: 6 / (row.n - 3) }));
    let failure = process(app, &cx()).await.unwrap_err();
    assert_eq!(failure.kind, Kind::Fatal);
    assert!(failure.message.starts_with("record 3 of the chunk: the custom code panicked"), "{failure}");
}

#[tokio::test]
async fn halving_finds_the_rows_and_stops_past_the_limit() {
    struct RefusesOdd(Arc<AtomicUsize>);
    #[async_trait]
    impl Processor for RefusesOdd {
        async fn process(&self, _: &Cx, rows: Rows) -> Result<Sifted, Failure> {
            self.0.fetch_add(1, SeqCst);
            if rows.origin.values().iter().any(|it| it % 2 == 1) {
                Err(Failure::row("odd"))
            } else {
                Ok(rows.into())
            }
        }
    }
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let app = App::new().batch_processor("it", move |_: NoOptions| Ok(RefusesOdd(counted.clone())));
    let Sifted { rows, bad } = process(app.clone(), &cx()).await.unwrap();
    assert_eq!((shown(&rows)[1].as_str(), bad.len()), ("other text: a|c|e", 2));
    calls.store(0, SeqCst);
    let Sifted { bad, .. } = process(app, &Cx { skip_limit: 0, ..cx() }).await.unwrap();
    assert_eq!((bad.len(), bad[0].origin, calls.load(SeqCst)), (1, 1, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_is_cut_into_chunks_and_resumes_at_a_cursor() {
    struct Count(i32);
    impl Reader for Count {
        type Options = NoOptions;
        type Item = Number;
        type Checkpoint = i32;

        fn open(_: &NoOptions, from: Option<i32>, _: &Context) -> Result<Count> {
            Ok(Count(from.unwrap_or(0)))
        }

        fn next(&mut self) -> Result<Option<Number>> {
            self.0 += 1;
            if self.0 == 5 {
                Err(Error::row("five"))
            } else {
                Ok((self.0 <= 7).then_some(Number { n: self.0 }))
            }
        }

        fn checkpoint(&self) -> i32 {
            self.0
        }
    }
    let (cx, setup) = (Cx { chunk_rows: 3, ..cx() }, Setup { resources: &Resources::default(), known: None });
    let source = App::new().reader::<Count>("it").registry.reader(&custom(), &setup).unwrap();
    let spec = source.survey(&cx).await.unwrap().partitions.remove(0).spec;
    let cuts: Vec<_> = source.split(&cx, spec.clone(), None).try_collect().await.unwrap();
    let [_, Cut::Cursor(cursor), Cut::Carried(chunk, bytes), _, _] = &cuts[..] else { panic!("{cuts:?}") };
    let resumed: Vec<_> = source.split(&cx, spec.clone(), Some(cursor.clone())).try_collect().await.unwrap();
    assert_eq!(resumed, cuts[2..]);
    let read = source.unpack(&cx, &spec, &chunk.bounds, bytes.clone()).unwrap();
    assert_eq!(shown(&read.rows), ["n integer: 4|6"]);
    assert_eq!((read.place)(read.unreadable[0].row.origin), "it item 5");
}
