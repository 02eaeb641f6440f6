//! Rows that were sent as an array for each column, as an item of a FROM clause.

use batchline_api::Value;

use super::{form::Form, plan::Mapping, table::Attribute};
use crate::postgres::syntax::{identifier, list, unrounded};

/// The rows that were sent, or within a loop the one in hand.
pub const GIVEN: &str = "batchline_given";
/// Counts from 1 among the rows that were sent.
pub const ROW: &str = "batchline_row";

/// The parameters are the arrays and then `values`. With a count of `rows`, they are numbered.
pub fn given<'a>(
    columns: impl IntoIterator<Item = &'a Mapping>,
    values: &[Value],
    rows: Option<usize>,
) -> String {
    let (mut sent, mut typed) = (Vec::new(), Vec::new());
    for (mapping, number) in columns.into_iter().zip(1..) {
        let name = identifier(&mapping.target.name);
        let collate = mapping.target.collation.as_ref().map(|it| format!("COLLATE {it}")).unwrap_or_default();
        // In a select list it hands each row straight on, where in FROM it would store them all first.
        sent.push(format!("unnest(${number}) AS {name}"));
        typed.push(format!("{} {collate} AS {name}", as_stored(mapping, &format!("sent.{name}"))));
    }
    for (value, number) in values.iter().zip(1..) {
        typed.push(format!("${}::{} AS value_{number}", sent.len() + number, unrounded(value.ty)));
    }
    if let Some(rows) = rows {
        sent.push(format!("generate_series(1, {rows}) AS {ROW}"));
        typed.push(ROW.to_owned());
    }
    format!("(SELECT {} FROM (SELECT {}) AS sent) AS {GIVEN}", list(typed), list(sent))
}

fn as_stored(mapping: &Mapping, value: &str) -> String {
    let Attribute { declared, unbounded, .. } = &mapping.target;
    if mapping.is_number_for_money() {
        format!("{value}::numeric::{declared}")
    } else if matches!(mapping.form, Form::Other(_)) && declared != unbounded {
        // Reads it as COPY does. A cast would cut what is too long, and take `5` in an `interval day` for seconds.
        format!("(SELECT it FROM jsonb_to_record(jsonb_build_object('it', {value})) AS read(it {declared}))")
    } else {
        format!("{value}::{declared}")
    }
}
