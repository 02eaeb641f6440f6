//! The `command` processor, which sets columns from a command's answer to each row.

use std::sync::Arc;

use batchline_api::{
    BadRow, Cx, Failure, Located, Node, Processor, Result, Rows, Setup, Sifted, async_trait, suggest,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Program,
    answer::{RESERVED, VALUES},
    exchange::Exchange,
    program::refuse_own,
};
use crate::json::{Columns, Decoder, Encoder, write_values};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `command` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// The columns that its answers add or change: `column: TYPE`, or `column: { type, at, format }`.
    set: Option<Columns>,
    /// The columns that it is sent. Default: all.
    send: Option<Vec<Located<String>>>,
    /// Parameters and values of earlier steps, which each line then has under `_values`.
    #[serde(default)]
    values: Vec<Located<String>>,
}

struct Piped {
    program: Arc<Program>,
    set: Columns,
    /// The keys that `set` takes.
    wanted: Vec<String>,
    send: Option<Vec<Located<String>>>,
    values: Vec<Located<String>>,
}

pub fn processor(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
    refuse_own(options)?;
    let Options { resource, set, send, values } = match options.text() {
        Some(_) => Options { resource: options.read()?, ..Options::default() },
        None => options.read()?,
    };
    values.iter().try_for_each(|name| setup.check_value(name).map_err(|it| it.on_line(name.line)))?;
    let set = set.unwrap_or_else(Columns::none);
    let program = Program::named(resource.as_ref(), setup)?;
    Ok(Box::new(Piped { program, wanted: set.keys(), set, send, values }))
}

impl Piped {
    fn to_send(&self, rows: &Rows) -> Result<Rows> {
        let schema = rows.batch.schema_ref();
        if let Some(name) = self.send.iter().flatten().find(|name| schema.index_of(name).is_err()) {
            return Err(Failure::invalid(format!("there is no column `{}` to send", name.value))
                .on_line(name.line)
                .advise(suggest(name, schema.fields().iter().map(|field| field.name()))));
        }
        let is_sent =
            |name: &str| self.send.as_ref().is_none_or(|send| send.iter().any(|it| it.value == name));
        if let Some(name) = RESERVED.iter().find(|name| is_sent(name) && schema.index_of(name).is_ok()) {
            return Err(Failure::invalid(format!("the column `{name}` has a name that commands reserve"))
                .advise("`rename` it first, or leave it out of `send`"));
        }
        Rows::from_columns(rows.origin.clone(), rows.columns().filter(|(field, _)| is_sent(field.name())))
    }

    fn constants(&self, cx: &Cx) -> Result<String> {
        if self.values.is_empty() {
            return Ok(String::new());
        }
        let values = self.values.iter().map(|name| Ok((name.value.clone(), cx.scope.value(name)?)));
        let mut member = format!(",\"{VALUES}\":");
        write_values(&mut member, &values.collect::<Result<_>>()?);
        Ok(member)
    }
}

/// The rows that have an answer, with its columns in place of theirs or after them.
fn merge(rows: &Rows, answers: &Rows) -> Result<Rows> {
    let mut answered = answers.origin.values().iter().peekable();
    let keep = rows.origin.values().iter().map(|origin| answered.next_if_eq(&origin).is_some());
    let kept = rows.filter(&keep.collect::<Vec<_>>().into())?;
    let by_name: IndexMap<_, _> =
        kept.columns().chain(answers.columns()).map(|it| (it.0.name().clone(), it)).collect();
    Rows::from_columns(answers.origin.clone(), by_name.into_values())
}

#[async_trait]
impl Processor for Piped {
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let (encoder, constants) =
            (Encoder::new(&self.to_send(&rows)?, &cx.scope.zone, &[])?, self.constants(cx)?);
        let decoder = Decoder::new(&self.set, rows.len(), 0);
        let mut exchange =
            Exchange::new((&self.program, cx, &rows), (encoder, &constants), (decoder, &self.wanted));
        exchange.run().await?;
        let typed = self.set.decode(exchange.decoder.finish()?.0, &cx.scope.zone)?;
        let mut bad = exchange.bad;
        bad.extend(typed.bad.into_iter().map(|BadRow { origin, reason }| BadRow {
            origin,
            reason: self.program.sentence(&format!("answered wrongly: {reason}")),
        }));
        merge(&rows, &typed.rows)?.sift(bad)
    }

    fn rehearse(&self) -> Result<()> {
        self.program.find()
    }

    fn chunk_rows(&self) -> u32 {
        self.program.chunk_rows
    }

    fn runs_command(&self) -> bool {
        true
    }
}
