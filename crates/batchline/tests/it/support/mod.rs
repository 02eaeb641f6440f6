mod cluster;
pub mod gate;
mod site;

use std::{fmt::Write, path::PathBuf};

pub use cluster::Cluster;
pub use site::{Output, Site};

/// A file of the repository, by its path from the root.
pub fn project_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A job that appends `in.csv` to the table `t`. `keys` are more lines for its one step, `load`.
pub fn load_job(keys: &[&str]) -> String {
    let more: String = keys.iter().map(|key| format!("    {key}\n")).collect();
    format!(
        "job: load\nsteps:\n  - name: load\n    read:\n      csv: {{ path: in.csv }}\n    write:\n      postgres: {{ table: t }}\n{more}"
    )
}

/// A header, and a line for each number from 1 to `rows`.
pub fn csv(header: &str, rows: u64, line: impl Fn(u64) -> String) -> String {
    (1..=rows).fold(format!("{header}\n"), |mut text, number| {
        writeln!(text, "{}", line(number)).unwrap();
        text
    })
}
