//! The `csv` writer.

use arrow_array::{Array, StringArray};
use batchline_api::{Column, Cx, Located, Node, Result, Rows, Setup, Sink, Type, convert, type_of};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Cells, Destination,
    cells::has_weak_ends,
    charset::Charset,
    text::{self, Frame, Layout, LineEnding, Record},
};
use crate::schema;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// One file, or a folder of parts if it ends in `/`.
    path: Located<String>,
    /// Replace an output that exists.
    #[serde(default)]
    overwrite: bool,
    /// Such as `cp1252` or `shift_jis`. Default: UTF-8.
    #[serde(default)]
    encoding: Charset,
    /// With `false`, no line of names is written.
    header: Option<bool>,
    /// One ASCII sign, or `tab`. Default: a comma, or a tab in a `.tsv` file.
    #[serde(default, deserialize_with = "crate::csv::delimiter")]
    #[schemars(with = "Option<schema::Delimiter>")]
    delimiter: Option<u8>,
    /// What ends a record. Default: `lf`.
    #[serde(default)]
    line_ending: LineEnding,
    /// Add a byte order mark, and guard cells that could be taken for formulas.
    #[serde(default)]
    spreadsheet: bool,
}

pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Options { resource, path, overwrite, encoding, header, delimiter, line_ending, spreadsheet } =
        options.read()?;
    let cells = Cells { delimiter: delimiter.unwrap_or(b','), spreadsheet };
    let is_marked = spreadsheet && encoding.is_utf8();
    let csv = Csv {
        cells,
        is_delimiter_given: delimiter.is_some(),
        header: header.unwrap_or(true),
        line_ending,
        is_marked,
    };
    text::sink(Destination { resource, path, overwrite }, csv, encoding, setup)
}

#[derive(Debug)]
struct Csv {
    cells: Cells,
    is_delimiter_given: bool,
    header: bool,
    line_ending: LineEnding,
    is_marked: bool,
}

struct Texts {
    ty: Type,
    array: StringArray,
    /// One look at the whole column has shown that no value holds anything to quote or to guard.
    is_plain: bool,
}

impl Csv {
    fn write(&self, out: &mut String, columns: &[Texts], row: usize) {
        // Readers pass over a line of bare delimiters. Only in a column of text is `""` other than null.
        let witness = (columns.iter().all(|column| column.array.is_null(row)))
            .then(|| columns.iter().position(|column| column.ty != Type::Text).unwrap_or(0));
        for (index, Texts { array, is_plain, .. }) in columns.iter().enumerate() {
            if index > 0 {
                out.push(self.cells.delimiter.into());
            }
            match array.is_valid(row).then(|| array.value(row)) {
                Some(text) if *is_plain && !has_weak_ends(text) => out.push_str(text),
                Some(text) => self.cells.write(out, text),
                None if witness == Some(index) => self.cells.write(out, ""),
                None => {}
            }
        }
        out.push_str(self.line_ending.text());
    }
}

impl Layout for Csv {
    fn ending(&self) -> &'static str {
        "csv"
    }

    fn named(&self, name: &str) -> Option<Csv> {
        let cells = Cells { delimiter: b'\t', ..self.cells };
        (!self.is_delimiter_given && crate::csv::is_named_tsv(name)).then_some(Csv { cells, ..*self })
    }

    fn records<'a>(&'a self, cx: &'a Cx, rows: &Rows) -> Result<(Frame, Record<'a>)> {
        let (mut columns, mut head) = (Vec::new(), String::new());
        for (field, array) in rows.columns() {
            let ty = type_of(&field)?;
            let array = convert::to_text(&Column { ty, array }, &cx.scope.zone);
            let is_plain = !self.cells.spreadsheet && !self.cells.holds_special(array.value_data());
            if !columns.is_empty() {
                head.push(self.cells.delimiter.into());
            }
            self.cells.write_heading(&mut head, field.name());
            columns.push(Texts { ty, array, is_plain });
        }
        let shape = format!("{head}{self:?}");
        let head =
            if self.header && !columns.is_empty() { head + self.line_ending.text() } else { String::new() };
        let record = move |out: &mut String, row| {
            self.write(out, &columns, row);
            Ok(())
        };
        Ok((Frame { shape, head, is_marked: self.is_marked, ..Frame::default() }, Box::new(record)))
    }
}
