//! The pages of one column: their headers, and the checks that keep a false size from being believed.

use std::{
    io::{self, Read},
    sync::Arc,
};

use batchline_api::Result;
use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding},
    column::page::Page,
    file::{metadata::ColumnChunkMetaData, serialized_reader::SerializedPageReader},
    schema::types::ColumnDescriptor,
};

use super::{damaged, thrift::Cursor, too_large};

const PAGE_BYTES_MAX: u64 = 256 << 20;
const PAGE_VALUES_MAX: u64 = 1 << 26;

#[derive(Clone, Copy, Default)]
pub struct Header {
    pub header_len: u64,
    /// With the header.
    pub len: u64,
    pub unpacked: u64,
    pub values: u64,
    pub is_dictionary: bool,
    crc: Option<u32>,
    /// Of the levels that come before what is compressed.
    levels_len: u64,
}

impl Header {
    /// Gives `None` if the bytes do not begin with a whole header.
    pub fn parse(bytes: &[u8]) -> Option<Header> {
        let (mut cursor, mut header) = (Cursor(bytes), Header::default());
        cursor.walk(&mut |path, value| match path {
            [1] => header.is_dictionary = value == 2,
            [2] => header.unpacked = value as u64,
            [3] => header.len = value as u64,
            [4] => header.crc = Some(value as u32),
            [5 | 7 | 8, 1] => header.values = header.values.max(value as u64),
            [8, 5 | 6] => header.levels_len = header.levels_len.saturating_add(value as u64),
            _ => {}
        })?;
        let header_len = (bytes.len() - cursor.0.len()) as u64;
        Some(Header { header_len, len: header.len.checked_add(header_len)?, ..header })
    }

    pub fn check_sizes(&self) -> Result<()> {
        match self.unpacked.max(self.len) {
            bytes if bytes > PAGE_BYTES_MAX => Err(too_large(format!("a page claims {bytes} bytes"))),
            _ if self.values > PAGE_VALUES_MAX => {
                Err(too_large(format!("a page claims {} values", self.values)))
            }
            _ if self.is_dictionary && self.values > self.unpacked + 1 => {
                Err(damaged("a dictionary claims more values than it has room for"))
            }
            _ => Ok(()),
        }
    }

    pub fn check_sum(&self, page: &[u8]) -> Result<()> {
        let Some(stated) = self.crc else { return Ok(()) };
        let mut crc = flate2::Crc::new();
        crc.update(&page[self.header_len as usize..]);
        if crc.sum() == stated { Ok(()) } else { Err(damaged("a page does not match its checksum")) }
    }
}

/// The `parquet` crate lets these codecs give any number of bytes, so a page that could give too many is tried first.
fn outgrows_its_claim(page: &[u8], codec: Compression) -> Option<bool> {
    const DEFLATE_RATIO_MAX: u64 = 1032;
    let (header, mut body) = (Header::parse(page)?, Cursor(page));
    body.take(header.header_len.saturating_add(header.levels_len))?;
    let unpacked: Box<dyn Read> = match codec {
        Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(body.0, 4096)),
        _ if header.len < PAGE_BYTES_MAX / DEFLATE_RATIO_MAX => return Some(false),
        Compression::GZIP(_) => Box::new(flate2::read::MultiGzDecoder::new(body.0)),
        Compression::LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body.0)),
        _ => return Some(false),
    };
    Some(io::copy(&mut unpacked.take(header.unpacked + 1), &mut io::sink()).ok()? > header.unpacked)
}

/// The `parquet` crate would take a value from an empty run of deltas, as it does not from an empty plain page.
fn without_values(mut page: Page, values_len: usize) -> Page {
    if let Page::DataPage { buf, encoding, .. } | Page::DataPageV2 { buf, encoding, .. } = &mut page {
        buf.truncate(buf.len() - values_len);
        *encoding = Encoding::PLAIN;
    }
    page
}

