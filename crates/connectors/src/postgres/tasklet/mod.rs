//! The `sql` tasklet.

mod makes;
mod rehearse;
mod run;
pub(super) mod script;
mod shape;

use std::{collections::BTreeSet, time::Duration};

use arrow_schema::SchemaRef;
use batchline_api::{
    Cx, Failure, Fold, Json, Key, Located, Made, Node, Progress, Receipt, Result, Setup, Tally, Target,
    Tasklet, Terms, Total, Type, Value, async_trait, from_json, quote, suggest, to_json,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    run::{Bindings, Columns, Effect},
    script::Statement,
};
use super::{
    Database, datum, error,
    ledger::{self, Claim, of_no_row},
    session::{CLEAN, Session, restore_settings, settings, unique_comment},
    watch::Backend,
};

const STATE: &str = "state.";
/// What Postgres calls a column that has no name.
const UNNAMED: &str = "?column?";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `postgres` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// Statements, in which `:name` is a bound value.
    #[schemars(with = "Vec<String>")]
    run: Node,
    /// Run it again, a transaction each time, until it changes no row.
    #[serde(default)]
    repeat: bool,
    /// With `false`, for the likes of VACUUM, the step is at least once.
    transaction: Option<bool>,
}

struct Sql {
    database: Database,
    statements: Vec<Statement>,
    line: u32,
    repeat: bool,
    transaction: bool,
}

/// Builds the `sql` tasklet.
pub fn tasklet(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
    let Options { resource, run, repeat, transaction } = options.read()?;
    let scripts: Vec<Located<String>> = if run.is_list() { run.read()? } else { vec![run.read()?] };
    let mut statements = Vec::new();
    for script in &scripts {
        statements.extend(script::statements_of(script)?);
    }
    if statements.is_empty() {
        return Err(Failure::invalid("`run` holds no statement").on_line(run.line));
    }
    let database = Database::clone(&*setup.resources.get(resource.as_ref())?);
    let sql = Sql { database, statements, line: run.line, repeat, transaction: transaction.unwrap_or(true) };
    sql.check_names(setup)?;
    Ok(Box::new(sql))
}

impl Sql {
    fn last(&self) -> &Statement {
        &self.statements[self.statements.len() - 1]
    }

    /// The column that `:state.name` stands for.
    fn state_column<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(STATE).filter(|_| self.repeat)
    }

    fn names(&self) -> BTreeSet<&str> {
        self.statements.iter().flat_map(|it| &it.uses).map(|(_, name)| name.as_str()).collect()
    }

    fn check_names(&self, setup: &Setup<'_>) -> Result<()> {
        let returns = self.last().shape.returns.as_deref();
        for Statement { uses, line, .. } in &self.statements {
            for (_, name) in uses {
                let checked = match self.state_column(name) {
                    Some(column) => returns.map_or(Ok(()), |returned| check_state(column, returned.iter())),
                    None if name.starts_with(STATE) => setup
                        .check_value(name)
                        .map_err(|failure| failure.advise("`:state` needs `repeat: true`")),
                    None => setup.check_value(name),
                };
                checked.map_err(|failure| failure.on_line(*line))?;
            }
        }
        match returns.into_iter().flatten().find(|name| Tally::NAMES.contains(&name.as_str())) {
            Some(name) => Err(Failure::invalid(format!("every step already hands on `{name}`"))
                .on_line(self.last().line)
                .advise("give the column another name with AS")),
            None => Ok(()),
        }
    }

    fn failure(&self, error: &sqlx::Error) -> Failure {
        of_no_row(self.database.failure(error)).on_line(self.line)
    }

    fn statement_failure(&self, index: usize, error: &sqlx::Error) -> Failure {
        let Statement { text, line, .. } = &self.statements[index];
        let mut failure = of_no_row(self.database.failure(error)).on_line(*line);
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        failure.message = format!("statement {} ({}) failed: {}", index + 1, quote(&text), failure.message);
        match error::code(error) {
            "25001" | "2D000" if self.transaction => {
                failure.advise("give it a step with `transaction: false`")
            }
            _ => failure,
        }
    }

    async fn bindings(&self, session: &mut Session, cx: &Cx, state: &Columns) -> Result<Bindings> {
        let (mut bindings, mut values) = (Bindings::new(), Vec::new());
        for name in self.names() {
            match self.state_column(name) {
                Some(column) => {
                    bindings.extend(state.get(column).map(|datum| (name.to_owned(), datum.clone())))
                }
                None => {
                    values.push((name, cx.scope.value(name).map_err(|failure| failure.on_line(self.line))?))
                }
            }
        }
        values.retain(|(_, value)| *value != Value::null(Type::Text));
        let typed: Vec<_> = values.iter().map(|(_, value)| value).collect();
        let data = datum::from_values(session, &typed).await.map_err(|error| self.failure(&error))?;
        bindings.extend(values.iter().map(|(name, _)| (*name).to_owned()).zip(data));
        Ok(bindings)
    }

    /// Runs the statements, and undoes the settings that they may have made.
    async fn perform(&self, session: &mut Session, cx: &Cx, state: &Columns) -> Result<Receipt> {
        let bindings = self.bindings(session, cx, state).await?;
        let mut total = Effect { changed: 0, row: None };
        for (index, statement) in self.statements.iter().enumerate() {
            let is_last = index + 1 == self.statements.len();
            let wants_row = is_last && statement.shape.returns.as_ref().is_none_or(|names| !names.is_empty());
            let effect = run::run(session, statement, &bindings, wants_row).await;
            let effect = effect.map_err(|error| self.statement_failure(index, &error))?;
            total = Effect { changed: total.changed + effect.changed, ..effect };
        }
        let progress = self.progress(&total, state).map_err(|failure| failure.on_line(self.last().line))?;
        session.run(&restore_settings(cx)).await.map_err(|error| self.failure(&error))?;
        let is_free = |name: &String| name != UNNAMED && !Tally::NAMES.contains(&name.as_str());
        let (names, data): (Vec<_>, Vec<_>) =
            total.row.into_iter().flatten().filter(|(name, _)| is_free(name)).unzip();
        let values = datum::to_values(session, &data).await.map_err(|error| self.failure(&error))?;
        let totals = names
            .into_iter()
            .zip(values.into_iter().map(|value| Total { fold: Fold::Last, value }))
            .collect();
        let tally = Tally { read: total.changed, written: total.changed, totals, ..Tally::default() };
        Ok(Receipt { claim: cx.claim, tally, progress })
    }

    fn progress(&self, effect: &Effect, state: &Columns) -> Result<Progress> {
        let carried: Vec<_> = self.names().into_iter().filter_map(|name| self.state_column(name)).collect();
        let (goes_on, state) = match &effect.row {
            _ if carried.is_empty() => (self.repeat && effect.changed > 0, &Columns::new()),
            None => {
                return Err(Failure::fatal("the last statement gave several rows, and `:state` needs one")
                    .advise("end with something like SELECT max(id) AS id"));
            }
            Some(row) if row == state && effect.changed == 0 => {
                return Err(Failure::fatal(
                    "this call changed neither a row nor `:state`, so it would repeat for ever",
                )
                .advise("let the last statement give no row, or only nulls, when the work is done"));
            }
            Some(row) => {
                carried.iter().try_for_each(|column| check_state(column, row.keys()))?;
                (row.values().any(|datum| datum.bytes.is_some()), row)
            }
        };
        let again = || Progress::Again { state: to_json(state), after: Duration::ZERO, waiting: None };
        Ok(if goes_on { again() } else { Progress::Done })
    }

    /// The fence is checked before and after, but nothing ties the work to its receipt.
    async fn call_bare(&self, mut session: Session, cx: &Cx, key: Key, state: &Columns) -> Result<Receipt> {
        let leave = format!("ROLLBACK; SELECT {}", settings(cx, false));
        session.run(&leave).await.map_err(|error| self.failure(&error))?;
        session.watch.backend = Backend::Running(unique_comment());
        let receipt = self.perform(&mut session, cx, state).await?;
        // A connection that cannot be cleaned is closed instead, and the call has succeeded all the same.
        let _ = session.end(CLEAN).await;
        match ledger::claim(&self.database, cx, key, "").await? {
            Claim::Fresh(session, _) => ledger::commit(session, cx, key, &receipt).await.map(|()| receipt),
            Claim::Committed(receipt) => Ok(*receipt),
        }
    }
}

