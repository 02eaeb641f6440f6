//! Publication, on a disk and in a bucket.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::{Arc, Barrier},
    thread,
};

use batchline_api::{BadRow, Cx, Located, Node, Resource, Resources, Result, Rows, Setup};
use batchline_connectors::{
    files::Folder,
    output::{self, Destination, Format, Out},
};
use batchline_testkit::{Prefix, S3};
use tempfile::TempDir;

use super::{Run, local, words};
use crate::assert_mentions;

enum Store {
    Disk(TempDir),
    Bucket(Prefix),
}

fn on_each_store(test: impl Fn(&Store)) {
    test(&Store::Disk(TempDir::new().unwrap()));
    if !S3::is_missing() {
        test(&Store::Bucket(S3::shared().prefix()));
    }
}

/// With the folders that are empty.
fn paths_in(dir: &Path, prefix: &str) -> Vec<String> {
    let paths = fs::read_dir(dir).unwrap().map(Result::unwrap).flat_map(|entry| {
        let path = format!("{prefix}{}", entry.file_name().display());
        let within =
            if entry.path().is_dir() { paths_in(&entry.path(), &format!("{path}/")) } else { vec![] };
        if within.is_empty() { vec![path] } else { within }
    });
    paths.collect()
}

impl Store {
    fn resources(&self) -> Resources {
        match self {
            Store::Disk(dir) => local(dir.path()),
            Store::Bucket(prefix) => {
                let (mut resources, node) = (Resources::default(), Node::parse(&prefix.resource()).unwrap());
                resources.set_default(Folder::build("out", &node.entries()[0].1, Path::new(".")).unwrap());
                resources
            }
        }
    }

    fn csv(&self, options: &str) -> Run {
        Run::new(&self.resources(), "csv", options)
    }

    fn paths(&self) -> Vec<String> {
        let mut paths = match self {
            Store::Disk(dir) => paths_in(dir.path(), ""),
            Store::Bucket(prefix) => prefix.paths(),
        };
        paths.sort();
        paths
    }

    fn text(&self, path: &str) -> String {
        match self {
            Store::Disk(dir) => fs::read_to_string(dir.path().join(path)).unwrap(),
            Store::Bucket(prefix) => String::from_utf8(prefix.get(path).unwrap()).unwrap(),
        }
    }

    /// The text of every file, hidden or not, but for the list that ends a folder in a bucket.
    fn texts(&self) -> Vec<String> {
        self.paths().iter().filter(|path| !path.ends_with("_SUCCESS")).map(|path| self.text(path)).collect()
    }
}

#[test]
fn only_the_parts_that_count_are_published_and_nothing_is_left() {
    on_each_store(|store| {
        let (run, lost) = (store.csv("{ path: d/a.csv }"), words("a", &["lost"]));
        run.open(&[&lost]).unwrap();
        for key in [3, 1, 2] {
            run.write(key, &words("a", &[&key.to_string()]));
            run.attempt(key, &lost, || ()).unwrap();
        }
        assert!(store.paths().iter().all(|path| path.starts_with("d/.a.csv.batchline/")));
        run.attempt(2, &lost, || run.finish().unwrap()).unwrap_err();
        assert_eq!(store.texts(), ["a\n1\n2\n3\n"]);
        run.open(&[&lost]).unwrap();
        run.finish().unwrap();
        assert_eq!(store.texts(), ["a\n1\n2\n3\n"]);
        assert_mentions(store.csv("{ path: d/a.csv }").open(&[&lost]).unwrap_err(), &["already exists"]);
    });
}

#[test]
fn a_folder_of_parts_replaces_an_earlier_one_and_nothing_else() {
    on_each_store(|store| {
        let rows = words("a", &["1", "2", "3"]);
        let first = store.csv("{ path: d/out/ }");
        first.write_all(&rows, 1);
        first.finish().unwrap();
        assert_eq!(store.texts(), ["a\n1\n", "a\n2\n", "a\n3\n"]);
        assert_mentions(store.csv("{ path: d/out/ }").open(&[&rows]).unwrap_err(), &["already exists"]);
        store.csv("{ path: d/out/, overwrite: true }").write_all(&rows, 2);
        assert_eq!(store.texts(), ["a\n1\n2\n", "a\n3\n"]);
        if let Store::Bucket(_) = store {
            let listed: Vec<_> =
                store.text("d/out/_SUCCESS").lines().map(|it| format!("d/out/{it}")).collect();
            assert_eq!(listed, store.paths()[1..]);
        }
        let refusal = store.csv("{ path: d/, overwrite: true }").open(&[&rows]).unwrap_err();
        assert_mentions(refusal, &["holds `out", "not a part"]);
    });
}

/// Stops in the middle of joining until it is told to go on.
struct Sleepy(Arc<Barrier>);

impl Format for Sleepy {
    fn ending(&self) -> String {
        "txt".to_owned()
    }

    fn encode(&self, _: &Cx, _: &Rows) -> Result<(Vec<u8>, Vec<BadRow>)> {
        Ok(Default::default())
    }

    fn join(&self, _: &mut dyn Iterator<Item = Result<File>>, out: &mut dyn Out) -> Result<()> {
        self.0.wait();
        self.0.wait();
        Write::write_all(out, b"stale").map_err(output::join_failure)
    }
}

#[test]
fn a_late_finish_cannot_overwrite_a_newer_output() {
    for path in ["a.csv", "out/"] {
        on_each_store(|store| {
            let (options, rows) = (format!("{{ path: {path}, overwrite: true }}"), words("a", &["new"]));
            let (barrier, resources) = (Arc::new(Barrier::new(2)), store.resources());
            let path: Located<String> = Node::parse(path).unwrap().read().unwrap();
            let destination = Destination { resource: None, path, overwrite: true };
            let sink = output::sink(
                destination,
                Sleepy(barrier.clone()),
                &Setup { resources: &resources, known: None },
            );
            let late = Arc::new(Run { sink: sink.unwrap(), ..store.csv(&options) });
            late.open(&[&rows]).unwrap();
            late.write(1, &rows);
            let finishing = thread::spawn({
                let late = late.clone();
                move || late.finish()
            });
            barrier.wait();
            store.csv(&options).write_all(&rows, 1);
            barrier.wait();
            finishing.join().unwrap().unwrap_err();
            assert_mentions(late.finish().unwrap_err(), &["cannot see the parts"]);
            assert_eq!(store.texts(), ["a\nnew\n"]);
        });
    }
}

#[test]
fn a_part_that_cannot_be_seen_publishes_nothing() {
    on_each_store(|store| {
        let (run, rows) = (store.csv("{ path: a.csv }"), words("a", &["1"]));
        run.open(&[&rows]).unwrap();
        run.write(1, &rows);
        run.ledger.0.lock().unwrap().push((2, run.cx.claim));
        assert_mentions(run.finish().unwrap_err(), &["this worker cannot see the part `2-", "a.csv"]);
        assert!(store.paths().iter().all(|path| path.starts_with('.')));
    });
}

#[test]
fn a_large_file_and_an_empty_one_arrive_whole() {
    on_each_store(|store| {
        let lines = ["x", "y", "z"].map(|letter| letter.repeat(6 << 20));
        store.csv("{ path: a.csv }").write_all(&words("a", &lines.each_ref().map(String::as_str)), 1);
        store.csv("{ path: b.csv, header: false }").write_all(&words("a", &[]), 1);
        assert!(store.texts() == [format!("a\n{}\n", lines.join("\n")), String::new()]);
    });
}
