//! A worker's attempt at a task, one statement or call at a time.

use batchline_model::{Kind, StepStatus};

use super::{
    bounds::{Bounds, Safeguard},
    repository::{CONTROL, Outcome},
    system::State,
    target::{Claim, Receipt, Receipts},
};

/// What the attempt does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Next {
    InsertReceipt { bad_rows: u8 },
    ReadReceipt,
    Reserve { bad_rows: u8 },
    Commit { bad_rows: u8 },
    Fence { keys: [bool; 2], finish: bool },
    Finish,
    Report(Receipts, Outcome),
}

impl Next {
    pub fn fail(kind: Kind) -> Next {
        Next::Report([None; 2], Outcome::Failed(kind))
    }

    fn report_done(chunk: usize, receipt: Receipt) -> Next {
        Next::Report(std::array::from_fn(|key| (key == chunk).then_some(receipt)), Outcome::Done)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub task: usize,
    pub claim: Claim,
    pub number: u8,
    pub epoch: i64,
    pub next: Next,
    /// Its transaction holds the fence `FOR SHARE` and the receipt's row. It learns otherwise only at COMMIT.
    pub holds_locks: bool,
}

impl Attempt {
    pub fn end_with(self, next: Next) -> Attempt {
        Attempt { next, holds_locks: false, ..self }
    }
}

impl State {
    pub fn claim(&mut self, task: usize, bad_rows: u8) -> Attempt {
        let repository = &mut self.repository;
        self.claims[task] += 1;
        repository.claim(task, self.claims[task]);
        let finish = repository.ending == Some(StepStatus::Completed);
        let keys = repository.committed.map(|committed| !committed && repository.unfenced && !finish);
        let next = match task {
            CONTROL => Next::Fence { keys, finish },
            _ => Next::InsertReceipt { bad_rows },
        };
        let (number, epoch) = (repository.tasks[task].attempt, repository.epoch());
        Attempt { task, claim: self.claims[task], number, epoch, next, holds_locks: false }
    }

    pub fn is_live(&self, attempt: &Attempt) -> bool {
        self.repository.owns(attempt.task, attempt.claim)
    }

    /// Whether the worker's next statement waits for the other worker's transaction.
    pub fn is_blocked(&self, bounds: &Bounds, worker: usize) -> bool {
        let (Some(attempt), Some(other)) = (&self.workers[worker], &self.workers[1 - worker]) else {
            return false;
        };
        other.holds_locks
            && match attempt.next {
                Next::InsertReceipt { .. } => {
                    other.task == attempt.task
                        && self.passes_fence(bounds, attempt)
                        && bounds.has(Safeguard::ReceiptCheck)
                }
                Next::Fence { .. } => bounds.has(Safeguard::Fence),
                _ => false,
            }
    }

    fn passes_fence(&self, bounds: &Bounds, attempt: &Attempt) -> bool {
        self.target.epoch == attempt.epoch || !bounds.has(Safeguard::Fence)
    }

    /// `None` when the attempt is over.
    pub fn step(&mut self, bounds: &Bounds, attempt: Attempt) -> Option<Attempt> {
        let Attempt { task, claim, epoch, .. } = attempt;
        Some(match attempt.next {
            Next::InsertReceipt { bad_rows } => {
                let conflicts = self.target.receipts[task].is_some() && bounds.has(Safeguard::ReceiptCheck);
                if conflicts || !self.passes_fence(bounds, &attempt) {
                    return Some(attempt.end_with(Next::ReadReceipt));
                }
                let next = if bad_rows > 0 { Next::Reserve { bad_rows } } else { Next::Commit { bad_rows } };
                Attempt { next, holds_locks: true, ..attempt }
            }
            Next::ReadReceipt => {
                let found = self.target.receipts[task].filter(|_| self.passes_fence(bounds, &attempt));
                attempt.end_with(found.map_or(Next::fail(Kind::Lost), |it| Next::report_done(task, it)))
            }
            Next::Reserve { .. } | Next::Report(..) if !self.is_live(&attempt) => return None,
            Next::Reserve { .. }
                if attempt.number != self.repository.tasks[task].attempt
                    && bounds.has(Safeguard::AttemptNumber) =>
            {
                attempt.end_with(Next::fail(Kind::Lost))
            }
            Next::Reserve { bad_rows } => {
                self.disk = None;
                match self.repository.reserve_skips(bounds, task, claim, bad_rows) {
                    true => Attempt { next: Next::Commit { bad_rows }, ..attempt },
                    false => attempt.end_with(Next::fail(Kind::Row)),
                }
            }
            Next::Commit { .. } if !attempt.holds_locks => attempt.end_with(Next::fail(Kind::Transient)),
            Next::Commit { bad_rows } => {
                let receipt = Receipt { claim, skipped: bad_rows };
                self.target.commit(task, receipt);
                self.has_committed_late |= self.repository.has_ended_fenced();
                attempt.end_with(Next::report_done(task, receipt))
            }
            Next::Fence { keys, finish } => {
                let receipts = self.target.fence(epoch, keys);
                attempt.end_with(if finish { Next::Finish } else { Next::Report(receipts, Outcome::Done) })
            }
            Next::Finish => {
                self.target.finish(epoch);
                attempt.end_with(Next::Report([None; 2], Outcome::Done))
            }
            Next::Report(receipts, outcome) => {
                if self.repository.report(bounds, task, receipts, outcome) {
                    self.disk = None;
                }
                return None;
            }
        })
    }
}
