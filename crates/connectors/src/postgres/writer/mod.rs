//! The `postgres` writer.

mod cast;
pub(super) mod encode;
pub(super) mod form;
mod given;
pub(super) mod literal;
mod load;
mod numeric;
pub(super) mod options;
mod order;
pub(super) mod plan;
mod screen;
mod script;
mod send;
mod statement;
pub(super) mod table;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, KeySpan, Node, Receipt, Result, Rows, Setup, Sink, Target, Terms, Write,
    async_trait,
};

use self::{
    cast::Cells,
    options::{Destination, Mode, Verb},
    order::Meeting,
    plan::Plan,
    screen::Suspects,
    table::Table,
};
use super::{
    Database,
    ledger::{self, Claim},
    narrow,
    session::Session,
};

/// Statements for each row are slow, and ever slower on a row that their transaction has changed before.
const SQL_CHUNK_ROWS: u32 = 5_000;

/// Builds the writer, which writes to a table or runs statements for each row.
pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let (database, mode) = options::read(options, setup)?;
    Ok(Box::new(Writer(Arc::new(Shared { database, mode, known: tokio::sync::Mutex::default() }))))
}

struct Writer(Arc<Shared>);

struct Shared {
    database: Database,
    mode: Mode,
    known: tokio::sync::Mutex<Option<Arc<Inspected>>>,
}

/// The table as it was at one time, and what follows from that.
struct Inspected {
    table: Table,
    plans: Mutex<Vec<(SchemaRef, Arc<Plan>)>>,
    suspects: Mutex<Suspects>,
}

impl Inspected {
    fn planned(&self, schema: &SchemaRef) -> Option<Arc<Plan>> {
        lock(&self.plans).iter().find(|(planned, _)| planned == schema).map(|(_, plan)| plan.clone())
    }

    fn keep(&self, schema: &SchemaRef, plan: Plan) -> Arc<Plan> {
        let plan = Arc::new(plan);
        lock(&self.plans).push((schema.clone(), plan.clone()));
        plan
    }

    fn plan(&self, destination: &Destination, schema: &SchemaRef) -> Result<Arc<Plan>> {
        if let Some(plan) = self.planned(schema) {
            return Ok(plan);
        }
        let plan = Plan::new(&self.table, schema, destination);
        Ok(self.keep(schema, plan.map_err(|failure| failure.on_line(destination.name.line))?))
    }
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
        let table = match &self.mode {
            Mode::Table(Destination { name, sql_name, verb, .. }) => {
                Table::inspect(session, sql_name, name, *verb).await.map_err(|it| it.on_line(name.line))?
            }
            Mode::Sql(_) => Table::unknown(session).await?,
        };
        Ok(Arc::new(Inspected { table, plans: Mutex::default(), suspects: Mutex::default() }))
    }

    /// Never waits, since the caller may hold a lock that an inspection waits for. If it misses, the next
    /// chunk sees the change again.
    fn forget(&self) {
        if let Ok(mut known) = self.known.try_lock() {
            *known = None;
        }
    }

    async fn plan(
        &self,
        session: &mut Session,
        cx: &Cx,
        inspected: &Inspected,
        schema: &SchemaRef,
    ) -> Result<Arc<Plan>> {
        match (&self.mode, inspected.planned(schema)) {
            (_, Some(plan)) => Ok(plan),
            (Mode::Table(destination), None) => inspected.plan(destination, schema),
            (Mode::Sql(script), None) => Ok(inspected.keep(schema, script.plan(session, cx, schema).await?)),
        }
    }

    /// What a chunk's transaction does first. Its rows are the stamp of the table's columns.
    fn guard(&self, table: &Table) -> String {
        let Table { sql_name, lockable, .. } = table;
        // Under the lock, which writing would take anyway, the columns stay as they are now seen to be.
        let lock =
            if *lockable { format!("LOCK ONLY {sql_name} IN ROW EXCLUSIVE MODE;") } else { String::new() };
        let stamp = if self.has_table() { table::columns_stamp(sql_name) } else { String::new() };
        format!("SET LOCAL jit = off; {lock} {stamp}; {}", narrow::SAVEPOINT)
    }

    fn has_table(&self) -> bool {
        matches!(self.mode, Mode::Table(_))
    }
}

