//! What is left of a reject's reason without the values of its row.

const MASK: &str = "…";
/// After these words comes a name, which tells one cause from another.
const BEFORE_NAMES: [&str; 8] =
    ["column", "constraint", "domain", "field", "index", "relation", "table", "type"];
/// After these, Postgres gives values with no quotes around them.
const BEFORE_VALUES: [&str; 2] = [")=", "row contains "];

pub fn of(reason: &str) -> String {
    let bare = BEFORE_VALUES.iter().find_map(|mark| reason.find(mark).map(|at| at + mark.len()));
    if let Some(at) = bare {
        let after = reason[at..].rsplit_once(')').map_or("", |(_, after)| after);
        return format!("{}({MASK}){after}", masked(&reason[..at]));
    }
    masked(reason)
}

fn masked(reason: &str) -> String {
    let (mut cause, mut rest, mut previous) = (String::new(), reason, "");
    while !rest.is_empty() {
        let word = rest.split_inclusive(' ').next().unwrap_or(rest);
        let is_name = BEFORE_NAMES.contains(&previous.trim_end()) || word.starts_with('`');
        let is_type = previous == "valid " || previous == "for " && word.starts_with(char::is_alphabetic);
        if let Some(quote) = word.chars().next().filter(|first| !is_name && matches!(first, '"' | '\'')) {
            // Not every source escapes the quotes within a value, so it ends only at the last.
            rest = rest[1..].rsplit_once(quote).map_or("", |(_, after)| after.trim_start_matches("..."));
            cause += MASK;
        } else {
            if is_name || is_type || !word.contains(|it: char| it.is_ascii_digit()) {
                cause += word;
            } else {
                cause += MASK;
                cause += &word[word.trim_end_matches([' ', ',', ':', ';']).len()..];
            }
            rest = &rest[word.len()..];
        }
        previous = word;
    }
    cause
}

#[cfg(test)]
mod tests {
    use super::of;

    #[test]
    fn values_do_not_split_a_cause() {
        for (cause, reasons) in [
            (
                "column n2: … is not a valid numeric(12,2)",
                [
                    r#"column n2: "two \" é" is not a valid numeric(12,2)"#,
                    r#"column n2: "long"... is not a valid numeric(12,2)"#,
                ],
            ),
            ("expected … fields, found …", ["expected 2 fields, found 1", "expected 2 fields, found 13"]),
            ("no such day: …", [r#"no such day: "a "b" c""#, "no such day: 'cut sho"]),
            (
                "Key (id, city)=(…) already exists.",
                ["Key (id, city)=(7, Oslo) already exists.", "Key (id, city)=(8, Rome (IT)) already exists."],
            ),
            (
                "Failing row contains (…).",
                ["Failing row contains (1, a).", "Failing row contains (b, null)."],
            ),
        ] {
            assert_eq!(reasons.map(of), [cause; 2]);
        }
    }

    #[test]
    fn names_do() {
        for reason in [r#"violates check constraint "t_n2_check""#, "column a1: null", "`b2` isn't there", ""]
        {
            assert_eq!(of(reason), reason);
        }
    }
}
