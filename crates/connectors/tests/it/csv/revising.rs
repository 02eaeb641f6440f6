use std::fs;

use batchline_api::{Json, Kind, Planned, Result, Revision};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

use super::{Reader, Row, assert_mentions, cases, folder_with, load, now, rows, write};

/// A step that has stopped part of the way through a file.
struct Stopped {
    dir: TempDir,
    reader: Reader,
    spec: Json,
    plan: Vec<Planned>,
    written: Vec<Row>,
}

impl Stopped {
    /// The plan has a chunk for each of `committed`.
    fn new(text: &str, chunk_rows: usize, committed: &[bool]) -> Stopped {
        let dir = folder_with(text);
        let reader = Reader::new(dir.path(), "", chunk_rows, 4096).unwrap();
        let spec = reader.spec().unwrap();
        let chunks = reader.split(&spec, None).0.into_iter().zip(committed);
        let plan: Vec<_> = chunks.map(|((chunk, _), &committed)| Planned { chunk, committed }).collect();
        let written =
            reader.read(&spec, plan.iter().filter(|it| it.committed).map(|it| &it.chunk)).unwrap().rows;
        Stopped { dir, reader, spec, plan, written }
    }

    fn revise(&self, text: &str) -> Result<Option<Revision>> {
        write(&self.dir, text);
        now(self.reader.source.revise(&self.reader.cx, &self.spec, &self.plan))
    }

    /// The rows that a restart on `text` has yet to write.
    fn remaining(&self, text: &str) -> Vec<Row> {
        let Revision { spec, plan, cursor } = self.revise(text).unwrap().expect("a revision");
        assert_eq!(now(self.reader.source.revise(&self.reader.cx, &spec, &plan)), Ok(None));
        let chunks = |committed| plan.iter().filter(move |it| it.committed == committed).map(|it| &it.chunk);
        assert_eq!(self.reader.read(&spec, chunks(true)).unwrap().rows, self.written);
        let (later, failure) = self.reader.split(&spec, cursor);
        assert_eq!(failure, None);
        self.reader.read(&spec, chunks(false).chain(later.iter().map(|(chunk, _)| chunk))).unwrap().rows
    }
}

fn file(records: &[String]) -> String {
    format!("id,v\n{}\n", records.join("\n"))
}

#[test]
fn edits_resume_outside_committed_chunks_and_are_refused_inside() {
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (size, count) = (random.random_range(1..6), random.random_range(2..8));
        let record =
            |id: usize| if id.is_multiple_of(5) { format!("{id},\"a\n{id},b\"") } else { format!("{id},v") };
        let mut chunks: Vec<Vec<_>> =
            (0..count).map(|at| (at * size..(at + 1) * size).map(record).collect()).collect();
        let committed: Vec<bool> = (0..random.random_range(1..count)).map(|_| random.random()).collect();
        let stopped = Stopped::new(&file(&chunks.concat()), size, &committed);
        assert_eq!(stopped.revise(&file(&chunks.concat())), Ok(None), "seed {seed}");

        let open: Vec<_> = (0..count).filter(|&at| committed.get(at) != Some(&true)).collect();
        for &at in &open {
            let row = random.random_range(0..size);
            match random.random_range(0..5) {
                0 => chunks[at][row].insert_str(0, "99"),
                1 => drop(chunks[at].remove(row)),
                2 => chunks[at].insert(row, "777,new".to_owned()),
                3 => chunks[at].clear(),
                _ => {}
            }
        }
        chunks[count - 1].push(format!("888,{}", "x".repeat(200)));
        let expected: Vec<_> = open.iter().flat_map(|&at| chunks[at].clone()).collect();
        assert_eq!(
            stopped.remaining(&file(&chunks.concat())),
            load(file(&expected), "").unwrap().rows,
            "seed {seed}"
        );

        if let Some(at) = committed.iter().rposition(|&committed| committed) {
            let row = random.random_range(0..size);
            if random.random() {
                chunks[at][row].insert(0, '-')
            } else {
                drop(chunks[at].remove(row))
            }
            let failure = stopped.revise(&file(&chunks.concat())).unwrap_err();
            assert_eq!(
                (failure.kind, failure.place.as_ref()),
                (Kind::Fatal, Some(&stopped.plan[at].chunk.place))
            );
        }
    }
}

