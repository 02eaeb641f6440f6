//! From rows to a serde type.

use std::{any::type_name, marker::PhantomData};

use arrow_array::StringArray;
use batchline_api::{
    BadRow, Column, Cx, Failure, Kind, Result, Rows, Value, Zone, convert::Converted, spelling_of, suggest,
    type_of,
};
use serde::{
    Deserialize,
    de::{
        DeserializeOwned, DeserializeSeed, MapAccess,
        value::{BorrowedStrDeserializer, MapAccessDeserializer},
    },
};

use super::{
    cells::{self, Cells},
    form::Form,
    problem::{Problem, at_row},
    sample::{self, Probed, Shape},
};
use crate::error::guarded;

/// Each row that fits with its origin, and the others.
type Decoded<T> = (Vec<(u32, T)>, Vec<BadRow>);

/// Fails, even with no rows, if a column is missing.
pub fn decode<T: DeserializeOwned>(cx: &Cx, rows: &Rows) -> Result<Decoded<T>> {
    let decoder = Decoder::<T>::new(rows, &cx.scope.zone)?;
    let (mut items, mut bad) = (Vec::with_capacity(rows.len()), Vec::new());
    for (index, &origin) in rows.origin.values().iter().enumerate() {
        match guarded(|| decoder.row(index)).map_err(Failure::from) {
            Ok(item) => items.push((origin, item)),
            Err(failure) if failure.kind == Kind::Row => bad.push(BadRow { origin, reason: failure.message }),
            Err(failure) => return Err(at_row(failure, origin)),
        }
    }
    Ok((items, bad))
}

/// One bound value, by the rules for a column. An error begins with the value.
pub fn decode_value<T: DeserializeOwned>(value: &Value, zone: &Zone) -> Result<T, String> {
    #[derive(Deserialize)]
    struct One<T> {
        value: T,
    }
    let form = sample::probe::<One<T>>("value").form.unwrap_or(Form::Any);
    let array = cells::parse(&StringArray::from(vec![value.text.as_deref()]), value.ty, zone, None);
    let Converted { array: cells, misfits } =
        Cells::new(Column { ty: value.ty, array: array.array }, form, zone, &Default::default());
    if let Some((_, reason)) = array.misfits.into_iter().chain(misfits).next() {
        return Err(reason);
    }
    let columns = [("value".to_owned(), cells)];
    let one = One::deserialize(MapAccessDeserializer::new(&mut Record::new(&columns, 0)));
    one.map(|one| one.value).map_err(|problem| columns[0].1.explain(0, &problem, zone))
}

