use arrow_array::StringArray;
use batchline_api::{
    Column, Type, Zone, convert,
    values::spelling::{DecimalMark, Spelling},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{assert_mentions, load, rows};

/// The value as Postgres prints it in Seoul, or the reason for refusing it.
fn read(spelling: &Spelling, ty: &str, text: &str) -> Result<String, String> {
    let (ty, zone): (Type, _) = (ty.parse().unwrap(), Zone::try_from("Asia/Seoul".to_owned()).unwrap());
    let mut converted = convert::from_text(&StringArray::from(vec![text]), ty, &zone, Some(spelling));
    let printed = convert::to_text(&Column { ty, array: converted.array }, &zone);
    let value = printed.iter().flatten().next().unwrap_or("null").to_owned();
    converted.misfits.pop().map_or(Ok(value), |(_, reason)| Err(reason))
}

#[track_caller]
fn assert_reads(spelling: &Spelling, ty: &str, expected: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert_eq!(read(spelling, ty, text).as_deref(), Ok(expected), "{text:?}"));
}

#[track_caller]
fn assert_refuses(spelling: &Spelling, ty: &str, part: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert_mentions(read(spelling, ty, text).expect_err(text), &[part]));
}

fn by_format(format: &str) -> Spelling {
    Spelling { format: Some(format.to_owned()), ..Spelling::default() }
}

#[test]
fn a_blank_is_null_unless_it_is_text() {
    for ty in ["integer", "numeric", "float8", "boolean", "date", "time", "timestamptz"] {
        assert_reads(&Spelling::default(), ty, "null", &["", "  ", "\u{a0}"]);
    }
    assert_reads(&Spelling::default(), "text", " ", &[" "]);
}

#[test]
fn numbers_that_read_one_way_are_taken() {
    let plain = &Spelling::default();
    assert_reads(
        plain,
        "integer",
        "1200",
        &[" 1200 ", "001200", "1200.0", "1,200", "1 200", "1'200.00", "\u{a0}+1200"],
    );
    assert_reads(plain, "numeric", "-1234.50", &["-1,234.50", "-1.234,50", "−1234,50", "-1\u{202f}234,50"]);
    assert_reads(plain, "bigint", "1234567", &["1,234,567", "1.234.567", "12,34,567"]);
    assert_reads(plain, "numeric", "1.234", &["1.234"]);
    assert_reads(plain, "numeric", "0.125", &["0,125"]);
    assert_refuses(
        plain,
        "integer",
        "not a valid integer",
        &["12.5", "1,23,4", "1.2E+11", "12 3", "$5", "-", "--5"],
    );
    assert_refuses(plain, "numeric", "could be 1234 or 1.234; add `decimal: \".\"`", &["1,234"]);
    assert!(plain.trusts_strict(Type::Numeric));
}

#[test]
fn a_semicolon_file_needs_its_decimal_mark_only_where_it_matters() {
    let unknown = Spelling { semicolons: true, ..Spelling::default() };
    assert_reads(&unknown, "numeric", "4.50", &["4,50", "4.50"]);
    assert_refuses(&unknown, "numeric(9,3)", "`decimal: \",\"`", &["1.234", "1,234"]);
    assert_refuses(&unknown, "integer", "`decimal: \",\"`", &["1.000", "1,000"]);

    let comma = &Spelling { decimal: Some(DecimalMark::Comma), ..unknown.clone() };
    assert_reads(comma, "numeric", "1234", &["1.234", "1234", "1,234E3"]);
    assert_reads(comma, "float8", "1.234", &["1,234"]);
    assert_refuses(comma, "numeric", "with `decimal: \",\"`", &["4.50", "1,234.5"]);

    let point = &Spelling { decimal: Some(DecimalMark::Point), ..unknown };
    assert_reads(point, "numeric", "1234", &["1,234"]);
    assert_refuses(point, "numeric", "with `decimal: \".\"`", &["4,50"]);
}

