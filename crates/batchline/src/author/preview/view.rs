//! The rows at each point of a step, as text.

use batchline_api::{Column, Cx, Rows, Sifted, convert, type_of};
use batchline_model::{Component, Result, Type};
use indexmap::IndexMap;
use serde::Serialize;

use super::Sample;

#[derive(Default, Serialize)]
pub struct Preview {
    pub views: Vec<View>,
    pub notes: Vec<String>,
}

/// What a reader or a processor gave.
#[derive(Serialize)]
pub struct View {
    pub step: String,
    pub role: &'static str,
    pub kind: String,
    pub line: u32,
    /// A condition, or other options that are plain text.
    #[serde(skip)]
    pub detail: Option<String>,
    pub columns: IndexMap<String, Type>,
    pub rows: Vec<Row>,
    pub filtered: Vec<Dropped>,
    pub refused: Vec<Dropped>,
}

/// Rows are numbered from 1 as they are read.
#[derive(Serialize)]
pub struct Row {
    pub number: usize,
    pub values: IndexMap<String, Option<String>>,
}

#[derive(Serialize)]
pub struct Dropped {
    pub number: usize,
    pub place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl View {
    pub fn new(step: &str, component: &Component, is_reader: bool) -> View {
        View {
            step: step.to_owned(),
            role: if is_reader { "read" } else { "process" },
            kind: component.kind.clone(),
            line: component.line,
            detail: component.options.text().map(str::to_owned),
            columns: IndexMap::new(),
            rows: Vec::new(),
            filtered: Vec::new(),
            refused: Vec::new(),
        }
    }

    pub fn name_columns(&mut self, rows: &Rows) -> Result<()> {
        for (field, _) in rows.columns() {
            self.columns.insert(field.name().clone(), type_of(&field)?);
        }
        Ok(())
    }

    /// Notes what became of a sample's rows, and leaves it with those that go on.
    pub fn take(&mut self, sample: &mut Sample, Sifted { rows, mut bad }: Sifted, cx: &Cx) -> Result<()> {
        self.name_columns(&rows)?;
        let number = |origin: u32| sample.offset + origin as usize + 1;
        let dropped =
            |origin, reason| Dropped { number: number(origin), place: (sample.read.place)(origin), reason };
        let is_gone =
            |origin: &u32| rows.index_of(*origin).is_none() && bad.iter().all(|row| row.origin != *origin);
        self.filtered
            .extend(sample.rows.origin.values().iter().copied().filter(is_gone).map(|it| dropped(it, None)));
        bad.sort_by_key(|row| row.origin);
        self.refused.extend(bad.into_iter().map(|row| dropped(row.origin, Some(row.reason))));
        let first = self.rows.len();
        self.rows.extend(
            rows.origin.values().iter().map(|&it| Row { number: number(it), values: IndexMap::new() }),
        );
        for (field, array) in rows.columns() {
            let texts = convert::to_text(&Column { ty: type_of(&field)?, array }, &cx.scope.zone);
            for (row, text) in self.rows[first..].iter_mut().zip(&texts) {
                row.values.insert(field.name().clone(), text.map(str::to_owned));
            }
        }
        sample.rows = rows;
        Ok(())
    }
}
