//! COPY's binary and text formats, and the binary form of arrays.

use arrow_array::{
    Array, BooleanArray, StringArray,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::NullBuffer;
use batchline_api::{Type, values::time::MICROS_PER_DAY};

use super::{cast::Cells, form::Form, literal::parse_uuid, numeric};
use crate::postgres::datum::Datum;

/// The signature, no flags and no extension.
pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const JSONB_VERSION: u8 = 1;
/// From 1970, where our dates begin, to 2000, where the server's do.
pub const EPOCH_DAYS: i32 = 10_957;
/// Small enough to stay in the processor's cache, and to keep the server fed while we encode.
const PIECE_BYTES: usize = 64 << 10;

pub enum Encoder<'a> {
    Binary(Vec<BinaryColumn<'a>>),
    Text(Vec<StringArray>),
}

type BinaryColumn<'a> = (Option<&'a NullBuffer>, Values<'a>);

/// A column as the parameter of a statement.
pub enum SqlArray<'a> {
    Binary(BinaryColumn<'a>, Oids),
    Text(StringArray),
}

/// The catalog's numbers for a type and for an array of it.
type Oids = (u32, u32);
const TEXT_OIDS: Oids = (25, 1009);

pub enum Values<'a> {
    Boolean(&'a BooleanArray),
    SmallInt(&'a [i16]),
    Integer(&'a [i32]),
    /// With what is subtracted to move a timestamp to the server's epoch.
    BigInt(&'a [i64], i64),
    Real(&'a [f32]),
    Double(&'a [f64]),
    Date(&'a [i32]),
    Decimal(&'a [i128], u8),
    Numeric(&'a StringArray),
    Text(&'a [i32], &'a [u8]),
    Jsonb(&'a StringArray),
    Uuid(&'a StringArray),
}

impl<'a> Values<'a> {
    fn of(cells: &'a Cells) -> Option<Values<'a>> {
        let array = &cells.column.array;
        Some(match (cells.column.ty, cells.form) {
            _ if !cells.literals.is_empty() => return None,
            (_, Form::Other(_)) => return None,
            (Type::Text, Form::Jsonb) => Values::Jsonb(array.as_string()),
            (Type::Text, Form::Uuid) => Values::Uuid(array.as_string()),
            (Type::Text, _) => {
                Values::Text(array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data())
            }
            (Type::Numeric, _) => Values::Numeric(array.as_string()),
            (Type::Boolean, _) => Values::Boolean(array.as_boolean()),
            (Type::SmallInt, _) => Values::SmallInt(array.as_primitive::<Int16Type>().values()),
            (Type::Integer, _) => Values::Integer(array.as_primitive::<Int32Type>().values()),
            (Type::BigInt, _) => Values::BigInt(array.as_primitive::<Int64Type>().values(), 0),
            (Type::Real, _) => Values::Real(array.as_primitive::<Float32Type>().values()),
            (Type::Double, _) => Values::Double(array.as_primitive::<Float64Type>().values()),
            (Type::Decimal { scale, .. }, _) => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values(), scale)
            }
            (Type::Date, _) => Values::Date(array.as_primitive::<Date32Type>().values()),
            (Type::Time, _) => Values::BigInt(array.as_primitive::<Time64MicrosecondType>().values(), 0),
            (Type::Timestamp | Type::Timestamptz, _) => Values::BigInt(
                array.as_primitive::<TimestampMicrosecondType>().values(),
                i64::from(EPOCH_DAYS) * MICROS_PER_DAY,
            ),
        })
    }

    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>, row: usize) {
        match *self {
            Values::Boolean(values) => put_field(out, &[values.value(row).into()]),
            Values::SmallInt(values) => put_field(out, &values[row].to_be_bytes()),
            Values::Integer(values) => put_field(out, &values[row].to_be_bytes()),
            // Infinity is the end of the range in either epoch.
            Values::BigInt(values, _) if values[row] == i64::MAX => put_field(out, &i64::MAX.to_be_bytes()),
            Values::Date(values) if values[row] == i32::MAX => put_field(out, &i32::MAX.to_be_bytes()),
            Values::BigInt(values, epoch) => put_field(out, &values[row].saturating_sub(epoch).to_be_bytes()),
            Values::Real(values) => put_field(out, &values[row].to_be_bytes()),
            Values::Double(values) => put_field(out, &values[row].to_be_bytes()),
            Values::Date(values) => put_field(out, &values[row].saturating_sub(EPOCH_DAYS).to_be_bytes()),
            Values::Decimal(values, scale) => numeric::put_scaled(out, values[row], scale),
            Values::Numeric(texts) => numeric::put_plain(out, texts.value(row)),
            Values::Text(offsets, bytes) => {
                put_field(out, &bytes[offsets[row] as usize..offsets[row + 1] as usize])
            }
            Values::Jsonb(texts) => {
                let text = texts.value(row).as_bytes();
                out.extend_from_slice(&(text.len() as u32 + 1).to_be_bytes());
                out.push(JSONB_VERSION);
                out.extend_from_slice(text);
            }
            // A text that is no uuid was a misfit, and its row is never sent.
            Values::Uuid(texts) => {
                put_field(out, &parse_uuid(texts.value(row)).unwrap_or_default().to_be_bytes())
            }
        }
    }
}

#[inline(always)]
fn put_field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

impl<'a> Encoder<'a> {
    /// `None` if some type or value has no binary form here.
    pub fn binary(columns: &'a [Cells]) -> Option<Encoder<'a>> {
        columns.iter().map(binary_column).collect::<Option<_>>().map(Encoder::Binary)
    }

    pub fn format(&self) -> &'static str {
        if matches!(self, Encoder::Binary(_)) { "binary" } else { "text" }
    }

    /// A buffer that holds the start of the stream.
    pub fn start(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
        if matches!(self, Encoder::Binary(_)) {
            out.extend_from_slice(BINARY_HEADER);
        }
        out
    }

    /// Encodes the first of `rows` until there is enough to send, and gives the rest.
    pub fn fill<'r>(&self, out: &mut Vec<u8>, mut rows: &'r [u32]) -> &'r [u32] {
        while let (Some((&row, rest)), true) = (rows.split_first(), out.len() < PIECE_BYTES) {
            match self {
                Encoder::Binary(columns) => put_binary_row(out, columns, row as usize),
                Encoder::Text(columns) => put_text_row(out, columns, row as usize),
            }
            rows = rest;
        }
        if rows.is_empty() && matches!(self, Encoder::Binary(_)) {
            out.extend_from_slice(&(-1_i16).to_be_bytes());
        }
        rows
    }
}

impl<'a> SqlArray<'a> {
    /// In text, if its type or some value has no binary form here.
    pub fn of(cells: &'a Cells) -> SqlArray<'a> {
        let oids = match (cells.column.ty, cells.form) {
            (Type::Text, Form::Jsonb) => (3802, 3807),
            (Type::Text, Form::Uuid) => (2950, 2951),
            (Type::Text, _) => TEXT_OIDS,
            (Type::Boolean, _) => (16, 1000),
            (Type::SmallInt, _) => (21, 1005),
            (Type::Integer, _) => (23, 1007),
            (Type::BigInt, _) => (20, 1016),
            (Type::Real, _) => (700, 1021),
            (Type::Double, _) => (701, 1022),
            (Type::Decimal { .. } | Type::Numeric, _) => (1700, 1231),
            (Type::Date, _) => (1082, 1182),
            (Type::Time, _) => (1083, 1183),
            (Type::Timestamp, _) => (1114, 1115),
            (Type::Timestamptz, _) => (1184, 1185),
        };
        binary_column(cells)
            .map_or_else(|| SqlArray::Text(cells.texts()), |column| SqlArray::Binary(column, oids))
    }

    pub fn encode(&self, rows: &[u32]) -> Datum {
        match self {
            SqlArray::Binary(column, oids) => encode_array(column, *oids, rows),
            SqlArray::Text(texts) => encode_array(
                &(texts.nulls(), Values::Text(texts.value_offsets(), texts.value_data())),
                TEXT_OIDS,
                rows,
            ),
        }
    }
}

fn encode_array(column: &BinaryColumn<'_>, (element, array): Oids, rows: &[u32]) -> Datum {
    // One dimension, whether there may be nulls, the elements' type, the length and the lower bound.
    let header = [1, column.0.is_some().into(), element, rows.len() as u32, 1];
    let mut out: Vec<u8> = header.into_iter().flat_map(u32::to_be_bytes).collect();
    rows.iter().for_each(|&row| put_cell(&mut out, column, row as usize));
    Datum::new(array, out)
}

fn binary_column(cells: &Cells) -> Option<BinaryColumn<'_>> {
    Some((cells.column.array.nulls().filter(|nulls| nulls.null_count() > 0), Values::of(cells)?))
}

#[inline(always)]
fn put_cell(out: &mut Vec<u8>, (nulls, values): &BinaryColumn<'_>, row: usize) {
    if nulls.is_some_and(|nulls| nulls.is_null(row)) {
        out.extend_from_slice(&(-1_i32).to_be_bytes());
    } else {
        values.put(out, row);
    }
}

#[inline]
fn put_binary_row(out: &mut Vec<u8>, columns: &[BinaryColumn<'_>], row: usize) {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for column in columns {
        put_cell(out, column, row);
    }
}

fn put_text_row(out: &mut Vec<u8>, columns: &[StringArray], row: usize) {
    for texts in columns {
        if texts.is_null(row) {
            out.extend_from_slice(b"\\N");
        } else {
            for byte in texts.value(row).bytes() {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    _ => out.push(byte),
                }
            }
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}
