//! Works out a file's layout from its first bytes.

use batchline_api::{Failure, Result};
use encoding_rs::Encoding;

use super::{
    encoding, names,
    options::{Options, as_delimiter},
    plan::{Layout, Position, place},
    scan::{Dialect, Stop, between_quotes, scan},
    split::quote_failure,
};
use crate::files::Stored;

/// The larger is read only where the smaller holds too few records.
const HEAD_BYTES: [u64; 2] = [64 << 10, 4 << 20];
const SAMPLE_RECORDS: usize = 20;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// Gives `None` for a file with no header and no record. The number is about how many records there are.
pub fn inspect(file: &Stored, path: &str, options: &Options) -> Result<Option<(Layout, u64)>> {
    let length = file.len();
    let mut bytes = Vec::new();
    for size in HEAD_BYTES {
        bytes.resize(size.min(length) as usize, 0);
        file.read_at(&mut bytes, 0)?;
        encoding::check_is_text(&bytes).map_err(|failure| failure.at(path))?;
        let head = Head::new(&bytes, path, length, options);
        if head.is_whole() || size == HEAD_BYTES[1] || head.sample(head.delimiters[0]).rows.len() > 2 {
            return head.layout();
        }
    }
    Ok(None)
}

struct Head<'a> {
    bytes: &'a [u8],
    path: &'a str,
    length: u64,
    options: &'a Options,
    marked_utf8: bool,
    newline: u8,
    /// Those that the file may have.
    delimiters: Vec<u8>,
    /// After the byte order mark, `sep=` and `skip_lines`.
    start: Position,
}

/// The first records, as one delimiter divides them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    stop: Stop,
    stop_line: u64,
}

struct Row {
    fields: Vec<String>,
    /// The fields up to the last that is not empty.
    filled: usize,
    is_spaced: bool,
    is_decoded: bool,
    line: u64,
    end: Position,
}

impl<'a> Head<'a> {
    fn new(bytes: &'a [u8], path: &'a str, length: u64, options: &'a Options) -> Head<'a> {
        let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        let count = |byte| memchr::memchr_iter(byte, text).count();
        // CR CR LF has two to one.
        let newline = if count(b'\r') > 3 * count(b'\n') { b'\r' } else { b'\n' };
        let lines = || text.split_inclusive(move |&byte| byte == newline);
        let announced = lines().next().and_then(announced_delimiter);
        let skipped = options.skip_lines.max(usize::from(announced.is_some()));
        let byte = bytes.len() - text.len() + lines().take(skipped).map(<[u8]>::len).sum::<usize>();
        Head {
            bytes,
            path,
            length,
            options,
            marked_utf8: text.len() < bytes.len(),
            newline,
            delimiters: options.delimiter.or(announced).map_or(DELIMITERS.to_vec(), |only| vec![only]),
            start: Position { byte: byte as u64, line: lines().take(skipped).count() as u64 + 1 },
        }
    }

    fn is_whole(&self) -> bool {
        self.bytes.len() as u64 == self.length
    }

    fn encoding(&self) -> &'static Encoding {
        self.options.encoding_of(self.marked_utf8)
    }

    /// The header shows whether a space follows each delimiter. With no header, every record must.
    fn sample(&self, delimiter: u8) -> Sample {
        let dialect = Dialect { delimiter, newline: self.newline, spaced: delimiter != b' ' };
        let spaced = self.sample_as(dialect);
        let witnesses = if self.options.names.is_some() { SAMPLE_RECORDS } else { 1 };
        if !spaced.rows.is_empty() && spaced.rows.iter().take(witnesses).all(|row| row.is_spaced) {
            return spaced;
        }
        self.sample_as(Dialect { spaced: false, ..dialect })
    }

