//! What becomes of each row: skipped, retried, replayed, resumed, ordered and joined.

mod example;
mod fork_join;
mod many_files;
mod order;
mod property;
mod rejects;
mod replay;
mod resume;
mod retry;
mod skip;
mod writers;

use batchline_testkit::Process;
use serde_json::Value;

use crate::support::{Output, Site};

/// A site with these tables, this `job.yaml` and this `in.csv`.
async fn site_with(tables: &str, job: &str, input: impl AsRef<[u8]>) -> Site {
    let site = Site::new().await;
    site.sql(tables).await;
    site.write("job.yaml", job);
    site.write("in.csv", input);
    site
}

/// Statements that make `body` run before each row is inserted into `t`.
fn before_insert(body: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
        CREATE OR REPLACE TRIGGER hook BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION hook()"
    )
}

async fn rejects_of(site: &Site, execution: u64) -> Vec<Value> {
    let printed = site.cli(&format!("rejects {execution} --format jsonl")).await.exits(0).stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn each<'a>(objects: &'a [Value], key: &str) -> Vec<&'a str> {
    objects.iter().map(|object| object[key].as_str().unwrap()).collect()
}

/// If the fault kills the command, waits until the server has noticed.
async fn with_fault(site: &Site, arguments: &str, fault: &str) -> Output {
    let output = Output::of(&Process::spawn(site.command(arguments).env("BATCHLINE_FAULT", fault))).await;
    if output.code.is_none() {
        let others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        site.until(&format!("SELECT NOT EXISTS (SELECT {others} AND backend_type = 'client backend')")).await;
    }
    output
}
