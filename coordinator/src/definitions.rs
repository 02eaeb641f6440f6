//! Parsed job files, kept by digest.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

use batchline_model::{Failure, Job, resume};

use crate::{
    error::Result,
    locked,
    store::{Db, executions, executions::Execution},
};

const TEXT_BYTES_KEPT_MAX: usize = 1 << 20;

#[derive(Clone)]
pub struct Definition {
    pub digest: Vec<u8>,
    pub text: Arc<str>,
    pub job: Arc<Job>,
    /// The steps of which the text could name a value. Those of others need not be handed on.
    pub used_steps: Arc<HashSet<String>>,
}

impl Definition {
    pub fn parse(text: &str) -> Result<Definition, Failure> {
        let job = Arc::new(Job::parse(text)?);
        let may_use = |step: &String| {
            text.match_indices(step).any(|(at, _)| text[at + step.len()..].starts_with(['.', '"', '\\']))
        };
        let used_steps = Arc::new(job.steps.iter().map(|step| step.name.clone()).filter(may_use).collect());
        Ok(Definition { digest: resume::digest(text), text: text.into(), job, used_steps })
    }

    pub fn replaying(&self, step: &str) -> Result<Definition, Failure> {
        Ok(Definition { job: Arc::new(self.job.replaying(step)?), ..self.clone() })
    }
}

#[derive(Default)]
pub struct Definitions(Mutex<HashMap<Vec<u8>, Definition>>);

impl Definitions {
    /// The job as this execution runs it.
    pub async fn of(&self, db: &mut Db, execution: &Execution) -> Result<Definition> {
        let kept = self.kept().get(&execution.definition).cloned();
        let definition = match kept {
            Some(definition) => definition,
            None => self.keep(Definition::parse(&executions::definition(db, &execution.definition).await?)?),
        };
        Ok(match &execution.replay {
            Some(replay) => definition.replaying(&replay.step)?,
            None => definition,
        })
    }

    fn keep(&self, definition: Definition) -> Definition {
        let mut kept = self.kept();
        if kept.values().map(|kept| kept.text.len()).sum::<usize>() > TEXT_BYTES_KEPT_MAX {
            kept.clear();
        }
        kept.insert(definition.digest.clone(), definition.clone());
        definition
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Definition>> {
        locked(&self.0)
    }
}
