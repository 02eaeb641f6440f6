//! Decides what a submission or a restart means for an instance, and makes the execution.

use batchline_model::{
    Failure, SkipLimit, Status, Step, Values,
    params::{self, Given},
    resume::{self, Past},
};
use batchline_proto::{self as proto, launch::Outcome};
use uuid::Uuid;

use crate::{
    Coordinator,
    change::Change,
    definitions::Definition,
    duties,
    error::Result,
    log::Event,
    store::{
        self, Lock, Transaction,
        executions::{self, Execution, NewExecution},
        history,
        instances::{self, NewInstance},
        steps,
    },
};

/// A launch in the making. It holds the job's lock, so of many at once only one starts an instance.
pub struct Launch<'a> {
    coordinator: &'a Coordinator,
    pub db: Transaction,
    request: Uuid,
    pub definition: Definition,
    pub file: String,
    pub config: Option<String>,
    pub given: Given,
    skip_limit: Option<i64>,
}

pub fn answer(outcome: Outcome, execution: i64) -> proto::Launch {
    proto::Launch { outcome: outcome.into(), execution, removed: false }
}

pub async fn submit(coordinator: &Coordinator, request: proto::SubmitRequest) -> Result<proto::Launch> {
    let file = request.job.unwrap_or_default();
    let definition = Definition::parse(&file.text)?;
    let job = definition.job.clone();
    let mut launch =
        Launch::begin(coordinator, &request.request_id, definition, file.path, request.params).await?;
    launch.config = file.config;
    if let Some(answer) = launch.answered().await? {
        return Ok(answer);
    }
    let inherited = params::inherit(&job, &instances::last_outputs(&mut launch.db, &job.name).await?);
    let bound = params::bind(&job, &launch.given, &inherited)?;
    let names: Vec<_> = bound.identity.keys().cloned().collect();
    let open_ended = bound.is_open_ended.then_some(&names[..]);
    // Its `default_from` may have moved on since the unfinished instance was launched.
    let unfinished = match open_ended {
        Some(names) => instances::unfinished_open_ended(&mut launch.db, &job.name, names).await?,
        None => None,
    };
    let identity = unfinished.unwrap_or_else(|| resume::digest(&proto::to_document(&bound.identity)));
    match instances::newest(&mut launch.db, &job.name, &identity).await? {
        Some(instance) if !(request.again || bound.is_open_ended && instance.is_completed) => {
            launch.resume(instance.last_execution, &resume::Request::default()).await
        }
        earlier => {
            let serial = earlier.map_or(1, |instance| instance.serial + 1);
            let (identity, inherited) = (&identity, &inherited);
            let new = NewInstance {
                job: &job.name,
                identity,
                serial,
                now_micros: None,
                inherited,
                open_ended,
                replay: None,
            };
            let instance = instances::insert(&mut launch.db, new).await?;
            launch.start(instance, &bound.values, None).await
        }
    }
}

pub async fn restart(coordinator: &Coordinator, request: proto::RestartRequest) -> Result<proto::Launch> {
    let (named, last, mut definition) = {
        let mut db = coordinator.repository.connection().await?;
        let named = executions::get(&mut db, request.execution).await?;
        let last = last_of_instance(&mut db, &named).await?;
        let definition = coordinator.definitions.of(&mut db, &last).await?;
        (named, last, definition)
    };
    let (mut file, mut skip_limit) = (last.file, last.skip_limit);
    if let Some(corrected) = request.job {
        (definition, file, skip_limit) = (Definition::parse(&corrected.text)?, corrected.path, None);
        if definition.job.name != named.job {
            let message =
                format!("execution {} is of job `{}`, not `{}`", named.id, named.job, definition.job.name);
            return Err(Failure::invalid(message).into());
        }
        if let Some(replay) = &named.replay {
            definition = definition.replaying(&replay.step)?;
        }
    }
    // A corrected job may have dropped a parameter.
    let given =
        last.given.0.into_iter().filter(|(name, _)| definition.job.params.contains_key(name)).collect();
    let mut launch = Launch::begin(coordinator, &request.request_id, definition, file, given).await?;
    if let Some(answer) = launch.answered().await? {
        return Ok(answer);
    }
    launch.config = request.config.or(last.config);
    launch.skip_limit =
        request.skip_limit.map(|limit| limit.min(SkipLimit::UNLIMITED.0) as i64).or(skip_limit);
    let last = last_of_instance(&mut launch.db, &named).await?;
    launch.resume(last.id, &resume::Request { from: request.from.as_deref(), force: request.force }).await
}

/// Refuses an instance that `--again` has replaced, since resuming it too would do its work twice.
async fn last_of_instance(db: &mut store::Db, named: &Execution) -> Result<Execution> {
    match instances::newest(db, &named.job, &named.identity).await? {
        Some(newest) if newest.id == named.instance => executions::get(db, newest.last_execution).await,
        Some(newest) if named.status != Status::Completed => {
            Err(Failure::invalid(format!("execution {} was replaced by a new instance", named.id))
                .advise(format!("see execution {}", newest.last_execution))
                .into())
        }
        _ => Ok(named.clone()),
    }
}

