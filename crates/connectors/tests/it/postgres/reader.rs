//! The reader gives each row once, in key order, however the input is cut.

use std::sync::Arc;

use batchline_api::{
    Chunk, Column, Cut, Cx, Failure, Json, Kind, Read, Result, Rows, Scope, Source, Type, Value, Zone,
    convert::to_text, is_unique_on, type_of,
};
use batchline_connectors::postgres;
use futures::TryStreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::fixture::{Db, strict};
use crate::assert_mentions;

/// A surveyed input with its cuts.
pub struct Split {
    source: Box<dyn Source>,
    cx: Cx,
    spec: Json,
    cuts: Vec<Cut>,
}

pub fn chunks_of(chunk_rows: usize) -> Cx {
    Cx { chunk_rows, ..strict() }
}

impl Split {
    pub async fn of(db: &Db, options: &str, cx: Cx) -> Result<Split> {
        let source = db.build(postgres::reader, options)?;
        let spec = source.survey(&cx).await?.partitions.remove(0).spec;
        let cuts = source.split(&cx, spec.clone(), None).try_collect().await?;
        Ok(Split { source, cx, spec, cuts })
    }

    fn chunks(&self) -> Vec<&Chunk> {
        let chunks = self.cuts.iter().filter_map(|cut| match cut {
            Cut::Chunk(chunk) | Cut::Carried(chunk, _) => Some(chunk),
            _ => None,
        });
        chunks.collect()
    }

    /// `r` for each range and `c` for each carried chunk.
    fn kinds(&self) -> String {
        let kinds = self.cuts.iter().filter_map(|cut| match cut {
            Cut::Chunk(_) => Some('r'),
            Cut::Carried(..) => Some('c'),
            _ => None,
        });
        kinds.collect()
    }

    pub async fn read(&self) -> Result<Vec<Read>> {
        let (Split { source, cx, spec, .. }, mut reads) = (self, Vec::new());
        for cut in &self.cuts {
            match cut {
                Cut::Chunk(chunk) => reads.push(source.read(cx, spec, &chunk.bounds).await?),
                Cut::Carried(chunk, bytes) => {
                    reads.push(source.unpack(cx, spec, &chunk.bounds, bytes.clone())?)
                }
                _ => {}
            }
        }
        Ok(reads)
    }

    /// The first carried chunk's bytes, and what reads others in their place.
    pub fn carried(&self) -> (&[u8], impl Fn(Vec<u8>) -> Result<Read>) {
        let Some(Cut::Carried(chunk, bytes)) = self.cuts.first() else { panic!("no chunk is carried") };
        (bytes, |bytes| self.source.unpack(&self.cx, &self.spec, &chunk.bounds, bytes))
    }

    pub async fn lines(&self) -> Vec<String> {
        self.read().await.unwrap().iter().flat_map(|read| lines(&read.rows)).collect()
    }
}

/// Each row's values between bars, with `~` for null.
pub fn lines(rows: &Rows) -> Vec<String> {
    let texts: Vec<_> = (rows.columns())
        .map(|(field, array)| to_text(&Column { ty: type_of(&field).unwrap(), array }, &Zone::default()))
        .collect();
    let columns: Vec<Vec<_>> =
        texts.iter().map(|it| it.iter().map(|text| text.unwrap_or("~")).collect()).collect();
    (0..rows.len()).map(|row| columns.iter().map(|it| it[row]).collect::<Vec<_>>().join("|")).collect()
}

async fn refusal(db: &Db, options: &str) -> Failure {
    Split::of(db, options, strict()).await.err().unwrap_or_else(|| panic!("{options} was taken"))
}

const NUMBERS: &str = "CREATE TABLE t (id int PRIMARY KEY, slot int NOT NULL UNIQUE, note text);
    INSERT INTO t SELECT i, 11 - i, 'n' || i FROM generate_series(1, 10) i;";

