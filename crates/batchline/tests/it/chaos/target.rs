//! Where a job's rows go, and what must be there afterwards. Each target is named `t`, and refuses a negative amount.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use mongodb::{
    IndexModel,
    bson::{Document, doc},
    options::IndexOptions,
};

use super::{
    files::{OUTBOX, Shape},
    job::Stores,
    source::{ROWS, Record, fee_of, money},
};

const OPENING_CENTS: u64 = 1_000_000;
/// The second of two writers refuses the rows with this id and these cents.
const SECOND_REFUSES: (u64, u64) = (3, 225);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Rows repeat, so only the engine can keep a chunk from being written twice.
    NoKey,
    /// Keys repeat and the first row wins, so commits are ordered.
    Keyed,
    /// Keys repeat, within chunks and across them, and the last row wins.
    Upsert,
    /// A statement takes each amount from an account, so a repeat shows in the balance.
    Debit,
    /// Two tables with no key. The second, `u`, refuses some rows that the first took.
    Pair,
    /// As `NoKey`, in MongoDB.
    Documents,
    /// As `Upsert`, in MongoDB.
    DocumentUpsert,
    /// Rows are all different, and must keep their order.
    File(Shape),
}

impl Target {
    pub fn is_mongo(self) -> bool {
        matches!(self, Target::Documents | Target::DocumentUpsert)
    }

    pub fn is_file(self) -> bool {
        matches!(self, Target::File(_))
    }

    pub fn is_copied_to(self) -> bool {
        matches!(self, Target::NoKey | Target::Keyed | Target::Pair)
    }

    /// What follows `write:`.
    pub fn writer(self) -> &'static str {
        match self {
            Target::NoKey | Target::Keyed => "{ postgres: { table: t } }",
            Target::Upsert => "{ postgres: { table: t, upsert: [id] } }",
            Target::Debit => {
                "{ postgres: { sql: 'UPDATE t SET amount = amount - checked(:amount), fee = fee + :fee WHERE id = :id' } }"
            }
            Target::Pair => "[ postgres: { table: t }, postgres: { table: u } ]",
            Target::Documents => "{ mongodb: { collection: t } }",
            Target::DocumentUpsert => "{ mongodb: { collection: t, upsert: [id] } }",
            Target::File(shape) => shape.writer(),
        }
    }

    /// The input's record with this number, repeating whatever would show a mistake in this target.
    pub fn record(self, number: u64) -> Record {
        let repeats_every = match self {
            Target::NoKey | Target::Pair | Target::Documents => {
                return Record::new(number, number % 7, number % 5);
            }
            Target::File(_) => return Record::new(number, number, number),
            Target::Keyed => 89,
            Target::Upsert | Target::Debit | Target::DocumentUpsert => 7,
        };
        let back = if self != Target::Keyed && number.is_multiple_of(3) { 2 } else { 30 };
        let is_repeat = number.is_multiple_of(repeats_every) && number > back;
        Record::new(number, if is_repeat { number - back } else { number }, number)
    }

    pub async fn create(self, stores: &Stores) {
        if self.is_file() {
            return std::fs::create_dir(stores.site.path(OUTBOX)).unwrap();
        }
        if self.is_mongo() {
            let create = stores.mongo().create_collection("t");
            create.validator(doc! { "amount": { "$gte": 0 } }).await.unwrap();
            if self == Target::DocumentUpsert {
                let unique = IndexOptions::builder().unique(true).build();
                let index = IndexModel::builder().keys(doc! { "id": 1 }).options(unique).build();
                stores.mongo().collection::<Document>("t").create_index(index).await.unwrap();
            }
            return stores.flush_mongo().await;
        }
        let key = if matches!(self, Target::NoKey | Target::Pair) { "" } else { "PRIMARY KEY" };
        let more = match self {
            Target::Debit => format!(
                "INSERT INTO t SELECT generate_series(1, {ROWS}), {}, 0;
                 CREATE DOMAIN credit AS numeric CHECK (VALUE >= 0);
                 CREATE FUNCTION checked(numeric) RETURNS numeric LANGUAGE sql AS 'SELECT $1::credit'",
                money(OPENING_CENTS)
            ),
            Target::Pair => {
                let (id, amount) = (SECOND_REFUSES.0, money(SECOND_REFUSES.1));
                format!("CREATE TABLE u (LIKE t, CHECK ((id, amount) <> ({id}, {amount})))")
            }
            _ => String::new(),
        };
        let statements = format!(
            "CREATE TABLE t (id integer {key}, amount numeric(8, 2) CHECK (amount >= 0), fee numeric(8, 2));
             {more};
             CREATE TRIGGER gate AFTER INSERT OR UPDATE ON t EXECUTE FUNCTION pass_chunk()"
        );
        stores.site.sql(&statements).await;
    }

    /// Each as `name|id|amount|fee`.
    pub async fn rows(self, stores: &Stores) -> Vec<String> {
        if let Target::File(shape) = self {
            return shape.rows(&stores.outbox());
        }
        if !self.is_mongo() {
            let second = if self == Target::Pair { "UNION ALL SELECT 'u', * FROM u" } else { "" };
            return stores.site.sql(&format!("SELECT 't', * FROM t {second}")).await;
        }
        let found = stores.mongo().collection::<Document>("t").find(doc! {}).await.unwrap();
        let line = |it: Document| {
            let [id, amount, fee] = ["id", "amount", "fee"].map(|name| it.get(name).unwrap());
            format!("t|{id}|{amount}|{fee}")
        };
        found.map_ok(line).try_collect().await.unwrap()
    }

    /// What `rows` must give, worked out with no help from the engine.
    pub fn due(self) -> Vec<String> {
        let good = (1..=ROWS).map(|number| self.record(number)).filter(|it| it.flaw.is_none() && !it.is_void);
        let fee = |it: Record| fee_of(it.cents);
        let line = |name, id, cents, fee| format!("{name}|{id}|{}|{}", money(cents), money(fee));
        let stored = |name| move |it: Record| line(name, it.id, it.cents, fee(it));
        let last_of_each = |records: &mut dyn Iterator<Item = Record>| {
            records.map(|it| (it.id, it)).collect::<BTreeMap<_, _>>().into_values().map(stored("t")).collect()
        };
        match self {
            Target::NoKey | Target::Documents | Target::File(_) => good.map(stored("t")).collect(),
            Target::Keyed => last_of_each(&mut good.rev()),
            Target::Upsert | Target::DocumentUpsert => last_of_each(&mut { good }),
            Target::Pair => {
                let second = good.clone().filter(|it| (it.id, it.cents) != SECOND_REFUSES);
                good.map(stored("t")).chain(second.map(stored("u"))).collect()
            }
            Target::Debit => {
                let good: Vec<_> = good.collect();
                let account = |id| {
                    let debits = || good.iter().copied().filter(|it| it.id == id);
                    let taken: u64 = debits().map(|it| it.cents).sum();
                    line("t", id, OPENING_CENTS - taken, debits().map(fee).sum())
                };
                (1..=ROWS).map(account).collect()
            }
        }
    }
}
