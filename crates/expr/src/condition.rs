//! The conditions of `when` and `expect`, and the parameters of a schedule, which see bound values and no columns.

use arrow_array::{UInt32Array, cast::AsArray};
use batchline_api::{Column, Failure, Located, Result, Rows, Scope, Setup, Type, Value, convert, quote};

use crate::{
    expression::{Expression, abridge, show},
    syntax::Expr,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// A null does not hold.
    pub holds: bool,
    /// Both sides of a comparison, as in `998 = 1000`, or else the bound values that were used.
    pub shown: String,
}

fn one_row() -> Result<Rows> {
    Rows::from_columns(UInt32Array::from(vec![0]), [])
}

pub fn check(condition: &Located<String>, setup: &Setup<'_>) -> Result<()> {
    let expression = Expression::parse(condition)?.checked(setup)?;
    if expression.values.is_empty() {
        return expression.truth(&Scope::default(), &one_row()?.slice(0, 0)).map(drop);
    }
    // The types of bound values are not known yet, so all that can be told is that no column is named.
    match first_column(&expression.tree) {
        Some(column) => {
            expression.compute(&Scope::default(), &one_row()?, |binder| binder.bind(column)).map(drop)
        }
        None => Ok(()),
    }
}

fn first_column(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Column(_) => Some(expr),
        Expr::Value(_) | Expr::Number(_) | Expr::Literal(_) => None,
        Expr::Cast(operand, _) | Expr::Not(operand) | Expr::IsNull(operand) => first_column(operand),
        Expr::Call(_, parts) | Expr::All(parts) | Expr::Any(parts) => parts.iter().find_map(first_column),
        Expr::Compare(_, parts) => parts.iter().find_map(first_column),
        Expr::Between(parts) => parts.iter().find_map(first_column),
        Expr::In(operand, items) => items.iter().chain([&**operand]).find_map(first_column),
        Expr::Case { operand, branches, otherwise } => {
            branches.iter().flatten().chain(operand.as_deref()).chain([&**otherwise]).find_map(first_column)
        }
    }
}

pub fn test_condition(condition: &Located<String>, scope: &Scope) -> Result<Verdict> {
    let (expression, row) = (Expression::parse(condition)?, one_row()?);
    let truth = expression.truth(scope, &row)?;
    let values =
        expression.values.iter().map(|name| Ok(format!(":{name} = {}", show_value(&scope.value(name)?))));
    let values = values.collect::<Result<Vec<_>>>()?.join(", ");
    if let Some((_, fault)) = truth.faults.first() {
        let message = format!("cannot test {}: {fault}, where {values}", abridge(condition));
        return Err(Failure::fatal(message)
            .on_line(condition.line)
            .advise("guard it with `case` or `nullif`"));
    }
    let side = |side: &Expr| {
        let side = expression.compute(scope, &row, |binder| binder.bind(side))?;
        Ok::<_, Failure>(show(&Column { ty: side.ty, array: side.array }, scope))
    };
    let shown = match &expression.tree {
        Expr::Compare(how, sides) => format!("{} {} {}", side(&sides[0])?, how.symbol(), side(&sides[1])?),
        _ if values.is_empty() => condition.value.clone(),
        _ => values,
    };
    Ok(Verdict { holds: truth.array.as_boolean().true_count() == 1, shown })
}

/// The value as text, as a cast would write it.
pub fn evaluate(text: &Located<String>, scope: &Scope) -> Result<Option<String>> {
    let computed = Expression::parse(text)?.value(scope, &one_row()?)?;
    let texts = convert::to_text(&Column { ty: computed.ty, array: computed.array }, &scope.zone);
    match computed.faults.first() {
        Some((_, fault)) => {
            Err(Failure::invalid(format!("cannot compute {}: {fault}", abridge(text))).on_line(text.line))
        }
        None => Ok(texts.iter().next().flatten().map(str::to_owned)),
    }
}

fn show_value(value: &Value) -> String {
    value.text.as_deref().filter(|_| value.ty == Type::Text).map_or_else(|| value.to_string(), quote)
}
