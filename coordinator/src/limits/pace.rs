//! Lets work go at a resource's rate. Nothing is promised ahead, so a worker that dies wastes none of it, and
//! a new limit holds at once.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use batchline_model::Throttle;
use batchline_proto::PaceRequest;
use tokio::sync::Notify;

use crate::{
    Coordinator,
    error::Result,
    locked,
    store::{
        self,
        attempts::{self, Attempt},
        limits,
    },
};

/// After this the worker may prefer to have its slot back.
const WAIT_MAX: Duration = Duration::from_secs(5);
/// For a limit that changes meanwhile.
const POLL: Duration = Duration::from_millis(100);

/// Time that went unused may be made up for, this far back, so that a late waiter costs nothing.
const CATCH_UP: Duration = Duration::from_millis(150);
/// A server that counts calls must see no more than its limit in any second, though some arrive late.
const CATCH_UP_ON_CALLS: Duration = Duration::from_millis(10);
const CALL_SPACING: f64 = 1.1;

/// Who asks the repository next, for each resource. Only fairness depends on it.
#[derive(Default)]
pub struct Lines(Mutex<HashMap<String, Line>>, Notify);

/// Start-time fair queueing: the step that has had the least goes first, whatever the size of its chunks.
#[derive(Default)]
struct Line {
    waiting: BTreeSet<Ticket>,
    served_up_to: u64,
    asked_up_to: HashMap<i64, u64>,
    tickets: u64,
}

/// How much its step had asked for before it, and a serial number.
type Ticket = (u64, u64);

impl Line {
    fn join(&mut self, step: i64, amount: u64) -> Ticket {
        self.asked_up_to.retain(|_, asked| *asked > self.served_up_to);
        let asked = self.asked_up_to.entry(step).or_insert(self.served_up_to);
        self.tickets += 1;
        let ticket = (*asked, self.tickets);
        *asked = asked.saturating_add(amount);
        self.waiting.insert(ticket);
        ticket
    }

    fn refund(&mut self, step: i64, amount: u64) {
        self.asked_up_to.entry(step).and_modify(|asked| *asked = asked.saturating_sub(amount));
    }

    fn leave(&mut self, ticket: Ticket) {
        if self.waiting.first() == Some(&ticket) {
            self.served_up_to = self.served_up_to.max(ticket.0);
        }
        self.waiting.remove(&ticket);
    }
}

struct Place<'a> {
    lines: &'a Lines,
    resource: &'a str,
    ticket: Ticket,
}

impl Lines {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Line>> {
        locked(&self.0)
    }

    fn join<'a>(&'a self, request: &'a PaceRequest) -> Place<'a> {
        let (resource, amount) = (request.resource.as_str(), request.micros);
        let ticket = self.lock().entry(resource.to_owned()).or_default().join(request.step_execution, amount);
        Place { lines: self, resource, ticket }
    }
}

impl Place<'_> {
    fn is_first(&self) -> bool {
        self.lines.lock().get(self.resource).and_then(|line| line.waiting.first()) == Some(&self.ticket)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(line) = self.lines.lock().get_mut(self.resource) {
            line.leave(self.ticket);
        }
        self.lines.1.notify_waiters();
    }
}

/// Dropped if the worker hangs up, so each visit to the repository is a task of its own.
pub async fn pace(coordinator: &Arc<Coordinator>, attempt: Attempt, request: PaceRequest) -> Result<bool> {
    let (began, request) = (Instant::now(), Arc::new(request));
    let place = coordinator.lines.join(&request);
    let mut is_parked = request.calls;
    while began.elapsed() < WAIT_MAX && !coordinator.stopping.is_cancelled() {
        let moved = coordinator.lines.1.notified();
        let is_first = place.is_first();
        let mut wait = POLL;
        if is_first || !is_parked {
            let visit = visit(coordinator.clone(), attempt, request.clone(), is_first, is_parked);
            let Some(left) = store::apart(visit).await? else {
                coordinator.tasks_changed.notify_one();
                return Ok(true);
            };
            (wait, is_parked) = (left, true);
        }
        let _ = tokio::time::timeout(wait, moved).await;
    }
    if let Some(line) = coordinator.lines.lock().get_mut(&request.resource) {
        line.refund(request.step_execution, request.micros);
    }
    Ok(false)
}

/// Gives how long to wait, or `None` once the request is granted.
async fn visit(
    coordinator: Arc<Coordinator>,
    attempt: Attempt,
    request: Arc<PaceRequest>,
    is_first: bool,
    is_parked: bool,
) -> Result<Option<Duration>> {
    let mut db = coordinator.repository.begin_redoable().await?;
    let mut wait = Some(POLL);
    if is_first {
        let Some(limited) = limits::list(&mut db, Some(&[store::storable(&request.resource)])).await?.pop()
        else {
            return Ok(None);
        };
        let throttle = limited.throttle();
        wait = wait_for(throttle, (limited.rows_debt, limited.requests_debt), &request);
        let (for_rows, for_requests) = throttle.seconds_for(request.rows, request.requests);
        let (spacing, catch_up) =
            if request.calls { (CALL_SPACING, CATCH_UP_ON_CALLS) } else { (1.0, CATCH_UP) };
        let cost = (for_rows, for_requests * spacing);
        if wait.is_none() && !limits::charge(&mut db, &request.resource, cost, catch_up).await? {
            wait = Some(Duration::ZERO);
        }
    }
    if !(request.calls || is_parked && wait.is_some()) {
        attempts::park(&mut db, attempt, wait.is_some()).await?;
    }
    db.commit().await?;
    Ok(wait)
}

fn wait_for(
    throttle: Throttle,
    (rows_debt, requests_debt): (f64, f64),
    request: &PaceRequest,
) -> Option<Duration> {
    if throttle.share == 0.0 {
        return Some(POLL);
    }
    let (rows_cost, requests_cost) = throttle.seconds_for(request.rows, request.requests);
    let owed = [(rows_cost, rows_debt), (requests_cost, requests_debt)].into_iter();
    let owed =
        owed.filter(|(cost, debt)| *cost > 0.0 && *debt > 0.0).map(|(_, debt)| debt).reduce(f64::max)?;
    Some(Duration::from_secs_f64(owed.min(POLL.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_get_equal_rows_whatever_their_chunks() {
        let (mut line, sizes, mut rows) = (Line::default(), [100, 1000], [0, 0]);
        let mut tickets = [0, 1].map(|step| line.join(step as i64, sizes[step]));
        for _ in 0..1100 {
            let step = usize::from(tickets[1] < tickets[0]);
            line.leave(tickets[step]);
            rows[step] += sizes[step];
            tickets[step] = line.join(step as i64, sizes[step]);
        }
        assert_eq!(rows, [100_000, 100_000]);
    }

    #[test]
    fn a_newcomer_is_owed_nothing_for_the_time_before_it_came() {
        let mut line = Line::default();
        for _ in 0..10 {
            let ticket = line.join(1, 100);
            line.leave(ticket);
        }
        assert_eq!(line.join(2, 100).0, 900);
    }
}
