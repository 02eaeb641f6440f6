//! Takes records apart into text columns, in one pass over each.

use std::{ops::Range, sync::Arc};

use arrow_array::{ArrayRef, builder::StringBuilder};
use arrow_schema::Field;
use batchline_api::{BadRow, Result, Rows, Unreadable, quote};
use indexmap::IndexMap;

use super::{
    Columns, Declared,
    pointer::index_of,
    scan::{Reason, Scanned, Scanner, unescape, unescaped},
};

/// As many as a table can have.
pub const COLUMNS_MAX: usize = 1600;
/// Arrow counts a column's bytes in 31 bits.
const COLUMN_BYTES_MAX: usize = i32::MAX as usize;
const ROOT: usize = 0;

/// A place in a record to which some column's pointer leads, or through which it passes.
#[derive(Default)]
struct Place {
    /// The first column that needs it, for messages.
    column: usize,
    /// The columns that take its value.
    takers: Vec<usize>,
    keys: IndexMap<String, usize>,
    elements: Vec<(usize, usize)>,
    /// Among its parent's keys, the one that followed it last time. Records tend to keep to one order.
    next: usize,
    first: usize,
    /// The last record that had it.
    seen_in: u64,
}

struct Output {
    field: Field,
    is_json: bool,
    builder: StringBuilder,
    cell: Cell,
}

/// A value of the record in hand. None is appended until the whole record has been found good.
#[derive(Default)]
enum Cell {
    #[default]
    Null,
    InRecord(Range<usize>),
    Unescaped(Range<usize>),
}

impl Cell {
    #[inline]
    fn text<'a>(&self, record: &'a str, unescaped: &'a str) -> Option<&'a str> {
        match self {
            Cell::Null => None,
            Cell::InRecord(range) => Some(&record[range.clone()]),
            Cell::Unescaped(range) => Some(&unescaped[range.clone()]),
        }
    }
}

/// Collects the records of one chunk.
pub struct Decoder {
    places: Vec<Place>,
    outputs: Vec<Output>,
    closed: bool,
    records: u64,
    unescaped: String,
    origins: Vec<u32>,
    unreadable: Vec<Unreadable>,
}

impl Decoder {
    /// `rows` and `bytes` say about how much is to come.
    pub fn new(columns: &Columns, rows: usize, bytes: usize) -> Decoder {
        let mut decoder = Decoder {
            places: vec![Place::default()],
            outputs: Vec::new(),
            closed: columns.closed,
            records: 0,
            unescaped: String::new(),
            origins: Vec::with_capacity(rows),
            unreadable: Vec::new(),
        };
        for (name, declared) in &columns.declared {
            // About half of a record is keys and signs.
            decoder.add(
                name,
                declared,
                StringBuilder::with_capacity(rows, bytes / 2 / columns.declared.len()),
            );
        }
        decoder
    }

    fn add(&mut self, name: &str, declared: &Declared, builder: StringBuilder) {
        let (column, mut at) = (self.outputs.len(), ROOT);
        for step in &declared.at.steps {
            let fresh = self.places.len();
            let parent = &mut self.places[at];
            at = *parent.keys.entry(step.clone()).or_insert(fresh);
            if at == fresh {
                parent.elements.extend(index_of(step).filter(|_| self.closed).map(|index| (index, fresh)));
                self.places.push(Place { column, ..Place::default() });
            }
        }
        self.places[at].takers.push(column);
        let (field, is_json) = (declared.text_field(name), declared.is_json);
        self.outputs.push(Output { field, is_json, builder, cell: Cell::Null });
    }

    /// Takes one record, as a row or as an unreadable one. Origins must ascend.
    #[inline]
    pub fn push(&mut self, origin: u32, record: &str) {
        if let Err(reason) = self.try_push(origin, record) {
            self.unreadable.push(Unreadable { row: BadRow { origin, reason }, text: record.into() });
        }
    }

    /// Takes one record as a row, or takes nothing and gives the reason.
    #[inline]
    pub fn try_push(&mut self, origin: u32, record: &str) -> Result<(), String> {
        let known = self.outputs.len();
        let taken = self.scan(record).and_then(|()| self.append(record, known));
        match taken {
            Ok(()) => self.origins.push(origin),
            Err(_) => self.forget_columns_from(known),
        }
        taken.map_err(|reason| *reason)
    }

    /// Gives the text of each declared column in one record, and keeps nothing.
    pub fn pick(&mut self, record: &str) -> Result<Vec<Option<String>>, String> {
        let (known, scanned) = (self.outputs.len(), self.scan(record));
        let texts = self.outputs[..known].iter().map(|it| it.cell.text(record, &self.unescaped));
        let texts = scanned.map(|()| texts.map(|text| text.map(str::to_owned)).collect());
        self.forget_columns_from(known);
        texts.map_err(|reason| *reason)
    }

    #[inline]
    fn scan(&mut self, record: &str) -> Scanned<()> {
        self.records += 1;
        self.unescaped.clear();
        let mut scanner = Scanner::new(record);
        self.visit(&mut scanner, ROOT).and_then(|()| scanner.end())
    }

