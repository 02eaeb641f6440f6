//! Names for new columns, and the pairing of a source's columns with a table's.

use std::collections::HashSet;

use batchline_connectors::text::columns::loosely;

/// Postgres cuts a name at 63 bytes. The rest is for a number that tells two apart.
const NAME_BYTES_MAX: usize = 57;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
const LIKENESS_MIN: f64 = 0.7;

/// `Paid At` and `paidAt` become `paid_at`. Empty for a name with no letter or digit.
pub fn plain(name: &str) -> String {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((c.is_uppercase() && previous.is_lowercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        previous = c;
    }
    // The vowel signs of some scripts are not letters, and belong to the word all the same.
    let is_break =
        |c: char| !c.is_alphanumeric() && !matches!(c, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{e7f}');
    let joined = spaced.split(is_break).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    joined[..joined.floor_char_boundary(NAME_BYTES_MAX)].to_owned()
}

/// Plain names, of which no two are the same.
pub fn for_new_table(names: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = SYSTEM_COLUMNS.map(str::to_owned).into();
    let name_of = |(number, name): (usize, &&str)| {
        let stem =
            Some(plain(name)).filter(|it| !it.is_empty()).unwrap_or_else(|| format!("column_{number}"));
        let (mut free, mut count) = (stem.clone(), 1);
        while !taken.insert(free.clone()) {
            count += 1;
            free = format!("{stem}_{count}");
        }
        free
    };
    (1..).zip(names).map(name_of).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pairing {
    pub index: usize,
    /// The names are only alike, so a person should look.
    pub is_guess: bool,
}

/// For each of `ours`, the one of `theirs` that it most likely means. None is given twice.
pub fn pair(ours: &[&str], theirs: &[&str]) -> Vec<Option<Pairing>> {
    let squeezed = |names: &[&str]| names.iter().map(|name| loosely(&plain(name))).collect::<Vec<_>>();
    let (our_keys, their_keys) = (squeezed(ours), squeezed(theirs));
    let (mut pairings, mut is_taken) = (vec![None; ours.len()], vec![false; theirs.len()]);
    type Rule<'a> = &'a dyn Fn(usize, usize) -> bool;
    let rules: [(Rule<'_>, bool); 3] = [
        (&|our, their| ours[our] == theirs[their], false),
        (&|our, their| !our_keys[our].is_empty() && our_keys[our] == their_keys[their], false),
        (&|our, their| are_near(&our_keys[our], &their_keys[their]), true),
    ];
    for (fits, is_guess) in rules {
        let open_ours: Vec<_> = (0..ours.len()).filter(|&our| pairings[our].is_none()).collect();
        let open_theirs: Vec<_> = (0..theirs.len()).filter(|&their| !is_taken[their]).collect();
        for &our in &open_ours {
            // Only where each is the other's one choice.
            if let Some(index) = only(open_theirs.iter().filter(|&&their| fits(our, their)))
                && only(open_ours.iter().filter(|&&other| fits(other, index))).is_some()
            {
                (pairings[our], is_taken[index]) = (Some(Pairing { index, is_guess }), true);
            }
        }
    }
    pairings
}

fn only<'a>(mut items: impl Iterator<Item = &'a usize>) -> Option<usize> {
    items.next().copied().filter(|_| items.next().is_none())
}

/// `address1` is not near `address2`, and `customer` is near `customer_id`.
fn are_near(one: &str, other: &str) -> bool {
    let digits = |name: &str| name.matches(char::is_numeric).collect::<String>();
    let extends = |long: &str, short: &str| short.len() > 3 && long.starts_with(short);
    let is_alike = || strsim::normalized_damerau_levenshtein(one, other) >= LIKENESS_MIN;
    !one.is_empty()
        && digits(one) == digits(other)
        && (extends(one, other) || extends(other, one) || is_alike())
}
