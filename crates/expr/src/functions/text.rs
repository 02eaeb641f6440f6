//! Text functions. Positions and lengths count characters.

use super::{Overload, form, letters};
use crate::{
    kernel::{
        Answer, Fault,
        Kernel::{self, Boolean, Int, Text, Whole},
        Row,
    },
    ty::{BOOLEAN, INTEGER, TEXT},
};

/// The longest value that a function may build by joining, padding, repeating or replacing.
const VALUE_BYTES_MAX: usize = 16 << 20;

pub const FORMS: &[Overload] = &[
    form("||", &[TEXT; 2], TEXT, Text(|row, out| join(row, out, 0, ""))),
    form(
        "upper",
        &[TEXT],
        TEXT,
        Whole(|call| letters::map_case(call, u8::to_ascii_uppercase, letters::upper)),
    ),
    form(
        "lower",
        &[TEXT],
        TEXT,
        Whole(|call| letters::map_case(call, u8::to_ascii_lowercase, letters::lower)),
    ),
    form("initcap", &[TEXT], TEXT, Text(letters::initcap)),
    form("length", &[TEXT], INTEGER, Int(|row| Ok(length(row.text(0))))),
    form("octet_length", &[TEXT], INTEGER, Int(|row| Ok(row.text(0).len() as i64))),
    form("btrim", &[TEXT], TEXT, BTRIM),
    form("btrim", &[TEXT; 2], TEXT, BTRIM),
    form("ltrim", &[TEXT], TEXT, LTRIM),
    form("ltrim", &[TEXT; 2], TEXT, LTRIM),
    form("rtrim", &[TEXT], TEXT, RTRIM),
    form("rtrim", &[TEXT; 2], TEXT, RTRIM),
    form("substr", &[TEXT, INTEGER], TEXT, Text(|row, out| put(out, split(row.text(0), row.int(1) - 1).1))),
    form("substr", &[TEXT, INTEGER, INTEGER], TEXT, Text(substring)),
    form("left", &[TEXT, INTEGER], TEXT, Text(left)),
    form("right", &[TEXT, INTEGER], TEXT, Text(right)),
    form("replace", &[TEXT; 3], TEXT, Text(replace)),
    form("translate", &[TEXT; 3], TEXT, Text(translate)),
    form("strpos", &[TEXT; 2], INTEGER, Int(position)),
    form("split_part", &[TEXT, TEXT, INTEGER], TEXT, Text(split_part)),
    form("lpad", &[TEXT, INTEGER], TEXT, Text(|row, out| pad(row, out, true))),
    form("lpad", &[TEXT, INTEGER, TEXT], TEXT, Text(|row, out| pad(row, out, true))),
    form("rpad", &[TEXT, INTEGER], TEXT, Text(|row, out| pad(row, out, false))),
    form("rpad", &[TEXT, INTEGER, TEXT], TEXT, Text(|row, out| pad(row, out, false))),
    form("starts_with", &[TEXT; 2], BOOLEAN, Boolean(|row| Ok(row.text(0).starts_with(row.text(1))))),
    form("reverse", &[TEXT], TEXT, Text(|row, out| extend(out, row.text(0).chars().rev()))),
    form("repeat", &[TEXT, INTEGER], TEXT, Text(repeat)),
];

const BTRIM: Kernel = Text(|row, out| put(out, row.text(0).trim_matches(trimmed(row))));
const LTRIM: Kernel = Text(|row, out| put(out, row.text(0).trim_start_matches(trimmed(row))));
const RTRIM: Kernel = Text(|row, out| put(out, row.text(0).trim_end_matches(trimmed(row))));

pub const CONCAT: Kernel = Whole(|call| call.texts(call.live.clone(), |row, out| join(row, out, 0, "")));
pub const CONCAT_WS: Kernel = Whole(|call| {
    call.texts(call.live & &call.args[0].valid(call.len()), |row, out| join(row, out, 1, row.text(0)))
});
/// `concat` prints a boolean as `t`, where a cast gives `true`.
pub const BOOLEAN_LETTER: Kernel = Text(|row, out| put(out, if row.int(0) == 0 { "f" } else { "t" }));

fn put(out: &mut String, text: &str) -> Answer<()> {
    out.push_str(text);
    Ok(())
}

