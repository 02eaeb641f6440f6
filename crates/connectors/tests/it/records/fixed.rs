use super::{lines, load, reader};
use crate::{
    assert_mentions,
    csv::{cases, folder_with, now},
};

const PAIR: &str = "fixed, fields: [{ name: n, width: 3, type: integer }, { name: t, width: 4 }]";
const ENDS: &str = "header: [{ width: 1, value: H }, { name: day, width: 6, type: date, format: '%y%m%d' }],
    trailer: [{ width: 1, value: T }, { name: count, width: 2, type: integer }, { name: sum, width: 4, implied_decimals: 2 }]";

#[test]
fn widths_count_bytes_or_characters() {
    let case = "fixed-width-byte-columns";
    let fields = "fields: [{ name: code, width: 4 }, { name: shop, width: 12 },
        { name: amount, width: 7, type: integer }, { name: day, width: 8 }]";
    let open = |options| reader(&cases::folder(case), &format!("fixed, {options}, {fields}"), 3, 5).unwrap();
    cases::assert_expected(case, &open("path: input.txt, encoding: cp949"));
    cases::assert_expected(case, &open("path: input-chars.txt, unit: chars"));
    for (options, mend) in [
        ("path: input-chars.txt", "unit: chars"),
        ("path: input.txt, encoding: cp949, unit: chars", "unit: bytes"),
        ("path: input.txt", "encoding: cp949"),
    ] {
        let loaded = open(options).load().unwrap();
        assert_eq!(loaded.bad.iter().filter(|reason| reason.contains(mend)).count(), 3, "{loaded:?}");
    }
}

#[test]
fn signs_and_implied_points_are_put_in_place() {
    let options = "fixed, decimal: ',', fields: [{ name: v, width: 5, implied_decimals: 2, overpunch: true }, { width: 1 }]";
    let loaded = load(
        "01234x\n    5x\n-  12x\n0012-x\n+0100x\n0012}x\n0012Ix\n0012Jx\n     x\n12.34x\n-012Ax\n",
        options,
    )
    .unwrap();
    assert_eq!(lines(&loaded), ["12.34", "0.05", "-0.12", "-0.12", "1.00", "-1.20", "1.29", "-1.21", "~"]);
    assert_mentions(loaded.bad.join("\n"), &["line 10: column v: \"12.34\"", "line 11"]);
    assert_mentions(&load("12Aabcd", PAIR).unwrap().bad[0], &["column n", "12A"]);
}

#[test]
fn a_short_or_long_row_is_one_bad_row() {
    let text = "001 ab \r\n002ab\n\n003ab    \r04\n005abcde\n       \n\x1a";
    let strict = load(text, PAIR).unwrap();
    assert_eq!((lines(&strict).join(" "), strict.bad.len()), ("1|ab ~|~".to_owned(), 4));
    assert_mentions(&strict.bad[0], &["line 2: expected 7 characters, found 5", "ragged: true"]);
    let ragged = load(text, &format!("{PAIR}, ragged: true")).unwrap();
    assert_eq!(lines(&ragged), ["1|ab", "2|ab", "3|ab", "~|~"]);
    assert_mentions(
        ragged.bad.join("\n"),
        &["line 5: expected 7 characters, found 2, which ends within column n", "line 6"],
    );
}

#[test]
fn records_may_have_no_line_ending() {
    let options = format!("{PAIR}, lines: false");
    assert_eq!(load("001a   002b   \r\n", &options).unwrap().places[1], "input.csv line 1, item 2");
    assert_eq!(
        lines(&load("001가나  002다라마바", &format!("{options}, unit: chars")).unwrap()),
        ["1|가나", "2|다라마바"]
    );
    assert_mentions(load("001a  002b   003c   ", &options).unwrap_err(), &["whole records"]);
    assert_mentions(&load("001a   002b   ", PAIR).unwrap().bad[0], &["lines: false"]);
}

#[test]
fn a_header_and_a_trailer_are_handed_on() {
    for (text, more) in [
        ("H260102   \r\n001a   \r\n002b   \r\nT021234\r\n\r\n\x1a", ""),
        ("title\nH260102\n001a   \n002b   \nT021234", "skip_lines: 1"),
        ("H260102001a   002b   T021234\n", "lines: false"),
    ] {
        let dir = folder_with(text);
        let reader = reader(dir.path(), &format!("{PAIR}, {ENDS}, {more}"), 1, 3).unwrap();
        let values = now(reader.source.survey(&reader.cx)).unwrap().values.into_iter();
        let values: Vec<_> = values.map(|(name, value)| format!("{name}={}", value.text.unwrap())).collect();
        assert_eq!(values, ["header.day=2026-01-02", "trailer.count=2", "trailer.sum=12.34"]);
        let loaded = reader.load().unwrap();
        assert_eq!(
            (lines(&loaded).join(" "), loaded.bad, loaded.failure),
            ("1|a 2|b".to_owned(), vec![], None)
        );
    }
}

#[test]
fn a_missing_header_or_trailer_fails_the_survey() {
    let unmarked = "trailer: [{ name: count, width: 3, type: integer }]";
    for (text, ends, parts) in [
        ("H260102\n001a   \n", ENDS, &["trailer is missing", "expected \"T\""][..]),
        ("H260102\n001a   \nT0112", ENDS, &["trailer is missing", "within column sum"]),
        ("H260102\n", ENDS, &["trailer is missing"]),
        ("001a   \nT011234", ENDS, &["line 1", "header is missing"]),
        ("", ENDS, &["the file is empty"]),
        ("001a   \n002    \n", unmarked, &["trailer or a row", "`value`"]),
    ] {
        let dir = folder_with(text);
        assert_mentions(
            reader(dir.path(), &format!("{PAIR}, {ends}"), 1, 3).unwrap().spec().unwrap_err(),
            parts,
        );
    }
}

#[test]
fn a_layout_that_cannot_work_is_refused() {
    for (fields, part) in [
        ("", "a list of 1"),
        ("{ width: 2 }", "no field has a `name`"),
        ("{ name: a, width: 0 }", "`width`"),
        ("{ name: a, width: 1 }, { name: a, width: 1 }", "two fields"),
        ("{ name: a, width: 4, type: integer, implied_decimals: 2 }", "a type with decimals"),
    ] {
        assert_mentions(load("", &format!("fixed, fields: [{fields}]")).unwrap_err(), &[part]);
    }
}
