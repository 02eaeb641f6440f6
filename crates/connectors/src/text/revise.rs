//! Fits a stored plan to a file that may have been corrected.

use std::collections::VecDeque;

use batchline_api::{Failure, Planned, Result, Revision, from_json, to_json};

use super::{
    Format,
    digest::{Digest, Weight},
    plan::{Bounds, Run},
    records::Records,
    split::Cutter,
};

pub const MEND: &str = "put that back as it was and correct only rows that were not written, or remove what was \
                    written and begin a new instance with --again";

/// Whether every planned chunk stands where it stood, with no new record before or among them.
pub fn stands(mut records: Records<'_, impl Format>, plan: &[Planned]) -> Result<bool> {
    for planned in plan {
        let Bounds { run: stored, last } = from_json(&planned.chunk.bounds)?;
        // A failure is met again by whichever walk comes next, if it is in the way.
        let Ok(Some(mut run)) = records.next() else { return Ok(false) };
        while run.rows < stored.rows {
            let Ok(Some(record)) = records.next() else { return Ok(false) };
            run.extend(&record);
        }
        if run != stored || (last && records.next() != Ok(None)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Each committed chunk is taken to be the earliest run of equal records after the one before it. That leaves
/// the most room for the others, and among equal records it does not matter which ones were written.
pub fn replan(mut records: Records<'_, impl Format>, plan: &[Planned], cutter: Cutter) -> Result<Revision> {
    let path = &records.layout.path.clone();
    let mut revision = Revision { spec: to_json(&records.layout), plan: Vec::new(), cursor: None };
    // While all is committed nothing may come between, or an ordered step would write it out of order.
    let first_open = plan.iter().position(|planned| !planned.committed).unwrap_or(plan.len());
    for (index, planned) in plan.iter().enumerate().filter(|(_, planned)| planned.committed) {
        let stored = from_json::<Bounds>(&planned.chunk.bounds)?.run;
        let (mut cutter, mut gap) = (cutter, Vec::new());
        let pass = |record| {
            gap.extend(cutter.push(record));
            index > first_open
        };
        let found = find(&mut records, &stored, pass)?.ok_or_else(|| {
            Failure::fatal("these rows were already written, and the file no longer has them as they were")
                .at(stored.place(path))
                .advise(MEND)
        })?;
        let runs = gap.into_iter().chain(cutter.open).map(|run| (run, false)).chain([(found, true)]);
        revision
            .plan
            .extend(runs.map(|(run, committed)| Planned { chunk: run.chunk(path, false), committed }));
        revision.cursor = Some(to_json(&found.end));
    }
    Ok(revision)
}

/// Slides a window along the records until it holds those of `wanted`. Each record that it leaves behind goes
/// to `pass`, which says whether to go on.
fn find(
    records: &mut Records<'_, impl Format>,
    wanted: &Run,
    mut pass: impl FnMut(Run) -> bool,
) -> Result<Option<Run>> {
    let (mut window, mut digest, weight) =
        (VecDeque::new(), Digest::default(), Weight::in_run_of(wanted.rows));
    while let Some(record) = records.next()? {
        window.push_back(record);
        digest.push(record.digest);
        if window.len() as u64 >= wanted.rows
            && let Some(first) = window.pop_front()
        {
            if digest == wanted.digest {
                return Ok(Some(Run { start: first.start, end: record.end, ..*wanted }));
            }
            digest.pop_first(first.digest, weight);
            if !pass(first) {
                break;
            }
        }
    }
    Ok(None)
}