#[tokio::test]
async fn any_chunk_size_gives_what_one_select_gives() {
    let db = Db::new("CREATE TYPE feel AS ENUM ('sad', 'ok', 'a,''b'); CREATE DOMAIN mood AS feel").await;
    let kinds: [(&str, &[&str]); 8] = [
        ("bigint", &["-9223372036854775808", "-1", "0", "7", "10", "9223372036854775807"]),
        ("text COLLATE \"en-x-icu\"", &["", "a", "A", "ä", "b", "B", "a b", "it''s", "\\", "NULL", "한"]),
        ("char(3)", &["", "a", "a ", "ab", " a"]),
        ("numeric", &["1", "1.0", "1.00", "9", "10", "-Infinity", "NaN", "1e-30"]),
        ("float8", &["0", "-0", "0.1", "0.10000000000000002", "NaN", "Infinity"]),
        (
            "timestamptz",
            &["-infinity", "0044-03-15 BC", "2026-01-01", "2026-01-01 00:00:00.000001", "infinity"],
        ),
        ("uuid", &["00000000-0000-0000-0000-000000000000", "ffffffff-0000-4000-8000-00000000000a"]),
        ("mood", &["sad", "ok", "a,''b"]),
    ];
    let mut random = StdRng::seed_from_u64(6);
    for round in 0..24 {
        let ((a, firsts), (b, seconds)) = (kinds[round % 8], kinds[random.random_range(0..8)]);
        let (is_primary, is_nullable) = (round / 8 == 0, round / 8 == 1);
        let mut value = |values: &[&str]| match is_nullable && random.random_ratio(1, 5) {
            true => "NULL".to_owned(),
            // The lesser of two draws makes the first values common.
            false => format!(
                "'{}'",
                values[[(); 2].map(|()| random.random_range(0..values.len())).into_iter().min().unwrap()]
            ),
        };
        let rows: Vec<_> = (0..40).map(|n| format!("({}, {}, {n})", value(firsts), value(seconds))).collect();
        let (not_null, index, options) = match (is_primary, is_nullable) {
            (true, _) => ("", "ALTER TABLE t ADD PRIMARY KEY (a, b, n)", "key: [a, b, n]"),
            (_, true) => ("", "CREATE INDEX ON t (a, b)", "key: [a, b, n], snapshot: false"),
            _ => ("NOT NULL", "CREATE INDEX ON t (a, b)", "key: [a, b, n], snapshot: false"),
        };
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (a {a} {not_null}, b {b} {not_null}, n int {not_null});
             {index}; INSERT INTO t VALUES {}",
            rows.join(", ")
        ))
        .await;
        let expected = db.column("SELECT n FROM t ORDER BY a, b, n").await;
        for size in [random.random_range(1..4), random.random_range(4..45)] {
            let options = format!("{{ table: t, columns: n, {options} }}");
            let split = Split::of(&db, &options, chunks_of(size)).await.unwrap();
            let (case, reads) =
                (format!("{a}, {b}, {options}, chunks of {size}"), split.read().await.unwrap());
            assert_eq!(reads.iter().flat_map(|it| lines(&it.rows)).collect::<Vec<_>>(), expected, "{case}");
            for (chunk, read) in split.chunks().into_iter().zip(&reads) {
                assert!(
                    chunk.rows == read.rows.len() as u64 && (1..=size).contains(&read.rows.len()),
                    "{case}"
                );
            }
            assert!(!is_primary || !split.kinds().contains('c'), "{case}");
            let cursors = split.cuts.iter().enumerate().filter(|(_, cut)| matches!(cut, Cut::Cursor(_)));
            if let Some((at, Cut::Cursor(cursor))) = cursors.take(random.random_range(1..9)).last() {
                let rest = split.source.split(&split.cx, split.spec.clone(), Some(cursor.clone()));
                assert_eq!(rest.try_collect::<Vec<_>>().await.unwrap(), split.cuts[at + 1..], "{case}");
            }
        }
    }
}

