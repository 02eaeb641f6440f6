//! Writers and tasklets that are at least once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use batchline::{App, Context, Error, NoOptions, Outcome, Result, Tasklet, Writer, testing::Sandbox};
use uuid::Uuid;

use super::{Number, writing};

const RETRY: &str = "retry: { attempts: 3, backoff: 1ms }";

/// Its key, and its rows with theirs.
type Call = (Uuid, Vec<(Uuid, i64)>);

/// Notes each call, and loses the answer to the second.
#[derive(Clone, Default)]
struct Other {
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Other {
    fn call(&self, cx: &Context, rows: Vec<(Uuid, i64)>) -> Result<()> {
        let mut calls = self.calls.lock().unwrap();
        calls.push((cx.idempotency_key(), rows));
        if calls.len() == 2 { Err(Error::transient("timed out")) } else { Ok(()) }
    }

    async fn sandbox(&self) -> Sandbox {
        let (writer, tasklet) = (self.clone(), self.clone());
        let app = App::new().writer("other", move |_: NoOptions| Ok(writer.clone()));
        Sandbox::new(app.tasklet("other", move |_: NoOptions| Ok(tasklet.clone()))).await
    }
}

impl Writer for Other {
    type Row = Number;

    async fn write(&self, rows: &[Number], cx: &Context) -> Result<()> {
        if rows.iter().any(|row| row.n == 7) {
            return Err(Error::row("unlucky"));
        }
        self.call(cx, cx.row_keys().zip(rows.iter().map(|row| row.n)).collect())
    }
}

impl Tasklet for Other {
    type State = ();

    async fn run(&self, state: Option<()>, cx: &Context) -> Result<Outcome> {
        self.call(cx, Vec::new())?;
        Ok(state.map_or(Outcome::again(()), |()| Outcome::done()))
    }
}

#[tokio::test]
async fn a_writers_keys_drop_repeats_and_nothing_else() {
    let other = Other::default();
    let job = writing("other", 20, &format!("chunk: 10, skip: {{ limit: 1 }}, {RETRY}"));
    let run = other.sandbox().await.run_text(&job, &[]).await.completed();
    assert_eq!(run.step("load").counts(), [20, 0, 19, 1]);
    assert_eq!(run.step("load").guarantee, "at least once, in input order");
    let calls = other.calls.lock().unwrap().clone();
    let all: Vec<_> = calls.iter().flat_map(|(_, rows)| rows.clone()).collect();
    assert!(all.len() > 19, "no row was repeated");
    let by_row = BTreeMap::from_iter(all).into_values().collect();
    let by_call = BTreeMap::from_iter(calls).into_values().flatten().map(|(_, n)| n).collect();
    for mut kept in [by_row, by_call] as [Vec<i64>; 2] {
        kept.sort();
        assert_eq!(kept, Vec::from_iter((1..=20).filter(|n| *n != 7)));
    }
}

#[tokio::test]
async fn a_tasklets_key_is_the_same_in_a_retry_and_new_in_the_next_call() {
    let other = Other::default();
    let (sandbox, job) =
        (other.sandbox().await, format!("job: own\nsteps: [{{ name: s, custom: other, {RETRY} }}]"));
    assert_eq!(sandbox.run_text(&job, &[]).await.completed().step("s").guarantee, "at least once");
    let keys: Vec<_> = other.calls.lock().unwrap().iter().map(|(key, _)| *key).collect();
    assert_eq!((keys.len(), BTreeSet::from_iter(&keys).len(), keys[1]), (3, 2, keys[2]));

    let with_use = "job: other\nsteps: [{ name: s, custom: { name: other, use: shop } }]";
    let _ = sandbox.run_text(with_use, &[]).await.failed_with("`other` takes no `use`");
}