impl<'a> Launch<'a> {
    pub async fn begin(
        coordinator: &'a Coordinator,
        request_id: &str,
        definition: Definition,
        file: String,
        given: Given,
    ) -> Result<Launch<'a>> {
        let request = match request_id {
            "" => Uuid::new_v4(),
            id => id.parse().map_err(|_| Failure::invalid("`request_id` must be a UUID"))?,
        };
        duties::end_orphans(coordinator).await?;
        let mut db = coordinator.repository.begin().await?;
        store::lock(&mut db, Lock::Job(&definition.job.name)).await?;
        Ok(Launch { coordinator, db, request, definition, file, config: None, given, skip_limit: None })
    }

    /// The answer that this very request got before, if it is being repeated.
    pub async fn answered(&mut self) -> Result<Option<proto::Launch>> {
        let made = executions::made_by(&mut self.db, self.request).await?;
        Ok(made.map(|(id, is_first)| answer(if is_first { Outcome::Started } else { Outcome::Resumed }, id)))
    }

    pub async fn resume(mut self, last: i64, request: &resume::Request<'_>) -> Result<proto::Launch> {
        let refuse = |why: &str| {
            let failure = Failure::invalid(format!("cannot resume execution {last}: {why}"));
            Err(failure.advise("begin a new instance with --again").into())
        };
        match history::removed(&mut self.db, last).await?.map(|removed| removed.status) {
            Some(Status::Completed) => {
                return Ok(proto::Launch { removed: true, ..answer(Outcome::AlreadyCompleted, last) });
            }
            Some(status) => return refuse(&format!("it was {status}, and has been removed")),
            None => {}
        }
        let last = executions::lock(&mut self.db, last).await?;
        let job = self.definition.job.clone();
        match last.status {
            Status::Completed => return Ok(answer(Outcome::AlreadyCompleted, last.id)),
            Status::Abandoned => return refuse("it was abandoned"),
            status if status.is_live() => return Ok(answer(Outcome::AlreadyRunning, last.id)),
            _ => {}
        }
        if let Some(replay) = &last.replay
            && !steps::is_current(&mut self.db, replay.of_run).await?
        {
            let message = format!(
                "cannot resume replay {}: step `{}` has since been done afresh",
                last.id, replay.step
            );
            return Err(Failure::invalid(message).advise(format!("`batchline abandon {}`", last.id)).into());
        }
        let past = self.past(&last).await?;
        if !job.restartable && !past.is_empty() {
            return refuse("the job says `restartable: false`");
        }
        let bound = params::bind(&job, &self.given, &last.inherited)?;
        let is_same = |(name, value): (&String, &_)| {
            last.params.get(name).is_none_or(|old| params::identity_text(old) == *value)
        };
        let is_same_identity = resume::digest(&proto::to_document(&bound.identity)) == last.identity;
        if last.replay.is_none() && !is_same_identity && !bound.identity.iter().all(is_same) {
            return refuse("this job file gives its identifying parameters other values");
        }
        let afresh: Vec<_> =
            resume::review(&job, &bound.values, last.id, &past, request)?.into_iter().collect();
        if last.replay.is_some() && !afresh.is_empty() {
            let failure = Failure::invalid("a replay can be resumed only as it began");
            return Err(failure
                .advise(format!("`batchline abandon {}` lets the rest be replayed anew", last.id))
                .into());
        }
        steps::set_aside(&mut self.db, last.instance, &afresh).await?;
        self.start(last.instance, &bound.values, Some(last.id)).await
    }

    async fn past(&mut self, last: &Execution) -> Result<Vec<Past>> {
        let runs = steps::current_runs(&mut self.db, last.instance).await?;
        let steps = steps::of_executions(&mut self.db, &[last.id]).await?;
        let past = steps.into_iter().filter_map(|step| {
            let (_, fingerprint) = runs.iter().find(|(run, _)| Some(*run) == step.step_run)?;
            let ledger = &step.ledger;
            // Our own tasklets count what they change. Of users' code, a saved state may be the only sign.
            let is_users = |it: &Step| Some(&it.name) == step.step.as_ref() && it.is_users_tasklet();
            let has_made_calls = ledger.state.is_some() && self.definition.job.steps.iter().any(is_users);
            Some(Past {
                fingerprint: fingerprint.clone(),
                settled: step.settled,
                committed: ledger.has_committed() || has_made_calls,
                unfenced: ledger.unfenced,
                appended: ledger.may_have_written()
                    && ledger.terms.as_ref().is_some_and(|terms| terms.appends),
                name: step.step?,
            })
        });
        Ok(past.collect())
    }

    pub async fn start(
        mut self,
        instance: i64,
        params: &Values,
        resumes: Option<i64>,
    ) -> Result<proto::Launch> {
        let new = NewExecution {
            instance,
            request: self.request,
            job: &self.definition.job.name,
            digest: &self.definition.digest,
            text: &self.definition.text,
            file: &self.file,
            config: self.config.as_deref(),
            given: &self.given,
            params,
            skip_limit: self.skip_limit,
            scope: self.coordinator.scope,
        };
        let id = executions::insert_waiting(&mut self.db, new).await?;
        if let Some(last) = resumes {
            steps::carry_over(&mut self.db, last, id).await?;
        }
        let mut change = Change::within(self.coordinator, self.db, id).await?;
        let shown: Vec<_> = params.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        let message = match resumes {
            Some(last) => format!("resumes execution {last} of instance {instance}{}", shown.concat()),
            None => format!("new instance {instance}{}", shown.concat()),
        };
        change.log(Event::info("execution.submitted", message));
        if !change.admit().await? {
            change.log(Event::info("execution.waiting", "waits for other instances, under `max_running`"));
        }
        change.commit().await?;
        Ok(answer(if resumes.is_some() { Outcome::Resumed } else { Outcome::Started }, id))
    }
}
