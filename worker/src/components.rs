//! Builds a step's components from the job's text.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use batchline_api::{
    Cx, Failure, Processor, Result, Rows, Scope, Setup, Sifted, Source, Target, Tasklet, Terms, Totals,
};
use batchline_model::{Component, Job, Known, Located, Step, Work};
use batchline_proto::{
    Assignment, GetStepRequest, StepDefinition, from_document, report_request::Checked, to_document,
};

use crate::{Options, PATIENCE, locked, used::Used, writers::Writers};

const STEPS_KEPT_MAX: usize = 256;

pub struct Pipeline {
    pub source: Located<Box<dyn Source>>,
    processors: Vec<Located<Box<dyn Processor>>>,
    pub totals: Box<dyn Totals>,
    pub writers: Writers,
}

impl Pipeline {
    /// From rows as they were read to rows as they are to be written.
    pub async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let Sifted { mut rows, mut bad } =
            self.source.decode(cx, rows).map_err(|it| it.on_line(self.source.line))?;
        for processor in &self.processors {
            let sifted = processor.process(cx, rows).await.map_err(|it| it.on_line(processor.line))?;
            rows = sifted.rows;
            bad.extend(sifted.bad);
        }
        Ok(Sifted { rows, bad })
    }
}

pub enum Components {
    Chunks(Pipeline),
    Tasklet(Located<Box<dyn Tasklet>>),
}

impl Components {
    fn build(options: &Options, step: &Step, known: Option<&Known>) -> Result<(Components, Used)> {
        let (registry, resources) = (&options.registry, &*options.resources);
        Ok(match &step.work {
            Work::Tasklet(tasklet) => {
                let (tasklet, used) = resources.noting(|resources| {
                    located(tasklet, registry.tasklet(tasklet, &Setup { resources, known }))
                });
                (
                    Components::Tasklet(tasklet?),
                    Used::new(resources, BTreeSet::new(), &BTreeSet::new(), vec![used]),
                )
            }
            Work::Chunks { read, process, write } => {
                let (source, by_reader) = resources
                    .noting(|resources| located(read, registry.reader(read, &Setup { resources, known })));
                let (processors, by_processors) = resources.noting(|resources| {
                    let build = |it| located(it, registry.processor(it, &Setup { resources, known }));
                    process.iter().map(build).collect::<Result<_>>()
                });
                let writer = |it| {
                    resources
                        .noting(|resources| located(it, registry.writer(it, &Setup { resources, known })))
                };
                let (sinks, by_writers): (Vec<_>, _) = write.iter().map(writer).unzip();
                let pipeline = Pipeline {
                    source: source?,
                    processors: processors?,
                    totals: registry.language.totals(&step.totals, &Setup { resources, known })?,
                    writers: Writers::new(sinks.into_iter().collect::<Result<_>>()?)?,
                };
                (Components::Chunks(pipeline), Used::new(resources, by_reader, &by_processors, by_writers))
            }
        })
    }

    /// Gives `terms` chunks as small as the processors want.
    pub fn fit(&self, terms: Terms) -> Terms {
        let Components::Chunks(pipeline) = self else { return terms };
        let chunk_rows =
            pipeline.processors.iter().map(|it| it.chunk_rows().max(1)).fold(terms.chunk_rows, u32::min);
        let runs_command = pipeline.processors.iter().any(|it| it.runs_command());
        Terms { chunk_rows, runs_command, ..terms }
    }

    pub fn target(&self) -> Located<&dyn Target> {
        match self {
            Components::Chunks(Pipeline { writers, .. }) => {
                Located { value: writers, line: writers.last.line }
            }
            Components::Tasklet(tasklet) => Located { value: &*tasklet.value, line: tasklet.line },
        }
    }
}

fn located<T>(component: &Component, built: Result<T>) -> Result<Located<T>> {
    Ok(Located { value: built?, line: component.line })
}

