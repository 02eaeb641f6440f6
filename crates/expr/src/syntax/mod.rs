//! From text to a small tree that holds only what is offered.

mod lower;
mod tokens;

use batchline_api::{Failure, Result};
use sqlparser::{
    ast,
    dialect::PostgreSqlDialect,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use crate::{functions::compare::Comparison, ty::Ty};

pub use lower::{aggregate, lower};

/// The parser takes tens of kilobytes of stack for each level in an unoptimised build.
const NESTING_MAX: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub quoted: bool,
}

#[derive(Debug)]
pub enum Expr {
    Column(Name),
    /// A bound value, by its name with no colon.
    Value(String),
    Number(String),
    /// A quoted literal, or null.
    Literal(Option<String>),
    Cast(Box<Expr>, Ty),
    /// A function or an operator, by its name in `functions`.
    Call(&'static str, Vec<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Between(Box<[Expr; 3]>),
    In(Box<Expr>, Vec<Expr>),
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<[Expr; 2]>,
        otherwise: Box<Expr>,
    },
}

/// The parser's own tree, and the names of the bound values in it.
pub fn parse(text: &str) -> Result<(ast::Expr, Vec<String>)> {
    let (tokens, values) = tokens::read(text)?;
    let mut parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(NESTING_MAX).with_tokens(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_large(&format!("nests deeper than {NESTING_MAX} levels")),
        ParserError::ParserError(reason) | ParserError::TokenizerError(reason) => malformed(&reason),
    })?;
    match &parser.peek_token_ref().token {
        Token::EOF => Ok((tree, values)),
        extra => Err(malformed(&format!("`{extra}` is not expected"))),
    }
}

fn malformed(reason: &str) -> Failure {
    let reason: String = reason.replace("EOF", "the end").chars().take(200).collect();
    let advice = match reason.contains("found: the end") {
        true => "if it holds a comma, put quotes around it, or YAML cuts it there",
        false => "write text as 'text', and a column with spaces or a reserved name as \"my column\"",
    };
    Failure::invalid(format!("not a valid SQL expression: {reason}")).advise(advice)
}

fn too_large(how: &str) -> Failure {
    Failure::invalid(format!("the expression {how}")).advise("work out parts of it as columns, with `set`")
}

fn not_offered(what: &str) -> Failure {
    Failure::invalid(format!("{what} is not offered in expressions"))
        .advise("docs/expressions.md lists what is; a reader's `query` or a `sql` step can do the rest")
}
