//! The `postgres` writer.

mod cast;
pub(super) mod encode;
pub(super) mod form;
pub(super) mod literal;
mod load;
mod numeric;
pub(super) mod plan;
mod screen;
mod search;
pub(super) mod table;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, KeySpan, Located, Node, Receipt, Result, Rows, Setup, Sink, Target,
    Terms, Write, async_trait,
};
use serde::Deserialize;

use self::{cast::Cells, plan::Plan, screen::Suspects, table::Table};
use super::{
    Database,
    ledger::{self, Claim},
    session::Session,
    syntax::sql_name,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    table: Located<String>,
    columns: Option<Vec<Located<String>>>,
}

/// Builds the writer, which appends to a table.
pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let options: Options = options.read()?;
    let sql_name = sql_name(&options.table)?;
    let database = Database::clone(&*setup.resources.get(options.resource.as_ref())?);
    let known = tokio::sync::Mutex::default();
    Ok(Box::new(Writer(Arc::new(Shared { database, options, sql_name, known }))))
}

struct Writer(Arc<Shared>);

struct Shared {
    database: Database,
    options: Options,
    sql_name: String,
    known: tokio::sync::Mutex<Option<Arc<Inspected>>>,
}

/// The table as it was at one time, and what follows from that.
struct Inspected {
    table: Table,
    plans: Mutex<Vec<(SchemaRef, Arc<Plan>)>>,
    suspects: Mutex<Suspects>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    /// Looks at the table once, however many tasks ask.
    async fn inspected(&self, cx: &Cx) -> Result<Arc<Inspected>> {
        let mut known = self.known.lock().await;
        if let Some(inspected) = &*known {
            return Ok(inspected.clone());
        }
        let failed = |error| self.database.failure(&error);
        let (mut session, _) = Session::begin(&self.database, cx, "").await.map_err(failed)?;
        let inspected = self.inspect(&mut session).await?;
        session.end("ROLLBACK").await.map_err(failed)?;
        Ok(known.insert(inspected).clone())
    }

    async fn inspect(&self, session: &mut Session) -> Result<Arc<Inspected>> {
        let name = &self.options.table;
        let table =
            Table::inspect(session, &self.sql_name, name).await.map_err(|it| it.on_line(name.line))?;
        Ok(Arc::new(Inspected { table, plans: Mutex::default(), suspects: Mutex::default() }))
    }

    /// Never waits, since the caller may hold a lock that an inspection waits for. If it misses, the next
    /// chunk sees the change again.
    fn forget(&self) {
        if let Ok(mut known) = self.known.try_lock() {
            *known = None;
        }
    }

    fn plan(&self, inspected: &Inspected, schema: &SchemaRef) -> Result<Arc<Plan>> {
        let mut plans = lock(&inspected.plans);
        if let Some((_, plan)) = plans.iter().find(|(planned, _)| planned == schema) {
            return Ok(plan.clone());
        }
        let plan = Plan::new(&inspected.table, schema, self.options.columns.as_deref());
        let plan = Arc::new(plan.map_err(|failure| failure.on_line(self.options.table.line))?);
        plans.push((schema.clone(), plan.clone()));
        Ok(plan)
    }
}

#[async_trait]
impl Target for Writer {
    fn terms(&self) -> Terms {
        Terms::once(format!("table {} in {}", self.0.options.table.value, self.0.database.name()))
    }

    async fn open(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        self.0.forget();
        let inspected = self.0.inspected(cx).await?;
        let table = &inspected.table;
        let mut may_collide = schemas.is_empty() && !table.keys.is_empty();
        for schema in schemas {
            may_collide |= !self.0.plan(&inspected, schema)?.keys(table).is_empty();
        }
        Ok(Terms { ordered: table.refers_to_itself() || may_collide && cx.skip_limit > 0, ..self.terms() })
    }

    async fn knows(&self, cx: &Cx, step_run: uuid::Uuid) -> Result<bool> {
        ledger::knows(&self.0.database, cx, step_run).await
    }

    async fn fence(&self, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        ledger::fence(&self.0.database, cx, keys).await
    }

    async fn finish(&self, cx: &Cx) -> Result<()> {
        ledger::finish(&self.0.database, cx).await
    }
}

#[async_trait]
impl Sink for Writer {
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun> {
        let mut inspected = self.0.inspected(cx).await?;
        let Table { sql_name, lockable, columns_stamp, .. } = &inspected.table;
        // Under the lock, which COPY would take anyway, the columns stay as they are now seen to be.
        let lock =
            if *lockable { format!("LOCK ONLY {sql_name} IN ROW EXCLUSIVE MODE;") } else { String::new() };
        let guard = format!("{lock} {}; {}", table::columns_stamp(sql_name), load::SAVEPOINT);
        let (mut session, columns) = match ledger::claim(&self.0.database, cx, key, &guard).await? {
            Claim::Fresh(session, columns) => (session, columns),
            Claim::Committed(receipt) => return Ok(Begun::Committed(receipt)),
        };
        if table::stamp(&columns) != *columns_stamp {
            inspected = self.0.inspect(&mut session).await?;
            self.0.forget();
        }
        Ok(Begun::Fresh(Box::new(Append { writer: self.0.clone(), inspected, session, key })))
    }

    async fn key_span(&self, cx: &Cx, rows: &Rows) -> Result<Option<KeySpan>> {
        let inspected = self.0.inspected(cx).await?;
        let plan = self.0.plan(&inspected, rows.batch.schema_ref())?;
        let column = plan.span_column(&inspected.table);
        Ok(column.and_then(|it| Cells::convert(it, rows.batch.column(it.source), &cx.scope.zone).span()))
    }
}

struct Append {
    writer: Arc<Shared>,
    inspected: Arc<Inspected>,
    session: Session,
    key: Key,
}

impl Append {
    /// For a table that could not be locked ahead of COPY.
    async fn check_columns(&mut self) -> Result<()> {
        let table = &self.inspected.table;
        let columns = self.session.run(&table::columns_stamp(&table.sql_name)).await;
        if table::stamp(&columns.map_err(|error| self.session.failure(&error))?) == table.columns_stamp {
            return Ok(());
        }
        Err(Failure::transient(format!("the columns of {} changed during a write", table.sql_name)))
    }
}

#[async_trait]
impl Write for Append {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let Inspected { table, suspects, .. } = &*self.inspected;
        let plan = self.writer.plan(&self.inspected, rows.batch.schema_ref())?;
        let suspected = *lock(suspects);
        let outcome = load::load(&mut self.session, cx, (table, &plan), rows, suspected).await?;
        *lock(suspects) = outcome.suspects;
        if outcome.stale {
            self.writer.forget();
        }
        if !table.lockable {
            self.check_columns().await?;
        }
        Ok(outcome.bad)
    }

    async fn commit(self: Box<Self>, cx: &Cx, receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        ledger::commit(self.session, cx, self.key, receipt).await.map(|()| None)
    }
}
