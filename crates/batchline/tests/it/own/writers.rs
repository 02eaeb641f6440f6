use arrow_array::{RecordBatch, cast::AsArray, types::Int64Type};
use batchline::{
    App, Context, Effects, Error, NoOptions, PostgresBatchWriter, Result,
    sqlx::{self, Connection, PgConnection},
    testing::Status,
};

use super::{app, sandbox, statement, writing};

const INSERT: &str = "INSERT INTO t SELECT unnest($1)";
const SKIP: &str = "skip: { limit: unlimited }";

#[tokio::test]
async fn many_bad_rows_are_found_with_few_subtransactions() {
    let sandbox = sandbox(app(), "CREATE TABLE t (n bigint CHECK (n % 5 > 0))").await;
    let run = sandbox.run_text(&writing(&statement(INSERT), 1000, SKIP), &[]).await.completed();
    assert_eq!(run.step("load").counts(), [1000, 0, 800, 200]);
    assert_eq!(run.step("load").guarantee, "exactly once, in input order");
    assert!(
        run.rejects.iter().all(|it| it.row["n"].ends_with(['0', '5']) && it.reason.contains("t_n_check"))
    );
    let written = "SELECT count(*), count(DISTINCT n), count(DISTINCT xmin::text) <= 64 FROM t";
    assert_eq!(sandbox.sql(written).await, ["800|800|t"]);
}

#[tokio::test]
async fn a_deferred_constraint_names_its_row_and_a_restart_goes_on() {
    let tables =
        "CREATE TABLE known AS SELECT generate_series(1::bigint, 30) AS n; DELETE FROM known WHERE n = 17;
        ALTER TABLE known ADD PRIMARY KEY (n);
        CREATE TABLE t (n bigint REFERENCES known DEFERRABLE INITIALLY DEFERRED)";
    let (sandbox, job) = (sandbox(app(), tables).await, writing(&statement(INSERT), 30, "chunk: 10"));
    let run = sandbox.run_text(&job, &[]).await.failed_with("Key (n)=(17) is not present");
    assert_eq!((run.status, &*run.rejects[0].row["n"]), (Status::Failed, "17"));
    assert_eq!(sandbox.sql("SELECT count(*) FROM t; INSERT INTO known VALUES (17)").await, ["10"]);
    assert_eq!(sandbox.run_text(&job, &[]).await.completed().step("load").counts(), [30, 0, 30, 0]);
    assert_eq!(sandbox.sql("SELECT count(*), sum(n) FROM t").await, ["30|465"]);
}

#[tokio::test]
async fn rows_that_fail_only_together_are_all_written() {
    let sandbox = sandbox(app(), "CREATE TABLE t (key bigint PRIMARY KEY, total bigint)").await;
    let upsert = "INSERT INTO t SELECT n % 2, n FROM unnest($1) n \
                  ON CONFLICT (key) DO UPDATE SET total = t.total + excluded.total";
    let run = sandbox.run_text(&writing(&statement(upsert), 200, "chunk: 200"), &[]).await.completed();
    assert_eq!(run.step("load").counts(), [200, 0, 200, 0]);
    assert_eq!(sandbox.sql("SELECT total FROM t ORDER BY key").await, ["10100", "10000"]);
}

#[tokio::test]
async fn postgres_errors_are_classed_as_for_the_built_in_writer() {
    let tables = "CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE t (n bigint, mood mood DEFAULT 'fine');
        CREATE SEQUENCE tries;
        CREATE FUNCTION flaky() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') = 2 THEN RAISE 'deadlock' USING ERRCODE = '40P01'; END IF; RETURN NEW; END $$";
    let sandbox = sandbox(app(), tables).await;
    let job = writing(&statement("INSERT INTO later SELECT unnest($1) RETURNING mood"), 5, SKIP);
    let run = sandbox.run_text(&job, &[]).await.failed_with("\"later\" does not exist");
    assert!(run.rejects.is_empty());
    let mend = "ALTER TABLE t RENAME TO later;
        CREATE TRIGGER flaky BEFORE INSERT ON later FOR EACH ROW EXECUTE FUNCTION flaky()";
    sandbox.sql(mend).await;
    assert_eq!(sandbox.run_text(&job, &[]).await.completed().step("load").counts(), [5, 0, 5, 0]);
    assert_eq!(sandbox.sql("SELECT count(*), nextval('tries') FROM later").await, ["5|8"]);
}

