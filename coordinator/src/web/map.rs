//! The map of a step's chunks. Past a fixed number of squares, each stands for a run of neighbours.

use crate::{
    error::Result,
    store::{Db, Position, dashboard, steps::StepExecution},
};

const SQUARES_MAX: usize = 480;
const PARTITIONS_MAX: usize = 5000;
const EVENTFUL_MAX: i64 = 1000;

/// In the order in which one hides another within a square.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    ToDo,
    Done,
    Skips,
    Running,
    Retrying,
    Failed,
}

impl State {
    const LEGEND: [State; 6] =
        [State::Done, State::Skips, State::Running, State::Retrying, State::Failed, State::ToDo];

    pub fn class(self) -> &'static str {
        ["to-do", "done", "skips", "busy", "retrying", "broken"][self as usize]
    }

    pub fn label(self) -> &'static str {
        ["to do", "done", "done, with skipped rows", "running", "being retried", "failed"][self as usize]
    }
}

pub struct Map {
    /// The place of each square's first chunk, and its state.
    pub squares: Vec<(String, State)>,
    pub chunks_per_square: u64,
    /// Later partitions are left out.
    pub is_partial: bool,
}

impl Map {
    pub async fn of(db: &mut Db, step: &StepExecution) -> Result<Map> {
        let run = step.run();
        let mut chunks = dashboard::chunks_from(db, run, &[Position::new()], SQUARES_MAX as i64 + 1).await?;
        let (mut chunks_per_square, mut is_partial) = (1, false);
        if chunks.len() > SQUARES_MAX {
            let partitions = dashboard::partitions(db, run, PARTITIONS_MAX as i64 + 1).await?;
            is_partial = partitions.len() > PARTITIONS_MAX;
            let (stride, starts) = spread(&partitions);
            chunks_per_square = stride;
            chunks = dashboard::chunks_from(db, run, &starts, 1).await?;
        }
        let square = |chunk: &dashboard::Chunk| match (chunk.is_done, chunk.has_skips) {
            (false, _) => (chunk.place.clone(), State::ToDo),
            (true, false) => (chunk.place.clone(), State::Done),
            (true, true) => (chunk.place.clone(), State::Skips),
        };
        let mut squares: Vec<_> = chunks.iter().map(square).collect();
        for (position, state) in dashboard::eventful(db, step.id, run, EVENTFUL_MAX).await? {
            let state = match state.as_str() {
                "failed" => State::Failed,
                "retrying" => State::Retrying,
                _ => State::Running,
            };
            let at = chunks.partition_point(|chunk| chunk.position <= position).saturating_sub(1);
            if let Some((_, shown)) = squares.get_mut(at) {
                *shown = state.max(*shown);
            }
        }
        Ok(Map { squares, chunks_per_square, is_partial })
    }

    /// The states that occur, each with its number of squares.
    pub fn legend(&self) -> Vec<(State, usize)> {
        let counted = |state| (state, self.squares.iter().filter(|(_, shown)| *shown == state).count());
        State::LEGEND.into_iter().map(counted).filter(|(_, count)| *count > 0).collect()
    }
}

/// A stride, and the position of every chunk that it lands on. `partitions` are in input order.
fn spread(partitions: &[(Position, i64)]) -> (u64, Vec<Position>) {
    // The cuts of a partition that forked are partitions themselves.
    let is_leaf =
        |at: &usize| partitions.get(at + 1).is_none_or(|(next, _)| !next.starts_with(&partitions[*at].0));
    let leaves = || (0..partitions.len()).filter(is_leaf).map(|at| &partitions[at]);
    let stride = (leaves().map(|(_, cuts)| *cuts as u64).sum::<u64>().div_ceil(SQUARES_MAX as u64)).max(1);
    let (mut starts, mut next) = (Vec::new(), 0);
    for (position, cuts) in leaves() {
        while next < *cuts {
            starts.push([position.as_slice(), &[next]].concat());
            next += stride as i64;
        }
        next -= cuts;
    }
    (stride, starts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squares_are_spread_evenly_over_partitions_of_any_size() {
        let (stride, starts) =
            spread(&[(vec![0], 3), (vec![0, 0], 150_000), (vec![0, 1], 1), (vec![0, 2], 49_999)]);
        assert_eq!((stride, starts.len()), (417, SQUARES_MAX));
        assert_eq!(starts.iter().filter(|start| start.starts_with(&[0, 0])).count(), 360);
        assert!(starts.is_sorted() && starts.iter().all(|start| start.len() == 3));
    }
}
