use std::fs;

use batchline_api::{Kind, Resources, Type, spelling_of};
use batchline_connectors::files::Folder;

use super::{Reader, assert_mentions, folder_with, load, now, rows, write};

#[test]
fn files_as_people_save_them_give_the_clean_rows() {
    for (text, options) in [
        ("id,name\n1,a\n2,b\n", ""),
        ("\u{feff}id,name\r\n1,a\r\n2,b", ""),
        ("id,name\r1,a\r2,b\r", ""),
        ("\n\nid,name\n\n1,a\n,\n  \n2,b\n,,,\n\n", ""),
        ("id;name\n1;a\n2;b\n", ""),
        ("\"id\"\t\"name\"\n1\ta\n2\tb\n", ""),
        ("id|name\n1|a\n2|b\n", ""),
        ("id:name\n1:a\n2:b\n", "delimiter: ':'"),
        ("\u{feff}sep=;\r\nid;name\r\n1;a\r\n2;b\r\n", ""),
        ("id,name,,\n1,a,,\n2,b\n", ""),
        (" id , name \n1,\"a\" \n2,b\n", ""),
        ("I D,NAME\n1,a\n2,b\n", "columns: { id: integer, name: text }"),
        ("A 5\" report\n\"made today\nid,name\n1,a\n2,b\n", "skip_lines: 2"),
        ("Sales\n\nid,name\n1,a\n2,b\n", ""),
        ("Sales;\nJanuary;\nid;name\n1;a\n2;b\n", ""),
        ("Sales, January\nid\tname\n1\ta\n2\tb\n", ""),
        ("Sales,January\nAccount,12,EUR\nID,name\n1,a\n2,b\n", "columns: { id: integer }"),
        ("1;a\n2;b\n", "names: [id, name]"),
        (",x\n1,a\n2,b\n", "names: [id, name], skip_lines: 1"),
    ] {
        let loaded = load(text, options).unwrap();
        assert_eq!(loaded.names, ["id", "name"], "{text:?}");
        assert_eq!((loaded.rows, loaded.bad), (rows(&[&["1", "a"], &["2", "b"]]), vec![]), "{text:?}");
    }
}

#[test]
fn a_space_after_each_delimiter_of_the_header_belongs_to_the_delimiter() {
    let expected = rows(&[&["1", "a, b"], &["2", " c"], &["3", "d"]]);
    assert_eq!(load("id, name\n1, \"a, b\"\n2,  c\n3,d\n", "").unwrap().rows, expected);
    assert_eq!(load("1, \"a, b\"\n2,  c\n3, d\n", "names: [id, name]").unwrap().rows, expected);
    assert_eq!(load("id,name\n2, c\n", "").unwrap().rows, rows(&[&["2", " c"]]));
}

