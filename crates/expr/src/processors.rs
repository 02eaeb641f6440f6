//! `filter`, `require`, `set`, `drop`, `select` and `rename`.

use std::{collections::HashSet, sync::Arc};

use arrow_array::{BooleanArray, cast::AsArray};
use arrow_schema::{FieldRef, Fields};
use batchline_api::{
    Column, Cx, Failure, Located, Node, Processor, Registry, Result, Rows, Setup, Sifted, Type, async_trait,
    schema::Scalar, with_spelling,
};
use indexmap::IndexMap;

use crate::{
    bind::find_column,
    expression::{Expression, abridge},
    functions::compare::where_true,
    spelling,
    syntax::{Expr, Name},
};

pub fn register(registry: &mut Registry) {
    let processors = &mut registry.processors;
    processors.insert::<Scalar>("filter", |node, setup| Test::build(node, setup, false));
    processors.insert::<Scalar>("require", |node, setup| Test::build(node, setup, true));
    processors.insert::<IndexMap<String, Option<Scalar>>>("set", Set::build);
    processors.insert::<Vec<String>>("drop", |node, _| Ok(Box::new(Reshape::Drop(names(node)?))));
    processors.insert::<Vec<String>>("select", |node, _| Ok(Box::new(Reshape::Select(names(node)?))));
    processors.insert::<IndexMap<String, String>>("rename", |node, _| {
        let pairs =
            entries(node, "rename: { old: new }")?.iter().map(|(old, new)| Ok((old.read()?, new.read()?)));
        let (old, new): (_, Vec<_>) = pairs.collect::<Result<_>>()?;
        refuse_repeats(&new)?;
        Ok(Box::new(Reshape::Rename(old, new)))
    });
}

fn entries<'a>(node: &'a Node, example: &str) -> Result<&'a [(Node, Node)]> {
    let missing =
        || Failure::invalid("expected columns and their values").advise(format!("write `{example}`"));
    Some(node.entries()).filter(|entries| !entries.is_empty()).ok_or_else(|| missing().on_line(node.line))
}

fn names(node: &Node) -> Result<Vec<Located<String>>> {
    let names: Vec<_> = if node.is_list() { node.read()? } else { vec![node.read()?] };
    if names.is_empty() {
        return Err(Failure::invalid("the list of columns is empty")
            .on_line(node.line)
            .advise("name at least one"));
    }
    refuse_repeats(&names).map(|()| names)
}

fn refuse_repeats(names: &[Located<String>]) -> Result<()> {
    let mut seen = HashSet::new();
    names.iter().find(|name| !seen.insert(&name.value)).map_or(Ok(()), |name| Err(repeated(name)))
}

fn repeated(name: &Located<String>) -> Failure {
    Failure::invalid(format!("column `{}` is named twice", name.value)).on_line(name.line).advise("keep one")
}

fn locate(fields: &Fields, name: &Located<String>) -> Result<usize> {
    find_column(fields, &Name { text: name.value.clone(), quoted: false })
        .map_err(|failure| failure.on_line(name.line))
}

fn renamed(field: &FieldRef, name: &str) -> FieldRef {
    Arc::new((**field).clone().with_name(name))
}

struct Test {
    condition: Expression,
    subject: String,
    /// A row for which the condition is not true is a bad row, rather than filtered.
    required: bool,
}

impl Test {
    fn build(node: &Node, setup: &Setup<'_>, required: bool) -> Result<Box<dyn Processor>> {
        let text: Located<String> = node.read()?;
        let subject = format!("{} {}", if required { "require" } else { "filter" }, abridge(&text));
        Ok(Box::new(Test { condition: Expression::parse(&text)?.checked(setup)?, subject, required }))
    }
}

