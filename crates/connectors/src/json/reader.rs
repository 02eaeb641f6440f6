//! The `jsonl` and `json` readers.

use arrow_schema::Schema;
use batchline_api::{Cx, Failure, Located, Node, Result, Rows, Setup, Sifted, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Columns, Decoder, Pointer, items, keys::Keys, locate, pointer::index_of, validate};
use crate::text::{
    self, Charset, Encoding, Format, Head, Inspected, Piece, Position, READ_BYTES, RecordLimit, Scanned,
    Settings, Span, Start, Stretch, Walker, lines, place,
};

/// How many records show how keys are spelled, when no more need be known of them.
const SAMPLE_RECORDS: u64 = 1000;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OtherKeys {
    #[default]
    Keep,
    Ignore,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// A file or a pattern. `{name}` stands for a parameter.
    path: Located<String>,
    /// For `json`: the pointer to the array. Default: the whole document.
    items: Option<Pointer>,
    /// Types by column: `name: type`, or `name: { type, at, format }`. The others are text.
    #[serde(default)]
    columns: Columns,
    /// With `ignore`, only the declared columns are read.
    #[serde(default)]
    other_keys: OtherKeys,
    /// Such as `cp1252` or `shift_jis`. Default: UTF-8.
    #[serde(default)]
    encoding: Encoding,
    /// Accept a pattern that matches nothing.
    #[serde(default)]
    allow_empty: bool,
    /// The longest record. Default: 64MiB.
    #[serde(default)]
    record_limit: RecordLimit,
}

/// How a file divides into records.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Lines,
    Array,
}

pub fn lines_reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    reader_with_read_size(Framing::Lines, options, setup, READ_BYTES)
}

pub fn array_reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    reader_with_read_size(Framing::Array, options, setup, READ_BYTES)
}

/// A reader that splits with reads of `read_bytes`, which changes nothing but its speed.
pub fn reader_with_read_size(
    framing: Framing,
    node: &Node,
    setup: &Setup<'_>,
    read_bytes: usize,
) -> Result<Box<dyn Source>> {
    let Options { resource, path, items, columns, other_keys, encoding, allow_empty, record_limit } =
        node.read()?;
    let refuse = |message, advice| Err(Failure::invalid(message).on_line(node.line).advise(advice));
    if framing == Framing::Lines && items.is_some() {
        return refuse("JSON Lines has no `items`", "use the `json` reader for an array within a document");
    }
    if other_keys == OtherKeys::Ignore && !columns.are_declared() {
        return refuse("`other_keys: ignore` leaves no column", "name the wanted keys under `columns`");
    }
    let items = (framing == Framing::Array).then(|| items.unwrap_or_default());
    let format = Records { items, columns, keeps_others: other_keys == OtherKeys::Keep };
    text::source(format, Settings { resource, path, encoding, allow_empty, record_limit, read_bytes }, setup)
}

struct Records {
    /// `None` for JSON Lines.
    items: Option<Pointer>,
    columns: Columns,
    keeps_others: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Shape {
    /// The closing brackets of what holds the array.
    closers: String,
    keys: Keys,
}

impl Records {
    fn columns(&self, shape: &Shape) -> Columns {
        shape.keys.columns(&self.columns, self.keeps_others)
    }

    /// The first step of each declared pointer.
    fn first_steps(&self) -> impl Iterator<Item = Option<&String>> {
        self.columns.declared.values().map(|column| column.at.steps.first())
    }

    /// Refuses a document that was given for JSON Lines.
    fn check_is_lines(&self, head: &Head<'_>) -> Result<()> {
        let text = head.bytes.trim_ascii_start();
        let first = &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())];
        let second = text[first.len()..].trim_ascii_start();
        let takes_arrays = self.first_steps().any(|step| step.is_none_or(|step| index_of(step).is_some()));
        let is_broken = || str::from_utf8(first).is_ok_and(|first| validate(first).is_err());
        let (message, advice) = match (first.trim_ascii_end(), second.first()) {
            ([b'[', ..], _) if !takes_arrays => ("the file begins with a JSON array", ""),
            ([b'{'], _) | ([b'{', .., b'['], Some(b'{')) | ([b'{', ..], Some(b'"')) if is_broken() => {
                ("the first record runs over several lines", " with `items`, or put each record on one line")
            }
            _ => return Ok(()),
        };
        let line = 1 + memchr::memchr_iter(b'\n', &head.bytes[..head.bytes.len() - text.len()]).count();
        Err(Failure::fatal(format!("{message}, so it is not JSON Lines"))
            .at(place(head.path, line as u64))
            .advise(format!("use the `json` reader{advice}")))
    }

    #[inline]
    fn walk(
        &self,
        stretch: Stretch<'_>,
        check_rest: Option<items::CheckRest<'_>>,
        mut visit: impl FnMut(Span) -> bool,
    ) -> Scanned {
        match self.items {
            Some(_) => items::scan(stretch, check_rest, visit),
            None => lines::scan(stretch, |line| {
                lines::is_blank(&stretch.bytes[line.start..line.end]) || visit(line)
            }),
        }
    }
}

