//! Each chunk's part is a Parquet file, and parts are joined by copying their column chunks.

use std::{fs::File, sync::Arc};

use arrow_array::{
    ArrayRef, RecordBatch, RecordBatchReader,
    cast::AsArray,
    types::{Date32Type, Time64MicrosecondType, TimestampMicrosecondType},
};
use arrow_schema::{FieldRef, Schema};
use arrow_select::concat::concat_batches;
use batchline_api::{
    BadRow, Column, Cx, Failure, Located, Node, Result, Rows, Setup, Sifted, Sink, Type, Zone, convert,
    to_json, type_of,
    values::time::{MICROS_PER_DAY, is_infinite},
};
use bytes::Bytes;
use parquet::{
    arrow::{
        ArrowSchemaConverter, ArrowWriter,
        arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
        arrow_writer::ArrowWriterOptions,
    },
    basic::Compression as Codec,
    column::writer::ColumnCloseResult,
    errors::ParquetError,
    file::{
        metadata::{KeyValue, ParquetMetaDataReader},
        properties::{EnabledStatistics, WriterProperties},
        reader::ChunkReader,
        writer::SerializedFileWriter,
    },
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{NUMERIC_KEY, footer::is_marked_numeric};
use crate::output::{self, Destination, Format, Out, join_failure};

/// The parts that settle the file's types.
const FIRST_PARTS: usize = 64;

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
    /// Default: `snappy`.
    #[serde(default)]
    compression: Encoding,
}

/// Parquet as a format of output, by its compression.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Snappy,
    Zstd,
    Gzip,
    None,
}

pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Options { resource, path, overwrite, compression } = options.read()?;
    output::sink(Destination { resource, path, overwrite }, compression, setup)
}

type Columns = Vec<(String, Type)>;

fn failure(error: ParquetError) -> Failure {
    match error {
        ParquetError::External(cause) if cause.is::<std::io::Error>() => {
            cause.downcast().map_or_else(|it| Failure::fatal(it.to_string()), |it| join_failure(*it))
        }
        other => Failure::fatal(format!("cannot write the Parquet file: {other}")),
    }
}

fn columns_of(schema: &Schema) -> Result<Columns> {
    schema.fields().iter().map(|field| Ok((field.name().clone(), type_of(field)?))).collect()
}

fn schema_of(columns: &Columns) -> Schema {
    Schema::new(columns.iter().map(|(name, ty)| Column::field(name, *ty)).collect::<Vec<_>>())
}

/// The rows whose value other programs would take for something else.
fn unfit(rows: &Rows, name: &str, ty: Type, array: &ArrayRef) -> Vec<BadRow> {
    fn find<T>(values: impl IntoIterator<Item = Option<T>>, is_unfit: impl Fn(T) -> bool) -> Vec<usize> {
        values.into_iter().enumerate().filter_map(|(at, value)| is_unfit(value?).then_some(at)).collect()
    }
    let found = match ty {
        Type::Date => find(array.as_primitive::<Date32Type>(), |days| matches!(days, i32::MIN | i32::MAX)),
        Type::Time => find(array.as_primitive::<Time64MicrosecondType>(), |it| it >= MICROS_PER_DAY),
        Type::Timestamp | Type::Timestamptz => {
            find(array.as_primitive::<TimestampMicrosecondType>(), is_infinite)
        }
        Type::Numeric => {
            find(array.as_string::<i32>(), |it| !it.ends_with(|last: char| last.is_ascii_digit()))
        }
        _ => Vec::new(),
    };
    let bad = found.into_iter().map(|at| {
        let text = convert::to_text(&Column { ty, array: array.slice(at, 1) }, &Zone::default());
        let advice = "filter it out, or cast the column to text";
        rows.bad_row(at, format!("column {name}: a Parquet {ty} cannot be {}; {advice}", text.value(0)))
    });
    bad.collect()
}

/// The same values in another type, if none of them changes.
fn recast(name: &str, column: Column, ty: Type) -> Result<(FieldRef, ArrayRef)> {
    let (field, zone) = (Arc::new(Column::field(name, ty)), Zone::default());
    let texts = convert::to_text(&column, &zone);
    let array = convert::from_text(&texts, ty, &zone, None).array;
    if convert::to_text(&Column { ty, array: array.clone() }, &zone) != texts {
        let message = format!("column `{name}` is {ty} in some rows and {} in others", column.ty);
        return Err(Failure::fatal(message).advise("give it one type, and do the step afresh with `--from`"));
    }
    Ok((field, array))
}

struct Part {
    file: File,
    footer: ArrowReaderMetadata,
    columns: Columns,
}

impl Part {
    fn open(file: File) -> Result<Part> {
        let footer = ArrowReaderMetadata::load(&file, Default::default()).map_err(failure)?;
        let mut columns = columns_of(footer.schema())?;
        let numerics = columns.iter_mut().filter(|(name, _)| is_marked_numeric(footer.metadata(), name));
        numerics.for_each(|(_, ty)| *ty = Type::Numeric);
        Ok(Part { file, footer, columns })
    }

