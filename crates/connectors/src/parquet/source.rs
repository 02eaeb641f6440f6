use std::{
    collections::VecDeque,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError},
};

use arrow_array::{TimestampMicrosecondArray, cast::AsArray, types::TimestampMicrosecondType};
use batchline_api::{
    BadRow, Chunk, Column, Cut, Cx, Failure, Json, Node, Partition, Planned, Read, Result, Revision, Rows,
    Setup, Sifted, Source, Survey, Type, Unreadable, async_trait, convert, from_json, to_json, type_of,
    values::spelling::Spelling,
};
use futures::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};

use super::{
    damaged,
    decode::{Decoded, decode},
    footer::Footer,
    options::Options,
    window::{Group, Window},
};
use crate::{
    files::{Input, Stored, changed_in_mid_run},
    json::Encoder,
};

/// Smaller chunks share a window of about this many rows, so that a page is not decoded for each.
const SHARED_ROWS: u64 = 4096;
const KEPT: usize = 8;
const MEND: &str =
    "put the file back as it was, or remove what was written and begin a new instance with --again";

pub fn reader(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Source>> {
    let options: Options = options.read()?;
    let input = Input::new(options.resource.as_ref(), &options.path, setup)?;
    Ok(Box::new(Parquet { options, input, footers: Recent::default(), windows: Recent::default() }))
}

struct Parquet {
    options: Options,
    input: Input,
    footers: Recent<Footer>,
    windows: Recent<Decoded>,
}

/// A file, with digests of its footer and of the columns that are read.
#[derive(PartialEq, Serialize, Deserialize)]
struct Spec {
    path: String,
    version: String,
    footer: u64,
    columns: u64,
}

#[derive(Serialize, Deserialize)]
struct Bounds {
    rows: Range<u64>,
    window: Window,
}

impl Spec {
    fn new(file: &Stored, footer: &Footer) -> Spec {
        let (path, version) = (file.path().to_owned(), file.version().to_owned());
        Spec { path, version, footer: footer.digest, columns: footer.columns_digest() }
    }
}

impl Bounds {
    fn chunk(&self, path: &str) -> Chunk {
        Chunk { place: place(path, &self.rows), bounds: to_json(self), rows: self.rows.end - self.rows.start }
    }
}

fn place(path: &str, rows: &Range<u64>) -> String {
    match rows.end - rows.start {
        1 => format!("{path} row {}", rows.end),
        _ => format!("{path} rows {}-{}", rows.start + 1, rows.end),
    }
}

/// The last few things made, by name.
struct Recent<T>(Mutex<VecDeque<(String, Arc<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Recent(Mutex::default())
    }
}

impl<T> Recent<T> {
    fn get(&self, name: String, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = kept().iter().find(|it| it.0 == name) {
            return Ok(found.clone());
        }
        let made = Arc::new(make()?);
        let mut kept = kept();
        kept.truncate(KEPT - 1);
        kept.push_front((name, made.clone()));
        Ok(made)
    }
}

/// The `parquet` crate does not promise to meet every damaged file with an error.
fn guarded<T>(place: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("it cannot be decoded")));
    done.map_err(|failure| failure.at(place))
}

impl Parquet {
    /// The file as it is now.
    fn open(&self, path: &str) -> Result<(Stored, Arc<Footer>)> {
        let file = self.input.folder.open(path)?;
        self.footer(&file).map(|footer| (file, footer))
    }

    fn footer(&self, file: &Stored) -> Result<Arc<Footer>> {
        let read = || guarded(file.path(), || Footer::read(file, &self.options));
        self.footers.get(format!("{} {}", file.path(), file.version()), read)
    }

    fn open_unchanged(&self, spec: &Spec) -> Result<(Stored, Arc<Footer>)> {
        let file = self.input.folder.open(&spec.path)?;
        file.check_version(&spec.version)?;
        let footer = Some(self.footer(&file)?).filter(|footer| footer.digest == spec.footer);
        Ok((file, footer.ok_or_else(|| changed_in_mid_run(&spec.path))?))
    }

