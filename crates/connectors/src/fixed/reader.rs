//! The `fixed` reader.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{ArrayRef, StringArray, builder::StringBuilder};
use arrow_schema::Schema;
use batchline_api::{
    Column, Cx, Failure, Located, Node, Result, Rows, Setup, Sifted, Source, Type, Value, Values, convert,
    values::spelling::{DecimalMark, Spelling},
    with_spelling,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Field, Fields, Unit,
    cut::Cutter,
    frame::{Frame, partial_record},
};
use crate::schema;
use crate::text::{
    self, Encoding, Format, Head, Inspected, Piece, Position, READ_BYTES, RecordLimit, Scanned, Settings,
    Span, Start, Stretch,
    columns::{self, Declared},
    lines, place,
};

/// Room for the blank lines after a trailer.
const TAIL_SPARE_BYTES: usize = 64 << 10;
const CHARACTER_BYTES_MAX: usize = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// A file or a pattern. `{name}` stands for a parameter.
    path: Located<String>,
    /// The fields of a row, in order.
    fields: Fields,
    /// The fields of the first record, which are handed on.
    header: Option<Fields>,
    /// The fields of the last record, which are handed on.
    trailer: Option<Fields>,
    /// Whether widths count `bytes` (the default) or `chars`.
    #[serde(default)]
    unit: Unit,
    /// With `false`, records follow one another with no line ending.
    lines: Option<bool>,
    /// Lines may lack spaces at their end, or have more.
    #[serde(default)]
    ragged: bool,
    /// Lines to pass over at the top of the file.
    #[serde(default)]
    skip_lines: usize,
    /// The decimal mark. The other one can then only separate thousands.
    #[schemars(with = "Option<schema::DecimalMark>")]
    decimal: Option<DecimalMark>,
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

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    reader_with_read_size(options, setup, READ_BYTES)
}

/// A [`reader`] that splits with reads of `read_bytes`, which changes nothing but its speed.
pub fn reader_with_read_size(node: &Node, setup: &Setup<'_>, read_bytes: usize) -> Result<Box<dyn Source>> {
    let options: Options = node.read()?;
    let Options { fields, encoding, allow_empty, record_limit, .. } = &options;
    if fields.named().next().is_none() {
        return Err(
            Failure::invalid("no field has a `name`, so the rows have no column").on_line(fields.line)
        );
    }
    let declared = fields.named().map(|(name, field)| {
        (
            name.to_owned(),
            Declared { ty: field.column_type(), format: field.format.clone(), line: fields.line },
        )
    });
    let settings = Settings {
        resource: options.resource.clone(),
        path: options.path.clone(),
        encoding: *encoding,
        allow_empty: *allow_empty,
        record_limit: *record_limit,
        read_bytes,
    };
    text::source(Fixed { declared: declared.collect(), options }, settings, setup)
}

struct Fixed {
    options: Options,
    declared: HashMap<String, Declared>,
}

impl Fixed {
    fn frame(&self, fields: &Fields) -> Frame {
        Frame { has_lines: self.options.lines.unwrap_or(true), unit: self.options.unit, width: fields.width }
    }

    fn spelling(&self, name: &str, field: &Field) -> Spelling {
        // An implied point is put in as a point, whatever the file's own mark.
        let decimal = if field.implied_decimals > 0 { None } else { self.options.decimal };
        Spelling { column: name.to_owned(), decimal, format: field.format.clone(), semicolons: false }
    }

    fn check_unit(&self, head: &Head<'_>) -> Result<()> {
        let (message, advice) = match (self.options.unit, self.options.lines) {
            (Unit::Bytes, _) if head.charset.is_transcoded() => {
                ("widths cannot count bytes in this file's encoding", "add `unit: chars`")
            }
            (Unit::Chars, Some(false)) if !head.charset.is_utf8() => (
                "with `lines: false`, widths can count characters in Unicode only",
                "write `unit: bytes`, or save the file as UTF-8",
            ),
            _ => return Ok(()),
        };
        Err(Failure::fatal(message).at(head.path).advise(advice))
    }

