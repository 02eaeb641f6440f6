//! Takes a chunk's bytes apart into text columns.

use std::{fmt::Write, sync::Arc};

use arrow_array::{ArrayRef, builder::StringBuilder};
use arrow_schema::Schema;
use batchline_api::{BadRow, Read, Result, Rows, Unreadable, quote};
use encoding_rs::{Encoding, UTF_8};

use super::{
    digest::Digest,
    encoding,
    plan::{Layout, Run, changed_in_mid_run, place},
    scan::{COLUMNS_MAX, Record, between_quotes, scan},
};

/// Fails unless `bytes` hold the very records of `run`.
pub fn read(
    bytes: &[u8],
    run: &Run,
    layout: &Layout,
    encoding: &'static Encoding,
    schema: &Schema,
) -> Result<Read> {
    let (rows, count) = (bytes.len().min(run.rows as usize), layout.names.len());
    let builders = (0..count).map(|_| StringBuilder::with_capacity(rows, bytes.len() / count)).collect();
    let mut columns = Columns { layout, builders };
    let (mut origins, mut unreadable) = (Vec::with_capacity(rows), Vec::new());
    let (mut origin, mut digest, mut lines) = (0, Digest::default(), Lines::default());

    let is_utf8 = encoding == UTF_8 || bytes.is_ascii();
    let text = if is_utf8 { simdutf8::basic::from_utf8(bytes).ok() } else { None };
    scan::<true>(bytes, layout.dialect, true, |record| {
        let raw = &bytes[record.start..record.end];
        digest.push(Digest::of(raw));
        lines.note(origin, record.lines.0);
        let appended = match text {
            Some(text) => columns.append(text, &record),
            None => columns.decode_and_append(raw, encoding),
        };
        match appended {
            Ok(()) => origins.push(origin),
            Err(reason) => {
                unreadable
                    .push(Unreadable { row: BadRow { origin, reason }, text: encoding::show(raw, encoding) });
            }
        }
        origin += 1;
        true
    });
    if (u64::from(origin), digest) != (run.rows, run.digest) {
        return Err(changed_in_mid_run(&layout.path).at(run.place(&layout.path)));
    }

    let arrays = columns.builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef);
    let rows = Rows::from_columns(origins.into(), schema.fields().iter().cloned().zip(arrays))?;
    let (path, first_line) = (layout.path.clone(), run.start.line);
    Ok(Read {
        identity: None,
        rows,
        unreadable,
        place: Box::new(move |origin| place(&path, first_line + lines.before(origin))),
    })
}

/// For each record that does not stand one line below the last: its origin, and its lines less its origin.
#[derive(Default)]
struct Lines(Vec<(u32, i64)>);

impl Lines {
    #[inline]
    fn note(&mut self, origin: u32, lines: u64) {
        let drift = lines as i64 - i64::from(origin);
        if drift != self.0.last().map_or(0, |last| last.1) {
            self.0.push((origin, drift));
        }
    }

    fn before(&self, origin: u32) -> u64 {
        let earlier = &self.0[..self.0.partition_point(|noted| noted.0 <= origin)];
        u64::from(origin).saturating_add_signed(earlier.last().map_or(0, |last| last.1))
    }
}

struct Columns<'a> {
    layout: &'a Layout,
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
    fn decode_and_append(&mut self, raw: &[u8], encoding: &'static Encoding) -> Result<(), String> {
        let text = encoding::decode(raw, encoding).ok_or_else(|| {
            format!("the record holds bytes that are not {}; {}", encoding.name(), encoding::ADVICE)
        })?;
        let mut appended = Err("the record's quotes do not pair up".to_owned());
        scan::<true>(text.as_bytes(), self.layout.dialect, true, |record| {
            if record.end - record.start == text.len() {
                appended = self.append(&text, &record);
            }
            false
        });
        appended
    }

    #[cold]
    fn check(&self, text: &str, record: &Record<'_>) -> Result<(), String> {
        let Layout { names, width, .. } = self.layout;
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