pub struct Decoder<T> {
    columns: Vec<(String, Cells)>,
    /// In order of index.
    misfits: Vec<(usize, String)>,
    /// Of all the columns, read or not.
    names: Vec<String>,
    shape: Shape,
    zone: Zone,
    row: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Decoder<T> {
    pub fn new(rows: &Rows, zone: &Zone) -> Result<Decoder<T>> {
        let shape = sample::shape_of::<T>();
        let names: Vec<_> = rows.columns().map(|(field, _)| field.name().clone()).collect();
        let probed: Vec<_> = names.iter().map(|name| sample::probe::<T>(name)).collect();
        check::<T>(shape, &names, &probed)?;
        // A map of JSON values is after the row as it is, and its texts are not JSON.
        let takes_any = shape == Shape::Open && sample::probe::<T>("").form == Some(Form::Json);
        let (mut columns, mut misfits) = (Vec::new(), Vec::new());
        for ((field, array), probed) in rows.columns().zip(probed) {
            let Some(form) = probed.form else { continue };
            let form = if takes_any && form == Form::Json { Form::Any } else { form };
            let (name, column) = (field.name(), Column { ty: type_of(&field)?, array });
            let converted = Cells::new(column, form, zone, &spelling_of(&field));
            let named = |(index, reason)| (index, format!("column {name}: {reason}"));
            misfits.extend(converted.misfits.into_iter().map(named));
            columns.push((name.clone(), converted.array));
        }
        misfits.sort_by_key(|(index, _)| *index);
        misfits.dedup_by_key(|(index, _)| *index);
        Ok(Decoder { columns, misfits, names, shape, zone: zone.clone(), row: PhantomData })
    }

    /// Whether `T` has a field for this column. Serde does not tell that of a map or a flattened struct.
    pub fn names(&self, column: &str) -> bool {
        self.shape != Shape::Open && self.columns.iter().any(|(name, _)| name == column)
    }

    /// Runs users' code, which may panic.
    #[inline]
    pub fn row(&self, index: usize) -> crate::Result<T> {
        if let Ok(at) = self.misfits.binary_search_by_key(&index, |(index, _)| *index) {
            return Err(crate::Error::row(&self.misfits[at].1));
        }
        let mut record = Record::new(&self.columns, index);
        T::deserialize(MapAccessDeserializer::new(&mut record))
            .map_err(|problem| self.refusal(&record, &problem))
    }

    #[cold]
    fn refusal(&self, record: &Record<'_>, problem: &Problem) -> crate::Error {
        match (record.reading, problem) {
            (Some((name, cells)), _) => crate::Error::row(format!(
                "column {name}: {}",
                cells.explain(record.row, problem, &self.zone)
            )),
            (None, Problem::Missing(field)) => missing::<T>(field, &self.names).into(),
            (None, _) => crate::Error::row(format!("the row does not fit `{}`: {problem}", type_name::<T>())),
        }
    }
}

fn missing<T>(field: &str, columns: &[String]) -> Failure {
    Failure::invalid(format!("there is no column `{field}`, which `{}` needs", type_name::<T>()))
        .advise(suggest(field, columns))
}

/// Refuses columns that could never give a `T`.
fn check<T: DeserializeOwned>(shape: Shape, names: &[String], probed: &[Probed]) -> Result<()> {
    let row = type_name::<T>();
    if matches!(shape, Shape::Unit | Shape::Other) {
        return Err(
            Failure::invalid(format!("`{row}` cannot hold a row")).advise("use a struct with named fields")
        );
    }
    let columns = || names.iter().map(String::as_str).zip(probed);
    if let Some((name, fields)) = columns().find_map(|(name, probed)| Some((name, probed.refused?))) {
        return Err(Failure::invalid(format!(
            "`{row}` denies unknown fields, and has none for column `{name}`"
        ))
        .advise(format!("`drop` the column first, or {}", suggest(name, fields))));
    }
    let picks: Vec<_> = columns().filter_map(|(name, probed)| Some((name, probed.pick?))).collect();
    // A field that takes no made-up value was left out, perhaps under an alias, and hides any gap after it.
    let is_left_out = |field: &str| {
        names.iter().any(|name| name == field)
            || picks.len() < names.len() && sample::probe::<T>(field).pick.is_none()
    };
    match sample::make_up::<T>(&picks) {
        Err(Problem::Missing(field)) if !is_left_out(field) => Err(missing::<T>(field, names)),
        Err(problem @ Problem::Duplicate(_)) => {
            Err(Failure::invalid(format!("{problem} of `{row}`")).advise("`drop` one of them first"))
        }
        _ => check_spelling::<T>(shape, names, probed),
    }
}

/// An optional field with a slip in its name would be empty in every row, and nothing would say so.
fn check_spelling<T: DeserializeOwned>(shape: Shape, names: &[String], probed: &[Probed]) -> Result<()> {
    let Shape::Struct(fields) = shape else { return Ok(()) };
    let is_given = |field: &str| {
        let own_name = sample::probe::<T>(field).field;
        own_name.is_some() && probed.iter().any(|column| column.field == own_name)
    };
    let unread: Vec<_> = names.iter().filter(|name| !fields.contains(&name.as_str())).collect();
    for field in fields.iter().filter(|field| !names.iter().any(|name| name == *field)) {
        if let Some(near) = unread.iter().find(|name| is_slip(field, name)).filter(|_| !is_given(field)) {
            return Err(Failure::invalid(format!(
                "there is no column `{field}`, so that field of `{}` would always be empty",
                type_name::<T>()
            ))
            .advise(format!(
                "did you mean `{near}`? If not, give that column a field too, or `drop` it first"
            )));
        }
    }
    Ok(())
}

/// Alike but for case and punctuation, or for one letter of a long word. `line_1` and `line_2` are not.
fn is_slip(field: &str, column: &str) -> bool {
    const WORD_MIN: usize = 5;
    let (field, column) = (field.to_lowercase(), column.to_lowercase());
    let [ours, theirs] =
        [&field, &column].map(|name| name.split(|it: char| !it.is_alphanumeric()).collect::<Vec<_>>());
    let is_long_word = |word: &str| word.len() >= WORD_MIN && word.chars().all(char::is_alphabetic);
    ours.concat() == theirs.concat()
        || ours.iter().zip(&theirs).all(|(a, b)| a == b || is_long_word(a) && is_long_word(b))
            && field.len().abs_diff(column.len()) <= 1
            && strsim::osa_distance(&field, &column) == 1
}

/// One row, as a map from the names of its columns.
struct Record<'a> {
    rest: std::slice::Iter<'a, (String, Cells)>,
    /// The column whose value has yet to be taken.
    reading: Option<&'a (String, Cells)>,
    row: usize,
}

impl<'a> Record<'a> {
    #[inline]
    fn new(columns: &'a [(String, Cells)], row: usize) -> Record<'a> {
        Record { rest: columns.iter(), reading: None, row }
    }
}

impl<'de> MapAccess<'de> for Record<'de> {
    type Error = Problem;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Problem> {
        self.reading = self.rest.next();
        self.reading.map(|(name, _)| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Problem> {
        let (_, cells) =
            self.reading.ok_or_else(|| Problem::Other("a value came before its key".to_owned()))?;
        seed.deserialize(cells.at(self.row))
    }
}