    /// The values of a header or a trailer, under names such as `trailer.count`.
    fn values(&self, head: &Head<'_>, kind: &str, fields: &Fields, record: Option<&[u8]>) -> Result<Values> {
        let Options { unit, ragged, fields: row, .. } = &self.options;
        let (which, advice) = match kind {
            "header" => ("first", "check the file against `header`"),
            _ => (
                "last",
                "the file may be cut short or still being written; if not, check it against `trailer`",
            ),
        };
        let refuse = |reason: &str| Failure::fatal(format!("the {kind} is missing: {reason}")).advise(advice);
        let record = record.ok_or_else(|| refuse("the file has no record for it"))?;
        let misfit = |reason: String| refuse(&format!("the {which} record does not fit it ({reason})"));
        let mut cutter = Cutter::new(fields, *unit, head.charset, true);
        cutter.cut(record, None).map_err(misfit)?;
        let is_marked = fields.all.iter().any(|field| field.value.is_some());
        if !is_marked && Cutter::new(row, *unit, head.charset, *ragged).cut(record, None).is_ok() {
            return Err(Failure::fatal(format!("the {which} record could be the {kind} or a row")).advise(
                format!("give the field that marks a {kind} its `value`, as in `{{ width: 1, value: X }}`"),
            ));
        }
        let values = fields.named().zip(cutter.values()).map(|((name, field), text)| {
            let (ty, texts) = (field.column_type(), StringArray::from(vec![text]));
            let converted = convert::from_text(&texts, ty, head.zone, Some(&self.spelling(name, field)));
            if let Some((_, reason)) = converted.misfits.first() {
                return Err(misfit(format!("column {name}: {reason}")));
            }
            let texts = convert::to_text(&Column { ty, array: converted.array }, head.zone);
            let value = texts
                .iter()
                .flatten()
                .next()
                .map_or(Ok(Value::null(ty)), |it| Value::parse(it, ty, head.zone));
            let value = value.map_err(|it| misfit(format!("column {name} {}", it.describe(ty))))?;
            Ok((format!("{kind}.{name}"), value))
        });
        values.collect()
    }

    /// Passes `skip_lines` and the header. Gives `None` if the head is too short for that.
    fn begin(&self, head: &Head<'_>) -> Result<Option<Start<()>>> {
        let stretch = |bytes| Stretch { is_last: head.is_whole, ..Stretch::whole(bytes) };
        let (mut at, mut line, mut left) = (0, 1, self.options.skip_lines);
        if left > 0 {
            let passed = lines::scan(stretch(head.bytes), |_| {
                left -= 1;
                left > 0
            });
            (at, line) = (passed.start, line + passed.lines);
        }
        let (rest, mut first, mut values) = (&head.bytes[at..], None, Values::default());
        if let Some(header) = &self.options.header {
            self.frame(header).scan(stretch(rest), |record| first.replace(record).is_some());
            left += usize::from(first.is_none());
        }
        if left > 0 && !head.is_whole {
            return Ok(None);
        }
        if let Some(header) = &self.options.header {
            (at, line) = first.map_or((at, line), |it: Span| (at + it.end, line + it.lines.1));
            let found = self.values(head, "header", header, first.map(|it| &rest[it.start..it.end]));
            values = found.map_err(|failure| failure.at(place(head.path, line)))?;
        }
        let position = if self.options.lines == Some(false) { Position::first_item } else { Position::new };
        Ok(Some(Start { values, ..Start::new((), position(at as u64, line)) }))
    }