impl Format for Records {
    type Shape = Shape;

    const LONG_RECORD_ADVICE: &str = "look for a missing line break, quote or bracket";

    fn inspect(&self, head: &Head<'_>) -> Result<Inspected<Shape>> {
        let Some(items) = &self.items else {
            self.check_is_lines(head)?;
            return Ok(Inspected::Found(Start::new(Shape::default(), Position::new(0, 1))));
        };
        if head.charset.hides_brackets() {
            let failure = Failure::fatal("a JSON array cannot be read in this encoding");
            return Err(failure.at(head.path).advise("save the file as UTF-8"));
        }
        Ok(locate::locate(head, items)?.map_or(Inspected::Empty, |(body, closers)| {
            Inspected::Found(Start::new(Shape { closers, ..Shape::default() }, body))
        }))
    }

    fn study(&self, shape: &mut Shape, charset: Charset, walk: Walker<'_>) -> Result<()> {
        let (keys, mut records) = (&mut shape.keys, 0);
        walk(&mut |record| {
            let learnt = charset.decode(record).map_or(Ok(()), |record| keys.learn(&record));
            records += 1;
            if self.keeps_others {
                learnt.map(|()| true)
            } else {
                Ok(!keys.is_overfull() && records < SAMPLE_RECORDS)
            }
        })?;
        if self.keeps_others {
            return keys.check_none_hidden(&self.columns);
        }
        let columns = keys.columns(&self.columns, false);
        let is_absent = |step: &String| !keys.has(step) && index_of(step).is_none();
        if records == 1
            && !keys.is_empty()
            && columns.declared.values().all(|it| it.at.steps.first().is_some_and(is_absent))
        {
            return Err(Failure::fatal("the file holds one record, which has none of the declared keys")
                .advise("if the records are in an array within it, use the `json` reader with `items`"));
        }
        Ok(())
    }

    fn check(&self, shape: &Shape, earlier: Option<&Shape>) -> Result<()> {
        match self.keeps_others {
            true => Ok(()),
            false => shape.keys.check_one_spelling(&earlier.unwrap_or(shape).keys, &self.columns),
        }
    }

    fn inherit(&self, shape: &mut Shape, other: &Shape) {
        shape.keys.follow(&other.keys);
    }

    fn scan(&self, shape: &Shape, stretch: Stretch<'_>, visit: impl FnMut(Span) -> bool) -> Scanned {
        let check_rest = |rest: &[u8]| locate::check_rest(self.items.as_ref()?, &shape.closers, rest);
        self.walk(stretch, Some(&check_rest), visit)
    }

    fn schema(&self, shape: &Shape) -> Schema {
        self.columns(shape).schema()
    }

    fn read(&self, _cx: &Cx, shape: &Shape, piece: &mut Piece<'_>) -> Result<Rows> {
        let (bytes, charset) = (piece.bytes, piece.charset);
        let mut decoder = Decoder::new(&self.columns(shape), piece.rows, bytes.len());
        let text = charset.as_str(bytes);
        self.walk(Stretch::whole(bytes), None, |record| {
            let (origin, range) = (piece.note(record), record.start..record.end);
            let text = text.and_then(|text| text.get(range.clone())).map(Into::into);
            let taken = match text.or_else(|| charset.decode(&bytes[range])) {
                Some(text) => decoder.try_push(origin, &text),
                None => Err(charset.refusal("the record")),
            };
            taken.unwrap_or_else(|reason| piece.reject(origin, record, reason));
            true
        });
        Ok(decoder.finish()?.0)
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        self.columns.decode(rows, &cx.scope.zone)
    }

    fn conflict(&self, old: &Shape, new: &Shape) -> Option<String> {
        let (old, new) = (self.columns(old).declared, self.columns(new).declared);
        let added = new.keys().find(|name| !old.contains_key(*name))?;
        Some(format!("the key `{added}` is new, and rows were already written without its column"))
    }
}