#[test]
fn an_edit_that_keeps_the_length_is_noticed() {
    let stopped = Stopped::new("id,v\n1,a\nx,b\n3,c\n,,,\n", 1, &[true, false, true]);
    assert_eq!(stopped.remaining("id,v\n1,a\n2,b\n3,c\n,,,\n"), rows(&[&["2", "b"]]));
    assert_eq!(stopped.remaining("id,v\n1,a\nx,b\n3,c\n4,d\n"), rows(&[&["x", "b"], &["4", "d"]]));
    assert_mentions(
        stopped.revise("id,v\n1,a\nx,b\n3,C\n,,,\n").unwrap_err(),
        &["input.csv line 4", "--again"],
    );
}

#[test]
fn an_editor_may_change_the_line_endings() {
    let stopped = Stopped::new("id,v\n1,a\n2,b\n3,c\n", 2, &[true]);
    assert_eq!(stopped.remaining("\u{feff}id,v\r\n1,a\r\n\r\n2,b\r\n3,c"), rows(&[&["3", "c"]]));
}

#[test]
fn a_last_record_with_no_line_break_may_be_followed_but_not_continued() {
    let stopped = Stopped::new("id,v\n1,a\n2,b", 2, &[true]);
    assert_eq!(stopped.remaining("id,v\n1,a\n2,b\n3,c"), rows(&[&["3", "c"]]));
    assert_mentions(
        stopped.revise("id,v\n1,a\n2,b3,c").unwrap_err(),
        &["input.csv lines 2-3", "already written"],
    );
}

#[test]
fn no_row_may_come_before_a_committed_beginning() {
    let stopped = Stopped::new("id,v\n1,a\n2,b\n", 1, &[true, false]);
    assert_mentions(stopped.revise("id,v\n0,z\n1,a\n2,b\n").unwrap_err(), &["input.csv line 2"]);
}

#[test]
fn columns_may_change_only_while_nothing_is_committed() {
    let (before, after) = ("id,v\n1,a\n", "v,id\n1,a\n");
    assert_mentions(Stopped::new(before, 1, &[true]).revise(after).unwrap_err(), &["columns have changed"]);
    assert_eq!(Stopped::new(before, 1, &[false]).remaining(after), rows(&[&["1", "a"]]));
}

#[test]
fn a_stray_quote_is_mended_and_resumed() {
    let broken = "id,v\n1,a\n2,\"b\n3,c\n";
    let stopped = Stopped::new(broken, 5, &[true]);
    assert_eq!(stopped.revise(broken), Ok(None));
    assert_eq!(stopped.remaining("id,v\n1,a\n2,b\n3,c\n"), rows(&[&["2", "b"], &["3", "c"]]));
}

#[test]
fn repeated_records_are_each_written_once() {
    let case = fs::read_to_string(cases::folder("restart-append-no-key").join("input.csv")).unwrap();
    // Each window but one begins and ends as the committed chunk does, which is slow to search by trial.
    let alike = format!("id,v\n{}2,b\n{}", "1,a\n".repeat(15_000), "1,a\n".repeat(25_000));
    for (text, size, removed) in [(case, 50, "1,\"sale\",1\n"), (alike, 10_000, "1,a\n")] {
        let stopped = Stopped::new(&text, size, &[false, true, false, true]);
        let corrected = text.replacen(removed, "", 1);
        let mut written = [stopped.remaining(&corrected), stopped.written].concat();
        let mut expected = load(corrected, "").unwrap().rows;
        written.sort();
        expected.sort();
        assert_eq!(written, expected);
    }
}
