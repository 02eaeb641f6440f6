use std::time::{Duration, SystemTime};

use batchline_api::{
    Cx, Failure, Fold, Json, Key, Located, Made, Progress, Receipt, Result, Setup, Span, Tally, Target,
    Tasklet, Terms, Total, Value, async_trait, to_json,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing;
use crate::files::{Folder, Input};

const HANDED_ON: [&str; 3] = ["path", "name", "files"];
const PAUSE_MIN: Duration = Duration::from_millis(200);
const PAUSE_MAX: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A file or a pattern.
    path: Located<String>,
    /// How long the matches must keep their names, sizes and times of change.
    stable_for: Option<Span>,
    /// Fail after this long.
    up_to: Option<Span>,
}

pub struct Wait {
    input: Input,
    options: Options,
}

/// Times are by the wall clock, since each call may fall to another worker.
#[derive(Serialize, Deserialize)]
struct Watch {
    epoch: i64,
    began: SystemTime,
    /// A hash of the matches' names, sizes and times of change.
    seen: String,
    seen_since: SystemTime,
}

impl Watch {
    fn observe(before: Option<Watch>, epoch: i64, seen: String, now: SystemTime) -> Watch {
        let began = before.as_ref().filter(|it| it.epoch == epoch).map_or(now, |it| it.began);
        let seen_since = before.filter(|it| it.seen == seen).map_or(now, |it| it.seen_since);
        Watch { epoch, began, seen, seen_since }
    }
}

impl Wait {
    pub fn new(resource: Option<&Located<String>>, options: Options, setup: &Setup<'_>) -> Result<Wait> {
        if let (Some(stable_for), Some(up_to)) = (options.stable_for, options.up_to)
            && stable_for.0 > up_to.0
        {
            return Err(Failure::invalid("`stable_for` is longer than `up_to`, so the wait could only fail")
                .on_line(options.path.line)
                .advise("raise `up_to`"));
        }
        Ok(Wait { input: Input::new(resource, &options.path, setup)?, options })
    }

    fn look(&self, cx: &Cx, state: Option<Json>) -> Result<(Tally, Progress)> {
        let files = listing::present(&self.input, cx, Folder::locate)?;
        let seen = format!("{:x}", xxh3_64(to_json(&files).to_string().as_bytes()));
        // Any other state is that of an action which a corrected job has replaced.
        let before = state.and_then(|state| serde_json::from_value(state).ok());
        let now = SystemTime::now();
        let watch = Watch::observe(before, cx.epoch, seen, now);
        let since = |then| now.duration_since(then).unwrap_or_default();
        let stable_for = self.options.stable_for.map_or(Duration::ZERO, |span| span.0);
        let (waited, unsettled) = (since(watch.began), stable_for.saturating_sub(since(watch.seen_since)));
        let wanted = format!("the file {}", self.input.text(&cx.scope)?);
        let (waiting, due) = match files.first() {
            Some((first, _)) if unsettled.is_zero() => {
                return Ok((found(first, files.len()), Progress::Done));
            }
            Some(_) => (format!("{wanted} to stay unchanged for {}", Span(stable_for)), unsettled),
            None => (wanted, Duration::MAX),
        };
        let up_to = self.options.up_to.map_or(Duration::MAX, |span| span.0);
        if waited >= up_to {
            return Err(Failure::fatal(format!("waited {} in vain for {waiting}", Span(up_to)))
                .advise("restart to wait as long again, or raise `up_to`"));
        }
        let after = (waited / 10).clamp(PAUSE_MIN, PAUSE_MAX).min(due).min(up_to - waited);
        Ok((Tally::default(), Progress::Again { state: to_json(&watch), after, waiting: Some(waiting) }))
    }
}

fn found(first: &str, count: usize) -> Tally {
    let name = first.rsplit_once('/').map_or(first, |(_, name)| name);
    let totals = [Value::text(first), Value::text(name), Value::count(count as u64)]
        .map(|value| Total { fold: Fold::Last, value });
    Tally { totals: HANDED_ON.map(str::to_owned).into_iter().zip(totals).collect(), ..Tally::default() }
}

impl Target for Wait {
    fn makes(&self) -> Vec<Made> {
        vec![self.input.arrival()]
    }

    /// It changes nothing, so nothing can happen twice.
    fn terms(&self) -> Terms {
        Terms { appends: false, ..Terms::once(format!("waiting for {}", self.options.path.value)) }
    }
}

#[async_trait]
impl Tasklet for Wait {
    async fn call(&self, cx: &Cx, _key: Key, state: Option<Json>) -> Result<Receipt> {
        let (tally, progress) = self.look(cx, state).map_err(|failure| failure.on_line(self.input.line))?;
        Ok(Receipt { claim: cx.claim, tally, progress })
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        Some(HANDED_ON.map(str::to_owned).into())
    }
}
