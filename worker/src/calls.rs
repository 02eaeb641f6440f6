//! Lets one component of one task make as many calls as the cluster's limits leave it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use batchline_api::{Calls, Failure, Permit, Result};
use batchline_proto::{Attempt, HoldRequest, Link, PaceRequest};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{PATIENCE, limits::Limits, locked};

/// This is how soon one worker's 429 reaches the others.
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASK_WHILE_SHORT_EVERY: Duration = Duration::from_millis(10);
/// Demand dips between one call and the next.
const SETTLE: Duration = Duration::from_millis(1);
/// Well inside the lease, after which the calls are given to others.
const GRANT_HOLDS_FOR: Duration = Duration::from_secs(5);
/// Of a rate, this much is asked for at a time.
const BLOCK: Duration = Duration::from_millis(20);

pub struct Gate {
    link: Link,
    limits: Arc<Limits>,
    attempt: Attempt,
    step_execution: i64,
    calls: Calls,
    permits: Arc<Semaphore>,
    state: Mutex<State>,
    changed: Notify,
    /// Cloned by each call that has a permit, and waits only for the rate.
    at_the_rate: Arc<()>,
    /// Calls that the rate has been paid for, and by when they must begin.
    paid: tokio::sync::Mutex<(u64, Instant)>,
}

struct State {
    /// Calls that wait or are under way.
    demand: u32,
    allowed: u32,
    /// More than `allowed` until calls that are under way have ended.
    issued: u32,
    paused_until: Instant,
    is_pause_new: bool,
    failure: Option<Failure>,
}

/// One call, from when it begins to wait.
struct Call(Arc<Gate>, Option<OwnedSemaphorePermit>);

impl Drop for Call {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        state.demand -= 1;
        let surplus = self.1.take_if(|_| state.issued > state.allowed).map(OwnedSemaphorePermit::forget);
        state.issued -= u32::from(surplus.is_some());
        if surplus.is_some() || state.demand < self.0.calls.at_once {
            self.0.changed.notify_one();
        }
    }
}

impl Gate {
    pub fn new(link: Link, limits: Arc<Limits>, attempt: Attempt, step_execution: i64, calls: Calls) -> Gate {
        let now = Instant::now();
        let state =
            State { demand: 0, allowed: 0, issued: 0, paused_until: now, is_pause_new: false, failure: None };
        let (permits, state, paid) = (Arc::new(Semaphore::new(0)), Mutex::new(state), (0, now).into());
        let (changed, at_the_rate) = Default::default();
        Gate { link, limits, attempt, step_execution, calls, permits, state, changed, at_the_rate, paid }
    }

    pub async fn permit(self: Arc<Self>) -> Result<Permit> {
        let demand = {
            let mut state = locked(&self.state);
            state.demand += 1;
            state.demand
        };
        let mut call = Call(self.clone(), None);
        if demand <= self.calls.at_once {
            self.changed.notify_one();
        }
        let closed =
            |_| locked(&self.state).failure.clone().unwrap_or_else(|| Failure::lost("the task has ended"));
        call.1 = Some(self.permits.clone().acquire_owned().await.map_err(closed)?);
        loop {
            while let Some(end) = self.pause() {
                sleep_until(end).await;
            }
            self.await_rate().await?;
            if self.pause().is_none() {
                return Ok(Box::new(call));
            }
        }
    }

    pub fn hold_off(&self, pause: Duration) {
        let mut state = locked(&self.state);
        state.paused_until = state.paused_until.max(Instant::now() + pause.min(Duration::from_hours(24)));
        state.is_pause_new = true;
        self.changed.notify_one();
    }

    fn pause(&self) -> Option<Instant> {
        Some(locked(&self.state).paused_until).filter(|end| *end > Instant::now())
    }

