//! Progress on standard error: bars on a terminal, and plain lines elsewhere.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use batchline_model::StepStatus;
use batchline_proto::{Execution, Step};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use super::{log, show, tell};

const LINE_EVERY: Duration = Duration::from_secs(2);
const BAR: &str = "{prefix:.bold} {wide_bar:.green/dim} {human_pos} rows, {rate}, {eta} left";
const SPINNER: &str = "{prefix:.bold} {spinner} {elapsed}";

pub struct Progress {
    repository: String,
    bars: MultiProgress,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    said: HashSet<String>,
    running: HashMap<String, Running>,
}

struct Running {
    bar: ProgressBar,
    last_line: (Instant, u64),
}

impl Progress {
    pub fn new(repository: &str) -> Progress {
        Progress { repository: repository.to_owned(), bars: log::BARS.clone(), state: RefCell::default() }
    }

    pub fn say(&self, line: &str) {
        self.bars.suspend(|| tell(line));
    }

    pub fn clear(&self) {
        self.state.borrow_mut().running.drain().for_each(|(_, running)| running.bar.finish_and_clear());
    }

    pub fn show(&self, execution: &Execution) {
        let mut state = self.state.borrow_mut();
        let lines = self.facts(execution);
        lines.iter().filter(|line| !state.said.contains(*line)).for_each(|line| self.say(line));
        state.said = lines.into_iter().collect();
        for step in &execution.steps {
            if step.status == StepStatus::Running.as_str() {
                let running = state.running.entry(step.name.clone()).or_insert_with(|| self.start(step));
                self.advance(running, step);
            } else if let Some(running) = state.running.remove(&step.name) {
                running.bar.finish_and_clear();
            }
        }
    }

    /// What holds now. Each is said when it first does.
    fn facts(&self, execution: &Execution) -> Vec<String> {
        let mut facts = vec![format!("{}, in {}", show::title(execution), self.repository)];
        for step in &execution.steps {
            facts.extend(
                step.target.as_ref().map(|target| format!("{}: {target}, {}", step.name, step.guarantee())),
            );
        }
        facts.extend(show::waits(execution));
        let ended = execution.steps.iter().filter(|step| step.ended_at.is_some() && step.ended_in.is_none());
        facts.extend(ended.map(|step| format!("{}: {}", step.name, step.status.replace('_', " "))));
        facts
    }

    fn start(&self, step: &Step) -> Running {
        let bar =
            self.bars.add(ProgressBar::no_length().with_style(style(SPINNER)).with_prefix(step.name.clone()));
        bar.set_position(step.read);
        bar.reset_eta();
        if !self.bars.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Running { bar, last_line: (Instant::now(), step.read) }
    }

    fn advance(&self, running: &mut Running, step: &Step) {
        if let Some(estimate) = step.rows_estimate {
            running.bar.set_style(style(BAR));
            running.bar.set_length(estimate.max(step.read));
        }
        running.bar.set_position(step.read);
        let (when, read) = running.last_line;
        if self.bars.is_hidden() && when.elapsed() >= LINE_EVERY && step.read > read {
            let rate = (step.read - read) as f64 / when.elapsed().as_secs_f64();
            let of =
                step.rows_estimate.map(|rows| format!(" of about {}", HumanCount(rows))).unwrap_or_default();
            tell(&format!(
                "{}: {}{of} rows read, {}/s",
                step.name,
                HumanCount(step.read),
                HumanCount(rate as u64)
            ));
            running.last_line = (Instant::now(), step.read);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{}/s", HumanCount(state.per_sec() as u64));
    };
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .with_key("rate", rate)
}
