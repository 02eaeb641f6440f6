use std::time::Duration;

use batchline::{
    App, Context, NoOptions, Outcome, PostgresTasklet, Result,
    sqlx::{self, PgConnection},
    testing::Status,
};

use super::sandbox;

/// Inserts the numbers up to the job's `last`, one in each call.
struct Count;

impl PostgresTasklet for Count {
    type State = i64;

    const HANDS_ON: &[&str] = &["last", "day", "none"];

    async fn run(&self, db: &mut PgConnection, state: Option<i64>, cx: &Context) -> Result<Outcome<i64>> {
        let n = state.unwrap_or(0) + 1;
        sqlx::query("INSERT INTO t VALUES ($1)").bind(n).execute(db).await?;
        let outcome = if n < cx.value("last")? { Outcome::again(n) } else { Outcome::done() };
        let outcome = outcome.after(Duration::from_millis(1)).changed(1).hand_on("none", None::<i64>);
        Ok(outcome.hand_on("last", n).hand_on_as("day", "date", format!("2026-01-{n:02}")))
    }
}

const JOB: &str = "job: own\nparams: { last: { type: integer } }\nsteps:
  - { name: count, custom: count }
  - { name: next, sql: { run: 'SELECT :count.day + 1 AS day, :count.last * 2 AS twice' } }";

#[tokio::test]
async fn a_failed_call_is_undone_and_a_restart_has_the_state_of_the_one_before() {
    let app = App::new().postgres_tasklet("count", |_: NoOptions| Ok(Count));
    let tables = "CREATE TABLE t (n bigint UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (3)";
    let sandbox = sandbox(app, tables).await;
    let run = sandbox.run_text(JOB, &[("last", "5")]).await.failed_with("Key (n)=(3) already exists");
    assert_eq!(run.step("count").written, 2);
    sandbox.sql("DELETE FROM t WHERE n = 3").await;
    let run = sandbox.run_text(JOB, &[("last", "5")]).await.completed();
    assert_eq!((run.step("count").written, &*run.step("count").guarantee), (5, "exactly once"));
    assert_eq!(Vec::from_iter(run.step("next").values.values()), ["2026-01-06", "10"]);
    assert_eq!(sandbox.sql("SELECT n FROM t ORDER BY n").await, ["1", "2", "3", "4", "5"]);

    let mistyped = JOB.replace("count.last", "count.lest");
    let run = sandbox.run_text(&mistyped, &[("last", "6")]).await.failed_with("did you mean `count.last`?");
    assert_eq!(run.status, Status::Refused);
}

struct Gives(String);

impl PostgresTasklet for Gives {
    type State = f64;

    const HANDS_ON: &[&str] = &["value", "read"];

    async fn run(&self, db: &mut PgConnection, _: Option<f64>, _: &Context) -> Result<Outcome<f64>> {
        sqlx::query("INSERT INTO t VALUES (1)").execute(db).await?;
        Ok(match &*self.0 {
            "nan" => Outcome::again(f64::NAN),
            "list" => Outcome::done().hand_on("value", [1]),
            "date" => Outcome::done().hand_on_as("value", "date", "soon"),
            name => Outcome::done().hand_on(name, 1),
        })
    }
}

#[tokio::test]
async fn an_outcome_that_cannot_be_kept_commits_nothing() {
    let app = App::new().postgres_tasklet("gives", |what| Ok(Gives(what)));
    let sandbox = sandbox(app, "CREATE TABLE t (n bigint)").await;
    for (what, message) in [
        ("nan", "state cannot be saved"),
        ("list", "not a boolean, a number or a string"),
        ("date", "\"soon\" is not a valid date"),
        ("read", "every step already does"),
        ("valeu", "did you mean `value`?"),
    ] {
        let job = format!("job: {what}\nsteps: [{{ name: s, custom: {{ name: gives, with: {what} }} }}]");
        let _ = sandbox.run_text(&job, &[]).await.failed_with(message);
    }
    assert_eq!(sandbox.sql("SELECT count(*) FROM t").await, ["0"]);
}
