//! Bad rows as the repository keeps them, and back again for a replay.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use batchline_api::{
    BadRow, Column, Cx, Read, Result, Rows, Survey, Unreadable, Value, Zone, convert, spelling_of, type_of,
    values::spelling::Spelling, with_spelling,
};
use batchline_model::{Record, Replayed};
use batchline_proto::{RejectPage, pages};

/// `bad` is in order of origin.
pub fn keep(read: &Read, bad: &[BadRow]) -> Result<Vec<RejectPage>> {
    let mut ahead = bad.iter().peekable();
    let is_bad = |origin: &u32| {
        while ahead.next_if(|row| row.origin < *origin).is_some() {}
        ahead.peek().is_some_and(|row| row.origin == *origin)
    };
    let rows = read.rows.filter(&read.rows.origin.values().iter().map(is_bad).collect::<Vec<_>>().into())?;
    let spellings = spellings(&rows.batch).into_iter().collect();
    let (mut record, mut columns) =
        (Record { fields: Default::default(), unreadable: None, spellings }, Vec::new());
    for (field, array) in rows.columns() {
        let ty = type_of(&field)?;
        let texts = convert::to_text(&Column { ty, array }, &Zone::default());
        if record.fields.insert(field.name().clone(), Value::null(ty)).is_none() {
            columns.push(texts);
        }
    }
    let (mut writer, mut texts) = (pages::Writer::new(&record)?, Vec::new());
    let mut readable = rows.origin.values().iter().enumerate().peekable();
    for BadRow { origin, reason } in bad {
        let index = readable.next_if(|(_, it)| *it == origin).map(|(index, _)| index);
        texts.clear();
        texts.extend(columns.iter().map(|it| index.filter(|at| it.is_valid(*at)).map(|at| it.value(at))));
        let unreadable = read.unreadable.binary_search_by_key(origin, |record| record.row.origin).ok();
        let unreadable = unreadable.map(|at| read.unreadable[at].text.as_str());
        writer.add(&(read.place)(*origin), reason, &texts, unreadable)?;
    }
    Ok(writer.finish())
}

fn spellings(batch: &RecordBatch) -> Vec<(String, Spelling)> {
    let all = batch.schema_ref().fields().iter().map(|field| (field.name().clone(), spelling_of(field)));
    all.filter(|(_, spelling)| *spelling != Spelling::default()).collect()
}

/// What a replay has in place of its reader's survey.
pub fn survey(cx: &Cx, blanks: Vec<Record>) -> Result<Survey> {
    let schema = |record| {
        let row = Replayed { place: String::new(), reason: String::new(), record };
        Ok(restore(cx, vec![row])?.rows.batch.schema())
    };
    Ok(Survey { schemas: blanks.into_iter().map(schema).collect::<Result<_>>()?, ..Survey::default() })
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