fn extend(out: &mut String, characters: impl Iterator<Item = char>) -> Answer<()> {
    out.extend(characters);
    Ok(())
}

pub fn check_size(bytes: usize) -> Answer<()> {
    if bytes <= VALUE_BYTES_MAX {
        return Ok(());
    }
    Err(Fault::Other(format!("the result would be longer than {VALUE_BYTES_MAX} bytes")))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The first `count` characters, and the rest.
fn split(text: &str, count: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |(at, _)| at))
}

fn trimmed<'a>(row: &Row<'a>) -> impl Fn(char) -> bool + use<'a> {
    let set = row.optional_text(1).unwrap_or(" ");
    move |character| set.contains(character)
}

fn join(row: &Row, out: &mut String, first: usize, separator: &str) -> Answer<()> {
    let start = out.len();
    for (position, text) in (first..row.args.len()).filter_map(|arg| row.optional_text(arg)).enumerate() {
        let separator = if position == 0 { "" } else { separator };
        check_size(out.len() - start + separator.len() + text.len())?;
        out.extend([separator, text]);
    }
    Ok(())
}

fn substring(row: &Row, out: &mut String) -> Answer<()> {
    let (skipped, count) = (row.int(1) - 1, row.int(2));
    if count < 0 {
        return Err("the length of a substring cannot be negative".into());
    }
    put(out, split(split(row.text(0), skipped + count).0, skipped).1)
}

fn left(row: &Row, out: &mut String) -> Answer<()> {
    let (text, count) = (row.text(0), row.int(1));
    put(out, split(text, if count < 0 { length(text) + count } else { count }).0)
}

fn right(row: &Row, out: &mut String) -> Answer<()> {
    let (text, count) = (row.text(0), row.int(1));
    // Postgres's own negation of this count overflows.
    if count == i64::from(i32::MIN) {
        return Err("the count is out of range".into());
    }
    put(out, split(text, if count < 0 { -count } else { length(text) - count }).1)
}

fn replace(row: &Row, out: &mut String) -> Answer<()> {
    let (text, from, to, start) = (row.text(0), row.text(1), row.text(2), out.len());
    if from.is_empty() {
        return put(out, text);
    }
    for (position, part) in text.split(from).enumerate() {
        out.extend([if position == 0 { "" } else { to }, part]);
        check_size(out.len() - start)?;
    }
    Ok(())
}

fn translate(row: &Row, out: &mut String) -> Answer<()> {
    let (from, to, start) = (row.text(1), row.text(2), out.len());
    for old in row.text(0).chars() {
        out.extend(from.chars().position(|listed| listed == old).map_or(Some(old), |at| to.chars().nth(at)));
        check_size(out.len() - start)?;
    }
    Ok(())
}

fn position(row: &Row) -> Answer<i64> {
    Ok(row.text(0).find(row.text(1)).map_or(0, |at| length(&row.text(0)[..at]) + 1))
}

fn split_part(row: &Row, out: &mut String) -> Answer<()> {
    let (text, separator, field) = (row.text(0), row.text(1), row.int(2));
    let index = match field {
        0 => return Err("the field of `split_part` cannot be zero".into()),
        _ if separator.is_empty() => return put(out, if field.abs() == 1 { text } else { "" }),
        1.. => field - 1,
        // Counted from the left all the same, since separators can overlap.
        _ => text.split(separator).count() as i64 + field,
    };
    put(out, usize::try_from(index).ok().and_then(|index| text.split(separator).nth(index)).unwrap_or(""))
}

fn pad(row: &Row, out: &mut String, before: bool) -> Answer<()> {
    let (width, fill) = (row.int(1).max(0), row.optional_text(2).unwrap_or(" "));
    let text = split(row.text(0), width).0;
    let (missing, each) = (width - length(text), length(fill));
    if each == 0 {
        return put(out, text);
    }
    let (times, last) = ((missing / each) as usize, split(fill, missing % each).0);
    check_size(text.len() + times * fill.len() + last.len())?;
    let (head, tail) = if before { ("", text) } else { (text, "") };
    out.extend([head, &fill.repeat(times), last, tail]);
    Ok(())
}

fn repeat(row: &Row, out: &mut String) -> Answer<()> {
    let (text, times) = (row.text(0), row.int(1).max(0) as usize);
    check_size(text.len() * times)?;
    put(out, &text.repeat(times))
}