#[tokio::test]
async fn only_a_steady_key_with_an_index_is_read_in_ranges() {
    let db = Db::new(&format!(
        "{NUMBERS} CREATE VIEW v AS TABLE t; CREATE TABLE heap AS TABLE t;
         CREATE TABLE parts (LIKE t, PRIMARY KEY (id)) PARTITION BY HASH (id);
         CREATE TABLE p0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE p1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO parts TABLE t"
    ))
    .await;
    for (options, kinds) in [
        ("table: t", "rrr"),
        ("table: parts", "rrr"),
        ("table: t, snapshot: true", "ccc"),
        ("table: t, key: slot", "ccc"),
        ("table: t, key: slot, snapshot: false", "rrr"),
        ("table: heap", "ccc"),
        ("table: v, key: id", "ccc"),
        ("table: v, key: id, snapshot: false", "rrr"),
        ("query: 'TABLE t; -- all'", "ccc"),
        ("query: 'SELECT a.* FROM t a JOIN parts USING (id)', key: id", "rrr"),
        ("query: 'SELECT * FROM t ORDER BY id LIMIT 10', key: id", "ccc"),
        ("query: 'SELECT a.* FROM t a JOIN heap USING (id)', key: id", "ccc"),
    ] {
        let split = Split::of(&db, &format!("{{ {options}, columns: id }}"), chunks_of(4)).await.unwrap();
        let mut ids: Vec<i32> = split.lines().await.iter().map(|id| id.parse().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!((split.kinds().as_str(), ids), (kinds, (1..=10).collect()), "{options}");
    }
}

#[tokio::test]
async fn a_live_row_keeps_its_place_and_identity_and_later_keys_are_left() {
    let db = Db::new(NUMBERS).await;
    let split = Split::of(&db, "{ table: t, columns: [note] }", chunks_of(6)).await.unwrap();
    let before = split.read().await.unwrap().remove(1);
    db.run(
        "DELETE FROM t WHERE id = 7; UPDATE t SET note = 'new' WHERE id = 8; INSERT INTO t VALUES (11, 0)",
    )
    .await;
    let after = split.read().await.unwrap().remove(1);
    assert_eq!(lines(&after.rows), ["new", "n9", "n10"]);
    assert_eq!([&split.chunks()[1].place, &(after.place)(0)], ["t from id 7", "t id 8"]);
    let (was, is) = (before.identity.unwrap(), after.identity.unwrap());
    assert_eq!([1, 2, 3].map(|origin| was(origin)), [0, 1, 2].map(|origin| is(origin)));
    assert_ne!(is(0), is(1));

    db.run("ALTER TABLE t ALTER id TYPE real").await;
    assert_mentions(split.read().await.err().unwrap(), &["column `id` was integer"]);
}

#[tokio::test]
async fn a_numeric_that_is_widened_meanwhile_fails_the_step_and_makes_no_bad_rows() {
    let db =
        Db::new("CREATE TABLE t (id int PRIMARY KEY, v numeric(10,2)); INSERT INTO t VALUES (1, 2.5)").await;
    let split = Split::of(&db, "{ table: t }", chunks_of(6)).await.unwrap();
    db.run("ALTER TABLE t ALTER v TYPE numeric(12,4)").await;
    assert_mentions(split.read().await.err().unwrap(), &["column `v` was numeric(10,2)"]);
}

#[tokio::test]
async fn equal_rows_have_different_identities_and_only_a_unique_key_is_marked() {
    let db = Db::new(&format!(
        "{NUMBERS} CREATE TABLE twins AS VALUES (1), (1); CREATE INDEX ON twins (column1);
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);
         INSERT INTO parent VALUES (1); INSERT INTO heir VALUES (1)"
    ))
    .await;
    let twins = Split::of(&db, "{ table: twins, key: column1, snapshot: false }", strict()).await.unwrap();
    let identity = twins.read().await.unwrap().remove(0).identity.unwrap();
    assert_ne!(identity(0), identity(1));
    for (options, is_unique) in [
        ("table: t", true),
        ("table: t, columns: note", false),
        ("table: twins", false),
        ("table: parent", false),
    ] {
        let split = Split::of(&db, &format!("{{ {options} }}"), strict()).await.unwrap();
        let schema = split.read().await.unwrap()[0].rows.batch.schema();
        assert_eq!(is_unique_on(schema.fields().iter().map(|field| &**field)), is_unique, "{options}");
    }
}

#[tokio::test]
async fn wide_rows_make_short_chunks() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text);
         INSERT INTO t SELECT i, repeat('x', CASE WHEN i > 2000 THEN 4 << 20 ELSE 1 END) FROM generate_series(1, 2010) i",
    )
    .await;
    for (options, counts) in
        [("table: t", &[2007, 3][..]), ("{ table: t, snapshot: true }", &[2002, 2, 2, 2, 2])]
    {
        let split = Split::of(&db, options, strict()).await.unwrap();
        assert_eq!(split.chunks().iter().map(|chunk| chunk.rows).collect::<Vec<_>>(), counts);
    }
}

#[tokio::test]
async fn a_few_rows_of_a_large_table_are_read_without_walking_its_key() {
    let db = Db::new(
        "CREATE TABLE t AS SELECT i AS id, i % 1000 AS day FROM generate_series(1, 100000) i;
         ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t",
    )
    .await;
    for (condition, kinds, rows) in [("day = 7", "c", 100), ("day < 900", "rr", 90_000)] {
        let split = Split::of(&db, &format!("{{ table: t, where: {condition} }}"), strict()).await.unwrap();
        let counted: u64 = split.chunks().iter().map(|chunk| chunk.rows).sum();
        assert_eq!((split.kinds().as_str(), counted), (kinds, rows));
    }
}

#[tokio::test]
async fn a_condition_takes_values_as_data() {
    let db = Db::new(&format!("{NUMBERS} UPDATE t SET note = $$') OR true --\\$$ WHERE id IN (2, 9)")).await;
    let least = Value { ty: Type::Integer, text: Some("3".into()) };
    let values = [("note".into(), Value::text("') OR true --\\")), ("least".into(), least)].into();
    let cx = Cx { scope: Arc::new(Scope { values, ..Scope::default() }), ..chunks_of(1) };
    let options = "{ table: t, columns: id, where: 'note = :note AND t.id >= :least OR id = 1 -- or :none' }";
    assert_eq!(Split::of(&db, options, cx).await.unwrap().lines().await, ["1", "9"]);
}

