use std::{fs::File, io::Write, sync::Arc};

use arrow_array::{Date32Array, StringArray};
use batchline_api::{Column, Cx, Node, Rows, Scope, Type, Zone, convert};
use batchline_connectors::{output::Format, parquet::Encoding};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Loaded, Site, array, lines};
use crate::assert_mentions;

const MONEY: Type = Type::Decimal { precision: 12, scale: 2 };

fn rows_of(columns: Vec<Column>) -> Rows {
    let origin = (0..columns[0].array.len() as u32).collect();
    let named = |(at, it): (usize, Column)| (Arc::new(Column::field(&format!("c{at}"), it.ty)), it.array);
    Rows::from_columns(origin, columns.into_iter().enumerate().map(named)).unwrap()
}

fn column(ty: Type, texts: Vec<Option<&str>>) -> Column {
    let converted = convert::from_text(&StringArray::from(texts), ty, &Zone::default(), None);
    assert_eq!(converted.misfits, []);
    Column { ty, array: converted.array }
}

/// What reads back, and why rows were refused.
fn round_trip(compression: &str, chunks: &[Rows]) -> batchline_api::Result<(Loaded, Vec<String>)> {
    let format: Encoding = Node::parse(compression)?.read()?;
    let (site, cx, mut refused) = (Site::new(), Cx::detached(Scope::default()), Vec::new());
    let mut parts = chunks.iter().map(|rows| {
        let (bytes, bad) = format.encode(&cx, rows)?;
        refused.extend(bad.into_iter().map(|row| row.reason));
        let mut part = tempfile::tempfile().unwrap();
        part.write_all(&bytes).unwrap();
        Ok(part)
    });
    format.join(&mut parts, &mut File::create(site.dir.path().join("events.parquet")).unwrap())?;
    Ok((site.load("", 1000)?, refused))
}

#[test]
fn output_reads_back_equal() {
    let wide = Type::Decimal { precision: 38, scale: 10 };
    let samples = [
        (Type::Text, ["", "é\n\"한"]),
        (Type::Boolean, ["true", "false"]),
        (Type::SmallInt, ["-32768", "7"]),
        (Type::Integer, ["-2147483648", "7"]),
        (Type::BigInt, ["9223372036854775807", "7"]),
        (Type::Real, ["NaN", "0.1"]),
        (Type::Double, ["-Infinity", "1e-300"]),
        (MONEY, ["-9999999999.99", "0.10"]),
        (wide, ["-9999999999999999999999999999.9999999999", "0"]),
        (Type::Numeric, ["1.500", "-123456789012345678901234567890123456789012345.000000000000000000001"]),
        (Type::Date, ["0001-01-01", "9999-12-31"]),
        (Type::Time, ["00:00:00", "23:59:59.999999"]),
        (Type::Timestamp, ["0001-01-01 00:00:00", "2026-03-29 02:30:00.000001"]),
        (Type::Timestamptz, ["1969-12-31 23:59:59.5+09", "2026-03-29 02:30:00Z"]),
    ];
    for (seed, compression) in ["snappy", "zstd", "gzip", "none"].into_iter().enumerate() {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let mut pick = |texts: [&'static str; 2]| {
            (0..200).map(|_| texts.get(random.random_range(0..3)).copied()).collect()
        };
        let rows = rows_of(samples.map(|(ty, texts)| column(ty, pick(texts))).into());
        let each = random.random_range(2..150);
        let mut chunks = vec![rows.slice(0, 0)];
        chunks.extend((0..200).step_by(each).map(|start| rows.slice(start, each.min(200 - start))));
        let expected =
            Loaded { types: samples.map(|it| it.0).into(), rows: lines(&rows.batch), bad: Vec::new() };
        assert_eq!(round_trip(compression, &chunks).unwrap(), (expected, Vec::new()));
    }
}

#[test]
fn a_nan_is_a_bad_row_and_leaves_the_type_alone() {
    let with_nan =
        rows_of(vec![Column { ty: Type::Numeric, array: array(StringArray::from(vec!["1.50", "NaN"])) }]);
    let plain = rows_of(vec![column(MONEY, vec![Some("2.25")])]);
    let (loaded, refused) = round_trip("snappy", &[with_nan, plain.clone()]).unwrap();
    assert_eq!((loaded.types, loaded.rows), (vec![MONEY], vec!["1.50".to_owned(), "2.25".to_owned()]));
    assert_mentions(&refused[0], &["column c0", "NaN"]);
    let finer = rows_of(vec![column(Type::Numeric, vec![Some("1.505")])]);
    assert_mentions(round_trip("snappy", &[plain, finer]).unwrap_err().message, &["`c0`", "numeric(12,2)"]);
}

#[test]
fn an_infinite_date_is_a_bad_row() {
    let days = Column { ty: Type::Date, array: array(Date32Array::from(vec![i32::MIN, 0, i32::MAX])) };
    let (loaded, refused) = round_trip("snappy", &[rows_of(vec![days])]).unwrap();
    assert_eq!((loaded.rows, refused.len()), (vec!["1970-01-01".to_owned()], 2));
    assert_mentions(&refused[0], &["-infinity"]);
}
