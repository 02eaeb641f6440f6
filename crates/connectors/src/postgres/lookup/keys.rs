//! The distinct keys of a chunk, as text for the server to read.

use std::collections::HashMap;

use arrow_array::{Array, StringArray, cast::AsArray};
use batchline_api::{
    BadRow, Column, Cx, Located, Result, Rows, Type,
    convert::{Converted, from_text, to_text},
    quote, spelling_of, type_of,
};

use crate::postgres::{
    reader::{
        columns::{Selected, Wire, locate},
        describe_key,
    },
    syntax::unrounded,
    writer::literal::parse_uuid,
};

pub struct Part {
    /// Of the table's column.
    name: String,
    /// What the server is to read the texts as.
    pub sql_type: String,
    /// One for each row.
    pub texts: StringArray,
}

pub struct Keys {
    pub parts: Vec<Part>,
    /// For each distinct key, a row that has it.
    pub distinct: Vec<usize>,
    /// Each row's index in `distinct`. `None` if a part is null, which equals nothing.
    pub of_rows: Vec<Option<usize>>,
}

impl Keys {
    /// The bad rows are those with a text that the table's column could not hold.
    pub fn of<'a>(
        rows: &Rows,
        names: impl Iterator<Item = &'a Located<String>>,
        matched: &[Selected],
        cx: &Cx,
    ) -> Result<(Keys, Vec<BadRow>)> {
        let (fields, mut parts, mut bad) = (rows.batch.schema_ref().fields(), Vec::new(), Vec::new());
        for (name, theirs) in names.zip(matched) {
            let index = locate("the rows have", name, fields.iter().map(|field| field.name().as_str()))?;
            let (field, zone) = (&fields[index], &cx.scope.zone);
            let mut ours = Column { ty: type_of(field)?, array: rows.batch.column(index).clone() };
            let misfits = match (ours.ty, theirs.wire) {
                (Type::Text, Wire::Typed(ty)) => {
                    let (ty, spelling) = (unrounded(ty), spelling_of(field));
                    let Converted { array, misfits } =
                        from_text(ours.array.as_string(), ty, zone, Some(&spelling));
                    ours = Column { ty, array };
                    misfits
                }
                (Type::Text, Wire::Uuid) => without_false_uuids(&mut ours),
                _ => Vec::new(),
            };
            let at_fault = |(row, reason)| rows.bad_row(row, format!("column {}: {reason}", field.name()));
            bad.extend(misfits.into_iter().map(at_fault));
            // A number or a time keeps its own type, so that nothing is rounded to make it match.
            let sql_type = match ours.ty == Type::Text || theirs.wire == Wire::Typed(Type::Text) {
                true => theirs.sql_type.clone(),
                false => unrounded(ours.ty).to_string(),
            };
            parts.push(Part { name: theirs.name.clone(), sql_type, texts: to_text(&ours, zone) });
        }
        let (distinct, of_rows) = number(&parts, rows.len());
        Ok((Keys { parts, distinct, of_rows }, bad))
    }

    pub fn describe(&self, row: usize) -> String {
        describe_key(self.parts.iter().map(|part| (part.name.as_str(), part.text(row))))
    }
}

impl Part {
    fn text(&self, row: usize) -> Option<&str> {
        self.texts.is_valid(row).then(|| self.texts.value(row))
    }
}

fn without_false_uuids(column: &mut Column) -> Vec<(usize, String)> {
    let mut misfits = Vec::new();
    let checked = column.array.as_string::<i32>().iter().enumerate().map(|(row, text)| {
        let text = text?;
        if parse_uuid(text).is_none() {
            misfits.push((row, format!("{} is not a valid uuid", quote(text))));
            return None;
        }
        Some(text)
    });
    column.array = std::sync::Arc::new(checked.collect::<StringArray>());
    misfits
}

/// Numbers the keys a part at a time: two rows keep one number while they agree in every part so far.
fn number(parts: &[Part], rows: usize) -> (Vec<usize>, Vec<Option<usize>>) {
    let (mut distinct, mut numbers) = (Vec::new(), vec![Some(0); rows]);
    for part in parts {
        let mut seen = HashMap::new();
        distinct.clear();
        for (row, number) in numbers.iter_mut().enumerate() {
            *number = number.zip(part.text(row)).map(|so_far| {
                *seen.entry(so_far).or_insert_with(|| {
                    distinct.push(row);
                    distinct.len() - 1
                })
            });
        }
    }
    (distinct, numbers)
}
