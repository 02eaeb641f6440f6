//! A partition of several small files. A chunk of it is either some whole files, or a run within one.

use std::{iter, sync::Arc};

use arrow_select::concat::concat_batches;
use batchline_api::{
    Chunk, Cut, Cx, Failure, Json, Planned, Read, Result, Revision, Rows, from_json, to_json,
};
use serde::{Deserialize, Serialize};

use super::{
    Format,
    listing::{Listing, damaged, span},
    plan::{Bounds, Layout, Position, Run},
    revise::MEND,
    source::Files,
};

/// What a chunk holds of one file. A list of them is the chunk's bounds.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Part {
    file: usize,
    run: Run,
    /// No record comes before it in its file.
    first: bool,
    last: bool,
}

impl Part {
    fn new(file: usize, chunk: &Chunk, first: bool) -> Result<Part> {
        let Bounds { run, last } = from_json(&chunk.bounds)?;
        Ok(Part { file, run, first, last })
    }

    fn is_whole(&self) -> bool {
        self.first && self.last
    }

    fn cursor(&self) -> Json {
        to_json(&(self.file, self.run.end))
    }
}

/// A part, with the number of its chunk in the stored plan if that has committed.
type Placed = (Part, Option<usize>);

pub struct Bundle<'a, F: Format> {
    files: &'a Files<F>,
    cx: &'a Cx,
    layouts: Vec<Layout<F::Shape>>,
}