#[test]
fn the_records_settle_a_header_with_two_delimiters() {
    assert_eq!(load("id;price, net, EUR\n1;2,5\n2;3\n", "").unwrap().names, ["id", "price, net, EUR"]);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_mend() {
    let refusals: &[(&[u8], &str, &[&str])] = &[
        (b"name\nKim, Min\nLee, Jun\n", "", &["line 1", "skip_lines: 1", "`delimiter`"]),
        (b"id,name\n1,a\nx,y,z\n1,2,3\n4,5,6\n", "", &["line 1", "skip_lines: 2"]),
        (b"sku,name,\nA1,Bob,none\nA2,Al,3\nA3,Cy,4\n", "", &["line 1", "skip_lines: 1"]),
        (b"address\nRose Cottage, York\n12, High Street\n14, Low Road\n", "", &["line 1", "`delimiter`"]),
        (b"id,kind\n1,a\n2,b\nx,code\n4,d\n", "columns: { code: text }", &["no column `code`"]),
        (b"Sales, North, January\nid,name\n1,a\n2,b\n", "", &["skip_lines: 1"]),
        (
            b"Sales,n\nid,name\n1,a\n",
            "columns: { id: integer, n: text }",
            &["no column `id`", "skip_lines: 1"],
        ),
        (b"id,amount\n", "columns: { amont: integer }", &["no column `amont`", "did you mean `amount`"]),
        (b"Id,ID\n", "columns: { id: integer }", &["could be `Id` or `ID`"]),
        (b"id,name,id\n", "", &["columns 1 and 3 are both named `id`", "names:"]),
        (b"id,,name\n", "", &["column 2 has no name"]),
        (b"a;b,c\n1;2,3\n", "", &["delimiter: \",\"", "delimiter: \";\""]),
        (b"\"id,name\n1,a\n", "", &["line 1", "never closed"]),
        (b"", "", &["empty", "allow_empty"]),
        (b"i\0d\0", "", &["UTF-16", "encoding: utf-16le"]),
        (b"\xff\xfe\0\0i\0\0\0", "", &["UTF-32"]),
        (b"PK\x03\x04", "", &["zip archive"]),
        (b"\x1f\x8b\x08\0", "", &["input.csv", "cut short"]),
        (b"id\n", "record_limit: 64", &["cannot be a `record_limit`", "128MiB"]),
        (b"id\n", "encoding: klingon", &["unknown encoding"]),
        (b"id\n", "delimiter: '::'", &["cannot be a delimiter"]),
        (b"id\n", "delimeter: ';'", &["did you mean `delimiter`"]),
        (b"id\n", "names: [a, a]", &["both named `a`"]),
        (b"id\n", "columns: { id: { type: date, format: '%H' } }", &["not a format for a date"]),
        (b"id\n", "columns: { id: { type: integer, format: '%Y' } }", &["for dates and times"]),
    ];
    for (bytes, options, parts) in refusals {
        assert_mentions(load(bytes, options).unwrap_err(), parts);
    }
    assert_mentions(load("a,".repeat(20_000), "").unwrap_err(), &["16384 columns"]);
}

#[test]
fn a_wrong_delimiter_below_a_title_is_the_mend_that_is_advised() {
    let file = "Bank statement\nid;payee;amount\n1;Kim, Min;2\n2;Lee, Jun;3\n3;Al, Bo;4\n";
    for options in ["delimiter: ','", "delimiter: '|', columns: { amount: text }"] {
        let advice = load(file, options).unwrap_err().advice.unwrap();
        assert!(advice.contains("`delimiter: \";\"`") && !advice.contains("skip_lines"), "{advice}");
    }
    let misspelled = load(file, "delimiter: ';', columns: { amont: text }").unwrap_err();
    assert!(!misspelled.to_string().contains("delimiter"), "{misspelled}");
}

#[test]
fn a_bad_record_is_one_reject_on_its_own_line() {
    let bytes = b"id,v\n1,5\" pipe\n2\n3,\"a\nb\"\n\n4,a,b\n5,\xe9\n6,\"a\"b\nx,c\n8,\"a\nb\",c\n9,z";
    let loaded = load(bytes, "columns: { id: \"numeric(12,2)\" }").unwrap();
    assert_eq!(loaded.rows, rows(&[&["1.00", "5\" pipe"], &["3.00", "a\nb"], &["9.00", "z"]]));
    assert_eq!(loaded.places, ["input.csv line 2", "input.csv line 4", "input.csv line 13"]);
    assert_eq!(loaded.unreadable, ["2", "4,a,b", "5,\\xe9", "6,\"a\"b", "8,\"a\nb\",c"]);
    let reasons = [
        "line 3: expected 2 fields, found 1 field",
        "line 7: expected 2 fields, found 3 fields",
        "line 8: the record holds bytes that are not UTF-8",
        "line 9: column v: \"\\\"a\\\"b\" goes on after its closing quote",
        "line 10: column id: \"x\" is not a valid numeric(12,2)",
        "line 11: expected 2 fields, found 3 fields, in 2 lines",
    ];
    assert_eq!(loaded.bad.len(), reasons.len());
    loaded.bad.iter().zip(reasons).for_each(|(bad, reason)| assert_mentions(bad, &[reason]));
}

#[test]
fn a_value_under_no_name_is_not_dropped() {
    assert_mentions(&load("a,b,\n1,2,3\n4,5,\n", "").unwrap().bad[0], &["line 2", "field 3 holds \"3\""]);
}

#[test]
fn every_line_ending_counts_as_one_line() {
    for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
        let loaded = load(["a,b", "1,2", "", "3,\"", "\"", "5,6"].join(ending), "").unwrap();
        assert_eq!(loaded.places, ["input.csv line 2", "input.csv line 4", "input.csv line 6"], "{ending:?}");
    }
}

#[test]
fn one_column_has_no_blank_records() {
    assert_eq!(load("a\n1\n\n\"\"\nx;y\n", "").unwrap().rows, rows(&[&["1"], &[""], &["x;y"]]));
}

#[test]
fn half_a_character_is_no_delimiter() {
    let loaded = load(b"a|b\n\x83\x7c|1\n", "encoding: shift_jis").unwrap();
    assert_eq!(loaded.rows, rows(&[&["ポ", "1"]]));
}

