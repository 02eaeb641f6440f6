//! Code that harms its transaction fails its step, and commits nothing.

use batchline::{
    App, Context, Error, Outcome, PostgresTasklet, PostgresWriter, Result,
    sqlx::{self, PgConnection},
    testing::Status,
};
use serde::Deserialize;

use super::{Number, sandbox, writing};

#[derive(Deserialize)]
enum Slip {
    Swallows,
    Commits,
    CommitsAndIgnoresTheError,
    RollsBack,
    BeginsAnew,
    RollsBackAndBlamesARow,
    DropsCopy,
    Panics,
}

impl Slip {
    async fn make(&self, db: &mut PgConnection) -> Result<()> {
        sqlx::raw_sql("INSERT INTO t VALUES (1)").execute(&mut *db).await?;
        match self {
            Slip::Swallows => drop(sqlx::raw_sql("SELECT 1 / 0").execute(db).await),
            Slip::Commits => _ = sqlx::raw_sql("COMMIT").execute(db).await?,
            Slip::CommitsAndIgnoresTheError => drop(sqlx::raw_sql("COMMIT").execute(db).await),
            Slip::RollsBack => _ = sqlx::raw_sql("ROLLBACK").execute(db).await?,
            Slip::BeginsAnew => {
                sqlx::raw_sql("ROLLBACK; BEGIN; INSERT INTO t VALUES (2)").execute(db).await?;
            }
            Slip::RollsBackAndBlamesARow => {
                sqlx::raw_sql("ROLLBACK").execute(db).await?;
                return Err(Error::row("no good"));
            }
            Slip::DropsCopy => drop(db.copy_in_raw("COPY t FROM STDIN").await?),
            Slip::Panics => panic!("on purpose"),
        }
        Ok(())
    }
}

impl PostgresWriter for Slip {
    type Row = Number;

    async fn write(&self, db: &mut PgConnection, _: &[Number], _: &Context) -> Result<()> {
        self.make(db).await
    }
}

impl PostgresTasklet for Slip {
    type State = ();

    async fn run(&self, db: &mut PgConnection, _: Option<()>, _: &Context) -> Result<Outcome> {
        self.make(db).await.map(|()| Outcome::done())
    }
}

async fn each_slip_fails(job: impl Fn(&str) -> String) {
    const ENDED: &str = "ended the transaction itself";
    let app = App::new().postgres_writer("slip", Ok::<Slip, _>).postgres_tasklet("slip", Ok::<Slip, _>);
    let sandbox = sandbox(app, "CREATE TABLE t (n bigint)").await;
    for (slip, message) in [
        ("Swallows", "went on after a statement failed"),
        ("Commits", ENDED),
        ("CommitsAndIgnoresTheError", ENDED),
        ("RollsBack", ENDED),
        ("BeginsAnew", ENDED),
        ("RollsBackAndBlamesARow", ENDED),
        ("DropsCopy", "left a COPY unfinished"),
        ("Panics", "panicked: on purpose"),
    ] {
        let job = job(&format!("{{ name: slip, with: {slip} }}")).replace("own", &slip.to_lowercase());
        let run = sandbox.run_text(&job, &[]).await.failed_with(message);
        assert_eq!((run.status, run.step("load").counts()), (Status::Failed, [0; 4]), "{slip}");
        let left = sandbox.sql("SELECT count(*) FROM t; SELECT count(*) FROM batchline.receipts").await;
        assert_eq!(left, ["0", "0"], "{slip}");
    }
}

#[tokio::test]
async fn in_a_writer() {
    each_slip_fails(|custom| writing(custom, 4, "skip: { limit: unlimited }")).await;
}

#[tokio::test]
async fn in_a_tasklet() {
    each_slip_fails(|custom| format!("job: own\nsteps: [{{ name: load, custom: {custom} }}]")).await;
}
