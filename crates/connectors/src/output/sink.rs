//! Each attempt stores its chunk as a part, and the repository says whose part counts. So no fence is needed.

use std::{io::Read, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, Made, Receipt, Result, Rows, Setup, Sifted, Sink, Target, Terms, Write,
    async_trait, pack,
};
use uuid::Uuid;

use super::{
    Destination, Format, Out, columns,
    local::Local,
    place::{COLUMNS, Names, Place, Standing},
    s3::S3,
};
use crate::files::{Folder, template::Template};

/// A part with no rows, from which an output with no chunks is made.
const EMPTY: &str = "empty";

pub fn sink(destination: Destination, format: impl Format, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Destination { resource, path, overwrite } = destination;
    let folder = setup.resources.get::<Folder>(resource.as_ref())?;
    let checked = Template::parse(&path, setup).and_then(|template| {
        folder.check(&template.outline())?;
        Names::new(&template.outline(), String::new()).map(|_| template)
    });
    let template = checked.map_err(|failure| failure.on_line(path.line))?;
    Ok(Box::new(FileSink { folder, template, overwrite, format: Arc::new(format) }))
}

struct FileSink {
    folder: Arc<Folder>,
    template: Template,
    overwrite: bool,
    format: Arc<dyn Format>,
}

/// One step run's output.
struct Output {
    names: Arc<Names>,
    place: Box<dyn Place>,
    format: Arc<dyn Format>,
}

fn part_of(key: Key, claim: Uuid) -> String {
    format!("{key}-{claim}")
}

