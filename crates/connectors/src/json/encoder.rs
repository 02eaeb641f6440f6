//! Rows as JSON objects.

use std::fmt::Write;

use arrow_array::{Array, StringArray};
use arrow_schema::Field;
use batchline_api::{Column, Result, Rows, Type, Value, Values, Zone, convert, type_of};

use super::{
    columns::JSON_KEY,
    scan::{plain_bytes, validate},
};

const SPARSE_KEY: &str = "batchline.sparse";

/// Marks a column whose key an object lacks where the value is null. It must not be the first.
pub fn left_out_when_null(mut field: Field) -> Field {
    field.metadata_mut().insert(SPARSE_KEY.to_owned(), String::new());
    field
}

/// How the text of a value is put in JSON.
#[derive(Clone, Copy)]
enum Form {
    String,
    /// Bare, but for `NaN` and the infinities, which JSON can hold only as strings.
    Number,
    Boolean,
    /// A string in the form of RFC 3339.
    Timestamp,
    Json,
}

impl Form {
    fn of(ty: Type) -> Form {
        match ty {
            Type::Boolean => Form::Boolean,
            Type::Timestamp | Type::Timestamptz => Form::Timestamp,
            _ if ty.is_number() => Form::Number,
            _ => Form::String,
        }
    }

    #[inline]
    fn write(self, out: &mut String, text: Option<&str>) -> Result<(), String> {
        let Some(text) = text else {
            out.push_str("null");
            return Ok(());
        };
        match self {
            Form::Boolean => out.push_str(text),
            Form::Number if text.ends_with(|last: char| last.is_ascii_digit()) => out.push_str(text),
            Form::Timestamp => write_timestamp(out, text),
            // Line breaks in JSON are only ever white space, and would split a record of JSON Lines.
            Form::Json => out.extend(validate(text)?.split(['\n', '\r'])),
            Form::String | Form::Number => write_string(out, text),
        }
        Ok(())
    }
}

struct Member {
    name: String,
    /// The key with its quotes and colon.
    lead: String,
    form: Form,
    is_sparse: bool,
    texts: StringArray,
}

pub struct Encoder {
    members: Vec<Member>,
}

impl Encoder {
    /// Text in the columns named in `as_json`, or read with the type `json`, is JSON and is not quoted.
    pub fn new(rows: &Rows, zone: &Zone, as_json: &[String]) -> Result<Encoder> {
        let members = rows.columns().enumerate().map(|(index, (field, array))| {
            let (name, ty) = (field.name().clone(), type_of(&field)?);
            let is_json =
                ty == Type::Text && (as_json.contains(&name) || field.metadata().contains_key(JSON_KEY));
            let mut lead = String::from(if index == 0 { "" } else { "," });
            write_string(&mut lead, &name);
            lead.push(':');
            let texts = convert::to_text(&Column { ty, array }, zone);
            let form = if is_json { Form::Json } else { Form::of(ty) };
            Ok(Member { name, lead, form, is_sparse: field.metadata().contains_key(SPARSE_KEY), texts })
        });
        Ok(Encoder { members: members.collect::<Result<_>>()? })
    }

    /// Appends a row as an object on one line, or appends nothing and gives the reason why it is bad.
    pub fn write(&self, out: &mut String, row: usize) -> Result<(), String> {
        let start = out.len();
        out.push('{');
        for Member { name, lead, form, is_sparse, texts } in &self.members {
            if *is_sparse && texts.is_null(row) {
                continue;
            }
            out.push_str(lead);
            if let Err(reason) = form.write(out, texts.is_valid(row).then(|| texts.value(row))) {
                out.truncate(start);
                return Err(format!("column {name}: {reason}"));
            }
        }
        out.push('}');
        Ok(())
    }
}

/// Appends one of a job's values, as a column of its type would be written.
pub fn write_value(out: &mut String, value: &Value) {
    // Only a column of JSON can fail.
    let _ = Form::of(value.ty).write(out, value.text.as_deref());
}

/// Appends an object with a key for each value.
pub fn write_values(out: &mut String, values: &Values) {
    out.push('{');
    for (index, (name, value)) in values.iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        write_string(out, name);
        out.push(':');
        write_value(out, value);
    }
    out.push('}');
}

pub fn write_string(out: &mut String, mut text: &str) {
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_bytes(text.as_bytes()));
        out.push_str(plain);
        match rest.as_bytes().first() {
            None => return out.push('"'),
            Some(b'"') => out.push_str("\\\""),
            Some(b'\\') => out.push_str("\\\\"),
            Some(b'\n') => out.push_str("\\n"),
            Some(b'\r') => out.push_str("\\r"),
            Some(b'\t') => out.push_str("\\t"),
            Some(control) => drop(write!(out, "\\u{control:04x}")),
        }
        text = &rest[1..];
    }
}

/// From Postgres's form, which has a space for the `T` and leaves out an offset's minutes when they are zero.
fn write_timestamp(out: &mut String, text: &str) {
    let Some((date, time)) = text.split_once(' ').filter(|_| !text.ends_with("BC")) else {
        return write_string(out, text);
    };
    let lacks_minutes = matches!(time.as_bytes(), [.., b'+' | b'-', _, _]);
    out.extend(["\"", date, "T", time, if lacks_minutes { ":00\"" } else { "\"" }]);
}
