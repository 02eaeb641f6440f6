//! Lists, structs and maps as JSON text.

use std::{ops::Range, slice};

use arrow_array::{Array, ArrayRef, StringArray, cast::AsArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use batchline_api::{
    Column, Result, Type, Value, Zone,
    convert::{self, Converted},
};

use super::{
    damaged,
    decode::too_wide,
    leaf::{self, Finer, Leaf},
    window::WINDOW_BYTES_MAX,
};
use crate::json;

const TEXT_BYTES_MAX: usize = WINDOW_BYTES_MAX as usize / 2;

pub fn to_json(array: &ArrayRef, leaves: &[Leaf]) -> Result<Converted<ArrayRef>> {
    let tree =
        Tree::new(array, &mut leaves.iter()).ok_or_else(|| damaged("a column has an unknown shape"))?;
    let mut room = Some(TEXT_BYTES_MAX);
    let converted = leaf::texts(array, |out, at| {
        let written = room.map_or(Ok(()), |_| tree.write(out, at));
        room = room.and_then(|room| room.checked_sub(out.len()));
        written
    });
    room.map(|_| converted).ok_or_else(too_wide)
}

struct Tree {
    nulls: Option<NullBuffer>,
    shape: Shape,
}

enum Shape {
    /// `ty` says how the text is put in JSON. With none, it is JSON.
    Leaf {
        ty: Option<Type>,
        texts: StringArray,
        misfits: Vec<(usize, String)>,
    },
    List(OffsetBuffer<i32>, Box<Tree>),
    Map(OffsetBuffer<i32>, Box<[Tree; 2]>),
    Struct(Vec<(String, Tree)>),
}

impl Tree {
    fn new(array: &ArrayRef, leaves: &mut slice::Iter<'_, Leaf>) -> Option<Tree> {
        let shape = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List(list.offsets().clone(), Box::new(Tree::new(list.values(), leaves)?))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries = [Tree::new(map.keys(), leaves)?, Tree::new(map.values(), leaves)?];
                Shape::Map(map.offsets().clone(), Box::new(entries))
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let members =
                    members.map(|(field, array)| Some((field.name().clone(), Tree::new(array, leaves)?)));
                Shape::Struct(members.collect::<Option<_>>()?)
            }
            _ => {
                let (leaf, ty) = match *leaves.next()? {
                    Leaf::Clock { ty, nanos, .. } => {
                        (Leaf::Clock { ty, nanos, finer: Finer::AsText }, Some(ty))
                    }
                    leaf => (leaf, (leaf != Leaf::Json).then_some(leaf.ty())),
                };
                let Converted { array, misfits } = leaf.convert(array);
                let texts = convert::to_text(&Column { ty: leaf.ty(), array }, &Zone::default());
                Shape::Leaf { ty, texts, misfits }
            }
        };
        Some(Tree { nulls: array.nulls().cloned(), shape })
    }

    fn write(&self, out: &mut String, at: usize) -> Result<(), String> {
        let items = |offsets: &OffsetBuffer<i32>| offsets[at] as usize..offsets[at + 1] as usize;
        match &self.shape {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) => out.push_str("null"),
            Shape::Leaf { ty, texts, misfits } => {
                if let Ok(found) = misfits.binary_search_by_key(&at, |misfit| misfit.0) {
                    return Err(misfits[found].1.clone());
                }
                let text = texts.is_valid(at).then(|| texts.value(at));
                match *ty {
                    Some(ty) => json::write_value(out, &Value { ty, text: text.map(Into::into) }),
                    None => out.push_str(json::validate(text.unwrap_or("null"))?),
                }
            }
            Shape::List(offsets, item) => {
                enclose(out, ['[', ']'], items(offsets), |out, at| item.write(out, at))?
            }
            Shape::Map(offsets, entries) => enclose(out, ['{', '}'], items(offsets), |out, at| {
                let start = out.len();
                entries[0].write(out, at)?;
                if !out[start..].starts_with('"') {
                    let key = out.split_off(start);
                    json::write_string(out, &key);
                }
                out.push(':');
                entries[1].write(out, at)
            })?,
            Shape::Struct(members) => enclose(out, ['{', '}'], 0..members.len(), |out, index| {
                json::write_string(out, &members[index].0);
                out.push(':');
                members[index].1.write(out, at)
            })?,
        }
        Ok(())
    }
}

fn enclose(
    out: &mut String,
    [open, close]: [char; 2],
    items: Range<usize>,
    write: impl Fn(&mut String, usize) -> Result<(), String>,
) -> Result<(), String> {
    out.push(open);
    for index in items.clone() {
        // The whole chunk then fails.
        if out.len() > TEXT_BYTES_MAX {
            break;
        }
        out.extend((index > items.start).then_some(','));
        write(out, index)?;
    }
    out.push(close);
    Ok(())
}