    /// Reads the trailer, and sees that records without line endings fill what lies before it.
    fn finish(&self, head: &Head<'_>, start: &mut Start<()>) -> Result<()> {
        let Options { trailer, fields, unit, .. } = &self.options;
        let has_stride = !self.frame(fields).has_lines && *unit == Unit::Bytes;
        if trailer.is_none() && !has_stride {
            return Ok(());
        }
        let widest = trailer.as_ref().map_or(0, |it| it.width).max(fields.width);
        let tail = head.tail(CHARACTER_BYTES_MAX * widest + TAIL_SPARE_BYTES)?;
        let from = tail.start.max(start.body.byte);
        let bytes = tail.bytes.get((from - tail.start) as usize..).unwrap_or_default();
        if let Some(trailer) = trailer {
            let last = self.frame(trailer).last(bytes).filter(|(at, _)| *at > 0 || from == start.body.byte);
            start.values.extend(self.values(head, "trailer", trailer, last.map(|it| it.1))?);
            start.end = last.map(|(at, _)| from + at as u64);
        }
        let end = start.end.unwrap_or(from + (bytes.len() - Frame::endings(bytes)) as u64);
        if has_stride && !(end - start.body.byte).is_multiple_of(fields.width as u64) {
            return Err(partial_record());
        }
        Ok(())
    }
}

impl Format for Fixed {
    type Shape = ();

    const LONG_RECORD_ADVICE: &str = "add `lines: false` if records have no line ending";

    fn inspect(&self, head: &Head<'_>) -> Result<Inspected<()>> {
        if head.is_whole
            && head.bytes.is_empty()
            && (self.options.header.is_some() || self.options.trailer.is_some())
        {
            return Ok(Inspected::Empty);
        }
        self.check_unit(head)?;
        let Some(mut start) = self.begin(head)? else { return Ok(Inspected::More) };
        self.finish(head, &mut start).map_err(|failure| failure.at(head.path))?;
        Ok(Inspected::Found(start))
    }

    fn scan(&self, (): &(), stretch: Stretch<'_>, visit: impl FnMut(Span) -> bool) -> Scanned {
        self.frame(&self.options.fields).scan(stretch, visit)
    }

    fn schema(&self, (): &()) -> Schema {
        let fields = (self.options.fields.named())
            .map(|(name, field)| with_spelling(Column::field(name, Type::Text), &self.spelling(name, field)));
        Schema::new(fields.collect::<Vec<_>>())
    }

    fn read(&self, _cx: &Cx, shape: &(), piece: &mut Piece<'_>) -> Result<Rows> {
        let (Options { fields, unit, ragged, .. }, bytes) = (&self.options, piece.bytes);
        let builder = |field: &Field| {
            StringBuilder::with_capacity(piece.rows, bytes.len() * field.width / fields.width)
        };
        let mut builders: Vec<_> = fields.named().map(|(_, field)| builder(field)).collect();
        let (mut cutter, text) =
            (Cutter::new(fields, *unit, piece.charset, *ragged), piece.charset.as_str(bytes));
        let mut origins = Vec::with_capacity(piece.rows);
        self.scan(shape, Stretch::whole(bytes), |record| {
            let (origin, range) = (piece.note(record), record.start..record.end);
            match cutter.cut(&bytes[range.clone()], text.and_then(|text| text.get(range))) {
                Ok(()) => {
                    builders
                        .iter_mut()
                        .zip(cutter.values())
                        .for_each(|(builder, it)| builder.append_option(it));
                    origins.push(origin);
                }
                Err(reason) => piece.reject(origin, record, reason),
            }
            true
        });
        let arrays = builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef);
        Rows::from_columns(origins.into(), self.schema(shape).fields().iter().cloned().zip(arrays))
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        columns::decode(cx, &rows, |name| self.declared.get(name))
    }

    fn hands_on(&self) -> Vec<String> {
        let records = [("header", &self.options.header), ("trailer", &self.options.trailer)].into_iter();
        let names = records.flat_map(|(kind, fields)| {
            fields.iter().flat_map(Fields::named).map(move |(name, _)| format!("{kind}.{name}"))
        });
        names.collect()
    }
}