/// Decompresses one page, given with its header.
pub fn unpack(page: Bytes, column: &ColumnChunkMetaData) -> Result<Page> {
    if outgrows_its_claim(&page, column.compression()) == Some(true) {
        return Err(damaged("a page holds more than it claims"));
    }
    let alone = ColumnChunkMetaData::builder(column.column_descr_ptr())
        .set_compression(column.compression())
        .set_total_compressed_size(page.len() as i64)
        .build();
    let pages = alone.and_then(|alone| SerializedPageReader::new(Arc::new(page), &alone, 0, None));
    let page = pages.map_err(damaged)?.next().ok_or_else(|| damaged("a page is of no known kind"))?;
    let page = page.map_err(damaged)?;
    let runs = match page.encoding() {
        Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Ok(page),
    };
    let untrue = || damaged("a page claims values that it does not hold");
    let (_, mut values) = sections(&page, column.column_descr()).ok_or_else(untrue)?;
    let (values_len, mut count) = (values.0.len(), 0);
    for _ in (0..runs).filter(|_| values_len > 0) {
        count = pass_deltas(&mut values, page.num_values().into()).ok_or_else(untrue)?;
    }
    Ok(if count == 0 { without_values(page, values_len) } else { page })
}

/// A data page's repetition levels, and its values.
fn sections<'a>(page: &'a Page, column: &ColumnDescriptor) -> Option<(Cursor<'a>, Cursor<'a>)> {
    let mut rest = Cursor(page.buffer());
    let repetition = match *page {
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            (rest.take(rep_levels_byte_len.into())?, rest.take(def_levels_byte_len.into())?).0
        }
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
            let mut levels = |max, encoding| match max {
                0 => Some(&[][..]),
                _ => rest.prefixed().filter(|_| encoding == Encoding::RLE),
            };
            let repetition = levels(column.max_rep_level(), rep_level_encoding)?;
            levels(column.max_def_level(), def_level_encoding).map(|_| repetition)?
        }
        Page::DictionaryPage { .. } => return None,
    };
    Some((Cursor(repetition), rest))
}

/// Goes past a run of delta-encoded integers, and says how many it holds if that is at most `most`.
fn pass_deltas(bytes: &mut Cursor<'_>, most: u64) -> Option<u64> {
    let (block, parts) = (bytes.varint()?, bytes.varint()?);
    let part = block.checked_div(parts).filter(|&part| part > 0 && block <= PAGE_VALUES_MAX)?;
    let count = bytes.varint().filter(|&count| count <= most)?;
    let mut left = count.saturating_sub(1);
    bytes.varint()?;
    while left > 0 {
        bytes.varint()?;
        for &width in bytes.take(parts)? {
            if left > 0 {
                // Some writers leave out the padding at the very end.
                bytes.take((part * u64::from(width) / 8).min(bytes.0.len() as u64))?;
                left = left.saturating_sub(part);
            }
        }
    }
    Some(count)
}

/// For a page of a column with lists: how many rows begin in it, and whether one begins at its start.
pub fn count_rows(page: &Page, column: &ColumnDescriptor) -> Option<(u64, bool)> {
    let (mut levels, _) = sections(page, column)?;
    let width = u64::from(i16::BITS - column.max_rep_level().leading_zeros());
    let (mut left, mut rows, mut first) = (u64::from(page.num_values()), 0, None);
    let mut see = |is_zero: bool, times: u64| {
        first.get_or_insert(is_zero);
        rows += if is_zero { times } else { 0 };
    };
    while left > 0 {
        let head = levels.varint()?;
        let count = if head & 1 == 0 { head >> 1 } else { (head >> 1).checked_mul(8)? }.min(left);
        if head & 1 == 0 {
            see(levels.take(width.div_ceil(8))?.iter().all(|&byte| byte == 0), count);
        } else {
            let bits = levels.take((count * width).div_ceil(8))?;
            let is_clear = |bit: u64| bits[(bit / 8) as usize] >> (bit % 8) & 1 == 0;
            (0..count).for_each(|index| see((index * width..(index + 1) * width).all(is_clear), 1));
        }
        left -= count;
    }
    Some((rows, first.unwrap_or(true)))
}

/// The most bytes of one value, where a page can give that value any number of times.
pub fn longest_repeatable(page: &Page) -> usize {
    let mut entries = Cursor(page.buffer());
    match page.encoding() {
        _ if page.is_dictionary_page() => {
            std::iter::from_fn(|| entries.prefixed()).map(<[u8]>::len).max().unwrap_or(0)
        }
        Encoding::DELTA_BYTE_ARRAY => page.buffer().len(),
        _ => 0,
    }
}
