//! Turns the cut points that workers find into a stored plan, and the plan into tasks.

use std::cmp::Ordering;

use batchline_proto::{
    AddCutsRequest, Chunk, ReviseRequest, add_cuts_request::cut::Cut, report_request::Divided,
};

use super::Change;
use crate::{
    error::{Error, Result},
    log::Event,
    store::{
        self,
        plan::{self, Partition, Pending},
        rejects,
        steps::StepExecution,
        tasks::{self, Kind, NewTask, Task},
    },
};

/// A splitter rests once this many tasks stand before it, until it is among the first few again.
const TASKS_AHEAD_MAX: i64 = 128;
/// Where a job asks for tiny chunks, one task covers neighbours up to about this many rows.
const ROWS_PER_TASK: u32 = 10_000;
const CHUNKS_PER_TASK_MAX: u32 = 100;

impl Change<'_> {
    /// Gives whether the splitter should go on.
    pub async fn add_cuts(
        &mut self,
        step: StepExecution,
        task: Task,
        request: AddCutsRequest,
    ) -> Result<bool> {
        let mut partition = plan::partition(&mut self.db, task.partition.unwrap_or_default()).await?;
        let is_wanted = step.ending().is_none() && !tasks::is_held_back(&mut self.db, &step, &task).await?;
        let (is_held, is_last) = (request.held, ends_partition(&request));
        if partition.held > 0 && request.first_cut == partition.next_cut {
            plan::drop_held(&mut self.db, step.run(), Some(partition.id)).await?;
            partition.held = 0;
        }
        match request.first_cut.cmp(&(partition.next_cut + partition.held)) {
            Ordering::Equal => {
                let (chunks, forks) = self.store_cuts(&step, &mut partition, request).await?;
                if is_wanted && !is_held {
                    self.enqueue(&step, chunks, &forks).await?;
                }
            }
            // A repeat of a call whose answer was lost.
            Ordering::Less => {}
            Ordering::Greater => return Err(Error::stale()),
        }
        if is_held {
            return Ok(is_wanted);
        }
        if is_last {
            tasks::remove(&mut self.db, task.id).await?;
            return self.move_on(step).await.map(|()| false);
        }
        let position = partition.position_of(partition.next_cut);
        Ok(tasks::move_splitter(&mut self.db, &task, &position, TASKS_AHEAD_MAX).await? < TASKS_AHEAD_MAX
            && is_wanted)
    }

    /// Gives the chunks and partitions that now count.
    async fn store_cuts(
        &mut self,
        step: &StepExecution,
        partition: &mut Partition,
        request: AddCutsRequest,
    ) -> Result<(Vec<Pending>, Vec<Partition>)> {
        let is_last = ends_partition(&request);
        let (mut forks, mut chunks, mut counted) = (Vec::new(), Vec::new(), Vec::new());
        if partition.held > 0 && !request.held {
            counted = plan::held(&mut self.db, step.run(), partition).await?;
        }
        for cut in request.cuts.into_iter().filter_map(|cut| cut.cut) {
            let position = partition.position_of(partition.next_cut + partition.held);
            partition.held += 1;
            match cut {
                Cut::Fork(fork) => forks.push((position, fork)),
                Cut::Chunk(chunk) => chunks.push((position, chunk)),
            }
        }
        if !request.held {
            partition.next_cut += std::mem::take(&mut partition.held);
            partition.cursor = request.cursor_json;
        }
        plan::save_partition(&mut self.db, partition, is_last).await?;
        let forks = plan::add_partitions(&mut self.db, step.run(), forks).await?;
        counted.extend(plan::add_chunks(&mut self.db, step.run(), partition.id, chunks).await?);
        Ok((counted, forks))
    }

    /// Puts a chunk's pieces in its place. They, and what is left of its task, become new tasks.
    pub(super) async fn divide(&mut self, step: &StepExecution, task: &Task, divided: Divided) -> Result<()> {
        // The pieces commit under keys of their own, so the plan must never go back to the whole.
        store::make_durable(&mut self.db).await?;
        let (position, partition, whole) = plan::mark_divided(&mut self.db, divided.key).await?;
        // Skips that a dead attempt reserved for the whole would count beside those of the pieces.
        rejects::drop_of_chunk(&mut self.db, divided.key).await?;
        let pieces = (0..).zip(divided.pieces).map(|(number, piece)| {
            ([position.as_slice(), &[number]].concat(), Chunk { whole: Some(whole), ..piece })
        });
        let pieces = plan::add_chunks(&mut self.db, step.run(), partition, pieces.collect()).await?;
        self.regroup(step, task, pieces, self.longest_run(step)).await
    }

    /// Makes shorter runs of what is left of one that was given back after `done` chunks, most often for being
    /// slow, so that no slot idles while another works through it.
    pub(super) async fn spread(&mut self, step: &StepExecution, task: &Task, done: usize) -> Result<()> {
        tasks::remove(&mut self.db, task.id).await?;
        self.regroup(step, task, Vec::new(), (done as u32 / 4).max(1)).await
    }

    /// Makes new tasks of `chunks` and of what is left of `task`, unless a failure holds them back.
    async fn regroup(
        &mut self,
        step: &StepExecution,
        task: &Task,
        mut chunks: Vec<Pending>,
        longest: u32,
    ) -> Result<()> {
        if tasks::is_held_back(&mut self.db, step, task).await? {
            return Ok(());
        }
        chunks.extend(plan::pending_among(&mut self.db, &task.chunks).await?);
        tasks::add(&mut self.db, step.id, &group(chunks, longest)).await
    }

    fn longest_run(&self, step: &StepExecution) -> u32 {
        longest_run(self.step_of(step).and_then(|step| step.chunk))
    }

    /// Replaces the plan of a partition whose input was corrected.
    pub async fn revise(&mut self, step: &StepExecution, request: ReviseRequest) -> Result<()> {
        let mut partition = plan::partition(&mut self.db, request.partition).await?;
        partition.next_cut = request.chunks.len() as i64;
        (partition.spec, partition.cursor) = (request.spec_json, request.cursor_json);
        let placed = (0..).map(|cut| partition.position_of(cut)).zip(request.chunks);
        let (kept, new) = placed.partition(|(_, chunk)| chunk.committed);
        plan::keep_committed(&mut self.db, step.run(), &partition, kept).await?;
        plan::add_chunks(&mut self.db, step.run(), partition.id, new).await?;
        plan::save_partition(&mut self.db, &partition, false).await?;
        let message = "the input has changed, but only where nothing was committed";
        let event = Event::info("partition.revised", message).of_step(step.step.as_deref());
        self.log(Event { partition: Some(partition.label), ..event });
        Ok(())
    }

    pub(super) async fn enqueue(
        &mut self,
        step: &StepExecution,
        chunks: Vec<Pending>,
        unsplit: &[Partition],
    ) -> Result<()> {
        let mut new = group(chunks, self.longest_run(step));
        new.extend(unsplit.iter().map(|partition| NewTask {
            partition: Some(partition.id),
            position: partition.position_of(partition.next_cut),
            place: Some(partition.label.clone()),
            ..NewTask::new(Kind::Split)
        }));
        tasks::add(&mut self.db, step.id, &new).await
    }
}

