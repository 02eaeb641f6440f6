//! Everything that can happen next, and what it does.

use batchline_coordinator::Phase;
use batchline_model::{Kind, StepStatus};
use stateright::{Model, Property};

use super::{
    attempt::{Attempt, Next},
    bounds::{Bounds, Fault, Halt, Safeguard, WORKERS},
    properties,
    repository::{Outcome, Repository, TASKS, TaskState},
    target::{Claim, Target},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub repository: Repository,
    /// What a crash would leave of the repository, if its disk lags. A durable commit catches it up.
    pub disk: Option<Repository>,
    pub target: Target,
    pub workers: [Option<Attempt>; 2],
    /// By task, as are the claims made so far.
    pub messages: [u8; 3],
    pub claims: [Claim; 3],
    pub faults: u8,
    pub has_halted: bool,
    pub has_committed_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Publish {
        task: usize,
    },
    Claim {
        task: usize,
        bad_rows: u8,
    },
    DropStaleMessage {
        task: usize,
    },
    /// The lease of an attempt that no worker holds runs out.
    Expire {
        task: usize,
    },
    Step {
        worker: usize,
    },
    EndDeadBlocker {
        waiter: usize,
    },
    /// The worker hears that its lease is gone, or that the step is ending.
    Abort {
        worker: usize,
    },
    Halt(Halt),
    Restart,
    DiskLags,
    Strike {
        fault: Fault,
        worker: usize,
    },
    DoubleMessage {
        task: usize,
    },
    LoseMessage {
        task: usize,
    },
    Rewind,
}

pub struct Protocol {
    pub bounds: Bounds,
    /// The names of the states that must be reached.
    pub reaches: &'static [&'static str],
}

impl State {
    /// What the system does by itself.
    pub fn work(&self, bounds: &Bounds, actions: &mut Vec<Action>) {
        let (has_idle_worker, has_broker) = (self.workers.contains(&None), bounds.has_broker());
        for task in TASKS {
            let (state, has_message) = (self.repository.tasks[task].state, self.messages[task] > 0);
            match state {
                TaskState::Ready { published } if has_broker && !(published && has_message) => {
                    actions.push(Action::Publish { task });
                }
                TaskState::Ready { .. } if has_idle_worker => {
                    let found = bounds.bad_rows.get(task).copied().unwrap_or(&[0]);
                    actions.extend(found.iter().map(|&bad_rows| Action::Claim { task, bad_rows }));
                }
                TaskState::Running(claim)
                    if !self.workers.iter().flatten().any(|it| (it.task, it.claim) == (task, claim)) =>
                {
                    actions.push(Action::Expire { task });
                }
                _ => {}
            }
            if has_message && has_idle_worker && state != (TaskState::Ready { published: true }) {
                actions.push(Action::DropStaleMessage { task });
            }
        }
        for worker in WORKERS.into_iter().filter(|worker| self.workers[*worker].is_some()) {
            if !self.is_blocked(bounds, worker) {
                actions.push(Action::Step { worker });
            } else if self.is_zombie(1 - worker) && bounds.has(Safeguard::EndingDeadBlockers) {
                actions.push(Action::EndDeadBlocker { waiter: worker });
            }
        }
    }

    /// The worker is busy with an attempt whose lease is gone.
    pub fn is_zombie(&self, worker: usize) -> bool {
        self.workers[worker].as_ref().is_some_and(|attempt| !self.is_live(attempt))
    }

    fn orders(&self, bounds: &Bounds, actions: &mut Vec<Action>) {
        let repository = &self.repository;
        let is_closing = repository.phase == Phase::Closing;
        for worker in WORKERS {
            let is_busy = self.workers[worker].is_some_and(|it| !matches!(it.next, Next::Report(..)));
            if is_busy && (self.is_zombie(worker) || repository.ending.is_some() && !is_closing) {
                actions.push(Action::Abort { worker });
            }
        }
        if !repository.has_ended() {
            let halt = bounds.halt.filter(|halt| !self.has_halted && (*halt == Halt::Kill || !is_closing));
            actions.extend(halt.map(Action::Halt));
        } else if repository.status != StepStatus::Completed && repository.execution < bounds.executions_max {
            actions.push(Action::Restart);
        }
    }

    fn mishaps(&self, fault: Fault, actions: &mut Vec<Action>) {
        match fault {
            Fault::Broker => {
                for task in TASKS.into_iter().filter(|task| self.messages[*task] > 0) {
                    actions.extend([Action::DoubleMessage { task }, Action::LoseMessage { task }]);
                }
            }
            Fault::Rewind if self.disk.is_none() => actions.push(Action::DiskLags),
            Fault::Rewind if self.disk != Some(self.repository) => actions.push(Action::Rewind),
            _ => {}
        }
        for worker in WORKERS {
            let Some(attempt) = &self.workers[worker] else { continue };
            let can_strike = match (fault, attempt.next) {
                (Fault::Crash, _) => true,
                (Fault::Freeze, _) => self.is_live(attempt),
                (Fault::Cut, Next::Report(receipts, _)) => receipts != [None; 2],
                (Fault::Cut, _) => attempt.holds_locks,
                (Fault::Repeat, next) => matches!(next, Next::Reserve { .. } | Next::Report(..)),
                (Fault::LateClaim, _) => {
                    attempt.epoch == self.repository.epoch()
                        && matches!(self.repository.tasks[attempt.task].state, TaskState::Ready { .. })
                }
                (Fault::Fatal, next) => !matches!(next, Next::Report(..)),
                (Fault::Broker | Fault::Rewind, _) => false,
            };
            actions.extend(can_strike.then_some(Action::Strike { fault, worker }));
        }
    }

