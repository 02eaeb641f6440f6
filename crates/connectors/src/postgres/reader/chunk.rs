//! Makes a chunk of decoded rows, each with a place and an identity.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use arrow_array::{Array, StringArray};
use batchline_api::{BadRow, Column, Identity, Read, Result, Rows, Unreadable, Zone, convert::to_text};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    decode::{Decoded, decode, first_tuple},
    plan::{Plan, describe_key},
};

fn texts(column: &Column) -> StringArray {
    to_text(column, &Zone::default())
}

/// Names one row by the columns with these indexes.
fn describe_row(plan: &Plan, columns: &[Column], indexes: &[usize], row: usize) -> String {
    let one = |&at: &usize| texts(&Column { ty: columns[at].ty, array: columns[at].array.slice(row, 1) });
    let values: Vec<_> = indexes.iter().map(one).collect();
    let names = indexes.iter().map(|&at| plan.columns[at].name.as_str());
    describe_key(names.zip(values.iter().map(|value| value.iter().next().flatten())))
}

pub fn carried_place(plan: &Plan, tuples: &[u8], before: u64, rows: u64) -> Result<String> {
    if plan.key.is_empty() {
        return Ok(format!("{} rows {}-{}", plan.label, before + 1, before + rows));
    }
    let Decoded { columns, .. } = decode(&plan.columns, first_tuple(tuples, plan.columns.len())?)?;
    Ok(format!("{} from {}", plan.label, describe_row(plan, &columns, &plan.key, 0)))
}

/// `carried_after` counts the rows before a carried chunk.
pub fn assemble(plan: Plan, tuples: &[u8], carried_after: Option<u64>) -> Result<Read> {
    let Decoded { columns, rows, bad } = decode(&plan.columns, tuples)?;
    let wanted = (0..plan.wanted).zip(&columns).map(|(at, column)| {
        let field = plan.marked(at, Column::field(&plan.columns[at].name, column.ty));
        (Arc::new(field), column.array.clone())
    });
    let rows = Rows::from_columns((0..rows as u32).collect(), wanted)?.sift(bad)?;
    let all: Vec<_> = (0..columns.len()).collect();
    let unreadable =
        |row: BadRow| Unreadable { text: describe_row(&plan, &columns, &all, row.origin as usize), row };
    let unreadable = rows.bad.into_iter().map(unreadable).collect();
    let telling = if plan.unique.is_empty() { &all } else { &plan.unique };
    let identity =
        carried_after.is_none().then(|| identity(telling.iter().map(|&at| columns[at].clone()).collect()));
    let place = move |origin: u32| match [&plan.unique, &plan.key].into_iter().find(|it| !it.is_empty()) {
        Some(key) => format!("{} {}", plan.label, describe_row(&plan, &columns, key, origin as usize)),
        None => format!("{} row {}", plan.label, carried_after.unwrap_or(0) + u64::from(origin) + 1),
    };
    Ok(Read { unreadable, identity, ..Read::new(rows.rows, place) })
}

/// A hash of what a row holds in `columns`, and of how many rows before it hold the same.
fn identity(columns: Vec<Column>) -> Identity {
    let hashes = LazyLock::new(move || {
        let mut hashes = vec![0_u64; columns.first().map_or(0, |column| column.array.len())];
        for column in &columns {
            for (hash, text) in hashes.iter_mut().zip(&texts(column)) {
                // No text holds this byte.
                *hash = xxh3_64_with_seed(text.map_or(&[0xff], str::as_bytes), *hash);
            }
        }
        let mut seen = HashMap::<u64, u64>::with_capacity(hashes.len());
        for hash in &mut hashes {
            let occurrence = seen.entry(*hash).and_modify(|count| *count += 1).or_default();
            *hash = xxh3_64_with_seed(&occurrence.to_le_bytes(), *hash);
        }
        hashes
    });
    Arc::new(move |origin| hashes[origin as usize])
}
