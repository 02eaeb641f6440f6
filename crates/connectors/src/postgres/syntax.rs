//! SQL's words, and the quoting that keeps text from becoming SQL.

use std::ops::Range;

use batchline_api::{Failure, Located, Type};

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The type to which a value can be cast with no digit lost. A sum may have outgrown what it adds up.
pub fn unrounded(ty: Type) -> Type {
    if matches!(ty, Type::Decimal { .. }) { Type::Numeric } else { ty }
}

/// Means the same whatever `standard_conforming_strings` says.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', ""))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lexeme {
    /// A keyword or a bare name, in lower case.
    Word(String),
    /// A name in double quotes, without them.
    Quoted(String),
    /// A string, with where its content stands.
    Text(Range<usize>),
    Number,
    /// `$1`
    Positional,
    /// `::`
    Cast,
    Sign(char),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub lexeme: Lexeme,
    pub span: Range<usize>,
}

impl Token {
    /// Empty for anything but a keyword or a bare name.
    pub fn word(&self) -> &str {
        if let Lexeme::Word(word) = &self.lexeme { word } else { "" }
    }

    pub fn name(&self) -> Option<&str> {
        if let Lexeme::Word(name) | Lexeme::Quoted(name) = &self.lexeme { Some(name) } else { None }
    }

    pub fn is(&self, sign: char) -> bool {
        self.lexeme == Lexeme::Sign(sign)
    }
}

/// Leaves out spaces and comments. An error names what is never closed.
pub fn tokens(sql: &str) -> Result<Vec<Token>, &'static str> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while at < sql.len() {
        let (lexeme, length) = next(&sql[at..], at)?;
        tokens.extend(lexeme.map(|lexeme| Token { lexeme, span: at..at + length }));
        at += length;
    }
    Ok(tokens)
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn next(rest: &str, at: usize) -> Result<(Option<Lexeme>, usize), &'static str> {
    let bytes = rest.as_bytes();
    let run = |from: usize, within: fn(u8) -> bool| {
        from + bytes[from..].iter().take_while(|&&it| within(it)).count()
    };
    let text = |opening: usize, length: usize, closing: usize| {
        (Some(Lexeme::Text(at + opening..at + length - closing)), length)
    };
    Ok(match *bytes {
        [b'-', b'-', ..] => (None, run(0, |byte| !matches!(byte, b'\n' | b'\r'))),
        [b'/', b'*', ..] => (None, comment_length(bytes).ok_or("a comment")?),
        [b':', b':', ..] => (Some(Lexeme::Cast), 2),
        [b'\'', ..] => text(1, quoted_length(bytes, false).ok_or("a string")?, 1),
        [b'e' | b'E', b'\'', ..] => text(2, 1 + quoted_length(&bytes[1..], true).ok_or("a string")?, 1),
        [b'"', ..] => {
            let length = quoted_length(bytes, false).ok_or("a quoted name")?;
            (Some(Lexeme::Quoted(rest[1..length - 1].replace("\"\"", "\""))), length)
        }
        [b'$', b'0'..=b'9', ..] => (Some(Lexeme::Positional), run(1, |byte| byte.is_ascii_digit())),
        [b'$', ..] => match rest.get(..=run(1, |byte| is_letter(byte) || byte.is_ascii_digit())) {
            Some(tag) if tag.ends_with('$') => {
                let content = rest[tag.len()..].find(tag).ok_or("a dollar-quoted string")?;
                text(tag.len(), content + 2 * tag.len(), tag.len())
            }
            _ => (Some(Lexeme::Sign('$')), 1),
        },
        [b'0'..=b'9', ..] => (Some(Lexeme::Number), run(0, |byte| byte.is_ascii_digit())),
        [first, ..] if is_letter(first) => {
            let length = run(0, |byte| is_letter(byte) || byte.is_ascii_digit() || byte == b'$');
            (Some(Lexeme::Word(rest[..length].to_ascii_lowercase())), length)
        }
        [first, ..] if !first.is_ascii_whitespace() => (Some(Lexeme::Sign(first.into())), 1),
        _ => (None, 1),
    })
}

fn quoted_length(bytes: &[u8], backslashes: bool) -> Option<usize> {
    let (quote, mut at) = (bytes[0], 1);
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslashes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

/// Block comments nest.
fn comment_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match bytes.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// Reads `table` or `schema.table` as SQL would, and quotes each part.
fn table_name(text: &str) -> Option<String> {
    let part =
        |token: &Token| token.name().filter(|name| !name.is_empty() && !name.contains('\0')).map(identifier);
    match tokens(text).ok()?.as_slice() {
        [table] if table.span.len() == text.trim().len() => part(table),
        [schema, dot, table] if dot.is('.') => Some(format!("{}.{}", part(schema)?, part(table)?)),
        _ => None,
    }
}

/// The same for a job's `table`.
pub fn sql_name(table: &Located<String>) -> Result<String, Failure> {
    table_name(table).ok_or_else(|| {
        Failure::invalid(format!("`{}` is not the name of a table", table.value))
            .on_line(table.line)
            .advise("write it as in SQL: orders, sales.orders or '\"Sales Data\".\"Order\"'")
    })
}
