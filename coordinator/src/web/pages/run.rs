//! One execution. Only one step is drawn in detail, so a long job costs no more than a short one.

use askama::Template;
use axum::{
    Extension,
    extract::{Path, Query, State},
};
use batchline_model::{Job, Work, file_name};
use batchline_proto::{self as proto, Execution, Step};
use serde::Deserialize;

use super::{Frame, Page, Problem, render};
use crate::{
    Coordinator,
    error::Result,
    store::{apart, dashboard, executions, steps},
    view,
    web::{
        Web,
        graph::{Graph, NODE_HEIGHT, NODE_WIDTH},
        guard::Visitor,
        map::Map,
        plot::Plot,
        text,
    },
};

const TRIES_SHOWN_MAX: i64 = 8;

#[derive(Deserialize)]
pub struct Choice {
    step: Option<String>,
}

#[derive(Template)]
#[template(path = "run.html")]
struct Run {
    frame: Frame,
    run: Execution,
    /// The instance's last executions, newest first.
    tries: Vec<(i64, String)>,
    graph: Graph,
    /// What each step does, in a few words.
    kinds: Vec<String>,
    chosen: usize,
    map: Option<Map>,
    plot: Option<Plot>,
}

pub async fn show(
    State(web): State<Web>,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<i64>,
    Query(choice): Query<Choice>,
) -> Page {
    let gathered = apart(async move { gather(&web.coordinator, visitor, id, choice.step).await }).await;
    render(&gathered.map_err(Problem::of_execution)?)
}

async fn gather(coordinator: &Coordinator, visitor: Visitor, id: i64, asked: Option<String>) -> Result<Run> {
    let run = view::get(coordinator, id).await?;
    let mut db = coordinator.repository.snapshot().await?;
    let execution = executions::get(&mut db, id).await?;
    let job = coordinator.definitions.of(&mut db, &execution).await?.job;
    let chosen = run.steps.iter().position(|step| Some(&step.name) == asked.as_ref());
    let chosen = chosen.unwrap_or_else(|| most_telling(&run.steps));
    let (mut map, mut plot) = (None, None);
    let stored = steps::of_executions(&mut db, &[id]).await?;
    let name = run.steps.get(chosen).map(|step| &step.name);
    if let Some(step) = stored.iter().find(|step| step.step.is_some() && step.step.as_ref() == name) {
        map = Some(Map::of(&mut db, step).await?).filter(|map| !map.squares.is_empty());
        let rates = step.ledger.timeline.clone().rates(&step.started_at, text::or_now(&step.ended_at));
        plot = rates.map(|(seconds, points)| Plot::of(seconds, &points));
    }
    let tries = dashboard::tries(&mut db, run.instance, TRIES_SHOWN_MAX).await?;
    db.commit().await?;
    let (kinds, after) = outline(&job, &run.steps);
    let frame = Frame::new(visitor, "Runs", if run.ended_at.is_some() { 10 } else { 1 });
    Ok(Run { frame, run, tries, graph: Graph::of(&after), kinds, chosen, map, plot })
}

/// The first step that failed, else one that runs, else the one with most rows.
fn most_telling(steps: &[Step]) -> usize {
    let weight = |step: &Step| {
        (step.status == "failed", matches!(step.status.as_str(), "running" | "stopped"), step.read)
    };
    steps.iter().enumerate().rev().max_by_key(|(_, step)| weight(step)).map_or(0, |(at, _)| at)
}

/// For each step shown, what it does and which of the others it follows.
fn outline(job: &Job, shown: &[Step]) -> (Vec<String>, Vec<Vec<usize>>) {
    let places: Vec<_> =
        job.steps.iter().map(|step| shown.iter().position(|it| it.name == step.name)).collect();
    let describe = |step: &batchline_model::Step| {
        let kind = match &step.work {
            Work::Tasklet(tasklet) => tasklet.kind.clone(),
            Work::Chunks { read, write, .. } => {
                format!(
                    "{} → {}",
                    read.kind,
                    write.iter().map(|it| it.kind.as_str()).collect::<Vec<_>>().join(", ")
                )
            }
        };
        (kind, step.after.iter().filter_map(|&index| places[index]).collect::<Vec<_>>())
    };
    job.steps.iter().zip(&places).filter(|(_, place)| place.is_some()).map(|(step, _)| describe(step)).unzip()
}

impl Run {
    /// Each with its step, if it has one.
    fn failures(&self) -> Vec<(&str, &proto::Failure)> {
        let own =
            self.run.failure.iter().filter(|_| self.run.failed_step.is_none()).map(|failure| ("", failure));
        let of_steps =
            self.run.steps.iter().flat_map(|step| step.failures.iter().map(|it| (step.name.as_str(), it)));
        own.chain(of_steps).collect()
    }

    fn waits(&self) -> Vec<(&str, &String)> {
        let of_steps =
            self.run.steps.iter().flat_map(|step| step.waiting_for.iter().map(|it| (step.name.as_str(), it)));
        self.run.waiting_for.iter().map(|wait| ("", wait)).chain(of_steps).collect()
    }

    fn successor(&self) -> Option<i64> {
        self.tries.first().map(|(id, _)| *id).filter(|id| *id != self.run.execution)
    }

    fn can_stop(&self) -> bool {
        self.frame.visitor.may_act && matches!(self.run.status.as_str(), "waiting" | "running")
    }

    fn can_restart(&self) -> bool {
        let has_more_to_do = matches!(self.run.status.as_str(), "failed" | "stopped");
        self.frame.visitor.may_act && has_more_to_do && self.run.restartable && self.successor().is_none()
    }

    fn chosen_step(&self) -> Option<&Step> {
        self.run.steps.get(self.chosen)
    }

    fn file(&self) -> &str {
        file_name(&self.run.file)
    }
}

fn figures(step: &Step) -> [(&'static str, u64); 5] {
    let Step { read, filtered, written, skipped, chunks, .. } = *step;
    [
        ("Read", read),
        ("Filtered", filtered),
        ("Written", written),
        ("Skipped", skipped),
        ("Chunks done", chunks),
    ]
}

/// Its rows, or else its time.
fn headline(step: &Step) -> String {
    match step.read {
        0 => text::took(&step.started_at, &step.ended_at),
        read => format!("{} rows", text::short(read as f64)),
    }
}

fn share(step: &Step) -> String {
    let [read, all] =
        [step.read, step.rows_estimate.unwrap_or(0).max(step.read)].map(|rows| text::short(rows as f64));
    format!("{read} of about {all} rows")
}
