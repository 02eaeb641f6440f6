//! What the writer stores, against what the server makes of the same values.

use batchline_api::Cx;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::fixture::*;

pub fn digits(random: &mut StdRng, most: usize) -> String {
    (0..random.random_range(1..=most))
        .map(|_| char::from(*b"0001234556789999".choose(random).unwrap()))
        .collect()
}

pub fn sample(random: &mut StdRng, ty: &str) -> String {
    let sign = ["", "-"][random.random_range(0..2)];
    let mut pick = |range: std::ops::Range<i32>| random.random_range(range);
    let year = [pick(2..9999), pick(1960..2040)][pick(0..2) as usize];
    let date = format!("{year:04}-{:02}-{:02}", pick(1..13), pick(1..29));
    let time = format!("{:02}:{:02}:{:02}.{:06}", pick(0..24), pick(0..60), pick(0..60), pick(0..1_000_000));
    match ty {
        _ if pick(0..12) == 0 => "~".to_owned(),
        "boolean" => (pick(0..2) == 0).to_string(),
        "smallint" => random.random::<i16>().to_string(),
        "integer" => (random.random::<i32>() >> random.random_range(0..32)).to_string(),
        "bigint" => (random.random::<i64>() >> random.random_range(0..64)).to_string(),
        "real" => format!("{sign}{}.5e{}", digits(random, 6), random.random_range(-20..20)),
        "float8" => format!("{sign}{}.5e{}", digits(random, 17), random.random_range(-3..3_i32).pow(5) / 2),
        "numeric" => format!("{sign}{}.{}", digits(random, 30), digits(random, 30)),
        "numeric(12,2)" | "numeric(9,5)" => format!("{sign}{}.{}", digits(random, 3), digits(random, 6)),
        "numeric(38,7)" => format!("{sign}{}.{}", digits(random, 30), digits(random, 7)),
        "date" => date,
        "time" => time,
        "timestamp" => format!("{date} {time}"),
        "timestamptz" => format!("{date}T{time}+05:30"),
        "uuid" => uuid::Uuid::from_u128(random.random()).to_string(),
        "json" | "jsonb" => format!("{{\"b\": [{}],  \"a\": \"\\n\"}}", pick(0..99)),
        _ => (0..pick(0..6))
            .map(|_| *["a", " ", "\\", "\t", "\n", "\r", "é", "N", ".", "😀"].choose(random).unwrap())
            .collect(),
    }
}

/// Loads `texts`, held as `held`, and has the server assign the same values cast to `meant`.
async fn compare(
    db: &Db,
    cx: &Cx,
    (held, meant, target): (&str, &str, &str),
    texts: &[String],
    as_text: bool,
) {
    let extra = if as_text { "inet" } else { "text" };
    db.run(&format!(
        "DROP TABLE IF EXISTS t, expected; CREATE TABLE t (n int, v {target}, extra {extra});
         CREATE TABLE expected (LIKE t)"
    ))
    .await;
    let chunk = rows([
        ("n", text(1..=texts.len())),
        ("v", typed(held, texts)),
        ("extra", text(texts.iter().map(|_| "~"))),
    ]);
    db.load(cx, &chunk).await;
    let (json, zone) = (serde_json::json!(texts), cx.scope.zone.name());
    let differences = format!(
        "SET LOCAL TimeZone = '{zone}';
         DO $do$ DECLARE r record; BEGIN
             FOR r IN SELECT * FROM json_array_elements_text($j${json}$j$) WITH ORDINALITY LOOP
                 BEGIN INSERT INTO expected VALUES (r.ordinality, nullif(r.value, '~')::{meant});
                 EXCEPTION WHEN data_exception THEN END;
             END LOOP; END $do$;
         SELECT format('%s is not %s', t, expected) FROM t FULL JOIN expected USING (n)
         WHERE t::text IS DISTINCT FROM expected::text UNION ALL SELECT 'no rows' WHERE NOT EXISTS (TABLE t)"
    );
    assert_eq!(db.column(&differences).await, [""; 0], "{held} to {target}");
}

const NUMBERS: [&str; 9] = [
    "smallint",
    "integer",
    "bigint",
    "real",
    "float8",
    "numeric",
    "numeric(12,2)",
    "numeric(9,5)",
    "numeric(38,7)",
];
const DATES: [&str; 3] = ["date", "timestamp", "timestamptz"];

