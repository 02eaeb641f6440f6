//! Fuzzes COPY both ways: random tables against the server, and the decoder on damaged bytes.
//!
//! `FUZZ_SECONDS=60` goes on for that long, and `FUZZ_SEED` says where to begin.

use std::time::Instant;

use batchline_api::{Column, Cx, Read, Rows, Type};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    codec::{digits, sample},
    fixture::{Db, in_zone, strict, text},
    reader::{Split, lines},
};

const QUICK_TABLES: u64 = 8;
const ROWS: usize = 40;
const MUTANTS: usize = 200;
/// Decoded rows may take this many times their bytes, and so much more for each column.
const GROWTH_MAX: usize = 8;
const COLUMN_BYTES_MAX: usize = 1024;
/// `inet` has no binary form here, so a table that has one is written as text.
const TYPES: &str = "boolean smallint integer bigint real float8 numeric decimal decimal decimal date time \
    timestamp timestamptz uuid json jsonb text inet";

#[derive(Debug, Default)]
struct Counts {
    tables: u64,
    values: usize,
    mutants_refused: u64,
    mutants_decoded: u64,
    mutants_written: u64,
}

/// A type, and values that it can hold. `~` is null.
fn column(random: &mut StdRng) -> (String, Vec<String>) {
    let ty = *TYPES.split(' ').collect::<Vec<_>>().choose(random).unwrap();
    if ty != "decimal" {
        return (ty.to_owned(), (0..ROWS).map(|_| value(random, ty)).collect());
    }
    let precision = random.random_range(1..=40);
    let scale = random.random_range(0..=precision);
    let values = (0..ROWS).map(|_| {
        let mut part = |most| if most == 0 { "0".to_owned() } else { digits(random, most) };
        let (whole, fraction) = (part(precision - scale), part(scale));
        match random.random_range(0..100) {
            0 => "NaN".to_owned(),
            1..10 => "~".to_owned(),
            10..50 => format!("-{whole}.{fraction}"),
            _ => format!("{whole}.{fraction}"),
        }
    });
    (format!("numeric({precision},{scale})"), values.collect())
}

/// Ordinary ones, and those at and near the type's ends.
fn value(random: &mut StdRng, ty: &str) -> String {
    let ends = match ty {
        "inet" => return format!("10.0.0.{}", random.random::<u8>()),
        _ if random.random_bool(0.6) => return sample(random, ty),
        "real" => return format!("{:e}", f32::from_bits(random.random())),
        "float8" => return format!("{:e}", f64::from_bits(random.random())),
        "numeric" => return format!("{}e{}", digits(random, 60), random.random_range(-300..300)),
        "text" => {
            return (0..random.random_range(0..20))
                .map(|_| random.random_range('\u{1}'..'\u{800}'))
                .collect();
        }
        "smallint" => "-32768|32767|0|-1",
        "integer" => "-2147483648|2147483647|0|-1",
        "bigint" => "-9223372036854775808|9223372036854775807|0|-1",
        "date" => "0001-01-01|9999-12-31|1999-12-31|2000-01-01|2000-02-29|infinity|-infinity|5874897-12-31",
        "time" => "00:00:00|23:59:59.999999|23:59:59.9999995|24:00:00",
        "timestamp" | "timestamptz" => {
            "0001-01-01 00:00|1969-12-31 23:59:59.999999|2026-03-29 02:30|2026-10-25 02:30|-infinity|infinity"
        }
        _ => "~",
    };
    ends.split('|').collect::<Vec<_>>().choose(random).unwrap().to_string()
}

/// Has the server read the texts into `source`, beside an empty `t`, and gives them as rows.
async fn random_table(db: &Db, cx: &Cx, random: &mut StdRng) -> Rows {
    let mut columns = vec![("integer".to_owned(), (0..ROWS).map(|row| row.to_string()).collect())];
    columns.extend((0..random.random_range(1..8)).map(|_| column(random)));
    let declared: Vec<_> = columns.iter().enumerate().map(|(at, (ty, _))| format!("c{at} {ty}")).collect();
    let literal = |text: &String| {
        if text == "~" { "NULL".to_owned() } else { format!("'{}'", text.replace('\'', "''")) }
    };
    let row =
        |row: usize| columns.iter().map(|(_, texts)| literal(&texts[row])).collect::<Vec<_>>().join(",");
    db.run(&format!(
        "DROP TABLE IF EXISTS source, t; CREATE TABLE source ({}); CREATE TABLE t (LIKE source);
         SET LOCAL TimeZone = '{}'; INSERT INTO source VALUES ({})",
        declared.join(", "),
        cx.scope.zone.name(),
        (0..ROWS).map(row).collect::<Vec<_>>().join("),(")
    ))
    .await;
    let texts = columns
        .iter()
        .enumerate()
        .map(|(at, (_, texts))| (Column::field(&format!("c{at}"), Type::Text).into(), text(texts).array));
    Rows::from_columns((0..ROWS as u32).collect(), texts).unwrap()
}

