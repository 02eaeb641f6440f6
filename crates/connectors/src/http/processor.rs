//! The `http` processor, which sets columns from one call for each row.

use std::{
    collections::HashMap,
    ops::ControlFlow,
    sync::{Arc, Mutex, PoisonError},
};

use arrow_array::{ArrayRef, StringArray};
use batchline_api::{Cx, Failure, Kind, Located, Node, Processor, Result, Rows, Setup, Sifted, async_trait};
use indexmap::IndexMap;
use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Address, Caller, Request, Server,
    by_row::{RowRoute, Unaddressed},
    cache::{Cache, Keep},
    pool::{self, Pool, Settled},
};
use crate::json::{Columns, Decoder};
use crate::schema;

const CONCURRENCY: u32 = 10;
const CACHE_BYTES: usize = 64 << 20;
/// Of the values that one chunk takes from its replies.
const CHUNK_BYTES_MAX: usize = 1 << 30;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `http` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// What is added to the URL of the resource. `{name}` stands for a value.
    path: Option<Located<String>>,
    /// Parameters to add to the URL.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    query: IndexMap<String, Located<String>>,
    /// Columns from the reply: `column: POINTER`, or `column: { at, type, format }`.
    #[schemars(with = "schema::Picks")]
    set: Node,
    /// Calls at once for the whole step. Default: 10.
    concurrency: Option<Located<u32>>,
    /// Each worker asks once for a URL during the step.
    #[serde(default)]
    cache: bool,
    /// For a 404: `skip` filters the row out, and `keep` gives it nulls. Default: a bad row.
    not_found: Option<NotFound>,
    /// With `skip`, a call whose retries are spent makes a bad row. Default: `fail`.
    #[serde(default)]
    on_error: OnError,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NotFound {
    Skip,
    Keep,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OnError {
    #[default]
    Fail,
    Skip,
}

/// All that is kept of a reply.
#[derive(Clone)]
enum Answer {
    /// A value for each column of `set`.
    Found(Arc<[Option<String>]>),
    NotFound(String),
    /// The row is at fault, or the reply to it.
    Bad(String),
    /// No usable reply came.
    Failed(Box<Failure>),
}

impl Keep for Answer {
    fn bytes_to_keep(&self) -> Option<usize> {
        match self {
            Answer::Found(values) => {
                Some(size_of_val(&**values) + values.iter().flatten().map(String::len).sum::<usize>())
            }
            Answer::NotFound(reason) => Some(reason.len()),
            Answer::Bad(_) | Answer::Failed(_) => None,
        }
    }
}

/// An address, with the rows that need it.
type Question = (Address, Vec<usize>);

struct Enrich {
    caller: Caller,
    route: RowRoute,
    set: Columns,
    concurrency: u32,
    cache: Option<Cache<Answer>>,
    not_found: Option<NotFound>,
    on_error: OnError,
}

pub fn processor(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
    let Options { resource, path, query, set, concurrency, cache, not_found, on_error } = options.read()?;
    let concurrency = pool::concurrency(concurrency.as_ref(), CONCURRENCY)?;
    Ok(Box::new(Enrich {
        route: RowRoute::parse(path.as_ref(), &query, setup)?,
        set: Columns::by_pointer(&set)?,
        caller: Caller::new(&*setup.resources.get::<Server>(resource.as_ref())?, options.line, concurrency),
        concurrency,
        cache: cache.then(|| Cache::new(CACHE_BYTES)),
        not_found,
        on_error,
    }))
}

impl Enrich {
    /// Gives the calls to make, and for each row the answer that needs none.
    fn questions(&self, cx: &Cx, rows: &Rows) -> Result<(Vec<Question>, Vec<Option<Answer>>)> {
        let (mut questions, mut answers) = (Vec::<Question>::new(), vec![None; rows.len()]);
        let mut seen = HashMap::new();
        for (row, address) in self.route.addresses(rows, &cx.scope)?.into_iter().enumerate() {
            match address {
                Err(Unaddressed::Null(reason)) => answers[row] = Some(Answer::NotFound(reason)),
                Err(Unaddressed::Unfit(reason)) => answers[row] = Some(Answer::Bad(reason)),
                Ok(address) if self.cache.is_none() => questions.push((address, vec![row])),
                Ok(address) => {
                    let index = *seen.entry(address).or_insert_with_key(|address: &Address| {
                        questions.push((address.clone(), Vec::new()));
                        questions.len() - 1
                    });
                    questions[index].1.push(row);
                }
            }
        }
        Ok((questions, answers))
    }

    async fn ask(&self, pool: &Pool<'_>, decoder: &Mutex<Decoder>, address: &Address) -> Result<Answer> {
        let request = Request::get(address.clone());
        let name = |failure| self.caller.name_call(&request, failure);
        let reply = match pool.call(&request).await {
            Ok(reply) => reply,
            Err(failure) if failure.kind == Kind::Row => return Ok(Answer::Failed(name(failure).into())),
            Err(failure) => return Err(name(failure)),
        };
        let status = reply.status;
        let picked = self.caller.accept(reply).and_then(|reply| {
            self.caller.pick(&reply, &mut decoder.lock().unwrap_or_else(PoisonError::into_inner))
        });
        Ok(match (picked.map_err(name), status) {
            (Ok(values), _) => Answer::Found(values.into()),
            (Err(failure), StatusCode::NOT_FOUND | StatusCode::GONE) => Answer::NotFound(failure.to_string()),
            (Err(failure), _) if status.is_server_error() => Answer::Failed(failure.into()),
            (Err(failure), _) => Answer::Bad(failure.to_string()),
        })
    }

    fn fault(&self, answer: &Answer) -> Option<String> {
        match answer {
            Answer::NotFound(reason) if self.not_found.is_none() => Some(reason.clone()),
            Answer::Found(_) | Answer::NotFound(_) => None,
            Answer::Bad(reason) => Some(reason.clone()),
            Answer::Failed(failure) => Some(failure.to_string()),
        }
    }

    /// A row is left with no answer only in a chunk that has too many bad rows to commit.
    async fn answers(&self, cx: &Cx, rows: &Rows) -> Result<Vec<Option<Answer>>> {
        let (questions, mut answers) = self.questions(cx, rows)?;
        let (pool, decoder) =
            (&Pool::new(&self.caller, cx, self.concurrency), &Mutex::new(Decoder::new(&self.set, 0, 0)));
        let work = questions.into_iter().map(|(address, rows)| async move {
            let asked = self.ask(pool, decoder, &address);
            let answer = match &self.cache {
                Some(cache) => cache.get(&address, asked).await,
                None => asked.await,
            };
            Ok((answer?, rows))
        });
        let (mut failure, mut bad, mut bytes) = (None, 0, 0);
        let settle = |(answer, rows): (Answer, Vec<usize>)| {
            bad += self.fault(&answer).map_or(0, |_| rows.len() as u64);
            bytes += answer.bytes_to_keep().unwrap_or(0) * rows.len();
            rows.into_iter().for_each(|row| answers[row] = Some(answer.clone()));
            match answer {
                Answer::Failed(failed) if self.on_error == OnError::Fail => {
                    failure = failure.take().or(Some(*failed))
                }
                _ if bytes > CHUNK_BYTES_MAX => failure = Some(too_large()),
                _ if bad > cx.skip_limit => {}
                Answer::Failed(_) => return ControlFlow::Continue(Settled::Unanswered),
                _ => return ControlFlow::Continue(Settled::Answered),
            }
            ControlFlow::Break(())
        };
        pool.run(work, settle).await?;
        failure.map_or(Ok(answers), |mut failure| {
            let advice = "restart once the server is well, or make such rows bad rows with `on_error: skip`";
            failure.advice.get_or_insert_with(|| advice.to_owned());
            Err(failure)
        })
    }

    /// The columns of `set`, as text.
    fn found(&self, rows: &Rows, answers: &[Option<Answer>]) -> Result<Rows> {
        let schema = self.set.schema();
        let columns = schema.fields().iter().enumerate().map(|(column, field)| {
            let values = answers.iter().map(|answer| match answer {
                Some(Answer::Found(values)) => values[column].as_deref(),
                _ => None,
            });
            (field.clone(), Arc::new(values.collect::<StringArray>()) as ArrayRef)
        });
        let mut all: IndexMap<_, _> = rows.columns().map(|it| (it.0.name().clone(), it)).collect();
        all.extend(columns.map(|it| (it.0.name().clone(), it)));
        Rows::from_columns(rows.origin.clone(), all.into_values())
    }
}

fn too_large() -> Failure {
    Failure::fatal(format!("the values for one chunk take more than {}MB", CHUNK_BYTES_MAX >> 20))
        .advise("give the step a smaller `chunk`")
}

#[async_trait]
impl Processor for Enrich {
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let answers = self.answers(cx, &rows).await?;
        let faults = answers.iter().map(|answer| self.fault(answer.as_ref()?)).enumerate();
        let mut bad: Vec<_> = faults.filter_map(|(row, fault)| Some(rows.bad_row(row, fault?))).collect();
        let stays = answers.iter().map(|answer| {
            matches!(
                (answer, self.not_found),
                (Some(Answer::Found(_)), _) | (Some(Answer::NotFound(_)), Some(NotFound::Keep))
            )
        });
        let found = self.found(&rows, &answers)?.filter(&stays.collect::<Vec<_>>().into())?;
        let typed = self.set.decode(found, &cx.scope.zone)?;
        bad.extend(typed.bad.into_iter().map(|it| self.caller.hide_in(it)));
        typed.rows.sift(bad)
    }

    fn chunk_rows(&self) -> u32 {
        pool::calls_per_chunk(self.concurrency)
    }
}
