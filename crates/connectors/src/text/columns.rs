//! The types that a job declares for columns that are read as text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use batchline_api::{
    Column, Cx, Failure, Node, Result, Rows, Sifted, Type, convert, spelling_of, values::spelling::Spelling,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::schema;

pub struct Declared {
    pub ty: Type,
    pub format: Option<String>,
    pub line: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TypeAndFormat {
    /// The type of the column.
    #[serde(rename = "type")]
    #[schemars(with = "schema::TypeName")]
    ty: Type,
    /// How a date or time is written, such as `%d/%m/%Y`.
    format: Option<String>,
}

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Declared, D::Error> {
        Node::read_with(deserializer, |node| {
            let TypeAndFormat { ty, format } = match node.text() {
                Some(_) => TypeAndFormat { ty: node.read()?, format: None },
                None => node.read()?,
            };
            format
                .iter()
                .try_for_each(|format| Spelling::check_format(format, ty))
                .map_err(Failure::invalid)?;
            Ok(Declared { ty, format, line: node.line })
        })
    }
}

/// Converts each text column that has a declared type, as its field spells values.
pub fn decode<'a>(cx: &Cx, rows: &Rows, declared: impl Fn(&str) -> Option<&'a Declared>) -> Result<Sifted> {
    let mut bad = Vec::new();
    let columns = rows.columns().map(|(field, array)| {
        let name = field.name();
        let declared = declared(name).filter(|declared| declared.ty != Type::Text);
        let (Some(declared), Some(texts)) = (declared, array.as_string_opt()) else {
            return (field, array);
        };
        let spelling = Spelling { format: declared.format.clone(), ..spelling_of(&field) };
        let converted = convert::from_text(texts, declared.ty, &cx.scope.zone, Some(&spelling));
        let misfits = converted.misfits.into_iter();
        bad.extend(misfits.map(|(index, reason)| rows.bad_row(index, format!("column {name}: {reason}"))));
        (Arc::new(Column::field(name, declared.ty)), converted.array)
    });
    Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
}

/// The same for `Paid At` and `paid_at`.
pub fn loosely(name: &str) -> String {
    name.to_lowercase().replace(|it: char| it.is_whitespace() || it == '_', "")
}