#[async_trait]
impl Target for Writer {
    fn terms(&self) -> Terms {
        let database = self.0.database.name();
        match &self.0.mode {
            Mode::Table(Destination { name, verb, .. }) => Terms {
                appends: *verb == Verb::Append,
                ..Terms::once(format!("table {} in {database}", name.value))
            },
            Mode::Sql(_) => Terms {
                ordered: true,
                chunk_rows: SQL_CHUNK_ROWS,
                ..Terms::once(format!("SQL in {database}"))
            },
        }
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        self.0.forget();
        let (inspected, mut terms) = (self.0.inspected(cx).await?, self.terms());
        let (table, failed) = (&inspected.table, |error| self.0.database.failure(&error));
        let appends = matches!(self.0.mode, Mode::Table(Destination { verb: Verb::Append, .. }));
        let mut may_meet = schemas.is_empty() && !(appends && table.keys.is_empty());
        let (mut session, _) = Session::begin(&self.0.database, cx, "").await.map_err(failed)?;
        for schema in schemas {
            let plan = self.0.plan(&mut session, cx, &inspected, schema).await?;
            load::rehearse(&mut session, cx, (table, &plan), &Rows::empty(schema.clone())).await?;
            may_meet |= Meeting::of(table, &plan).may_happen(&plan, schema);
            // A null key matches no row, and so is inserted every time.
            let has_null_keys = plan.matched.iter().any(|&at| !plan.columns[at].target.not_null);
            terms.appends |= has_null_keys && plan.verb() != Some(Verb::Update);
        }
        session.end("ROLLBACK").await.map_err(failed)?;
        // Appended rows that meet fail the step in any order, unless one may be skipped.
        terms.ordered |= table.refers_to_itself() || may_meet && (!appends || cx.skip_limit > 0);
        Ok(terms)
    }

    async fn rehearse(&self, cx: &Cx) -> Vec<Failure> {
        Vec::from_iter(ledger::check_privileges(&self.0.database, cx).await.err())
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

    async fn discard(&self, cx: &Cx) -> Result<()> {
        ledger::discard(&self.0.database, cx).await
    }
}

#[async_trait]
impl Sink for Writer {
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun> {
        let mut inspected = self.0.inspected(cx).await?;
        let guard = self.0.guard(&inspected.table);
        let (mut session, columns) = match ledger::claim(&self.0.database, cx, key, &guard).await? {
            Claim::Fresh(session, columns) => (session, columns),
            Claim::Committed(receipt) => return Ok(Begun::Committed(receipt)),
        };
        if table::stamp(&columns) != inspected.table.columns_stamp {
            inspected = self.0.inspect(&mut session).await?;
            self.0.forget();
        }
        Ok(Begun::Fresh(Box::new(Transaction { writer: self.0.clone(), inspected, session, key })))
    }

    async fn key_span(&self, cx: &Cx, rows: &Rows) -> Result<Option<KeySpan>> {
        let Mode::Table(destination) = &self.0.mode else { return Ok(None) };
        let inspected = self.0.inspected(cx).await?;
        let plan = inspected.plan(destination, rows.batch.schema_ref())?;
        let Meeting::On(columns) = Meeting::of(&inspected.table, &plan) else { return Ok(None) };
        let leading = &plan.columns[columns[0]];
        Ok(order::span(leading, &Cells::convert(leading, rows.batch.column(leading.source), &cx.scope.zone)))
    }
}

struct Transaction {
    writer: Arc<Shared>,
    inspected: Arc<Inspected>,
    session: Session,
    key: Key,
}

impl Transaction {
    /// For a table that could not be locked ahead of the write.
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
impl Write for Transaction {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let Inspected { table, suspects, .. } = &*self.inspected;
        let plan = self.writer.plan(&mut self.session, cx, &self.inspected, rows.batch.schema_ref()).await?;
        let suspected = *lock(suspects);
        let outcome = load::load(&mut self.session, cx, (table, &plan), rows, suspected).await?;
        *lock(suspects) = outcome.suspects;
        if outcome.stale {
            self.writer.forget();
        }
        if self.writer.has_table() && !table.lockable {
            self.check_columns().await?;
        }
        Ok(outcome.bad)
    }

    async fn commit(self: Box<Self>, cx: &Cx, receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        ledger::commit(self.session, cx, self.key, receipt).await.map(|()| None)
    }
}
