//! Sizes as people write them.

/// Each with its two names, largest first. As in Postgres's settings, a `KB` is 1,024 bytes.
const UNITS: [([&str; 2], usize); 4] =
    [(["GiB", "GB"], 1 << 30), (["MiB", "MB"], 1 << 20), (["KiB", "KB"], 1 << 10), (["B", "B"], 1)];

/// The bytes of a whole number with a unit, in any case.
pub fn parse(text: &str) -> Option<usize> {
    let (count, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
    let (_, size) =
        UNITS.iter().find(|(names, _)| names.iter().any(|it| it.eq_ignore_ascii_case(unit.trim())))?;
    count.parse::<usize>().ok()?.checked_mul(*size)
}

/// In the largest unit that gives a whole number.
pub fn show(bytes: usize) -> String {
    let [.., byte] = UNITS;
    let ([name, _], size) = UNITS.into_iter().find(|it| bytes.is_multiple_of(it.1)).unwrap_or(byte);
    format!("{} {name}", bytes / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_names_of_a_unit_mean_the_same() {
        for text in ["2MB", "2 MiB", "2048kB", "2048KiB", "2097152b"] {
            assert_eq!(parse(text).map(show).as_deref(), Some("2 MiB"), "{text}");
        }
        for text in ["", "64", "MB", "-1MB", "1.5MB", "1TB", "99999999999999999GB"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
