//! The jobs that are put through faults, and what is compared afterwards. A connector joins as a variant here.

use serde_json::Value;

use super::gate;
use crate::support::{Site, csv};

const ROWS: u64 = 1200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// Rows repeat, so only the engine can keep a chunk from being written twice.
    NoKey,
    /// Keys repeat and the first row wins, so commits are ordered.
    Keyed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub table: Table,
    pub staged: bool,
}

/// All that a run leaves, less what depends on time or on the size of chunks.
#[derive(Clone, Debug)]
pub struct Outcome {
    steps: Vec<Value>,
    rejects: Vec<String>,
    rows: Vec<String>,
}

impl Job {
    /// The skip limits are just what `expected` took, so a skip that is counted twice fails the step.
    pub async fn install(self, site: &Site, chunk: u32, expected: Option<&Outcome>) {
        let key = if self.table == Table::Keyed { "PRIMARY KEY" } else { "" };
        site.sql(&format!(
            "CREATE TABLE t (id integer {key}, amount numeric(8, 2) CHECK (amount >= 0), fee numeric(8, 2));
             CREATE TABLE audit (written bigint, fees numeric);
             {};
             CREATE TRIGGER gate AFTER INSERT ON t EXECUTE FUNCTION pass_chunk()",
            gate::SCHEMA
        ))
        .await;
        site.write("in.csv", csv("id,amount,status", ROWS, |number| self.line(number)));
        let limits = |step, chunk| {
            let limit = expected.map_or(ROWS.into(), |expected| expected.step(step)["skipped"].clone());
            format!("chunk: {chunk}, skip: {{ limit: {limit} }}")
        };
        let file = "csv: { path: in.csv, columns: { amount: 'numeric(8,2)' } }";
        let (first, input) = match self.staged {
            true => {
                let write = "write: { stage: rows }, totals: { amounts: sum(amount) }";
                (
                    format!(
                        "- {{ name: stage, read: {{ {file} }}, {write}, {} }}",
                        limits("stage", 4 * chunk)
                    ),
                    "stage: rows",
                )
            }
            false => (String::new(), file),
        };
        let job = format!(
            "job: chaos
steps:
  {first}
  - {{ name: load, read: {{ {input} }}, write: {{ postgres: {{ table: t }} }}, {},
      process: [ filter: status <> 'void', set: {{ fee: 'round(amount * 0.029, 2)' }}, drop: [status] ],
      totals: {{ fees: sum(fee), largest: max(amount) }} }}
  - {{ name: audit, sql: {{ run: 'INSERT INTO audit SELECT :load.written, :load.fees FROM pass_audit()' }} }}
  - {{ name: last, sql: {{ run: 'SELECT passed FROM pass_last() passed' }} }}
",
            limits("load", chunk)
        );
        site.write("job.yaml", job);
    }

    fn line(self, number: u64) -> String {
        let (id, amount) = match self.table {
            Table::NoKey => (number % 7, number % 5),
            Table::Keyed if number.is_multiple_of(89) => (number - 30, number),
            Table::Keyed => (number, number),
        };
        let spoiler = match number % 190 {
            60 => "x",
            151 => "-",
            _ => "",
        };
        format!("{id},{spoiler}{amount}.25,{}", if number.is_multiple_of(23) { "void" } else { "paid" })
    }
}

impl Outcome {
    /// From what `--json` printed of the execution and of its rejects.
    pub async fn read(site: &Site, execution: &Value, rejects: &str) -> Outcome {
        let pick = |object: &Value, names: &[&str]| -> Value {
            names.iter().map(|name| (*name, object[name].clone())).collect()
        };
        let step = |step| pick(step, &["name", "status", "read", "filtered", "written", "skipped", "totals"]);
        let reject = |line| {
            let reject = serde_json::from_str(line).unwrap();
            pick(&reject, &["step", "state", "place", "reason", "text", "row"]).to_string()
        };
        let rows = "SELECT 't', t::text FROM t UNION ALL SELECT 'audit', audit::text FROM audit
            UNION ALL SELECT 'receipt', key::text FROM batchline.receipts";
        Outcome {
            steps: execution["steps"].as_array().unwrap().iter().map(step).collect(),
            rejects: rejects.lines().map(reject).collect(),
            rows: site.sql(rows).await,
        }
    }

    fn step(&self, name: &str) -> &Value {
        self.steps.iter().find(|step| step["name"] == name).unwrap()
    }

    /// So that a comparison with it means something.
    pub fn assert_balances(&self) {
        let sum = |count| self.steps.iter().map(|step| step[count].as_u64().unwrap()).sum::<u64>();
        let written = self.step("load")["written"].as_u64().unwrap();
        assert_eq!(written + sum("filtered") + sum("skipped"), ROWS);
        assert_eq!(self.rows.len() as u64, written + 1, "the rows written, and one of audit");
        assert_eq!(self.rejects.len() as u64, sum("skipped"));
        assert!(sum("skipped") > 10 && sum("filtered") > 10);
    }

    #[track_caller]
    pub fn assert_same_as(&self, expected: &Outcome, when: &str) {
        for (what, found, expected) in
            [("rows", &self.rows, &expected.rows), ("rejects", &self.rejects, &expected.rejects)]
        {
            let (extra, missing) = (surplus(found, expected), surplus(expected, found));
            assert!(
                extra.is_empty() && missing.is_empty(),
                "{what} {when}: extra {extra:?}, missing {missing:?}"
            );
        }
        assert_eq!(self.steps, expected.steps, "counts and totals {when}");
    }
}

/// What is left of `these` once each of `those` has struck out one equal.
fn surplus<'a>(these: &'a [String], those: &'a [String]) -> Vec<&'a String> {
    let mut unmatched = std::collections::HashMap::<_, i64>::new();
    those.iter().for_each(|line| *unmatched.entry(line).or_default() += 1);
    let is_surplus = |line: &&'a String| {
        let count = unmatched.entry(*line).or_default();
        *count -= 1;
        *count < 0
    };
    these.iter().filter(is_surplus).collect()
}
