//! `batchline preview`: a step's first rows, as read and after each processor.

mod table;
mod view;

use batchline_api::{Cut, Cx, Partition, Read, Registry, Rows, Setup, Sifted, Source};
use batchline_model::{Component, Failure, Job, Result, SkipLimit, Values, Work, params};
use clap::{Args, builder::BoolishValueParser, value_parser};
use futures::TryStreamExt;

use self::view::{Preview, View};
use super::trial::{self, TrialArgs};
use crate::{
    client::{self, launch},
    engine,
    exit::Exit,
};

#[derive(Args)]
pub struct PreviewArgs {
    #[command(flatten)]
    trial: TrialArgs,
    /// The step to show [default: the first that reads rows]
    #[arg(long, env = "BATCHLINE_STEP")]
    step: Option<String>,
    /// How many rows to read
    #[arg(long, env = "BATCHLINE_PREVIEW_ROWS", value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..=1000))]
    rows: u16,
    /// Also run `command` and `custom` components, which may have effects of their own
    #[arg(long, env = "BATCHLINE_RUN_CODE", value_parser = BoolishValueParser::new())]
    run_code: bool,
}

/// The rows of one chunk that are still on their way.
pub struct Sample {
    /// As they were read.
    read: Read,
    /// How many records came before it.
    offset: usize,
    rows: Rows,
}

pub async fn run(arguments: PreviewArgs, registry: Registry, json: bool) -> Result<Exit> {
    let preview = look(&arguments, &registry).await.map_err(|failure| match failure.kind {
        batchline_model::Kind::Invalid if failure.line.is_some() => {
            failure.in_file(&arguments.trial.job.to_string_lossy())
        }
        _ => failure,
    })?;
    client::print(&if json { format!("{}\n", serde_json::json!(preview)) } else { table::text(&preview) })?;
    Ok(Exit::Success)
}

/// The step, after those that fill the stage that it reads.
fn chain(job: &Job, wanted: Option<&str>) -> Result<Vec<usize>> {
    let no_rows =
        || Failure::invalid("only a step with `read` has rows to show").advise("name one with --step");
    let first = || job.steps.iter().position(|step| !step.is_tasklet()).ok_or_else(no_rows);
    let mut chain = vec![wanted.map_or_else(first, |name| job.step_index(name))?];
    loop {
        let Work::Chunks { read, .. } = &job.steps[chain[0]].work else { return Err(no_rows()) };
        let stage = read.options.text().filter(|_| read.kind == "stage");
        match job.steps.iter().position(|step| stage.is_some() && step.stage_written() == stage) {
            Some(earlier) => chain.insert(0, earlier),
            None => return Ok(chain),
        }
    }
}

async fn look(arguments: &PreviewArgs, registry: &Registry) -> Result<Preview> {
    let PreviewArgs { trial, step, rows: wanted, run_code } = arguments;
    let job = Job::parse(&engine::read_job_text(&trial.job)?)?;
    let params = params::bind(&job, &launch::given(&trial.params)?, &Values::new())?.values;
    let chain = chain(&job, step.as_deref())?;
    let surroundings = trial.surroundings(engine::resources(trial.config().as_deref())?)?;
    let (mut preview, mut samples) = (Preview::default(), Vec::new());
    for &index in &chain {
        let step = &job.steps[index];
        let Work::Chunks { read, process, .. } = &step.work else { continue };
        let (mut values, known) = (params.clone(), job.known_to(index, false, |_| None));
        for earlier in job.before(index).into_iter().map(|other| &job.steps[other]) {
            values.extend(trial::stand_ins(earlier));
            let is_used = |name: &String| process.iter().chain([read]).any(|it| it.options.mentions(name));
            if known.names.iter().filter(|name| name.starts_with(&format!("{}.", earlier.name))).any(is_used)
            {
                preview
                    .notes
                    .push(format!("step `{}` has not run, so its values are null here", earlier.name));
            }
        }
        let cx = Cx {
            chunk_rows: usize::from(*wanted),
            skip_limit: SkipLimit::UNLIMITED.0,
            is_preview: true,
            ..trial::context(&job, step, values)
        };
        let setup = Setup { resources: &surroundings.resources, known: Some(&known) };
        for (at, component) in [read].into_iter().chain(process).enumerate() {
            if !run_code && ["command", "custom"].contains(&component.kind.as_str()) {
                let (kind, line) = (&component.kind, component.line);
                preview.notes.push(format!("stopped before the `{kind}` on line {line}, whose code may have effects: --run-code runs it"));
                return Ok(preview);
            }
            let mut view = View::new(&step.name, component, at == 0);
            let passed = match at {
                0 if index != chain[0] => continue,
                0 => first_rows(&*registry.reader(component, &setup)?, &cx, &mut view).await,
                _ => through(component, (registry, &setup), &cx, samples, &mut view).await,
            };
            samples = passed.map_err(|failure| failure.on_line(component.line))?;
            preview.views.push(view);
        }
    }
    Ok(preview)
}

/// Splits only as far as the first `cx.chunk_rows` records.
async fn first_rows(source: &dyn Source, cx: &Cx, view: &mut View) -> Result<Vec<Sample>> {
    let survey = source.survey(cx).await?;
    if let Some(schema) = survey.schemas.first() {
        view.name_columns(&source.decode(cx, Rows::empty(schema.clone()))?.rows)?;
    }
    let enter = |Partition { spec, .. }| (source.split(cx, spec.clone(), None), spec);
    let (mut partitions, mut entered) = (survey.partitions.into_iter(), Vec::new());
    let (mut samples, mut offset) = (Vec::new(), 0);
    while offset < cx.chunk_rows {
        if entered.is_empty() {
            entered.extend(partitions.next().map(enter));
        }
        let Some((cuts, spec)) = entered.last_mut() else { break };
        let read = match cuts.try_next().await? {
            Some(Cut::Chunk(chunk)) => source.read(cx, spec, &chunk.bounds).await?,
            Some(Cut::Carried(chunk, bytes)) => source.unpack(cx, spec, &chunk.bounds, bytes)?,
            Some(Cut::Cursor(_)) => continue,
            Some(Cut::Fork(fork)) => {
                entered.push(enter(fork));
                continue;
            }
            None => {
                entered.pop();
                continue;
            }
        };
        let count = (read.rows.len() + read.unreadable.len()).min(cx.chunk_rows - offset);
        let is_wanted = |origin: &u32| (*origin as usize) < count;
        let rows = read.rows.slice(0, read.rows.origin.values().partition_point(is_wanted));
        let Sifted { rows: decoded, mut bad } = source.decode(cx, rows.clone())?;
        bad.extend(read.unreadable.iter().map(|it| it.row.clone()).filter(|row| is_wanted(&row.origin)));
        let mut sample = Sample { read, offset, rows };
        view.take(&mut sample, Sifted { rows: decoded, bad }, cx)?;
        samples.push(sample);
        offset += count;
    }
    Ok(samples)
}

async fn through(
    component: &Component,
    (registry, setup): (&Registry, &Setup<'_>),
    cx: &Cx,
    mut samples: Vec<Sample>,
    view: &mut View,
) -> Result<Vec<Sample>> {
    let processor = registry.processor(component, setup)?;
    for sample in &mut samples {
        let sifted = processor.process(cx, sample.rows.clone()).await?;
        view.take(sample, sifted, cx)?;
    }
    Ok(samples)
}
