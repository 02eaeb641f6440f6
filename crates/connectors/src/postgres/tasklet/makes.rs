//! What a statement creates or changes, as far as its words show.

use batchline_api::Made;

use crate::postgres::syntax::{Token, tokens};

const OBJECTS: [&str; 8] = ["table", "view", "sequence", "function", "procedure", "type", "domain", "schema"];
const CONSTRAINTS: [&str; 6] = ["constraint", "primary", "unique", "check", "foreign", "exclude"];

pub fn of(sql: &str) -> Vec<Made> {
    let tokens = tokens(sql).unwrap_or_default();
    let word = |at: usize| tokens.get(at).map_or("", Token::word);
    let after = |word: &str| tokens.iter().position(|it| it.word() == word).map(|at| &tokens[at + 1..]);
    let object = (1..6).find(|&at| OBJECTS.contains(&word(at))).map(|at| &tokens[at + 1..]);
    let names = |list: &[Token]| -> Vec<String> {
        list.split(|it| it.is(',')).filter_map(|item| Some(name(item)?.0)).collect()
    };
    let unknown_object = |name| Made::Object { name, columns: None };
    let mentions = |words: &[&str]| words.iter().any(|it| sql.to_lowercase().contains(it));
    match (word(0), word(1)) {
        ("create", "unique") => after("on").and_then(name).map(|it| Made::Change(it.0)).into_iter().collect(),
        ("create", "extension") | ("call" | "import", _) => vec![Made::Unknown],
        ("create", _) => {
            let made = |(name, rest)| Made::Object {
                name,
                columns: columns(rest).filter(|_| after("as").is_none() || after("generated").is_some()),
            };
            object.and_then(name).map(made).into_iter().collect()
        }
        ("drop", _) => object.map(names).into_iter().flatten().map(Made::Change).collect(),
        ("alter", _) => {
            let renamed = after("to").and_then(name).map(|it| unknown_object(it.0));
            object.and_then(name).map(|it| Made::Change(it.0)).into_iter().chain(renamed).collect()
        }
        ("do", _) if mentions(&["create", "alter", "execute", "perform", "call"]) => vec![Made::Unknown],
        ("set" | "select", _) if mentions(&["search_path"]) => vec![Made::Unknown],
        ("select", _) if after("from").is_none() && name(&tokens[1..]).is_some_and(is_call) => {
            vec![Made::Unknown]
        }
        ("select", _) => after("into").and_then(name).map(|it| unknown_object(it.0)).into_iter().collect(),
        _ => Vec::new(),
    }
}

fn is_call((_, rest): (String, &[Token])) -> bool {
    rest.first().is_some_and(|it| it.is('(')) && rest.last().is_some_and(|it| it.is(')'))
}

/// The name that `tokens` begin with, without its schema, and what follows it.
fn name(tokens: &[Token]) -> Option<(String, &[Token])> {
    const FILLERS: [&str; 7] = ["if", "not", "exists", "only", "temp", "temporary", "table"];
    let mut rest = &tokens[tokens.iter().position(|it| !FILLERS.contains(&it.word()))?..];
    while let [_, dot, after @ ..] = rest
        && dot.is('.')
    {
        rest = after;
    }
    Some((rest.first()?.name()?.to_owned(), &rest[1..]))
}

/// Of a table whose definition lists them all.
fn columns(definition: &[Token]) -> Option<Vec<String>> {
    if !definition.first()?.is('(') || definition.iter().any(|it| it.word() == "inherits") {
        return None;
    }
    let (mut names, mut depth) = (Vec::new(), 0_i32);
    for pair in definition.windows(2) {
        depth +=
            i32::from(pair[0].is('(') || pair[0].is('[')) - i32::from(pair[0].is(')') || pair[0].is(']'));
        match depth {
            0 => break,
            1 if pair[0].is('(') || pair[0].is(',') => match pair[1].word() {
                "like" => return None,
                word if CONSTRAINTS.contains(&word) => {}
                _ => names.push(pair[1].name()?.to_owned()),
            },
            _ => {}
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_what_statements_make() {
        let object = |name: &str, columns: Option<&str>| Made::Object {
            name: name.to_owned(),
            columns: columns.map(|it| it.split(' ').map(str::to_owned).collect()),
        };
        for (sql, made) in [
            (
                "CREATE TABLE IF NOT EXISTS s.T (a numeric(3,1), \"B\" int, UNIQUE (a, \"B\"))",
                object("t", Some("a B")),
            ),
            ("CREATE UNLOGGED TABLE t (LIKE u, c int)", object("t", None)),
            ("CREATE OR REPLACE VIEW v AS SELECT 1", object("v", None)),
            ("SELECT a INTO t FROM u", object("t", None)),
            ("ALTER TABLE IF EXISTS t ADD c int", Made::Change("t".to_owned())),
            ("SELECT admin.add_partition(1)", Made::Unknown),
        ] {
            assert_eq!(of(sql), [made], "{sql}");
        }
        assert_eq!(of("INSERT INTO t SELECT count(*) FROM u"), []);
    }
}
