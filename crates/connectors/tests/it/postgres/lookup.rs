//! `lookup` adds a table's columns to the rows that match one of its rows.

use batchline_api::{Result, Rows};
use batchline_connectors::postgres;

use super::{
    fixture::{Db, rows, strict, text, typed},
    reader::lines,
};
use crate::assert_mentions;

const STORES: &str = "CREATE TYPE tier AS ENUM ('gold', 'iron');
    CREATE TABLE stores (id int, code varchar(2), tier tier, token uuid, rate numeric(4,2), tags text[]);
    INSERT INTO stores VALUES (1, 'ab', 'gold', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.5, '{x}'),
        (2, 'a''', 'iron', NULL, NULL, NULL), (3, 'cd', NULL, NULL, 3, NULL), (3, 'ef', NULL, NULL, 4, NULL)";

/// The rows that go on, and each bad row's origin and reason.
async fn look(db: &Db, options: &str, rows: Rows) -> Result<(Vec<String>, Vec<String>)> {
    let lookup = db.build(postgres::lookup, &format!("{{ table: stores, {options} }}"))?;
    let sifted = lookup.process(&strict(), rows).await?;
    Ok((lines(&sifted.rows), sifted.bad.iter().map(|row| format!("{} {}", row.origin, row.reason)).collect()))
}

#[tokio::test]
async fn a_row_with_no_match_is_bad_or_left_out_or_kept() {
    let db = Db::new(STORES).await;
    let faults = [
        "4 stores has 2 rows with id 3, and a lookup needs one",
        "6 column store: \"x\" is not a valid integer",
    ];
    let unmatched =
        ["2 stores has no row with id 9", faults[0], "5 stores has no row with id null", faults[1]];
    let found = ["2|~|~", "1|1.50|{x}", " 01|1.50|{x}"];
    for (not_found, kept, bad) in [
        ("", &found[..], &unmatched[..]),
        (", not_found: skip", &found, &faults),
        (", not_found: keep", &[found[0], found[1], "9|~|~", found[2], "~|~|~"], &faults),
    ] {
        let options = format!("match: {{ store: id }}, take: [rate, tags]{not_found}");
        let input = rows([("store", text(["2", "1", "9", " 01", "3", "~", "x"]))]);
        let (lines, reasons) = look(&db, &options, input).await.unwrap();
        assert_eq!(lines, kept);
        assert_eq!(reasons, bad);
    }
}

#[tokio::test]
async fn keys_are_data_and_are_never_cut_or_rounded_to_match() {
    let db = Db::new(STORES).await;
    let input = rows([
        ("n", typed("numeric", ["3.0", "1.4", "1", "2", "3"])),
        ("c", text(["ef", "ab", "abc", "a'", "cd"])),
    ]);
    let (lines, bad) =
        look(&db, "match: { n: id, c: code }, take: rate, not_found: skip", input).await.unwrap();
    assert_eq!((lines.join(" ").as_str(), bad.len()), ("3.0|ef|4.00 2|a'|~ 3|cd|3.00", 0));
}

#[tokio::test]
async fn a_malformed_key_is_one_bad_row() {
    let db = Db::new(STORES).await;
    let input = rows([("k", text(["iron", "tin", "gold", "a\0", "tin"]))]);
    let (lines, bad) = look(&db, "match: { k: tier }, take: id", input).await.unwrap();
    assert_eq!((lines.join(" ").as_str(), bad.len()), ("iron|2 gold|1", 3));
    assert_mentions(&bad[2], &["4 lookup of tier tin in stores", "enum"]);
    let input = rows([("k", text(["a0ee", "A0EEBC999C0B4EF8BB6D6BB9BD380A11"]))]);
    let (lines, bad) = look(&db, "match: { k: token }, take: id", input).await.unwrap();
    assert_eq!(lines, ["A0EEBC999C0B4EF8BB6D6BB9BD380A11|1"]);
    assert_eq!(bad, ["0 column k: \"a0ee\" is not a valid uuid"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_no_rows() {
    let db = Db::new(STORES).await;
    let none = || rows([("store", text([""; 0])), ("code", typed("date", [""; 0]))]);
    for (options, parts) in [
        ("match: { stor: id }, take: rate", &["the rows have no column `stor`", "`store`"][..]),
        ("match: { store: id }, take: rates", &["stores has no column `rates`", "`rate`"]),
        ("match: { store: id }, take: code", &["two columns `code`", "`rename`"]),
        ("match: { code: id }, take: rate", &["integer = date"]),
        ("match: id, take: rate", &["match: { store_id: id }"]),
    ] {
        assert_mentions(look(&db, options, none()).await.unwrap_err(), parts);
    }
}
