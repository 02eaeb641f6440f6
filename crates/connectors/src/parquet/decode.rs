//! From a window's pages to typed columns.

use std::{collections::VecDeque, iter, sync::Mutex};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_select::concat::concat_batches;
use batchline_api::{BadRow, Failure, Result, Rows, convert::Converted};
use parquet::{
    arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelector},
    basic::Type as Physical,
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result as ParquetResult},
    file::metadata::{ParquetMetaData, RowGroupMetaData},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    damaged,
    footer::Footer,
    nested, pages,
    window::{Fetcher, Span, WINDOW_BYTES, WINDOW_BYTES_MAX, Window, chain},
};
use crate::files::{Stored, changed_in_mid_run};

/// All the rows of a window. A value that is at fault is null, and `bad` has its row, in order.
pub struct Decoded {
    pub rows: Rows,
    pub bad: Vec<BadRow>,
}

pub fn decode(file: &Stored, footer: &Footer, window: &Window) -> Result<Decoded> {
    let stored = stored_values(file, footer, window)?;
    let (mut columns, mut bad) = (Vec::new(), Vec::new());
    for picked in &footer.picked {
        let name = picked.field.name();
        let array =
            stored.column_by_name(name).ok_or_else(|| damaged(format!("column {name} is missing")))?;
        let Converted { array, misfits } = match picked.is_nested {
            true => nested::to_json(array, &picked.leaves)?,
            false => picked.leaves[0].convert(array),
        };
        let bad_row = |(index, why)| BadRow { origin: index as u32, reason: format!("column {name}: {why}") };
        bad.extend(misfits.into_iter().map(bad_row));
        columns.push((picked.field.clone(), array));
    }
    bad.sort_by_key(|row| row.origin);
    bad.dedup_by_key(|row| row.origin);
    Ok(Decoded { rows: Rows::from_columns((0..stored.num_rows() as u32).collect(), columns)?, bad })
}

fn stored_values(file: &Stored, footer: &Footer, window: &Window) -> Result<RecordBatch> {
    let (group, group_rows) =
        footer.group_of(window.rows.start).ok_or_else(|| changed_in_mid_run(file.path()))?;
    let columns = fetch(file, footer, group, window)?;
    let rows = (window.rows.end - window.rows.start) as usize;
    // A short page can repeat a long value, so the size is watched as it grows.
    let widest: usize = columns.iter().map(|column| column.longest).sum();
    let batch_rows = (WINDOW_BYTES as usize / widest.max(1)).clamp(1, rows);
    let columns = Mutex::new(columns.into_iter().map(Some).collect());
    let selection =
        [RowSelector::skip((window.rows.start - group_rows.start) as usize), RowSelector::select(rows)];
    let reader = ParquetRecordBatchReader::try_new_with_row_groups(
        &footer.levels,
        &OneGroup { footer, group, columns },
        batch_rows,
        Some(selection.into_iter().collect()),
    );
    let reader = reader.map_err(damaged)?;
    let (schema, mut batches, mut bytes) = (reader.schema(), Vec::new(), 0);
    for batch in reader {
        let batch = batch.map_err(damaged)?;
        bytes += batch.get_array_memory_size() as u64;
        if bytes > WINDOW_BYTES_MAX / 2 {
            return Err(too_wide());
        }
        batches.push(batch);
    }
    let batch = concat_batches(&schema, &batches).map_err(damaged)?;
    if batch.num_rows() == rows { Ok(batch) } else { Err(damaged("its pages hold too few rows")) }
}

pub fn too_wide() -> Failure {
    Failure::fatal("these rows come to more than 512 MiB")
        .advise("give the step a smaller `chunk`, or leave the widest column out of `columns`")
}

/// Nothing is decompressed until it is known to be what the splitter saw.
fn fetch(file: &Stored, footer: &Footer, group: usize, window: &Window) -> Result<Vec<Pages>> {
    let ranges = |span: &Span| [span.0, span.1].map(|[start, end]| start..end);
    let mut bytes = Fetcher::new(file, window.spans.iter().flat_map(ranges).collect());
    let (mut packed, mut digest) = (Vec::new(), 0);
    for span in &window.spans {
        digest = chain(digest, span.2);
        let mut pages = Vec::new();
        for mut range in ranges(span) {
            while !range.is_empty() {
                let end = range.start + bytes.header(range.clone())?.len;
                let page = bytes.get(range.start..end)?;
                (digest, range.start) = (chain(digest, xxh3_64(&page)), end);
                pages.push(page);
            }
        }
        packed.push((pages, span.2 as usize));
    }
    if digest != window.digest || packed.len() != footer.leaves.len() {
        return Err(changed_in_mid_run(file.path()));
    }
    let columns = packed.into_iter().zip(&footer.leaves).map(|((packed, rows_before), &leaf)| {
        let chunk = footer.metadata.row_group(group).column(leaf);
        let pages = packed.into_iter().map(|page| pages::unpack(page, chunk));
        let pages = pages.collect::<Result<VecDeque<_>>>()?;
        let varies = chunk.column_type() == Physical::BYTE_ARRAY;
        let longest = pages.iter().filter(|_| varies).map(pages::longest_repeatable).max().unwrap_or(0);
        Ok(Pages { pages, rows_before, longest })
    });
    columns.collect()
}

/// A column's pages, with those before the window standing as one page that can only be skipped.
struct Pages {
    pages: VecDeque<Page>,
    rows_before: usize,
    longest: usize,
}

impl Pages {
    fn is_at_gap(&self) -> bool {
        self.rows_before > 0 && !self.pages.front().is_some_and(Page::is_dictionary_page)
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        if self.is_at_gap() {
            return Err(ParquetError::General("a page before the rows was asked for".into()));
        }
        Ok(self.pages.pop_front())
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        if self.is_at_gap() {
            return Ok(Some(PageMetadata {
                num_rows: Some(self.rows_before),
                num_levels: None,
                is_dict: false,
            }));
        }
        Ok(self.pages.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        if self.is_at_gap() {
            self.rows_before = 0;
        } else {
            self.pages.pop_front();
        }
        Ok(())
    }
}

struct OneChunk(Option<Pages>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

struct OneGroup<'a> {
    footer: &'a Footer,
    group: usize,
    columns: Mutex<Vec<Option<Pages>>>,
}

impl RowGroups for OneGroup<'_> {
    fn num_rows(&self) -> usize {
        self.footer.metadata.row_group(self.group).num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let at = self.footer.leaves.binary_search(&leaf).ok();
        Ok(Box::new(OneChunk(at.and_then(|at| self.columns.lock().ok()?[at].take()))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(iter::once(self.footer.metadata.row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer.metadata
    }
}
