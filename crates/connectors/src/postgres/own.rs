//! Lends a chunk's or a call's transaction to a user's code, and makes sure that it comes back whole.

use std::ops::Range;

use arrow_schema::SchemaRef;
use batchline_api::{Cx, Failure, Key, Kind, Receipt, Result, Target, Terms, async_trait};
use sqlx::{Connection, PgConnection, Row};
use uuid::Uuid;

use super::{
    Database, error,
    ledger::{self, Claim, of_no_row},
    narrow::{Pieces, Refusal, SAVEPOINT, UNDO, narrow},
    session::{CHECK_DEFERRED, CLEAN, Session, restore_settings},
};

/// Postgres runs a held cursor's query at COMMIT, and this one fails. So nothing can commit until it is closed.
const BAR_COMMIT: &str = "DECLARE batchline_guard CURSOR WITH HOLD FOR
    SELECT current_setting('only Batchline may commit this transaction')";
/// Fails in a transaction that has failed, and in any but ours.
const CHECK_GUARD: &str = "MOVE 0 IN batchline_guard";

/// A user's code that writes a chunk's rows, which are known here only by position.
#[async_trait]
pub trait Code: Send + Sync {
    async fn write(&self, connection: &mut PgConnection, piece: Range<usize>) -> Result<()>;
}

/// The database of a user's writer or tasklet.
pub struct Lender {
    database: Database,
    terms: Terms,
}

pub enum Loan {
    Fresh(Transaction),
    /// Another attempt committed this chunk or call.
    Committed(Box<Receipt>),
}

impl Lender {
    pub fn new(database: &Database, mut terms: Terms) -> Lender {
        terms.target = format!("{} in {}", terms.target, database.name());
        Lender { database: database.for_users_code(), terms }
    }

    pub async fn begin(&self, cx: &Cx, key: Key) -> Result<Loan> {
        let mut session = match ledger::claim(&self.database, cx, key, BAR_COMMIT).await? {
            Claim::Fresh(session, _) => session,
            Claim::Committed(receipt) => return Ok(Loan::Committed(receipt)),
        };
        // Once sqlx believes that it has begun a transaction, the user's `begin` makes a savepoint.
        if !session.connection.is_in_transaction() {
            let begun = session.watch.over(session.connection.begin_with("SELECT 1")).await;
            begun.map(std::mem::forget).map_err(|error| self.database.failure(&error))?;
        }
        Ok(Loan::Fresh(Transaction { session, key }))
    }
}

#[async_trait]
impl Target for Lender {
    fn terms(&self) -> Terms {
        self.terms.clone()
    }

    async fn inspect(&self, cx: &Cx, _schemas: &[SchemaRef]) -> Result<Terms> {
        let reached = Session::reach(&self.database, cx).await;
        reached.map(|()| self.terms()).map_err(|error| self.database.failure(&error))
    }

    async fn rehearse(&self, cx: &Cx) -> Vec<Failure> {
        Vec::from_iter(ledger::check_privileges(&self.database, cx).await.err())
    }

    async fn knows(&self, cx: &Cx, step_run: Uuid) -> Result<bool> {
        ledger::knows(&self.database, cx, step_run).await
    }

    async fn fence(&self, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        ledger::fence(&self.database, cx, keys).await
    }

    async fn finish(&self, cx: &Cx) -> Result<()> {
        ledger::finish(&self.database, cx).await
    }

    async fn discard(&self, cx: &Cx) -> Result<()> {
        ledger::discard(&self.database, cx).await
    }
}

/// Holds the fence and the receipt's row. Dropping it rolls back.
pub struct Transaction {
    session: Session,
    key: Key,
}

impl Transaction {
    /// Runs the code under the watch for blockers. Follow with [`Transaction::take_back`].
    pub async fn lend<'a, T, F: Future<Output = Result<T>>>(
        &'a mut self,
        code: impl FnOnce(&'a mut PgConnection) -> F,
    ) -> Result<Returned<T>> {
        let Session { connection, watch } = &mut self.session;
        let returned = watch.over_users_code(code(connection)).await;
        returned.map(Returned).map_err(|error| watch.database.failure(&error))
    }

