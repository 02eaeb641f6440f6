//! Shares out the calls that may be under way at once: equally among components, and within one to the earliest
//! task first, so that chunks end in input order.

use std::time::{Duration, SystemTime};

use batchline_proto::{HoldReply, HoldRequest};

use crate::{
    Coordinator,
    error::Result,
    log::Event,
    store::{
        self, Lock,
        attempts::{self, Attempt},
        holds::{self, Hold},
        limits,
        tasks::Task,
    },
};

/// For what is given back at another coordinator.
const POLL: Duration = Duration::from_millis(25);
const PAUSE_MAX: Duration = Duration::from_hours(24);

/// A task that has nothing, and gets nothing, is kept a moment for what another may give back.
pub async fn hold(coordinator: &Coordinator, attempt: Attempt, request: HoldRequest) -> Result<HoldReply> {
    let given_back = coordinator.calls_given_back.notified();
    let reply = settle(coordinator, attempt, &request).await?;
    if reply.granted > 0
        || request.wanted == 0
        || request.using > 0
        || tokio::time::timeout(POLL, given_back).await.is_err()
    {
        return Ok(reply);
    }
    settle(coordinator, attempt, &HoldRequest { pause_micros: 0, ..request }).await
}

async fn settle(coordinator: &Coordinator, attempt: Attempt, request: &HoldRequest) -> Result<HoldReply> {
    let resource = store::storable(&request.resource);
    let mut db = coordinator.repository.begin_redoable().await?;
    store::lock(&mut db, Lock::Holds(&resource)).await?;
    let limited = limits::list(&mut db, Some(std::slice::from_ref(&resource))).await?.pop();
    let (cap, paused) = limited.map_or((None, 0.0), |it| (it.throttle().limit.concurrency, it.pause));
    let (paused, asked) =
        (Duration::from_secs_f64(paused), Duration::from_micros(request.pause_micros).min(PAUSE_MAX));
    let mut others = holds::on(&mut db, &resource).await?;
    let is_ours = |it: &Hold| (it.claim, it.lane) == (attempt.claim, request.lane.into());
    let before = match others.iter().position(is_ours) {
        Some(at) => others.swap_remove(at),
        None => {
            let Task { id: task, step_execution, position, .. } =
                attempts::owned(&mut db, attempt).await?.task;
            Hold {
                claim: attempt.claim,
                task,
                step_execution,
                position,
                lane: request.lane.into(),
                ..Hold::default()
            }
        }
    };
    let mut ours = Hold { at_once: request.at_once.into(), wanted: request.wanted.into(), ..before.clone() };
    let turn = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as usize;
    let granted = grant(&ours, &others, cap.map_or(i64::MAX, |cap| cap.0.into()), turn);
    ours.held = granted.max(request.using.into());
    // The limit's row is locked before the task's, as in pacing.
    if asked > paused {
        limits::pause(&mut db, &resource, asked).await?;
    }
    if ours != before {
        holds::save(&mut db, &resource, &ours).await?;
    }
    db.commit().await?;
    if ours.held < before.held {
        coordinator.calls_given_back.notify_waiters();
    }
    if paused.is_zero() && !asked.is_zero() {
        Event::warn("limit.asked", format!("{resource} has asked for a pause of {asked:.1?}")).emit();
    }
    Ok(HoldReply { granted: granted as u32, pause_micros: paused.max(asked).as_micros() as u64 })
}

/// What `ours` is due, as far as the others have made room. `turn` picks who gets what does not divide evenly.
fn grant(ours: &Hold, others: &[Hold], cap: i64, turn: usize) -> i64 {
    let component = |hold: &Hold| (hold.step_execution, hold.lane);
    let mut all: Vec<_> = others.iter().chain([ours]).collect();
    all.sort_by_key(|hold| (component(hold), &hold.position, hold.task));
    let demand = |holds: &[&Hold]| holds.iter().map(|it| it.wanted).sum::<i64>().min(holds[0].at_once);
    let mut components: Vec<_> = all.chunk_by(|a, b| component(a) == component(b)).collect();
    components.retain(|holds| demand(holds) > 0);
    let count = components.len();
    components.rotate_left(turn % count.max(1));
    // Where some must go without, the turn alone says who.
    if cap >= count as i64 {
        components.sort_by_key(|holds| demand(holds));
    }
    let mut left = cap;
    for (index, holds) in components.into_iter().enumerate() {
        let share = demand(holds).min(left / (count - index) as i64);
        left -= share;
        if component(holds[0]) == component(ours) {
            let earlier: i64 = holds.iter().take_while(|it| it.claim != ours.claim).map(|it| it.wanted).sum();
            let siblings: i64 = holds.iter().filter(|it| it.claim != ours.claim).map(|it| it.held).sum();
            let free = (cap - others.iter().map(|it| it.held).sum::<i64>()).min(ours.at_once - siblings);
            return (share - earlier).min(ours.wanted).min(free).max(0);
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use uuid::Uuid;

    use super::*;

    fn hold(step_execution: i64, task: i64, wanted: i64) -> Hold {
        let claim = Uuid::from_u128(task as u128);
        Hold { claim, task, step_execution, position: vec![task], at_once: 10, wanted, ..Hold::default() }
    }

    fn ask(holds: &mut [Hold], index: usize, cap: i64, turn: usize) {
        let others = [&holds[..index], &holds[index + 1..]].concat();
        holds[index].held = grant(&holds[index], &others, cap, turn);
    }

    fn settled(mut holds: Vec<Hold>, cap: i64, turn: usize) -> Vec<i64> {
        (0..2)
            .flat_map(|_| 0..holds.len())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| ask(&mut holds, it, cap, turn));
        holds.iter().map(|it| it.held).collect()
    }

    #[test]
    fn steps_share_equally_and_the_earliest_task_goes_first() {
        assert_eq!(settled(vec![hold(1, 2, 10), hold(1, 1, 7), hold(1, 3, 10)], 99, 0), [3, 7, 0]);
        assert_eq!(settled(vec![hold(1, 1, 10), hold(2, 2, 10), hold(3, 3, 2)], 12, 0), [5, 5, 2]);
        let one_call = |turn| settled(vec![hold(1, 1, 1), hold(2, 2, 10)], 1, turn);
        assert_eq!([one_call(0), one_call(1)], [[0, 1], [1, 0]]);
    }

    #[test]
    fn no_order_of_asking_passes_a_cap() {
        let mut random = StdRng::seed_from_u64(1);
        let mut holds: Vec<_> = (0..9).map(|task| hold(task / 3, task, 0)).collect();
        let mut most = 0;
        for turn in 0..5000 {
            let index = random.random_range(0..holds.len());
            holds[index].wanted = random.random_range(0..=10);
            ask(&mut holds, index, 17, turn);
            assert!(holds.chunks(3).all(|step| step.iter().map(|it| it.held).sum::<i64>() <= 10));
            most = most.max(holds.iter().map(|it| it.held).sum());
        }
        assert_eq!(most, 17);
    }
}
