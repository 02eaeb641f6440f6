//! The `command` tasklet, which runs a process to its end for each call.

use std::{sync::Arc, time::Duration};

use batchline_api::{
    Cx, Failure, Json, Key, Kind, Located, Node, Progress, Receipt, Result, Setup, Span, Tally, Target,
    Tasklet, Terms, async_trait, quote,
};
use bytes::BytesMut;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Program,
    answer::{FAIL, RETRY, failure_in, find, said, unwanted},
    child::Child,
    program::refuse_own,
};
use crate::json::{Columns, Decoder, Member, check_handed_on, hand_on, members, write_values};

const TIMEOUT: Duration = Duration::from_hours(1);
/// `EX_TEMPFAIL` of sysexits.h.
const TRY_LATER: i32 = 75;
const STATE_BYTES_MAX: usize = 64 << 10;
const AGAIN: &str = "_again";
const STATE: &str = "_state";
const WAITING: &str = "_waiting";
/// Those that it is sent may come back.
const RESERVED: [&str; 7] = [AGAIN, STATE, WAITING, RETRY, FAIL, "_key", "_values"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `command` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// Values from its answer to hand on: `name: TYPE`, or `name: { type, at, format }`.
    set: Option<Columns>,
}

struct Run {
    program: Arc<Program>,
    set: Columns,
}

pub fn tasklet(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
    refuse_own(options)?;
    let Options { resource, set } = match options.text() {
        Some(_) => Options { resource: options.read()?, set: None },
        None => options.read()?,
    };
    check_handed_on(options.get("set"))?;
    let program = Program::named(resource.as_ref(), setup)?;
    Ok(Box::new(Run { program, set: set.unwrap_or_else(Columns::none) }))
}

fn request(cx: &Cx, key: Key, state: Option<Json>) -> String {
    // It is saved as text, so that its numbers keep their digits.
    let state = state.as_ref().and_then(Json::as_str).unwrap_or("null");
    let mut line = format!(r#"{{"_key":"{}","{STATE}":{state},"_values":"#, cx.idempotency_key(key, []));
    write_values(&mut line, &cx.scope.values);
    line + "}\n"
}

/// Each failure's message is the rest of a sentence about the command.
impl Run {
    /// Gives the one line of output that begins with `{`, and logs the others.
    async fn converse(&self, child: &mut Child, request: String) -> Result<Option<String>> {
        let (mut unsent, mut answer) = (BytesMut::from(request.as_str()), None);
        while child.advance(&mut unsent).await {
            if unsent.is_empty() {
                child.close_input();
            }
            while let Some(line) = child.output.take() {
                if !line.bytes.starts_with(b"{") {
                    self.program.log.say(&String::from_utf8_lossy(line.bytes));
                } else if let Some(first) = answer.replace(line.text().map_err(Failure::fatal)?.to_owned()) {
                    return Err(Failure::fatal(format!("printed another answer after {}", quote(&first)))
                        .advise("print one line of JSON, and log to standard error"));
                }
            }
        }
        match child.end(Duration::MAX).await {
            Some(status) if status.success() => Ok(answer),
            Some(status) => {
                let may_pass = matches!(status.code(), None | Some(TRY_LATER));
                let told = answer.as_deref().and_then(|answer| failure_in(&members(answer).ok()?));
                let kind = if may_pass { Kind::Transient } else { Kind::Fatal };
                Err(told.unwrap_or_else(|| Failure::new(kind, format!("ended with {status}"))))
            }
            None => Err(Failure::transient("could not be waited for")),
        }
    }

    fn receipt(&self, cx: &Cx, line: &str) -> Result<Receipt> {
        let answer =
            members(line).map_err(|reason| Failure::fatal(format!("printed {}: {reason}", quote(line))))?;
        failure_in(&answer).map_or(Ok(()), Err)?;
        let (wanted, progress) = (self.set.keys(), self.progress(&answer)?);
        let is_lost = |key: &str| !RESERVED.contains(&key) && !wanted.iter().any(|it| it == key);
        if let Some((key, _)) = answer.iter().find(|(key, _)| is_lost(key)) {
            return Err(unwanted(key, &wanted, &RESERVED));
        }
        let mut tally = Tally::default();
        if progress == Progress::Done {
            if let Some(key) = wanted.iter().find(|key| find(&answer, key).is_none()) {
                return Err(Failure::fatal(format!("gave no value for {}", quote(key)))
                    .advise("print a JSON object with each key of `set`, on one line"));
            }
            let texts = Decoder::new(&self.set, 0, 0).pick(line).map_err(Failure::fatal);
            tally.totals = (texts.and_then(|texts| hand_on(&self.set, texts, &cx.scope.zone)))
                .map_err(|failure| Failure::fatal(format!("answered wrongly: {}", failure.message)))?;
        }
        Ok(Receipt { claim: cx.claim, tally, progress })
    }

    fn progress(&self, answer: &[Member<'_>]) -> Result<Progress> {
        let after = match said(answer, AGAIN).as_deref() {
            None => return Ok(Progress::Done),
            Some("true") => Duration::ZERO,
            Some(pause) => {
                pause
                    .parse::<Span>()
                    .map_err(|why| Failure::fatal(format!("gave a wrong `_again`: {why}")))?
                    .0
            }
        };
        let state = find(answer, STATE).unwrap_or("null");
        if state.len() > STATE_BYTES_MAX {
            return Err(Failure::fatal(format!("gave a `_state` of over {}KB", STATE_BYTES_MAX >> 10)));
        }
        let waiting = said(answer, WAITING).map(|what| self.program.log.hide(&what));
        Ok(Progress::Again { state: state.into(), after, waiting })
    }
}

#[async_trait]
impl Target for Run {
    fn terms(&self) -> Terms {
        Terms { once: false, appends: false, ..Terms::once(format!("command {}", self.program.name)) }
    }

    async fn rehearse(&self, _cx: &Cx) -> Vec<Failure> {
        self.program.find().err().into_iter().collect()
    }
}

#[async_trait]
impl Tasklet for Run {
    async fn call(&self, cx: &Cx, key: Key, state: Option<Json>) -> Result<Receipt> {
        let (mut child, limit) = (self.program.start()?, self.program.timeout.unwrap_or(TIMEOUT));
        let answer = tokio::time::timeout(limit, self.converse(&mut child, request(cx, key, state))).await;
        let answer = answer.unwrap_or_else(|_| {
            Err(Failure::fatal(format!("did not end within its `timeout` of {}", Span(limit))))
        });
        child.end(Duration::ZERO).await;
        answer.and_then(|answer| self.receipt(cx, answer.as_deref().unwrap_or("{}"))).map_err(|failure| {
            Failure { message: self.program.sentence(&(failure.message + &child.last_words())), ..failure }
        })
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        Some(self.set.declared.keys().cloned().collect())
    }
}
