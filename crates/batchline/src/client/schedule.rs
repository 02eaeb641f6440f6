//! The `schedule` command.

use std::path::PathBuf;

use batchline_model::{Failure, Result, Zone};
use batchline_proto::{AddScheduleRequest, Link, ListSchedulesRequest, Schedule, ScheduleName, Schedules};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    launch, print,
    session::{Kept, PATIENCE},
    show::table,
    tell,
};
use crate::args::{Place, name_and_value};

const NEEDS_CLUSTER: &str = "only a cluster's coordinator fires schedules";

#[derive(Subcommand)]
pub enum ScheduleCommand {
    /// Fire a job at the times that its `schedule` names, or replace its stored text
    Add {
        /// The job file
        job: PathBuf,
        /// A parameter's value in every firing
        #[arg(short, long = "param", env = "BATCHLINE_PARAM", value_name = "NAME=VALUE", value_parser = name_and_value)]
        params: Vec<(String, String)>,
        #[command(flatten)]
        place: Place,
    },
    /// Show each schedule, its next time and its last firing
    List(Place),
    /// Fire nothing until it is resumed
    Pause(Named),
    /// Go on from now. Times that passed while it was paused are not made up
    Resume(Named),
    /// Forget a schedule. Its executions stay
    Remove(Named),
}

#[derive(Args)]
pub struct Named {
    /// The job's name
    job: String,
    #[command(flatten)]
    place: Place,
}

pub async fn run(command: ScheduleCommand, kept: &mut Kept, json: bool) -> Result<()> {
    use ScheduleCommand::*;
    let (Add { place, .. }
    | List(place)
    | Pause(Named { place, .. })
    | Resume(Named { place, .. })
    | Remove(Named { place, .. })) = &command;
    if place.cluster.coordinator.is_none() && place.repository.database_url.is_none() {
        return Err(Failure::invalid(NEEDS_CLUSTER).advise("name one with --coordinator"));
    }
    let session = kept.at(place).await?;
    let shown = call(&session.link, &command).await?.schedules;
    if session.is_local() {
        tell(&format!("note: {NEEDS_CLUSTER}, so one must be running on {}", session.description));
    }
    print(&match command {
        _ if json => format!("{}\n", json!({ "schedules": shown.iter().map(describe).collect::<Value>() })),
        Remove(Named { job, .. }) => format!("removed the schedule of {job}\n"),
        _ => text(&shown),
    })
}

async fn call(link: &Link, command: &ScheduleCommand) -> Result<Schedules> {
    use ScheduleCommand::*;
    let name = |named: &Named| ScheduleName { job: named.job.clone() };
    match command {
        Add { job, params, .. } => {
            let (file, _) = launch::read_job(job)?;
            let (text, path) = (file.text.clone(), file.path.clone());
            let request = AddScheduleRequest { text, path, params: launch::given(params)? };
            let added = link.admin(PATIENCE, async |mut it| it.add_schedule(request.clone()).await).await;
            added.map_err(|failure| launch::in_file(failure, &file))
        }
        List(_) => {
            link.admin(PATIENCE, async |mut it| it.list_schedules(ListSchedulesRequest {}).await).await
        }
        Pause(named) => link.admin(PATIENCE, async |mut it| it.pause_schedule(name(named)).await).await,
        Resume(named) => link.admin(PATIENCE, async |mut it| it.resume_schedule(name(named)).await).await,
        Remove(named) => link.admin(PATIENCE, async |mut it| it.remove_schedule(name(named)).await).await,
    }
}

fn text(schedules: &[Schedule]) -> String {
    let header = ["JOB", "CRON", "TIME ZONE", "MISSED", "NEXT", "LAST", "OUTCOME", "PARAMETERS"];
    let failures =
        schedules.iter().filter_map(|it| Some(format!("error in {}: {}\n", it.job, it.failure.as_ref()?)));
    table(header, schedules.iter().map(row), 0..0) + &failures.collect::<String>()
}

fn row(it: &Schedule) -> [String; 8] {
    let local = |time: &Option<String>| {
        let (time, zone) =
            (time.as_ref()?.parse::<Timestamp>().ok()?, Zone::try_from(it.timezone.clone()).ok()?);
        Some(time.display_with_offset(zone.rules().to_offset(time)).to_string())
    };
    let mut outcome = it.last_outcome.as_deref().unwrap_or("-").replace('_', " ");
    if let Some((id, status)) = it.last_execution.zip(it.last_status.as_ref()) {
        outcome += &format!(": execution {id}, {status}");
    }
    let params: Vec<_> =
        it.params.iter().map(|(name, value)| format!("{name}={}", value.escape_debug())).collect();
    [
        it.job.clone(),
        it.cron.clone(),
        it.timezone.clone(),
        it.missed.clone(),
        local(&it.next_at).unwrap_or_else(|| "paused".to_owned()),
        local(&it.last_at).unwrap_or_else(|| "-".to_owned()),
        outcome,
        params.join(" "),
    ]
}

fn describe(it: &Schedule) -> Value {
    json!({
        "job": it.job,
        "cron": it.cron,
        "timezone": it.timezone,
        "missed": it.missed,
        "params": it.params,
        "paused": it.paused,
        "next_at": it.next_at,
        "last_at": it.last_at,
        "last_outcome": it.last_outcome,
        "last_execution": it.last_execution,
        "last_status": it.last_status,
        "failure": it.failure,
    })
}