#[tokio::test]
async fn text_is_read_as_the_server_reads_it_in_both_formats() {
    let (db, cx, mut random) = (Db::new("").await, in_zone("Europe/Berlin"), StdRng::seed_from_u64(1));
    let others =
        ["boolean", "time", "uuid", "json", "jsonb", "text", "varchar(3)", "char(3)", "numeric(50,3)"];
    for target in NUMBERS.into_iter().chain(DATES).chain(others) {
        let like = if target == "numeric(50,3)" { "numeric" } else { target };
        let texts: Vec<_> = (0..300).map(|_| sample(&mut random, like)).collect();
        let meant = if target.contains("char") { "text" } else { target };
        for as_text in [false, true] {
            compare(&db, &cx, ("text", meant, target), &texts, as_text).await;
        }
    }
}

#[tokio::test]
async fn typed_values_follow_the_assignment_casts() {
    let (db, cx, mut random) = (Db::new("").await, in_zone("America/New_York"), StdRng::seed_from_u64(2));
    let numbers = NUMBERS.into_iter().flat_map(|from| NUMBERS.map(|to| (from, to)));
    let dates = DATES.into_iter().flat_map(|from| DATES.map(|to| (from, to)));
    let others = [
        ("timestamptz", "time"),
        ("time", "interval"),
        ("boolean", "text"),
        ("numeric(12,2)", "money"),
        ("date", "text"),
    ];
    for (from, to) in numbers.chain(dates).chain(others) {
        let texts: Vec<_> = (0..120).map(|_| sample(&mut random, from)).collect();
        compare(&db, &cx, (from, from, to), &texts, false).await;
    }
}

#[tokio::test]
async fn rare_types_and_values_load_right() {
    let db = Db::new("CREATE TYPE mood AS ENUM ('ok', '너무'); CREATE DOMAIN price AS numeric(5,1); CREATE TYPE pair AS (a text, b date)").await;
    let long = format!("{}.5", "7".repeat(2000));
    for (target, texts) in [
        ("numeric", &["NaN", "-Infinity", &long, "1.50"][..]),
        ("numeric", &["-0.00", "000", "0.00001", "10000"]),
        ("numeric", &["1e3", " +.50", "-", "1.2.3"]),
        ("numeric(5,2)", &["NaN", "1.005", "999.995", "Infinity"]),
        ("date", &["infinity", "0044-03-15 BC", "12345-01-01", "2026-01-02"]),
        ("timestamptz", &["-infinity", "0044-03-15 10:00:00+02 BC", "2026-01-02 03:04"]),
        ("time", &["24:00:00"]),
        ("float8", &["NaN", "-Infinity", "-0"]),
        ("mood", &["너무", "bad"]),
        ("price", &["1.25", "99999"]),
        ("uuid", &["{a0eebc99-9c0b4ef8-bb6d6bb9-bd380a11}", "a0eebc99"]),
        ("text[]", &[r#"{"a,b","q\"q",NULL,now}"#, "{"]),
        ("date[]", &["[0:1]={2026-01-02,NULL}", "{infinity}", "{}"]),
        ("tstzrange", &[r#"["2026-01-02 03:00",)"#, "empty"]),
        ("pair", &["(\"today we go\",2026-01-02)"]),
        ("bytea", &["\\x00ff5c0a"]),
        ("interval", &["1 mon -2 days"]),
    ] {
        let texts: Vec<_> = texts.iter().map(|text| (*text).to_owned()).collect();
        compare(&db, &in_zone("Asia/Seoul"), ("text", target, target), &texts, false).await;
    }
}

#[tokio::test]
async fn the_server_never_guesses_at_a_date() {
    let db = Db::new("CREATE TYPE pair AS (a text, b date); CREATE DOMAIN days AS date[]").await;
    for (target, texts) in [
        ("date", ["01/02/2026", "today", "01-02-03 BC"]),
        ("timestamptz", ["01/02/2026 10:00", "now", "tomorrow"]),
        ("days", ["{2026-01-01,01/02/2026}", "{\"to\\day\"}", "{{1.2.2026}}"]),
        ("daterange", ["[01/02/2026,)", "(,today]", "[2026-01-01,01-02-27)"]),
        ("datemultirange", ["{[01/02/2026,)}", "{[today,)}", "{(,now)}"]),
        ("pair", ["(a,01/02/2026)", "(a,today)", "(a,\"1.2.26\")"]),
        ("timetz", ["now", " NOW ", "now"]),
    ] {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (v {target})")).await;
        assert_eq!(origins(&db.load(&tolerant(), &rows([("v", text(texts))])).await), [0, 1, 2], "{target}");
    }
}
