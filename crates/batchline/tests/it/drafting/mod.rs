//! `init`, `schema` and `completions`.

mod editors;
mod init;
mod types;

use crate::support::{Output, Site};

/// Drafts `job.yaml` and runs it. Gives what `init` printed.
async fn draft_and_run(site: &Site, arguments: &str) -> Output {
    let drafted = site.cli(&format!("init {arguments} --output job.yaml --force")).await.exits(0);
    site.cli("run job.yaml --again").await.exits(0);
    drafted
}

/// Each as `name type`.
async fn columns(site: &Site, table: &str) -> Vec<String> {
    site.sql(&format!(
        "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    ))
    .await
}

fn read(site: &Site, name: &str) -> String {
    std::fs::read_to_string(site.path(name)).unwrap()
}
