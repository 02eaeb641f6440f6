//! Which ready tasks get a place on the queue.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use batchline_proto::Class;

use super::budget::Budget;
use crate::store::{outbox::Candidate, tasks::Kind};

/// Twice the slots: a message is waiting whenever one comes free, and a new job is never far from the front.
fn places(class: Class, slots: i64) -> usize {
    2 * class.slots(u32::try_from(slots).unwrap_or(u32::MAX).max(1)) as usize
}

/// Steps take turns, the one with the fewest tasks in flight first. `candidates` come by step, in input order.
pub fn choose(candidates: &[Candidate], budget: &mut Budget) -> Vec<i64> {
    let mut taken: HashMap<(&str, Class), usize> = HashMap::new();
    for task in candidates.iter().filter(|task| task.in_flight) {
        *taken.entry((&task.pool, task.kind.class())).or_default() += 1;
    }
    let steps = candidates.chunk_by(|a, b| a.step_execution == b.step_execution);
    let mut offers: Vec<_> =
        steps.flat_map(|step| Class::ALL.map(|class| offers(step, class))).flatten().collect();
    // Under a limit there may be room for fewer tasks than there are steps, and the oldest must not have it all.
    let lots = RandomState::new();
    let lot = |task: &Candidate| if budget.binds(task) { lots.hash_one(task.step_execution) } else { 0 };
    offers.sort_by_key(|(rank, task)| (*rank, lot(task), task.id));
    let mut chosen = Vec::new();
    for (_, task) in offers {
        let taken = taken.entry((&task.pool, task.kind.class())).or_default();
        if *taken < places(task.kind.class(), task.slots) && budget.admit(task) {
            *taken += 1;
            chosen.push(task.id);
        }
    }
    chosen
}

/// One step's tasks of one class that could go now, each with how many would be in flight before it.
fn offers(step: &[Candidate], class: Class) -> Vec<(usize, &Candidate)> {
    let in_flight = step.iter().filter(|task| task.in_flight && task.kind.class() == class).count();
    let is_work = class == Class::Work;
    // A chunk that must wait for one that cannot start, or is not yet cut, would only block a slot.
    let is_barrier = |task: &Candidate| task.kind == Kind::Split || !(task.in_flight || task.due);
    let reachable = step.iter().take_while(|task| !(is_work && task.ordered && is_barrier(task)));
    let ready = reachable.filter(|task| task.kind.class() == class && task.due && !task.in_flight);
    let is_under_cap = |(rank, task): &(usize, &Candidate)| {
        !is_work || task.concurrency.is_none_or(|cap| *rank < cap as usize)
    };
    (in_flight..).zip(ready).take_while(is_under_cap).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn choose(candidates: &[Candidate]) -> Vec<i64> {
        super::choose(candidates, &mut Budget::default())
    }

    /// One letter a task: `r`eady, in `f`light, `p`arked, `u`nclaimed, in `b`ackoff, or a `s`plitter in flight.
    /// Ids count from 100 × step.
    pub fn step(step_execution: i64, tasks: &str) -> Vec<Candidate> {
        let task = |(id, letter)| Candidate {
            step_execution,
            pool: "default".to_owned(),
            slots: 2,
            ordered: false,
            concurrency: None,
            id,
            kind: if letter == 's' { Kind::Split } else { Kind::Chunk },
            due: letter != 'b',
            in_flight: matches!(letter, 'f' | 'p' | 'u' | 's'),
            unclaimed_seconds: (letter == 'u').then_some(0.0),
            uses: Vec::new(),
            called: Vec::new(),
            parked: letter == 'p',
        };
        (100 * step_execution..).zip(tasks.chars()).map(task).collect()
    }

    fn with(tasks: Vec<Candidate>, change: impl Fn(&mut Candidate)) -> Vec<Candidate> {
        let mut tasks = tasks;
        tasks.iter_mut().for_each(change);
        tasks
    }

    #[test]
    fn the_window_is_bounded_and_a_newcomer_goes_first() {
        assert_eq!(choose(&step(1, "rrrrrrrr")), [100, 101, 102, 103]);
        assert_eq!(choose(&[step(1, "fffrrrrr"), step(2, "rr")].concat()), [200]);
        assert_eq!(choose(&[step(1, "rrrr"), step(2, "rrrr")].concat()), [100, 200, 101, 201]);
    }

    #[test]
    fn concurrency_caps_a_step() {
        assert_eq!(choose(&with(step(1, "frrr"), |task| task.concurrency = Some(2))), [101]);
    }

    #[test]
    fn an_ordered_step_stops_at_what_cannot_start() {
        assert_eq!(choose(&step(1, "rbrsr")), [100, 102, 104]);
        assert_eq!(choose(&with(step(1, "rbr"), |task| task.ordered = true)), [100]);
        assert_eq!(choose(&with(step(1, "frsr"), |task| task.ordered = true)), [101]);
    }
}
