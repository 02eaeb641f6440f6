//! The usual slips in writing YAML, and their mends.

use crate::Failure;

const QUOTE_IT: &str = "put quotes around the whole value";

/// For text such as `path=in.csv` or `path:in.csv`, which was meant as a key and its value.
pub fn unparted(text: &str) -> Option<String> {
    let (key, rest) = text.split_at(text.find(['=', ':'])?);
    let key = key.trim_end();
    let is_key = !key.is_empty() && key.chars().all(|it| it.is_ascii_lowercase() || it == '_');
    let is_parted = rest == ":" || [": ", "://", "::"].iter().any(|it| rest.starts_with(it));
    (is_key && !is_parted).then(|| format!("write `{key}: ...`, with a colon and a space after the key"))
}

/// The parser stops on `line`, which may be beside the slip.
pub fn syntax(text: &str, line: usize, reason: &str) -> Failure {
    let lines =
        (1..).zip(text.lines()).filter(|(_, it)| !matches!(it.trim().chars().next(), None | Some('#')));
    let before = lines.clone().take_while(|(number, _)| *number <= line).count();
    let has_tab = |(_, text): &(usize, &str)| text.trim_start_matches(' ').starts_with('\t');
    let tab = lines.clone().skip(before.saturating_sub(1)).take(2).find(has_tab);
    let last_two = lines.take(before).skip(before.saturating_sub(2));
    let slip = last_two.filter_map(|(number, text)| Some((number, mend(text)?))).last();
    let otherwise = match reason.contains("block") {
        true => "indent this line exactly as far as the keys that it belongs with",
        false => "check the indentation, and put quotes around a value that holds `: `, `{` or `#`",
    };
    let (line, advice) = (tab.map(|(number, _)| (number, "indent with spaces, not tabs".to_owned())))
        .or(slip)
        .unwrap_or((line, otherwise.to_owned()));
    Failure::invalid(format!("not valid YAML: {reason}")).on_line(line as u32).advise(advice)
}

fn mend(line: &str) -> Option<String> {
    let content = line.trim_start();
    let content = content.trim_start_matches(['-', ' ']);
    let content = content.split(" #").next().unwrap_or(content).trim_end();
    if let Some(advice) = unparted(content) {
        return Some(advice);
    }
    let value = content.split_once(": ")?.1.trim_start();
    let count = |sign: char| value.matches(sign).count();
    let is_glued = |(at, _): (usize, &str)| !value[..at].ends_with([' ', '[', '{']);
    let unquoted = value.split('"').next().unwrap_or(value);
    Some(match value.chars().next()? {
        _ if count('"') % 2 == 1 => "close the quote".to_owned(),
        '{' | '[' if count('{') > count('}') => "close the `{` with `}`".to_owned(),
        '{' | '[' if count('[') > count(']') => "close the `[` with `]`".to_owned(),
        '{' if unquoted.match_indices('{').skip(1).any(is_glued) => {
            "put quotes around a value that holds `{`, as in `path: \"in-{day}.csv\"`".to_owned()
        }
        '*' | '@' | '%' | '`' => QUOTE_IT.to_owned(),
        quote @ ('"' | '\'') if !value.ends_with(quote) => {
            format!("{QUOTE_IT}, or write it on the next line under `>`")
        }
        _ => return None,
    })
}
