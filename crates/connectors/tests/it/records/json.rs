use std::fs;

use batchline_api::Planned;

use super::{lines, load, reader};
use crate::{
    assert_mentions,
    csv::{folder_with, now, write},
};

#[test]
fn a_key_that_shows_late_is_a_column_from_the_start() {
    let text = format!("{}{{\"late\":\"x\",\"id\":2}}", "{\"id\":1}\n".repeat(10_000));
    let dir = folder_with(text);
    for options in ["jsonl", "jsonl, columns: { id: integer }"] {
        let loaded = reader(dir.path(), options, 5000, 4096).unwrap().load().unwrap();
        assert_eq!((&*lines(&loaded)[0], &*lines(&loaded)[10_000]), ("1|~", "2|x"));
    }
}

#[test]
fn the_files_of_a_pattern_share_their_columns() {
    let dir = folder_with(r#"{"a":1}"#);
    fs::write(dir.path().join("input.more"), r#"{"b":2,"a":3}"#).unwrap();
    let reader = reader(dir.path(), "jsonl", 5, 64).unwrap();
    assert_eq!(now(reader.source.survey(&reader.cx)).unwrap().schemas.len(), 1);
    assert_eq!(lines(&reader.load().unwrap()), ["1|~"]);
}

#[test]
fn other_keys_follow_the_declared_unless_ignored() {
    let text = r#"{"Paid At":"2026-01-02","at":{"city":"Jeju"},"n":5}"#;
    let columns = "columns: { paid_at: date, city: { at: /at/city }, count: { at: /n }, absent: text }";
    let kept = load(text, &format!("jsonl, {columns}")).unwrap();
    assert_eq!(kept.names, ["paid_at", "at", "count", "city", "absent"]);
    assert_eq!(lines(&kept), [r#"2026-01-02|{"city":"Jeju"}|5|Jeju|~"#]);
    let ignored = load(text, &format!("jsonl, {columns}, other_keys: ignore")).unwrap();
    assert_eq!(lines(&ignored), ["2026-01-02|Jeju|5|~"]);
    assert_mentions(
        load(text, "jsonl, columns: { n: { at: /at/city } }").unwrap_err(),
        &["\"n\"", "another name"],
    );
}

#[test]
fn a_broken_line_is_one_bad_row_and_adds_no_column() {
    let text = b"\xef\xbb\xbf{\"a\":1}\r\n\r\n  \r\n{\"b\":\r\n{\"a\":\"\xff\"}\r\n7\r{\"a\":2}";
    let loaded = load(text, "jsonl").unwrap();
    assert_eq!(lines(&loaded), ["1", "2"]);
    assert_eq!(loaded.places, ["input.csv line 1", "input.csv line 7"]);
    assert_mentions(
        loaded.bad.join("\n"),
        &["line 4: not JSON", "line 5: the record holds bytes", "line 6: expected an object"],
    );
}

#[test]
fn items_are_placed_by_line_and_number() {
    let text = "{\"skip\": [\"]\\\"\", {}], \"data\": [0, {\"rows\": [\n{\n\"a\": 1\n}, 5,\n{\"a\": 2}]}], \"z\": [1]}\n";
    let loaded = load(text, "json, items: /data/1/rows").unwrap();
    assert_eq!(loaded.places, ["input.csv line 2, item 1", "input.csv line 5, item 3"]);
    assert_mentions(&loaded.bad[0], &["line 4, item 2", "expected an object"]);
    assert_eq!(lines(&load("[1, \"b\",null]", "json, columns: { v: { at: '' } }").unwrap()), ["1", "b", "~"]);
    assert_eq!(load(" [ ] ", "json").unwrap().rows.len(), 0);
}

#[test]
fn the_array_may_begin_anywhere() {
    let text = format!(r#"{{"first":["{}"],"second":[{{"a":1}}]}}"#, "x".repeat(4_300_000));
    assert_eq!(lines(&load(text, "json, items: /second").unwrap()), ["1"]);
}

#[test]
fn what_cannot_be_read_is_refused_by_place_with_its_mend() {
    let (deep, long) =
        (format!("[{{}},\n{}", "[".repeat(100_000)), format!("[{{}},{{\"a\":\"{}\"}}]", "x".repeat(200)));
    for (text, options, parts) in [
        ("{\"a\":[1]}\n{\"a\":[2]}", "json", &["line 1", "`jsonl`"][..]),
        ("{\"a\":[{}]}\n{\"a\":[{}]}", "json, items: /a", &["more follows", "`jsonl`"]),
        ("[{}]\n[{}]", "json", &["more follows"]),
        (r#"{"n":1,"rows":[]}"#, "json", &["items: /rows"]),
        (r#"{"d":{"rows":[]}}"#, "json, items: /d/row", &["no array at /d/row", "items: /d/rows"]),
        (r#"{"a":[{}],"a":[{}]}"#, "json, items: /a", &["repeated"]),
        ("\n[{\"a\":1}]", "jsonl", &["line 2", "`json`"]),
        ("{\n  \"a\": 1\n}", "jsonl", &["several lines", "`json`"]),
        (r#"{"rows":[{"a":1}]}"#, "jsonl, columns: { a: text }, other_keys: ignore", &["`items`"]),
        ("[{},\n{\"a\":", "json", &["line 2, item 2", "cut short"]),
        ("[{},{}", "json", &["item 3", "cut short"]),
        (r#"{"a":[{}]"#, "json, items: /a", &["cut short"]),
        ("[{},]", "json", &["item 2", "expected an item"]),
        ("[{} {}]", "json", &["item 2", "expected `,`"]),
        ("[{\"a\":[1},{}]", "json", &["item 1", "do not pair up"]),
        ("[{\"a\":\"x},\n{\"a\":\"y}]", "json", &["item 1", "quote"]),
        (&deep, "json", &["line 2, item 2", "128 deep"]),
        (&long, "json, record_limit: 100B", &["item 2", "longer than 100 B"]),
        (" ", "json", &["empty"]),
        ("[]", "json, encoding: sjis", &["UTF-8"]),
        ("{\"\":1}", "jsonl", &["line 1", "other_keys"]),
    ] {
        assert_mentions(load(text, options).expect_err(text), parts);
    }
}

#[test]
fn a_corrected_array_resumes_after_what_was_written() {
    let dir = folder_with(r#"[{"a":1},{"a":2},{"a":x},{"a":4}]"#);
    let reader = reader(dir.path(), "json", 2, 64).unwrap();
    let spec = reader.spec().unwrap();
    let chunks = reader.split(&spec, None).0.into_iter().zip([true, false]);
    let plan: Vec<_> = chunks.map(|((chunk, _), committed)| Planned { chunk, committed }).collect();
    let revise = |text: &str| {
        write(&dir, text);
        now(reader.source.revise(&reader.cx, &spec, &plan))
    };
    assert_mentions(revise(r#"[{"a":1},{"a":2},{"b":3}]"#).unwrap_err(), &["`b` is new"]);
    assert_mentions(revise(r#"[{"a":0},{"a":2},{"a":3}]"#).unwrap_err(), &["items 1-2", "already written"]);
    let revision = revise("[\n{\"a\":1},\n{\"a\":2},\n{\"a\":33},\n{\"a\":4}]").unwrap().unwrap();
    let (later, _) = reader.split(&revision.spec, revision.cursor);
    let loaded = reader.read(&revision.spec, later.iter().map(|it| &it.0)).unwrap();
    assert_eq!(
        (lines(&loaded).join(" "), &*loaded.places[0]),
        ("33 4".to_owned(), "input.csv line 4, item 3")
    );
}
