//! Bounds what reaches the parser, and joins each `:step.name` into one token.

use batchline_api::{Failure, Result};
use sqlparser::{
    dialect::PostgreSqlDialect,
    keywords::Keyword,
    tokenizer::{Token, Tokenizer, Word},
};

use super::{malformed, not_offered, too_large};

const BYTES_MAX: usize = 64 * 1024;
/// The parser builds `a + b + ...` with no check on its depth, and drops it by recursion.
const WORDS_MAX: usize = 2000;
/// These begin a query, which the parser follows at a far greater cost in stack.
const QUERY_WORDS: [&str; 4] = ["select", "table", "array", "lateral"];

pub fn read(text: &str) -> Result<(Vec<Token>, Vec<String>)> {
    if text.len() > BYTES_MAX {
        return Err(too_large(&format!("is longer than {BYTES_MAX} bytes")));
    }
    let raw = tokenize(text)?;
    let (mut tokens, mut values, mut rest) = (Vec::new(), Vec::new(), raw.as_slice());
    while let [first, after @ ..] = rest {
        rest = after;
        match first {
            Token::Whitespace(_) => {}
            Token::Colon => {
                let name = value_name(&mut rest)?;
                tokens.push(Token::Placeholder(name.clone()));
                if !values.contains(&name) {
                    values.push(name);
                }
            }
            Token::CustomBinaryOperator(operator) => tokens.extend(split_sign(operator)?),
            Token::Word(word) if is_column(word.keyword, tokens.last(), rest) => {
                tokens.push(Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() }));
            }
            other => tokens.push(checked(other, rest)?.clone()),
        }
    }
    let is_data =
        |token: &&Token| matches!(token, Token::Comma | Token::Number(..) | Token::SingleQuotedString(_));
    if tokens.len() - tokens.iter().filter(is_data).count() > WORDS_MAX {
        return Err(too_large(&format!("has more than {WORDS_MAX} names, operators and brackets")));
    }
    Ok((tokens, values))
}

fn tokenize(text: &str) -> Result<Vec<Token>> {
    Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().map_err(|error| malformed(&error.message))
}

/// Whether a word that the parser would take for the start of a literal or a call names a column here.
fn is_column(keyword: Keyword, before: Option<&Token>, rest: &[Token]) -> bool {
    let after = || rest.iter().find(|token| !matches!(token, Token::Whitespace(_)));
    match keyword {
        Keyword::TRIM => after() != Some(&Token::LParen),
        Keyword::INTERVAL => {
            !matches!(before, Some(Token::DoubleColon | Token::Word(Word { keyword: Keyword::AS, .. })))
                && !matches!(after(), Some(Token::SingleQuotedString(_) | Token::Number(..) | Token::Colon))
        }
        _ => false,
    }
}

fn value_name(rest: &mut &[Token]) -> Result<String> {
    let [Token::Word(first), after @ ..] = *rest else {
        return Err(
            Failure::invalid("a name must follow `:`").advise("write :day, :load.read or :\"my-step\".read")
        );
    };
    let mut name = first.value.clone();
    *rest = after;
    while let [Token::Period, Token::Word(part), after @ ..] = *rest {
        name.extend([".", &part.value]);
        *rest = after;
    }
    Ok(name)
}

/// Postgres reads `a<-1` as `a < -1`, where the tokenizer sees one operator.
fn split_sign(operator: &str) -> Result<Vec<Token>> {
    match operator.strip_suffix(['-', '+']) {
        Some(head @ ("<" | ">" | "<=" | ">=" | "<>" | "=" | "*" | "/" | "+" | "-")) => {
            Ok([tokenize(head)?, tokenize(&operator[head.len()..])?].concat())
        }
        _ => Err(not_offered(&format!("the operator `{operator}`"))),
    }
}

fn checked<'a>(token: &'a Token, rest: &[Token]) -> Result<&'a Token> {
    match token {
        Token::Word(word)
            if word.quote_style.is_none()
                && QUERY_WORDS.iter().any(|it| word.value.eq_ignore_ascii_case(it)) =>
        {
            Err(not_offered(&format!("`{}`", word.value)))
        }
        Token::DoubleEq => Err(not_offered("the operator `==`").advise("use `=`")),
        Token::LBrace | Token::Placeholder(_) => {
            Err(not_offered(&format!("`{token}`")).advise("write a parameter as :name"))
        }
        Token::LBracket => Err(not_offered("`[`").advise("write a list as in (1, 2, 3)")),
        Token::Number(_, long) if *long || matches!(rest.first(), Some(Token::Word(_))) => {
            Err(malformed(&format!("a letter follows the number {token}")))
        }
        _ => Ok(token),
    }
}
