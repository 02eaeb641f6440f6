//! Bad rows travel and are stored in pages, since a row of the repository for each costs more than the load itself.
//!
//! Each half of a page is a run of JSON values, compressed. `faults` has `[place, reason]` for each row. `records`
//! has a record that gives the columns, and then `[texts, unreadable]` for each row.

use batchline_model::{Failure, Record, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::RejectPage;

const ROWS_MAX: u32 = 1000;
/// Only a page of one row is larger.
const BYTES_MAX: usize = 256 << 10;

pub struct Writer {
    columns: Vec<u8>,
    full: Vec<RejectPage>,
    open: RejectPage,
}

impl Writer {
    /// Only the names, types and spellings of `columns` count.
    pub fn new(columns: &Record) -> Result<Writer> {
        let mut writer = Writer { columns: Vec::new(), full: Vec::new(), open: RejectPage::default() };
        append(&mut writer.columns, columns).map(|()| writer)
    }

    pub fn add(
        &mut self,
        place: &str,
        reason: &str,
        texts: &[Option<&str>],
        unreadable: Option<&str>,
    ) -> Result<()> {
        let all = texts.iter().copied().chain([Some(place), Some(reason), unreadable]);
        let bytes: usize = all.flatten().map(str::len).sum();
        if self.open.rows == ROWS_MAX || self.open.faults.len() + self.open.records.len() + bytes > BYTES_MAX
        {
            self.close();
        }
        if self.open.rows == 0 {
            self.open.records.extend(&self.columns);
        }
        self.open.rows += 1;
        append(&mut self.open.faults, &(place, reason))?;
        append(&mut self.open.records, &(texts, unreadable))
    }

    pub fn finish(mut self) -> Vec<RejectPage> {
        self.close();
        self.full
    }

    fn close(&mut self) {
        let RejectPage { rows, faults, records } = &mut self.open;
        let take = |half: &mut Vec<u8>| {
            let mut packed = lz4_flex::block::compress_prepend_size(half);
            packed.shrink_to_fit();
            half.clear();
            packed
        };
        if *rows > 0 {
            self.full.push(RejectPage {
                rows: std::mem::take(rows),
                faults: take(faults),
                records: take(records),
            });
        }
    }
}

fn append(half: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(half, value)
        .map_err(|error| Failure::fatal(format!("cannot keep a bad row: {error}")))
}

/// The place and the reason of the first `limit` rows.
pub fn faults(packed: &[u8], limit: usize) -> Result<Vec<(String, String)>> {
    values(&unpack(packed)?).take(limit).collect()
}

pub fn records(packed: &[u8]) -> Result<Vec<Record>> {
    let bytes = unpack(packed)?;
    let mut head = serde_json::Deserializer::from_slice(&bytes).into_iter::<Record>();
    let columns = head.next().ok_or_else(|| damaged("it is empty"))?.map_err(damaged)?;
    let record = |(texts, unreadable): (Vec<Option<String>>, _)| {
        let mut record = Record { unreadable, ..columns.clone() };
        record.fields.values_mut().zip(texts).for_each(|(value, text)| value.text = text);
        record
    };
    values(&bytes[head.byte_offset()..]).map(|row| row.map(record)).collect()
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    lz4_flex::block::decompress_size_prepended(packed).map_err(damaged)
}

fn values<T: DeserializeOwned>(bytes: &[u8]) -> impl Iterator<Item = Result<T>> {
    serde_json::Deserializer::from_slice(bytes).into_iter().map(|value| value.map_err(damaged))
}

fn damaged(why: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!("a page of rejects is damaged: {why}"))
}

#[cfg(test)]
mod tests {
    use batchline_model::Value;

    use super::*;

    #[test]
    fn pages_are_bounded_and_hold_every_row_in_order() {
        let record = |text: Option<String>| Record {
            unreadable: text.is_none().then(|| "\0,\"".to_owned()),
            fields: [("a".to_owned(), Value { text, ..Value::text("") })].into(),
            spellings: Default::default(),
        };
        let length = |row: usize| if row == 1500 { BYTES_MAX } else { row % 5 };
        let given: Vec<_> =
            (0..2600).map(|row| record((row % 7 > 0).then(|| "é".repeat(length(row))))).collect();
        let fault = |row| (format!("line {row}"), format!("no\n{row}"));
        let mut writer = Writer::new(&record(None)).unwrap();
        for (row, it) in given.iter().enumerate() {
            let (place, reason) = fault(row);
            writer.add(&place, &reason, &[it.fields["a"].text.as_deref()], it.unreadable.as_deref()).unwrap();
        }
        let pages = writer.finish();
        assert_eq!(pages.iter().map(|page| page.rows).collect::<Vec<_>>(), [1000, 500, 1, 1000, 99]);
        assert!(pages.iter().flat_map(|page| records(&page.records).unwrap()).eq(given));
        assert!(
            pages.iter().flat_map(|page| faults(&page.faults, usize::MAX).unwrap()).eq((0..2600).map(fault))
        );
        assert!(records(&pages[0].records[..100]).is_err());
    }
}
