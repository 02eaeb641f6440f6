//! A pattern means the same on a disk and in a bucket.

use batchline_testkit::S3;

use super::{Inbox, assert_mentions, fs, symlink};

const TREE: [&str; 9] = [
    "a.csv",
    "a/b.csv",
    "a/c/d.csv",
    "a/c/e.txt",
    "a-b/b.csv",
    ".h/f.csv",
    "a/.g.csv",
    "r [1].csv",
    "한 100%+#.txt",
];

fn check_patterns(inbox: &Inbox) {
    for (path, expected) in [
        ("*.csv", &["a.csv", "r [1].csv"][..]),
        ("*/b.csv", &["a/b.csv", "a-b/b.csv"]),
        ("**/*.csv", &["a/b.csv", "a/c/d.csv", "a-b/b.csv", "a.csv", "r [1].csv"]),
        ("a/**", &["a/b.csv", "a/c/d.csv", "a/c/e.txt"]),
        ("**/**/c/**/d.csv", &["a/c/d.csv"]),
        ("./a/c/[d-e].t?t", &["./a/c/e.txt"]),
        ("a*/c/*.txt", &["a/c/e.txt"]),
        (".h/*", &[".h/f.csv"]),
        ("r [1].csv", &["r [1].csv"]),
        ("한 100%+*", &["한 100%+#.txt"]),
        ("a/*/", &[]),
        ("none/**/*", &[]),
    ] {
        let found = inbox.find(path, true).unwrap();
        assert_eq!(found, expected, "{path}");
        for path in found {
            assert_eq!(inbox.folder().open(&path).unwrap().len(), path.trim_start_matches("./").len() as u64);
        }
    }
    for (path, part) in [
        ("**.csv", "stand alone"),
        ("*.xml", "no file matches"),
        ("a/bb.csv", "did you mean `a/b.csv`"),
        ("../*", "leaves its folder"),
        ("/a.csv", "leaves its folder"),
        ("**/../*", "leaves its folder"),
        ("{up}/a.csv", "not part of a name"),
    ] {
        assert_mentions(inbox.find(path, false).unwrap_err(), &[part, "line 1"]);
    }
}

#[test]
fn on_a_disk() {
    let inbox = Inbox::with(&TREE);
    symlink("..", inbox.path("a/c/round")).unwrap();
    check_patterns(&inbox);
}

#[test]
fn in_a_bucket() {
    if !S3::is_missing() {
        check_patterns(&Inbox::in_bucket(&TREE).0);
    }
}

#[test]
fn ten_thousand_files_are_found_in_order() {
    let (inbox, paths) = (Inbox::with(&["in/first"]), (0..10_000).map(|n| format!("in/{n:05}.csv")));
    let paths: Vec<_> = paths.collect();
    paths.iter().for_each(|path| fs::hard_link(inbox.path("in/first"), inbox.path(path)).unwrap());
    assert!(inbox.find("**/*.csv", false).unwrap() == paths);
}
