//! What is compared after a run.

use serde_json::Value;

use super::{
    files::Files,
    job::{Job, Stores},
    source::ROWS,
};

/// All that a run leaves, less what depends on time or on the size of chunks.
#[derive(Clone, Debug)]
pub struct Outcome {
    steps: Vec<Value>,
    rejects: Vec<String>,
    rows: Vec<String>,
    files: Files,
    /// What the tasklet wrote, and any receipt that is left.
    records: Vec<String>,
}

impl Outcome {
    /// From what `--json` printed of the execution and of its rejects.
    pub async fn read(job: Job, stores: &Stores, execution: &Value, rejects: &str) -> Outcome {
        let pick = |object: &Value, names: &[&str]| -> Value {
            names.iter().map(|name| (*name, object[name].clone())).collect()
        };
        let step = |step| pick(step, &["name", "status", "read", "filtered", "written", "skipped", "totals"]);
        let reject = |line| {
            let reject = serde_json::from_str(line).unwrap();
            pick(&reject, &["step", "state", "place", "reason", "text", "row"]).to_string()
        };
        let records = "SELECT 'audit', audit::text FROM audit UNION ALL SELECT 'receipt', key::text FROM batchline.receipts";
        Outcome {
            steps: execution["steps"].as_array().unwrap().iter().map(step).collect(),
            rejects: rejects.lines().map(reject).collect(),
            rows: job.variant.target.rows(stores).await,
            files: if job.variant.target.is_file() { stores.outbox() } else { Files::new() },
            records: stores.site.sql(records).await,
        }
    }

    pub fn step(&self, name: &str) -> &Value {
        self.steps.iter().find(|step| step["name"] == name).unwrap()
    }

    /// So that a comparison with it means something.
    pub fn assert_right(&self, job: Job) {
        let sum = |count: &str| self.steps.iter().map(|step| step[count].as_u64().unwrap()).sum::<u64>();
        let written = self.step("load")["written"].as_u64().unwrap();
        assert_eq!(written + sum("filtered") + sum("skipped"), ROWS);
        assert_same("rows of the undisturbed run", &self.rows, &job.variant.target.due());
        assert!(self.files.is_empty() || self.rows == job.variant.target.due(), "the rows are out of order");
        assert_eq!(self.records.len(), 1, "one row of audit, and no receipt");
        assert_eq!(self.rejects.len() as u64, sum("skipped"));
        assert!(sum("skipped") > 10 && sum("filtered") > 10);
    }

    #[track_caller]
    pub fn assert_same_as(&self, expected: &Outcome, when: &str) {
        assert_same(&format!("rows {when}"), &self.rows, &expected.rows);
        assert_eq!(self.files, expected.files, "files {when}");
        assert_same(&format!("rejects {when}"), &self.rejects, &expected.rejects);
        assert_same(&format!("audit and receipts {when}"), &self.records, &expected.records);
        assert_eq!(self.steps, expected.steps, "counts and totals {when}");
    }
}

#[track_caller]
fn assert_same(what: &str, found: &[String], expected: &[String]) {
    let (extra, missing) = (surplus(found, expected), surplus(expected, found));
    assert!(extra.is_empty() && missing.is_empty(), "{what}: extra {extra:?}, missing {missing:?}");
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
