//! Which tasks the limits on their resources leave room for. A task that is kept back holds no slot.

use std::collections::{BTreeSet, HashMap};

use batchline_model::Throttle;
use batchline_proto::Class;

use crate::{
    error::Result,
    store::{
        self, Db, Lock,
        limits::{self, Usage},
        outbox::Candidate,
        tasks::Kind,
    },
};

/// Of a step that is paced or makes calls, this many tasks may stand by: enough that none of the rate goes unused.
const STANDING_BY_MAX: usize = 4;
/// No task is sent to wait longer than this, in seconds.
const DEBT_MAX: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
struct Room {
    throttle: Throttle,
    debt: f64,
    /// By other scopes.
    elsewhere: Usage,
    in_flight: u32,
}

impl Room {
    fn tasks_max(&self, task: &Candidate) -> u32 {
        let cap = self.throttle.tasks_max(u32::try_from(task.slots).unwrap_or(u32::MAX));
        let fair_share = cap.div_ceil(1 + self.elsewhere.scopes as u32);
        fair_share.min(cap.saturating_sub(self.elsewhere.tasks as u32))
    }
}

#[derive(Debug, Default)]
pub struct Budget {
    rooms: HashMap<String, Room>,
    standing_by: HashMap<i64, usize>,
}

impl Budget {
    pub async fn of(db: &mut Db, scope: i64, candidates: &[Candidate]) -> Result<Budget> {
        let used: BTreeSet<_> = candidates.iter().flat_map(|task| task.uses.iter().cloned()).collect();
        let mut rooms = HashMap::new();
        if !used.is_empty() {
            for limited in limits::list(db, Some(&Vec::from_iter(used))).await? {
                let (throttle, mut elsewhere) = (limited.throttle(), Usage::default());
                if throttle.limit.concurrency.is_some() {
                    store::lock(db, Lock::Limits).await?;
                    elsewhere = limits::usage(db, &limited.resource, Some(scope)).await?;
                }
                if throttle.binds() {
                    let room = Room { throttle, debt: limited.debt(), elsewhere, in_flight: 0 };
                    rooms.insert(limited.resource, room);
                }
            }
        }
        Ok(Budget { rooms, ..Budget::default() })
    }

    pub fn binds(&self, task: &Candidate) -> bool {
        task.uses.iter().any(|resource| self.rooms.contains_key(resource))
    }

    /// Counts what is in flight. Gives the published tasks for which there is room no more, as when a limit has
    /// been lowered.
    pub fn count(&mut self, candidates: &[Candidate]) -> Vec<i64> {
        let in_flight = candidates.iter().filter(|task| task.in_flight);
        let (unclaimed, running): (Vec<_>, Vec<_>) =
            in_flight.partition(|task| task.unclaimed_seconds.is_some());
        running.into_iter().for_each(|task| self.take(task, task.parked));
        unclaimed.into_iter().filter(|task| !self.admit(task)).map(|task| task.id).collect()
    }

    pub fn admit(&mut self, task: &Candidate) -> bool {
        let standing_by = self.standing_by.get(&task.step_execution).copied().unwrap_or(0);
        let is_crowded = task.kind.class() == Class::Work && standing_by >= STANDING_BY_MAX;
        let has_room = |resource: &String| {
            let Some(room) = self.rooms.get(resource) else { return true };
            // A step must be able to open, and to stop, however slow its work is.
            let is_slowed = room.throttle.share == 0.0 || room.debt > DEBT_MAX;
            let is_due = match task.kind {
                Kind::Chunk | Kind::Call => !(is_slowed || room.throttle.is_paced() && is_crowded),
                Kind::Split => room.throttle.share > 0.0,
                _ => true,
            };
            is_due
                && task.slots > 0
                && (task.called.contains(resource) || room.in_flight < room.tasks_max(task))
        };
        let is_admitted = task.uses.iter().all(has_room) && (task.called.is_empty() || !is_crowded);
        if is_admitted {
            self.take(task, true);
        }
        is_admitted
    }

    fn take(&mut self, task: &Candidate, stands_by: bool) {
        for resource in &task.uses {
            if let Some(room) = self.rooms.get_mut(resource) {
                room.in_flight += 1;
            }
        }
        if stands_by && task.kind.class() == Class::Work {
            *self.standing_by.entry(task.step_execution).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use batchline_model::{Concurrency, Limit, Rate};

    use super::{
        super::window::{choose, tests::step},
        *,
    };

    const TWO_AT_ONCE: Limit = Limit { rows: None, requests: None, concurrency: Some(Concurrency(2)) };
    const A_RATE: Limit = Limit { rows: Some(Rate(100.0)), requests: None, concurrency: None };

    /// What is withdrawn and what is chosen, with 30 slots, where every step uses one resource.
    fn dispatch(limit: Limit, share: f64, elsewhere: Usage, steps: &[&str]) -> (Vec<i64>, Vec<i64>) {
        let tasks = (1..).zip(steps).flat_map(|(id, tasks)| step(id, tasks));
        let tasks: Vec<_> =
            tasks.map(|task| Candidate { uses: vec!["shop".into()], slots: 30, ..task }).collect();
        let room = Room { throttle: Throttle { limit, share }, debt: 0.0, elsewhere, in_flight: 0 };
        let mut budget = Budget { rooms: [("shop".to_owned(), room)].into(), ..Budget::default() };
        let withdrawn = budget.count(&tasks);
        let mut chosen = choose(&tasks, &mut budget);
        chosen.sort_unstable();
        (withdrawn, chosen)
    }

    #[test]
    fn concurrency_is_shared_among_steps_and_scopes() {
        assert_eq!(dispatch(TWO_AT_ONCE, 1.0, Usage::default(), &["rrr", "rrr"]).1, [100, 200]);
        assert_eq!(dispatch(TWO_AT_ONCE, 1.0, Usage::default(), &["frr", "rrr"]).1, [200]);
        assert_eq!(dispatch(TWO_AT_ONCE, 1.0, Usage { tasks: 0, scopes: 1 }, &["rrr"]).1, [100]);
        assert!(dispatch(TWO_AT_ONCE, 1.0, Usage { tasks: 2, scopes: 1 }, &["rrr"]).1.is_empty());
    }

    #[test]
    fn a_lowered_limit_takes_back_what_is_not_yet_claimed() {
        assert_eq!(dispatch(TWO_AT_ONCE, 1.0, Usage::default(), &["fuuur"]), (vec![102, 103], vec![]));
    }

    #[test]
    fn a_paced_step_leaves_the_other_slots_free() {
        assert_eq!(dispatch(A_RATE, 1.0, Usage::default(), &["ffppurrrrr"]).1, [105]);
    }

    #[test]
    fn an_objection_stops_new_work_and_recovery_is_by_degrees() {
        assert_eq!(dispatch(Limit::default(), 0.0, Usage::default(), &["ur"]), (vec![100], vec![]));
        assert_eq!(dispatch(Limit::default(), 0.1, Usage::default(), &["ffrrrr"]).1, [102]);
    }
}
