//! Finds the installed server programs.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Error;

/// The folder that holds `initdb` and `postgres`, of the given major version if one is needed.
pub(crate) fn find(major: Option<&str>) -> Result<PathBuf, Error> {
    let suits = |bin: &PathBuf| major.is_none() || major_version(bin).as_deref() == major;
    on_path().into_iter().chain(debian()).find(suits).ok_or_else(|| {
        Error(match major {
            None => "Postgres is not installed: run `sudo apt-get install postgresql`, or put the folder \
                     that holds `initdb` on PATH"
                .into(),
            Some(major) => format!(
                "the data was made by Postgres {major}, which is not installed: run `sudo apt-get install \
                 postgresql-{major}`, or put the folder that holds its `initdb` on PATH"
            ),
        })
    })
}

fn on_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter_map(|bin| complete(&bin)).collect()
}

/// Debian keeps each major version off PATH, in a folder of its own. Newest first.
fn debian() -> Vec<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut found: Vec<(u32, PathBuf)> = versions
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.parse().ok()?, complete(&entry.path().join("bin"))?))
        })
        .collect();
    found.sort();
    found.into_iter().rev().map(|(_, bin)| bin).collect()
}

fn complete(bin: &Path) -> Option<PathBuf> {
    let real = bin.join("initdb").canonicalize().ok()?.parent()?.to_owned();
    real.join("postgres").is_file().then_some(real)
}

fn major_version(bin: &Path) -> Option<String> {
    let output = Command::new(bin.join("postgres")).arg("--version").output().ok()?;
    // "postgres (PostgreSQL) 15.4 (Debian 15.4-1)"
    let version = str::from_utf8(&output.stdout).ok()?.split_whitespace().nth(2)?;
    Some(version.chars().take_while(char::is_ascii_digit).collect())
}
