//! Where each column goes in a document, and the encoding of rows.

use std::ops::Range;

use arrow_array::{Array, cast::AsArray};
use arrow_schema::Schema;
use batchline_api::{
    BadRow, Column, Cx, Failure, KeySpan, Located, Result, Rows, Type, quote, suggest, type_of,
};
use bson::{Bson, Document, spec::ElementType};
use indexmap::IndexMap;

use super::Options;
use crate::mongodb::{
    cells::{Cells, framed, nested, put_fields, put_name},
    json::parse_json,
    steps,
};

const DOCUMENT_BYTES_MAX: usize = 16 << 20;
/// A batch holds no more than this, or else one document.
const BATCH_BYTES_MAX: usize = 4 << 20;

enum Slot {
    Column(usize),
    Document(IndexMap<String, Slot>),
}

pub struct Layout {
    names: Vec<String>,
    types: Vec<Type>,
    json: Vec<usize>,
    spread: Option<usize>,
    truncate: bool,
    /// The column named `_id`.
    pub id: Option<usize>,
    pub keys: Vec<usize>,
    /// Every column but `_id` and the one that is spread.
    tree: IndexMap<String, Slot>,
}

impl Layout {
    pub fn new(options: &Options, schema: &Schema) -> Result<Layout> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let types: Vec<_> = schema.fields().iter().map(|field| type_of(field)).collect::<Result<_>>()?;
        let find = |name: &Located<String>| {
            names.iter().position(|it| *it == name.value).ok_or_else(|| {
                let failure = Failure::invalid(format!("the rows have no column `{}`", name.value));
                failure.on_line(name.line).advise(suggest(name, &names))
            })
        };
        let find_text = |name: &Located<String>| match find(name)? {
            column if types[column] == Type::Text => Ok(column),
            _ => Err(Failure::invalid(format!("column `{}` is not text, so it holds no JSON", name.value))
                .on_line(name.line)),
        };
        let keys = options.keys().iter().map(find).collect::<Result<_>>()?;
        let json = options.json.iter().map(find_text).collect::<Result<_>>()?;
        let spread = options.spread.as_ref().map(find_text).transpose()?;
        let id = names.iter().position(|name| name == "_id");
        let mut tree = IndexMap::new();
        for (column, name) in names.iter().enumerate().filter(|(at, _)| ![id, spread].contains(&Some(*at))) {
            let steps = steps(name).map_err(|failure| failure.advise("rename the column"))?;
            if steps[0] == "_id" || !place(&mut tree, &steps, column) {
                return Err(Failure::invalid(format!(
                    "column `{name}` lies within another field, or holds one"
                ))
                .advise("a dot in a name makes a nested field, so rename the column"));
            }
        }
        Ok(Layout { names, types, json, spread, truncate: options.timestamps.is_some(), id, keys, tree })
    }

    pub fn columns(&self, rows: &Rows) -> Vec<Column> {
        self.types
            .iter()
            .zip(rows.batch.columns())
            .map(|(ty, array)| Column { ty: *ty, array: array.clone() })
            .collect()
    }

    /// The columns on which two rows may meet in one document.
    pub fn identifying(&self) -> &[usize] {
        if self.keys.is_empty() { self.id.as_slice() } else { &self.keys }
    }

    /// Whether values that differ in the column may be stored alike.
    pub fn truncates(&self, column: usize) -> bool {
        self.truncate && matches!(self.types[column], Type::Timestamp | Type::Timestamptz)
    }
}

/// False if the place is taken.
fn place(tree: &mut IndexMap<String, Slot>, steps: &[&str], column: usize) -> bool {
    match steps {
        [] => false,
        [name] => tree.insert((*name).to_owned(), Slot::Column(column)).is_none(),
        [name, rest @ ..] => {
            match tree.entry((*name).to_owned()).or_insert(Slot::Document(IndexMap::new())) {
                Slot::Document(inner) => place(inner, rest, column),
                Slot::Column(_) => false,
            }
        }
    }
}

