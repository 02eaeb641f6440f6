//! Logs, every few seconds, how far each running step is and what it waits for.

use std::{collections::HashSet, sync::Arc, time::Duration};

use batchline_model::StepStatus;

use crate::{
    Coordinator,
    error::Result,
    log::Event,
    store::{executions, unless_silent},
    view,
};

const EVERY: Duration = Duration::from_secs(3);

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut told = HashSet::new();
    while tracing::enabled!(tracing::Level::INFO) {
        tokio::time::sleep(EVERY).await;
        if let Ok(events) = unless_silent(survey(&coordinator)).await {
            // Only what has changed, so that a long wait is one line.
            let key =
                |event: &Event| (event.execution, event.step.clone(), event.message.clone(), event.counts);
            let now = events.iter().map(key).collect();
            events.into_iter().filter(|event| !told.contains(&key(event))).for_each(Event::emit);
            told = now;
        }
    }
}

async fn survey(coordinator: &Coordinator) -> Result<Vec<Event>> {
    let live = executions::live(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    let mut events = Vec::new();
    for id in live {
        tokio::time::sleep(view::PACE).await;
        let view = view::get(coordinator, id).await?;
        let mut add = |event, step: Option<&str>| {
            events.push(Event {
                job: Some(view.job.clone()),
                execution: Some(id),
                ..Event::of_step(event, step)
            });
        };
        let waiting = |name, wait: &String| Event::warn(name, format!("waits for {wait}"));
        view.waiting_for.iter().for_each(|wait| add(waiting("execution.waiting", wait), None));
        for step in view.steps.iter().filter(|step| step.status == StepStatus::Running.as_str()) {
            let counts = Some([step.read, step.filtered, step.written, step.skipped]);
            add(
                Event { counts, ..Event::info("step.progress", format!("{} chunks committed", step.chunks)) },
                Some(&step.name),
            );
            step.waiting_for.iter().for_each(|wait| add(waiting("step.waiting", wait), Some(&step.name)));
        }
    }
    Ok(events)
}
