//! Step runs and step executions.

use std::time::Duration;

use batchline_model::{Failure, StepStatus, Tally, Terms, Uses, Values, resume::Fingerprint};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Db, Doc};
pub use crate::Phase;
use crate::error::{Error, Result};

const UNPLANNED_SHOWN_MAX: usize = 20;

/// What a step run has come to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub tally: Tally,
    /// Chunks or calls that have committed.
    pub commits: u64,
    pub starts: u64,
    pub terms: Option<Terms>,
    pub rows_estimate: Option<u64>,
    /// What a tasklet's last call saved.
    pub state: Option<serde_json::Value>,
    /// The tasklet has said that it is done.
    pub finished: bool,
    /// Work has been given out since the target's fence was last raised.
    pub unfenced: bool,
    /// Some chunk has been committed by some of the step's writers, though perhaps not by all.
    pub begun: bool,
    /// Partitions that the input has gained since its plan was made.
    pub unplanned: Vec<String>,
    #[serde(default)]
    pub timeline: crate::timeline::Timeline,
}

impl Ledger {
    pub fn has_committed(&self) -> bool {
        self.finished || self.begun || self.tally.read > 0
    }

    pub fn may_have_committed(&self) -> bool {
        self.has_committed() || self.unfenced
    }

    /// A row that was skipped may have been taken by an earlier writer, or by a replay.
    pub fn may_have_written(&self) -> bool {
        let has_rows = self.tally.written > 0 || self.tally.skipped > 0;
        has_rows || self.finished || self.begun || self.unfenced || self.state.is_some()
    }

    /// Nothing that it has committed shows, unless it completes.
    pub fn is_all_or_nothing(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.publishes && !terms.appends)
    }

    pub fn warning(&self) -> Option<String> {
        let names = self.unplanned[..self.unplanned.len().min(UNPLANNED_SHOWN_MAX)].join(", ");
        (!names.is_empty()).then(|| {
            format!("not read, since a restart keeps to the input that the step began with: {names}")
        })
    }

    pub fn next_call(&self) -> i64 {
        self.commits as i64 + 1
    }
}

#[derive(Clone, FromRow)]
pub struct StepExecution {
    pub id: i64,
    pub execution: i64,
    /// `None`, as is `step`, for a check.
    pub step_run: Option<Uuid>,
    pub step: Option<String>,
    pub pool: String,
    pub uses: Vec<String>,
    pub ordered: bool,
    #[sqlx(try_from = "String")]
    pub status: StepStatus,
    pub settled: bool,
    pub phase: Phase,
    ending: Option<String>,
    pub ledger: Doc<Ledger>,
    pub failures: Doc<Vec<Failure>>,
    pub ended_in: Option<i64>,
    pub cleanup: bool,
    pub started_at: String,
    pub ended_at: Option<String>,
}

impl StepExecution {
    /// The status in which it is to end, once it takes no new work.
    pub fn ending(&self) -> Option<StepStatus> {
        self.ending.as_deref()?.parse().ok()
    }

    pub fn set_ending(&mut self, status: StepStatus) {
        self.ending = Some(status.to_string());
    }

    pub fn begin_work(&mut self) {
        (self.phase, self.ledger.unfenced) = (Phase::Working, true);
    }

    /// Nil for a check, which has no plan.
    pub fn run(&self) -> Uuid {
        self.step_run.unwrap_or_default()
    }

    pub fn epoch(&self) -> i64 {
        self.phase.epoch(self.id)
    }
}

macro_rules! columns {
    () => {
        "id, execution, step_run, step, pool, uses, ordered, status, settled, phase, ending, ledger, failures, ended_in,
        cleanup, rfc3339(started_at) AS started_at, rfc3339(ended_at) AS ended_at"
    };
}
pub(super) use columns;

