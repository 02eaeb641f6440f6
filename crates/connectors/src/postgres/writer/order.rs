//! Which rows may meet in the table, and so must be written in order.

use std::collections::HashSet;

use arrow_array::{
    ArrayRef, ArrowPrimitiveType,
    cast::AsArray,
    types::{Date32Type, Decimal128Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use arrow_schema::Schema;
use batchline_api::{KeySpan, Type, is_unique_on, values::number::POWERS_OF_TEN};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    cast::Cells,
    form::Form,
    literal::parse_uuid,
    options::Verb,
    plan::{Mapping, Plan},
    table::Table,
};

/// How one row can bear on what becomes of another.
pub enum Meeting {
    Never,
    /// Only if they are equal in all these columns of the plan. The index leads with the first.
    On(Vec<usize>),
    Anyhow,
}

/// What is sure of the keys in a chunk.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Rising,
    Distinct,
    MayRepeat,
}

impl Meeting {
    pub fn of(table: &Table, plan: &Plan) -> Meeting {
        let keys = plan.keys(table);
        match (plan.verb(), &keys[..]) {
            (None, _) => Meeting::Anyhow,
            _ if table.refers_to_itself() => Meeting::Anyhow,
            // Updating a row may change the key that it is found by.
            _ if plan.matched.iter().any(|&at| plan.columns[at].target.generated) => Meeting::Anyhow,
            (Some(Verb::Update), []) => Meeting::On(plan.matched.clone()),
            (_, []) => Meeting::Never,
            (Some(verb), [key]) if verb != Verb::Update && key.plain && !table.mending_trigger => {
                let leading = key.leading.as_ref().and_then(|name| plan.position(name));
                let rest = key
                    .columns
                    .iter()
                    .filter_map(|name| plan.position(name))
                    .filter(|&at| Some(at) != leading);
                leading.map_or(Meeting::Anyhow, |leading| {
                    Meeting::On([leading].into_iter().chain(rest).collect())
                })
            }
            _ => Meeting::Anyhow,
        }
    }

    /// Whether any two rows of an input with these columns may meet.
    pub fn may_happen(&self, plan: &Plan, schema: &Schema) -> bool {
        let Meeting::On(columns) = self else { return matches!(self, Meeting::Anyhow) };
        let kept_apart = columns.iter().map(|&at| &plan.columns[at]).filter(|mapping| keeps_apart(mapping));
        !is_unique_on(kept_apart.map(|mapping| schema.field(mapping.source)))
    }
}

/// Values that differ in the rows still differ in the table.
fn keeps_apart(mapping: &Mapping) -> bool {
    let (source, target) = (mapping.source_type, &mapping.target);
    match (source, mapping.form) {
        (Type::Text, form) => {
            form == Form::Text { chars_max: None }
                && matches!(target.base.as_str(), "text" | "varchar")
                && target.deterministic
        }
        (Type::Decimal { scale: held, .. }, Form::Typed(Type::Decimal { scale, .. })) => held <= scale,
        (_, Form::Typed(Type::Decimal { .. })) => source.is_integer(),
        (_, Form::Typed(Type::Numeric)) => target.typmod == -1 && !source.is_float(),
        (_, Form::Typed(ty)) => {
            (source == ty || source.is_integer() && ty.is_integer()) && !is_rounded(mapping)
        }
        (_, Form::Text { .. }) => source.is_integer() && target.deterministic,
        _ => false,
    }
}

/// The server rounds a time to the column's stated precision.
fn is_rounded(mapping: &Mapping) -> bool {
    !matches!(mapping.target.typmod, -1 | 6)
}

/// A number for each row, such that values which are equal in the table have the same.
fn marks(mapping: &Mapping, cells: &Cells, of_bytes: fn(&[u8]) -> i64) -> Option<Vec<Option<i64>>> {
    fn counts<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> Vec<Option<i64>> {
        array.as_primitive::<T>().iter().map(|value| value.map(Into::into)).collect()
    }
    let array = &cells.column.array;
    let texts = |mark: &dyn Fn(&str) -> Option<i64>| {
        array.as_string::<i32>().iter().map(|text| mark(text?)).collect()
    };
    Some(match (cells.column.ty, mapping.form) {
        _ if !cells.literals.is_empty() => return None,
        (Type::SmallInt, _) => counts::<Int16Type>(array),
        (Type::Integer, _) => counts::<Int32Type>(array),
        (Type::BigInt, _) => counts::<Int64Type>(array),
        (Type::Date, _) => counts::<Date32Type>(array),
        (Type::Timestamp | Type::Timestamptz, _) if !is_rounded(mapping) => {
            counts::<TimestampMicrosecondType>(array)
        }
        (Type::Decimal { scale: held, .. }, Form::Typed(Type::Decimal { scale, .. })) if held <= scale => {
            let whole = |value: i128| (value / POWERS_OF_TEN[usize::from(held)]) as i64;
            array.as_primitive::<Decimal128Type>().iter().map(|value| value.map(whole)).collect()
        }
        (Type::Text, Form::Uuid) => texts(&|text| Some(of_bytes(&parse_uuid(text)?.to_be_bytes()))),
        // A column of a stated length may drop or ignore spaces at the end.
        (Type::Text, Form::Text { .. }) if mapping.target.deterministic => {
            texts(&|text| Some(of_bytes(text.trim_end_matches(' ').as_bytes())))
        }
        _ => return None,
    })
}

/// The first bytes, as a number that rises with them.
fn prefix(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))) ^ i64::MIN
}

pub fn span(mapping: &Mapping, cells: &Cells) -> Option<KeySpan> {
    let marks = marks(mapping, cells, prefix)?.into_iter().flatten();
    marks.map(|mark| (mark, mark)).reduce(|(least, most), (mark, _)| (least.min(mark), most.max(mark)))
}

impl Keys {
    pub fn of(table: &Table, plan: &Plan, cells: &[Cells], rows: &[u32]) -> Keys {
        let compares_plainly = plan.verb() == Some(Verb::Update)
            || !table.mending_trigger && plan.arbiters(table).all(|key| key.plain);
        let marks_at = |&at: &usize| marks(&plan.columns[at], &cells[at], |bytes| xxh3_64(bytes) as i64);
        let columns: Vec<_> = plan.matched.iter().filter(|_| compares_plainly).filter_map(marks_at).collect();
        let key = |row: &u32| {
            let row = *row as usize;
            columns.iter().map(move |marks| marks[row])
        };
        if rows.is_sorted_by(|one, other| key(one).lt(key(other))) {
            return Keys::Rising;
        }
        // Two keys with one digest cost only time.
        let digest = |row| {
            key(row).fold(0, |digest, mark| xxh3_64(&(digest as i64 ^ mark.unwrap_or(0)).to_le_bytes()))
        };
        let mut seen = HashSet::with_capacity(rows.len());
        if rows.iter().all(|row| seen.insert(digest(row))) { Keys::Distinct } else { Keys::MayRepeat }
    }
}
