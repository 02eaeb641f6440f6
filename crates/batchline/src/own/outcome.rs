//! What a call of a user's tasklet gives.

use std::{fmt::Display, time::Duration};

use batchline_api::{Cx, Failure, Fold, Json, Progress, Receipt, Tally, Total, Type, Value, suggest};
use serde::{Serialize, de::DeserializeOwned};

/// State and values travel with every later task.
const BYTES_MAX: usize = 64 << 10;

/// The name of a type and a text, which are checked when the call has returned, or why there are none.
type Given = Result<(String, Option<String>), String>;

/// What one call of a tasklet has done, and whether another is to follow.
#[derive(Debug)]
#[must_use]
pub struct Outcome<State = ()> {
    again: Option<State>,
    after: Duration,
    waiting: Option<String>,
    changed: u64,
    values: Vec<(String, Given)>,
}

impl<State> Outcome<State> {
    /// The step is complete.
    pub fn done() -> Self {
        Outcome { again: None, after: Duration::ZERO, waiting: None, changed: 0, values: Vec::new() }
    }

    /// Another call is to follow, on any worker, and is given `state`: at most 64 KiB as JSON.
    pub fn again(state: State) -> Self {
        Outcome { again: Some(state), ..Outcome::done() }
    }

    /// Pauses before the next call, holding no slot and no connection.
    pub fn after(self, pause: Duration) -> Self {
        Outcome { after: pause, ..self }
    }

    /// What `status` shows during the pause.
    pub fn waiting_for(self, what: impl Into<String>) -> Self {
        Outcome { waiting: Some(what.into()), ..self }
    }

    /// Adds to the step's `read` and `written`, and counts against the database's `rows` limit.
    pub fn changed(self, rows: u64) -> Self {
        Outcome { changed: rows, ..self }
    }

    /// Hands on a boolean, a number, a string or `None`, which later steps use as `:STEP.NAME`.
    /// A later call's value replaces it.
    pub fn hand_on(mut self, name: &str, value: impl Serialize) -> Self {
        let typed = |ty: &str, text| Ok((ty.to_owned(), text));
        let value = match serde_json::to_value(value) {
            Ok(Json::Null) => typed("text", None),
            Ok(Json::String(text)) => typed("text", Some(text)),
            Ok(Json::Bool(it)) => typed("boolean", Some(it.to_string())),
            Ok(Json::Number(it)) if it.is_i64() => typed("bigint", Some(it.to_string())),
            Ok(Json::Number(it)) => typed("numeric", Some(it.to_string())),
            Ok(_) => Err("it is not a boolean, a number or a string".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        self.values.push((name.to_owned(), value));
        self
    }

    /// Hands on a value as a column type, such as `date` or `numeric(12,2)`, by reading its text.
    pub fn hand_on_as(mut self, name: &str, sql_type: &str, value: impl Display) -> Self {
        self.values.push((name.to_owned(), Ok((sql_type.to_owned(), Some(value.to_string())))));
        self
    }
}

impl<State: Serialize + DeserializeOwned> Outcome<State> {
    pub(super) fn receipt(self, cx: &Cx, declared: &[&str]) -> Result<Receipt, Failure> {
        let mut tally = Tally { read: self.changed, written: self.changed, ..Tally::default() };
        for (name, given) in self.values {
            let refusal = |why| Failure::fatal(format!("the tasklet cannot hand on `{name}`: {why}"));
            if Tally::NAMES.contains(&name.as_str()) {
                return Err(refusal("every step already does".to_owned()).advise("give it another name"));
            }
            if !declared.contains(&name.as_str()) {
                let nearest =
                    if declared.is_empty() { "add it".to_owned() } else { suggest(&name, declared) };
                return Err(refusal("its `HANDS_ON` does not list it".to_owned()).advise(nearest));
            }
            let value = given.and_then(|(ty, text)| read_value(cx, &ty, text)).map_err(refusal)?;
            tally.totals.insert(name, Total { fold: Fold::Last, value });
        }
        let progress = match &self.again {
            Some(state) => Progress::Again { state: save(state)?, after: self.after, waiting: self.waiting },
            None => Progress::Done,
        };
        Ok(Receipt { claim: cx.claim, tally, progress })
    }
}

fn read_value(cx: &Cx, ty: &str, text: Option<String>) -> Result<Value, String> {
    let ty: Type = ty.parse().map_err(|_| format!("there is no type `{ty}`"))?;
    match text {
        None => Ok(Value::null(ty)),
        Some(text) if text.len() > BYTES_MAX => Err(format!("it is longer than {BYTES_MAX} bytes")),
        Some(text) => Value::parse(&text, ty, &cx.scope.zone)
            .map_err(|misfit| format!("{} {}", batchline_api::quote(&text), misfit.describe(ty))),
    }
}

/// As JSON within a string, which the repository keeps to the letter, and in which `()` is not null.
fn save<State: Serialize + DeserializeOwned>(state: &State) -> Result<Json, Failure> {
    let refusal = |why: String| Failure::fatal(format!("the tasklet's state cannot be saved: {why}"));
    let text = serde_json::to_string(state).map_err(|error| refusal(error.to_string()))?;
    if text.len() > BYTES_MAX {
        return Err(refusal(format!("it is longer than {BYTES_MAX} bytes")).advise("keep it in a table"));
    }
    // One that cannot be read back, as a NaN cannot, would strand the step once it was committed.
    serde_json::from_str::<State>(&text).map_err(|error| refusal(error.to_string()))?;
    Ok(text.into())
}

pub(super) fn restore<State: DeserializeOwned>(saved: Option<Json>) -> Result<Option<State>, Failure> {
    let read = saved.map(|saved| serde_json::from_str(saved.as_str().unwrap_or_default()));
    read.transpose().map_err(|error| {
        Failure::fatal(format!("the state that the tasklet saved no longer fits its type: {error}"))
            .advise("resume with the program that began the step, or do it afresh with `restart --from`")
    })
}
