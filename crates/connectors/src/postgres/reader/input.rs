//! The table or query that a job names, and its `where`, as SQL.

use batchline_api::{Failure, Located, Result, Scope, Setup, Type, Value};

use crate::postgres::{
    syntax::{literal, sql_name, tokens, unrounded},
    tasklet::script::{Statement, statements},
};

const QUERY: &str = "query";
/// Makes a statement of a condition.
const CONDITION_START: &str = "SELECT ";

pub struct Input {
    /// As the job writes it. `None` for a query.
    pub table: Option<Located<String>>,
    /// What SQL calls the table or the query.
    pub name: String,
    query: Option<Statement>,
    condition: Option<Statement>,
}

impl Input {
    pub fn new(
        table: Option<Located<String>>,
        query: Option<Located<String>>,
        condition: Option<Located<String>>,
        setup: &Setup<'_>,
    ) -> Result<Input> {
        let name = match (&table, &query) {
            (Some(table), None) => sql_name(table)?,
            (None, Some(_)) => QUERY.to_owned(),
            _ => {
                return Err(Failure::invalid("the reader takes either `table` or `query`")
                    .advise("give exactly one of them"));
            }
        };
        let query = query.map(|text| fragment(QUERY, "", &text, setup)).transpose()?;
        let condition = condition.map(|text| fragment("where", CONDITION_START, &text, setup)).transpose()?;
        Ok(Input { table, name, query, condition })
    }

    pub fn label(&self) -> &str {
        self.table.as_ref().map_or(QUERY, |table| table)
    }

    pub fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    /// An item of a FROM clause, with all its rows.
    pub fn relation(&self, scope: &Scope) -> Result<String> {
        self.query.as_ref().map_or(Ok(self.name.clone()), |it| Ok(format!("({}) {QUERY}", bound(it, scope)?)))
    }

    pub fn from(&self, scope: &Scope) -> Result<String> {
        let condition = self.condition.as_ref().map(|it| bound(it, scope)).transpose()?;
        let condition =
            condition.as_deref().and_then(|it| it.strip_prefix(CONDITION_START)).unwrap_or("true");
        Ok(format!("FROM {} WHERE ({condition})", self.relation(scope)?))
    }
}

/// Takes only what stays inside the parentheses that it is put in.
fn fragment(key: &str, start: &str, text: &Located<String>, setup: &Setup<'_>) -> Result<Statement> {
    let refused = |why: &str, advice: &str| {
        Failure::invalid(format!("`{key}` {why}")).on_line(text.line).advise(advice)
    };
    let found = statements(&format!("{start}{}", text.value), text.line)?;
    let statement = match <[Statement; 1]>::try_from(found) {
        Ok([statement]) if statement.text.len() > start.len() => statement,
        _ => return Err(refused("is empty, or holds several statements", "write one")),
    };
    let depth = tokens(&statement.text).unwrap_or_default().iter().try_fold(0_usize, |depth, token| {
        (depth + usize::from(token.is('('))).checked_sub(token.is(')').into())
    });
    if depth != Some(0) {
        return Err(refused(
            "has parentheses that do not match",
            "close each one that it opens, and no more",
        ));
    }
    for (_, name) in &statement.uses {
        setup.check_value(name).map_err(|failure| failure.on_line(text.line))?;
    }
    Ok(statement)
}

/// COPY takes no parameters, so each value becomes a quoted constant of its own type.
fn bound(statement: &Statement, scope: &Scope) -> Result<String> {
    let constant = |(_, name): &(_, String)| {
        Ok(match scope.value(name).map_err(|failure| failure.on_line(statement.line))? {
            Value { ty: Type::Text, text: None } => "NULL".to_owned(),
            Value { ty, text } => typed_constant(text.as_deref(), ty),
        })
    };
    Ok(statement.with(statement.uses.iter().map(constant).collect::<Result<Vec<_>>>()?))
}

fn typed_constant(text: Option<&str>, ty: Type) -> String {
    format!("{}::{}", text.map_or("NULL".to_owned(), literal), unrounded(ty))
}
