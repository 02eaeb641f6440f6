//! Column names, and how the job's are matched with the file's.

use std::collections::HashMap;

use batchline_api::{Failure, Result, suggest};
use indexmap::IndexMap;

use super::scan::COLUMNS_MAX;
use crate::text::columns::{Declared, loosely};

/// Says why `names` cannot name columns.
pub fn check(names: &[String]) -> Result<(), String> {
    if !(1..=COLUMNS_MAX).contains(&names.len()) {
        return Err(format!("there must be from 1 to {COLUMNS_MAX} columns"));
    }
    let mut seen = HashMap::new();
    for (number, name) in (1..).zip(names) {
        if name.is_empty() {
            return Err(format!("column {number} has no name"));
        }
        if let Some(first) = seen.insert(name, number) {
            return Err(format!("columns {first} and {number} are both named `{name}`"));
        }
    }
    Ok(())
}

/// Gives each declared column's spelling to the name that it stands for.
pub fn adopt(names: &mut [String], declared: &IndexMap<String, Declared>) -> Result<()> {
    let mut alike = HashMap::<_, Vec<_>>::new();
    for (index, name) in names.iter().enumerate() {
        alike.entry(loosely(name)).or_default().push(index);
    }
    for (wanted, Declared { line, .. }) in declared {
        let alike = alike.get(&loosely(wanted)).map_or(&[][..], Vec::as_slice);
        if alike.iter().any(|&index| names[index] == *wanted) {
            continue;
        }
        let free: Vec<_> =
            alike.iter().copied().filter(|&index| !declared.contains_key(&names[index])).collect();
        let failure = match free[..] {
            [index] => {
                names[index].clone_from(wanted);
                continue;
            }
            [] => Failure::invalid(format!("the file has no column `{wanted}`"))
                .advise(suggest(wanted, &*names)),
            [first, second, ..] => {
                Failure::invalid(format!("`{wanted}` could be `{}` or `{}`", names[first], names[second]))
                    .advise("spell it as the file does")
            }
        };
        return Err(failure.on_line(*line));
    }
    Ok(())
}