    fn sample_as(&self, dialect: Dialect) -> Sample {
        let start = self.start;
        let (bytes, mut rows) = (&self.bytes[start.byte as usize..], Vec::new());
        let rest = scan::<true>(bytes, dialect, self.is_whole(), |record| {
            let is_padded = |at: &usize| bytes.get(at + 1) == Some(&b' ');
            let raw = &bytes[record.start..record.end];
            let fields = fields_of(&encoding::show(raw, self.encoding()), dialect);
            rows.push(Row {
                filled: fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1),
                fields,
                is_spaced: record.width() > 1 && record.delimiters.iter().all(is_padded),
                is_decoded: encoding::decode(raw, self.encoding()).is_some(),
                line: start.line + record.lines.0,
                end: Position { byte: start.byte + record.end as u64, line: start.line + record.lines.1 },
            });
            rows.len() < SAMPLE_RECORDS
        });
        Sample { dialect, rows, stop: rest.stop, stop_line: start.line + rest.lines }
    }

    /// Prefers a delimiter that divides the header, then one that the records agree with, then more columns.
    fn choose<'s>(&self, samples: &'s [Sample]) -> Result<&'s Sample> {
        let merit = |sample: &Sample| {
            let first = sample.rows.first().map_or(0, |row| row.fields.len());
            let width = self.options.names.as_ref().map_or(first, Vec::len);
            let agreeing = sample.rows.iter().filter(|row| row.fields.len() == width).count();
            if width > 1 && agreeing > 0 { (agreeing, width) } else { (0, 0) }
        };
        let best =
            samples.iter().fold(&samples[0], |best, it| if merit(it) > merit(best) { it } else { best });
        match samples.iter().find(|other| other.dialect != best.dialect && merit(other) == merit(best)) {
            Some(rival) if merit(best) > (0, 0) => {
                let [one, other] =
                    [best, rival].map(|it| format!("\"{}\"", it.dialect.delimiter.escape_ascii()));
                Err(Failure::fatal(format!("the fields could be divided by {one} or by {other}"))
                    .at(self.path)
                    .advise(format!("add `delimiter: {one}` or `delimiter: {other}`")))
            }
            _ => Ok(best),
        }
    }

    fn layout(&self) -> Result<Option<(Layout, u64)>> {
        let samples: Vec<_> = self.delimiters.iter().map(|&delimiter| self.sample(delimiter)).collect();
        let sample = self.choose(&samples)?;
        let (mut names, width, body, records) = match (&self.options.names, &sample.rows[..]) {
            (Some(names), rows) if self.start.byte < self.bytes.len() as u64 || self.is_whole() => {
                (names.clone(), names.len(), self.start, rows)
            }
            (None, [header, rows @ ..]) => {
                (self.names_in(header, rows, &samples)?, header.fields.len(), header.end, rows)
            }
            _ => return self.headless(sample),
        };
        names::adopt(&mut names, &self.options.columns).map_err(|failure| {
            let is_declared = |field: &String| {
                self.options.columns.keys().any(|name| names::loosely(name) == names::loosely(field))
            };
            let holds_name = |row: &&Row| self.options.names.is_none() && row.fields.iter().any(is_declared);
            match samples.iter().flat_map(|it| it.rows.iter().skip(1)).find(holds_name) {
                Some(row) => failure.advise(skip_to(row)),
                None => failure,
            }
            .at(self.path)
        })?;
        let estimate = match records.last() {
            Some(last) if sample.stop == Stop::Asked || !self.is_whole() => {
                (self.length - body.byte).saturating_mul(records.len() as u64) / (last.end.byte - body.byte)
            }
            _ => records.len() as u64,
        };
        let Head { length, marked_utf8, .. } = *self;
        let (path, dialect) = (self.path.to_owned(), sample.dialect);
        Ok(Some((Layout { path, length, dialect, marked_utf8, names, width, body }, estimate)))
    }

    fn headless<T>(&self, sample: &Sample) -> Result<Option<T>> {
        let failure = match quote_failure(sample.stop, self.path, sample.stop_line, self.start.line) {
            Some(failure) => Failure { kind: batchline_api::Kind::Fatal, ..failure },
            None if self.is_whole() => return Ok(None),
            None => Failure::fatal(format!("the header does not end within {} MiB", HEAD_BYTES[1] >> 20)),
        };
        Err(failure.at(self.path))
    }

    fn names_in(&self, header: &Row, rows: &[Row], samples: &[Sample]) -> Result<Vec<String>> {
        let refuse = |message: String| Failure::fatal(message).at(place(self.path, header.line));
        if !header.is_decoded {
            let message = format!("the header holds bytes that are not {}", self.encoding().name());
            return Err(refuse(message).advise(encoding::ADVICE));
        }
        let fits = |row: &&Row| row.filled <= header.filled && row.fields.len() >= header.filled;
        let is_doubtful = header.filled == 1 || 2 * rows.iter().filter(fits).count() < rows.len();
        if is_doubtful && let Some(row) = samples.iter().find_map(|it| table_start(&it.rows, header.filled)) {
            let message = format!("this looks like a title: line {} has {} fields", row.line, row.filled);
            return Err(
                refuse(message).advise(format!("{}; otherwise set `delimiter` or `names`", skip_to(row)))
            );
        }
        let names = header.fields[..header.filled].to_vec();
        names::check(&names).map_err(|fault| {
            refuse(format!("in the header, {fault}")).advise(format!(
                "correct the header, or give every column a name with `names: [...]` and `skip_lines: {}`",
                header.end.line
            ))
        })?;
        Ok(names)
    }
}

/// A later row of another width than the first, which reads as names and is as wide as most rows below it.
fn table_start(rows: &[Row], first_width: usize) -> Option<&Row> {
    (1..rows.len()).find_map(|index| {
        let (row, below) = (&rows[index], &rows[index + 1..]);
        let agreeing = below.iter().filter(|it| it.fields.len() == row.fields.len()).count();
        let has_words = row.fields[..row.filled].iter().all(|field| field.contains(char::is_alphabetic));
        let could_be_header = has_words && row.filled > 1 && row.filled != first_width;
        // The further down it stands, the more rows must bear it out.
        (could_be_header && 2 * agreeing > below.len() && agreeing + 1 >= index.min(4)).then_some(row)
    })
}

fn skip_to(header: &Row) -> String {
    format!("if the header is on line {}, set `skip_lines: {}`", header.line, header.line - 1)
}

/// Excel's `sep=;` line.
fn announced_delimiter(line: &[u8]) -> Option<u8> {
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (delimiter, rest) = rest.split_at_checked(1)?;
    let is_alone = rest.iter().all(|byte| b"\"\r\n".contains(byte) || *byte == delimiter[0]);
    as_delimiter(delimiter).filter(|_| is_alone && word.eq_ignore_ascii_case(b"sep="))
}

fn fields_of(text: &str, dialect: Dialect) -> Vec<String> {
    let mut fields = Vec::new();
    scan::<true>(text.as_bytes(), dialect, true, |record| {
        fields.extend(record.fields(text).map(|field| {
            let field = field.trim();
            between_quotes(field).map_or_else(|| field.to_owned(), |inner| inner.trim().replace("\"\"", "\""))
        }));
        false
    });
    fields
}
