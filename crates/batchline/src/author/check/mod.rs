//! `batchline check`: all that can be known of a job without moving a row.

mod findings;
mod foresight;
mod rows;
mod salvage;
mod steps;

use batchline_api::Registry;
use batchline_model::{Job, Result, params};

use self::findings::Findings;
use super::trial::TrialArgs;
use crate::{
    client::{self, launch},
    engine,
    exit::Exit,
};

/// After so many mistakes in one file or component, the rest is left unread.
const MENDS_MAX: usize = 100;

pub async fn run(arguments: TrialArgs, registry: Registry, json: bool) -> Result<Exit> {
    let (text, given) = (engine::read_job_text(&arguments.job)?, launch::given(&arguments.params)?);
    let config =
        arguments.config().map(|path| engine::read_yaml(&path).map(|text| (path, text))).transpose()?;
    let mut findings =
        Findings::new((&arguments.job, &text), config.as_ref().map(|(path, text)| (&**path, &**text)));
    let (resources, has_all_resources) =
        salvage::resources(config.as_ref().map(|(path, text)| (&**path, &**text)), &mut findings);
    if let Some(salvaged) = salvage::job(&text, &mut findings) {
        let (mut values, failures) = params::bind_some(&salvaged.job, &given);
        values.retain(|name, _| !salvaged.untyped.contains(name));
        failures.into_iter().for_each(|failure| findings.error(failure));
        check_schedule(&salvaged.job, &mut findings);
        let surroundings = arguments.surroundings(resources)?;
        let subject = steps::Subject { salvaged, registry, surroundings, has_all_resources, params: values };
        steps::check(&subject, &mut findings).await;
    }
    match (json, findings.has_errors()) {
        (true, _) => client::print(&findings.json())?,
        (false, true) => client::tell(findings.text().trim_end()),
        (false, false) => client::print(&findings.text())?,
    }
    Ok(if findings.has_errors() { Exit::BadUsage } else { Exit::Success })
}

/// Computes the parameters of the next firing.
fn check_schedule(job: &Job, findings: &mut Findings<'_>) {
    let Some(schedule) = &job.schedule else { return };
    let failures: Vec<_> = match schedule.cron.next(jiff::Timestamp::now().as_second()) {
        Ok(at) => schedule.values_at(job, at, batchline_expr::evaluate).filter_map(Result::err).collect(),
        Err(failure) => vec![failure],
    };
    failures.into_iter().for_each(|failure| findings.error(failure));
}
