use std::path::Path;

use batchline_api::{Cx, Resources, Scope};
use batchline_connectors::{discard, files, offer_resources, postgres, stage};

use crate::{assert_mentions, build};

/// Neither exists, since terms take no I/O.
fn resources() -> Resources {
    let config = "resources: { shop: { postgres: { url: 'postgres://localhost/none' } }, inbox: { files: { root: none } } }";
    let mut resources = Resources::parse(config, Path::new("batchline.yaml")).unwrap();
    offer_resources(&mut resources);
    resources.check().unwrap();
    resources
}

#[test]
fn sql_appends_only_if_it_may_add_rows() {
    for (sql, appends) in [
        ("DELETE FROM t; INSERT INTO t VALUES (1)", true),
        ("MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE", true),
        ("COPY t FROM '/data/t'", true),
        ("CALL p()", true),
        ("DO $$ BEGIN END $$", true),
        ("WITH a AS (SELECT 1) INSERT INTO t TABLE a", true),
        ("WITH a AS (INSERT INTO t VALUES (1) RETURNING id) DELETE FROM s", true),
        ("EXPLAIN ANALYZE INSERT INTO t VALUES (1)", true),
        ("WITH a AS (DELETE FROM t RETURNING 'insert into') SELECT count(insert) FROM a", false),
        ("UPDATE t SET a = 1; TRUNCATE s; SELECT 1; GRANT INSERT ON t TO r", false),
        ("COPY t TO '/data/t'", false),
        ("CREATE RULE r AS ON DELETE TO t DO INSERT INTO s VALUES (1)", false),
    ] {
        let terms = build(postgres::tasklet, &resources(), &format!("run: \"{sql}\"")).unwrap().terms();
        assert_eq!((terms.appends, terms.once), (appends, true), "{sql}");
    }
    assert!(
        !build(postgres::tasklet, &resources(), "{ run: VACUUM, transaction: false }").unwrap().terms().once
    );
}

#[test]
fn of_the_others_only_a_table_appends() {
    let resources = resources();
    let table = build(postgres::writer, &resources, "table: t").unwrap().terms();
    assert_eq!((table.target.as_str(), table.once, table.appends), ("table t in shop", true, true));
    let stage = build(stage::writer, &resources, "orders").unwrap().terms();
    assert_eq!((stage.target.as_str(), stage.once, stage.appends), ("stage orders", true, false));
    for (options, once) in
        [("move: { from: a, to: b }", false), ("delete: a", false), ("wait_for: { path: a }", true)]
    {
        let terms = build(files::tasklet, &resources, options).unwrap().terms();
        assert_eq!((terms.once, terms.appends), (once, false), "{options}");
    }
}

#[tokio::test]
async fn discard_takes_large_chunks_and_no_options() {
    let sink = build(discard::writer, &resources(), "{}").unwrap();
    let terms = sink.open(&Cx::detached(Scope::default()), &[]).await.unwrap();
    assert_eq!((terms.chunk_rows, terms.appends), (500_000, false));
    assert_mentions(build(discard::writer, &resources(), "{ table: t }").err().unwrap(), &["`table`"]);
}
