//! A file's footer, and the columns that a job takes from it.

use std::{collections::HashSet, ops::Range, sync::Arc};

use arrow_schema::{FieldRef, Schema};
use batchline_api::{Column, Failure, Result, Type, suggest};
use parquet::{
    arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels},
    basic::{Repetition, Type as Physical},
    errors::ParquetError,
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
    schema::types::{SchemaDescriptor, Type as Node},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{NUMERIC_KEY, damaged, leaf::Leaf, options::Options, thrift::Cursor, too_large};
use crate::{files::Stored, json};

const FOOTER_BYTES_MAX: u64 = 128 << 20;
const FIXED_BYTES_MAX: i32 = 1 << 20;
const NESTING_MAX: usize = 64;

pub struct Footer {
    pub metadata: ParquetMetaData,
    pub digest: u64,
    /// The number of rows before each row group, and last of all rows.
    starts: Vec<u64>,
    /// In the order of the job's `columns`.
    pub picked: Vec<Picked>,
    /// The file's numbers for the leaves of those columns, ascending.
    pub leaves: Vec<usize>,
    /// Has Arrow give each leaf as it is stored.
    pub levels: FieldLevels,
}

pub struct Picked {
    pub field: FieldRef,
    pub leaves: Vec<Leaf>,
    pub is_nested: bool,
}

impl Footer {
    pub fn read(file: &Stored, options: &Options) -> Result<Footer> {
        let bytes = fetch(file)?;
        check_nesting(&bytes)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&bytes).map_err(damaged)?;
        let mut starts = vec![0_u64];
        for group in metadata.row_groups() {
            let rows = u64::try_from(group.num_rows()).ok();
            let end = rows.and_then(|rows| starts.last()?.checked_add(rows));
            starts.push(end.ok_or_else(|| damaged("a row group has an impossible number of rows"))?);
        }
        if starts.last().copied() != metadata.file_metadata().num_rows().try_into().ok() {
            return Err(damaged("its row groups do not add up to the rows that it claims"));
        }
        let schema = metadata.file_metadata().schema_descr();
        let roots = pick(schema, options)?;
        let mut leaves_of = vec![Vec::new(); schema.root_schema().get_fields().len()];
        (0..schema.num_columns()).for_each(|leaf| leaves_of[schema.get_column_root_idx(leaf)].push(leaf));
        let picked = roots.iter().map(|&root| describe(&metadata, root, &leaves_of[root], options));
        let picked = picked.collect::<Result<_>>()?;
        let mut leaves: Vec<_> = roots.iter().flat_map(|&root| leaves_of[root].clone()).collect();
        leaves.sort_unstable();
        let bare = SchemaDescriptor::new(Arc::new(bare(schema.root_schema()).map_err(damaged)?));
        let levels = parquet_to_arrow_field_levels(&bare, ProjectionMask::roots(&bare, roots), None);
        let levels = levels.map_err(damaged)?;
        Ok(Footer { digest: xxh3_64(&bytes), starts, picked, leaves, levels, metadata })
    }

    pub fn schema(&self) -> Schema {
        Schema::new(self.picked.iter().map(|it| it.field.clone()).collect::<Vec<_>>())
    }

    pub fn rows(&self) -> u64 {
        self.starts.last().copied().unwrap_or(0)
    }

    /// The row group that holds a row, with all its rows.
    pub fn group_of(&self, row: u64) -> Option<(usize, Range<u64>)> {
        let next = self.starts.partition_point(|&start| start <= row);
        Some((next - 1, self.starts[next - 1]..*self.starts.get(next)?))
    }

    /// Of all that gives a meaning to the bytes of a page.
    pub fn columns_digest(&self) -> u64 {
        let schema = self.metadata.file_metadata().schema_descr();
        let columns = self.leaves.iter().map(|&leaf| {
            let it = schema.column(leaf);
            let levels = (it.max_def_level(), it.max_rep_level());
            format!("{} {} {levels:?} {:?};", it.path(), it.physical_type(), Leaf::of(&it))
        });
        xxh3_64(columns.collect::<String>().as_bytes())
    }
}

fn fetch(file: &Stored) -> Result<Vec<u8>> {
    let mut tail = [0; 8];
    if file.len() >= 12 {
        file.read_at(&mut tail, file.len() - 8)?;
    }
    let [a, b, c, d, magic @ ..] = tail;
    let len = u64::from(u32::from_le_bytes([a, b, c, d]));
    match &magic {
        b"PARE" => Err(Failure::fatal("the Parquet file is encrypted").advise("decrypt it first")),
        b"PAR1" if len > file.len() - 12 => Err(damaged("its footer claims to be longer than the file")),
        b"PAR1" if len > FOOTER_BYTES_MAX => Err(too_large(format!("the footer has {len} bytes"))),
        b"PAR1" => {
            let mut bytes = vec![0; len as usize];
            file.read_at(&mut bytes, file.len() - 8 - len)?;
            Ok(bytes)
        }
        _ => Err(Failure::fatal("the file does not end as Parquet does: it is cut short, or is not Parquet")
            .advise("get a whole copy of it, or use the reader for its format")),
    }
}

