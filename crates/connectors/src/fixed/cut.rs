//! Cuts one record into the values of its fields.

use std::ops::Range;

use batchline_api::quote;

use super::{Field, Fields, Unit, number};
use crate::text::Charset;

const RAGGED: &str = "add `ragged: true` if lines lose or gain spaces at their end";

pub struct Cutter<'a> {
    fields: &'a Fields,
    unit: Unit,
    charset: Charset,
    /// Spaces at the end of a record may be missing, or in excess.
    is_ragged: bool,
    values: String,
    /// Where the value of each named field ends.
    ends: Vec<usize>,
}

impl<'a> Cutter<'a> {
    pub fn new(fields: &'a Fields, unit: Unit, charset: Charset, is_ragged: bool) -> Cutter<'a> {
        Cutter { fields, unit, charset, is_ragged, values: String::new(), ends: Vec::new() }
    }

    /// Those of the last record that was cut well, for each named field. A blank one is null.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Option<&str>> {
        self.ends.iter().scan(0, |start, &end| {
            let value = &self.values[std::mem::replace(start, end)..end];
            Some((!value.is_empty()).then_some(value))
        })
    }

    /// `text` is the record itself, where it is known to need no decoding. An error says why the row is bad.
    #[inline]
    pub fn cut(&mut self, record: &[u8], text: Option<&str>) -> Result<(), String> {
        self.values.clear();
        self.ends.clear();
        let decoded;
        let charset = self.charset;
        let text = match text.or_else(|| charset.as_str(record)) {
            None if self.unit == Unit::Chars => {
                decoded = charset.decode(record).ok_or_else(|| charset.refusal("the record"))?;
                Some(&*decoded)
            }
            text => text,
        };
        match text {
            Some(text) if self.unit == Unit::Chars && !text.is_ascii() => {
                let mut rest = text;
                self.each_field(record, text.chars().count(), |range, out| {
                    let value;
                    (value, rest) =
                        rest.split_at(rest.char_indices().nth(range.len()).map_or(rest.len(), |it| it.0));
                    out(value)
                })
            }
            Some(text) => self.each_field(record, text.len(), |range, out| out(text.get(range)?)),
            None => {
                let mut decoded = String::new();
                self.each_field(record, record.len(), |range, out| {
                    out(charset.decode_into(&record[range], &mut decoded)?)
                })
            }
        }
    }

    /// `with_text` hands on the text of a range of units, or gives `None` if those are not text.
    #[inline]
    fn each_field(
        &mut self,
        record: &[u8],
        length: usize,
        mut with_text: impl FnMut(Range<usize>, &mut dyn FnMut(&str) -> Option<()>) -> Option<()>,
    ) -> Result<(), String> {
        let (fields, mut start) = (self.fields, 0);
        if length != fields.width {
            self.check_length(record, length)?;
        }
        for (index, field) in fields.all.iter().enumerate() {
            let (range, mut taken) = (start.min(length)..(start + field.width).min(length), Ok(()));
            start += field.width;
            let is_text = with_text(range, &mut |text| {
                taken = self.take(field, text.trim_matches(' '));
                Some(())
            });
            if is_text.is_none() {
                taken = Err(self.not_text(record));
            }
            taken.map_err(|reason| format!("{}: {reason}", label(field, index)))?;
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, field: &Field, text: &str) -> Result<(), String> {
        if let Some(value) = field.value.as_ref().filter(|value| value.trim_matches(' ') != text) {
            return Err(format!("expected {}, found {}", quote(value), quote(text)));
        }
        if field.name.is_none() {
            return Ok(());
        }
        if text.is_empty()
            || !field.column_type().is_number()
            || !number::respell(&mut self.values, text, field)
        {
            // Any other spelling might be read as a number that lacks the implied point.
            if field.implied_decimals > 0 && !text.is_empty() {
                return Err(format!("{} is not digits with a sign, as `implied_decimals` asks", quote(text)));
            }
            self.values.push_str(text);
        }
        self.ends.push(self.values.len());
        Ok(())
    }

    #[cold]
    fn not_text(&self, record: &[u8]) -> String {
        match self.charset.decode(record) {
            Some(_) => {
                "the field ends within a character; add `unit: chars` if widths count those".to_owned()
            }
            None => self.charset.refusal("the field"),
        }
    }

    fn check_length(&self, record: &[u8], length: usize) -> Result<(), String> {
        let width = self.fields.width;
        let has_spare_spaces =
            record.iter().rev().take(length.saturating_sub(width)).all(|&byte| byte == b' ');
        // A number that is cut short would read as another.
        let mut start = 0;
        let cut_number = self.fields.all.iter().enumerate().find(|(_, field)| {
            start += field.width;
            (start - field.width + 1..start).contains(&length) && field.column_type().is_number()
        });
        let (unit, other_unit, other_length) = match self.unit {
            _ if record.is_ascii() => ("characters", "", None),
            Unit::Bytes => ("bytes", "chars", self.charset.decode(record).map(|text| text.chars().count())),
            // A trimmed line can have any number of bytes.
            Unit::Chars => ("characters", "bytes", (!self.is_ragged).then_some(record.len())),
        };
        let advice = match cut_number {
            _ if other_length == Some(width) => format!("; write `unit: {other_unit}` if widths count those"),
            _ if self.charset.decode(record).is_none() => format!("; {}", self.charset.refusal("it")),
            Some((index, field)) => format!(", which ends within {}", label(field, index)),
            None if has_spare_spaces && self.is_ragged => return Ok(()),
            None if has_spare_spaces => format!("; {RAGGED}"),
            None if length.is_multiple_of(width) => {
                "; add `lines: false` if records have no line ending".to_owned()
            }
            None => String::new(),
        };
        Err(format!("expected {width} {unit}, found {length}{advice}"))
    }
}

#[cold]
fn label(field: &Field, index: usize) -> String {
    field.name.as_ref().map_or_else(|| format!("field {}", index + 1), |name| format!("column {name}"))
}
