//! Finds the pages that hold a range of rows, so that a chunk reads those and no others.

use std::ops::Range;

use batchline_api::Result;
use bytes::Bytes;
use parquet::file::metadata::ColumnChunkMetaData;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    damaged,
    footer::Footer,
    pages::{self, Header},
    too_large,
};
use crate::files::Stored;

const READ_BYTES: u64 = 8 << 20;
/// Bytes that are not wanted are read all the same, if so few lie between two ranges that are.
const GAP_BYTES: u64 = 256 << 10;
const HEADER_BYTES_MAX: u64 = 16 << 20;
/// About the most that a window's values should come to.
pub const WINDOW_BYTES: u64 = 64 << 20;
pub const WINDOW_BYTES_MAX: u64 = 1 << 30;

/// Rows of one row group that are decoded together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Counted from the start of the file.
    pub rows: Range<u64>,
    /// One for each leaf that is read.
    pub spans: Vec<Span>,
    pub digest: u64,
}

/// The first and last byte of the dictionary, the same of the data pages, and the group's rows before those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span(pub [u64; 2], pub [u64; 2], pub u64);

pub fn chain(digest: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), digest)
}

/// A dictionary, or a page together with any that go on with its last row.
#[derive(Default)]
struct Run {
    bytes: Range<u64>,
    rows: Range<u64>,
    unpacked: u64,
    /// About how many bytes its values come to.
    weight: u64,
    digests: Vec<u64>,
}

struct Indexed {
    dictionary: Run,
    runs: Vec<Run>,
}

impl Indexed {
    fn holding(&self, rows: &Range<u64>) -> &[Run] {
        let first = self.runs.partition_point(|run| run.rows.end <= rows.start);
        &self.runs[first..self.runs.partition_point(|run| run.rows.start < rows.end)]
    }
}

/// Where the pages of a row group are.
pub struct Group {
    pub rows: Range<u64>,
    columns: Vec<Indexed>,
}

impl Group {
    /// Reads the row group that holds `row`, if there is one, in a single pass.
    pub fn index(file: &Stored, footer: &Footer, row: u64) -> Result<Option<Group>> {
        let Some((group, rows)) = footer.group_of(row) else { return Ok(None) };
        let chunks = footer.leaves.iter().map(|&leaf| footer.metadata.row_group(group).column(leaf));
        let ranges = chunks.clone().map(|chunk| bytes_of(chunk, file.len())).collect::<Result<Vec<_>>>()?;
        let mut bytes = Fetcher::new(file, ranges.clone());
        let columns = chunks.zip(ranges).map(|(chunk, range)| {
            index_column(&mut bytes, chunk, range, &rows).map_err(|mut failure| {
                failure.message = format!("column {}: {}", chunk.column_path().string(), failure.message);
                failure
            })
        });
        Ok(Some(Group { columns: columns.collect::<Result<_>>()?, rows }))
    }

    /// The rows from `start`: `most` of them, or fewer if they are wide or the group ends.
    pub fn cut(&self, start: u64, most: u64) -> Result<Window> {
        let mut rows = start..self.rows.end.min(start.saturating_add(most));
        while rows.end - start > 1 && self.weight(&rows) > WINDOW_BYTES {
            rows.end = start + (rows.end - start) / 2;
        }
        self.window(rows)
    }

    fn weight(&self, rows: &Range<u64>) -> u64 {
        let shares = self.columns.iter().flat_map(|column| column.holding(rows)).map(|run| {
            let taken = run.rows.end.min(rows.end) - run.rows.start.max(rows.start);
            (run.weight / (run.rows.end - run.rows.start)).saturating_mul(taken)
        });
        shares.fold(0, u64::saturating_add)
    }

    /// The rows are at least one, and all within the group.
    pub fn window(&self, rows: Range<u64>) -> Result<Window> {
        let (mut spans, mut digest, mut unpacked) = (Vec::new(), 0, 0);
        for column in &self.columns {
            let (dictionary, runs) = (&column.dictionary, column.holding(&rows));
            let (first, last) = (&runs[0], &runs[runs.len() - 1]);
            digest = chain(digest, first.rows.start - self.rows.start);
            for run in [dictionary].into_iter().chain(runs) {
                digest = run.digests.iter().copied().fold(digest, chain);
                unpacked += run.unpacked;
            }
            spans.push(Span(
                [dictionary.bytes.start, dictionary.bytes.end],
                [first.bytes.start, last.bytes.end],
                first.rows.start - self.rows.start,
            ));
        }
        match unpacked.max(self.weight(&rows)) {
            ..=WINDOW_BYTES_MAX => Ok(Window { rows, spans, digest }),
            bytes => Err(too_large(format!("the pages that hold these rows come to {bytes} bytes"))),
        }
    }
}