/// The schema is a flat list that is made a tree by recursion, with room for as many children as are claimed.
fn check_nesting(footer: &[u8]) -> Result<()> {
    // Each element has a type if it is a leaf, and otherwise a number of children.
    let (mut open, mut deepest) = (Vec::<i64>::new(), 0);
    let walked = Cursor(footer).walk(&mut |path, value| {
        if matches!((path, value), ([2, 1], _) | ([2, 5], 1..)) {
            open.last_mut().into_iter().for_each(|children| *children -= 1);
            open.extend((path == [2, 5]).then_some(value));
            deepest = deepest.max(open.len());
            while open.pop_if(|children| *children == 0).is_some() {}
        }
    });
    if deepest > NESTING_MAX {
        return Err(Failure::fatal(format!("its columns are nested more than {NESTING_MAX} deep")));
    }
    let is_possible = open.iter().all(|&children| children < footer.len() as i64);
    walked.filter(|()| is_possible).ok_or_else(|| damaged("its footer cannot be read"))
}

fn pick(schema: &SchemaDescriptor, options: &Options) -> Result<Vec<usize>> {
    let names: Vec<_> = schema.root_schema().get_fields().iter().map(|it| it.name()).collect();
    let mut seen = HashSet::new();
    let is_picked = |name: &str| options.columns.is_empty() || options.columns.contains_key(name);
    if let Some(name) = names.iter().find(|name| is_picked(name) && !seen.insert(**name)) {
        return Err(Failure::fatal(format!("the file has two columns named `{name}`"))
            .advise("list the other columns in `columns`"));
    }
    match (names.len(), options.columns.len()) {
        (0, _) => return Err(Failure::fatal("the file has no columns")),
        (all, 0) => return Ok((0..all).collect()),
        _ => {}
    }
    let roots = options.columns.iter().map(|(name, declared)| {
        names.iter().position(|it| it == name).ok_or_else(|| {
            Failure::fatal(format!("the file has no column `{name}`"))
                .on_line(declared.line)
                .advise(suggest(name, &names))
        })
    });
    roots.collect()
}

fn describe(metadata: &ParquetMetaData, root: usize, leaves: &[usize], options: &Options) -> Result<Picked> {
    let schema = metadata.file_metadata().schema_descr();
    let node = &schema.root_schema().get_fields()[root];
    let name = node.name();
    let refuse = |why: &str| {
        Failure::fatal(format!("column `{name}` {why}")).advise("list the other columns in `columns`")
    };
    let leaves = leaves.iter().map(|&leaf| match schema.column(leaf) {
        it if it.type_length() > FIXED_BYTES_MAX => Err(refuse("has fixed values of more than 1 MiB")),
        it => Leaf::of(&it).ok_or_else(|| refuse("has a type that cannot be read")),
    });
    let mut leaves = leaves.collect::<Result<Vec<_>>>()?;
    let is_nested = node.is_group() || node.get_basic_info().repetition() == Repetition::REPEATED;
    let declared = options.columns.get(name);
    let ty = match &mut leaves[..] {
        [] => return Err(refuse("is a group with nothing in it")),
        [leaf] if !is_nested => {
            if *leaf == Leaf::Text && is_marked_numeric(metadata, name) {
                *leaf = Leaf::NumericText;
            }
            let is_int96 = node.get_physical_type() == parquet::basic::Type::INT96;
            *leaf = leaf.asked_as(declared.and_then(|it| it.ty), options.timestamps.is_some(), is_int96);
            leaf.ty()
        }
        _ => Type::Text,
    };
    let mut field = Column::field(name, ty);
    if ty == Type::Text && (is_nested || leaves == [Leaf::Json] || declared.is_some_and(|it| it.is_json)) {
        let mut as_json = json::Columns::of_keys([name.to_owned()]);
        as_json.declared[0].is_json = true;
        field = as_json.schema().field(0).clone();
    }
    Ok(Picked { field: Arc::new(field), leaves, is_nested })
}

pub fn is_marked_numeric(metadata: &ParquetMetaData, name: &str) -> bool {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let list = pairs.find(|it| it.key == NUMERIC_KEY).and_then(|it| it.value.as_deref());
    list.and_then(|it| serde_json::from_str::<Vec<String>>(it).ok())
        .is_some_and(|it| it.contains(&name.into()))
}

/// The same tree with no meaning given to its leaves. An INT96 is encoded just as twelve bytes are.
fn bare(node: &Node) -> Result<Node, ParquetError> {
    let info = node.get_basic_info();
    let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
    match *node {
        Node::PrimitiveType { physical_type, type_length, .. } => {
            let (physical, length) = match physical_type {
                Physical::INT96 => (Physical::FIXED_LEN_BYTE_ARRAY, 12),
                other => (other, type_length),
            };
            let leaf = Node::primitive_type_builder(info.name(), physical);
            leaf.with_length(length).with_repetition(repetition).build()
        }
        Node::GroupType { ref fields, .. } => Node::group_type_builder(info.name())
            .with_converted_type(info.converted_type())
            .with_repetition(repetition)
            .with_fields(fields.iter().map(|it| bare(it).map(Arc::new)).collect::<Result<_, _>>()?)
            .build(),
    }
}