/// The parts that count, in input order. It fails if this attempt has lost its lease.
async fn committed(cx: &Cx) -> Result<Vec<(Key, Uuid)>> {
    let mut all: Vec<(Key, Uuid)> = Vec::new();
    loop {
        let page = cx.host.committed(all.last().map(|last| last.0)).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

impl FileSink {
    fn output(&self, cx: &Cx) -> Result<Output> {
        let path = self.template.fill(&cx.scope, !self.folder.is_confined())?.text;
        self.folder.check(&path)?;
        let names = Arc::new(Names::new(&path, cx.step_run.to_string())?);
        let place: Box<dyn Place> = match self.folder.bucket() {
            Some(bucket) => Box::new(S3 { bucket: bucket.clone(), names: names.clone() }),
            None => Box::new(Local { folder: self.folder.clone(), names: names.clone() }),
        };
        let named = if names.is_folder() { None } else { self.format.named(&names.name) };
        Ok(Output { names, place, format: named.unwrap_or_else(|| self.format.clone()) })
    }

    /// Fails if the output is another's and must stay.
    fn standing(&self, output: &Output) -> Result<Standing> {
        match output.place.standing()? {
            Standing::Taken if !self.overwrite => {
                Err(output.names.taken().lacking(&self.folder.room_for(&output.names.path)))
            }
            standing => Ok(standing),
        }
    }

    /// Fails unless this step run has written the output, or may.
    fn admit(&self, cx: &Cx, output: &Output) -> Result<Standing> {
        let standing = self.standing(output)?;
        if standing != Standing::Own {
            self.check_is_no_input(cx, &output.names)?;
        }
        Ok(standing)
    }

    /// It would destroy its input, or read its own rows of an earlier run.
    fn check_is_no_input(&self, cx: &Cx, names: &Names) -> Result<()> {
        let Some(own) = self.folder.address(names.path.trim_end_matches('/'))? else { return Ok(()) };
        let is_own =
            |input: &String| input.strip_prefix(&own).is_some_and(|it| it.is_empty() || it.starts_with('/'));
        if !cx.inputs.iter().any(is_own) {
            return Ok(());
        }
        Err(Failure::fatal(format!("the step reads `{}`, which is also its output", names.path))
            .advise("write to a path that the reader's does not match, and move the file in a later step"))
    }

    fn publish(&self, output: &Output, rivals: &[String], chunks: &[(Key, Uuid)]) -> Result<()> {
        let Output { names, place, format } = output;
        output.columns()?;
        rivals.iter().filter(|run| **run != names.run).try_for_each(|run| place.remove(run))?;
        if self.standing(output)? == Standing::Own {
            return Ok(());
        }
        let part = |index: usize| {
            let name = chunks.get(index).map_or(EMPTY.to_owned(), |&(key, claim)| part_of(key, claim));
            place.get(&name)?.ok_or_else(|| names.unseen(&format!("the part `{name}`")))
        };
        let count = chunks.len().max(1);
        if names.is_folder() {
            let fill = |index, out: &mut dyn Out| format.join(&mut std::iter::once(part(index)), out);
            place.publish_folder(count, &format.ending(), &fill)
        } else {
            place.publish_file(self.overwrite, &|_, out| format.join(&mut (0..count).map(part), out))
        }
    }
}

impl Output {
    /// There are none if the step began without knowing them.
    fn columns(&self) -> Result<SchemaRef> {
        let (mut file, mut bytes) =
            (self.place.get(COLUMNS)?.ok_or_else(|| self.names.unseen("the parts"))?, Vec::new());
        file.read_to_end(&mut bytes).map_err(super::join_failure)?;
        let damaged = |why| Failure::fatal(format!("`{}{COLUMNS}` is damaged: {why}", self.names.work()));
        Ok(pack::decode(&bytes).map_err(damaged)?.schema())
    }

    fn prepare(&self, cx: &Cx, columns: SchemaRef) -> Result<()> {
        let (empty, _) = self.format.encode(cx, &Rows::empty(columns.clone()))?;
        let packed = pack::encode(&RecordBatch::new_empty(columns));
        self.place
            .prepare(&packed.map_err(|it| Failure::fatal(format!("cannot keep the columns: {it}")))?)?;
        self.place.put(EMPTY, &empty)
    }

    fn line_up(&self, rows: &Rows) -> Result<Sifted> {
        let columns = self.columns()?;
        if !columns.fields().is_empty() {
            return columns::line_up(rows, &columns, self.format.is_tabular());
        }
        Ok(rows.clone().into())
    }
}

#[async_trait]
impl Target for FileSink {
    fn terms(&self) -> Terms {
        let path = self.template.outline();
        let kind = if path.ends_with('/') { "folder" } else { "file" };
        Terms { appends: false, publishes: true, ..Terms::once(format!("{kind} {path}")) }
    }

    fn makes(&self) -> Vec<Made> {
        vec![Made::Files(self.folder.label(&self.template.any()))]
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        if !schemas.is_empty() {
            self.format.encode(cx, &Rows::empty(columns::union(schemas)))?;
        }
        self.admit(cx, &self.output(cx)?).map(|_| self.terms())
    }

    async fn open(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        let output = self.output(cx)?;
        match self.admit(cx, &output)? {
            Standing::Own => return Ok(self.terms()),
            // Its few rows must not take the place of all the others.
            Standing::Taken if cx.is_replay => {
                let failure = Failure::fatal(format!("a replay would replace `{}`", output.names.path));
                return Err(failure.advise("move it away first"));
            }
            Standing::Taken | Standing::Free => {}
        }
        if !cx.host.committed(None).await?.is_empty() {
            return output.columns().map(|_| self.terms());
        }
        output.prepare(cx, columns::union(schemas))?;
        // Asked anew, since this attempt may have slept through the whole step.
        if output.place.standing()? == Standing::Own {
            output.place.remove(&output.names.run)?;
        }
        Ok(self.terms())
    }

    async fn finish(&self, cx: &Cx) -> Result<()> {
        let output = self.output(cx)?;
        // Listed before the lease is proved, so that a late attempt never takes a newer step run for a rival.
        let rivals = output.place.runs()?;
        let chunks = committed(cx).await?;
        let is_own = || output.place.standing().map(|standing| standing == Standing::Own);
        if !is_own()?
            && let Err(failure) = self.publish(&output, &rivals, &chunks)
            && !is_own()?
        {
            return Err(failure);
        }
        output.place.remove(&output.names.run)
    }

    async fn discard(&self, cx: &Cx) -> Result<()> {
        let output = self.output(cx)?;
        output.place.remove(&output.names.run)
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun> {
        Ok(Begun::Fresh(Box::new(Part { output: self.output(cx)?, key, bytes: None })))
    }
}

struct Part {
    output: Output,
    key: Key,
    bytes: Option<Vec<u8>>,
}

#[async_trait]
impl Write for Part {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        let Sifted { rows, mut bad } = self.output.line_up(rows)?;
        let (bytes, unfit) = self.output.format.encode(cx, &rows)?;
        self.bytes = Some(bytes);
        bad.extend(unfit);
        bad.sort_by_key(|row| row.origin);
        Ok(bad)
    }

    async fn commit(self: Box<Self>, cx: &Cx, _receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = &self.bytes {
            self.output.place.put(&part_of(self.key, cx.claim), bytes)?;
        }
        Ok(None)
    }
}