impl<'a, F: Format> Bundle<'a, F> {
    pub fn new(files: &'a Files<F>, cx: &'a Cx, spec: &Json) -> Result<Bundle<'a, F>> {
        Ok(Bundle { files, cx, layouts: Listing::layouts(spec)? })
    }

    fn parts_of(&self, bounds: &Json) -> Result<Vec<Part>> {
        let parts: Vec<Part> = from_json(bounds)?;
        let is_sound = !parts.is_empty() && parts.iter().all(|part| part.file < self.layouts.len());
        if is_sound { Ok(parts) } else { Err(damaged()) }
    }

    fn path(&self, part: &Part) -> &str {
        &self.layouts[part.file].path
    }

    fn chunk(&self, parts: &[Part]) -> Chunk {
        let place = match parts {
            [first, .., last] => span(self.path(first), self.path(last)),
            _ => parts[0].run.place(self.path(&parts[0])),
        };
        Chunk { place, bounds: to_json(&parts), rows: parts.iter().map(|part| part.run.rows).sum() }
    }

    /// Nothing is carried, since a small stream is soon unpacked again.
    fn cut_file(
        &self,
        file: usize,
        from: Option<Position>,
    ) -> impl Iterator<Item = Result<Part>> + use<'a, F> {
        let (cuts, failure) = match self.files.start(self.cx, self.layouts[file].clone(), from) {
            Ok(cuts) => (Some(cuts), None),
            Err(failure) => (None, Some(Err(failure))),
        };
        let mut first = from.is_none();
        cuts.into_iter().flatten().chain(failure).filter_map(move |cut| match cut {
            Ok(Cut::Chunk(chunk) | Cut::Carried(chunk, _)) => {
                Some(Part::new(file, &chunk, std::mem::take(&mut first)))
            }
            Ok(_) => None,
            Err(failure) => Some(Err(failure)),
        })
    }

    fn has_room(&self, chunk: &[Part], next: &Part) -> bool {
        let (old, new) = (&self.layouts[chunk[0].file], &self.layouts[next.file]);
        let format = &self.files.format;
        let runs = || chunk.iter().chain([next]).map(|part| part.run);
        let bytes = runs().map(|run| run.end.byte - run.start.byte).sum();
        chunk[0].is_whole()
            && next.is_whole()
            && self.files.cutter(self.cx, new).holds(runs().map(|run| run.rows).sum(), bytes)
            && (old.shape == new.shape || format.schema(&old.shape) == format.schema(&new.shape))
    }

    /// Each chunk with the cursor after it, and then any failure.
    pub fn split(self, cursor: Option<Json>) -> Result<impl Iterator<Item = Result<Cut>> + use<'a, F>> {
        let cursor = cursor.as_ref().map(from_json::<(usize, Position)>).transpose()?;
        let (start, mut from) = cursor.map_or((0, None), |(file, position)| (file, Some(position)));
        let bundle = Arc::new(self);
        let walked = bundle.clone();
        let parts = (start..bundle.layouts.len()).flat_map(move |file| walked.cut_file(file, from.take()));
        let mut parts = Some(parts.peekable());
        let cuts = iter::from_fn(move || {
            let rest = parts.as_mut()?;
            let mut chunk = match rest.next()? {
                Ok(part) => vec![part],
                Err(failure) => return parts.take().map(|_| vec![Err(failure)]),
            };
            while let Some(Ok(part)) =
                rest.next_if(|it| it.as_ref().is_ok_and(|it| bundle.has_room(&chunk, it)))
            {
                chunk.push(part);
            }
            Some(vec![Ok(Cut::Chunk(bundle.chunk(&chunk))), Ok(Cut::Cursor(chunk.last()?.cursor()))])
        });
        Ok(cuts.flatten())
    }

    pub fn read(&self, bounds: &Json) -> Result<Read> {
        let (mut batches, mut origins, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        let (mut places, mut offset) = (Vec::new(), 0);
        for Part { file, run, .. } in self.parts_of(bounds)? {
            let mut read = self.files.read_run(self.cx, self.layouts[file].clone(), &run)?;
            origins.extend(read.rows.origin.values().iter().map(|origin| origin + offset));
            read.unreadable.iter_mut().for_each(|record| record.row.origin += offset);
            unreadable.append(&mut read.unreadable);
            batches.push(read.rows.batch);
            places.push((offset, read.place));
            offset += run.rows as u32;
        }
        let batch = concat_batches(batches[0].schema_ref(), &batches)
            .map_err(|error| Failure::fatal(format!("cannot join the rows of several files: {error}")))?;
        let place = move |origin| {
            let (offset, place) = &places[places.partition_point(|(offset, _)| *offset <= origin) - 1];
            place(origin - offset)
        };
        Ok(Read { unreadable, ..Read::new(Rows { batch, origin: origins.into() }, place) })
    }

    /// Holds each file against its own parts, as if it were a partition.
    pub fn revise(mut self, plan: &[Planned]) -> Result<Option<Revision>> {
        let mut by_file = vec![Vec::<Placed>::new(); self.layouts.len()];
        for (number, planned) in plan.iter().enumerate() {
            for part in self.parts_of(&planned.chunk.bounds)? {
                by_file[part.file].push((part, planned.committed.then_some(number)));
            }
        }
        let last_committed = by_file.iter().rposition(|parts| parts.iter().any(|it| it.1.is_some()));
        let mut is_changed = false;
        for (file, parts) in by_file.iter_mut().enumerate() {
            if let Some(revised) = self.revise_file(file, parts, Some(file) < last_committed)? {
                (*parts, is_changed) = (revised, true);
            }
        }
        if !is_changed {
            return Ok(None);
        }
        let mut placed = by_file.concat();
        placed.truncate(placed.iter().rposition(|it| it.1.is_some()).map_or(0, |last| last + 1));
        let (plan, cursor) = (self.regroup(&placed)?, placed.last().map(|it| it.0.cursor()));
        Ok(Some(Revision { spec: to_json(&Listing::of(self.layouts)), plan, cursor }))
    }

    /// A file that the cursor `is_past` must be planned to its end.
    fn revise_file(&mut self, file: usize, stored: &[Placed], is_past: bool) -> Result<Option<Vec<Placed>>> {
        let planned = |(part, number): &Placed| Planned {
            chunk: part.run.chunk(self.path(part), part.last),
            committed: number.is_some(),
        };
        let plan: Vec<_> = stored.iter().map(planned).collect();
        let Some(revision) = self.files.revise_file(self.cx, &self.layouts[file], &plan)? else {
            return Ok(None);
        };
        self.layouts[file] = from_json(&revision.spec)?;
        let (mut numbers, mut placed) = (stored.iter().filter_map(|it| it.1), Vec::new());
        for Planned { chunk, committed } in revision.plan {
            let number = if committed { numbers.next() } else { None };
            placed.push((Part::new(file, &chunk, placed.is_empty())?, number));
        }
        if is_past {
            for part in self.cut_file(file, revision.cursor.as_ref().map(from_json).transpose()?) {
                placed.push((part?, None));
            }
            placed.last_mut().into_iter().for_each(|(part, _)| part.last = true);
        }
        Ok(Some(placed))
    }

    /// A row cannot come between the files of a committed chunk, since it has no place in the input's order.
    fn regroup(&self, placed: &[Placed]) -> Result<Vec<Planned>> {
        let mut chunks = Vec::<(Vec<Part>, Option<usize>)>::new();
        for (index, &(part, number)) in placed.iter().enumerate() {
            match chunks.last_mut() {
                Some((parts, open))
                    if *open == number && (number.is_some() || self.has_room(parts, &part)) =>
                {
                    parts.push(part);
                }
                _ => {
                    let earlier = number.and_then(|_| placed[..index].iter().rposition(|it| it.1.is_some()));
                    if let Some(earlier) = earlier.filter(|&earlier| placed[earlier].1 == number) {
                        let (added, _) = &placed[earlier + 1];
                        let message =
                            "these rows are new, and their file was already written together with the next";
                        return Err(Failure::fatal(message)
                            .at(added.run.place(self.path(added)))
                            .advise(MEND));
                    }
                    chunks.push((vec![part], number));
                }
            }
        }
        let planned = |(parts, number): (Vec<Part>, Option<usize>)| Planned {
            chunk: self.chunk(&parts),
            committed: number.is_some(),
        };
        Ok(chunks.into_iter().map(planned).collect())
    }
}
