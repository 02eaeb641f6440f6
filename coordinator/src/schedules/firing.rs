//! The duty that fires schedules.
//!
//! A firing launches, and then moves its schedule on. Its request id comes from the job and the time, so
//! whoever repeats it after a crash between the two finds the execution that it made.

use std::{sync::Arc, time::Duration};

use batchline_model::{
    Failure, Job, Kind, file_name, resume,
    schedule::{CATCH_UP_MAX, Recurrence, Schedule, rfc3339},
};
use batchline_proto::{self as proto, launch::Outcome};
use uuid::Uuid;

use super::{log, schedule_of};
use crate::{
    Coordinator,
    error::{Error, Result},
    launch,
    log::Event,
    store::{
        self, Db,
        schedules::{self, Stored},
    },
};

const POLL: Duration = Duration::from_millis(500);
/// Ends the growth of the line of a job that is slower than its schedule.
const WAITING_MAX: i64 = CATCH_UP_MAX as i64;

pub async fn run(coordinator: Arc<Coordinator>) {
    loop {
        // The sweeper tells of a repository that does not answer.
        if !store::unless_silent(pass(&coordinator)).await.unwrap_or(false) {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Gives each schedule one firing, so that one which catches up holds back no other. Says whether any moved on.
async fn pass(coordinator: &Coordinator) -> Result<bool> {
    let due = schedules::due(&mut *coordinator.repository.connection().await?).await?;
    let mut has_moved = false;
    for job in due {
        has_moved |= attend(coordinator, &job).await.unwrap_or(false);
    }
    Ok(has_moved)
}

async fn attend(coordinator: &Coordinator, job: &str) -> Result<bool> {
    let mut db = coordinator.repository.begin().await?;
    if !schedules::claim(&mut db, job).await? {
        return Ok(false);
    }
    let Some(stored @ Stored { next_at: Some(due), .. }) = schedules::lock(&mut db, job).await? else {
        return Ok(false);
    };
    let (has_moved, events) = match move_on(coordinator, &mut db, &stored, due).await {
        Ok(events) => (true, events),
        Err(Error(failure)) => {
            let cause = failure.describe(file_name(&stored.file));
            if stored.failure.as_ref() == Some(&cause) {
                return Ok(false);
            }
            schedules::set_failure(&mut db, job, Some(&cause)).await?;
            let message = format!("cannot fire for {} yet, and goes on trying: {cause}", rfc3339(due));
            (false, vec![Event::error("schedule.failed", message)])
        }
    };
    db.commit().await?;
    events.into_iter().for_each(|event| log(job, event));
    Ok(has_moved)
}

/// A refusal uses up its time, since it would only be repeated. Any other failure leaves the time due.
async fn move_on(coordinator: &Coordinator, db: &mut Db, stored: &Stored, due: i64) -> Result<Vec<Event>> {
    let job = Job::parse(&stored.text)?;
    let (schedule, now) = (schedule_of(&job)?, schedules::now(db).await?);
    let time = schedule.time_to_fire(due, now)?;
    let next_at = schedule.cron.next(time.unwrap_or(now))?;
    let mut events = Vec::new();
    if time != Some(due) {
        let (from, until, missed) =
            (rfc3339(due), rfc3339(time.unwrap_or(next_at)), schedule.missed.as_str());
        let message =
            format!("passes over the times from {from} until before {until}, under `missed: {missed}`");
        events.push(Event::warn("schedule.missed", message));
    }
    if let Some(at) = time {
        let (outcome, event, failure) = match fire(coordinator, db, stored, &job, schedule, at).await {
            Ok(launch) => {
                let (outcome, event) = tell_of(&launch, at);
                (outcome, event, None)
            }
            Err(Error(failure)) if failure.kind == Kind::Invalid => {
                let cause = failure.describe(file_name(&stored.file));
                let message = format!("cannot fire for {}: {cause}", rfc3339(at));
                ("refused", Event::error("schedule.failed", message), Some(cause))
            }
            Err(error) => return Err(error),
        };
        schedules::note_firing(db, &job.name, at, outcome, event.execution).await?;
        schedules::set_failure(db, &job.name, failure.as_deref()).await?;
        events.push(event);
    }
    schedules::set_next(db, &job.name, Some(next_at)).await?;
    Ok(events)
}

async fn fire(
    coordinator: &Coordinator,
    db: &mut Db,
    stored: &Stored,
    job: &Job,
    schedule: &Schedule,
    at: i64,
) -> Result<proto::Launch> {
    if schedules::waiting_executions(db, &job.name).await? >= WAITING_MAX {
        return Err(Failure::invalid(format!("{WAITING_MAX} executions of the job are waiting already"))
            .advise("see that workers run, raise `max_running`, or fire less often")
            .into());
    }
    let recurrence = schedule.recurrence(job, &stored.given);
    let request = proto::SubmitRequest {
        job: Some(proto::JobFile { text: stored.text.clone(), path: stored.file.clone(), config: None }),
        params: schedule.given_at(job, &stored.given, at, coordinator.evaluator)?,
        again: recurrence == Recurrence::AlwaysNew,
        request_id: request_id(&job.name, at).to_string(),
    };
    let launch = launch::submit(coordinator, request.clone()).await?;
    if recurrence == Recurrence::NewOnceCompleted && launch.outcome() == Outcome::AlreadyCompleted {
        return launch::submit(coordinator, proto::SubmitRequest { again: true, ..request }).await;
    }
    Ok(launch)
}

fn request_id(job: &str, at: i64) -> Uuid {
    let digest = resume::digest(&format!("schedule {job} {at}"));
    Uuid::from_bytes(std::array::from_fn(|index| digest[index]))
}

fn tell_of(launch: &proto::Launch, at: i64) -> (&'static str, Event) {
    let (outcome, name, what) = match launch.outcome() {
        Outcome::Started | Outcome::Unspecified => ("started", "schedule.fired", "starts a new instance"),
        Outcome::Resumed => ("resumed", "schedule.fired", "resumes its instance"),
        Outcome::AlreadyRunning => ("already_running", "schedule.passed", "finds its instance running"),
        Outcome::AlreadyCompleted => ("already_completed", "schedule.passed", "finds its instance completed"),
    };
    let event = Event::info(name, format!("the firing for {} {what}", rfc3339(at)));
    (outcome, Event { execution: Some(launch.execution), ..event })
}
