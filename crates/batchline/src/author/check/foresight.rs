//! Tells a mistake from the want of something that will be there by the time that a step runs.

use batchline_api::Made;
use batchline_connectors::files::may_meet;
use batchline_model::{Component, Failure, Kind, suggest};

/// What a step can count on that is not there now.
#[derive(Default)]
pub struct Foresight {
    /// Each with the step that makes it.
    pub made: Vec<(String, Made)>,
    /// Parameters that were not given.
    pub missing: Vec<String>,
    /// The steps whose values are not known yet.
    pub earlier: Vec<String>,
}

/// A table's name as the job gives it, without its schema and quotes.
fn bare(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name).trim_matches('"')
}

impl Foresight {
    /// Why `failure` says nothing about the run, if it does not.
    pub fn excuse(&self, component: &Component, failure: &Failure) -> Option<String> {
        let (options, message) = (&component.options, &failure.message);
        if message.contains("syntax error") {
            return None;
        }
        if message.contains("null") {
            if let Some(name) = self.missing.iter().find(|name| options.mentions(name)) {
                return Some(format!("it needs -p {name}=..."));
            }
            if let Some(step) = self.earlier.iter().find(|step| options.mentions(step)) {
                return Some(format!("it needs a value that `{step}` hands on"));
            }
        }
        let lacks = failure.lacks.as_deref();
        let is_lacked = |name: &str| lacks.is_some_and(|it| bare(it).eq_ignore_ascii_case(name));
        let certain = self.made.iter().find_map(|(step, made)| match made {
            Made::Object { name, .. } if is_lacked(name) => Some(format!("step `{step}` makes {name}")),
            Made::Files(made) if lacks.is_some_and(|it| may_meet(made, it)) => {
                Some(format!("{message} until step `{step}` has run"))
            }
            Made::Change(name)
                if lacks.is_none() && failure.kind != Kind::Transient && options.mentions(name) =>
            {
                Some(format!("step `{step}` changes {name}"))
            }
            _ => None,
        });
        let possible = self.made.iter().find(|(_, made)| *made == Made::Unknown && lacks.is_some());
        let guess = failure.advice.iter().filter(|it| it.ends_with('?')).map(|it| format!("; {it}")).next();
        certain
            .or_else(|| {
                possible.map(|(step, _)| {
                    format!("{message}, unless step `{step}` makes it{}", guess.unwrap_or_default())
                })
            })
            .or_else(|| (failure.kind == Kind::Lost).then(|| message.clone()))
    }

    /// The columns that a table will have, where one statement tells them all.
    pub fn columns_of(&self, table: &str) -> Option<&[String]> {
        let is_it = |name: &str| bare(table).eq_ignore_ascii_case(name);
        self.made.iter().rev().find_map(|(_, made)| match made {
            Made::Object { name, columns } if is_it(name) => Some(columns.as_deref()),
            Made::Change(name) if is_it(name) => Some(None),
            Made::Unknown => Some(None),
            _ => None,
        })?
    }

    /// Offers the name of a table that is yet to be made, if that is near to the one that is lacking.
    pub fn advise(&self, failure: Failure) -> Failure {
        let names = self.made.iter().filter_map(|(_, made)| match made {
            Made::Object { name, .. } => Some(name),
            _ => None,
        });
        match failure.lacks.as_deref().map(|lacked| suggest(bare(lacked), names)) {
            Some(advice) if advice.ends_with('?') => failure.advise(advice),
            _ => failure,
        }
    }
}
