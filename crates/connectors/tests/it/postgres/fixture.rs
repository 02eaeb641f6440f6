use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::Schema;
use batchline_api::{
    BadRow, Begun, Build, Column, Cx, Host, Key, Node, Progress, Receipt, Resources, Result, Rows, Scope,
    Setup, Sink, Staged, Tally, Tasklet, Type, Write, Zone, async_trait, convert::from_text,
};
use batchline_connectors::postgres::{self, Database};
use batchline_testkit::{Postgres, eventually};
use sqlx::{AssertSqlSafe, PgPool, Row};

/// A database of the test's own.
pub struct Db {
    pub url: String,
    pub pool: PgPool,
    resources: Resources,
}

impl Db {
    pub async fn new(setup: &str) -> Db {
        let db = Db::at(Postgres::shared().database().await);
        db.run(setup).await;
        db
    }

    pub fn at(url: String) -> Db {
        let mut resources = Resources::default();
        resources.set_default(Database::from_url("shop", &url).unwrap());
        Db { pool: PgPool::connect_lazy(&url).unwrap(), url, resources }
    }

    /// The same database, for a new role with no privileges.
    pub async fn as_new_role(&self, role: &str) -> Db {
        self.run(&format!("CREATE ROLE {role} LOGIN")).await;
        Db::at(format!("{}{}user={role}", self.url, if self.url.contains('?') { '&' } else { '?' }))
    }

    pub async fn run(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await.unwrap();
    }

    /// The first column of each row, as text.
    pub async fn column(&self, sql: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&self.pool).await.unwrap();
        rows.iter().map(|row| row.get_unchecked::<Option<String>, _>(0).unwrap_or("null".into())).collect()
    }

    pub async fn show(&self, sql: &str) -> String {
        self.column(sql).await.join(" ")
    }

    pub async fn until_backends(&self, count: usize, condition: &str) {
        let sql =
            format!("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND {condition}");
        eventually(condition, async || (self.column(&sql).await.len() == count).then_some(())).await;
    }

    pub fn build<T: ?Sized>(&self, build: Build<T>, options: &str) -> Result<Box<T>> {
        build(&Node::parse(options)?, &Setup { resources: &self.resources, known: None })
    }

    /// A writer whose fence is up.
    pub async fn writer(&self, table: &str, cx: &Cx) -> Box<dyn Sink> {
        let writer = self.build(postgres::writer, &format!("table: '{table}'")).unwrap();
        writer.fence(cx, &[]).await.unwrap();
        writer
    }

    /// A tasklet whose fence is up.
    pub async fn tasklet(&self, options: &str, cx: &Cx) -> Box<dyn Tasklet> {
        let tasklet = self.build(postgres::tasklet, options).unwrap();
        tasklet.fence(cx, &[]).await.unwrap();
        tasklet
    }

    /// Opens a writer, and writes one chunk.
    pub async fn write(&self, options: &str, cx: &Cx, rows: &Rows) -> Vec<BadRow> {
        let cx = Cx { step_run: uuid::Uuid::new_v4(), ..cx.clone() };
        let writer = self.build(postgres::writer, options).unwrap();
        writer.open(&cx, &[rows.batch.schema()]).await.unwrap();
        writer.fence(&cx, &[]).await.unwrap();
        commit(&*writer, &cx, 0, rows).await
    }

    /// Writes one chunk to table `t`.
    pub async fn load(&self, cx: &Cx, rows: &Rows) -> Vec<BadRow> {
        let cx = Cx { step_run: uuid::Uuid::new_v4(), ..cx.clone() };
        commit(&*self.writer("t", &cx).await, &cx, 0, rows).await
    }
}

pub fn strict() -> Cx {
    Cx::detached(Scope::default())
}

pub fn tolerant() -> Cx {
    Cx { skip_limit: u64::MAX, ..strict() }
}

pub fn in_zone(name: &str) -> Cx {
    Cx {
        scope: Arc::new(Scope { zone: name.to_owned().try_into().unwrap(), ..Scope::default() }),
        ..tolerant()
    }
}

pub fn receipt(cx: &Cx) -> Receipt {
    Receipt { claim: cx.claim, tally: Tally::default(), progress: Progress::Done }
}

pub async fn fresh(writer: &dyn Sink, cx: &Cx, key: Key) -> Box<dyn Write> {
    match writer.begin(cx, key).await.unwrap() {
        Begun::Fresh(write) => write,
        Begun::Committed(receipt) => panic!("chunk {key} was committed: {receipt:?}"),
    }
}

pub async fn commit(writer: &dyn Sink, cx: &Cx, key: Key, rows: &Rows) -> Vec<BadRow> {
    let mut write = fresh(writer, cx, key).await;
    let bad = write.write(cx, rows).await.unwrap();
    write.commit(cx, &receipt(cx)).await.unwrap();
    bad
}

pub fn origins(bad: &[BadRow]) -> Vec<u32> {
    bad.iter().map(|row| row.origin).collect()
}

/// A column of some type from texts, in which `~` is null.
pub fn typed(ty: &str, texts: impl IntoIterator<Item = impl ToString>) -> Column {
    let ty: Type = ty.parse().unwrap();
    let texts: StringArray =
        texts.into_iter().map(|text| Some(text.to_string()).filter(|it| it != "~")).collect();
    let converted = from_text(&texts, ty, &Zone::default(), None);
    assert_eq!(converted.misfits, []);
    Column { ty, array: converted.array }
}

pub fn text(texts: impl IntoIterator<Item = impl ToString>) -> Column {
    typed("text", texts)
}

pub fn rows<const N: usize>(columns: [(&str, Column); N]) -> Rows {
    let (fields, arrays): (Vec<_>, Vec<ArrayRef>) =
        columns.into_iter().map(|(name, column)| (Column::field(name, column.ty), column.array)).unzip();
    Rows::new(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap())
}

pub fn ids(ids: impl IntoIterator<Item = i64>) -> Rows {
    rows([("id", text(ids))])
}

/// An engine that knows which attempts are dead, and notes what it is told.
#[derive(Default)]
pub struct Engine {
    pub dead: Mutex<Vec<String>>,
    pub told: Mutex<Vec<Option<String>>>,
}

#[async_trait]
impl Host for Engine {
    async fn dead_attempts(&self, tags: &[String]) -> Result<Vec<String>> {
        Ok(self.dead.lock().unwrap().iter().filter(|tag| tags.contains(tag)).cloned().collect())
    }

    fn waiting_for(&self, what: Option<String>) {
        self.told.lock().unwrap().push(what);
    }

    async fn staged(&self, stage: &str, after: Option<i64>) -> Result<Vec<Staged>> {
        strict().host.staged(stage, after).await
    }

    async fn staged_bytes(&self, piece: i64) -> Result<Vec<u8>> {
        strict().host.staged_bytes(piece).await
    }
}
