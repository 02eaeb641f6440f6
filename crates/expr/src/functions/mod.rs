//! Every function and operator, each as a table of the forms that it takes.

pub mod cast;
pub mod compare;
pub mod decimal;
pub mod fields;
pub mod interval;
mod letters;
mod like;
mod numbers;
pub mod numeric;
mod pattern;
pub mod text;
pub mod time;

use std::{collections::BTreeMap, sync::LazyLock};

use batchline_api::{Failure, Result, suggest};

use crate::{
    kernel::{Fault, Kernel},
    ty::{TEXT, Ty},
};

pub struct Overload {
    name: &'static str,
    pub params: &'static [Ty],
    pub result: Ty,
    pub kernel: Kernel,
}

const fn form(name: &'static str, params: &'static [Ty], result: Ty, kernel: Kernel) -> Overload {
    Overload { name, params, result, kernel }
}

static OVERLOADS: LazyLock<BTreeMap<&str, Vec<&Overload>>> = LazyLock::new(|| {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    let tables = [numeric::FORMS, text::FORMS, like::FORMS, time::FORMS, fields::FORMS, interval::FORMS];
    for form in numbers::FORMS.iter().copied().chain(tables).flatten() {
        by_name.entry(form.name).or_default().push(form);
    }
    by_name
});

/// Functions of any types, with the fewest and the most arguments.
const GENERIC: [(&str, usize, usize); 6] = [
    ("coalesce", 1, usize::MAX),
    ("greatest", 1, usize::MAX),
    ("least", 1, usize::MAX),
    ("nullif", 2, 2),
    ("concat", 1, 100),
    ("concat_ws", 2, 100),
];

const ALIASES: [(&str, &str); 7] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("current_timestamp", "now"),
    ("position", "strpos"),
    ("substring", "substr"),
    ("trim", "btrim"),
];

/// The name of every function that is offered, in order.
pub fn function_names() -> Vec<&'static str> {
    let is_function = |name: &&str| name.starts_with(char::is_alphabetic) && !name.ends_with("like");
    let others = GENERIC.iter().map(|generic| generic.0).chain(ALIASES.iter().map(|alias| alias.0));
    let mut names: Vec<_> = OVERLOADS.keys().copied().filter(is_function).chain(others).collect();
    names.sort_unstable();
    names
}

pub fn overloads(name: &str) -> impl Iterator<Item = &'static Overload> + use<> {
    OVERLOADS.get(name).into_iter().flatten().copied()
}

/// The name under which a function is listed.
pub fn offered(name: &str) -> Result<&'static str> {
    // `position` takes its arguments the other way round, and only with `in` between them.
    if name == "position" {
        return Err(Failure::invalid("`position` needs `in`").advise("write position('b' in a)"));
    }
    let name = ALIASES.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1);
    let names = function_names();
    names.iter().copied().find(|known| *known == name).ok_or_else(|| {
        Failure::invalid(format!("there is no function `{name}`")).advise(match name {
            "sum" | "count" | "min" | "max" => "it belongs outermost under `totals`".to_owned(),
            "ifnull" | "nvl" | "isnull" => "use `coalesce`".to_owned(),
            "user" => "write a column of that name as \"user\"".to_owned(),
            _ => suggest(name, &names),
        })
    })
}

pub fn check_count(name: &str, count: usize) -> Result<()> {
    let suits =
        |generic: &(&str, usize, usize)| generic.0 == name && (generic.1..=generic.2).contains(&count);
    if GENERIC.iter().any(suits) || overloads(name).any(|form| form.params.len() == count) {
        return Ok(());
    }
    let plural = if count == 1 { "" } else { "s" };
    Err(Failure::invalid(format!("`{name}` does not take {count} argument{plural}"))
        .advise("docs/expressions.md gives the arguments of each function"))
}

/// Refuses a pattern, unit or zone that is written out, before any row is seen.
pub fn check_literal(name: &str, position: usize, text: &str) -> Result<()> {
    match (name, position) {
        ("to_char", 1) => pattern::check_for_writing(text),
        ("to_date" | "to_timestamp", 1) => pattern::check_for_reading(text),
        ("timezone", 0) => time::zone_named(text).map(drop),
        ("like" | "ilike", 2) => like::escape_of(text).map(drop),
        (_, 0) if fields::takes_unit(name) => fields::Unit::named(text).map(drop),
        _ => Ok(()),
    }
    .map_err(refusal)
}

/// A fault of a constant is a mistake in the job. What follows a semicolon in it is advice.
pub fn refusal(fault: Fault) -> Failure {
    let reason = fault.describe(TEXT);
    match reason.rsplit_once("; ") {
        Some((message, advice)) => Failure::invalid(message).advise(advice),
        None => Failure::invalid(reason),
    }
}

fn division_by_zero() -> Fault {
    "division by zero".into()
}
