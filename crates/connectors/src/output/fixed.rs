//! The `fixed` writer.

use std::iter::repeat_n;

use arrow_array::{Array, StringArray};
use batchline_api::{
    Column, Cx, Failure, Located, Node, Result, Rows, Scope, Setup, Sink, Type, Value, convert, quote,
    spelling_of, suggest, type_of,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Destination,
    charset::Charset,
    text::{self, Frame, Layout, LineEnding, Record},
};
use crate::{
    files::template,
    fixed::{Field, Fields, Unit},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// One file, or a folder of parts if it ends in `/`.
    path: Located<String>,
    /// Replace an output that exists.
    #[serde(default)]
    overwrite: bool,
    /// Such as `cp1252` or `shift_jis`. Default: UTF-8.
    #[serde(default)]
    encoding: Charset,
    /// The fields of a row, in order.
    fields: Fields,
    /// Whether widths count `bytes` (the default) or `chars`.
    #[serde(default)]
    unit: Unit,
    /// What ends a record. Default: `lf`.
    #[serde(default)]
    line_ending: LineEnding,
}

pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Options { resource, path, overwrite, encoding, fields, unit, line_ending } = options.read()?;
    if encoding.is_utf16() && unit == Unit::Bytes {
        return Err(Failure::invalid("widths in UTF-16 cannot count bytes").advise("add `unit: chars`"));
    }
    let fixed = Fixed { fields, unit, line_ending, charset: encoding };
    text::sink(Destination { resource, path, overwrite }, fixed, encoding, setup)
}

struct Fixed {
    fields: Fields,
    unit: Unit,
    line_ending: LineEnding,
    charset: Charset,
}

/// The column that a field is filled from, as the text of the field's type.
struct Values {
    ty: Type,
    texts: StringArray,
    misfits: Vec<(usize, String)>,
}

fn is_coded(field: &Field) -> bool {
    field.implied_decimals > 0 || field.overpunch
}

/// A filler has none, nor has a field with a `value`.
fn values_of(field: &Field, rows: &Rows, scope: &Scope) -> Result<Option<Values>> {
    let Some(name) = field.name.as_ref().filter(|_| field.value.is_none()) else { return Ok(None) };
    let schema = rows.batch.schema_ref();
    let (index, source) = schema.column_with_name(name).ok_or_else(|| {
        Failure::fatal(format!("the rows have no column `{name}`"))
            .advise(suggest(name, schema.fields().iter().map(|it| it.name())))
    })?;
    let (own, zone) = (type_of(source)?, &scope.zone);
    let texts = convert::to_text(&Column { ty: own, array: rows.batch.column(index).clone() }, zone);
    let ty = field.ty.unwrap_or(if is_coded(field) { Type::Numeric } else { own });
    if ty == own {
        return Ok(Some(Values { ty, texts, misfits: Vec::new() }));
    }
    let spelling = (own == Type::Text).then(|| spelling_of(source));
    let convert::Converted { array, misfits } = convert::from_text(&texts, ty, zone, spelling.as_ref());
    Ok(Some(Values { ty, texts: convert::to_text(&Column { ty, array }, zone), misfits }))
}

/// A number as digits that fill the field, with no point and perhaps with its sign in the last.
fn write_coded(out: &mut String, text: &str, field: &Field) -> Result<(), String> {
    let (is_negative, magnitude) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let decimals = usize::from(field.implied_decimals);
    if fraction.len() > decimals || !whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit()) {
        return Err(format!("{} cannot be written with {decimals} decimals", quote(text)));
    }
    let sign = if is_negative && !field.overpunch { "-" } else { "" };
    let zeros = field.width.checked_sub(sign.len() + whole.len() + decimals);
    let zeros = zeros.ok_or_else(|| too_wide(text, field))?;
    out.push_str(sign);
    out.extend(repeat_n('0', zeros));
    out.extend([whole, fraction]);
    out.extend(repeat_n('0', decimals - fraction.len()));
    if field.overpunch {
        let digit = out.pop().and_then(|last| last.to_digit(10)).unwrap_or(0) as usize;
        out.push(if is_negative { b"}JKLMNOPQR" } else { b"{ABCDEFGHI" }[digit].into());
    }
    Ok(())
}

