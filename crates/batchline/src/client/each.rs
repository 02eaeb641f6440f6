//! `--each`: an instance for every date or integer of a range.

use batchline_model::{
    Failure, Job, Kind, Result, Type, file_name,
    params::{self, Given},
    quote,
};
use batchline_proto::{ExecutionId, Launch, SubmitRequest, launch::Outcome};
use indexmap::IndexMap;
use jiff::civil::Date;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    follow, launch, print,
    progress::Progress,
    session::{PATIENCE, Session},
    show, tell,
};
use crate::{exit::Exit, signals};

const VALUES_MAX: usize = 1000;

pub struct Each {
    name: String,
    values: Vec<String>,
}

/// What became of one value.
struct Entry<'a> {
    value: &'a str,
    launch: Result<Launch>,
    /// Its execution's status and exit, once that has been followed to its end.
    ended: Option<(String, Exit)>,
}

impl Each {
    /// Also checks the other parameters.
    pub fn read(job: &Job, given: &Given, name: &str, range: &str) -> Result<Each> {
        let refuse = |why: String, mend: &str| Failure::invalid(format!("--each: {why}")).advise(mend);
        let (first, last) = range.split_once("..").ok_or_else(|| {
            refuse(format!("{} is not a range", quote(range)), "write it like day=2026-01-01..2026-03-31")
        })?;
        if given.contains_key(name) {
            return Err(refuse(format!("parameter `{name}` is also given with -p"), "keep one"));
        }
        for end in [first, last] {
            params::check(job, &with(given, name, end))?;
        }
        let param = &job.params[name];
        if !param.is_identifying() {
            let why = format!("parameter `{name}` does not tell instances apart");
            return Err(refuse(why, "take out its `identifying: false`"));
        }
        let [first, last] = [first, last].map(|end| param.parse(name, end, &job.timezone));
        let ends = [first?, last?].map(|end| end.text.unwrap_or_default());
        let values = match param.ty {
            Type::Date => between(&ends, |day: &Date| day.tomorrow().ok()),
            Type::SmallInt | Type::Integer | Type::BigInt => {
                between(&ends, |number: &i64| number.checked_add(1))
            }
            ty => {
                return Err(refuse(
                    format!("parameter `{name}` is of type {ty}"),
                    "use a date or an integer",
                ));
            }
        };
        match values.len() {
            0 => Err(refuse(format!("the range {range} is empty"), "put the lower end first")),
            1..=VALUES_MAX => Ok(Each { name: name.to_owned(), values }),
            _ => Err(refuse(format!("the range has more than {VALUES_MAX} values"), "submit it in parts")),
        }
    }

    /// All are submitted before any is followed, so that the order and `max_running` are the coordinator's
    /// to keep, and a cluster needs nothing more of this process.
    pub async fn submit(
        &self,
        session: &Session,
        request: &SubmitRequest,
        detach: bool,
        json: bool,
    ) -> Result<Exit> {
        let shutdown = signals::shutdown()?;
        let mut entries = self.launch_all(session, request, &shutdown).await?;
        let is_whole = entries.len() == self.values.len();
        let is_cut_short = !is_whole || !detach && !self.follow_all(session, &mut entries, &shutdown).await?;
        if is_cut_short && session.is_local() {
            tell("stopping once the work in hand is done; a second signal ends this at once");
            stop_all(session, &entries).await?;
            entries.retain(|entry| entry.is_ours() || entry.open_execution().is_none());
            self.follow_all(session, &mut entries, &CancellationToken::new()).await?;
        } else if is_cut_short && request.again {
            tell("detached; what was submitted goes on, and --again would run it a second time");
        } else if is_cut_short {
            tell("detached; what was submitted goes on, and the same command takes it up again");
        }
        print(&if json { self.json(&entries) } else { self.text(&entries) })?;
        Ok(match (is_cut_short, session.is_local()) {
            (true, true) => Exit::Stopped,
            (true, false) => Exit::Interrupted,
            (false, _) => {
                let worst_first = [Exit::BadUsage, Exit::Failed, Exit::Stopped, Exit::Success];
                let found = worst_first.into_iter().find(|exit| entries.iter().any(|it| it.exit() == *exit));
                found.unwrap_or(Exit::AlreadyCompleted)
            }
        })
    }

