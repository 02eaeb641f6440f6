//! Asks the table for a chunk's keys.

use std::ops::Range;

use batchline_api::{Column, Cx, Kind, Result};
use sqlx::{
    Arguments, Row, ValueRef,
    postgres::{PgArguments, PgRow},
};

use super::{Columns, Lookup, keys::Keys};
use crate::postgres::{
    error,
    reader::{
        begin,
        columns::{check_types, probe, quoted},
        decode::decode,
        failure,
    },
    session::Session,
};

/// The key's number and the count of its matches come before the columns that are taken.
const LEADING_ITEMS: usize = 2;

#[derive(Clone)]
pub enum Answer {
    None,
    /// With its index in the columns that were found.
    One(u32),
    Several(i64),
    Refused(String),
}

impl Lookup {
    /// An answer for each distinct key, and the taken columns of the rows that were found.
    pub(super) async fn fetch(
        &self,
        cx: &Cx,
        columns: &Columns,
        keys: &Keys,
    ) -> Result<(Vec<Answer>, Vec<Column>)> {
        let failed = |error| failure(&self.database, &error);
        let taken = quoted(columns.taken.iter().map(|column| &column.name));
        let first = format!("{}; SAVEPOINT keys", probe(&taken, &format!("FROM {}", self.sql_name)));
        let (mut session, probed) = begin(&self.database, cx, &first).await.map_err(failed)?;
        check_types(&columns.taken, &probed)?;
        let mut answers = vec![Answer::None; keys.distinct.len()];
        let (mut tuples, mut owners) = (Vec::new(), Vec::new());
        for (key, row) in
            ask(&mut session, &self.query(columns, keys), keys, &mut answers).await.map_err(failed)?
        {
            answers[key] = match row.try_get(1).map_err(failed)? {
                1_i64 => {
                    put_tuple(&mut tuples, &row).map_err(failed)?;
                    owners.push(key);
                    Answer::One(owners.len() as u32 - 1)
                }
                count => Answer::Several(count),
            };
        }
        session.end("ROLLBACK").await.map_err(failed)?;
        let decoded = decode(&columns.taken, &tuples)?;
        for row in decoded.bad {
            answers[owners[row.origin as usize]] = Answer::Refused(row.reason);
        }
        Ok((answers, decoded.columns))
    }

    /// Gives at most one row for each key, however many match.
    fn query(&self, columns: &Columns, keys: &Keys) -> String {
        let each = |write: &dyn Fn(usize) -> String, between: &str| {
            (0..keys.parts.len()).map(write).collect::<Vec<_>>().join(between)
        };
        let equal = |at: usize| {
            format!("{} = wanted.k{at}::{}", columns.matched[at].operand("found"), keys.parts[at].sql_type)
        };
        let items: Vec<_> = columns.taken.iter().map(|column| column.item("found")).collect();
        format!(
            "SELECT DISTINCT ON (wanted.n) wanted.n, count(*) OVER (PARTITION BY wanted.n), {}
             FROM unnest({}) WITH ORDINALITY wanted({}, n) JOIN {} found ON {} ORDER BY wanted.n",
            items.join(", "),
            each(&|at| format!("${}", at + 1), ", "),
            each(&|at| format!("k{at}"), ", "),
            self.sql_name,
            each(&equal, " AND ")
        )
    }
}

/// The rows that were found, each with its key's index. A key that only the server can tell is malformed,
/// as of an enum, is found by halving, and answered here.
async fn ask(
    session: &mut Session,
    query: &str,
    keys: &Keys,
    answers: &mut [Answer],
) -> sqlx::Result<Vec<(usize, PgRow)>> {
    let (mut found, mut pending) = (Vec::new(), Vec::from([Range { start: 0, end: keys.distinct.len() }]));
    while let Some(Range { start, end }) = pending.pop() {
        match session.query(query, arguments(keys, start..end)?).await {
            Ok(rows) => {
                for row in rows {
                    found.push((start + row.try_get::<i64, _>(0)? as usize - 1, row));
                }
            }
            Err(cause) if error::kind(&cause) == Kind::Row && start < end => {
                session.run("ROLLBACK TO keys").await?;
                match start.midpoint(end) {
                    middle if middle > start => pending.extend([start..middle, middle..end]),
                    _ => answers[start] = Answer::Refused(error::describe(&cause)),
                }
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(found)
}

fn arguments(keys: &Keys, range: Range<usize>) -> sqlx::Result<PgArguments> {
    let mut arguments = PgArguments::default();
    for part in &keys.parts {
        let texts: Vec<_> = keys.distinct[range.clone()].iter().map(|&row| part.texts.value(row)).collect();
        arguments.add(texts).map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

/// Adds the taken columns of `row` as binary COPY would give them.
fn put_tuple(tuples: &mut Vec<u8>, row: &PgRow) -> sqlx::Result<()> {
    tuples.extend(((row.len() - LEADING_ITEMS) as u16).to_be_bytes());
    for index in LEADING_ITEMS..row.len() {
        let value = row.try_get_raw(index)?;
        let bytes = (!value.is_null()).then(|| value.as_bytes()).transpose().map_err(sqlx::Error::Decode)?;
        tuples.extend(bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        tuples.extend_from_slice(bytes.unwrap_or_default());
    }
    Ok(())
}
