//! A command's processes between chunks. There are never more than were once busy together.

use std::{
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak},
    thread,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::child::{Child, GRACE};

const SWEEP_EVERY_MIN: Duration = Duration::from_millis(10);

pub(super) struct Pool {
    idle_max: Duration,
    /// Each with when it was put back.
    idle: Mutex<Vec<(Child, Instant)>>,
    sweeping: Once,
}

impl Pool {
    pub fn new(idle_max: Duration) -> Arc<Pool> {
        Arc::new(Pool { idle_max, idle: Mutex::default(), sweeping: Once::new() })
    }

    /// The one that was used last, so that those which are not needed grow old.
    pub fn take(&self) -> Option<Child> {
        let mut idle = self.idle();
        idle.retain_mut(|(child, _)| !child.has_ended());
        idle.pop().map(|(child, _)| child)
    }

    /// For a child that has answered all that it was sent.
    pub fn put(self: &Arc<Pool>, child: Child) {
        self.idle().push((child, Instant::now()));
        let every = (self.idle_max / 4).max(SWEEP_EVERY_MIN);
        self.sweeping.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self), every))));
    }

    /// Ends the processes that have been idle for `at_least`.
    pub fn retire(&self, at_least: Duration) -> impl Future<Output = ()> + use<> {
        let old: Vec<_> = self.idle().extract_if(.., |(_, since)| since.elapsed() >= at_least).collect();
        async {
            drop(join_all(old.into_iter().map(|(mut child, _)| async move { child.end(GRACE).await })).await)
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Child, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn sweep(pool: Weak<Pool>, every: Duration) {
    while let Some(retiring) = pool.upgrade().map(|pool| pool.retire(pool.idle_max)) {
        retiring.await;
        tokio::time::sleep(every).await;
    }
}

/// The worker is ending, perhaps with its runtime, so this blocks while scripts run their last lines.
impl Drop for Pool {
    fn drop(&mut self) {
        let (mut idle, began) = (self.idle(), Instant::now());
        idle.iter_mut().for_each(|(child, _)| child.close_input());
        while !idle.iter_mut().all(|(child, _)| child.has_ended()) && began.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