    async fn launch_all(
        &self,
        session: &Session,
        model: &SubmitRequest,
        shutdown: &CancellationToken,
    ) -> Result<Vec<Entry<'_>>> {
        let file = file_name(model.job.as_ref().map_or("", |file| &file.path));
        let mut entries = Vec::new();
        for value in self.values.iter().take_while(|_| !shutdown.is_cancelled()) {
            let params = with(&model.params, &self.name, value);
            let request = SubmitRequest { params, request_id: launch::request_id(), ..model.clone() };
            match session.link.jobs(PATIENCE, async |mut client| client.submit(request.clone()).await).await {
                Err(failure) if failure.kind != Kind::Invalid => {
                    return Err(failure.at(format!("{}={value}", self.name)));
                }
                launch => entries.push(Entry { value, launch, ended: None }),
            }
        }
        let refusals: Vec<_> =
            entries.iter().filter_map(|it| Some((it.value, it.launch.as_ref().err()?))).collect();
        // What is wrong with all of them, as a token can be, is told once.
        if refusals.len() == self.values.len() && refusals.iter().all(|(_, it)| *it == refusals[0].1) {
            return Err(refusals[0].1.clone());
        }
        for (value, failure) in refusals {
            tell(&format!("error for {}={value}: {}", self.name, failure.describe(file)));
        }
        Ok(entries)
    }

    /// False if a signal came first.
    async fn follow_all(
        &self,
        session: &Session,
        entries: &mut [Entry<'_>],
        shutdown: &CancellationToken,
    ) -> Result<bool> {
        for entry in entries {
            let Some(id) = entry.open_execution() else { continue };
            let progress = Progress::new(&session.description);
            let ended = shutdown.run_until_cancelled(follow::until_ended(session, id, &progress)).await;
            progress.clear();
            let Some(execution) = ended.transpose()? else { return Ok(false) };
            let trouble = show::trouble(&execution, &session.flags);
            tell(format!("{}={}: {}\n{trouble}", self.name, entry.value, execution.status).trim_end());
            entry.ended = Some((execution.status.clone(), Exit::of_execution(&execution)));
        }
        Ok(true)
    }

    fn text(&self, entries: &[Entry<'_>]) -> String {
        let rows = entries.iter().map(|it| {
            let id = it.launch.as_ref().map_or("-".to_owned(), |launch| launch.execution.to_string());
            [it.value.to_owned(), id, it.status().replace('_', " ")]
        });
        let counts = counts(entries)
            .into_iter()
            .map(|(status, count)| format!("{count} {}", status.replace('_', " ")));
        let table = show::table([&self.name.to_uppercase(), "EXECUTION", "STATUS"], rows, 1..2);
        format!("{table}of {}: {}\n", self.values.len(), counts.collect::<Vec<_>>().join(", "))
    }

    fn json(&self, entries: &[Entry<'_>]) -> String {
        let describe = |it: &Entry<'_>| {
            let (execution, failure) =
                (it.launch.as_ref().ok().map(|it| it.execution), it.launch.as_ref().err());
            json!({ "value": it.value, "execution": execution, "status": it.status(), "failure": failure })
        };
        let instances: Value = entries.iter().map(describe).collect();
        format!("{}\n", json!({ "each": self.name, "counts": counts(entries), "instances": instances }))
    }
}

impl Entry<'_> {
    fn outcome(&self) -> Option<Outcome> {
        self.launch.as_ref().ok().map(Launch::outcome)
    }

    fn is_ours(&self) -> bool {
        matches!(self.outcome(), Some(Outcome::Started | Outcome::Resumed))
    }

    fn open_execution(&self) -> Option<i64> {
        let launch = self.launch.as_ref().ok().filter(|it| it.outcome() != Outcome::AlreadyCompleted);
        launch.filter(|_| self.ended.is_none()).map(|launch| launch.execution)
    }

    fn status(&self) -> &str {
        match (&self.ended, self.outcome()) {
            (Some((status, _)), _) => status,
            (_, None) => "refused",
            (_, Some(Outcome::AlreadyCompleted)) => "already_completed",
            (_, Some(Outcome::AlreadyRunning)) => "already_running",
            (_, Some(Outcome::Resumed)) => "resumed",
            (_, Some(Outcome::Started | Outcome::Unspecified)) => "submitted",
        }
    }

    fn exit(&self) -> Exit {
        match (&self.ended, self.outcome()) {
            (Some((_, exit)), _) => *exit,
            (_, None) => Exit::Failed,
            (_, Some(Outcome::AlreadyCompleted)) => Exit::AlreadyCompleted,
            (_, Some(_)) => Exit::Success,
        }
    }
}

/// The last first, so that none starts in the place of one that is stopped.
async fn stop_all(session: &Session, entries: &[Entry<'_>]) -> Result<()> {
    for execution in entries.iter().rev().filter(|it| it.is_ours()).filter_map(Entry::open_execution) {
        let stop =
            session.link.jobs(PATIENCE, async |mut client| client.stop(ExecutionId { execution }).await);
        // One that has ended meanwhile may refuse.
        stop.await.err().filter(|failure| failure.kind != Kind::Invalid).map_or(Ok(()), Err)?;
    }
    Ok(())
}

fn counts<'a>(entries: &'a [Entry<'_>]) -> IndexMap<&'a str, usize> {
    let mut counts = IndexMap::new();
    entries.iter().for_each(|entry| *counts.entry(entry.status()).or_default() += 1);
    counts
}

fn with(given: &Given, name: &str, value: &str) -> Given {
    given.clone().into_iter().chain([(name.to_owned(), value.to_owned())]).collect()
}

/// Both ends included. It stops one past the limit.
fn between<T: std::str::FromStr + ToString + Ord>(
    ends: &[String; 2],
    next: fn(&T) -> Option<T>,
) -> Vec<String> {
    let [first, last] = ends.each_ref().map(|end| end.parse::<T>().ok());
    let values = std::iter::successors(first, next).take_while(|value| Some(value) <= last.as_ref());
    values.take(VALUES_MAX + 1).map(|value| value.to_string()).collect()
}
