//! The repository's rows for one step. Functions are named after those in `change` and `store` that they
//! stand for.

use batchline_coordinator::Phase;
use batchline_model::{
    Kind, StepStatus,
    retry::{Response, Setbacks},
};

use super::{
    bounds::{Bounds, CHUNKS, Safeguard},
    target::{Claim, Counts, Receipts},
};

/// Tasks are numbered: first the chunks, and then the one that opens or closes the step.
pub const CONTROL: usize = 2;
pub const TASKS: [usize; 3] = [0, 1, CONTROL];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskState {
    Absent,
    Ready { published: bool },
    Running(Claim),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub state: TaskState,
    /// The claims that it has granted.
    pub attempt: u8,
    setbacks: Setbacks,
}

impl Task {
    const ABSENT: Task =
        Task { state: TaskState::Absent, attempt: 0, setbacks: Setbacks { failures: 0, losses: 0 } };
    const NEW: Task = Task { state: TaskState::Ready { published: false }, ..Task::ABSENT };

    fn drop_if_ready(&mut self) {
        if matches!(self.state, TaskState::Ready { .. }) {
            *self = Task::ABSENT;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RejectState {
    Reserved,
    Skipped,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rejects {
    pub claim: Claim,
    pub rows: u8,
    pub state: RejectState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Done,
    Released,
    Failed(Kind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Repository {
    pub execution: u8,
    pub status: StepStatus,
    pub phase: Phase,
    pub ending: Option<StepStatus>,
    has_failures: bool,
    pub unfenced: bool,
    pub counts: Counts,
    pub committed: [bool; 2],
    pub rejects: [Option<Rejects>; 2],
    pub tasks: [Task; 3],
}

impl Repository {
    pub fn new() -> Repository {
        Repository {
            execution: 1,
            status: StepStatus::Running,
            phase: Phase::Opening,
            ending: None,
            has_failures: false,
            unfenced: false,
            counts: Counts::default(),
            committed: [false; 2],
            rejects: [None; 2],
            tasks: [Task::ABSENT, Task::ABSENT, Task::NEW],
        }
    }

    pub fn restart(&mut self) {
        let Repository { execution, unfenced, counts, committed, rejects, .. } = *self;
        *self = Repository {
            execution: execution + 1,
            unfenced,
            counts,
            committed,
            rejects,
            ..Repository::new()
        };
    }

    pub fn has_ended(&self) -> bool {
        self.status != StepStatus::Running
    }

    pub fn has_ended_fenced(&self) -> bool {
        self.has_ended() && !self.unfenced
    }

    pub fn claim(&mut self, task: usize, claim: Claim) {
        self.tasks[task].state = TaskState::Running(claim);
        self.tasks[task].attempt += 1;
    }

    pub fn epoch(&self) -> i64 {
        self.phase.epoch(self.execution.into())
    }

    pub fn owns(&self, task: usize, claim: Claim) -> bool {
        self.tasks[task].state == TaskState::Running(claim)
    }

    /// Gives whether there was room.
    pub fn reserve_skips(&mut self, bounds: &Bounds, chunk: usize, claim: Claim, rows: u8) -> bool {
        let elsewhere = self.rejects[1 - chunk]
            .filter(|other| other.state == RejectState::Reserved && bounds.has(Safeguard::Reservation));
        let room = bounds.skip_limit.room(self.counts.skipped(), elsewhere.map_or(0, |it| it.rows.into()));
        let fits = u64::from(rows) <= room;
        let state = if fits { RejectState::Reserved } else { RejectState::Failed };
        self.rejects[chunk] = Some(Rejects { claim, rows, state });
        fits
    }

    /// Gives whether the commit waits for the disk.
    pub fn report(&mut self, bounds: &Bounds, task: usize, receipts: Receipts, outcome: Outcome) -> bool {
        if receipts != [None; 2] {
            self.tasks[task].setbacks = Setbacks::default();
        }
        self.settle(receipts);
        match outcome {
            Outcome::Released => self.requeue(bounds, task),
            Outcome::Failed(kind) => self.fail_attempt(bounds, task, kind),
            Outcome::Done => {
                self.tasks[task] = Task::ABSENT;
                match self.phase {
                    Phase::Opening => self.opened(),
                    Phase::Working => {}
                    Phase::Closing => self.fenced(false),
                }
            }
        }
        let has_moved_on = self.progress();
        task == CONTROL || has_moved_on && bounds.has(Safeguard::DurableClose)
    }

    pub fn lose(&mut self, bounds: &Bounds, task: usize) {
        self.fail_attempt(bounds, task, Kind::Lost);
        self.progress();
    }

    pub fn halt(&mut self) {
        self.ending = self.ending.or(Some(StepStatus::Stopped));
        self.progress();
    }

    pub fn end_as_orphan(&mut self) {
        (self.tasks, self.status) = ([Task::ABSENT; 3], StepStatus::Failed);
    }

    fn settle(&mut self, receipts: Receipts) {
        for chunk in CHUNKS {
            let Some(receipt) = receipts[chunk].filter(|_| !self.committed[chunk]) else { continue };
            self.committed[chunk] = true;
            self.counts = self.counts.plus(Counts::of(receipt));
            let kept = self.rejects[chunk].filter(|rejects| rejects.claim == receipt.claim);
            self.rejects[chunk] = kept.map(|rejects| Rejects { state: RejectState::Skipped, ..rejects });
        }
    }

    fn fenced(&mut self, is_restart: bool) {
        self.unfenced = false;
        for rejects in &mut self.rejects {
            rejects.take_if(|it| {
                it.state == RejectState::Reserved || is_restart && it.state == RejectState::Failed
            });
        }
    }

    fn opened(&mut self) {
        self.fenced(true);
        (self.phase, self.unfenced) = (Phase::Working, true);
        for chunk in CHUNKS.into_iter().filter(|chunk| !self.committed[*chunk]) {
            self.tasks[chunk] = Task::NEW;
        }
    }

    fn requeue(&mut self, bounds: &Bounds, task: usize) {
        if bounds.one_partition && task == 1 && self.tasks[0].state == TaskState::Failed {
            self.tasks[task] = Task::ABSENT;
        } else {
            self.tasks[task].state = Task::NEW.state;
        }
    }

    fn fail_attempt(&mut self, bounds: &Bounds, task: usize, kind: Kind) {
        let retry = match self.phase {
            Phase::Opening => bounds.retry.for_opening(),
            Phase::Working => bounds.retry,
            Phase::Closing => bounds.retry.for_closing(),
        };
        self.tasks[task].setbacks = self.tasks[task].setbacks.after(kind);
        let response = retry.respond(kind, self.tasks[task].setbacks, 0.0);
        if let Response::RetryAfter(_) = response {
            return self.requeue(bounds, task);
        }
        self.tasks[task] = Task { state: TaskState::Failed, ..Task::ABSENT };
        if bounds.one_partition && task == 0 {
            self.tasks[1].drop_if_ready();
        }
        if response == Response::FailStep {
            self.ending = Some(StepStatus::Failed);
        }
    }

    /// Gives whether the phase is over.
    fn progress(&mut self) -> bool {
        if self.ending.is_some() && self.phase != Phase::Closing {
            self.tasks.iter_mut().for_each(Task::drop_if_ready);
        }
        if self.tasks.iter().any(|task| !matches!(task.state, TaskState::Absent | TaskState::Failed)) {
            return false;
        }
        self.has_failures |= self.tasks.iter().any(|task| task.state == TaskState::Failed);
        self.tasks = [Task::ABSENT; 3];
        let status = self.phase.outcome(self.ending, self.has_failures, self.committed == [true; 2]);
        if self.phase == Phase::Working {
            (self.phase, self.ending, self.tasks[CONTROL]) = (Phase::Closing, Some(status), Task::NEW);
        } else {
            self.status = status;
        }
        true
    }
}
