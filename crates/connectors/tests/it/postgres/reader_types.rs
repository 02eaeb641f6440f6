//! Every type travels from one table to another untouched.

use batchline_api::{Type, type_of};

use super::{
    fixture::{Db, in_zone, strict},
    reader::{Split, chunks_of, lines},
};
use crate::assert_mentions;

/// Each type, with values between bars.
const SAMPLES: &[(&str, &str)] = &[
    ("boolean", "true|false"),
    ("smallint", "-32768|32767"),
    ("bigint", "-9223372036854775808|9223372036854775807"),
    ("real", "NaN|-Infinity|-0|1.1754944e-38|0.1"),
    ("float8", "Infinity|5e-324|0.30000000000000004"),
    ("numeric(12,2)", "0|-0.01|9999999999.99|10000|0.1|NaN"),
    ("numeric(38,0)", "99999999999999999999999999999999999999|-1e37|1"),
    ("numeric(38,37)", "9.9999999999999999999999999999999999999|-1e-37|1e-20"),
    ("numeric(9,5)", "1234.56789|0.00001|1000"),
    ("numeric(50,3)", "1e45|NaN"),
    ("numeric(3,-2)", "12300"),
    ("numeric", "1.500|NaN|Infinity|-Infinity|1e-2000|1e2000"),
    ("cents", "1.5|-2.25"),
    ("date", "infinity|-infinity|4713-01-01 BC|0001-02-29 BC|5874897-12-31|2026-02-28"),
    ("time", "24:00:00|00:00:00.000001"),
    ("timestamp", "infinity|-infinity|0044-03-15 12:00:00.5 BC|294000-01-01 00:00:01"),
    ("timestamptz", "infinity|-infinity|0044-03-15 12:00Z BC|1880-01-01 00:00Z|20000-06-01 00:00Z"),
    ("timetz", "24:00:00+05:30"),
    ("interval", "-1 year +2 days -00:00:00.000001|-1 day -2 hours|178000000 years"),
    ("money", "-92233720368547758.08|12.34"),
    ("bytea", "\\x|\\x00ff5c0a"),
    ("char(4)", "a||한"),
    ("varchar(3)", "a |\\N|\t\n"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"a\":1,  \"a\":2}|null"),
    ("jsonb", "{\"a\": 1.10}|null"),
    ("inet", "10.0.0.1|10.0.0.1/8"),
    ("bit(3)", "101"),
    ("point", "(0.30000000000000004,1e-320)"),
    ("float8[]", "{0.30000000000000004,NULL}|[0:0]={1}"),
    ("date[]", "{2026-02-01,infinity}"),
    ("tstzrange", "[1880-01-01 00:00Z,infinity)|empty"),
    ("pair", "(,)|(1,\"a b\")"),
];

#[tokio::test]
async fn every_type_arrives_exact_whatever_the_role_prefers() {
    let db = Db::new("CREATE DOMAIN cents AS numeric(8,2); CREATE TYPE pair AS (n int, t text)").await;
    let odd = db.as_new_role("odd_reader").await;
    db.run(
        "ALTER ROLE odd_reader SUPERUSER; ALTER ROLE odd_reader SET extra_float_digits = -5;
         ALTER ROLE odd_reader SET IntervalStyle = sql_standard; ALTER ROLE odd_reader SET bytea_output = escape",
    )
    .await;
    for (ty, values) in SAMPLES {
        db.run(&format!(
            "DROP TABLE IF EXISTS src, t; CREATE TABLE src (id serial PRIMARY KEY, v {ty}); CREATE TABLE t (LIKE src);
             INSERT INTO src (v) SELECT v::{ty} FROM unnest(string_to_array($${values}$$, '|') || NULL::text) v"
        ))
        .await;
        for read in Split::of(&odd, "table: src", chunks_of(5)).await.unwrap().read().await.unwrap() {
            assert_eq!(db.load(&in_zone("America/New_York"), &read.rows).await, [], "{ty}");
        }
        let copied = db.column("SELECT t::text FROM t ORDER BY id").await;
        assert_eq!(copied, db.column("SELECT src::text FROM src ORDER BY id").await, "{ty}");
        let printed =
            "SELECT id || '|' || CASE WHEN num_nulls(v) = 1 THEN '~' ELSE concat(v) END FROM src ORDER BY id";
        if *ty != "boolean" {
            let split = Split::of(&odd, "{ table: src, snapshot: true }", strict()).await.unwrap();
            assert_eq!(split.lines().await, db.column(printed).await, "{ty}");
        }
    }
}

#[tokio::test]
async fn columns_have_our_own_types_beneath_domains_and_queries() {
    let db = Db::new(
        "CREATE DOMAIN cents AS numeric(8,2); CREATE DOMAIN fee AS cents;
         CREATE TABLE t (a fee, b timestamptz, c interval); INSERT INTO t VALUES (1)",
    )
    .await;
    let split = Split::of(&db, "query: 'SELECT *, a * 2 AS d FROM t'", strict()).await.unwrap();
    let read = split.read().await.unwrap().remove(0);
    let types: Vec<_> = read.rows.columns().map(|(field, _)| type_of(&field).unwrap()).collect();
    assert_eq!(
        types,
        [Type::Decimal { precision: 8, scale: 2 }, Type::Timestamptz, Type::Text, Type::Numeric]
    );
    assert_eq!((read.place)(0), "query row 1");
}

#[tokio::test]
async fn infinity_stays_infinite_in_another_type_and_a_time_beyond_reach_is_a_bad_row() {
    let db = Db::new(
        "CREATE TABLE src (id int PRIMARY KEY, a date, b timestamptz, c timestamp);
         CREATE TABLE t (id int, a timestamptz, b date, c text);
         INSERT INTO src VALUES (1, 'infinity', 'infinity', 'infinity'), (2, '-infinity', '-infinity', '-infinity'),
             (3, NULL, NULL, '294276-12-31')",
    )
    .await;
    let read = Split::of(&db, "table: src", strict()).await.unwrap().read().await.unwrap().remove(0);
    assert_eq!(db.load(&in_zone("America/New_York"), &read.rows).await, []);
    assert_eq!(
        db.show("SELECT concat_ws('|', id, a, b, c) FROM t ORDER BY id").await,
        lines(&read.rows).join(" ")
    );
    assert_eq!(lines(&read.rows)[0], "1|infinity|infinity|infinity");
    let [unreadable] = &read.unreadable[..] else { panic!("{:?}", read.unreadable) };
    assert_mentions(&unreadable.row.reason, &["column c", "out of range"]);
    assert_eq!((read.place)(unreadable.row.origin), "src id 3");
}
