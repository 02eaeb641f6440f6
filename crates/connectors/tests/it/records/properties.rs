use batchline_api::Json;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use super::{lines, reader};
use crate::csv::{folder_with, fuzz::fuzz, write};

/// A file, the options to read it with, and its rows.
type Sample = (String, &'static str, Vec<String>);

fn jumble(random: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).map(|_| *pieces.choose(random).unwrap()).collect()
}

fn ending(random: &mut StdRng) -> &'static str {
    ["\n", "\r\n", "\r", "\r\r\n", "\n\n"].choose(random).unwrap()
}

fn objects(random: &mut StdRng) -> (Vec<Json>, Vec<String>) {
    let count = random.random_range(1..25);
    let object = |id| {
        let text = jumble(random, &["a", "가", "\\", "\\\\", "\"", "]", "}", "{", ",", "\n"], 70);
        match id + 1 == count {
            true => (json!({"id": id, "text": text, "z": []}), format!("{id}|{text}|[]")),
            false => (json!({"id": id, "text": text}), format!("{id}|{text}|~")),
        }
    };
    (0..count).map(object).unzip()
}

fn jsonl(random: &mut StdRng) -> Sample {
    let (objects, rows) = objects(random);
    let options = ["jsonl", "jsonl, columns: { id: integer, text: text, z: json }, other_keys: ignore"];
    (
        objects.iter().map(|it| it.to_string() + ending(random)).collect(),
        options.choose(random).unwrap(),
        rows,
    )
}

fn json(random: &mut StdRng) -> Sample {
    let (objects, rows) = objects(random);
    let (document, options) = match random.random_range(0..3) {
        0 => (json!(objects), "json"),
        1 => (json!(objects), "json, columns: { id: integer, text: text, z: json }, other_keys: ignore"),
        _ => (json!({"a": objects[0], "b": [0, objects], "c": objects[0]}), "json, items: /b/1"),
    };
    (if random.random() { format!("{document:#}") } else { document.to_string() }, options, rows)
}

fn fixed(random: &mut StdRng) -> Sample {
    macro_rules! options {
        ($more:literal) => {
            concat!(
                "fixed, fields: [{ name: id, width: 4, type: integer }, { name: text, width: 9 }], ",
                $more
            )
        };
    }
    let options = *[
        options!(""),
        options!("unit: chars, ragged: true"),
        options!("lines: false"),
        options!("lines: false, unit: chars, trailer: [{ width: 3, value: END }]"),
        options!("trailer: [{ width: 3, value: END }]"),
    ]
    .choose(random)
    .unwrap();
    let (mut file, mut rows) = (String::new(), Vec::new());
    for id in 0..random.random_range(1..40) {
        let text = jumble(random, &["a", "é", "가"], 3);
        let used = if options.contains("chars") { text.chars().count() } else { text.len() };
        let padding = " ".repeat(if options.contains("ragged") { 0 } else { 9 - used });
        file +=
            &format!("{id:04}{text}{padding}{}", if options.contains("lines") { "" } else { ending(random) });
        rows.push(format!("{id}|{}", if text.is_empty() { "~" } else { &text }));
    }
    (file + if options.contains("END") { "END" } else { "" }, options, rows)
}

fn check(sample: fn(&mut StdRng) -> Sample) {
    let dir = folder_with("");
    for seed in 0..50 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (text, options, rows) = sample(random);
        write(&dir, text);
        let serial = reader(dir.path(), options, usize::MAX, 1 << 16).unwrap().load().unwrap();
        assert_eq!((lines(&serial), &serial.failure), (rows, &None), "seed {seed}");
        let split =
            reader(dir.path(), options, random.random_range(1..9), random.random_range(1..130)).unwrap();
        assert_eq!(split.load().unwrap(), serial, "seed {seed}");

        let spec = split.spec().unwrap();
        let (chunks, _) = split.split(&spec, None);
        let at = random.random_range(0..chunks.len());
        assert_eq!(
            split.split(&spec, Some(chunks[at].1.clone())),
            (chunks[at + 1..].to_vec(), None),
            "seed {seed}"
        );
    }
    fuzz(reader, |random| {
        let (text, options, _) = sample(random);
        (text, options)
    });
}

#[test]
fn json_lines_give_one_result_however_they_are_split_or_damaged() {
    check(jsonl);
}

#[test]
fn an_array_gives_one_result_however_it_is_split_or_damaged() {
    check(json);
}

#[test]
fn fixed_records_give_one_result_however_they_are_split_or_damaged() {
    check(fixed);
}