fn bytes_of(chunk: &ColumnChunkMetaData, file_len: u64) -> Result<Range<u64>> {
    // Some writers put 0 for a dictionary that is not there.
    let start =
        chunk.dictionary_page_offset().filter(|&at| at > 0).unwrap_or(chunk.data_page_offset()) as u64;
    let end = start.checked_add(chunk.compressed_size() as u64);
    let end = end.filter(|&end| end <= file_len && chunk.file_path().is_none_or(str::is_empty));
    let outside = || damaged(format!("column {} lies outside it", chunk.column_path().string()));
    Ok(start..end.ok_or_else(outside)?)
}

fn index_column(
    bytes: &mut Fetcher<'_>,
    chunk: &ColumnChunkMetaData,
    range: Range<u64>,
    rows: &Range<u64>,
) -> Result<Indexed> {
    let mut column = Indexed { dictionary: Run::default(), runs: Vec::new() };
    let (mut at, mut row) = (range.start, rows.start);
    let mut width = chunk.column_descr().type_length().max(8) as u64;
    while at < range.end {
        let header = bytes.header(at..range.end)?;
        let page = bytes.get(at..at + header.len)?;
        header.check_sum(&page)?;
        let mut run = Run {
            bytes: at..at + header.len,
            rows: row..row,
            unpacked: header.unpacked.max(header.len),
            weight: header.unpacked + header.values * width,
            digests: vec![xxh3_64(&page)],
        };
        at = run.bytes.end;
        if header.is_dictionary {
            if run.bytes.start != range.start {
                return Err(damaged("a dictionary is out of its place"));
            }
            width = width.max(header.unpacked / header.values.max(1));
            column.dictionary = run;
            continue;
        }
        let (count, begins_row) = match chunk.column_descr().max_rep_level() {
            0 => (header.values, true),
            _ => pages::count_rows(&pages::unpack(page, chunk)?, chunk.column_descr())
                .ok_or_else(|| damaged("the levels of a page cannot be read"))?,
        };
        row += count;
        run.rows.end = row;
        match column.runs.last_mut() {
            Some(last) if !begins_row || count == 0 => {
                (last.bytes.end, last.rows.end) = (at, row);
                last.unpacked += run.unpacked;
                last.weight = last.weight.saturating_add(run.weight);
                last.digests.extend(run.digests);
            }
            None if !begins_row => return Err(damaged("its first page begins in the middle of a row")),
            None if count == 0 => {}
            _ => column.runs.push(run),
        }
    }
    if row != rows.end {
        let (held, claimed) = (row - rows.start, rows.end - rows.start);
        return Err(damaged(format!("its pages hold {held} rows where the footer claims {claimed}")));
    }
    Ok(column)
}

/// Gives parts of some ranges of a file, from few large reads.
pub struct Fetcher<'a> {
    file: &'a Stored,
    /// In order, with close neighbours made one.
    wanted: Vec<Range<u64>>,
    start: u64,
    held: Bytes,
}

impl Fetcher<'_> {
    pub fn new(file: &Stored, mut wanted: Vec<Range<u64>>) -> Fetcher<'_> {
        wanted.retain(|range| !range.is_empty());
        wanted.sort_by_key(|range| range.start);
        wanted.dedup_by(|next, kept| {
            let is_close = next.start <= kept.end + GAP_BYTES;
            kept.end = if is_close { kept.end.max(next.end) } else { kept.end };
            is_close
        });
        Fetcher { file, wanted, start: 0, held: Bytes::new() }
    }

    pub fn get(&mut self, range: Range<u64>) -> Result<Bytes> {
        if range.start < self.start || range.end > self.start + self.held.len() as u64 {
            let around = self.wanted.get(self.wanted.partition_point(|it| it.end < range.end));
            let end = around.map_or(0, |it| it.end).min(range.start + READ_BYTES).max(range.end);
            let mut bytes = vec![0; (end - range.start) as usize];
            self.file.read_at(&mut bytes, range.start)?;
            (self.start, self.held) = (range.start, bytes.into());
        }
        Ok(self.held.slice((range.start - self.start) as usize..(range.end - self.start) as usize))
    }

    /// The header of a page that begins the range, and ends within it.
    pub fn header(&mut self, range: Range<u64>) -> Result<Header> {
        for len in [256, 64 << 10, HEADER_BYTES_MAX] {
            if let Some(header) = Header::parse(&self.get(range.start..range.end.min(range.start + len))?) {
                header.check_sizes()?;
                if header.len <= range.end - range.start {
                    return Ok(header);
                }
            }
        }
        Err(damaged(format!("the page at byte {} cannot be read", range.start)))
    }
}
