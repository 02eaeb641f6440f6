//! Gives every chunk the columns of the whole file.

use std::sync::Arc;

use arrow_array::{Array, new_null_array};
use arrow_schema::{Schema, SchemaRef};
use batchline_api::{Result, Rows, Sifted};
use indexmap::IndexMap;

use crate::json::left_out_when_null;

/// Every column of any schema, in the order in which they first appear.
pub fn union(schemas: &[SchemaRef]) -> SchemaRef {
    let mut fields = IndexMap::new();
    for field in schemas.iter().flat_map(|schema| schema.fields()) {
        fields.entry(field.name()).or_insert_with(|| field.clone());
    }
    Arc::new(Schema::new(fields.into_values().collect::<Vec<_>>()))
}

/// A column that the rows lack is null. Which others a chunk has depends on where it was cut, so they count only
/// in the rows that have a value: a table has no room for such a row, and a record takes them in name order.
pub fn line_up(rows: &Rows, wanted: &Schema, is_tabular: bool) -> Result<Sifted> {
    let mut given: IndexMap<_, _> = rows.columns().map(|it| (it.0.name().clone(), it)).collect();
    let column = |field: &arrow_schema::FieldRef| {
        let nulls = || (field.clone(), new_null_array(field.data_type(), rows.len()));
        given.swap_remove(field.name()).unwrap_or_else(nulls)
    };
    let mut columns: Vec<_> = wanted.fields().iter().map(column).collect();
    given.sort_keys();
    let mut bad = Vec::new();
    for (name, (field, array)) in given {
        if is_tabular {
            let reason = format!(
                "column {name}: the output has no such column, since the input did not show it when the step \
                 began; name it under the reader's `columns`"
            );
            bad.extend(
                (0..rows.len()).filter(|&row| array.is_valid(row)).map(|row| rows.bad_row(row, &reason)),
            );
        } else {
            columns.push((Arc::new(left_out_when_null(Arc::unwrap_or_clone(field))), array));
        }
    }
    Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
}