    fn rows_as(self, wanted: &Columns) -> Result<RecordBatch> {
        if !self.columns.iter().map(|it| &it.0).eq(wanted.iter().map(|it| &it.0)) {
            return Err(Failure::fatal("the parts of the output have different columns")
                .advise("do the step afresh with `batchline restart ID --from STEP`"));
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file, self.footer).build();
        let reader = reader.map_err(failure)?;
        let schema = reader.schema();
        let batch = reader.collect::<Result<Vec<_>, _>>().and_then(|all| concat_batches(&schema, &all));
        let rows = Rows::new(batch.map_err(|error| failure(error.into()))?);
        let columns =
            rows.columns().zip(&self.columns).zip(wanted).map(|(((field, array), (name, from)), (_, to))| {
                if from == to { Ok((field, array)) } else { recast(name, Column { ty: *from, array }, *to) }
            });
        Ok(Rows::from_columns(rows.origin.clone(), columns.collect::<Result<Vec<_>>>()?)?.batch)
    }
}

/// A `numeric(p,s)` column comes as plain `numeric` in a chunk that held a NaN, and a narrow integer fits a wide one.
fn settle(parts: &[Part]) -> Columns {
    let mut columns = parts.first().map(|part| part.columns.clone()).unwrap_or_default();
    for part in parts {
        for ((_, ty), &(_, other)) in columns.iter_mut().zip(&part.columns) {
            if let (Type::Numeric, Type::Decimal { .. })
            | (Type::SmallInt, Type::Integer)
            | (Type::SmallInt | Type::Integer, Type::BigInt) = (*ty, other)
            {
                *ty = other;
            }
        }
    }
    columns
}

fn copy(part: &impl ChunkReader, file: &mut SerializedFileWriter<&mut dyn Out>) -> Result<(), ParquetError> {
    for group in ParquetMetaDataReader::new().parse_and_finish(part)?.row_groups() {
        let mut joined = file.next_row_group()?;
        for chunk in group.columns() {
            let closed = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            joined.append_column(part, closed)?;
        }
        joined.close()?;
    }
    Ok(())
}

impl Encoding {
    fn properties(&self, columns: &Columns) -> WriterProperties {
        let numerics: Vec<_> = columns.iter().filter(|it| it.1 == Type::Numeric).map(|it| &it.0).collect();
        let mark = KeyValue::new(NUMERIC_KEY.to_owned(), to_json(&numerics).to_string());
        let codec = match self {
            Encoding::Snappy => Codec::SNAPPY,
            Encoding::Zstd => Codec::ZSTD(Default::default()),
            Encoding::Gzip => Codec::GZIP(Default::default()),
            Encoding::None => Codec::UNCOMPRESSED,
        };
        WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata((!numerics.is_empty()).then(|| vec![mark]))
            .build()
    }

    fn part(&self, batch: &RecordBatch, columns: &Columns) -> Result<Vec<u8>, ParquetError> {
        let options = ArrowWriterOptions::new().with_properties(self.properties(columns));
        let options = options.with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options)?;
        writer.write(batch)?;
        writer.into_inner()
    }
}

impl Format for Encoding {
    fn ending(&self) -> String {
        "parquet".to_owned()
    }

    fn encode(&self, _cx: &Cx, rows: &Rows) -> Result<(Vec<u8>, Vec<BadRow>)> {
        let columns = columns_of(rows.batch.schema_ref())?;
        if columns.is_empty() && !rows.is_empty() {
            return Err(Failure::fatal("the rows have no columns to write"));
        }
        let bad =
            columns.iter().zip(rows.batch.columns()).flat_map(|((name, ty), it)| unfit(rows, name, *ty, it));
        let Sifted { rows, bad } = rows.sift(bad.collect())?;
        Ok((self.part(&rows.batch, &columns).map_err(failure)?, bad))
    }

    fn join(&self, parts: &mut dyn Iterator<Item = Result<File>>, out: &mut dyn Out) -> Result<()> {
        let mut parts = parts.map(|file| Part::open(file?));
        let first = parts.by_ref().take(FIRST_PARTS).collect::<Result<Vec<_>>>()?;
        let columns = settle(&first);
        let schema = ArrowSchemaConverter::new().convert(&schema_of(&columns)).map_err(failure)?;
        let file = SerializedFileWriter::new(out, schema.root_schema_ptr(), self.properties(&columns).into());
        let mut file = file.map_err(failure)?;
        for part in first.into_iter().map(Ok).chain(parts) {
            let copied = match part? {
                part if part.columns == columns => copy(&part.file, &mut file),
                part => self
                    .part(&part.rows_as(&columns)?, &columns)
                    .and_then(|it| copy(&Bytes::from(it), &mut file)),
            };
            copied.map_err(failure)?;
        }
        file.close().map(drop).map_err(failure)
    }
}
