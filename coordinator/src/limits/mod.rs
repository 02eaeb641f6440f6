//! Limits on resources: what they are, and what the probes make of them.

pub mod calls;
pub mod pace;

use std::collections::BTreeMap;

use batchline_model::{Failure, Limit, suggest};
use batchline_proto::{self as proto, beat::Reading};

use crate::{
    Coordinator,
    error::Result,
    log::Event,
    store::{
        self, Db, Lock,
        limits::{self, Limited},
    },
};

/// Of the limit, with each reading that has no objection.
const RECOVERY_STEP: f64 = 0.1;
/// A rate is said to hold work back while its debt is above this, in seconds.
const IN_DEBT: f64 = -0.05;

/// Where workers' files differ, as in a rolling update, the strictest holds.
pub async fn gather_declared(coordinator: &Coordinator) -> Result<()> {
    let mut db = coordinator.repository.begin_redoable().await?;
    store::lock(&mut db, Lock::Limits).await?;
    let mut strictest = BTreeMap::<String, Limit>::new();
    for (resource, limit) in limits::declared_by_workers(&mut db).await?.into_iter().flat_map(|it| it.0) {
        strictest.entry(resource).and_modify(|other| *other = other.stricter(limit)).or_insert(limit);
    }
    if !strictest.is_empty() {
        let stored = limits::list(&mut db, None).await?;
        for (resource, limit) in strictest {
            if !stored.iter().any(|it| it.resource == resource && *it.by_workers == limit) {
                limits::set_by_workers(&mut db, &resource, limit).await?;
            }
        }
    }
    Ok(db.commit().await?)
}

pub async fn declare(coordinator: &Coordinator, declared: &BTreeMap<String, Limit>) -> Result<()> {
    let mut db = coordinator.repository.begin().await?;
    store::lock(&mut db, Lock::Limits).await?;
    limits::set_by_coordinator(&mut db, declared).await?;
    Ok(db.commit().await?)
}

pub async fn set(coordinator: &Coordinator, request: proto::SetLimitRequest) -> Result<proto::Limits> {
    let given = Limit::try_from(request.limit.unwrap_or_default()).map_err(Failure::invalid)?;
    let mut db = coordinator.repository.begin().await?;
    store::lock(&mut db, Lock::Limits).await?;
    let before = named(&mut db, &request.resource).await?;
    let kept = if request.reset { Limit::default() } else { *before.by_command };
    limits::set_by_command(&mut db, &before.resource, given.over(kept)).await?;
    let after = named(&mut db, &request.resource).await?;
    db.commit().await?;
    coordinator.tasks_changed.notify_one();
    Event::info("limit.changed", format!("{} now has {}", after.resource, after.throttle().limit)).emit();
    show(coordinator, Some(request.resource)).await
}

pub async fn show(coordinator: &Coordinator, resource: Option<String>) -> Result<proto::Limits> {
    let mut db = coordinator.repository.connection().await?;
    let found = match resource {
        Some(resource) => vec![named(&mut db, &resource).await?],
        None => limits::list(&mut db, None).await?,
    };
    let mut resources = Vec::new();
    for limited in found {
        let usage = limits::usage(&mut db, &limited.resource, None).await?;
        resources.push(proto::ResourceLimit {
            limit: Some(limited.throttle().limit.into()),
            set: Some(limited.by_command.0.into()),
            in_use: usage.tasks as u32,
            holding_back: holding_back(&limited, usage.tasks).filter(|_| usage.scopes > 0),
            resource: limited.resource,
        });
    }
    Ok(proto::Limits { resources })
}

async fn named(db: &mut Db, resource: &str) -> Result<Limited> {
    let all = limits::list(db, None).await?;
    let advice = match all.is_empty() {
        true => "declare it in batchline.yaml; it is known once a worker or a run has read that".to_owned(),
        false => suggest(resource, all.iter().map(|it| &it.resource)),
    };
    let unknown = || Failure::invalid(format!("there is no resource `{resource}`")).advise(advice).into();
    all.into_iter().find(|it| it.resource == resource).ok_or_else(unknown)
}

/// What a step that uses these resources waits for.
pub async fn waits(db: &mut Db, uses: &[String]) -> Result<Vec<String>> {
    let mut waits = Vec::new();
    if !uses.is_empty() {
        for limited in
            limits::list(db, Some(uses)).await?.iter().filter(|it| it.throttle().binds() || it.pause > 0.0)
        {
            waits.extend(holding_back(limited, limits::usage(db, &limited.resource, None).await?.tasks));
        }
    }
    Ok(waits)
}

fn holding_back(limited: &Limited, in_use: i64) -> Option<String> {
    let (name, throttle) = (&limited.resource, limited.throttle());
    let objection = limited.objection.as_deref().unwrap_or_default();
    let is_full = throttle.limit.concurrency.is_some_and(|cap| in_use >= cap.0.into());
    match throttle.share {
        _ if limited.pause > 0.0 => Some(format!("{name}, which has asked for a pause")),
        0.0 => Some(format!("{name} to calm down: {objection}")),
        ..1.0 => Some(format!("{name}, which is being eased back to full speed after: {objection}")),
        _ => {
            (is_full || limited.debt() > IN_DEBT).then(|| format!("the limit on {name} ({})", throttle.limit))
        }
    }
}

pub async fn hear(coordinator: &Coordinator, Reading { resource, objection }: &Reading) -> Result<()> {
    let mut db = coordinator.repository.begin_redoable().await?;
    let Some(limited) = limits::list(&mut db, Some(&[store::storable(resource)])).await?.pop() else {
        return Ok(());
    };
    let before = limited.throttle().share;
    let share = next_share(before, objection.is_some());
    limits::set_share(&mut db, resource, share, objection.as_deref()).await?;
    db.commit().await?;
    match objection {
        Some(why) if before > 0.0 => {
            Event::warn("limit.paused", format!("work on {resource} waits: {why}")).emit()
        }
        None if before == 0.0 => {
            Event::info("limit.easing", format!("work on {resource} goes on, slowly at first")).emit()
        }
        None if before < 1.0 && share == 1.0 => {
            Event::info("limit.recovered", format!("{resource} is at full speed")).emit()
        }
        _ => {}
    }
    Ok(())
}

fn next_share(share: f64, is_objected_to: bool) -> f64 {
    if is_objected_to { 0.0 } else { (((share / RECOVERY_STEP).round() + 1.0) * RECOVERY_STEP).min(1.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objection_pauses_at_once_and_recovery_takes_ten_readings() {
        let recovery =
            std::iter::successors(Some(next_share(1.0, true)), |share| Some(next_share(*share, false)));
        assert_eq!(recovery.take_while(|share| *share < 1.0).count(), 10);
        assert_eq!(next_share(1.0, false), 1.0);
    }
}