fn ends_partition(request: &AddCutsRequest) -> bool {
    !request.held && request.cursor_json.is_none()
}

fn longest_run(chunk_rows: Option<u32>) -> u32 {
    chunk_rows.map_or(1, |rows| (ROWS_PER_TASK / rows).clamp(1, CHUNKS_PER_TASK_MAX))
}

/// Runs of neighbours start short and lengthen, so that a small input is still spread over the workers.
fn group(chunks: Vec<Pending>, longest: u32) -> Vec<NewTask> {
    let mut tasks: Vec<NewTask> = Vec::new();
    for chunk in chunks {
        let cut = |position: &[i64]| position.last().copied().unwrap_or(0);
        let has_room = |task: &&mut NewTask| {
            let (first, length) = (cut(&task.position), task.chunks.len() as i64);
            let is_neighbour =
                task.partition == Some(chunk.partition) && cut(&chunk.position) == first + length;
            is_neighbour && length < (1 + first / 8).min(longest.into())
        };
        match tasks.last_mut().filter(has_room) {
            Some(task) => task.chunks.push(chunk.id),
            None => tasks.push(NewTask {
                partition: Some(chunk.partition),
                position: chunk.position,
                chunks: vec![chunk.id],
                place: Some(chunk.place),
                ..NewTask::new(Kind::Chunk)
            }),
        }
    }
    for task in tasks.iter_mut().filter(|task| task.chunks.len() > 1) {
        task.place =
            task.place.take().map(|place| format!("{place} and the {} chunks after", task.chunks.len() - 1));
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunks(partition: i64, cuts: impl Iterator<Item = i64>) -> Vec<Pending> {
        cuts.map(|cut| Pending {
            id: partition * 10_000 + cut,
            partition,
            position: vec![partition, cut],
            place: String::new(),
        })
        .collect()
    }

    #[test]
    fn tiny_chunks_share_tasks_and_none_is_lost() {
        let tasks = group(chunks(0, 0..2000), longest_run(Some(100)));
        assert!(tasks.len() < 60, "{} tasks", tasks.len());
        assert!(tasks[..8].iter().all(|task| task.chunks.len() == 1));
        assert!(tasks.iter().flat_map(|task| task.chunks.iter().copied()).eq(0..2000));
    }

    #[test]
    fn only_neighbours_share_a_task() {
        assert_eq!(group(chunks(0, 0..2000), longest_run(None)).len(), 2000);
        assert_eq!(group(chunks(0, (1000..1010).step_by(2)), 100).len(), 5);
        assert_eq!(group([chunks(0, 1000..1001), chunks(1, 1001..1002)].concat(), 100).len(), 2);
    }
}
