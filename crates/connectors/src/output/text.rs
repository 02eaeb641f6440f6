//! What the text formats share: encodings, compression, and the joining of parts.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    sync::Arc,
};

use arrow_array::{StringArray, cast::AsArray};
use batchline_api::{BadRow, Cx, Failure, Result, Rows, Setup, Sink};
use flate2::{Compression, write::GzEncoder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Destination, Format, Out, blocks::Blocks, charset::Charset, join_failure};

/// A compressor's output depends on how its input is cut, which must not depend on the chunks.
const BLOCK_BYTES: usize = 256 << 10;

/// What a file has beside its records. Each part begins with it, and parts go together only if theirs are equal.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// Whatever else decides how the records are to be read.
    pub shape: String,
    pub is_marked: bool,
    pub head: String,
    /// Every record begins with this, and the file's first goes without.
    pub separator: String,
    pub tail: String,
}

/// Appends the record for a row, or gives the reason why it is bad.
pub type Record<'a> = Box<dyn FnMut(&mut String, usize) -> Result<(), String> + 'a>;

pub trait Layout: Sized + Send + Sync + 'static {
    fn ending(&self) -> &'static str;

    fn named(&self, _name: &str) -> Option<Self> {
        None
    }

    fn is_tabular(&self) -> bool {
        true
    }

    fn records<'a>(&'a self, cx: &'a Cx, rows: &Rows) -> Result<(Frame, Record<'a>)>;
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LineEnding {
    #[default]
    Lf,
    Crlf,
}

impl LineEnding {
    pub fn text(self) -> &'static str {
        match self {
            LineEnding::Lf => "\n",
            LineEnding::Crlf => "\r\n",
        }
    }
}

#[derive(Clone, Copy)]
enum Packing {
    Plain,
    Gzip,
    Zstd,
}

pub fn sink(
    destination: Destination,
    layout: impl Layout,
    charset: Charset,
    setup: &Setup<'_>,
) -> Result<Box<dyn Sink>> {
    super::sink(destination, Text { layout: Arc::new(layout), charset, packing: Packing::Plain }, setup)
}

struct Text<L> {
    layout: Arc<L>,
    charset: Charset,
    packing: Packing,
}

impl<L: Layout> Text<L> {
    fn bytes(&self, text: &str) -> Result<Vec<u8>> {
        let refuse =
            |why| Failure::fatal(format!("cannot write the header: {why}")).advise("rename the column");
        Ok(self.charset.encode(text).map_err(refuse)?.into_owned())
    }

    #[cold]
    fn blame(&self, rows: &Rows, row: usize, reason: String) -> String {
        let lacks = |texts: &StringArray| self.charset.encode(texts.value(row)).err();
        let in_column = rows.columns().find_map(|(field, array)| {
            Some(format!("column {}: {}", field.name(), lacks(array.as_string_opt()?)?))
        });
        in_column.unwrap_or(reason)
    }

    fn concatenate(&self, parts: &mut dyn Iterator<Item = Result<File>>, out: &mut dyn Out) -> Result<()> {
        let (mut first, mut has_records) = (None::<Frame>, false);
        for part in parts {
            let mut part = part?;
            let (frame, length) = read_frame(&mut part).map_err(join_failure)?;
            if first.is_none() {
                let mark = if frame.is_marked || self.charset.is_utf16() { "\u{feff}" } else { "" };
                out.write_all(&self.bytes(&format!("{mark}{}", frame.head))?).map_err(join_failure)?;
            }
            if first.as_ref().is_some_and(|first| *first != frame) {
                return Err(Failure::fatal("the chunks were written with different columns or options").advise(
                    "give the reader its `columns`, and do the step afresh with `batchline restart ID --from STEP`",
                ));
            }
            if length > 0 && !std::mem::replace(&mut has_records, true) {
                part.seek_relative(self.bytes(&frame.separator)?.len() as i64).map_err(join_failure)?;
            }
            out.append(&mut part).map_err(join_failure)?;
            first = Some(frame);
        }
        out.write_all(&self.bytes(&first.unwrap_or_default().tail)?).map_err(join_failure)
    }

    fn compress(
        &self,
        parts: &mut dyn Iterator<Item = Result<File>>,
        to: &mut (impl Write + Send),
    ) -> Result<()> {
        let mut blocks = Blocks::new(BLOCK_BYTES, |block| to.write_all(&block));
        self.concatenate(parts, &mut blocks)?;
        blocks.finish().map_err(join_failure)
    }
}

/// A part is the length of its frame, the length of its records, and those two. Gives the second length.
fn read_frame(part: &mut File) -> io::Result<(Frame, u64)> {
    let (mut lengths, mut json) = ([[0; 8]; 2], Vec::new());
    part.read_exact(lengths.as_flattened_mut())?;
    let [frame, records] = lengths.map(u64::from_le_bytes);
    part.take(frame).read_to_end(&mut json)?;
    if part.stream_position()?.checked_add(records) != Some(part.metadata()?.len()) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((serde_json::from_slice(&json)?, records))
}

impl<L: Layout> Format for Text<L> {
    fn ending(&self) -> String {
        self.layout.ending().to_owned()
    }

    fn named(&self, name: &str) -> Option<Arc<dyn Format>> {
        let packing = match name.to_ascii_lowercase().rsplit_once('.') {
            Some((_, "gz" | "gzip")) => Packing::Gzip,
            Some((_, "zst" | "zstd")) => Packing::Zstd,
            _ => Packing::Plain,
        };
        let layout = self.layout.named(name).map_or_else(|| self.layout.clone(), Arc::new);
        Some(Arc::new(Text { layout, charset: self.charset, packing }))
    }

    fn is_tabular(&self) -> bool {
        self.layout.is_tabular()
    }

    fn encode(&self, cx: &Cx, rows: &Rows) -> Result<(Vec<u8>, Vec<BadRow>)> {
        let (mut frame, mut write) = self.layout.records(cx, rows)?;
        self.bytes(&frame.head)?;
        frame.shape.push_str(self.charset.0.name());
        let json = serde_json::json!(frame).to_string();
        let mut part = [&(json.len() as u64).to_le_bytes(), &[0; 8], json.as_bytes()].concat();
        let (start, mut record, mut bad) = (part.len(), String::new(), Vec::new());
        for row in 0..rows.len() {
            record.clear();
            let written = write(&mut record, row).and_then(|()| {
                let bytes = self.charset.encode(&record).map_err(|reason| self.blame(rows, row, reason))?;
                part.extend_from_slice(&bytes);
                Ok(())
            });
            if let Err(reason) = written {
                bad.push(rows.bad_row(row, reason));
            }
        }
        let length = (part.len() - start) as u64;
        part[8..16].copy_from_slice(&length.to_le_bytes());
        Ok((part, bad))
    }

    fn join(&self, parts: &mut dyn Iterator<Item = Result<File>>, out: &mut dyn Out) -> Result<()> {
        match self.packing {
            Packing::Plain => self.concatenate(parts, out),
            Packing::Gzip => {
                let mut gzip = GzEncoder::new(out, Compression::default());
                self.compress(parts, &mut gzip)?;
                gzip.try_finish().map_err(join_failure)
            }
            Packing::Zstd => {
                let mut zstd = zstd::Encoder::new(out, 0).map_err(join_failure)?;
                zstd.include_checksum(true).map_err(join_failure)?;
                self.compress(parts, &mut zstd)?;
                zstd.do_finish().map_err(join_failure)
            }
        }
    }
}
