//! Splits SQL into statements, and finds the `:name` values in them.

use std::ops::Range;

use batchline_api::{Failure, Located, Result};

use super::shape::Shape;
use crate::postgres::syntax::{Lexeme, Token, tokens};

pub struct Statement {
    pub text: String,
    pub line: u32,
    /// Each use of a value, with where it stands in `text`.
    pub uses: Vec<(Range<usize>, String)>,
    pub shape: Shape,
}

impl Statement {
    /// The text with one of `replacements` for each use.
    pub fn with(&self, replacements: impl IntoIterator<Item = String>) -> String {
        let (mut sql, mut copied) = (String::new(), 0);
        for ((span, _), replacement) in self.uses.iter().zip(replacements) {
            // The parentheses let a subscript follow, and keep it apart from a word before it.
            sql += &format!("{}({replacement})", &self.text[copied..span.start]);
            copied = span.end;
        }
        sql + &self.text[copied..]
    }
}

pub fn statements_of(sql: &Located<String>) -> Result<Vec<Statement>> {
    // A text of several lines begins below its `|`.
    statements(sql, sql.line + u32::from(sql.contains('\n')))
}

pub fn statements(sql: &str, line: u32) -> Result<Vec<Statement>> {
    if sql.contains('\0') {
        return Err(Failure::invalid("the SQL holds a NUL character").on_line(line));
    }
    let all = tokens(sql)
        .map_err(|open| Failure::invalid(format!("{open} in the SQL is never closed")).on_line(line))?;
    let (mut line, mut counted) = (line, 0);
    let statement = |tokens: &[Token]| {
        let (start, end) = (tokens[0].span.start, tokens[tokens.len() - 1].span.end);
        line += sql[counted..start].matches('\n').count() as u32;
        counted = start;
        let uses: Vec<_> = uses(sql, tokens)
            .into_iter()
            .map(|(span, name)| (span.start - start..span.end - start, name))
            .collect();
        let shape = Shape::of(tokens).map_err(|failure| failure.on_line(line))?;
        check_values(sql, tokens, &shape, uses.first().map(|(_, name)| name.clone()))
            .map_err(|it| it.on_line(line))?;
        Ok(Statement { text: sql[start..end].to_owned(), line, uses, shape })
    };
    split(&all).into_iter().map(statement).collect()
}