    fn strike(&mut self, bounds: &Bounds, fault: Fault, attempt: Attempt) -> Option<Attempt> {
        match (fault, attempt.next) {
            (Fault::Crash, _) => return None,
            (Fault::Freeze, _) => self.durably().lose(bounds, attempt.task),
            (Fault::Cut, Next::Report(..)) => return Some(attempt.end_with(Next::fail(Kind::Transient))),
            (Fault::Cut, next) => return Some(attempt.end_with(next)),
            (Fault::Repeat, _) => _ = self.step(bounds, attempt),
            (Fault::LateClaim, _) => self.repository.claim(attempt.task, attempt.claim),
            (Fault::Fatal, _) => return Some(attempt.end_with(Next::fail(Kind::Fatal))),
            (Fault::Broker | Fault::Rewind, _) => unreachable!("{fault:?} strikes no worker"),
        }
        Some(attempt)
    }

    fn durably(&mut self) -> &mut Repository {
        self.disk = None;
        &mut self.repository
    }

    fn apply(&mut self, bounds: &Bounds, action: Action) -> Option<()> {
        match action {
            Action::Publish { task } => {
                self.repository.tasks[task].state = TaskState::Ready { published: true };
                self.messages[task] += 1;
            }
            Action::Claim { task, bad_rows } => {
                let idle = self.workers.iter().position(Option::is_none)?;
                self.messages[task] -= u8::from(bounds.has_broker());
                self.workers[idle] = Some(self.claim(task, bad_rows));
            }
            Action::DropStaleMessage { task } | Action::LoseMessage { task } => self.messages[task] -= 1,
            Action::DoubleMessage { task } => self.messages[task] += 1,
            Action::Expire { task } => self.durably().lose(bounds, task),
            Action::Step { worker } => self.workers[worker] = self.step(bounds, self.workers[worker]?),
            Action::EndDeadBlocker { waiter } => self.workers[1 - waiter].as_mut()?.holds_locks = false,
            Action::Abort { worker } => {
                let released = Next::Report([None; 2], Outcome::Released);
                self.workers[worker] = Some(self.workers[worker]?.end_with(released));
            }
            Action::Halt(halt) => {
                self.has_halted = true;
                match halt {
                    Halt::Stop => self.durably().halt(),
                    Halt::Kill => self.durably().end_as_orphan(),
                }
            }
            Action::Restart => self.durably().restart(),
            Action::DiskLags => self.disk = Some(self.repository),
            Action::Rewind => self.repository = self.disk.take()?,
            Action::Strike { fault, worker } => {
                self.workers[worker] = self.strike(bounds, fault, self.workers[worker]?);
            }
        }
        Some(())
    }

    /// Merges states that no later action can tell apart.
    fn normalise(&mut self, bounds: &Bounds) {
        if self.faults == bounds.faults_max {
            self.disk = None;
        }
        let leases_may_return = self.disk.is_some()
            || self.faults < bounds.faults_max && bounds.faults.contains(&Fault::LateClaim);
        for worker in WORKERS {
            // A stale report changes nothing, unless its lease can come back.
            let is_reporting = matches!(self.workers[worker], Some(Attempt { next: Next::Report(..), .. }));
            if is_reporting && !leases_may_return && self.is_zombie(worker) {
                self.workers[worker] = None;
            }
        }
        let [first, second] = self.workers.map(|worker| worker.map(|it| (it.task, it.claim)));
        if first > second {
            self.workers.swap(0, 1);
        }
    }
}

impl Model for Protocol {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            repository: Repository::new(),
            disk: None,
            target: Target::default(),
            workers: [None; 2],
            messages: [0; 3],
            claims: [0; 3],
            faults: 0,
            has_halted: false,
            has_committed_late: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        state.work(&self.bounds, actions);
        state.orders(&self.bounds, actions);
        if state.faults < self.bounds.faults_max {
            self.bounds.faults.iter().for_each(|fault| state.mishaps(*fault, actions));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = *state;
        next.faults += u8::from(matches!(
            action,
            Action::Strike { .. }
                | Action::DoubleMessage { .. }
                | Action::LoseMessage { .. }
                | Action::Rewind
        ));
        next.apply(&self.bounds, action)?;
        next.normalise(&self.bounds);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Protocol>> {
        let sights = self.reaches.iter().map(|name| properties::sight(name));
        properties::promises().into_iter().chain(sights).collect()
    }
}