    /// What the code gave, unless it has harmed the transaction or broken a deferred constraint.
    pub async fn take_back<T>(&mut self, Returned(outcome): Returned<T>) -> Result<T> {
        let deferred = if outcome.is_ok() { CHECK_DEFERRED } else { "" };
        // A COPY that was cut off leaves sqlx one reply behind, which the echo shows.
        let echo = Uuid::new_v4().to_string();
        let checked = self.session.run(&format!("{CHECK_GUARD}; SELECT '{echo}'; {deferred}")).await;
        match (checked, outcome) {
            (Ok(rows), outcome) if rows.first().is_some_and(|row| row.try_get(0).ok() == Some(&*echo)) => {
                outcome
            }
            (Ok(_), outcome) => Err(left_copy_open(outcome.err())),
            (Err(error), outcome) if error::describe(&error).contains("PgCopyIn dropped") => {
                Err(left_copy_open(outcome.err()))
            }
            (Err(error), Err(failure)) if error::code(&error) == IN_FAILED_TRANSACTION => Err(failure),
            (Err(error), _) => Err(self.failure(&error)),
        }
    }

    /// Writes the rows that the code and the database accept, and gives the positions of the others with the
    /// reasons. It stops once there are more than the step may skip.
    pub async fn write(&mut self, cx: &Cx, rows: usize, code: &dyn Code) -> Result<Vec<(usize, String)>> {
        let mut writing = Writing { transaction: self, code, bad: Vec::new(), tolerated: cx.skip_limit };
        if rows > 0 {
            writing.execute(SAVEPOINT).await?;
            if let Some(refusal) = writing.try_piece(0..rows).await? {
                narrow(&mut writing, rows, refusal, &mut 0).await?;
            }
        }
        Ok(writing.bad)
    }

    pub async fn commit(self, cx: &Cx, receipt: &Receipt) -> Result<()> {
        let Transaction { mut session, key } = self;
        let database = session.watch.database.clone();
        let (restore, commit) = (restore_settings(cx), ledger::commit_statement(cx, key, receipt));
        let committed = async {
            session.watch.over(session.connection.clear_cached_statements()).await?;
            session.end(&format!("CLOSE batchline_guard; {restore}; {commit}; {CLEAN}")).await
        };
        committed.await.map(drop).map_err(|error| of_no_row(database.failure(&error)))
    }

    fn failure(&self, error: &sqlx::Error) -> Failure {
        match error::code(error) {
            IN_FAILED_TRANSACTION => {
                Failure::fatal("the custom code went on after a statement failed, so its work is rolled back")
                    .advise("return the error with `?`, or run that statement within `db.begin()`")
            }
            // No transaction, no such cursor, no such savepoint.
            "25P01" | "34000" | "3B001" => {
                Failure::fatal("the custom code ended the transaction itself, so its work is rolled back")
                    .advise(
                        "remove its COMMIT or ROLLBACK, and before you restart undo any statement that it \
                         ran after that one, which took effect by itself",
                    )
            }
            _ => self.session.failure(error),
        }
    }
}

const IN_FAILED_TRANSACTION: &str = "25P02";

/// What lent code gave, which only [`Transaction::take_back`] opens.
#[must_use]
pub struct Returned<T>(Result<T>);

fn left_copy_open(cause: Option<Failure>) -> Failure {
    let cause = cause.map(|cause| format!(" ({})", cause.message)).unwrap_or_default();
    Failure::fatal(format!("the custom code left a COPY unfinished{cause}, so its work is rolled back"))
        .advise("call `finish` or `abort` on it before returning")
}

struct Writing<'a> {
    transaction: &'a mut Transaction,
    code: &'a dyn Code,
    bad: Vec<(usize, String)>,
    tolerated: u64,
}

impl Writing<'_> {
    async fn write(&mut self, piece: Range<usize>) -> Result<()> {
        let code = self.code;
        let returned = self.transaction.lend(|connection| code.write(connection, piece)).await?;
        self.transaction.take_back(returned).await
    }
}

#[async_trait]
impl Pieces for Writing<'_> {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.transaction.session.run(sql).await.map(drop).map_err(|error| self.transaction.failure(&error))
    }

    async fn try_piece(&mut self, piece: Range<usize>) -> Result<Option<Refusal>> {
        match self.write(piece).await {
            Err(Failure { kind: Kind::Row, message, .. }) => {
                self.execute(UNDO).await.map(|()| Some(Refusal { reason: message, line: None }))
            }
            outcome => outcome.map(|()| None),
        }
    }

    /// One by one, since rows that passed apart may fail together, as two with one key do in an upsert.
    async fn write_again(&mut self, pieces: &[Range<usize>]) -> Result<()> {
        for piece in pieces {
            self.write(piece.clone()).await?;
        }
        Ok(())
    }

    fn blame(&mut self, row: usize, reason: String) {
        self.bad.push((row, reason));
    }

    fn is_past_limit(&self, _row: usize) -> bool {
        self.bad.len() as u64 > self.tolerated
    }
}
