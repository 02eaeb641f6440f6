//! What `check` and `preview` share: the surroundings that `run` would give a job, with nothing made for them.

use std::path::{Path, PathBuf};

use batchline_api::{Cx, Resources};
use batchline_connectors::postgres::Database;
use batchline_localpg::LocalPostgres;
use batchline_model::{Job, Result, Scope, Step, StepStatus, Tally, Type, Value, Values};
use clap::Args;

use crate::{
    args::{RepositoryArgs, name_and_value},
    client::session::{self, REPOSITORY},
    engine,
};

#[derive(Args)]
pub struct TrialArgs {
    /// The job file
    pub job: PathBuf,
    /// A parameter's value
    #[arg(short, long = "param", env = "BATCHLINE_PARAM", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub params: Vec<(String, String)>,
    /// The resources file [default: batchline.yaml beside the job file, or in this folder]
    #[arg(long, env = "BATCHLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    repository: RepositoryArgs,
}

pub struct Surroundings {
    pub resources: Resources,
    /// Otherwise a job that declares no Postgres will get an empty one at its first run.
    pub has_database: bool,
    _private: Option<LocalPostgres>,
}

impl TrialArgs {
    fn folder(&self) -> &Path {
        self.job.parent().unwrap_or(Path::new(""))
    }

    pub fn config(&self) -> Option<PathBuf> {
        engine::find_config(self.config.as_deref(), Some(self.folder()))
    }

    pub fn surroundings(&self, mut resources: Resources) -> Result<Surroundings> {
        let given = self.repository.database_url.clone();
        let is_private = given.is_none() && session::has_private_postgres();
        let private = is_private.then(|| session::private_postgres(false)).transpose()?;
        let url = given.or_else(|| private.as_ref().map(LocalPostgres::url));
        let database = match &url {
            Some(url) => Database::from_url(REPOSITORY, url)?,
            None => Database::unmade(REPOSITORY),
        };
        session::set_defaults(&mut resources, self.folder(), database);
        Ok(Surroundings { resources, has_database: url.is_some(), _private: private })
    }
}

/// Nulls for what a step hands on. As it counts as passed over, any other name of its own gives a null too.
pub fn stand_ins(step: &Step) -> Values {
    let value = |name| match name {
        "status" => Value::text(StepStatus::PassedOver.as_str()),
        _ => Value::null(Type::BigInt),
    };
    Tally::NAMES.into_iter().map(|name| (format!("{}.{name}", step.name), value(name))).collect()
}

pub fn context(job: &Job, step: &Step, values: Values) -> Cx {
    let scope = Scope { values, zone: job.timezone.clone(), now: jiff::Timestamp::now().as_microsecond() };
    Cx { skip_limit: step.skip_limit.0, ordered: step.ordered == Some(true), ..Cx::detached(scope) }
}

/// Keeps text from acting on a terminal, and from reordering what stands beside it.
pub fn printable(text: &str) -> String {
    let is_active =
        |it: char| it.is_control() || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|it| if is_active(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}
