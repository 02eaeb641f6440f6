//! SQL expressions over Arrow batches, which give Postgres's answer or an error.
//!
//! An expression is parsed once (`syntax`), given types for each batch (`bind`), and then computed a
//! column at a time (`eval`). `docs/expressions.md` lists what is offered.

mod bind;
mod condition;
mod eval;
mod expression;
mod functions;
mod kernel;
mod processors;
mod spelling;
mod syntax;
mod totals;
mod ty;

use batchline_api::{Language, Located, Result, Setup, Totals};
use indexmap::IndexMap;

pub use condition::{Verdict, evaluate, test_condition};
pub use functions::function_names;
pub use processors::register;

/// The language of `when`, `expect` and `totals`.
pub struct Sql;

impl Language for Sql {
    fn check_condition(&self, condition: &Located<String>, setup: &Setup<'_>) -> Result<()> {
        condition::check(condition, setup)
    }

    fn totals(
        &self,
        totals: &IndexMap<String, Located<String>>,
        setup: &Setup<'_>,
    ) -> Result<Box<dyn Totals>> {
        Ok(Box::new(totals::Aggregates::parse(totals, setup)?))
    }
}