/// Documents to insert, or statements that upsert, for one command.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Each one's row, and its bytes.
    entries: Vec<(usize, Range<usize>)>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn row(&self, at: usize) -> usize {
        self.entries[at].0
    }

    pub fn document(&self, at: usize) -> &[u8] {
        &self.bytes[self.entries[at].1.clone()]
    }

    pub fn documents(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|at| self.document(at))
    }
}

pub struct Encoder<'a> {
    layout: &'a Layout,
    cx: &'a Cx,
    rows: &'a Rows,
    cells: Vec<Cells<'a>>,
    next: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(layout: &'a Layout, cx: &'a Cx, rows: &'a Rows, columns: &'a [Column]) -> Encoder<'a> {
        let cells = columns.iter().enumerate().map(|(at, column)| match layout.json.contains(&at) {
            true => Cells::json(column.array.as_string(), layout.truncate),
            false => Cells::new(column, &cx.scope.zone, layout.truncate),
        });
        Encoder { layout, cx, rows, cells: cells.collect(), next: 0 }
    }

    pub fn span(&self) -> Option<KeySpan> {
        let cells = &self.cells[*self.layout.identifying().first()?];
        let mut ranks = (0..self.rows.len()).filter(|row| !cells.is_null(*row)).map(|row| cells.rank(row));
        let first = ranks.next()??;
        ranks.try_fold((first, first), |(low, high), rank| Some((low.min(rank?), high.max(rank?))))
    }

    /// The next rows that can be encoded, or `None` at the end. The others are added to `bad`.
    pub fn batch(&mut self, rows_max: usize, bad: &mut Vec<BadRow>) -> Option<Batch> {
        let mut batch = Batch::default();
        while self.next < self.rows.len() && batch.len() < rows_max {
            let (row, start) = (self.next, batch.bytes.len());
            let encoded = framed(&mut batch.bytes, |out| match self.layout.keys.is_empty() {
                true => self.document(out, row),
                false => self.upsert(out, row),
            });
            let end = batch.bytes.len();
            let refusal = encoded.err().or_else(|| {
                let size = end - start;
                (size > DOCUMENT_BYTES_MAX)
                    .then(|| format!("the document has {size} bytes, over MongoDB's 16 MiB"))
            });
            match refusal {
                Some(reason) => {
                    batch.bytes.truncate(start);
                    bad.push(self.rows.bad_row(row, reason));
                }
                None if end > BATCH_BYTES_MAX && start > 0 => break,
                None => batch.entries.push((row, start..end)),
            }
            self.next += 1;
        }
        (batch.len() > 0).then_some(batch)
    }

    /// `_id` comes first, where the server puts it, so that what is stored is byte for byte what was sent.
    fn document(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String> {
        match self.layout.id {
            Some(column) => self.key(out, "_id", column, row)?,
            None => self.derived_id(out, row),
        }
        self.fields(out, &self.layout.tree, row, self.spread(row)?)
    }

    fn derived_id(&self, out: &mut Vec<u8>, row: usize) {
        let (high, low) = self.cx.step_run.as_u64_pair();
        let parts = [high ^ low, self.cx.chunk.cast_unsigned(), self.cx.row_id(self.rows.origin.value(row))];
        put_name(out, ElementType::Binary, "_id");
        out.extend_from_slice(&[size_of_val(&parts) as u8, 0, 0, 0, 0]);
        parts.iter().for_each(|part| out.extend_from_slice(&part.to_be_bytes()));
    }

    /// The columns of `tree`, and then what `spread` adds at the same level.
    fn fields(
        &self,
        out: &mut Vec<u8>,
        tree: &IndexMap<String, Slot>,
        row: usize,
        mut spread: Option<Document>,
    ) -> Result<(), String> {
        for (name, slot) in tree {
            let met = spread.as_mut().and_then(|fields| fields.remove(name));
            match slot {
                Slot::Column(column) => self.cell(out, name, *column, row)?,
                Slot::Document(inner) => {
                    let within = met.map_or(Ok(None), |value| self.to_merge(name, value))?;
                    nested(out, name, |out| self.fields(out, inner, row, within))?;
                }
            }
        }
        spread.map_or(Ok(()), |rest| put_fields(out, &rest).map_err(|reason| self.of_spread(&reason)))
    }

    fn upsert(&self, out: &mut Vec<u8>, row: usize) -> Result<(), String> {
        let Layout { names, keys, id, spread, .. } = self.layout;
        // Under `$eq`, a key that is itself a document cannot be taken for an operator.
        let equal =
            |out: &mut Vec<u8>, key: usize| nested(out, &names[key], |out| self.key(out, "$eq", key, row));
        nested(out, "q", |out| keys.iter().try_for_each(|key| equal(out, *key)))?;
        put_name(out, ElementType::Boolean, "upsert");
        out.push(1);
        nested(out, "u", |out| {
            if let Some(id) = id.filter(|id| !keys.contains(id)) {
                nested(out, "$setOnInsert", |out| self.key(out, "_id", id, row))?;
            }
            let mut others =
                (0..names.len()).filter(|at| !keys.contains(at) && ![*id, *spread].contains(&Some(*at)));
            nested(out, "$set", |out| {
                others.try_for_each(|column| self.cell(out, &names[column], column, row))?;
                self.spread(row)?
                    .map_or(Ok(()), |fields| self.set_spread(out, &self.layout.tree, "", Some(fields)))
            })
        })
    }

    /// What `spread` adds to the columns of `tree`, as paths for `$set`.
    fn set_spread(
        &self,
        out: &mut Vec<u8>,
        tree: &IndexMap<String, Slot>,
        prefix: &str,
        spread: Option<Document>,
    ) -> Result<(), String> {
        let mut paths = Document::new();
        for (name, value) in spread.into_iter().flatten() {
            match tree.get(&name) {
                Some(Slot::Column(_)) => {}
                Some(Slot::Document(inner)) => {
                    self.set_spread(out, inner, &format!("{prefix}{name}."), self.to_merge(&name, value)?)?;
                }
                None if steps(&name).is_ok_and(|steps| steps.len() == 1) => {
                    paths.insert(format!("{prefix}{name}"), value);
                }
                None => {
                    let reason =
                        format!("`upsert` cannot set a field named {}; rename it, or insert", quote(&name));
                    return Err(self.of_spread(&reason));
                }
            }
        }
        put_fields(out, &paths).map_err(|reason| self.of_spread(&reason))
    }

    /// The fields of the column that is spread, but for `_id`.
    fn spread(&self, row: usize) -> Result<Option<Document>, String> {
        let Some(column) = self.layout.spread else { return Ok(None) };
        let texts = self.rows.batch.column(column).as_string::<i32>();
        if texts.is_null(row) {
            return Ok(None);
        }
        let json =
            parse_json(texts.value(row), self.layout.truncate).map_err(|reason| self.of_spread(&reason))?;
        let Bson::Document(mut fields) = json else { return Err(self.of_spread("it holds no JSON object")) };
        if fields.remove("_id").is_some() && self.layout.id.is_none() {
            return Err(self.of_spread("it has an `_id`, which must be a column of its own"));
        }
        Ok(Some(fields))
    }

    /// For a spread field within which columns lie.
    fn to_merge(&self, name: &str, value: Bson) -> Result<Option<Document>, String> {
        match value {
            Bson::Document(fields) => Ok(Some(fields)),
            Bson::Null => Ok(None),
            _ => Err(self
                .of_spread(&format!("its field {} is no object, yet a column lies within it", quote(name)))),
        }
    }

    fn of_spread(&self, reason: &str) -> String {
        self.layout.spread.map_or_else(|| reason.to_owned(), |column| self.of_column(column, reason))
    }

    fn key(&self, out: &mut Vec<u8>, name: &str, column: usize, row: usize) -> Result<(), String> {
        if self.cells[column].is_null(row) {
            return Err(self.of_column(column, "a key cannot be null"));
        }
        self.cell(out, name, column, row)
    }

    #[inline]
    fn cell(&self, out: &mut Vec<u8>, name: &str, column: usize, row: usize) -> Result<(), String> {
        self.cells[column].put(out, name, row).map_err(|reason| self.of_column(column, &reason))
    }

    fn of_column(&self, column: usize, reason: &str) -> String {
        format!("column {}: {reason}", self.layout.names[column])
    }
}