#[test]
fn dates_and_times_that_read_one_way_are_taken() {
    let plain = &Spelling::default();
    let second =
        ["2026/1/2", "2026.01.02", "20260102", "2 Jan 2026", "Jan 2, 2026", "02-JANUARY-2026", "2026. 1. 2."];
    assert_reads(plain, "date", "2026-01-02", &second);
    assert_reads(
        plain,
        "date",
        "2026-01-31",
        &["31/01/2026", "1/31/2026 12:00 AM", "2026-01-31T00:00:00+09:00"],
    );
    assert_reads(plain, "date", "2026-03-03", &["03/03/2026", "2026년 3월 3일"]);
    assert_reads(plain, "time", "15:04:00", &["3:04 PM", "3:04:00p.m."]);
    assert_reads(
        plain,
        "timestamp",
        "2026-01-02 12:04:00",
        &["Jan 2, 2026, 12:04 pm", "2026-01-02T12:04+09"],
    );
    assert_reads(
        plain,
        "timestamptz",
        "2026-01-02 09:04:00+09",
        &["2026/1/2 9:04", "2 Jan 2026 00:04:00 GMT"],
    );
    assert_refuses(plain, "date", "time of day", &["2026-01-02 00:00:01"]);
    assert_refuses(plain, "timestamp", "offset that a timestamp would lose", &["2026-01-02T12:04Z"]);
    assert_refuses(plain, "date", "out of range", &["2026/2/30", "31/13/2026"]);
    assert_refuses(
        plain,
        "timestamptz",
        "not a valid",
        &["46023", "Jan 2026", "2026/1/2 13:00 PM", "2026/1/2 9:04 EST", "9:04"],
    );
}

#[test]
fn an_ambiguous_date_is_refused_with_a_format_that_reads_it() {
    let named = &Spelling { column: "paid at".to_owned(), ..Spelling::default() };
    for (text, format, value) in [
        ("01/02/2026", "%d/%m/%Y", "2026-02-01 00:00:00"),
        ("1.2.26 3:04:05 PM", "%d.%m.%y %I:%M:%S %p", "2026-02-01 15:04:05"),
        ("31-Jan-26 9:04", "%d-%b-%y %H:%M", "2026-01-31 09:04:00"),
    ] {
        let line = format!("`columns: {{ \"paid at\": {{ type: timestamp, format: \"{format}\" }} }}`");
        assert_refuses(named, "timestamp", &line, &[text]);
        assert_reads(&by_format(format), "timestamp", value, &[text]);
    }
}

#[test]
fn a_declared_format_is_the_only_one() {
    assert_reads(&by_format("%Y-%d-%m"), "date", "2026-02-01", &["2026-01-02"]);
    assert_reads(&by_format("%s"), "timestamptz", "1970-01-01 09:01:00+09", &["60"]);
    assert_reads(
        &by_format("%F %H%M %z"),
        "timestamptz",
        "2026-01-02 09:00:00+09",
        &["2026-01-02 0530 +0530"],
    );
    assert_reads(&by_format("%H%M"), "time", "09:30:00", &["0930"]);
    assert_refuses(
        &by_format("%d/%m/%Y"),
        "date",
        "in the format \"%d/%m/%Y\"",
        &["2026-01-02", "01/31/2026", "01/02/26"],
    );
    let loaded =
        load("day,n\n01/02/2026,1\n", "columns: { day: { type: date, format: '%m/%d/%Y' } }").unwrap();
    assert_eq!(loaded.rows, rows(&[&["2026-01-02", "1"]]));
}

#[test]
fn what_is_accepted_from_any_text_reads_back_the_same() {
    let pieces = [
        "1", "0", "12", "234", "2026", "/", "-", ".", ",", ":", " ", "T", "Jan", "PM", "+09", "e", "년", "−",
    ];
    let (random, plain) = (&mut StdRng::seed_from_u64(1), &Spelling::default());
    for _ in 0..3000 {
        let text: String = (0..random.random_range(1..9)).map(|_| *pieces.choose(random).unwrap()).collect();
        for ty in ["integer", "numeric(9,2)", "date", "time", "timestamp"] {
            match read(plain, ty, &text) {
                Ok(value) if value == "null" => assert_eq!(text.trim(), ""),
                Ok(value) => assert_reads(plain, ty, &value, &[&value]),
                Err(reason) => assert!(reason.starts_with(&format!("{text:?} ")), "{reason}"),
            }
        }
    }
}

#[test]
fn no_value_is_taken_for_a_near_one() {
    let plain = &Spelling::default();
    assert_refuses(plain, "integer", "add `decimal", &["1.000", "1.234"]);
    assert_refuses(plain, "timestamptz", "not a valid", &["2026-01-02-05:00", "2026-01-02 -05:00"]);
    let compact = &by_format("%Y%m%d%H%M%S");
    assert_refuses(compact, "timestamp", "not a valid", &["20161231235960"]);
    assert_reads(compact, "timestamp", "1960-12-31 23:59:59", &["19601231235959"]);
}
