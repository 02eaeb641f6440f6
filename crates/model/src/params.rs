//! Parameters, and the identity that they give an instance.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Failure, Job, Node, Result, Type, Value, Values, Zone, quote, schema, suggest};

const VALUE_BYTES_MAX: usize = 64 << 10;
const LAST: &str = "last.";

/// Parameters as the user gave them.
pub type Given = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Param {
    /// The type of the value.
    #[serde(rename = "type")]
    #[schemars(with = "schema::TypeName")]
    pub ty: Type,
    /// The value where none is given. May be `null`.
    #[serde(default, deserialize_with = "present")]
    default: Option<Node>,
    /// Take the value from the last completed instance, as in `last.until`.
    default_from: Option<String>,
    /// Whether the value tells instances apart. Default: true.
    identifying: Option<bool>,
}

/// Tells `default: null` from no default.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Node>, D::Error> {
    Node::deserialize(deserializer).map(Some)
}

impl Param {
    pub(crate) fn check(&self, name: &str, zone: &Zone) -> Result<()> {
        if self.default_from.as_ref().is_some_and(|source| !source.starts_with(LAST)) {
            return Err(Failure::invalid(format!("`default_from` of `{name}` must begin with `{LAST}`"))
                .advise(
                    "name a value of the last completed instance, as in `last.until` or `last.load.newest`",
                ));
        }
        self.default(name, zone).map(drop)
    }

    /// The name of the value that this takes from the last completed instance.
    pub fn inherits(&self) -> Option<&str> {
        self.default_from.as_ref()?.strip_prefix(LAST)
    }

    fn default(&self, name: &str, zone: &Zone) -> Result<Option<Value>> {
        let value = |node: &Node| match node.read::<Option<String>>()? {
            Some(text) => self.parse(name, &text, zone),
            None => Ok(Value::null(self.ty)),
        };
        self.default.as_ref().map(value).transpose()
    }

    pub fn is_identifying(&self) -> bool {
        self.identifying != Some(false)
    }

    pub fn parse(&self, name: &str, text: &str, zone: &Zone) -> Result<Value> {
        if text.len() > VALUE_BYTES_MAX {
            return Err(Failure::invalid(format!(
                "parameter `{name}` is longer than {VALUE_BYTES_MAX} bytes"
            )));
        }
        Value::parse(text, self.ty, zone).map_err(|misfit| {
            Failure::invalid(format!("parameter `{name}`: {} {}", quote(text), misfit.describe(self.ty)))
                .advise(format!("write it like {}", example(self.ty)))
        })
    }
}

fn example(ty: Type) -> &'static str {
    match ty {
        Type::Text => "abc",
        Type::Boolean => "true",
        Type::SmallInt | Type::Integer | Type::BigInt => "42",
        Type::Real | Type::Double | Type::Decimal { .. } | Type::Numeric => "12.50",
        Type::Date => "2026-01-31",
        Type::Time => "23:30:00",
        Type::Timestamp => "2026-01-31T23:30:00",
        Type::Timestamptz => "2026-01-31T23:30:00Z",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub values: Values,
    /// Equal for two launches of one instance, however the values were ordered or spelled.
    pub identity: BTreeMap<String, Option<String>>,
    /// Only inherited values identify it. Each launch then means "whatever is new", even where the last
    /// instance found nothing and so left those values as they were.
    pub is_open_ended: bool,
}

/// Refuses what is wrong with `given` whatever the last completed instance holds.
pub fn check(job: &Job, given: &Given) -> Result<()> {
    strangers(job, given).next().map_or(Ok(()), Err)?;
    for (name, param) in &job.params {
        if given.contains_key(name) || param.default_from.is_none() {
            bind_one(job, name, given, &Values::new())?;
        }
    }
    Ok(())
}

fn strangers(job: &Job, given: &Given) -> impl Iterator<Item = Failure> {
    given.keys().filter(|name| !job.params.contains_key(*name)).map(|name| {
        let advice =
            if job.params.is_empty() { "it takes none".to_owned() } else { suggest(name, job.params.keys()) };
        Failure::invalid(format!("job `{}` has no parameter {}", job.name, quote(name))).advise(advice)
    })
}

/// The parameters that have a good value or a default, and all that is wrong with `given`.
pub fn bind_some(job: &Job, given: &Given) -> (Values, Vec<Failure>) {
    let (mut values, mut failures) = (Values::new(), Vec::from_iter(strangers(job, given)));
    for name in job.params.keys() {
        match bind_one(job, name, given, &Values::new()) {
            Ok(value) => drop(values.insert(name.clone(), value)),
            Err(failure) => failures.extend(given.contains_key(name).then_some(failure)),
        }
    }
    (values, failures)
}

/// `inherited` holds, by parameter, what `default_from` found.
pub fn bind(job: &Job, given: &Given, inherited: &Values) -> Result<Bound> {
    check(job, given)?;
    let values: Values = job
        .params
        .keys()
        .map(|name| Ok((name.clone(), bind_one(job, name, given, inherited)?)))
        .collect::<Result<_>>()?;
    // An inherited value moves on when the instance completes. If it were part of the identity, the same
    // command would then load an old range again. So it identifies only when nothing else does.
    let (chosen, moving): (Vec<_>, Vec<_>) = (job.params.iter())
        .filter(|(_, param)| param.is_identifying())
        .partition(|(name, param)| param.default_from.is_none() || given.contains_key(*name));
    let is_open_ended = chosen.is_empty() && !moving.is_empty();
    let identifying = if is_open_ended { moving } else { chosen };
    let identity =
        identifying.into_iter().map(|(name, _)| (name.clone(), identity_text(&values[name]))).collect();
    Ok(Bound { values, identity, is_open_ended })
}

fn bind_one(job: &Job, name: &str, given: &Given, inherited: &Values) -> Result<Value> {
    let param = &job.params[name];
    match given.get(name).or_else(|| inherited.get(name)?.text.as_ref()) {
        Some(text) => param.parse(name, text, &job.timezone),
        None => param.default(name, &job.timezone)?.ok_or_else(|| {
            let why = if param.default_from.is_some() { ", and no completed instance gives it" } else { "" };
            Failure::invalid(format!("parameter `{name}` is missing{why}"))
                .advise(format!("add -p {name}={}", example(param.ty)))
        }),
    }
    .map_err(|failure| failure.on_line(param.line))
}

/// Picks what `default_from` asks for out of the last completed instance's values. Where that is null, as
/// the `max` of a run that found no rows is, the parameter stays where it was.
pub fn inherit(job: &Job, last: &Values) -> Values {
    let set = |name: &str| last.get(name).filter(|value| value.text.is_some());
    let found = job.params.iter().filter_map(|(name, param)| {
        Some((name.clone(), set(param.inherits()?).or_else(|| set(name))?.clone()))
    });
    found.collect()
}

/// The same for two spellings of one value.
pub fn identity_text(value: &Value) -> Option<String> {
    let text = value.text.as_deref()?;
    let has_spare_zeros = value.ty == Type::Numeric && text.contains('.');
    Some(if has_spare_zeros { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned())
}