    /// The names of the columns so far.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().map(|output| output.field.name())
    }

    pub fn finish(self) -> Result<(Rows, Vec<Unreadable>)> {
        let columns = (self.outputs.into_iter())
            .map(|mut output| (Arc::new(output.field), Arc::new(output.builder.finish()) as ArrayRef));
        Ok((Rows::from_columns(self.origins.into(), columns)?, self.unreadable))
    }

    #[inline]
    fn append(&mut self, record: &str, known: usize) -> Scanned<()> {
        if self.outputs.iter().any(|it| it.builder.values_slice().len() + record.len() > COLUMN_BYTES_MAX) {
            return Err("a column of its chunk would pass 2 GiB; give the step a smaller `chunk`"
                .to_owned()
                .into());
        }
        for fresh in &mut self.outputs[known..] {
            fresh.builder.append_nulls(self.origins.len());
        }
        for Output { builder, cell, .. } in &mut self.outputs {
            builder.append_option(std::mem::take(cell).text(record, &self.unescaped));
        }
        Ok(())
    }

    /// A bad record leaves no value behind, and no column that only it had.
    fn forget_columns_from(&mut self, known: usize) {
        if self.outputs.len() > known {
            self.outputs.truncate(known);
            self.places.truncate(known + 1);
            self.places[ROOT].keys.truncate(known);
        }
        self.outputs.iter_mut().for_each(|output| output.cell = Cell::Null);
    }

    #[cold]
    fn blame(&self, column: usize, reason: &str) -> Reason {
        format!("column {}: {reason}", self.outputs[column].field.name()).into()
    }

    fn visit(&mut self, scanner: &mut Scanner<'_>, at: usize) -> Scanned<()> {
        let (first, start) = (scanner.peek(), scanner.at);
        let place = &self.places[at];
        let is_taken = !place.takers.is_empty();
        match first {
            b'{' if !is_taken || !place.keys.is_empty() => self.object(scanner, at)?,
            b'[' if !place.elements.is_empty() => self.array(scanner, at)?,
            _ => {
                let blame =
                    |reason: Reason| if at == ROOT { reason } else { self.blame(place.column, &reason) };
                let value = scanner.value().map_err(blame)?;
                if !is_taken && (at == ROOT || value != "null") {
                    return Err(blame(format!("expected an object, found {}", quote(value)).into()));
                }
            }
        }
        for &column in &self.places[at].takers {
            self.outputs[column].cell = match first {
                b'n' => Cell::Null,
                b'"' if self.outputs[column].is_json => Cell::InRecord(start..scanner.at),
                b'"' if scanner.escaped => {
                    let (from, string) = (self.unescaped.len(), scanner.since(start));
                    unescape(&mut self.unescaped, &string[1..string.len() - 1])
                        .map_err(|reason| self.blame(column, &reason))?;
                    Cell::Unescaped(from..self.unescaped.len())
                }
                b'"' => Cell::InRecord(start + 1..scanner.at - 1),
                _ => Cell::InRecord(start..scanner.at),
            };
        }
        Ok(())
    }

    fn object(&mut self, scanner: &mut Scanner<'_>, at: usize) -> Scanned<()> {
        let (mut more, mut last) = (scanner.open(b'}')?, None::<usize>);
        while more {
            let key = scanner.key()?;
            let guess = last.map_or(self.places[at].first, |last| self.places[last].next);
            let child = match self.places[at].keys.get_index(guess) {
                Some((guessed, &child)) if guessed == key && !scanner.escaped => Some(child),
                _ => self.look_up(at, key, last)?,
            };
            if let Some(child) = child {
                if std::mem::replace(&mut self.places[child].seen_in, self.records) == self.records {
                    let reason = format!("the key {} is repeated", quote(key));
                    return Err(self.blame(self.places[child].column, &reason));
                }
                self.visit(scanner, child)?;
                last = Some(child);
            } else {
                scanner.value()?;
            }
            more = scanner.more(b'}')?;
        }
        Ok(())
    }

    /// Finds a key that was not the one expected after `last`, and expects it there next time.
    fn look_up(&mut self, at: usize, written: &str, last: Option<usize>) -> Scanned<Option<usize>> {
        let key = match unescaped(written) {
            Err(_) if self.closed => return Ok(None),
            key => key.map_err(|reason| format!("the key {reason}"))?,
        };
        let position = match self.places[at].keys.get_index_of(&*key) {
            Some(position) => position,
            None if self.closed => return Ok(None),
            None if self.outputs.len() >= COLUMNS_MAX => {
                let advice = "name those that are wanted under `columns`";
                return Err(
                    format!("the key {} makes over {COLUMNS_MAX} columns; {advice}", quote(&key)).into()
                );
            }
            None => {
                self.add(&key, &Declared::text(&key), StringBuilder::with_capacity(0, 0));
                self.outputs.len() - 1
            }
        };
        match last {
            Some(last) => self.places[last].next = position,
            None => self.places[at].first = position,
        }
        Ok(Some(self.places[at].keys[position]))
    }

    fn array(&mut self, scanner: &mut Scanner<'_>, at: usize) -> Scanned<()> {
        let (mut more, mut index) = (scanner.open(b']')?, 0);
        while more {
            match self.places[at].elements.iter().find(|(wanted, _)| *wanted == index) {
                Some(&(_, child)) => self.visit(scanner, child)?,
                None => drop(scanner.value()?),
            }
            (more, index) = (scanner.more(b']')?, index + 1);
        }
        Ok(())
    }
}
