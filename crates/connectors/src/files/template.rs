//! Paths with `{name}` and `{name:format}` in them.

use batchline_api::{Failure, Result, Scope, Setup, Type, Value, quote, values::time};
use jiff::{Timestamp, fmt::strtime};

pub enum Piece {
    Written(String),
    Value { name: String, format: Option<String> },
}

pub struct Template(Vec<Piece>);

/// A template with its values filled in.
#[derive(Default)]
pub struct Filled {
    pub text: String,
    /// The same, with each value escaped so that it matches only itself.
    pub pattern: String,
}

impl Template {
    pub fn parse(text: &str, setup: &Setup<'_>) -> Result<Template> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                pieces.push(Piece::Written(rest[..=at].to_owned()));
                rest = after;
                continue;
            }
            let (inner, after) = after.split_once('}').filter(|_| brace == "{").ok_or_else(|| {
                Failure::invalid(format!("the path has a `{brace}` with no partner"))
                    .advise("write a value as `{day}`, and a plain brace twice")
            })?;
            let (name, format) = inner.split_once(':').map_or((inner, None), |(name, it)| (name, Some(it)));
            setup.check_value(name.trim())?;
            format.map(|format| show(Timestamp::UNIX_EPOCH, format, &Scope::default())).transpose()?;
            pieces.push(Piece::Written(rest[..at].to_owned()));
            pieces.push(Piece::Value { name: name.trim().to_owned(), format: format.map(str::to_owned) });
            rest = after;
        }
        pieces.push(Piece::Written(rest.to_owned()));
        Ok(Template(pieces))
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The path with a plain word for each value, for checks that come before the values do.
    pub fn outline(&self) -> String {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Written(text) => text.clone(),
            Piece::Value { name, .. } => format!("{{{name}}}"),
        });
        parts.collect()
    }

    /// A pattern for the path with any values.
    pub fn any(&self) -> String {
        let parts = self.0.iter().map(|piece| if let Piece::Written(text) = piece { text } else { "*" });
        parts.collect()
    }

    /// Only with `whole_paths` may a value lead to another folder.
    pub fn fill(&self, scope: &Scope, whole_paths: bool) -> Result<Filled> {
        let (mut filled, mut empties) = (Filled::default(), Vec::new());
        for piece in &self.0 {
            match piece {
                Piece::Written(text) => {
                    filled.text.push_str(text);
                    filled.pattern.push_str(text);
                }
                Piece::Value { name, format } => {
                    let text = value_text(name, format.as_deref(), scope, whole_paths)?;
                    empties.extend(text.is_empty().then_some((name, filled.pattern.len())));
                    filled.text.push_str(&text);
                    filled.pattern.push_str(&glob::Pattern::escape(&text));
                }
            }
        }
        match empties.iter().find(|(_, at)| changes_depth(filled.pattern.split_at(*at))) {
            Some((name, _)) => {
                Err(Failure::fatal(format!("`{name}` is empty, so the path would reach other folders"))
                    .advise(
                        "give it a value: it cannot be empty as a whole level of a path, or between two `*`",
                    ))
            }
            None => Ok(filled),
        }
    }
}

/// Whether nothing between these two parts leaves out a level, or makes `**`.
fn changes_depth((before, after): (&str, &str)) -> bool {
    let (last, next) = (before.chars().next_back(), after.chars().next());
    matches!((last, next), (None | Some('/'), None | Some('/')) | (Some('*'), Some('*')))
}

fn value_text(name: &str, format: Option<&str>, scope: &Scope, whole_paths: bool) -> Result<String> {
    let text = spell(name, scope.value(name)?, format, scope)?;
    let leads_away = text.contains(std::path::is_separator) || matches!(&*text, "." | "..");
    if leads_away && format.is_none() && !whole_paths {
        return Err(Failure::fatal(format!("`{name}` is {}, which is not part of a name", quote(&text)))
            .advise("a value in a path cannot hold `/` or be `..`"));
    }
    Ok(text)
}

/// The text of a value, in its format if it has one.
pub fn spell(name: &str, value: Value, format: Option<&str>, scope: &Scope) -> Result<String> {
    let text = value.text.ok_or_else(|| Failure::fatal(format!("the path needs `{name}`, which is null")))?;
    let Some(format) = format else { return Ok(text) };
    let has_date = matches!(value.ty, Type::Date | Type::Timestamp | Type::Timestamptz);
    let micros = time::parse_timestamptz(&text, &scope.zone).ok().filter(|_| has_date);
    let instant = micros.and_then(|micros| Timestamp::from_microsecond(micros).ok()).ok_or_else(|| {
        Failure::invalid(format!("`{name}` is the {} {}, which takes no format", value.ty, quote(&text)))
            .advise(format!("write `{{{name}}}`, or make it a date or a timestamptz"))
    })?;
    show(instant, format, scope)
}

fn show(instant: Timestamp, format: &str, scope: &Scope) -> Result<String> {
    strtime::format(format, &instant.to_zoned_datetime(scope.zone.rules().clone())).map_err(|error| {
        Failure::invalid(format!("`{format}` is not a date format: {error}"))
            .advise("write one like `{day:%Y%m%d}`")
    })
}
