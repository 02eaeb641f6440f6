//! Adds, shows, pauses and removes schedules. A job has at most one.

pub mod firing;

use batchline_model::{Failure, Job, params, quote, schedule::Schedule, suggest};
use batchline_proto as proto;

use crate::{
    Coordinator,
    error::Result,
    log::Event,
    store::{
        Db, Transaction,
        schedules::{self, Listed, NewSchedule, Stored},
    },
};

/// By the job's name.
pub async fn list(coordinator: &Coordinator) -> Result<proto::Schedules> {
    shown(&mut *coordinator.repository.connection().await?, None).await
}

pub async fn add(coordinator: &Coordinator, request: proto::AddScheduleRequest) -> Result<proto::Schedules> {
    let job = Job::parse(&request.text)?;
    let schedule = schedule_of(&job)?;
    let mut db = coordinator.repository.begin().await?;
    let next_at = schedule.cron.next(schedules::now(&mut db).await?)?;
    params::check(&job, &schedule.given_at(&job, &request.params, next_at, coordinator.evaluator)?)?;
    let (cron, timezone) = (&schedule.cron.text, job.timezone.name());
    let new = NewSchedule {
        job: &job.name,
        text: &request.text,
        file: &request.path,
        given: &request.params,
        cron,
        timezone,
        missed: schedule.missed.as_str(),
        next_at,
    };
    schedules::put(&mut db, new).await?;
    commit(db, &job.name, Event::info("schedule.added", format!("scheduled for {cron} in {timezone}"))).await
}

pub async fn pause(coordinator: &Coordinator, job: &str) -> Result<proto::Schedules> {
    let (mut db, _) = lock(coordinator, job).await?;
    schedules::set_next(&mut db, job, None).await?;
    commit(db, job, Event::info("schedule.paused", "the schedule is paused")).await
}

/// It goes on from the present, so that no time spent paused counts as missed.
pub async fn resume(coordinator: &Coordinator, job: &str) -> Result<proto::Schedules> {
    let (mut db, stored) = lock(coordinator, job).await?;
    if stored.next_at.is_none() {
        let next_at = schedule_of(&Job::parse(&stored.text)?)?.cron.next(schedules::now(&mut db).await?)?;
        schedules::set_next(&mut db, job, Some(next_at)).await?;
    }
    commit(db, job, Event::info("schedule.resumed", "the schedule goes on")).await
}

pub async fn remove(coordinator: &Coordinator, job: &str) -> Result<proto::Schedules> {
    let (mut db, _) = lock(coordinator, job).await?;
    schedules::remove(&mut db, job).await?;
    commit(db, job, Event::info("schedule.removed", "the schedule is removed")).await
}

fn schedule_of(job: &Job) -> Result<&Schedule, Failure> {
    job.schedule.as_ref().ok_or_else(|| {
        Failure::invalid(format!("job `{}` has no `schedule`", job.name))
            .advise("add `schedule: { cron: \"0 2 * * *\" }` and a `timezone` to its file")
    })
}

async fn lock(coordinator: &Coordinator, job: &str) -> Result<(Transaction, Stored)> {
    let mut db = coordinator.repository.begin().await?;
    if let Some(stored) = schedules::lock(&mut db, job).await? {
        return Ok((db, stored));
    }
    let advice = match &schedules::list(&mut db, None).await?[..] {
        [] => "`batchline schedule add` makes one".to_owned(),
        all => suggest(job, all.iter().map(|it| &it.job)),
    };
    Err(Failure::invalid(format!("no job named {} has a schedule", quote(job))).advise(advice).into())
}

async fn commit(mut db: Transaction, job: &str, event: Event) -> Result<proto::Schedules> {
    let shown = shown(&mut db, Some(job)).await?;
    db.commit().await?;
    log(job, event);
    Ok(shown)
}

fn log(job: &str, event: Event) {
    Event { job: Some(job.to_owned()), ..event }.emit();
}

async fn shown(db: &mut Db, job: Option<&str>) -> Result<proto::Schedules> {
    let describe = |it: Listed| proto::Schedule {
        job: it.job,
        cron: it.cron,
        timezone: it.timezone,
        missed: it.missed,
        params: it.given.0,
        paused: it.next_at.is_none(),
        next_at: it.next_at,
        last_at: it.last_at,
        last_outcome: it.last_outcome,
        last_execution: it.last_execution,
        last_status: it.last_status,
        failure: it.failure,
    };
    Ok(proto::Schedules { schedules: schedules::list(db, job).await?.into_iter().map(describe).collect() })
}