    fn splitter(&self, cx: &Cx, spec: &Json, cursor: Option<&Json>) -> Result<Splitter> {
        let spec: Spec = from_json(spec)?;
        let (file, footer) = self.open_unchanged(&spec)?;
        let (row, chunk_rows) = (cursor.map_or(Ok(0), from_json)?, cx.chunk_rows.max(1) as u64);
        Ok(Splitter { groups: Groups { path: spec.path, file, footer, last: None }, row, chunk_rows })
    }
}

/// Indexes each row group as it is reached.
struct Groups {
    path: String,
    file: Stored,
    footer: Arc<Footer>,
    last: Option<Group>,
}

impl Groups {
    fn holding(&mut self, row: u64) -> Result<Option<&Group>> {
        let Some((_, rows)) = self.footer.group_of(row) else { return Ok(None) };
        if self.last.as_ref().is_none_or(|group| group.rows != rows) {
            let group = guarded(&place(&self.path, &rows), || Group::index(&self.file, &self.footer, row));
            self.last = self.file.check_unchanged().and(group)?;
        }
        Ok(self.last.as_ref())
    }
}

struct Splitter {
    groups: Groups,
    row: u64,
    chunk_rows: u64,
}

impl Splitter {
    /// The chunks of the next window, each with its cursor. None at the end.
    fn cuts(&mut self) -> Result<Vec<Cut>> {
        let (start, each) = (self.row, self.chunk_rows);
        let Some(group) = self.groups.holding(start)? else { return Ok(Vec::new()) };
        let window = group.cut(start, each * (SHARED_ROWS / each).max(1));
        let window = window.map_err(|failure| failure.at(place(&self.groups.path, &(start..start + 1))))?;
        self.row = window.rows.end;
        let cuts = window.rows.clone().step_by(each as usize).flat_map(|start| {
            let bounds = Bounds { rows: start..window.rows.end.min(start + each), window: window.clone() };
            [Cut::Chunk(bounds.chunk(&self.groups.path)), Cut::Cursor(bounds.rows.end.into())]
        });
        Ok(cuts.collect())
    }
}

/// A chunk's share of its window, with the rows that hold a bad value set apart.
fn share(decoded: &Decoded, within: Range<u32>, cx: &Cx) -> Result<(Rows, Vec<Unreadable>)> {
    let rows = Rows::new(decoded.rows.batch.slice(within.start as usize, within.len()));
    let bad = decoded.bad.iter().filter(|row| within.contains(&row.origin));
    let bad: Vec<_> = bad.map(|row| BadRow { origin: row.origin - within.start, ..row.clone() }).collect();
    let unreadable = bad.iter().map(|row| {
        let mut text = String::new();
        // The row is already known to be bad.
        _ = Encoder::new(&rows.slice(row.origin as usize, 1), &cx.scope.zone, &[])?.write(&mut text, 0);
        Ok(Unreadable { row: row.clone(), text })
    });
    Ok((rows.without(&bad)?, unreadable.collect::<Result<_>>()?))
}

#[async_trait]
impl Source for Parquet {
    async fn survey(&self, cx: &Cx) -> Result<Survey> {
        let (mut survey, mut rows) = (Survey::default(), 0_u64);
        for path in self.input.find(&cx.scope, self.options.allow_empty)? {
            let (file, footer) = self.open(&path).map_err(|failure| failure.on_line(self.input.line))?;
            let schema = Arc::new(footer.schema());
            if !survey.schemas.contains(&schema) {
                survey.schemas.push(schema);
            }
            survey.inputs.extend(self.input.folder.address(&path)?);
            survey.partitions.push(Partition { spec: to_json(&Spec::new(&file, &footer)), label: path });
            rows = rows.saturating_add(footer.rows());
        }
        Ok(Survey { rows_estimate: Some(rows.min(i64::MAX as u64)), ..survey })
    }

    fn split<'a>(&'a self, cx: &'a Cx, spec: Json, cursor: Option<Json>) -> BoxStream<'a, Result<Cut>> {
        let mut splitter = Some(self.splitter(cx, &spec, cursor.as_ref()));
        let windows =
            std::iter::from_fn(move || match splitter.take()?.and_then(|mut it| Ok((it.cuts()?, it))) {
                Ok((cuts, going_on)) => {
                    splitter = (!cuts.is_empty()).then_some(Ok(going_on));
                    Some(cuts.into_iter().map(Ok).collect())
                }
                Err(failure) => Some(vec![Err(failure)]),
            });
        stream::iter(windows.flatten()).boxed()
    }

