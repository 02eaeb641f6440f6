//! The `sql` mode: the job's own statements, as the body of a loop over the rows that runs on the server.

use arrow_schema::Schema;
use batchline_api::{Cx, Failure, Located, Result, Scope, Setup, Type, Value, suggest, type_of};
use sqlx::{AssertSqlSafe, Either, Executor, SqlSafeStr, Statement as _, postgres::types::Oid};

use super::{
    given::GIVEN,
    plan::{Action, Mapping, Plan, find},
    table::Attribute,
};
use crate::postgres::{
    error,
    ledger::of_no_row,
    session::Session,
    syntax::{literal, unrounded},
    tasklet::script::{Statement, statements_of},
};

/// Written out, so that it takes the type that its place calls for.
const NULL: &str = "NULL";

pub struct Script(Vec<Statement>);

/// What a `:name` stands for.
enum Meaning {
    /// With no type, a text column takes the one that its place in the statement calls for.
    Column {
        index: usize,
        ty: Option<Type>,
    },
    Value(Value),
}

impl Script {
    pub fn parse(sql: &Located<String>, setup: &Setup<'_>) -> Result<Script> {
        let statements = statements_of(sql)?;
        if statements.is_empty() {
            return Err(Failure::invalid("`sql` holds no statement").on_line(sql.line));
        }
        for Statement { uses, line, shape, .. } in &statements {
            if !shape.is_routine {
                return Err(Failure::invalid("this statement cannot be run for each row")
                    .on_line(*line)
                    .advise(
                        "use INSERT, UPDATE, DELETE, MERGE, SELECT or CALL, or move it to a `sql` step",
                    ));
            }
            // Any other name may yet be a column.
            for (_, name) in uses.iter().filter(|(_, name)| name.contains('.')) {
                setup.check_value(name).map_err(|failure| failure.on_line(*line))?;
            }
        }
        Ok(Script(statements))
    }

    pub async fn plan(&self, session: &mut Session, cx: &Cx, schema: &Schema) -> Result<Plan> {
        let (mut body, mut values, mut sources, mut types) =
            (String::new(), Vec::new(), Vec::new(), Vec::new());
        for statement in &self.0 {
            let placed = |failure: Failure| failure.on_line(statement.line);
            let meanings = statement.uses.iter().map(|(_, name)| meaning(name, schema, &cx.scope));
            let mut meanings = meanings.collect::<Result<Vec<_>>>().map_err(placed)?;
            let (parameters, returns_rows) =
                describe(session, statement, &mut meanings).await.map_err(placed)?;
            let fields = meanings.into_iter().zip(parameters).map(|(meaning, oid)| match meaning {
                Meaning::Value(value) if value == Value::null(Type::Text) => NULL.to_owned(),
                Meaning::Value(value) => {
                    values.push(value);
                    format!("{GIVEN}.value_{}", values.len())
                }
                Meaning::Column { index, .. } => {
                    sources.push(index);
                    types.push(oid);
                    format!("{GIVEN}.\"{}\"", sources.len())
                }
            });
            body += &in_loop(statement, fields.collect(), returns_rows);
        }
        let targets = Attribute::of_types(session, types).await.map_err(|error| session.failure(&error))?;
        let columns = sources.into_iter().zip(targets).map(|(source, target)| {
            Ok(Mapping {
                shown: schema.field(source).name().clone(),
                ..Mapping::new(schema, source, target)?
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(Plan { columns, matched: Vec::new(), action: Action::Run { body, values } })
    }
}

/// The statement in PL/pgSQL, with its results thrown away.
fn in_loop(statement: &Statement, fields: Vec<String>, returns_rows: bool) -> String {
    match (returns_rows, statement.shape.is_call) {
        (false, _) => format!("{};\n", statement.with(fields)),
        (true, false) => format!("FOR batchline_result IN {} LOOP END LOOP;\n", statement.with(fields)),
        // A plain CALL would need a variable for each output, where SQL takes any expression.
        (true, true) => {
            let numbered =
                |(field, number)| if field == NULL { NULL.to_owned() } else { format!("${number}") };
            let call = statement.with(fields.iter().zip(1..).map(numbered));
            let using = if fields.is_empty() { "" } else { "USING" };
            format!("EXECUTE {} {using} {};\n", literal(&call), fields.join(", "))
        }
    }
}

fn meaning(name: &str, schema: &Schema, scope: &Scope) -> Result<Meaning> {
    let columns = || schema.fields().iter().map(|field| field.name().as_str());
    match (scope.value(name), find(name, columns())?) {
        (Ok(_), Some(_)) => {
            Err(Failure::invalid(format!("`:{name}` is both a column and a value of the job"))
                .advise("`rename` or `drop` the column"))
        }
        (Ok(value), None) => Ok(Meaning::Value(value)),
        (Err(_), Some(index)) => Ok(Meaning::Column {
            index,
            ty: Some(type_of(schema.field(index))?).filter(|&ty| ty != Type::Text),
        }),
        (Err(_), None) => Err(Failure::invalid(format!("there is no column, parameter or value `{name}`"))
            .advise(suggest(name, columns().chain(scope.values.keys().map(String::as_str))))),
    }
}

/// Has the server check the statement. Gives the type of each use, and whether the statement returns rows.
async fn describe(
    session: &mut Session,
    statement: &Statement,
    meanings: &mut [Meaning],
) -> Result<(Vec<Oid>, bool)> {
    loop {
        let sql = statement.with(meanings.iter().zip(1..).map(|(meaning, number)| match meaning {
            Meaning::Value(value) if *value == Value::null(Type::Text) => format!("${number}"),
            Meaning::Column { ty: None, .. } => format!("${number}"),
            Meaning::Column { ty: Some(ty), .. } | Meaning::Value(Value { ty, .. }) => {
                format!("${number}::{}", unrounded(*ty))
            }
        }));
        session.run("SAVEPOINT described").await.map_err(|error| session.failure(&error))?;
        let describing = session.connection.prepare_with(AssertSqlSafe(sql).into_sql_str(), &[]);
        let described = session.watch.over(describing).await;
        let undone = session.run("ROLLBACK TO described; RELEASE described").await;
        let error = match described.and_then(|described| undone.map(|_| described)) {
            Ok(described) => {
                let types = described.parameters().and_then(Either::left).unwrap_or_default();
                return Ok((
                    types.iter().filter_map(|ty| ty.oid()).collect(),
                    !described.columns().is_empty(),
                ));
            }
            Err(error) => error,
        };
        match untyped(&error).and_then(|index| meanings.get_mut(index)) {
            // As in `:note IS NULL`, where any type will do.
            Some(Meaning::Column { ty: ty @ None, .. }) => *ty = Some(Type::Text),
            Some(null @ Meaning::Value(Value { ty: Type::Text, text: None })) => {
                *null = Meaning::Value(Value::null(Type::Boolean));
            }
            _ => {
                let failure = of_no_row(session.failure(&error));
                return Err(match error::code(&error) {
                    "42725" | "42804" => failure.advise("cast the value, as in :amount::numeric"),
                    _ => failure,
                });
            }
        }
    }
}

/// The use for which the server could find no type, from the `$3` in its message.
fn untyped(error: &sqlx::Error) -> Option<usize> {
    let message = error::from_server(error).filter(|error| error.code() == "42P18")?.message();
    let digits = message.split_once('$')?.1.split(|char: char| !char.is_ascii_digit()).next()?;
    digits.parse::<usize>().ok()?.checked_sub(1)
}