#[tokio::test]
async fn rows_that_do_not_fit_the_struct_are_bad_and_a_missing_column_is_refused() {
    let sandbox = sandbox(app(), "CREATE TABLE t (n bigint CHECK (n <> 3))").await;
    let job =
        writing(&statement(INSERT), 0, SKIP).replace("range: { from: 1, to: 0 }", "csv: { path: in.csv }");
    sandbox.write("in.csv", "m\n1\n");
    let _ = sandbox.run_text(&job.replace("job: own", "job: other"), &[]).await.failed_with("`n`");
    sandbox.write("in.csv", "n\n1\ntwo\n3\n4\n");
    let run = sandbox.run_text(&job, &[]).await.completed();
    assert_eq!(Vec::from_iter(run.rejects.iter().map(|it| &it.place)), ["in.csv line 3", "in.csv line 4"]);
    assert_eq!(sandbox.sql("SELECT n FROM t ORDER BY n").await, ["1", "4"]);
}

/// Copies its rows within a transaction of its own, and then refuses a multiple of 7.
struct Copier;

impl PostgresBatchWriter for Copier {
    async fn write(&self, db: &mut PgConnection, rows: &RecordBatch, _: &Context) -> Result<()> {
        let numbers = rows["n"].as_primitive::<Int64Type>().values();
        let mut nested = db.begin().await?;
        let mut copy = nested.copy_in_raw("COPY t FROM STDIN").await?;
        copy.send(numbers.iter().flat_map(|n| format!("{n}\n").into_bytes()).collect::<Vec<_>>()).await?;
        copy.finish().await?;
        nested.commit().await?;
        sqlx::raw_sql("CREATE TEMP TABLE IF NOT EXISTS kept (); SET application_name = mine")
            .execute(db)
            .await?;
        if numbers.iter().any(|n| n % 7 == 0) { Err(Error::row("unlucky")) } else { Ok(()) }
    }

    fn effects(&self) -> Effects {
        Effects::default().in_any_order().chunk_rows(10)
    }
}

#[tokio::test]
async fn the_arrow_form_may_copy_and_nest_a_transaction() {
    let app = App::new().postgres_batch_writer("copier", |_: NoOptions| Ok(Copier));
    let sandbox = sandbox(app, "CREATE TABLE t (n bigint CHECK (n <> 9))").await;
    let run = sandbox.run_text(&writing("copier", 40, SKIP), &[]).await.completed();
    assert_eq!((run.step("load").counts(), &*run.step("load").guarantee), ([40, 0, 34, 6], "exactly once"));
    assert_eq!(run.rejects.iter().filter(|it| it.reason == "unlucky").count(), 5);
    assert_eq!(sandbox.sql("SELECT count(*), sum(n) FROM t").await, ["34|706"]);
}

#[tokio::test]
async fn use_picks_the_database() {
    let sandbox = sandbox(app(), "CREATE TABLE t (n bigint)").await.with_resources(&["shop", "other"], &[]);
    let job = |picks: &str| writing(&statement(INSERT).replace("name:", &format!("{picks} name:")), 3, "");
    let run = sandbox.run_text(&job(""), &[]).await.failed_with("add `use:` with one of other, shop");
    assert_eq!(run.status, Status::Refused);
    let _ = sandbox.run_text(&job("use: shap,"), &[]).await.failed_with("did you mean `shop`?");
    assert_eq!(sandbox.run_text(&job("use: shop,"), &[]).await.completed().step("load").written, 3);
}