#[async_trait]
impl Processor for Test {
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let truth = self.condition.truth(&cx.scope, &rows)?;
        let mut bad = truth.bad_rows(&self.subject, &cx.scope, &rows);
        let holds = where_true(truth.array.as_boolean().clone());
        if self.required {
            let reason = format!("{} is not met", self.subject);
            bad.extend((!&holds).set_indices().map(|index| truth.bad_row(&reason, index, &cx.scope, &rows)));
            return rows.sift(bad);
        }
        let all_hold = holds.count_set_bits() == rows.len();
        if all_hold { rows } else { rows.filter(&BooleanArray::new(holds, None))? }.sift(bad)
    }
}

struct Set(Vec<(Located<String>, Expression)>);

impl Set {
    fn build(node: &Node, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
        let columns = entries(node, "set: { fee: amount * 2 }")?.iter().map(|(name, text)| {
            let text = if text.is_null() {
                Located { value: "null".to_owned(), line: name.line }
            } else {
                text.read()?
            };
            Ok((name.read()?, Expression::parse(&text)?.checked(setup)?))
        });
        Ok(Box::new(Set(columns.collect::<Result<_>>()?)))
    }
}

#[async_trait]
impl Processor for Set {
    async fn process(&self, cx: &Cx, mut rows: Rows) -> Result<Sifted> {
        let mut bad = Vec::new();
        for (name, expression) in &self.0 {
            let computed = expression.value(&cx.scope, &rows)?;
            let fields = rows.batch.schema_ref().fields();
            let replaced = locate(fields, name).ok();
            let name = replaced.map_or(&name.value, |index| fields[index].name());
            let field = match expression.tree {
                // A plain copy keeps what is known of how the column spells its values.
                Expr::Column(_) => renamed(&fields[computed.used[0]], name),
                ref tree
                    if computed.ty == Type::Text
                        && let Some(spelling) = spelling::of_text(tree, fields) =>
                {
                    Arc::new(with_spelling(Column::field(name, Type::Text), &spelling))
                }
                _ => Arc::new(Column::field(name, computed.ty)),
            };
            let faulty = computed.bad_rows(&format!("column {name}"), &cx.scope, &rows);
            let mut columns: Vec<_> = rows.columns().collect();
            match replaced {
                Some(index) => columns[index] = (field, computed.array),
                None => columns.push((field, computed.array)),
            }
            rows = Rows::from_columns(rows.origin, columns)?.without(&faulty)?;
            bad.extend(faulty);
        }
        bad.sort_by_key(|row| row.origin);
        Ok(Sifted { rows, bad })
    }
}

enum Reshape {
    Drop(Vec<Located<String>>),
    Select(Vec<Located<String>>),
    Rename(Vec<Located<String>>, Vec<Located<String>>),
}

#[async_trait]
impl Processor for Reshape {
    async fn process(&self, _: &Cx, rows: Rows) -> Result<Sifted> {
        let (Reshape::Drop(names) | Reshape::Select(names) | Reshape::Rename(names, _)) = self;
        let mut columns: Vec<_> = rows.columns().collect();
        let (mut named, mut is_named) = (Vec::new(), vec![false; columns.len()]);
        for name in names {
            let index = locate(rows.batch.schema_ref().fields(), name)?;
            if std::mem::replace(&mut is_named[index], true) {
                return Err(repeated(name));
            }
            named.push(index);
        }
        match self {
            Reshape::Drop(_) => {
                let mut is_named = is_named.into_iter();
                columns.retain(|_| is_named.next() == Some(false));
            }
            Reshape::Select(_) => columns = named.iter().map(|&index| columns[index].clone()).collect(),
            Reshape::Rename(_, new) => {
                for (index, name) in named.into_iter().zip(new) {
                    if rows.batch.schema_ref().fields().find(name).is_some_and(|(other, _)| !is_named[other])
                    {
                        return Err(Failure::invalid(format!("there is already a column `{}`", name.value))
                            .on_line(name.line)
                            .advise("drop it first, or rename it too"));
                    }
                    columns[index].0 = renamed(&columns[index].0, name);
                }
            }
        }
        Ok(Rows::from_columns(rows.origin, columns)?.into())
    }
}
