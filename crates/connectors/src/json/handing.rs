//! The values that a tasklet takes from a JSON reply and hands on to later steps.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use batchline_api::{Column, Failure, Fold, Node, Result, Rows, Tally, Total, Value, Zone, convert, type_of};
use indexmap::IndexMap;

use super::Columns;

/// What is handed on travels with every later task.
const VALUE_BYTES_MAX: usize = 64 << 10;

/// Refuses a name in a tasklet's `set` that is taken.
pub fn check_handed_on(set: Option<&Node>) -> Result<()> {
    let is_taken = |name: &&Node| name.text().is_some_and(|name| Tally::NAMES.contains(&name));
    if let Some(name) = set.into_iter().flat_map(Node::entries).map(|(name, _)| name).find(is_taken) {
        return Err(Failure::invalid(format!("every step already hands on `{}`", name.read::<String>()?))
            .on_line(name.line)
            .advise("give this value another name"));
    }
    Ok(())
}

/// Types the texts that [`super::Decoder::pick`] gave for `set`. A failure may quote one.
pub fn hand_on(set: &Columns, texts: Vec<Option<String>>, zone: &Zone) -> Result<IndexMap<String, Total>> {
    let arrays = texts.into_iter().map(|text| Arc::new(StringArray::from(vec![text])) as ArrayRef);
    let row = Rows::from_columns(vec![0].into(), set.schema().fields().iter().cloned().zip(arrays))?;
    let mut typed = set.decode(row, zone)?;
    if let Some(bad) = typed.bad.pop() {
        return Err(Failure::row(bad.reason));
    }
    let totals = typed.rows.columns().map(|(field, array)| {
        let (name, ty) = (field.name(), type_of(&field)?);
        let texts = convert::to_text(&Column { ty, array }, zone);
        let value = match texts.iter().next().flatten() {
            None => Value::null(ty),
            Some(text) if text.len() > VALUE_BYTES_MAX => {
                return Err(Failure::row(format!("`{name}` is longer than {}KB", VALUE_BYTES_MAX >> 10)));
            }
            Some(text) => Value::parse(text, ty, zone)
                .map_err(|misfit| Failure::row(format!("`{name}` {}", misfit.describe(ty))))?,
        };
        Ok((name.clone(), Total { fold: Fold::Last, value }))
    });
    totals.collect()
}
