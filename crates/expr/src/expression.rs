//! One expression of a job, from its text to its column and its bad rows.

use arrow_array::ArrayRef;
use batchline_api::{BadRow, Column, Located, Result, Rows, Scope, Setup, Type, convert, quote, type_of};
use sqlparser::ast;

use crate::{
    bind::Binder,
    eval::{Evaluator, Typed},
    kernel::{Series, filled},
    syntax::{self, Expr},
    ty::Ty,
};

pub struct Expression {
    pub tree: Expr,
    /// The names of the bound values in it.
    pub values: Vec<String>,
    pub line: u32,
}

pub struct Computed {
    pub ty: Type,
    pub array: ArrayRef,
    /// By row index, in order.
    pub faults: Vec<(usize, String)>,
    /// The columns that the expression reads.
    pub used: Vec<usize>,
}

impl Expression {
    pub fn parse(text: &Located<String>) -> Result<Expression> {
        let (tree, values) = syntax::parse(text).map_err(|failure| failure.on_line(text.line))?;
        Expression::from_tree(&tree, values, text.line)
    }

    pub fn from_tree(tree: &ast::Expr, values: Vec<String>, line: u32) -> Result<Expression> {
        Ok(Expression { tree: syntax::lower(tree).map_err(|failure| failure.on_line(line))?, values, line })
    }

    pub fn checked(self, setup: &Setup<'_>) -> Result<Expression> {
        let known = self.values.iter().try_for_each(|name| setup.check_value(name));
        known.map_err(|failure| failure.on_line(self.line)).map(|()| self)
    }

    pub fn value(&self, scope: &Scope, rows: &Rows) -> Result<Computed> {
        self.compute(scope, rows, |binder| binder.bind(&self.tree))
    }

    pub fn truth(&self, scope: &Scope, rows: &Rows) -> Result<Computed> {
        self.compute(scope, rows, |binder| binder.condition(&self.tree))
    }

    pub fn compute(
        &self,
        scope: &Scope,
        rows: &Rows,
        bind: impl FnOnce(&Binder) -> Result<Typed>,
    ) -> Result<Computed> {
        let binder = Binder::new(rows.batch.schema_ref().fields(), scope, !self.values.is_empty());
        let computed = bind(&binder).and_then(|typed| {
            let (ty, all) = (typed.ty.stored(), filled(true, rows.len()));
            let mut evaluator = Evaluator::new(rows.batch.columns(), scope);
            let mut series = evaluator.eval(&binder.cast(typed, Ty::Of(ty))?, &all)?;
            if series.scalar {
                series = series.or_else(&all, &Series::null(series.ty), evaluator.room)?;
            }
            let faults = evaluator.faults.into_iter().collect();
            Ok(Computed { ty, array: series.array, faults, used: binder.used.take() })
        });
        computed.map_err(|failure| failure.on_line(self.line))
    }
}

impl Computed {
    /// `subject` says whose expression it is, as in `column fee`.
    pub fn bad_rows(&self, subject: &str, scope: &Scope, rows: &Rows) -> Vec<BadRow> {
        let bad = |(index, fault): &(usize, String)| {
            self.bad_row(&format!("{subject}: {fault}"), *index, scope, rows)
        };
        self.faults.iter().map(bad).collect()
    }

    /// Adds to `reason` what the row holds in the columns of the expression.
    pub fn bad_row(&self, reason: &str, index: usize, scope: &Scope, rows: &Rows) -> BadRow {
        const SHOWN_MAX: usize = 12;
        let mut reason = reason.to_owned();
        for (position, &column) in self.used.iter().take(SHOWN_MAX).enumerate() {
            let (field, array) = (rows.batch.schema_ref().field(column), rows.batch.column(column));
            let value = type_of(field).map(|ty| show(&Column { ty, array: array.slice(index, 1) }, scope));
            let lead = if position == 0 { ", where" } else { "," };
            reason += &format!("{lead} {} = {}", field.name(), value.unwrap_or_default());
        }
        rows.bad_row(index, reason)
    }
}

/// The first value of a column, for a message.
pub fn show(column: &Column, scope: &Scope) -> String {
    let texts = convert::to_text(column, &scope.zone);
    match texts.iter().next().flatten() {
        Some(text) if column.ty == Type::Text => quote(text),
        Some(text) => quote(text).replace('"', ""),
        None => "null".to_owned(),
    }
}

/// An expression's text on one line, cut short, for a message.
pub fn abridge(text: &str) -> String {
    const CHARS_MAX: usize = 200;
    let line = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("`{}...`", &line[..end]),
        None => format!("`{line}`"),
    }
}
