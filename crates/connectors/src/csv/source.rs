use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::Schema;
use batchline_api::{
    Column, Cut, Cx, Failure, Json, Node, Partition, Planned, Read, Result, Revision, Rows, Setup, Sifted,
    Source, Survey, Type, async_trait, convert, from_json, spelling_of, to_json, values::spelling::Spelling,
    with_spelling,
};
use futures::stream::{self, BoxStream, StreamExt};

use super::{
    header,
    options::Options,
    plan::{Bounds, Layout, Position, changed_in_mid_run},
    read, revise,
    split::{Cutter, Records, cuts},
};
use crate::files::{Input, Stored};

/// Small enough to stay in the processor's cache between the read and the scan.
const READ_BYTES: usize = 256 << 10;

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    reader_with_read_size(options, setup, READ_BYTES)
}

/// A [`reader`] that splits with reads of `read_bytes`, which changes nothing but its speed.
pub fn reader_with_read_size(
    options: &Node,
    setup: &Setup<'_>,
    read_bytes: usize,
) -> Result<Box<dyn Source>> {
    let options: Options = options.read()?;
    let input = Input::new(options.resource.as_ref(), &options.path, setup)?;
    Ok(Box::new(Csv { options, input, read_bytes: read_bytes.max(1) }))
}

struct Csv {
    options: Options,
    input: Input,
    read_bytes: usize,
}

impl Csv {
    fn schema(&self, layout: &Layout) -> Schema {
        let fields = layout.names.iter().map(|name| {
            let spelling = Spelling {
                column: name.clone(),
                decimal: self.options.decimal,
                semicolons: layout.dialect.delimiter == b';',
                format: self.options.columns.get(name).and_then(|declared| declared.format.clone()),
            };
            with_spelling(Column::field(name, Type::Text), &spelling)
        });
        Schema::new(fields.collect::<Vec<_>>())
    }

    /// The file as it is now.
    fn open(&self, path: &str) -> Result<(Stored, Option<Layout>)> {
        let file = self.input.folder.open(path)?;
        let layout = header::inspect(&file, path, &self.options)?.map(|(layout, _)| layout);
        Ok((file, layout))
    }

    fn start(&self, cx: &Cx, spec: &Json, cursor: Option<&Json>) -> Result<(Records, Cutter)> {
        let layout: Layout = from_json(spec)?;
        let (file, now) = self.open(&layout.path)?;
        if now.as_ref() != Some(&layout) {
            return Err(changed_in_mid_run(&layout.path));
        }
        let position = cursor.map_or(Ok(layout.body), from_json::<Position>)?;
        Ok((Records::new(file, &layout, position, self.read_bytes), Cutter::new(&layout, cx.chunk_rows)))
    }
}

fn empty_file(path: &str) -> Failure {
    Failure::fatal("the file is empty: it has no header").at(path)
}

#[async_trait]
impl Source for Csv {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let (mut survey, mut rows) = (Survey::default(), 0);
        for path in self.input.find(&cx.scope, self.options.allow_empty)? {
            let inspected =
                self.input.folder.open(&path).and_then(|it| header::inspect(&it, &path, &self.options));
            let Some((layout, estimate)) = inspected.map_err(|failure| failure.on_line(self.input.line))?
            else {
                if self.options.allow_empty {
                    continue;
                }
                let advice = "add `allow_empty: true` if that is no fault";
                return Err(empty_file(&path).on_line(self.input.line).advise(advice));
            };
            let schema = Arc::new(self.schema(&layout));
            if !survey.schemas.contains(&schema) {
                survey.schemas.push(schema);
            }
            survey.partitions.push(Partition { label: path, spec: to_json(&layout) });
            rows += estimate;
        }
        Ok(Survey { rows_estimate: Some(rows), ..survey })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        match self.start(cx, &spec, cursor.as_ref()) {
            Ok((records, cutter)) => stream::iter(cuts(records, cutter)).boxed(),
            Err(failure) => stream::iter([Err(failure)]).boxed(),
        }
    }

    async fn read(&self, _cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read> {
        let (layout, Bounds { run, .. }): (Layout, _) = (from_json(spec)?, from_json(bounds)?);
        let mut bytes = vec![0; run.end.byte.saturating_sub(run.start.byte) as usize];
        self.input.folder.open(&layout.path)?.read_at(&mut bytes, run.start.byte)?;
        read::read(&bytes, &run, &layout, self.options.encoding_of(layout.marked_utf8), &self.schema(&layout))
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let mut bad = Vec::new();
        let columns = rows.columns().map(|(field, array)| {
            let name = field.name();
            let declared = self.options.columns.get(name).filter(|declared| declared.ty != Type::Text);
            let (Some(declared), Some(texts)) = (declared, array.as_string_opt()) else {
                return (field, array);
            };
            let spelling = Spelling { format: declared.format.clone(), ..spelling_of(&field) };
            let converted = convert::from_text(texts, declared.ty, &cx.scope.zone, Some(&spelling));
            let misfits = converted.misfits.into_iter();
            bad.extend(
                misfits.map(|(index, reason)| rows.bad_row(index, format!("column {name}: {reason}"))),
            );
            (Arc::new(Column::field(name, declared.ty)), converted.array)
        });
        Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
    }

    async fn revise(&self, cx: &Cx, spec: &Json, plan: &[Planned]) -> Result<Option<Revision>> {
        let old: Layout = from_json(spec)?;
        let pass_over =
            "put it back; to pass over rows that were not loaded, delete them and keep the header";
        let is_gone = self
            .input
            .folder
            .open(&old.path)
            .is_err_and(|failure| failure.kind == batchline_api::Kind::Fatal);
        let (file, new) =
            self.open(&old.path).map_err(|it| if is_gone { it.advise(pass_over) } else { it })?;
        let new = new.ok_or_else(|| empty_file(&old.path).advise("put it back as it was"))?;
        let records = |file| Records::new(file, &new, new.body, self.read_bytes);
        if new == old && revise::stands(records(self.input.folder.open(&old.path)?), plan)? {
            return Ok(None);
        }
        revise::replan(records(file), (&old, &new), plan, cx.chunk_rows).map(Some)
    }
}