#[test]
fn a_stray_quote_fails_by_place_after_the_rows_before_it() {
    for (rest, cause) in [("3,c\n", "never closed"), ("3,c\n4,\"d\"\n", "middle of a field on line 5")] {
        let loaded = load(format!("id,v\n1,a\n2,\"b\n{rest}"), "").unwrap();
        assert_eq!(loaded.rows, rows(&[&["1", "a"]]));
        let failure = loaded.failure.unwrap();
        assert_eq!((failure.kind, failure.place.as_deref()), (Kind::Row, Some("input.csv line 3")));
        assert_mentions(failure, &[cause]);
    }
}

#[test]
fn a_record_past_the_limit_fails_by_place() {
    let dir = folder_with("id,v\n1,a\n2,b\n3,\"");
    fs::File::options().write(true).open(dir.path().join("input.csv")).unwrap().set_len(1 << 30).unwrap();
    let loaded = Reader::new(dir.path(), "", 10, 1 << 27).unwrap().load().unwrap();
    assert_eq!(loaded.rows.len(), 2);
    assert_mentions(loaded.failure.unwrap(), &["input.csv line 4", "longer than 64 MiB"]);
}

#[test]
fn the_record_limit_is_exact() {
    for ending in ["", "\n", "\r\n"] {
        let failure = |limit| load(format!("v\n1\n123456{ending}"), limit).unwrap().failure;
        assert_eq!(failure("record_limit: 6B"), None);
        assert_mentions(failure("record_limit: 5B").unwrap(), &["input.csv line 3", "longer than 5 B"]);
    }
}

#[test]
fn a_tsv_name_settles_the_delimiter() {
    let dir = folder_with("");
    fs::write(dir.path().join("a.TSV"), "id\tlast,first,title\n1\tKim,Min,Dr\n").unwrap();
    let mut resources = Resources::default();
    resources.set_default(Folder::unconfined(dir.path()));
    let loaded = Reader::with(&resources, "path: a.TSV", 10, 64).unwrap().load().unwrap();
    assert_eq!(loaded.rows, rows(&[&["1", "Kim,Min,Dr"]]));
}

#[test]
fn a_chunk_is_capped_by_bytes_and_by_fields() {
    let wide: Vec<_> = (0..16_384).map(|index| format!("c{index}")).collect();
    for (text, expected) in [
        (format!("v\n{}", format!("{}\n", "x".repeat(3 << 20)).repeat(3)), [2, 1]),
        (format!("{}\n{}", wide.join(","), "1\n".repeat(300)), [256, 44]),
    ] {
        let dir = folder_with(text);
        let reader = Reader::new(dir.path(), "delimiter: ','", 1000, 1 << 24).unwrap();
        let (chunks, _) = reader.split(&reader.spec().unwrap(), None);
        assert_eq!(chunks.iter().map(|(chunk, _)| chunk.rows).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_file_that_changes_or_goes_in_mid_run_is_fatal() {
    let dir = folder_with("id,v\n1,a\n2,b\n");
    let reader = Reader::new(dir.path(), "", 10, 64).unwrap();
    let spec = reader.spec().unwrap();
    let (chunk, _) = reader.split(&spec, None).0.remove(0);
    assert_eq!(chunk.place, "input.csv lines 2-3");
    let assert_fatal = |part| {
        let failure = reader.read(&spec, [&chunk]).unwrap_err();
        assert_eq!(failure.kind, Kind::Fatal);
        assert_mentions(failure, &["input.csv", part]);
    };
    for changed in ["id,v\n1,a\n2,c\n", "id,v\n1,a\n"] {
        write(&dir, changed);
        assert_fatal("has changed");
    }
    assert_mentions(reader.split(&spec, None).1.unwrap(), &["has changed"]);
    fs::remove_file(dir.path().join("input.csv")).unwrap();
    assert_fatal("this worker cannot see");
}

#[test]
fn the_survey_estimates_the_records() {
    let dir = folder_with(format!("id,v\n{}", "1,abc\n".repeat(50_000)));
    let reader = Reader::new(dir.path(), "", 10, 64).unwrap();
    assert_eq!(now(reader.source.survey(&reader.cx)).unwrap().rows_estimate, Some(50_000));
}

#[test]
fn a_text_column_carries_its_spelling_to_the_writer() {
    let dir = folder_with("id;price\n1;1.234\n");
    let reader = Reader::new(dir.path(), "columns: { id: integer }", 10, 64).unwrap();
    let survey = now(reader.source.survey(&reader.cx)).unwrap();
    let spec = &survey.partitions[0].spec;
    let read = now(reader.source.read(&reader.cx, spec, &reader.split(spec, None).0[0].0.bounds)).unwrap();
    assert_eq!(survey.schemas, [read.rows.batch.schema()]);
    let decoded = reader.source.decode(&reader.cx, read.rows).unwrap().rows.batch.schema();
    assert!(!spelling_of(decoded.field(1)).trusts_strict(Type::Numeric));
}
