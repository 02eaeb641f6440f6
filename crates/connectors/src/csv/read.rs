//! Takes a chunk's bytes apart into text columns.

use std::{fmt::Write, sync::Arc};

use arrow_array::{ArrayRef, builder::StringBuilder};
use arrow_schema::Schema;
use batchline_api::{Result, Rows, quote};

use super::{
    header::Shape,
    scan::{COLUMNS_MAX, Record, between_quotes, scan},
};
use crate::text::{Charset, Piece};

pub fn read(piece: &mut Piece<'_>, shape: &Shape, schema: &Schema) -> Result<Rows> {
    let (bytes, charset, rows, count) = (piece.bytes, piece.charset, piece.rows, shape.names.len());
    let builders = (0..count).map(|_| StringBuilder::with_capacity(rows, bytes.len() / count)).collect();
    let (mut columns, mut origins) = (Columns { shape, builders }, Vec::with_capacity(rows));

    let text = charset.as_str(bytes);
    scan::<true>(bytes, shape.dialect, true, |record| {
        let origin = piece.note(record.span());
        let appended = match text {
            Some(text) => columns.append(text, &record),
            None => columns.decode_and_append(&bytes[record.start..record.end], charset),
        };
        match appended {
            Ok(()) => origins.push(origin),
            Err(reason) => piece.reject(origin, record.span(), reason),
        }
        true
    });
    let arrays = columns.builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef);
    Rows::from_columns(origins.into(), schema.fields().iter().cloned().zip(arrays))
}

struct Columns<'a> {
    shape: &'a Shape,
    builders: Vec<StringBuilder>,
}

impl Columns<'_> {
    /// Appends the whole record, or nothing and gives the reason.
    #[inline]
    fn append(&mut self, text: &str, record: &Record<'_>) -> Result<(), String> {
        if record.width() != self.builders.len() || record.text_after_quote {
            self.check(text, record)?;
        }
        for (builder, field) in self.builders.iter_mut().zip(record.fields(text)) {
            match field.as_bytes().first() {
                None => builder.append_null(),
                Some(b'"') => append_quoted(builder, between_quotes(field).unwrap_or(field)),
                Some(_) => builder.append_value(field),
            }
        }
        Ok(())
    }

    /// Fields are found after decoding, since the second byte of a character may look like a delimiter.
    fn decode_and_append(&mut self, raw: &[u8], charset: Charset) -> Result<(), String> {
        let text = charset.decode(raw).ok_or_else(|| charset.refusal("the record"))?;
        let mut appended = Err("the record's quotes do not pair up".to_owned());
        scan::<true>(text.as_bytes(), self.shape.dialect, true, |record| {
            if record.end - record.start == text.len() {
                appended = self.append(&text, &record);
            }
            false
        });
        appended
    }

    #[cold]
    fn check(&self, text: &str, record: &Record<'_>) -> Result<(), String> {
        let Shape { names, width, .. } = self.shape;
        if !(names.len()..=*width).contains(&record.width()) {
            let fields = |count| match count {
                1 => "1 field".to_owned(),
                _ if count > COLUMNS_MAX => format!("over {COLUMNS_MAX} fields"),
                _ => format!("{count} fields"),
            };
            let joined = match record.lines.1 - record.lines.0 {
                0 => String::new(),
                breaks => format!(", in {} lines that quotes join", breaks + 1),
            };
            return Err(format!(
                "expected {}, found {}{joined}",
                fields(names.len()),
                fields(record.width())
            ));
        }
        for (index, field) in record.fields(text).enumerate() {
            let is_paired = |inner: &str| !inner.replace("\"\"", "").contains('"');
            match names.get(index) {
                Some(name) if field.starts_with('"') && !between_quotes(field).is_some_and(is_paired) => {
                    return Err(format!("column {name}: {} goes on after its closing quote", quote(field)));
                }
                None if !matches!(field.trim(), "" | "\"\"") => {
                    return Err(format!(
                        "field {} holds {}, and has no name in the header",
                        index + 1,
                        quote(field)
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn append_quoted(builder: &mut StringBuilder, mut inner: &str) {
    while let Some(at) = memchr::memchr(b'"', inner.as_bytes()) {
        // Writing to a builder cannot fail.
        let _ = builder.write_str(&inner[..=at]);
        inner = inner.get(at + 2..).unwrap_or_default();
    }
    builder.append_value(inner);
}