fn too_wide(text: &str, field: &Field) -> String {
    format!("{} does not fit a width of {}", quote(text), field.width)
}

fn formatted(text: &str, ty: Type, format: &str, scope: &Scope) -> Result<String, String> {
    let day = if ty == Type::Time { "1970-01-01 " } else { "" };
    let value = Value { ty: Type::Timestamp, text: Some(format!("{day}{text}")) };
    // A time with no zone must not be moved out of an hour that the job's zone skips.
    let scope = if ty == Type::Timestamptz { scope } else { &Scope::default() };
    template::spell("", value, Some(format), scope)
        .map_err(|_| format!("{} cannot be written as \"{format}\"", quote(text)))
}

impl Fixed {
    fn write_padded(
        &self,
        out: &mut String,
        text: &str,
        field: &Field,
        to_right: bool,
    ) -> Result<(), String> {
        if text.bytes().any(|byte| matches!(byte, b'\r' | b'\n')) {
            return Err(format!("{} holds a line break", quote(text)));
        }
        let width = match self.unit {
            Unit::Bytes => self.charset.encode(text)?.len(),
            Unit::Chars => text.chars().count(),
        };
        let padding = field.width.checked_sub(width).ok_or_else(|| too_wide(text, field))?;
        let before = if to_right { padding } else { 0 };
        out.extend(repeat_n(' ', before));
        out.push_str(text);
        out.extend(repeat_n(' ', padding - before));
        Ok(())
    }

    fn write_field(
        &self,
        out: &mut String,
        field: &Field,
        (values, row): (Option<&Values>, usize),
        scope: &Scope,
    ) -> Result<(), String> {
        let Some(Values { ty, texts, misfits }) = values else {
            return self.write_padded(out, field.value.as_deref().unwrap_or_default(), field, false);
        };
        if let Ok(at) = misfits.binary_search_by_key(&row, |misfit| misfit.0) {
            return Err(misfits[at].1.clone());
        }
        match (texts.is_valid(row).then(|| texts.value(row)), &field.format) {
            (None, _) => self.write_padded(out, "", field, false),
            (Some(text), _) if is_coded(field) => write_coded(out, text, field),
            (Some(text), Some(format)) => {
                self.write_padded(out, &formatted(text, *ty, format, scope)?, field, false)
            }
            (Some(text), None) if *ty == Type::Boolean && field.width < "false".len() => {
                self.write_padded(out, &text[..1], field, false)
            }
            (Some(text), None) => self.write_padded(out, text, field, ty.is_number()),
        }
    }
}

impl Layout for Fixed {
    fn ending(&self) -> &'static str {
        "txt"
    }

    fn records<'a>(&'a self, cx: &'a Cx, rows: &Rows) -> Result<(Frame, Record<'a>)> {
        // An input with no files has no columns either.
        let fields =
            if rows.is_empty() && rows.batch.num_columns() == 0 { &[][..] } else { &self.fields.all };
        let columns =
            fields.iter().map(|field| values_of(field, rows, &cx.scope)).collect::<Result<Vec<_>>>()?;
        let record = move |out: &mut String, row| {
            for (field, values) in fields.iter().zip(&columns) {
                self.write_field(out, field, (values.as_ref(), row), &cx.scope).map_err(|reason| {
                    format!("column {}: {reason}", field.name.as_deref().unwrap_or("(filler)"))
                })?;
            }
            if out.bytes().all(|byte| byte == b' ') {
                return Err("every field is blank, and a blank line is no record".to_owned());
            }
            out.push_str(self.line_ending.text());
            Ok(())
        };
        let shape = format!("{:?}", (&self.fields.all, self.unit, self.line_ending));
        Ok((Frame { shape, ..Frame::default() }, Box::new(record)))
    }
}
