//! Bad rows as the repository keeps them, and back again for a replay.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch, StringArray};
use batchline_api::{
    BadRow, Column, Cx, Read, Result, Rows, Unreadable, Value, Zone, convert, spelling_of, type_of,
    values::spelling::Spelling, with_spelling,
};
use batchline_model::{Record, Replayed};
use batchline_proto::{reserve_skips_request::Row, to_document};

/// `bad` is in order of origin.
pub fn keep(read: &Read, bad: Vec<BadRow>) -> Result<Vec<Row>> {
    let is_bad = |origin: &u32| bad.binary_search_by_key(origin, |row| row.origin).is_ok();
    let rows = read.rows.filter(&read.rows.origin.values().iter().map(is_bad).collect::<Vec<_>>().into())?;
    let mut columns = Vec::new();
    for (field, array) in rows.columns() {
        let ty = type_of(&field)?;
        columns.push((
            field.name().clone(),
            ty,
            convert::to_text(&Column { ty, array }, &Zone::default()).array,
        ));
    }
    let spellings = spellings(&rows.batch);
    let kept = bad.into_iter().map(|BadRow { origin, reason }| {
        let index = rows.index_of(origin);
        let text =
            |texts: &StringArray| index.filter(|at| texts.is_valid(*at)).map(|at| texts.value(at).to_owned());
        let unreadable = read.unreadable.binary_search_by_key(&origin, |record| record.row.origin).ok();
        let record = Record {
            fields: columns
                .iter()
                .map(|(name, ty, texts)| (name.clone(), Value { ty: *ty, text: text(texts) }))
                .collect(),
            unreadable: unreadable.map(|at| read.unreadable[at].text.clone()),
            spellings: spellings.iter().cloned().collect(),
        };
        Row { origin, place: (read.place)(origin), reason, record_json: to_document(&record) }
    });
    Ok(kept.collect())
}

fn spellings(batch: &RecordBatch) -> Vec<(String, Spelling)> {
    let all = batch.schema_ref().fields().iter().map(|field| (field.name().clone(), spelling_of(field)));
    all.filter(|(_, spelling)| *spelling != Spelling::default()).collect()
}

/// The rows as their reader first gave them, with any corrections. All have the same columns.
pub fn restore(cx: &Cx, replayed: Vec<Replayed>) -> Result<Read> {
    let still_unreadable = |row: &Replayed| {
        format!("{}; to replay it, fill in its columns, since its text is not read again", row.reason)
    };
    let mut reasons: Vec<_> =
        replayed.iter().map(|row| row.record.unreadable.as_ref().map(|_| still_unreadable(row))).collect();
    let mut columns = Vec::new();
    if let Some(Replayed { record: first, .. }) = replayed.first() {
        for (name, Value { ty, .. }) in &first.fields {
            let texts = replayed
                .iter()
                .map(|row| row.record.fields.get(name).and_then(|value| value.text.as_deref()));
            let converted = convert::from_text(&texts.collect(), *ty, &cx.scope.zone, None);
            for (index, reason) in converted.misfits {
                reasons[index].get_or_insert(format!("column {name}: {reason}"));
            }
            let spelling = first.spellings.get(name).cloned().unwrap_or_default();
            columns.push((Arc::new(with_spelling(Column::field(name, *ty), &spelling)), converted.array));
        }
    }
    let unreadable: Vec<_> = ((0..).zip(reasons).zip(&replayed))
        .filter_map(|((origin, reason), row)| {
            Some(Unreadable {
                row: BadRow { origin, reason: reason? },
                text: row.record.unreadable.clone().unwrap_or_default(),
            })
        })
        .collect();
    let rows = Rows::from_columns((0..replayed.len() as u32).collect(), columns)?;
    let rows = rows.without(&unreadable.iter().map(|record| record.row.clone()).collect::<Vec<_>>())?;
    let place =
        move |origin: u32| replayed.get(origin as usize).map(|row| row.place.clone()).unwrap_or_default();
    Ok(Read { unreadable, ..Read::new(rows, place) })
}
