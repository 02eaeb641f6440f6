//! How a file's bytes become its text, and the stream that does it where they cannot be read by position.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use batchline_api::{Failure, Result};
use encoding_rs::DecoderResult;
use serde::{Deserialize, Serialize};

use super::{Charset, Encoding};
use crate::files::Stored;

/// Reads grow, so that a look at the start is cheap and a bucket is asked seldom.
const FETCH_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=4 << 20;
const TRANSCODE_BYTES: usize = 64 << 10;
const TAR_MAGIC_AT: usize = 257;
const FIRST_BYTES: u64 = 512;
/// Stands for what cannot be decoded. No UTF-8 holds it, so its record becomes a bad row.
const UNDECODABLE: u8 = 0xff;

pub type Stream = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packing {
    pub compression: Option<Compression>,
    pub charset: Charset,
    /// The length of the byte order mark.
    pub mark: u64,
}

impl Packing {
    pub fn of(file: &Stored, declared: Encoding) -> Result<Packing> {
        let mut first = vec![0; file.len().min(FIRST_BYTES) as usize];
        file.read_at(&mut first, 0)?;
        let compression = match first[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            // A frame, or one that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            _ => None,
        };
        if compression.is_some() {
            first.clear();
            let unpacked =
                unpack(file, compression).and_then(|it| it.take(FIRST_BYTES).read_to_end(&mut first));
            unpacked.map_err(|error| failure_of(error, file))?;
        }
        check_is_text(&first)?;
        let (charset, mark) = Charset::of(&first, declared)?;
        Ok(Packing { compression, charset, mark: mark as u64 })
    }

    pub fn is_stream(self) -> bool {
        self.compression.is_some() || self.charset.is_transcoded()
    }
}

fn check_is_text(first: &[u8]) -> Result<()> {
    let repack = "unpack it, or compress it with gzip or zstd alone";
    let (what, advice) = match first {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed twice", repack),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", repack),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("compressed with bzip2", repack),
        [b'P', b'K', 3, 4, ..] => ("a zip archive or an Excel workbook", "unpack it, or save it as CSV"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an Excel workbook", "save it as CSV"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("in Parquet", "use the `parquet` reader"),
        _ if first.get(TAR_MAGIC_AT..).is_some_and(|it| it.starts_with(b"ustar")) && first.contains(&0) => {
            ("a tar archive", repack)
        }
        _ => return Ok(()),
    };
    Err(Failure::fatal(format!("the file is {what}, which cannot be read as text")).advise(advice))
}

/// An open file, and how to get its text.
#[derive(Clone)]
pub struct Text {
    pub file: Stored,
    pub packing: Packing,
}

impl Text {
    /// Known only where the text can be read by position.
    pub fn len(&self) -> Option<u64> {
        (!self.packing.is_stream()).then(|| self.file.len().saturating_sub(self.packing.mark))
    }

    pub fn stream(&self) -> io::Result<Stream> {
        let Packing { compression, charset, mark } = self.packing;
        let mut bytes = unpack(&self.file, compression)?;
        io::copy(&mut bytes.by_ref().take(mark), &mut io::sink())?;
        if !charset.is_transcoded() {
            return Ok(bytes);
        }
        Ok(Box::new(Transcoder {
            bytes: BufReader::with_capacity(TRANSCODE_BYTES, bytes),
            decoder: Some(charset.0.new_decoder_without_bom_handling()),
            text: Cursor::default(),
        }))
    }
}

fn unpack(file: &Stored, compression: Option<Compression>) -> io::Result<Stream> {
    let bytes = Fetcher { file: file.clone(), offset: 0, held: Cursor::default() };
    Ok(match compression {
        None => Box::new(bytes),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(bytes)?),
    })
}

/// For an error of a [`Stream`].
pub fn failure_of(error: io::Error, file: &Stored) -> Failure {
    let damaged = |error: io::Error| {
        let message = match error.kind() {
            io::ErrorKind::UnexpectedEof => "the compressed file is cut short".to_owned(),
            _ => format!("the compressed file is damaged ({error}), here or in the rows before"),
        };
        Failure::fatal(message).advise("put a whole copy in its place and restart")
    };
    error.downcast().unwrap_or_else(|error| file.check_unchanged().err().unwrap_or_else(|| damaged(error)))
}

/// A file's own bytes, in order.
struct Fetcher {
    file: Stored,
    offset: u64,
    held: Cursor<Vec<u8>>,
}

impl BufRead for Fetcher {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.held.fill_buf()?.is_empty() {
            let mut bytes = std::mem::take(&mut self.held).into_inner();
            let wanted = (2 * bytes.len()).clamp(*FETCH_BYTES.start(), *FETCH_BYTES.end());
            bytes.resize((self.file.len() - self.offset).min(wanted as u64) as usize, 0);
            if !bytes.is_empty() {
                self.file.read_at(&mut bytes, self.offset).map_err(io::Error::other)?;
            }
            self.offset += bytes.len() as u64;
            self.held = Cursor::new(bytes);
        }
        self.held.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.held.consume(count);
    }
}

impl Read for Fetcher {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.held.read(buffer)
    }
}

struct Transcoder {
    bytes: BufReader<Stream>,
    /// Gone once it has been told of the end.
    decoder: Option<encoding_rs::Decoder>,
    text: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.bytes.fill_buf()?;
            // Short steps keep a file of nothing but faults from clearing a large buffer for each.
            let mut step = [0; 2048];
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut step, bytes.is_empty());
            self.text.set_position(0);
            let text = self.text.get_mut();
            text.clear();
            text.extend_from_slice(&step[..written]);
            match result {
                DecoderResult::Malformed(..) => text.push(UNDECODABLE),
                DecoderResult::InputEmpty if bytes.is_empty() => self.decoder = None,
                _ => {}
            }
            self.bytes.consume(read);
        }
        self.text.read(buffer)
    }
}
