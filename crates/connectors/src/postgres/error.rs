//! The one place where an error from Postgres gets its kind.

use batchline_api::{Failure, Kind};
use sqlx::postgres::PgDatabaseError;

pub const USE_A_PRIMARY: &str = "point the resource at a primary server that accepts writes";
const PART_CHARS_MAX: usize = 400;
/// The server's source files for types that report a malformed value as they would malformed SQL, or a bug.
const VALUE_PARSERS: [&str; 6] =
    ["tsvector_parser", "tsquery", "jsonpath", "ltree_io", "ltxtquery_io", "hstore_io"];

pub fn from_server(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

pub fn code(error: &sqlx::Error) -> &str {
    from_server(error).map_or("", PgDatabaseError::code)
}

pub fn kind(error: &sqlx::Error) -> Kind {
    match (from_server(error), error) {
        // A policy that refuses a row uses the code for a missing privilege.
        (Some(error), _) if error.routine() == Some("ExecWithCheckOptions") => Kind::Row,
        (Some(error), _) if matches!(error.code(), "42601" | "XX000") && is_of_a_value(error) => Kind::Row,
        (Some(error), _) => kind_of_code(error.code(), error.routine() == Some("exec_stmt_raise")),
        (None, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)) => Kind::Transient,
        (None, _) => Kind::Fatal,
    }
}

fn is_of_a_value(error: &PgDatabaseError) -> bool {
    error.file().is_some_and(|file| VALUE_PARSERS.iter().any(|name| file.starts_with(name)))
}

fn kind_of_code(code: &str, raised: bool) -> Kind {
    match (code.get(..2).unwrap_or_default(), code) {
        ("08" | "40" | "53" | "57", _) | (_, "55P03" | "55006" | "25P03" | "25P04") => Kind::Transient,
        // A malformed COPY stream is no row's fault.
        (_, "22P03" | "22P04") => Kind::Fatal,
        ("21" | "22" | "23" | "44" | "P0", _) | (_, "54000" | "54001") => Kind::Row,
        ("42", _) => Kind::Fatal,
        // A trigger may raise any code that it likes.
        _ if raised => Kind::Row,
        _ => Kind::Fatal,
    }
}

fn advice(code: &str) -> Option<&'static str> {
    Some(match code {
        "28000" | "28P01" => "check the user, password and sslmode in the resource's URL, and pg_hba.conf",
        "3D000" => "create the database, or correct the resource's URL",
        "42501" => "grant that to the resource's user",
        "3F000" | "42P01" | "42703" => "create it, or correct the name",
        "25006" => USE_A_PRIMARY,
        "53300" => "lower `concurrency`, or raise the server's max_connections",
        _ => return None,
    })
}

pub fn classify(error: &sqlx::Error) -> Failure {
    let hint = from_server(error).and_then(PgDatabaseError::hint).map(tidy);
    let failure = Failure {
        advice: advice(code(error)).map(str::to_owned).or(hint),
        lacks: from_server(error).and_then(lacked).map(Box::from),
        ..Failure::new(kind(error), describe(error))
    };
    let of_tls = failure.of_tls("the URL's sslrootcert", "sslmode=disable");
    of_tls.filter(|_| from_server(error).is_none()).unwrap_or(failure)
}

/// The schema, table, type or function that does not exist.
fn lacked(error: &PgDatabaseError) -> Option<&str> {
    match error.code() {
        "3F000" | "42P01" | "42704" => error.message().split('"').nth(1),
        "42883" => error.message().split_once('(')?.0.rsplit(' ').next(),
        _ => None,
    }
}

/// The server's message and detail, fit to be stored.
pub fn describe(error: &sqlx::Error) -> String {
    match (from_server(error), error) {
        (Some(error), _) => match error.detail() {
            Some(detail) => format!("{}: {}", tidy(error.message()), tidy(detail.trim_end_matches('.'))),
            None => tidy(error.message()),
        },
        (None, sqlx::Error::Io(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            "the server closed the connection".to_owned()
        }
        (None, sqlx::Error::Io(error)) => format!("the connection failed: {error}"),
        (None, error) => tidy(&error.to_string()),
    }
}

pub fn tidy(text: &str) -> String {
    let mut chars = text.chars().map(|char| if char.is_control() { ' ' } else { char });
    let kept: String = chars.by_ref().take(PART_CHARS_MAX).collect();
    if chars.next().is_some() { kept + "..." } else { kept }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_their_kinds() {
        for (kind, codes) in [
            (Kind::Row, "22001 22P02 23505 23503 23514 P0001 54000"),
            (Kind::Transient, "08006 40001 40P01 57P01 57P03 53300 55P03"),
            (Kind::Fatal, "42P01 42703 42501 28P01 3D000 22P03 XX000"),
        ] {
            codes.split(' ').for_each(|code| assert_eq!(kind_of_code(code, false), kind, "{code}"));
        }
        assert_eq!(kind_of_code("AB123", true), Kind::Row);
    }
}
