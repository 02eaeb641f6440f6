use std::{fs, os::unix::fs::symlink, sync::Arc};

use batchline_api::{Kind, Node, Resources, Result, Scope, Setup, Type, Value, Zone};
use batchline_connectors::{csv, files::Folder};
use tempfile::TempDir;

use super::{Reader, assert_mentions, now};

/// A root named `inbox`, with `outside.csv` beside it.
fn inbox(files: &[&str]) -> (TempDir, Resources) {
    let dir = TempDir::new().unwrap();
    for file in files.iter().chain(&["../outside.csv"]) {
        let path = dir.path().join("inbox").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "id\n1\n").unwrap();
    }
    let config = "resources: { inbox: { files: { root: inbox } } }";
    let mut resources = Resources::parse(config, &dir.path().join("batchline.yaml")).unwrap();
    resources.offer::<Folder>();
    (dir, resources)
}

/// The partitions that `options` give, with `name` as the value `{load.name}`.
fn find(resources: &Resources, options: &str, name: &str) -> Result<Vec<String>> {
    let zone = Zone::try_from("Asia/Seoul".to_owned()).unwrap();
    let values = [
        ("load.name", Value::text(name)),
        ("day", Value::parse("2026-01-02", Type::Date, &zone).unwrap()),
        ("at", Value::parse("2026-01-01 16:00Z", Type::Timestamptz, &zone).unwrap()),
    ];
    let mut reader = Reader::with(resources, options, 10, 64)?;
    let values = values.map(|(name, value)| (name.to_owned(), value)).into();
    reader.cx.scope = Arc::new(Scope { values, zone, now: 0 });
    Ok(now(reader.source.survey(&reader.cx))?.partitions.into_iter().map(|it| it.label).collect())
}

#[test]
fn values_fill_a_path() {
    let (_dir, resources) = inbox(&["p-2026-01-02.csv", "2026/0102.csv", "{a}.csv"]);
    for (path, file) in [
        ("p-{day}.csv", "p-2026-01-02.csv"),
        ("{day:%Y/%m%d}.csv", "2026/0102.csv"),
        ("{at:%Y/%m%d}.csv", "2026/0102.csv"),
        ("{{{load.name}}}.csv", "{a}.csv"),
    ] {
        assert_eq!(find(&resources, &format!("path: '{path}'"), "a").unwrap(), [file]);
    }
    for (path, part) in [("{day", "no partner"), ("{load.name:%Y}", "takes no format"), ("{dya}", "`day`")] {
        assert_mentions(find(&resources, &format!("path: '{path}'"), "a").unwrap_err(), &[part, "line 1"]);
    }
}

#[test]
fn an_unknown_value_is_refused_before_anything_runs() {
    let (_dir, resources) = inbox(&[]);
    let setup = Setup { resources: &resources, known: Some(&Default::default()) };
    let failure = csv::reader(&Node::parse("path: '{day}.csv'").unwrap(), &setup).err().unwrap();
    assert_mentions(failure, &["no parameter or value `day`"]);
}

#[test]
fn a_pattern_gives_files_in_name_order() {
    let (_dir, resources) =
        inbox(&["b.csv", "a.csv", ".hidden.csv", "c.txt", "d.csv/x.csv", "e[1].txt", "e1.txt"]);
    let find = |options| find(&resources, options, "");
    assert_eq!(find("path: '*.csv'").unwrap(), ["a.csv", "b.csv"]);
    assert_eq!(find("path: '*/x.csv'").unwrap(), ["d.csv/x.csv"]);
    assert_eq!(find("path: '[bc].*'").unwrap(), ["b.csv", "c.txt"]);
    assert_eq!(find("path: 'e[1].txt'").unwrap(), ["e[1].txt"]);
    assert_eq!(find("{ path: '*.tsv', allow_empty: true }").unwrap(), [""; 0]);
    let failure = find("path: '*.tsv'").unwrap_err();
    assert_eq!(failure.kind, Kind::Fatal);
    assert_mentions(failure, &["no file matches `*.tsv`", "allow_empty: true"]);
}

#[test]
fn a_missing_file_is_named_with_its_line_and_a_near_name() {
    let (_dir, resources) = inbox(&["in/payments.csv"]);
    let failure = find(&resources, "use: inbox\npath: in/paymnts.csv", "").unwrap_err();
    assert_mentions(failure, &["line 2", "`in/paymnts.csv`", "did you mean `in/payments.csv`"]);
}

#[test]
fn a_value_is_no_pattern() {
    let (_dir, resources) = inbox(&["a1.csv", "*1.csv"]);
    assert_eq!(find(&resources, "path: '{load.name}?.csv'", "*").unwrap(), ["*1.csv"]);
    assert_mentions(find(&resources, "path: '{load.name}'", "a*").unwrap_err(), &["there is no file"]);
}

#[test]
fn no_path_leaves_a_declared_root() {
    let (dir, resources) = inbox(&["a.csv", "sub/b.csv"]);
    let outside = dir.path().join("outside.csv");
    symlink(&outside, dir.path().join("inbox/link.csv")).unwrap();
    symlink(dir.path(), dir.path().join("inbox/up")).unwrap();
    symlink("sub/b.csv", dir.path().join("inbox/near.txt")).unwrap();
    let absolute = outside.to_str().unwrap();
    for (path, value, part) in [
        ("../outside.csv", "", "leaves its folder"),
        (absolute, "", "leaves its folder"),
        ("{load.name}", "../outside.csv", "not part of a name"),
        ("{load.name}", "sub/b.csv", "not part of a name"),
        ("{load.name}/outside.csv", "..", "not part of a name"),
        ("..{load.name}/outside.csv", "", "leaves its folder"),
        (&format!("{{load.name}}{absolute}"), "", "reach other folders"),
        ("link.csv", "", "symbolic link"),
        ("*.csv", "", "symbolic link"),
        ("up/*.csv", "", "symbolic link"),
        ("up/outsid.csv", "", "symbolic link"),
        ("sub", "", "not a regular file"),
    ] {
        assert_mentions(find(&resources, &format!("path: '{path}'"), value).unwrap_err(), &[part]);
    }
    assert_eq!(find(&resources, "path: near.txt", "").unwrap(), ["near.txt"]);
}

#[test]
fn an_unconfined_folder_takes_any_path() {
    let (dir, _) = inbox(&["a.csv"]);
    let mut resources = Resources::default();
    resources.set_default(Folder::unconfined(dir.path().join("inbox")));
    let (absolute, pattern) =
        (dir.path().join("outside.csv"), format!("path: '{}/*.csv'", dir.path().display()));
    let absolute = absolute.to_str().unwrap();
    assert_eq!(find(&resources, "path: ../*.csv", "").unwrap(), ["../outside.csv"]);
    assert_eq!(find(&resources, "path: '{load.name}'", absolute).unwrap(), [absolute]);
    assert_eq!(find(&resources, &pattern, "").unwrap(), [absolute]);
}

#[test]
fn a_root_takes_variables() {
    let config = "resources: { cases: { files: { root: '${CARGO_MANIFEST_DIR}/../../cases' } } }";
    let mut resources = Resources::parse(config, "batchline.yaml".as_ref()).unwrap();
    resources.offer::<Folder>();
    assert_eq!(find(&resources, "path: csv-bom-*/*.csv", "").unwrap(), ["csv-bom-crlf/input.csv"]);
}