pub async fn get(db: &mut Db, id: i64) -> Result<StepExecution> {
    let sql = concat!("SELECT ", columns!(), " FROM step_executions WHERE id = $1");
    query_as(sql).bind(id).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn of_executions(db: &mut Db, executions: &[i64]) -> Result<Vec<StepExecution>> {
    let sql =
        concat!("SELECT ", columns!(), " FROM step_executions WHERE execution = ANY($1) AND NOT cleanup");
    Ok(query_as(sql).bind(executions).fetch_all(db).await?)
}

pub async fn bound(db: &mut Db, id: i64) -> Result<Values> {
    let sql = "SELECT bound FROM step_executions WHERE id = $1";
    Ok(query_scalar::<_, Doc<Values>>(sql).bind(id).fetch_one(db).await?.0)
}

pub struct NewStep<'a> {
    pub execution: i64,
    pub scope: i64,
    pub run: Option<(Uuid, &'a str)>,
    pub pool: &'a str,
    pub concurrency: Option<i32>,
    pub uses: Uses,
    pub bound: &'a Values,
    pub ledger: &'a Ledger,
}

/// Takes the place of the row that a restart carried over for it.
pub async fn insert_running(db: &mut Db, new: NewStep<'_>) -> Result<StepExecution> {
    let sql = concat!(
        "WITH replaced AS (DELETE FROM step_executions WHERE execution = $1 AND step_run = $3)
        INSERT INTO step_executions (execution, scope, step_run, step, pool, concurrency, bound, ledger, uses, reader_uses, called, status, phase)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, 'running', 'opening') RETURNING ",
        columns!()
    );
    let (run, step) = new.run.unzip();
    let query = query_as(sql).bind(new.execution).bind(new.scope).bind(run).bind(step).bind(new.pool);
    let query = query.bind(new.concurrency).bind(Doc(new.bound)).bind(Doc(new.ledger));
    let [all, reader, called] = [new.uses.all, new.uses.reader, new.uses.called].map(Vec::from_iter);
    Ok(query.bind(all).bind(reader).bind(called).fetch_one(db).await?)
}

/// Stores the fields that change while it runs.
pub async fn save(db: &mut Db, step: &StepExecution) -> Result<()> {
    let sql = "UPDATE step_executions SET ordered = $2, status = $3, settled = $4, phase = $5, ending = $6, ledger = $7,
            failures = $8, ended_at = CASE WHEN $3 <> 'running' THEN clock_timestamp() END
        WHERE id = $1 AND status = 'running'";
    let query = query(sql).bind(step.id).bind(step.ordered).bind(step.status.as_str()).bind(step.settled);
    query.bind(step.phase).bind(&step.ending).bind(&step.ledger).bind(&step.failures).execute(db).await?;
    Ok(())
}

pub async fn abort_within(db: &mut Db, id: i64, grace: Duration) -> Result<()> {
    let sql = "UPDATE step_executions SET abort_at = least(abort_at, now() + make_interval(secs => $2)) WHERE id = $1";
    query(sql).bind(id).bind(grace.as_secs_f64()).execute(db).await?;
    Ok(())
}

/// Gives a new execution what its predecessor knew of every step that is not being begun afresh.
pub async fn carry_over(db: &mut Db, from: i64, to: i64) -> Result<()> {
    let sql = "INSERT INTO step_executions
            (execution, step_run, step, pool, scope, bound, status, settled, phase, ledger, failures, ended_in, started_at, ended_at)
        SELECT $2, step_run, s.step, pool, scope, bound, CASE WHEN settled THEN status ELSE 'not_started' END, settled, phase,
            ledger, CASE WHEN settled THEN failures ELSE '[]' END, CASE WHEN settled THEN coalesce(ended_in, execution) END,
            started_at, ended_at
        FROM step_executions s JOIN step_runs r ON r.id = s.step_run WHERE execution = $1 AND current";
    query(sql).bind(from).bind(to).execute(db).await?;
    Ok(())
}

pub async fn insert_run(db: &mut Db, instance: i64, step: &str, fingerprint: &Fingerprint) -> Result<Uuid> {
    let sql = "INSERT INTO step_runs (id, instance, step, rule, params) VALUES (gen_random_uuid(), $1, $2, $3, $4) RETURNING id";
    Ok(query_scalar(sql)
        .bind(instance)
        .bind(step)
        .bind(&fingerprint.rule)
        .bind(&fingerprint.params)
        .fetch_one(db)
        .await?)
}

pub async fn current_runs(db: &mut Db, instance: i64) -> Result<Vec<(Uuid, Fingerprint)>> {
    let sql = "SELECT id, rule, params FROM step_runs WHERE instance = $1 AND current";
    let runs: Vec<(Uuid, Vec<u8>, Vec<u8>)> = query_as(sql).bind(instance).fetch_all(db).await?;
    Ok(runs.into_iter().map(|(id, rule, params)| (id, Fingerprint { rule, params })).collect())
}

pub async fn is_current(db: &mut Db, run: Uuid) -> Result<bool> {
    Ok(query("SELECT FROM step_runs WHERE id = $1 AND current").bind(run).fetch_optional(db).await?.is_some())
}

pub async fn set_aside(db: &mut Db, instance: i64, steps: &[String]) -> Result<()> {
    let sql = "WITH old AS (UPDATE step_runs SET current = false WHERE instance = $1 AND step = ANY($2) AND current RETURNING id)
        UPDATE chunks SET output = NULL, carried = NULL FROM old
        WHERE step_run = old.id AND (output IS NOT NULL OR carried IS NOT NULL)";
    query(sql).bind(instance).bind(steps).execute(db).await?;
    Ok(())
}
