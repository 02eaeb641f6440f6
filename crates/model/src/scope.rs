//! The values that a step can use.

use std::collections::BTreeSet;

use crate::{Failure, Result, Step, StepStatus, Tally, Type, Value, Values, Zone, suggest};

/// What a step's expressions, statements and paths are evaluated in.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub values: Values,
    pub zone: Zone,
    /// Microseconds since 1970, fixed for the instance so that a restart gives the same rows.
    pub now: i64,
}

impl Scope {
    /// A null of type text stands for a null of any type. It is what a step that was passed over, or that
    /// failed, hands on in place of a value that it never came to.
    pub fn value(&self, name: &str) -> Result<Value> {
        if let Some(value) = self.values.get(name) {
            return Ok(value.clone());
        }
        let status = name.split_once('.').and_then(|(step, _)| self.values.get(&format!("{step}.status")));
        match status.and_then(|status| status.text.as_deref()?.parse().ok()) {
            Some(StepStatus::PassedOver | StepStatus::Failed) => Ok(Value::null(Type::Text)),
            _ => Err(unknown(name, self.values.keys())),
        }
    }
}

/// The names that will be in a step's [`Scope`], as far as can be told before anything runs.
#[derive(Clone, Debug, Default)]
pub struct Known {
    pub names: BTreeSet<String>,
    /// Earlier steps that hand on values whose names show only when they run.
    pub open_steps: BTreeSet<String>,
    /// Steps that need not have ended when this one starts.
    pub unordered_steps: BTreeSet<String>,
}

impl Known {
    /// `hands_on` names a tasklet's or a reader's own values, if they are known.
    pub(crate) fn add_step(&mut self, step: &Step, hands_on: Option<Vec<String>>) {
        if hands_on.is_none() {
            self.open_steps.insert(step.name.clone());
        }
        let own = step.totals.keys().cloned().chain(hands_on.unwrap_or_default());
        let names = Tally::NAMES.map(str::to_owned).into_iter().chain(own);
        self.names.extend(names.map(|name| format!("{}.{name}", step.name)));
    }

    pub fn check(&self, name: &str) -> Result<()> {
        let step = name.split_once('.').map_or("", |(step, _)| step);
        if self.names.contains(name) || self.open_steps.contains(step) {
            Ok(())
        } else if self.unordered_steps.contains(step) {
            Err(Failure::invalid(format!("`{name}` is used before step `{step}` has ended"))
                .advise(format!("use it only in a step that comes `after: [{step}]`")))
        } else {
            Err(unknown(name, &self.names))
        }
    }
}

fn unknown<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> Failure {
    let mut known = known.into_iter().peekable();
    let advice =
        if known.peek().is_some() { suggest(name, known) } else { "declare it under `params`".to_owned() };
    Failure::invalid(format!("there is no parameter or value `{name}`")).advise(advice)
}
