//! The cluster's workers, and how much work each pool has for them. All of it comes from the repository.

use std::collections::{BTreeMap, HashMap};

use batchline_model::Throttle;
use batchline_proto::{Cluster, Pool, Worker};

use crate::{
    CLUSTER_SCOPE, Coordinator,
    error::Result,
    store::{
        limits,
        survey::{self, Load},
        workers::{self, Seen},
    },
};

/// A step whose tasks may have to queue asks for this many slots more than it keeps busy. It grows while the new
/// ones find work, and no further.
const HEADROOM: i64 = 2;
const READY: &str = "ready";

pub async fn get(coordinator: &Coordinator) -> Result<Cluster> {
    let mut db = coordinator.repository.snapshot().await?;
    let workers: Vec<_> = workers::list(&mut db, CLUSTER_SCOPE).await?.into_iter().map(show).collect();
    let loads = survey::loads(&mut db, CLUSTER_SCOPE).await?;
    let limited = limits::list(&mut db, None).await?;
    db.commit().await?;
    let throttles = limited.iter().map(|it| (it.resource.as_str(), it.throttle())).collect();
    Ok(Cluster { pools: pools(&workers, &loads, &throttles), workers })
}

fn show(seen: Seen) -> Worker {
    let status = match seen {
        Seen { is_silent: true, .. } => "silent",
        Seen { slots: 0, .. } => "draining",
        _ => READY,
    };
    let Seen { name, pool, slots, busy, version, seen_at: last_seen, .. } = seen;
    Worker { name, pool, status: status.into(), slots: slots as u32, busy: busy as u32, version, last_seen }
}

fn pools(workers: &[Worker], loads: &[Load], throttles: &HashMap<&str, Throttle>) -> Vec<Pool> {
    let mut pools: BTreeMap<&str, Pool> = BTreeMap::new();
    for worker in workers {
        let pool = pools.entry(&worker.pool).or_default();
        if worker.status == READY {
            pool.workers += 1;
            pool.slots = pool.slots.saturating_add(worker.slots);
        }
    }
    // A resource's `concurrency` is shared among steps. Any one pool may come to have all of it.
    let mut taken: HashMap<(&str, &str), i64> = HashMap::new();
    for load in loads {
        let mut wanted = slots_wanted(load, throttles);
        let cap = |name: &str| Some(i64::from(throttles.get(name)?.limit.concurrency?.0));
        let capped: Vec<_> =
            load.uses.iter().filter_map(|name| Some(((&*load.pool, &**name), cap(name)?))).collect();
        for (key, cap) in &capped {
            wanted = wanted.min(cap - taken.get(key).unwrap_or(&0));
        }
        for (key, _) in capped {
            *taken.entry(key).or_default() += wanted;
        }
        let pool = pools.entry(&load.pool).or_default();
        pool.backlog += wanted as u64;
        pool.busy += load.running as u32;
        pool.oldest_wait_seconds = pool.oldest_wait_seconds.max(load.oldest_wait_seconds);
    }
    pools.into_iter().map(|(name, pool)| Pool { name: name.to_owned(), ..pool }).collect()
}

fn slots_wanted(load: &Load, throttles: &HashMap<&str, Throttle>) -> i64 {
    // One splitter makes work for many slots, so those that wait ask only that there be a worker.
    let control = load.control_running.max(load.control_due.min(1));
    let wanted = (load.running + load.due).max(control);
    let is_paced = load.uses.iter().any(|name| throttles.get(&**name).is_some_and(|it| it.is_paced()));
    let may_queue = load.ordered || is_paced || !load.called.is_empty();
    let usable = if may_queue { load.running - load.parked + HEADROOM } else { i64::MAX };
    wanted.min(usable).min(load.concurrency.map_or(i64::MAX, i64::from))
}

#[cfg(test)]
mod tests {
    use batchline_model::{Concurrency, Limit, Rate};

    use super::*;

    fn backlog(loads: &[Load]) -> u64 {
        let throttle = |limit| Throttle { limit, share: 1.0 };
        let throttles = HashMap::from([
            ("narrow", throttle(Limit { concurrency: Some(Concurrency(5)), ..Limit::default() })),
            ("slow", throttle(Limit { rows: Some(Rate(10.0)), ..Limit::default() })),
        ]);
        pools(&[], loads, &throttles)[0].backlog
    }

    fn busy() -> Load {
        Load { running: 8, due: 100, ..Load::default() }
    }

    #[test]
    fn what_runs_counts_and_what_is_not_due_does_not() {
        assert_eq!(backlog(&[busy(), Load { running: 3, ..Load::default() }]), 111);
        assert_eq!(backlog(&[Load { control_running: 3, ..Load::default() }]), 3);
        assert_eq!(backlog(&[Load { control_due: 900, ..Load::default() }]), 1);
        assert_eq!(backlog(&[Load::default()]), 0);
    }

    #[test]
    fn no_slot_is_asked_for_that_could_not_be_used() {
        assert_eq!(backlog(&[Load { concurrency: Some(9), ..busy() }]), 9);
        assert_eq!(backlog(&[Load { ordered: true, parked: 7, ..busy() }]), 3);
        assert_eq!(backlog(&[Load { ordered: true, ..busy() }]), 10);
        assert_eq!(backlog(&[Load { uses: vec!["slow".into()], parked: 8, ..busy() }]), 2);
        assert_eq!(backlog(&vec![Load { uses: vec!["narrow".into()], ..busy() }; 3]), 5);
    }
}
