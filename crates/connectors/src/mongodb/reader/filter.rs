//! `filter`: a query in Extended JSON, in which `:name` stands for a value of the job.

use std::iter;

use batchline_api::{Column, Failure, Node, Result, Scope, Setup, Value, convert::from_text};
use bson::{Bson, Document, doc};

use crate::mongodb::{
    cells::{Cells, framed},
    json::parse_json,
};

/// `:day` is parsed as `{"$value of the job": "day"}`.
const MARK: &str = "$value of the job";
/// Operators that would run a value as code or as a pattern.
const UNBOUND: [&str; 8] = [
    "$where",
    "$function",
    "$accumulator",
    "$regex",
    "$jsonSchema",
    "$regexMatch",
    "$regexFind",
    "$regexFindAll",
];

#[derive(Default)]
pub struct Filter {
    query: Document,
    line: u32,
}

impl Filter {
    pub fn parse(node: &Node, setup: &Setup<'_>) -> Result<Filter> {
        let wrong = |message: String| {
            Failure::invalid(message)
                .on_line(node.line)
                .advise(r#"write JSON in single quotes, as in '{"status": "paid", "at": {"$gte": :since}}'"#)
        };
        let text = node.text().ok_or_else(|| wrong("`filter` must be text".to_owned()))?;
        let Bson::Document(query) = parse_json(&mark_values(text), true).map_err(wrong)? else {
            return Err(wrong("`filter` must be a JSON object".to_owned()));
        };
        let filter = Filter { query, line: node.line };
        filter.bind_with(&|name| setup.check_value(name).map(|()| Bson::Null))?;
        Ok(filter)
    }

    pub fn bind(&self, scope: &Scope) -> Result<Document> {
        self.bind_with(&|name| {
            to_bson(&scope.value(name)?, scope)
                .map_err(|reason| Failure::fatal(format!("`:{name}`: {reason}")))
        })
    }

    fn bind_with(&self, value_of: &dyn Fn(&str) -> Result<Bson>) -> Result<Document> {
        let mut query = self.query.clone();
        let bound =
            query.iter_mut().try_for_each(|(key, value)| bind(value, &mut vec![key.clone()], value_of));
        bound.map(|()| query).map_err(|failure| failure.on_line(self.line))
    }
}

fn bind(part: &mut Bson, within: &mut Vec<String>, value_of: &dyn Fn(&str) -> Result<Bson>) -> Result<()> {
    match part {
        Bson::Array(items) => items.iter_mut().try_for_each(|item| bind(item, within, value_of)),
        Bson::Document(fields) if let Ok(name) = fields.get_str(MARK) => {
            if let Some(operator) = within.iter().find(|key| UNBOUND.contains(&key.as_str())) {
                return Err(Failure::invalid(format!("`:{name}` cannot be used under `{operator}`"))
                    .advise("compare it with a field instead"));
            }
            let is_under = |operator| within.iter().any(|key| key == operator);
            // In an expression, text that begins with `$` would name a field.
            let value = value_of(name)?;
            *part = if is_under("$expr") && !is_under("$literal") {
                doc! { "$literal": value }.into()
            } else {
                value
            };
            Ok(())
        }
        Bson::Document(fields) => fields.iter_mut().try_for_each(|(key, value)| {
            within.push(key.clone());
            bind(value, within, value_of)?;
            within.pop();
            Ok(())
        }),
        _ => Ok(()),
    }
}

/// As the writer would store it.
fn to_bson(value: &Value, scope: &Scope) -> Result<Bson, String> {
    let converted = from_text(&iter::once(value.text.as_deref()).collect(), value.ty, &scope.zone, None);
    if let Some((_, reason)) = converted.misfits.into_iter().next() {
        return Err(reason);
    }
    let (column, mut bytes) = (Column { ty: value.ty, array: converted.array }, Vec::new());
    framed(&mut bytes, |out| Cells::new(&column, &scope.zone, true).put(out, "value", 0))?;
    let mut document = Document::from_reader(bytes.as_slice()).map_err(|error| error.to_string())?;
    Ok(document.remove("value").unwrap_or(Bson::Null))
}

/// A colon begins a name, unless it is in a string or follows one.
fn mark_values(text: &str) -> String {
    let (mut marked, mut letters) = (String::new(), text.chars().peekable());
    let (mut in_string, mut after_string) = (false, false);
    while let Some(letter) = letters.next() {
        if letter == ':' && !in_string && !after_string {
            let is_of_name = |it: &char| it.is_alphanumeric() || "_.-\"".contains(*it);
            let name: String =
                iter::from_fn(|| letters.next_if(is_of_name)).filter(|it| *it != '"').collect();
            marked += &format!(r#"{{"{MARK}": "{name}"}}"#);
            continue;
        }
        marked.push(letter);
        match letter {
            '\\' if in_string => marked.extend(letters.next()),
            '"' => in_string = !in_string,
            _ => {}
        }
        after_string = letter == '"' || after_string && letter.is_whitespace();
    }
    marked
}
