//! A job's `path` and `query`, with `{name}` and `{name:format}` in them.

use batchline_api::{Failure, Located, Result, Scope, Setup, Value, quote};
use indexmap::IndexMap;

use super::address::{Address, escape, unescape};
use crate::files::template::{Piece, Template, spell};

pub struct Route {
    path: Template,
    query: Vec<(String, Template)>,
}

impl Route {
    /// Where names may also be columns, give a `setup` with no `known`, and check [`Route::names`] later.
    pub fn parse(
        path: Option<&Located<String>>,
        query: &IndexMap<String, Located<String>>,
        setup: &Setup<'_>,
    ) -> Result<Route> {
        let parse = |text: &Located<String>| Template::parse(text, setup).map_err(|it| it.on_line(text.line));
        let path = match path {
            Some(text) => parse(text).and_then(check_written).map_err(|it| it.on_line(text.line))?,
            None => Template::parse("", setup)?,
        };
        let query = query.iter().map(|(key, text)| Ok((key.clone(), parse(text)?)));
        Ok(Route { path, query: query.collect::<Result<_>>()? })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let templates = [&self.path].into_iter().chain(self.query.iter().map(|(_, template)| template));
        templates.flat_map(Template::pieces).filter_map(|piece| match piece {
            Piece::Written(_) => None,
            Piece::Value { name, .. } => Some(name.as_str()),
        })
    }

    /// A name is looked for in `row`, and then in `scope`. A value that cannot be sent is a row's failure.
    pub fn fill(&self, scope: &Scope, row: impl Fn(&str) -> Option<Value>) -> Result<Address> {
        let text_of = |name: &str, format: &Option<String>| {
            let value = row(name).map_or_else(|| scope.value(name), Ok)?;
            if value.text.is_none() {
                return Err(Failure::row(format!("the URL needs `{name}`, which is null")));
            }
            spell(name, value, format.as_deref(), scope)
        };
        let mut address = Address::default();
        for piece in self.path.pieces() {
            match piece {
                Piece::Written(text) => address.path.push_str(text),
                // A format is the job's own text, and may spell folders.
                Piece::Value { name, format: format @ Some(_) } => {
                    address.path.push_str(&escape(&text_of(name, format)?).replace("%2F", "/"));
                }
                Piece::Value { name, format } => {
                    address.path.push_str(&segment(name, &text_of(name, format)?)?)
                }
            }
        }
        if climbs(&address.path) {
            return Err(Failure::row(format!("the path {} has `.` or `..` as a part", quote(&address.path))));
        }
        self.query.iter().try_fold(address, |address, (key, template)| {
            let parts = template.pieces().iter().map(|piece| match piece {
                Piece::Written(text) => Ok(text.clone()),
                Piece::Value { name, format } => text_of(name, format),
            });
            Ok(address.with(key, &parts.collect::<Result<String>>()?))
        })
    }
}

/// Escaping a slash would not do, since many servers undo that before they route.
fn segment(name: &str, text: &str) -> Result<String> {
    if text.is_empty() || text.contains(['/', '\\']) || climbs(text) {
        return Err(Failure::row(format!(
            "`{name}` is {}, which cannot be part of a URL's path",
            quote(text)
        ))
        .advise("such a value can go in `query`"));
    }
    Ok(escape(text))
}

/// Some servers drop what follows a `;` in each part.
fn climbs(path: &str) -> bool {
    unescape(path).split(['/', '\\']).any(|part| matches!(part.split(';').next(), Some("." | "..")))
}

fn check_written(path: Template) -> Result<Template> {
    let parts = path.pieces().iter().map(|piece| match piece {
        Piece::Written(text) => text.as_str(),
        Piece::Value { .. } => "x",
    });
    let text: String = parts.collect();
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let (fault, advice) = if text.contains("://") || text.starts_with("//") {
        ("names a host", "put the host in the resource's `url`, and the rest here")
    } else if text.contains(['?', '#']) {
        ("has a `?` or `#`", "write parameters as `query: { name: value }`")
    } else if climbs(&text) || text.contains(|it: char| it == '\\' || it.is_control()) {
        ("has `.`, `..`, a backslash or a control character", "write a path below the resource's `url`")
    } else if !text.split('%').skip(1).all(is_escape) {
        ("has a `%` that starts no escape", "write it as `%25`")
    } else {
        return Ok(path);
    };
    Err(Failure::invalid(format!("the path {fault}")).advise(advice))
}
