//! Executions as text for people.

use std::fmt::Write;

use batchline_model::{Failure, Kind, Status, file_name};
use batchline_proto::{Execution, Field};
use indicatif::HumanCount;
use jiff::Timestamp;

pub fn title(execution: &Execution) -> String {
    let Execution { job, execution: id, instance, params, replay_of, .. } = execution;
    let replay = replay_of.map(|of| format!(", replaying the skipped rows of {of}")).unwrap_or_default();
    format!(
        "{}, execution {id} of instance {instance}{replay}",
        format!("{job} {}", fields(params)).trim_end()
    )
}

fn fields(fields: &[Field]) -> String {
    let show =
        |field: &Field| format!("{}={}", field.name, field.value.as_deref().unwrap_or("null").escape_debug());
    fields.iter().map(show).collect::<Vec<_>>().join(" ")
}

fn took(started_at: Option<&str>, ended_at: Option<&str>) -> String {
    let parse = |text: &str| text.parse::<Timestamp>().ok();
    let Some(started) = started_at.and_then(parse) else { return String::new() };
    let seconds = ended_at
        .and_then(parse)
        .unwrap_or_else(Timestamp::now)
        .duration_since(started)
        .as_secs_f64()
        .max(0.0);
    match seconds as u64 {
        0..60 => format!("{seconds:.2}s"),
        whole @ 60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Columns whose index is in `right` are set flush right.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    right: std::ops::Range<usize>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let mut out = String::new();
    for row in rows {
        let mut line = String::new();
        for (at, (cell, width)) in row.iter().zip(widths).enumerate() {
            let _ = if right.contains(&at) {
                write!(line, "{cell:>width$}  ")
            } else {
                write!(line, "{cell:width$}  ")
            };
        }
        out = out + line.trim_end() + "\n";
    }
    out
}

pub fn summary(execution: &Execution) -> String {
    let rows = execution.steps.iter().map(|step| {
        let [read, filtered, written, skipped, chunks] =
            [step.read, step.filtered, step.written, step.skipped, step.chunks]
                .map(|count| HumanCount(count).to_string());
        let status =
            step.status.replace('_', " ") + &step.ended_in.map(|id| format!(" in {id}")).unwrap_or_default();
        let took = took(step.started_at.as_deref(), step.ended_at.as_deref());
        [step.name.clone(), status, read, filtered, written, skipped, chunks, took, fields(&step.totals)]
    });
    let header = ["STEP", "STATUS", "READ", "FILTERED", "WRITTEN", "SKIPPED", "CHUNKS", "TOOK", "VALUES"];
    let when = match &execution.started_at {
        Some(at) => format!(" (began {at}, {})", took(Some(at), execution.ended_at.as_deref())),
        None => String::new(),
    };
    let waits: String = waits(execution).map(|line| line + "\n").collect();
    format!("{}: {}{when}\n{}{waits}", title(execution), execution.status, table(header, rows, 2..8))
}

pub fn waits(execution: &Execution) -> impl Iterator<Item = String> {
    let of_steps = execution
        .steps
        .iter()
        .flat_map(|step| step.waiting_for.iter().map(|it| format!("{}: waiting for {it}", step.name)));
    execution.waiting_for.iter().map(|wait| format!("waiting for {wait}")).chain(of_steps)
}

/// The causes, their places, and what to type next. Empty if all went well.
pub fn trouble(execution: &Execution, flags: &str) -> String {
    let (id, file) = (execution.execution, file_name(&execution.file));
    let describe = |failure: &batchline_proto::Failure| Failure::from(failure.clone()).describe(file);
    let own = execution.failure.iter().filter(|_| execution.failed_step.is_none());
    let mut lines: Vec<_> = own.map(|failure| format!("error: {}", describe(failure))).collect();
    for step in &execution.steps {
        lines.extend(
            step.failures.iter().map(|failure| format!("error in step {}: {}", step.name, describe(failure))),
        );
    }
    lines.dedup();
    for step in &execution.steps {
        lines.extend(step.warnings.iter().map(|warning| format!("warning in step {}: {warning}", step.name)));
    }
    let failure = execution.failure.clone().map(Failure::from);
    let (kind, is_of_job) = (failure.as_ref().map(|it| it.kind), failure.is_some_and(|it| it.line.is_some()));
    let with = format!("--with {}", shlex::try_quote(&execution.file).unwrap_or_default());
    if execution.has_rejects {
        lines.push(format!("to see the bad rows: batchline rejects {id}{flags}"));
    }
    match execution.status.parse() {
        Ok(Status::Failed | Status::Stopped) if !execution.restartable => {
            lines.push("the job says `restartable: false`; --again runs it as a new instance".to_owned());
        }
        Ok(Status::Failed) if is_of_job && kind == Some(Kind::Invalid) => {
            lines.push(format!("once the job file is corrected: batchline restart {id} {with}{flags}"));
        }
        Ok(Status::Failed | Status::Stopped) => {
            lines.push(format!("to go on from where it ended: batchline restart {id}{flags}"));
            lines.extend(is_of_job.then(|| format!("if you change the job file, add {with}")));
        }
        _ => {}
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn list(executions: &[Execution]) -> String {
    let rows = executions.iter().map(|it| {
        let sum = |count: fn(&batchline_proto::Step) -> u64| {
            HumanCount(it.steps.iter().map(count).sum()).to_string()
        };
        let job = it.job.clone() + &it.replay_of.map(|of| format!(" (replay of {of})")).unwrap_or_default();
        let (written, skipped) = (sum(|step| step.written), sum(|step| step.skipped));
        let took = took(it.started_at.as_deref(), it.ended_at.as_deref());
        let (id, instance) = (it.execution.to_string(), it.instance.to_string());
        [
            id,
            job,
            it.status.clone(),
            it.created_at.clone(),
            instance,
            took,
            written,
            skipped,
            fields(&it.params),
        ]
    });
    table(
        ["ID", "JOB", "STATUS", "SUBMITTED", "INSTANCE", "TOOK", "WRITTEN", "SKIPPED", "PARAMETERS"],
        rows,
        4..8,
    )
}