/// A semicolon ends a statement unless it stands in parentheses, as in a rule, or in `BEGIN ATOMIC ... END`.
fn split(tokens: &[Token]) -> Vec<&[Token]> {
    let (mut statements, mut start, mut parentheses, mut blocks) = (Vec::new(), 0, 0_usize, 0_usize);
    for (at, token) in tokens.iter().enumerate() {
        let before = at.checked_sub(1).map(|before| &tokens[before]);
        let is_label = before.is_some_and(|before| before.is('.') || before.word() == "as");
        match (token.word(), &token.lexeme) {
            ("atomic", _)
                if tokens[start].word() == "create" && before.is_some_and(|it| it.word() == "begin") =>
            {
                blocks += 1
            }
            ("case", _) if blocks > 0 && !is_label => blocks += 1,
            ("end", _) if blocks > 0 && !is_label => blocks -= 1,
            (_, Lexeme::Sign('(')) => parentheses += 1,
            (_, Lexeme::Sign(')')) => parentheses = parentheses.saturating_sub(1),
            (_, Lexeme::Sign(';')) if parentheses + blocks == 0 => {
                statements.push(&tokens[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    statements.push(&tokens[start..]);
    statements.retain(|statement| !statement.is_empty());
    statements
}

#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    Parenthesis,
    /// `ARRAY[...]`
    Constructor,
    Subscript,
}

fn uses(sql: &str, tokens: &[Token]) -> Vec<(Range<usize>, String)> {
    let (mut uses, mut open) = (Vec::new(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let Some(before) = at.checked_sub(1).map(|before| &tokens[before]) else { continue };
        match token.lexeme {
            Lexeme::Sign('(') => open.push(Bracket::Parenthesis),
            Lexeme::Sign('[') => {
                let nested = open.last() == Some(&Bracket::Constructor) && (before.is('[') || before.is(','));
                open.push(if nested || before.word() == "array" {
                    Bracket::Constructor
                } else {
                    Bracket::Subscript
                });
            }
            Lexeme::Sign(')' | ']') => drop(open.pop()),
            Lexeme::Sign(':') => {
                let follows_operator = matches!(before.lexeme, Lexeme::Sign(sign) if !"[])".contains(sign));
                let is_slice = open.last() == Some(&Bracket::Subscript) && !follows_operator;
                // As in json_object('key':value).
                let follows_key =
                    matches!(before.lexeme, Lexeme::Text(_)) && before.span.end == token.span.start;
                if !is_slice && !follows_key {
                    uses.extend(value_name(sql, &tokens[at..]));
                }
            }
            _ => {}
        }
    }
    uses
}

/// Reads `:a.b` from tokens that begin with the colon. Names keep their case.
fn value_name(sql: &str, tokens: &[Token]) -> Option<(Range<usize>, String)> {
    let (start, mut parts) = (tokens[0].span.start, Vec::new());
    let mut end = start;
    for [sign, name] in tokens.as_chunks().0 {
        let is_joined =
            sign.span.start == end && name.span.start == sign.span.end && (end == start || sign.is('.'));
        match &name.lexeme {
            Lexeme::Word(_) if is_joined => parts.push(&sql[name.span.clone()]),
            Lexeme::Quoted(part) if is_joined => parts.push(part),
            _ => break,
        }
        end = name.span.end;
    }
    (end > start).then(|| (start..end, parts.join(".")))
}

fn check_values(sql: &str, statement: &[Token], shape: &Shape, first_use: Option<String>) -> Result<()> {
    if shape.takes_values {
        let positional = statement.iter().find(|token| token.lexeme == Lexeme::Positional);
        return positional.map_or(Ok(()), |token| {
            Err(Failure::invalid(format!("`{}` has no value", &sql[token.span.clone()]))
                .advise("name a parameter or a step's value, as in :day or :load.read"))
        });
    }
    first_use.or_else(|| use_in_block(sql, statement)).map_or(Ok(()), |name| {
        let verb = statement[0].word().to_uppercase();
        Err(Failure::invalid(format!("Postgres takes no parameters in {verb}, so `:{name}` cannot be used there")).advise(
            format!("put `SELECT set_config('job.value', :{name}::text, true)` before a DO block, and read it there with current_setting('job.value')"),
        ))
    })
}

/// The body of a DO block is a string, in which `:name` would only give a puzzling syntax error.
fn use_in_block(sql: &str, statement: &[Token]) -> Option<String> {
    let is_plpgsql = statement.iter().all(|token| matches!(token.word(), "" | "do" | "language" | "plpgsql"));
    let body = statement.iter().find_map(|token| match &token.lexeme {
        Lexeme::Text(content) if is_plpgsql && sql[token.span.clone()].starts_with('$') => {
            Some(&sql[content.clone()])
        }
        _ => None,
    })?;
    uses(body, &tokens(body).ok()?).into_iter().next().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_only_at_real_semicolons() {
        let parts = [
            "SELECT ';', E'\\';', \"a;\"\"b\", $$;$$, $x$ $$; $x$ /* ; /* ; */ ; */ + a$b$c",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END AS end; SELECT 2; END",
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
            "SELECT 'é\\'",
        ];
        let found = statements(&format!("{};; -- ;", parts.join("; -- it's;\n")), 3).unwrap();
        assert_eq!(found.iter().map(|it| it.text.as_str()).collect::<Vec<_>>(), parts);
        assert_eq!(found.iter().map(|it| it.line).collect::<Vec<_>>(), [3, 4, 5, 6]);
    }

    #[test]
    fn finds_values_and_nothing_else() {
        let sql = "SELECT :Day::date, ':no', a::text, a[1:no], a[:no], a[x : no], a[(:one)], a[1 + :two], \
                   ARRAY[[:three], [:load.fees]], :\"my-step\".read -- :no";
        let names: Vec<_> =
            statements(sql, 1).unwrap().remove(0).uses.into_iter().map(|(_, name)| name).collect();
        assert_eq!(names, ["Day", "one", "two", "three", "load.fees", "my-step.read"]);
    }

    #[test]
    fn no_text_makes_it_panic() {
        use rand::{RngExt, SeedableRng, rngs::StdRng};
        let bits: Vec<_> =
            "' \" $ $$ $é e' \\ : :: . ; ( ) [ ] /* */ -- \n é 1 select with as do returning create ,"
                .split(' ')
                .collect();
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..20_000 {
            let sql: String = (0..random.random_range(0..9))
                .flat_map(|_| {
                    [bits[random.random_range(0..bits.len())], ["", " "][random.random_range(0..2)]]
                })
                .collect();
            assert!(statements(&sql, 1).iter().flatten().all(|statement| sql.contains(&statement.text)));
        }
    }
}
