//! Works out a file's shape from its first bytes.

use batchline_api::{Failure, Kind, Result};
use serde::{Deserialize, Serialize};

use super::{
    names,
    options::{Options, as_delimiter},
    scan::{Dialect, Stop, between_quotes, scan},
    title::{self, skip_to},
};
use crate::text::{HEAD_BYTES_MAX, Head, Inspected, Position, Start, columns::loosely, place};

const SAMPLE_RECORDS: usize = 20;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The fields of the header, with any nameless ones at its end.
    pub width: usize,
}

pub fn inspect(head: &Head<'_>, options: &Options) -> Result<Inspected<Shape>> {
    Top::new(head, options).inspect().map_err(|failure| match better_delimiter(head, options) {
        Some(better) => {
            let better = better.escape_ascii();
            failure
                .advise(format!("\"{better}\" seems to divide the fields, so set `delimiter: \"{better}\"`"))
        }
        None => failure,
    })
}

/// One that gives a table, and is not the one that the job names.
fn better_delimiter(head: &Head<'_>, options: &Options) -> Option<u8> {
    // With `names`, any delimiter gives a table.
    let given = options.delimiter.filter(|_| options.names.is_none())?;
    let delimiters = DELIMITERS.into_iter().filter(|&it| it != given).collect();
    match (Top { delimiters, ..Top::new(head, options) }).inspect() {
        Ok(Inspected::Found(start)) if start.shape.width > 1 => Some(start.shape.dialect.delimiter),
        _ => None,
    }
}

/// The first lines of a file.
struct Top<'a> {
    head: &'a Head<'a>,
    options: &'a Options,
    newline: u8,
    /// Those that the file may have.
    delimiters: Vec<u8>,
    /// After `sep=`, `skip_lines` and any title.
    start: Position,
}

/// The first records, as one delimiter divides them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    stop: Stop,
    stop_line: u64,
}

pub struct Row {
    pub fields: Vec<String>,
    /// The fields up to the last that is not empty.
    pub filled: usize,
    is_spaced: bool,
    is_decoded: bool,
    pub start: Position,
    pub end: Position,
}

impl<'a> Top<'a> {
    fn new(head: &'a Head<'a>, options: &'a Options) -> Top<'a> {
        let text = head.bytes;
        let count = |byte| memchr::memchr_iter(byte, text).count();
        // CR CR LF has two to one.
        let newline = if count(b'\r') > 3 * count(b'\n') { b'\r' } else { b'\n' };
        let lines = || text.split_inclusive(move |&byte| byte == newline);
        let announced = lines().next().and_then(announced_delimiter);
        let skipped = options.skip_lines.max(usize::from(announced.is_some()));
        let byte = lines().take(skipped).map(<[u8]>::len).sum::<usize>();
        let mut usual = DELIMITERS.to_vec();
        usual.sort_by_key(|&delimiter| delimiter != b'\t' || !is_named_tsv(head.path));
        Top {
            head,
            options,
            newline,
            delimiters: options.delimiter.or(announced).map_or(usual, |only| vec![only]),
            start: Position::new(byte as u64, lines().take(skipped).count() as u64 + 1),
        }
    }

    fn inspect(mut self) -> Result<Inspected<Shape>> {
        let mut samples = self.samples();
        if self.head.can_grow() && samples[0].rows.len() <= 2 {
            return Ok(Inspected::More);
        }
        if self.options.names.is_none() {
            let tables: Vec<_> = samples.iter().map(|sample| &sample.rows[..]).collect();
            let first = self.choose(&samples).map_or(&[][..], |sample| &sample.rows);
            if let Some(header) = title::header_below(first, &tables, self.options, self.head.path)? {
                self.start = header.start;
                samples = self.samples();
            }
        }
        self.shape(&samples)
    }

    fn samples(&self) -> Vec<Sample> {
        self.delimiters.iter().map(|&delimiter| self.sample(delimiter)).collect()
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
        let (bytes, mut rows) = (&self.head.bytes[start.byte as usize..], Vec::new());
        let rest = scan::<true>(bytes, dialect, self.head.is_whole, |record| {
            let is_padded = |at: &usize| bytes.get(at + 1) == Some(&b' ');
            let raw = &bytes[record.start..record.end];
            let fields = fields_of(&self.head.charset.show(raw), dialect);
            rows.push(Row {
                filled: fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1),
                fields,
                is_spaced: record.width() > 1 && record.delimiters.iter().all(is_padded),
                is_decoded: self.head.charset.decode(raw).is_some(),
                start: Position::new(start.byte + record.start as u64, start.line + record.lines.0),
                end: Position::new(start.byte + record.end as u64, start.line + record.lines.1),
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
        if is_named_tsv(self.head.path) && merit(&samples[0]) > (0, 0) {
            return Ok(&samples[0]);
        }
        let best =
            samples.iter().fold(&samples[0], |best, it| if merit(it) > merit(best) { it } else { best });
        match samples.iter().find(|other| other.dialect != best.dialect && merit(other) == merit(best)) {
            Some(rival) if merit(best) > (0, 0) => {
                let [one, other] =
                    [best, rival].map(|it| format!("\"{}\"", it.dialect.delimiter.escape_ascii()));
                Err(Failure::fatal(format!("the fields could be divided by {one} or by {other}"))
                    .at(self.head.path)
                    .advise(format!("add `delimiter: {one}` or `delimiter: {other}`")))
            }
            _ => Ok(best),
        }
    }

    fn shape(&self, samples: &[Sample]) -> Result<Inspected<Shape>> {
        let sample = self.choose(samples)?;
        let (mut names, width, body) = match (&self.options.names, &sample.rows[..]) {
            (Some(names), _) if self.start.byte < self.head.bytes.len() as u64 || self.head.is_whole => {
                (names.clone(), names.len(), self.start)
            }
            (None, [header, ..]) => (self.names_in(header)?, header.fields.len(), header.end),
            _ => return self.headless(sample),
        };
        names::adopt(&mut names, &self.options.columns).map_err(|failure| {
            let is_declared =
                |field: &String| self.options.columns.keys().any(|name| loosely(name) == loosely(field));
            let holds_name = |row: &&Row| self.options.names.is_none() && row.fields.iter().any(is_declared);
            match samples.iter().flat_map(|it| it.rows.iter().skip(1)).find(holds_name) {
                Some(row) => failure.advise(skip_to(row)),
                None => failure,
            }
            .at(self.head.path)
        })?;
        Ok(Inspected::Found(Start::new(Shape { dialect: sample.dialect, names, width }, body)))
    }

    fn headless(&self, sample: &Sample) -> Result<Inspected<Shape>> {
        let failure = match sample.stop.fault(self.start.line) {
            Some(fault) => Failure { kind: Kind::Fatal, ..fault.at(place(self.head.path, sample.stop_line)) },
            None if self.head.is_whole => return Ok(Inspected::Empty),
            None => Failure::fatal(format!("the header does not end within {} MiB", HEAD_BYTES_MAX >> 20)),
        };
        Err(failure.at(self.head.path))
    }

    fn names_in(&self, header: &Row) -> Result<Vec<String>> {
        let refuse = |message: String| Failure::fatal(message).at(place(self.head.path, header.start.line));
        if !header.is_decoded {
            return Err(refuse(self.head.charset.refusal("the header")));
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

pub fn is_named_tsv(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.split('.').skip(1).any(|ending| ending.eq_ignore_ascii_case("tsv"))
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
