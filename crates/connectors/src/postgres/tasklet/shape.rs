//! What a statement does, as far as its words show.

use batchline_api::{Failure, Result};

use crate::postgres::syntax::Token;

pub struct Shape {
    pub takes_values: bool,
    /// It only reads or changes rows, or calls what does.
    pub is_routine: bool,
    pub is_call: bool,
    pub changes: Changes,
    pub may_add_rows: bool,
    /// The names of the columns that it returns, or `None` if only running it can tell.
    pub returns: Option<Vec<String>>,
}

/// How to learn the number of rows that a statement changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Changes {
    None,
    /// The server reports it.
    Reported,
    /// It happens inside a procedure, a block or a WITH, and shows only in the statistics.
    Hidden,
}

fn changes_rows(word: &str) -> bool {
    matches!(word, "insert" | "update" | "delete" | "merge")
}

fn adds_rows(word: &str) -> bool {
    matches!(word, "insert" | "merge")
}

impl Shape {
    pub fn of(tokens: &[Token]) -> Result<Shape> {
        let outer = outermost(tokens);
        let has = |word: &str| outer.iter().any(|token| token.word() == word);
        let word = |at: usize| tokens.get(at).map_or("", Token::word);
        match (word(0), word(1)) {
            ("rollback", _) if has("to") => {}
            ("begin" | "start" | "commit" | "end" | "rollback" | "abort", _)
            | ("prepare" | "set", "transaction") => {
                return Err(Failure::invalid(format!(
                    "{} would take over the step's transaction",
                    word(0).to_uppercase()
                ))
                .advise("leave it out: the statements of a `sql` step already run in one transaction"));
            }
            ("copy", _) if has("stdin") || has("stdout") => {
                return Err(Failure::invalid("a `sql` step has no STDIN or STDOUT to COPY with")
                    .advise("use a step with `read` and `write`"));
            }
            _ => {}
        }
        let is_verb = |word: &str| changes_rows(word) || matches!(word, "select" | "values" | "table");
        let main =
            if word(0) == "with" { outer.iter().position(|it| is_verb(it.word())).unwrap_or(0) } else { 0 };
        let (verb, rest) = (outer[main].word(), &outer[main + 1..]);
        let is_query = is_verb(verb) || verb == "with" || tokens[0].is('(');
        let changes_within = word(0) == "with"
            && tokens.windows(2).any(|pair| pair[0].is('(') && changes_rows(pair[1].word()));
        let changes = match verb {
            _ if changes_rows(verb) || verb == "copy" && has("from") => Changes::Reported,
            _ if changes_within || matches!(verb, "call" | "do") => Changes::Hidden,
            _ => Changes::None,
        };
        let may_add_rows = match verb {
            "call" | "do" | "execute" => true,
            "copy" if has("from") => true,
            // These can hold a statement, and run it.
            _ if matches!(word(0), "with" | "explain" | "copy" | "create") || tokens[0].is('(') => {
                let is_definition = verb == "create" && !(1..5).any(|at| word(at) == "table");
                let adds = |pair: &[Token]| adds_rows(pair[0].word()) && pair[1].word() == "into";
                !is_definition && tokens.windows(2).any(adds)
            }
            _ => adds_rows(verb),
        };
        let returns = match verb {
            "select" if has("into") => Some(Vec::new()),
            "select" => names(rest),
            _ if changes_rows(verb) => match rest.iter().position(|token| token.word() == "returning") {
                Some(at) => names(&rest[at + 1..]),
                None => Some(Vec::new()),
            },
            _ if is_query || matches!(verb, "call" | "show" | "execute" | "fetch") => None,
            _ => Some(Vec::new()),
        };
        let creates_from_query = verb == "create" && (1..4).any(|at| word(at) == "table") && has("as");
        let takes_values = is_query || creates_from_query || matches!(verb, "call" | "explain" | "declare");
        let is_call = verb == "call";
        let is_routine = is_call || is_query && !(verb == "select" && has("into"));
        Ok(Shape { takes_values, is_routine, is_call, changes, may_add_rows, returns })
    }
}

/// The tokens outside all brackets, with each opening bracket standing for what it holds.
fn outermost(tokens: &[Token]) -> Vec<&Token> {
    let mut depth = 0_usize;
    let is_outer = |token: &&Token| {
        let outer = depth == 0;
        if token.is('(') || token.is('[') {
            depth += 1;
        } else if token.is(')') || token.is(']') {
            depth = depth.saturating_sub(1);
        }
        outer
    };
    tokens.iter().filter(is_outer).collect()
}

/// The names in a select list, if each item plainly has one.
fn names(list: &[&Token]) -> Option<Vec<String>> {
    const ENDS: [&str; 13] = [
        "from",
        "where",
        "group",
        "having",
        "window",
        "order",
        "limit",
        "offset",
        "fetch",
        "for",
        "union",
        "intersect",
        "except",
    ];
    let is_end = |at: usize| {
        let is_label = at > 0 && (matches!(list[at - 1].word(), "as" | "distinct") || list[at - 1].is('.'));
        ENDS.contains(&list[at].word()) && !is_label
    };
    let end = (0..list.len()).find(|&at| is_end(at)).unwrap_or(list.len());
    let name = |item: &[&Token]| match item {
        [.., before, name] if before.word() == "as" => name.name().map(str::to_owned),
        // These are spelled like a column or a function, but are named otherwise.
        [first, ..]
            if matches!(first.word(), "null" | "true" | "false" | "cast" | "trim" | "not" | "distinct") =>
        {
            None
        }
        [name] => name.name().map(str::to_owned),
        [table, dot, name] if table.name().is_some() && dot.is('.') => name.name().map(str::to_owned),
        [function, arguments] if arguments.is('(') => function.name().map(str::to_owned),
        _ => None,
    };
    list[..end].split(|token| token.is(',')).map(name).collect()
}
