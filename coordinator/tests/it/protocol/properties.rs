//! What must hold in every state, and the states that show that a check was worth making.

use batchline_coordinator::Phase;
use batchline_model::{Kind, StepStatus};
use stateright::Property;

use super::{
    attempt::{Attempt, Next},
    bounds::{CHUNKS, Fault, WORKERS},
    repository::{CONTROL, RejectState, Rejects, TaskState},
    system::{Action, Protocol, State},
    target::Counts,
};

pub const NEVER_TWICE: &str = "no chunk is committed twice";
pub const BOOKS_BALANCE: &str = "at a fenced ending the counts are the target's, and balance";
pub const NOTHING_LATE: &str = "nothing commits after a fenced ending";
pub const WITHIN_LIMIT: &str = "no more rows are skipped than the limit allows";
pub const RIGHT_REJECTS: &str = "exactly the committed attempt's rejects are kept";
pub const NEVER_STUCK: &str = "a running step can go on, even if a frozen worker never wakes";

/// More than any bounds can explain.
const CLAIMS_MAX: u8 = 12;

pub fn promises() -> Vec<Property<Protocol>> {
    vec![
        Property::always(NEVER_TWICE, |_, state: &State| !state.target.has_doubles),
        Property::always("a completed step has every chunk, a fence and no receipts", |_, state: &State| {
            state.repository.status != StepStatus::Completed
                || !state.target.rows.contains(&None)
                    && !state.repository.unfenced
                    && state.target.receipts == [None; 2]
        }),
        Property::always(BOOKS_BALANCE, |_, state| books_balance(state)),
        Property::always(NOTHING_LATE, |_, state: &State| !state.has_committed_late),
        Property::always(WITHIN_LIMIT, |protocol: &Protocol, state: &State| {
            let skipped: u8 = state.target.rows.iter().flatten().map(|rows| rows.skipped).sum();
            state.repository.counts.skipped().max(skipped.into()) <= protocol.bounds.skip_limit.0
        }),
        Property::always("an input within the limit never fails for it", |protocol: &Protocol, state| {
            !is_refused(state) || !protocol.bounds.is_within_limit()
        }),
        Property::always(RIGHT_REJECTS, |_, state| {
            CHUNKS.into_iter().all(|chunk| keeps_right_rejects(state, chunk))
        }),
        Property::always(
            "a step completes unless it is given cause",
            |protocol: &Protocol, state: &State| {
                let bounds = &protocol.bounds;
                matches!(state.repository.status, StepStatus::Running | StepStatus::Completed)
                    || state.has_halted
                    || bounds.faults.contains(&Fault::Fatal)
                    || !bounds.is_within_limit()
            },
        ),
        // Together these two say that every run ends, since any endless one would make endless claims.
        Property::always(NEVER_STUCK, can_go_on),
        Property::always("no task is tried for ever", |_, state: &State| {
            state.claims.iter().all(|claims| *claims < CLAIMS_MAX)
        }),
    ]
}

fn books_balance(state: &State) -> bool {
    if !state.repository.has_ended_fenced() {
        return true;
    }
    let held =
        state.target.rows.iter().flatten().fold(Counts::default(), |sum, it| sum.plus(Counts::of(*it)));
    let tally = state.repository.counts.tally();
    state.repository.counts == held && tally.read == tally.written + tally.filtered + tally.skipped
}

fn keeps_right_rejects(state: &State, chunk: usize) -> bool {
    let (repository, rows) = (&state.repository, state.target.rows[chunk]);
    let kept = repository.rejects[chunk];
    let due = |state| {
        rows.filter(|it| it.skipped > 0).map(|it| Rejects { claim: it.claim, rows: it.skipped, state })
    };
    match kept.map(|it| it.state) {
        _ if repository.committed[chunk] => rows.is_some() && kept == due(RejectState::Skipped),
        Some(RejectState::Skipped) => false,
        Some(RejectState::Reserved) if repository.has_ended_fenced() => false,
        _ => due(RejectState::Reserved).is_none_or(|due| kept == Some(due)),
    }
}

fn can_go_on(protocol: &Protocol, state: &State) -> bool {
    if state.repository.has_ended() {
        return true;
    }
    let mut actions = Vec::new();
    state.work(&protocol.bounds, &mut actions);
    actions.iter().any(|action| match *action {
        // When every worker is frozen, one must wake.
        Action::Step { worker } | Action::EndDeadBlocker { waiter: worker } => {
            !state.is_zombie(worker) || state.is_zombie(1 - worker)
        }
        _ => true,
    })
}

fn is_refused(state: &State) -> bool {
    any_attempt(state, |attempt| attempt.next == Next::fail(Kind::Row))
}

fn any_attempt(state: &State, holds: impl Fn(&Attempt) -> bool) -> bool {
    state.workers.iter().flatten().any(holds)
}

fn collects_receipt(state: &State, phase: Phase) -> bool {
    state.repository.phase == phase
        && any_attempt(state, |it| {
            it.task == CONTROL && matches!(it.next, Next::Report(receipts, _) if receipts != [None; 2])
        })
}

pub fn sight(name: &'static str) -> Property<Protocol> {
    let condition: fn(&Protocol, &State) -> bool = match name {
        "completion" => |_, state| state.repository.status == StepStatus::Completed,
        "completion after a restart" => {
            |_, state| state.repository.status == StepStatus::Completed && state.repository.execution > 1
        }
        "a refusal by the limit" => |_, state| is_refused(state),
        "a retry that finds a receipt" => {
            |_, state| any_attempt(state, |it| it.next == Next::ReadReceipt && state.is_live(it))
        }
        "a retry that finds fewer bad rows" => |_, state| {
            CHUNKS.into_iter().any(|chunk| {
                let both = state.target.rows[chunk].zip(state.repository.rejects[chunk]);
                both.is_some_and(|(rows, reserved)| rows.skipped < reserved.rows)
            })
        },
        "a wait for a dead attempt" => |protocol, state| {
            WORKERS.into_iter().any(|it| state.is_blocked(&protocol.bounds, it) && state.is_zombie(1 - it))
        },
        "a worker that wakes after the receipts are gone" => |_, state| {
            state.repository.status == StepStatus::Completed
                && any_attempt(state, |it| matches!(it.next, Next::InsertReceipt { .. }))
        },
        "a close that collects a receipt" => |_, state| collects_receipt(state, Phase::Closing),
        "an open that collects a receipt" => |_, state| collects_receipt(state, Phase::Opening),
        "a lease that came back" => |_, state| {
            any_attempt(state, |it| state.is_live(it) && it.number != state.repository.tasks[it.task].attempt)
        },
        "a doubled message" => |_, state| state.messages.contains(&2),
        "a lost message" => |_, state| {
            state.repository.tasks[0].state == TaskState::Ready { published: true } && state.messages[0] == 0
        },
        "a report that is not on disk" => {
            |_, state| state.disk.is_some_and(|disk| disk.committed != state.repository.committed)
        }
        _ => panic!("no state is called `{name}`"),
    };
    Property::sometimes(name, condition)
}
