//! Users' own readers and processors, in whole jobs.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use batchline::{App, AsyncReader, Context, Error, Mark, NoOptions, Result, testing::Sandbox};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Item {
    n: u32,
}

static OPENED_AT: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// A hundred numbers from the one after its partition's name. It cannot read 7, and is cut off once at 55.
struct Hundred {
    last: u32,
    end: u32,
}

impl AsyncReader for Hundred {
    type Options = NoOptions;
    type Item = Item;
    type Checkpoint = u32;

    async fn open(_: &NoOptions, from: Option<u32>, context: &Context) -> Result<Hundred> {
        let start: u32 = context.partition().unwrap().parse()?;
        OPENED_AT.lock().unwrap().extend(from);
        Ok(Hundred { last: from.unwrap_or(start), end: start + 100 })
    }

    async fn next(&mut self) -> Result<Option<Item>> {
        static CUT_OFF: AtomicBool = AtomicBool::new(false);
        self.last += 1;
        match self.last {
            7 => Err(Error::row("smudged")),
            55 if !CUT_OFF.swap(true, SeqCst) => Err(Error::transient("cut off")),
            n => Ok((n <= self.end).then_some(Item { n })),
        }
    }

    fn checkpoint(&self) -> u32 {
        self.last
    }

    async fn partitions(_: &NoOptions, _: &Context) -> Result<Option<Vec<String>>> {
        Ok(Some(vec!["0".into(), "100".into()]))
    }
}

#[tokio::test]
async fn every_item_arrives_once_through_skips_and_retries() {
    static TIMED_OUT: AtomicBool = AtomicBool::new(false);
    let app =
        App::new().async_reader::<Hundred>("hundred").async_processor_with("scale", 4, |refused: u32| {
            Ok(move |Item { n }, context: Context| async move {
                if n == 150 && !TIMED_OUT.swap(true, SeqCst) {
                    return Err(Error::transient("timed out"));
                }
                (n != refused).then_some(()).ok_or("refused").or_row()?;
                Ok(Some(Item { n: n * context.value::<u32>("by")? }))
            })
        });
    let sandbox = Sandbox::new(app).await;
    sandbox.sql("CREATE TABLE t (n int)").await;
    let job = "job: j\nparams: { by: { type: integer } }\nsteps:\n  - { name: load, read: { custom: hundred }, \
               process: [{ custom: { name: scale, with: 120 } }], write: { postgres: { table: t } }, \
               chunk: 10, skip: { limit: 2 }, retry: { attempts: 3, backoff: 1ms } }";
    let run = sandbox.run_text(job, &[("by", "2")]).await.completed();
    assert_eq!(run.step("load").counts(), [200, 0, 198, 2]);
    assert_eq!(sandbox.sql("SELECT count(DISTINCT n), sum(n) FROM t").await, ["198|39946"]);
    let mut rejects: Vec<_> = run.rejects.iter().map(|it| format!("{}: {}", it.place, it.reason)).collect();
    rejects.sort();
    assert_eq!(rejects, ["hundred 0 item 7: smudged", "hundred 100 item 20: refused"]);
    assert_eq!(*OPENED_AT.lock().unwrap(), [50]);
    assert!(TIMED_OUT.load(SeqCst));
}

#[tokio::test]
async fn a_file_is_read_in_its_own_spelling_and_a_panic_fails_only_the_step() {
    #[derive(Serialize, Deserialize)]
    struct Payment {
        amount: Decimal,
    }
    let invert = |Payment { amount }| Some(Payment { amount: Decimal::ONE / amount });
    let sandbox = Sandbox::new(App::new().processor("invert", invert)).await;
    sandbox.sql("CREATE TABLE t (id int, amount numeric(6,2))").await;
    let run = async |name: &str, content: &str| {
        sandbox.write(name, content);
        let job = format!(
            "job: {name}\nsteps:\n  - {{ name: load, read: {{ csv: {{ path: {:?} }} }}, \
             process: [{{ custom: invert }}], write: {{ postgres: {{ table: t }} }}, skip: {{ limit: 1 }} }}",
            sandbox.path(name)
        );
        sandbox.run_text(&job, &[]).await
    };
    let _ = run("typo", "id,amuont\n1,2\n").await.failed_with("did you mean `amuont`?");
    let _ = run("zero", "id,amount\n1,2\n2,0\n").await.failed_with("record 2 of the chunk");
    let good = run("good", "id;amount\n1;0,5\n2;much\n").await.completed();
    assert!(good.rejects[0].reason.starts_with("column amount: \"much\""), "{good:?}");
    assert_eq!(sandbox.sql("SELECT * FROM t").await, ["1|2.00"]);
}

#[derive(Serialize, Deserialize)]
struct Memo {
    n: u32,
    #[serde(with = "as_date")]
    day: chrono::NaiveDate,
}

/// Reads as a date, and writes what is none.
mod as_date {
    pub fn serialize<S: serde::Serializer>(_: &chrono::NaiveDate, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str("2026-02-30")
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<chrono::NaiveDate, D::Error> {
        serde::Deserialize::deserialize(from)
    }
}

struct OneMemo(bool);

impl batchline::Reader for OneMemo {
    type Options = NoOptions;
    type Item = Memo;
    type Checkpoint = bool;

    fn open(_: &NoOptions, from: Option<bool>, _: &Context) -> Result<OneMemo> {
        Ok(OneMemo(from.unwrap_or(false)))
    }

    fn next(&mut self) -> Result<Option<Memo>> {
        Ok((!std::mem::replace(&mut self.0, true)).then_some(Memo { n: 4, day: chrono::NaiveDate::MIN }))
    }

    fn checkpoint(&self) -> bool {
        self.0
    }
}

#[tokio::test]
async fn an_item_that_fits_no_column_is_kept_whole() {
    let sandbox = Sandbox::new(App::new().reader::<OneMemo>("memo")).await;
    let job =
        "job: j\nsteps: [{ name: s, read: { custom: memo }, write: { discard: {} }, skip: { limit: 1 } }]";
    let run = sandbox.run_text(job, &[]).await.completed();
    assert_eq!(run.rejects[0].text.as_deref(), Some(r#"{"n":4,"day":"2026-02-30"}"#));
}