/// A step execution, ready for any of its tasks.
pub struct Prepared {
    pub step: Step,
    pub components: Components,
    pub uses: Used,
    pub scope: Arc<Scope>,
    pub repository: String,
    pub skip_limit: u64,
    pub is_replay: bool,
}

impl Prepared {
    pub fn pipeline(&self) -> Result<&Pipeline> {
        match &self.components {
            Components::Chunks(pipeline) => Ok(pipeline),
            Components::Tasklet(_) => Err(Failure::fatal("a tasklet was given a chunk")),
        }
    }
}

/// Keyed by the step run too, since a repository that is made anew numbers its steps from 1 again.
#[derive(Default)]
pub struct Cache {
    steps: Mutex<BTreeMap<(i64, String), Arc<Prepared>>>,
    /// With its text. Parsing it for each step would take time by the square of their number.
    last_job: Mutex<Option<(String, Arc<Job>)>>,
}

impl Cache {
    pub async fn get(&self, options: &Options, assignment: &Assignment) -> Result<Arc<Prepared>> {
        let key = (assignment.step_execution, assignment.step_run.clone());
        if let Some(prepared) = locked(&self.steps).get(&key) {
            return Ok(prepared.clone());
        }
        let (definition, job) = self.fetch(options, assignment).await?;
        let step = job.steps[job.step_index(definition.step())?].clone();
        let values = from_document(&definition.values_json)?;
        let (components, uses) = Components::build(options, &step, None)?;
        let prepared = Arc::new(Prepared {
            components,
            uses,
            step,
            scope: Arc::new(Scope { values, zone: job.timezone.clone(), now: definition.now_micros }),
            repository: definition.repository,
            skip_limit: definition.skip_limit,
            is_replay: definition.replay,
        });
        let mut kept = locked(&self.steps);
        if kept.len() >= STEPS_KEPT_MAX {
            kept.pop_first();
        }
        Ok(kept.entry(key).or_insert(prepared).clone())
    }

    pub fn forget(&self, assignment: &Assignment) {
        locked(&self.steps).remove(&(assignment.step_execution, assignment.step_run.clone()));
    }

    async fn fetch(&self, options: &Options, assignment: &Assignment) -> Result<(StepDefinition, Arc<Job>)> {
        let request = GetStepRequest { step_execution: assignment.step_execution };
        let definition =
            options.link.work(PATIENCE, async |mut client| client.get_step(request).await).await?;
        if let Some((_, job)) =
            locked(&self.last_job).as_ref().filter(|(text, _)| *text == definition.job_text)
        {
            return Ok((definition, job.clone()));
        }
        let job = Arc::new(Job::parse(&definition.job_text)?);
        *locked(&self.last_job) = Some((definition.job_text.clone(), job.clone()));
        Ok((definition, job))
    }
}

/// Builds every step of this worker's pool, so that a wrong job is refused before any of it runs.
pub async fn check(cache: &Cache, options: &Options, assignment: &Assignment) -> Result<Checked> {
    let (definition, job) = cache.fetch(options, assignment).await?;
    let ours = job.in_order().into_iter().filter(|&index| job.steps[index].pool == definition.pool);
    let (mut hands_on, mut checked) = (vec![None; job.steps.len()], Checked::default());
    for index in ours {
        let step = &job.steps[index];
        let before = job.known_to(index, false, |other| hands_on[other].clone());
        let (components, uses) = Components::build(options, step, Some(&before))?;
        hands_on[index] = match &components {
            Components::Tasklet(tasklet) => tasklet.hands_on(),
            Components::Chunks(pipeline) => Some(pipeline.source.hands_on()),
        };
        let after = job.known_to(index, true, |other| hands_on[other].clone());
        for (condition, known) in step.conditions(&before, &after) {
            let setup = Setup { resources: &options.resources, known: Some(known) };
            options
                .registry
                .language
                .check_condition(condition, &setup)
                .map_err(|it| it.on_line(condition.line))?;
        }
        checked.terms_json.insert(
            step.name.clone(),
            to_document(&uses.agreed(components.fit(components.target().terms()), step)),
        );
    }
    Ok(checked)
}