    async fn await_rate(&self) -> Result<()> {
        if self.limits.calls_per_second(&self.calls.resource).is_none() {
            return Ok(());
        }
        let _waiting = self.at_the_rate.clone();
        let mut paid = self.paid.lock().await;
        while paid.0 == 0 || paid.1 < Instant::now() {
            let rate = self.limits.calls_per_second(&self.calls.resource).unwrap_or(f64::INFINITY);
            let requests = ((rate * BLOCK.as_secs_f64()) as u64)
                .min(Arc::strong_count(&self.at_the_rate) as u64 - 1)
                .max(1);
            let request = PaceRequest {
                attempt: Some(self.attempt.clone()),
                step_execution: self.step_execution,
                resource: self.calls.resource.clone(),
                rows: 0,
                requests,
                micros: (requests as f64 / rate * 1e6).ceil() as u64,
                calls: true,
            };
            if self.link.work(PATIENCE, async |mut client| client.pace(request.clone()).await).await?.granted
            {
                *paid = (requests, Instant::now() + BLOCK);
            }
        }
        paid.0 -= 1;
        Ok(())
    }

    /// Keeps the grant in step with the demand, until it is dropped or the task is no longer ours.
    pub async fn tend(self: Arc<Self>) {
        let failure = loop {
            let request = self.next_request();
            let asked = self.link.work(PATIENCE, async |mut client| client.hold(request.clone()).await);
            let mut asked = std::pin::pin!(asked);
            let reply = match timeout(GRANT_HOLDS_FOR, &mut asked).await {
                Ok(reply) => reply,
                Err(_) => {
                    self.allow(&mut locked(&self.state), 0);
                    asked.await
                }
            };
            match reply {
                Ok(reply) => {
                    let mut state = locked(&self.state);
                    state.paused_until =
                        state.paused_until.max(Instant::now() + Duration::from_micros(reply.pause_micros));
                    self.allow(&mut state, reply.granted);
                }
                Err(failure) => break failure,
            }
            self.until_worth_asking(&request).await;
        };
        locked(&self.state).failure = Some(failure);
        self.permits.close();
    }

    /// For a task that ends on a 429, which the others must hear of while it still has its lease.
    pub async fn pass_on_pause(&self) {
        if self.pause().is_some() {
            locked(&self.state).is_pause_new = true;
            let request = self.next_request();
            let _ =
                self.link.work(Duration::ZERO, async |mut client| client.hold(request.clone()).await).await;
        }
    }

    fn next_request(&self) -> HoldRequest {
        let mut state = locked(&self.state);
        let (wanted, allowed) = (state.demand.min(self.calls.at_once), state.allowed);
        self.allow(&mut state, wanted.min(allowed));
        let pause = std::mem::take(&mut state.is_pause_new).then(|| state.paused_until - Instant::now());
        HoldRequest {
            attempt: Some(self.attempt.clone()),
            resource: self.calls.resource.clone(),
            lane: self.calls.lane,
            at_once: self.calls.at_once,
            wanted,
            using: state.issued,
            pause_micros: pause.unwrap_or_default().as_micros() as u64,
        }
    }

    fn allow(&self, state: &mut State, allowed: u32) {
        state.allowed = allowed;
        self.permits.add_permits(allowed.saturating_sub(state.issued) as usize);
        state.issued = state.issued.max(allowed);
        state.issued -= self.permits.forget_permits((state.issued - allowed) as usize) as u32;
    }

    async fn until_worth_asking(&self, told: &HoldRequest) {
        let (allowed, issued) = {
            let state = locked(&self.state);
            (state.allowed, state.issued)
        };
        let held = allowed.max(told.using);
        let patience = match (told.wanted, issued) {
            (0, 0) if held == 0 => Duration::MAX,
            // The coordinator has done the waiting.
            (1.., 0) => return,
            _ if allowed < told.wanted => ASK_WHILE_SHORT_EVERY,
            _ => ASK_EVERY,
        };
        let has_news = || {
            let state = locked(&self.state);
            let wanted = state.demand.min(self.calls.at_once);
            state.is_pause_new || wanted > told.wanted || 4 * wanted.min(state.issued) < 3 * held
        };
        let news = async {
            loop {
                while !has_news() {
                    self.changed.notified().await;
                }
                sleep(SETTLE).await;
                if has_news() {
                    return;
                }
            }
        };
        let _ = timeout(patience, news).await;
    }
}