    async fn read(&self, cx: &Cx, spec: &Json, bounds: &Json) -> Result<Read> {
        let (spec, Bounds { rows, window }): (Spec, _) = (from_json(spec)?, from_json(bounds)?);
        let (file, footer) = self.open_unchanged(&spec)?;
        let decode = || guarded(&place(&spec.path, &window.rows), || decode(&file, &footer, &window));
        let decoded = if rows == window.rows {
            Arc::new(decode()?)
        } else {
            let name = format!("{} {} {:?} {}", spec.path, file.version(), window.rows, window.digest);
            self.windows.get(name, decode)?
        };
        let within = |row: u64| (row - window.rows.start) as u32;
        let (good, unreadable) = share(&decoded, within(rows.start)..within(rows.end), cx)?;
        let place = move |origin| format!("{} row {}", spec.path, rows.start + u64::from(origin) + 1);
        Ok(Read { unreadable, ..Read::new(good, place) })
    }

    fn decode(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let (mut bad, mut columns, zone) = (Vec::new(), Vec::new(), &cx.scope.zone);
        for (field, array) in rows.columns() {
            let (name, stored) = (field.name(), type_of(&field)?);
            let Some(ty) = self.options.columns.get(name).and_then(|it| it.ty).filter(|&ty| ty != stored)
            else {
                columns.push((field, array));
                continue;
            };
            if (stored, ty) == (Type::Timestamptz, Type::Timestamp) {
                let walls: TimestampMicrosecondArray =
                    array.as_primitive::<TimestampMicrosecondType>().unary(|instant| zone.wall_of(instant));
                columns.push((Arc::new(Column::field(name, ty)), Arc::new(walls)));
                continue;
            }
            let spelling =
                (stored == Type::Text).then(|| Spelling { column: name.clone(), ..Spelling::default() });
            let texts = convert::to_text(&Column { ty: stored, array }, zone);
            let converted = convert::from_text(&texts, ty, zone, spelling.as_ref());
            let misfits = converted.misfits.into_iter();
            bad.extend(
                misfits.map(|(index, reason)| rows.bad_row(index, format!("column {name}: {reason}"))),
            );
            columns.push((Arc::new(Column::field(name, ty)), converted.array));
        }
        Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
    }

    /// A committed chunk stands if the same rows of the file are held in pages of the same bytes.
    async fn revise(&self, _cx: &Cx, spec: &Json, plan: &[Planned]) -> Result<Option<Revision>> {
        let old: Spec = from_json(spec)?;
        let (file, footer) = self.open(&old.path)?;
        let new = Spec::new(&file, &footer);
        let committed = plan.iter().rposition(|it| it.committed).map_or(0, |last| last + 1);
        if committed > 0 && new.columns != old.columns {
            let message = "the columns have changed, and rows were already written under the old ones";
            return Err(Failure::fatal(message).at(&old.path).advise(MEND));
        }
        let mut groups = Groups { path: old.path.clone(), file, footer, last: None };
        let mut revision = Revision { spec: to_json(&new), plan: Vec::new(), cursor: None };
        for planned in &plan[..if new == old { plan.len() } else { committed }] {
            let Bounds { rows, window: was } = from_json(&planned.chunk.bounds)?;
            let group = groups.holding(was.rows.start)?.filter(|group| was.rows.end <= group.rows.end);
            let window = group.map(|group| group.window(was.rows.clone())).transpose()?;
            let window =
                window.filter(|it| !planned.committed || it.digest == was.digest).ok_or_else(|| {
                    Failure::fatal("the file has changed among rows that were already written")
                        .at(&planned.chunk.place)
                        .advise(MEND)
                })?;
            revision.cursor = Some(rows.end.into());
            revision.plan.push(Planned { chunk: Bounds { rows, window }.chunk(&old.path), ..*planned });
        }
        Ok((new != old || revision.plan != plan).then_some(revision))
    }
}