async fn assert_stores_the_source(db: &Db, cx: &Cx, rows: &Rows) {
    assert_eq!(db.load(cx, rows).await, []);
    let differences = "SELECT format('%s is not %s', t, source) FROM t FULL JOIN source USING (c0)
        WHERE t::text IS DISTINCT FROM source::text; TRUNCATE t";
    assert_eq!(db.column(differences).await, [""; 0]);
}

fn mutate(bytes: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..=bytes.len());
        let span = at..bytes.len().min(at + random.random_range(1..9));
        let word = [0, 1, -1, -2, 0xc000, i32::MAX, i32::MIN].choose(random).unwrap().to_be_bytes();
        match random.random_range(0..10) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(span)),
            2 => drop(bytes.splice(at..at, word)),
            3..6 => bytes[at..].iter_mut().zip(word).for_each(|(byte, new)| *byte = new),
            6 => random.fill(&mut bytes[span]),
            _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        }
    }
    bytes
}

/// Uses all that a step would use of it.
fn assert_sound(read: &Read, bytes: usize) {
    let batch = &read.rows.batch;
    batch.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
    let size = batch.get_array_memory_size();
    assert!(
        size <= GROWTH_MAX * bytes + COLUMN_BYTES_MAX * batch.num_columns(),
        "{bytes} bytes became {size}"
    );
    assert_eq!(lines(&read.rows).len(), read.rows.len());
    read.unreadable.iter().for_each(|it| assert!((read.place)(it.row.origin).starts_with("source")));
}

async fn fuzz_table(db: &Db, random: &mut StdRng, counts: &mut Counts) {
    let cx = in_zone(["UTC", "Europe/Berlin", "Asia/Seoul"].choose(random).unwrap());
    let texts = random_table(db, &cx, random).await;
    assert_stores_the_source(db, &cx, &texts).await;
    let split = Split::of(db, "{ table: source, snapshot: true }", strict()).await.unwrap();
    let (bytes, decode) = split.carried();
    assert_stores_the_source(db, &cx, &decode(bytes.to_vec()).unwrap().rows).await;
    counts.values += ROWS * texts.batch.num_columns();

    let mut last = None;
    for _ in 0..MUTANTS {
        let mutant = mutate(bytes, random);
        let length = mutant.len();
        let Ok(read) = decode(mutant) else {
            counts.mutants_refused += 1;
            continue;
        };
        assert_sound(&read, length);
        counts.mutants_decoded += 1;
        last = Some(read.rows);
    }
    // Whatever the bytes were taken for, each row is stored or refused alone.
    if let Some(rows) = last {
        let refused = db.load(&cx, &rows).await.len();
        assert_eq!(db.show("SELECT count(*) FROM t").await, (rows.len() - refused).to_string());
        counts.mutants_written += 1;
    }
}

#[tokio::test]
async fn random_tables_travel_exactly_and_damaged_bytes_do_no_harm() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (db, began, mut counts) = (Db::new("").await, Instant::now(), Counts::default());
    let (first, seconds) = (setting("FUZZ_SEED").unwrap_or(1), setting("FUZZ_SECONDS").unwrap_or(0));
    while counts.tables < QUICK_TABLES || began.elapsed().as_secs() < seconds {
        println!("FUZZ_SEED={}", first + counts.tables);
        fuzz_table(&db, &mut StdRng::seed_from_u64(first + counts.tables), &mut counts).await;
        counts.tables += 1;
    }
    println!("{counts:?}");
    assert!(counts.mutants_refused > 0 && counts.mutants_written > 0, "{counts:?}");
}
