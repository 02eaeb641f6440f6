//! Lets the chunks of an ordered step commit in input order, with no deadlock at any number of slots.

use std::time::{Duration, Instant};

use crate::{
    Coordinator,
    error::Result,
    store::{
        attempts::{self, Attempt},
        tasks::{self, Earlier, State},
    },
};

/// A waiter keeps its slot this long while what it waits for runs.
const WAIT_FOR_RUNNING: Duration = Duration::from_secs(10);
/// And this long while what it waits for may be in want of that very slot.
const WAIT_FOR_UNCLAIMED: Duration = Duration::from_millis(200);
/// For reports that reach another coordinator.
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
enum Turn {
    Go,
    Wait(Duration),
}

/// `false` means that the task should be given back.
pub async fn await_turn(
    coordinator: &Coordinator,
    attempt: Attempt,
    span: Option<(i64, i64)>,
) -> Result<bool> {
    if let Some(span) = span {
        let mut db = coordinator.repository.begin_redoable().await?;
        attempts::announce_span(&mut db, attempt, span).await?;
        db.commit().await?;
        coordinator.turns_changed.notify_waiters();
    }
    let (began, mut is_parked) = (Instant::now(), false);
    loop {
        let changed = coordinator.turns_changed.notified();
        let earlier = tasks::earlier(&mut *coordinator.repository.connection().await?, attempt).await?;
        let Some(earlier) = earlier else { return Ok(false) };
        let turn = decide(span, &earlier);
        // A wait that is over at the next look is not worth a write.
        if began.elapsed() > POLL && is_parked == (turn == Turn::Go) {
            is_parked = !is_parked;
            let mut db = coordinator.repository.begin_redoable().await?;
            attempts::park(&mut db, attempt, is_parked).await?;
            db.commit().await?;
        }
        match turn {
            Turn::Go => return Ok(true),
            Turn::Wait(patience) if began.elapsed() >= patience || coordinator.stopping.is_cancelled() => {
                return Ok(false);
            }
            Turn::Wait(_) => drop(tokio::time::timeout(POLL, changed).await),
        }
    }
}

fn decide(span: Option<(i64, i64)>, earlier: &[Earlier]) -> Turn {
    let may_collide = |other: &&Earlier| match (span, other.key_low.zip(other.key_high)) {
        (Some((low, high)), Some((other_low, other_high))) => low <= other_high && other_low <= high,
        _ => true,
    };
    let patience = |other: &Earlier| match other.state {
        State::Running => WAIT_FOR_RUNNING,
        State::Ready => WAIT_FOR_UNCLAIMED,
        State::Failed => Duration::ZERO,
    };
    let blockers = earlier.iter().filter(|other| other.state == State::Failed || may_collide(other));
    blockers.map(patience).min().map_or(Turn::Go, Turn::Wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn earlier(state: State, span: Option<(i64, i64)>) -> Earlier {
        let (key_low, key_high) = span.unzip();
        Earlier { state, key_low, key_high }
    }

    #[test]
    fn only_spans_that_cannot_collide_pass_each_other() {
        let running = [earlier(State::Running, Some((1, 10)))];
        assert_eq!(decide(None, &[]), Turn::Go);
        assert_eq!(decide(Some((11, 20)), &running), Turn::Go);
        assert_eq!(decide(Some((10, 20)), &running), Turn::Wait(WAIT_FOR_RUNNING));
        assert_eq!(decide(None, &running), Turn::Wait(WAIT_FOR_RUNNING));
        assert_eq!(decide(Some((11, 20)), &[earlier(State::Running, None)]), Turn::Wait(WAIT_FOR_RUNNING));
    }

    #[test]
    fn a_waiter_frees_its_slot_for_what_it_waits_for() {
        let blockers = [earlier(State::Running, None), earlier(State::Ready, None)];
        assert_eq!(decide(None, &blockers), Turn::Wait(WAIT_FOR_UNCLAIMED));
        assert_eq!(decide(Some((5, 6)), &[earlier(State::Failed, Some((1, 2)))]), Turn::Wait(Duration::ZERO));
    }
}
