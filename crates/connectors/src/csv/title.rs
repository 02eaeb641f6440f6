//! Tells a title from a header.

use batchline_api::{Failure, Result};

use super::{header::Row, options::Options};
use crate::text::columns::loosely;
use crate::text::place;

/// The header, if it is sure that the lines above it are a title. Fails if that is only likely.
/// `rows` are the first of the file as its first line suggests, and `tables` as each delimiter divides them.
pub fn header_below<'a>(
    rows: &[Row],
    tables: &[&'a [Row]],
    options: &Options,
    path: &str,
) -> Result<Option<&'a Row>> {
    let [first, rest @ ..] = rows else { return Ok(None) };
    let declared: Vec<_> = options.columns.keys().map(|name| loosely(name)).collect();
    let named = |row: &Row| row.fields.iter().filter(|field| declared.contains(&loosely(field))).count();
    if !declared.is_empty() {
        if named(first) >= declared.len() && first.filled > 1 {
            return Ok(None);
        }
        let is_header = |row: &&Row| named(row) >= declared.len() && reads_as_names(row);
        // Below a table of its width, it is a row whose values happen to be the names.
        let header = tables.iter().filter_map(|table| {
            let (index, header) = table.iter().enumerate().skip(1).find(|(_, row)| is_header(row))?;
            let as_wide = table[..index].iter().filter(|row| row.filled == header.filled).count();
            (as_wide <= 1).then_some(header)
        });
        if let (0, Some(header)) = (named(first), header.min_by_key(|row| row.start.line)) {
            return Ok(Some(header));
        }
    }
    let fits = |row: &&Row| row.filled <= first.filled && row.fields.len() >= first.filled;
    let is_doubtful = first.filled == 1 || 2 * rest.iter().filter(fits).count() < rest.len();
    let found = tables.iter().filter_map(|table| Some((*table, table_start(table)?)));
    let Some((table, index)) = found.min_by_key(|it| it.0[it.1].start.line).filter(|_| is_doubtful) else {
        return Ok(None);
    };
    let header = &table[index];
    if named(first) == 0 && is_sure(&table[..index], header, &table[index + 1..]) {
        return Ok(Some(header));
    }
    Err(Failure::fatal(format!(
        "this looks like a title: line {} has {} fields",
        header.start.line, header.filled
    ))
    .at(place(path, first.start.line))
    .advise(format!("{}; otherwise set `delimiter` or `names`", skip_to(header))))
}

fn reads_as_names(row: &Row) -> bool {
    row.fields[..row.filled].iter().all(|field| field.contains(char::is_alphabetic))
}

/// A later row of another width than the first, which reads as names and is as wide as most rows below it.
fn table_start(rows: &[Row]) -> Option<usize> {
    (1..rows.len()).find(|&index| {
        let (row, below) = (&rows[index], &rows[index + 1..]);
        let agreeing = below.iter().filter(|it| it.fields.len() == row.fields.len()).count();
        let could_be_header = reads_as_names(row) && row.filled > 1 && row.filled != rows[0].filled;
        // The further down it stands, the more rows must bear it out.
        could_be_header && 2 * agreeing > below.len() && agreeing + 1 >= index.min(4)
    })
}

/// The lines above must be no table of their own, and something besides its width must mark the header.
fn is_sure(above: &[Row], header: &Row, below: &[Row]) -> bool {
    let is_title = above.iter().all(|row| row.filled < header.filled)
        && above.iter().filter(|row| row.filled > 1).count() <= 1;
    let heads_numbers = (0..header.filled).any(|column| {
        let mut values = below.iter().filter_map(|row| row.fields.get(column)).filter(|it| !it.is_empty());
        let is_number = |value: &String| !value.contains(char::is_alphabetic);
        values.next().is_some_and(is_number) && values.all(is_number)
    });
    let is_set_apart = above.last().is_some_and(|row| row.end.line + 1 < header.start.line)
        && below.first().is_some_and(|row| header.end.line + 1 == row.start.line);
    // With no gap, a first line may be a header that is too narrow for its rows, or whose values hold commas.
    let has_words = |text: &String| text.trim().contains(' ');
    let opens_as_title = above.first().is_some_and(|first| {
        let is_prose = first.fields.first().is_some_and(has_words) && !header.fields.iter().any(has_words);
        let is_padded = above.len() > 1 && above.iter().all(|row| row.fields.len() == header.fields.len());
        first.filled == 1 && (header.filled > 2 || is_prose || is_padded)
    });
    match is_set_apart {
        true => is_title && (heads_numbers || above.iter().all(|row| row.filled == 1)),
        false => is_title && heads_numbers && opens_as_title,
    }
}

pub fn skip_to(header: &Row) -> String {
    let line = header.start.line;
    format!("if the header is on line {line}, set `skip_lines: {}`", line - 1)
}