fn check_state<'a>(column: &str, returned: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
    if returned.clone().any(|name| name == column) {
        return Ok(());
    }
    Err(Failure::invalid(format!("`:state.{column}` is not a column of the last statement"))
        .advise(suggest(column, returned)))
}

#[async_trait]
impl Target for Sql {
    fn terms(&self) -> Terms {
        let appends = self.statements.iter().any(|statement| statement.shape.may_add_rows);
        Terms { once: self.transaction, appends, ..Terms::once(format!("SQL in {}", self.database.name())) }
    }

    async fn inspect(&self, cx: &Cx, _schemas: &[SchemaRef]) -> Result<Terms> {
        Session::reach(&self.database, cx).await.map_err(|error| self.failure(&error))?;
        Ok(self.terms())
    }

    async fn rehearse(&self, cx: &Cx) -> Vec<Failure> {
        let mut failures = Vec::from_iter(ledger::check_privileges(&self.database, cx).await.err());
        for statement in &self.statements {
            let rehearsed = rehearse::statement(&self.database, cx, statement).await;
            failures.extend(rehearsed.err().map(|failure| failure.on_line(statement.line)));
        }
        failures
    }

    fn makes(&self) -> Vec<Made> {
        self.statements.iter().flat_map(|statement| makes::of(&statement.text)).collect()
    }

    async fn knows(&self, cx: &Cx, step_run: uuid::Uuid) -> Result<bool> {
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

#[async_trait]
impl Tasklet for Sql {
    async fn call(&self, cx: &Cx, key: Key, state: Option<Json>) -> Result<Receipt> {
        let state: Columns = state.as_ref().map(from_json).transpose()?.unwrap_or_default();
        let mut session = match ledger::claim(&self.database, cx, key, "").await? {
            Claim::Fresh(session, _) => session,
            Claim::Committed(receipt) => return Ok(*receipt),
        };
        if !self.transaction {
            return self.call_bare(session, cx, key, &state).await;
        }
        let receipt = self.perform(&mut session, cx, &state).await?;
        let commit = format!("{}; {CLEAN}", ledger::commit_statement(cx, key, &receipt));
        session.end(&commit).await.map_err(|error| self.failure(&error))?;
        Ok(receipt)
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        self.last().shape.returns.clone()
    }
}