#[tokio::test]
async fn a_role_reads_what_its_grants_and_policies_show() {
    let db = Db::new(NUMBERS).await;
    let limited = db.as_new_role("even_reader").await;
    db.run(
        "GRANT SELECT (id, note) ON t TO even_reader; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY even ON t USING (id % 2 = 0)",
    )
    .await;
    let split = Split::of(&limited, "{ table: t, columns: note }", chunks_of(3)).await.unwrap();
    assert_eq!((split.kinds().as_str(), split.lines().await.join(" ").as_str()), ("rr", "n2 n4 n6 n8 n10"));
    assert_mentions(refusal(&limited, "table: t").await, &["permission denied", "grant"]);
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_a_mend() {
    let db = Db::new(&format!("{NUMBERS} CREATE TABLE payments (a int); CREATE SEQUENCE s")).await;
    for (options, parts) in [
        ("table: paymnts", &["there is no table paymnts", "did you mean `payments`?"][..]),
        ("table: t, key: slott", &["t has no column `slott`", "did you mean `slot`?"]),
        ("table: t, columns: [id, notes]", &["did you mean `note`?"]),
        ("table: t, columns: [id, id]", &["two columns `id`"]),
        ("table: t, where: nota = 'a'", &["nota", "t.note"]),
        ("table: t, where: 'true) OR (true'", &["parentheses"]),
        ("table: t, where: 'true; DROP TABLE t'", &["several statements"]),
        ("table: t, where: ''", &["`where` is empty"]),
        ("table: t, query: TABLE t", &["either `table` or `query`"]),
        ("table: t, key: note, snapshot: false", &["no index", "leave out `snapshot: false`"]),
        ("query: 'SELECT 1 a, 2 a'", &["two columns `a`", "AS"]),
        ("query: SELECT nextval('s')", &["read-only", "`sql` step"]),
        ("query: SELECT 1 / (id - 5) FROM t", &["division by zero"]),
    ] {
        let failure = refusal(&db, &format!("{{ {options} }}")).await;
        assert!(matches!(failure.kind, Kind::Invalid | Kind::Fatal), "{options}: {failure:?}");
        assert_mentions(failure, parts);
    }
}

/// Each row with its identity.
async fn identified(source: &dyn Source, cx: &Cx, spec: &Json, chunks: &[Chunk]) -> Vec<Vec<(String, u64)>> {
    let mut all = Vec::new();
    for chunk in chunks {
        let Read { rows, identity, .. } = source.read(cx, spec, &chunk.bounds).await.unwrap();
        all.push(lines(&rows).into_iter().zip((0..).map(&*identity.unwrap())).collect());
    }
    all
}

/// Gives the pieces, having checked that they hold what the whole holds, and as many rows as they say.
pub async fn divided(
    source: &dyn Source,
    spec: &Json,
    whole: &Chunk,
    rows: usize,
    most: usize,
) -> Vec<Chunk> {
    let cx = chunks_of(rows);
    let pieces = source.divide(&cx, spec, &whole.bounds, most).await.unwrap().unwrap();
    let held = identified(source, &cx, spec, &pieces).await;
    assert_eq!([held.concat()], *identified(source, &cx, spec, std::slice::from_ref(whole)).await);
    assert!(
        pieces.len() <= most && pieces.iter().zip(held).all(|(piece, held)| piece.rows == held.len() as u64)
    );
    pieces
}

#[tokio::test]
async fn the_pieces_of_a_range_hold_its_rows_with_their_identities() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, k int NOT NULL); CREATE INDEX ON t (k);
         INSERT INTO t SELECT i, i / 5 FROM generate_series(0, 39) i",
    )
    .await;
    let by_id = Split::of(&db, "table: t", chunks_of(20)).await.unwrap();
    let by_k =
        Split::of(&db, "{ table: t, columns: k, key: k, snapshot: false }", chunks_of(20)).await.unwrap();
    db.run("DELETE FROM t WHERE id IN (0, 19, 20, 39)").await;
    for (split, rows, most, expected) in [
        (&by_id, 7, 200, &[7, 7, 4][..]),
        (&by_id, 1, 2, &[9, 9]),
        (&by_k, 2, 200, &[4, 5, 5, 4]),
        (&by_k, 2, 3, &[4, 5, 9]),
    ] {
        for whole in split.chunks() {
            let pieces = divided(&*split.source, &split.spec, whole, rows, most).await;
            assert_eq!(pieces.iter().map(|piece| piece.rows).collect::<Vec<_>>(), expected);
            assert_eq!(pieces[0].bounds["from"], whole.bounds["from"]);
            assert!(pieces.windows(2).all(|pair| pair[0].bounds["until"] == pair[1].bounds["from"]));
            assert_eq!(pieces[pieces.len() - 1].bounds["until"], whole.bounds["until"]);
        }
    }
}
