//! `check` and `preview`.

mod examples;
mod foresight;
mod mistakes;
mod preview;

use std::{collections::BTreeSet, fs, path::Path};

use batchline_testkit::Process;

use crate::support::{Output, Site};

const JOB: &str = r#"job: settle
params:
  day: { type: date }
steps:
  - name: load
    read:
      csv: { path: "payments-{day}.csv", columns: { amount: "numeric(12,2)" } }
    process:
      - filter: status <> 'void'
      - set: { fee: "round(amount * 0.029, 2)", currency: upper(currency) }
      - drop: [status]
    write:
      postgres: { table: settlements }
    skip: { limit: 10 }
    totals: { fees: sum(fee) }
  - name: flag
    after: [load]
    when: :load.skipped > 0
    sql:
      run: INSERT INTO reviews (day, fees) VALUES (:day, :load.fees)
"#;

async fn shop() -> Site {
    let site = Site::new().await;
    site.sql(
        "CREATE TABLE settlements (id bigint PRIMARY KEY, amount numeric, currency text, fee numeric);
         CREATE TABLE reviews (id serial, day date, fees numeric)",
    )
    .await;
    site.write(
        "payments-2026-01-01.csv",
        "id,amount,currency,status\n1,10,eur,paid\n2,20,usd,void\n3,x,eur,paid\n",
    );
    site.write("job.yaml", JOB);
    site
}

/// Each pair is a text and what takes its place.
fn changed(job: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(job.to_owned(), |job, (old, new)| {
        assert!(job.contains(old), "no {old:?} in the job");
        job.replacen(old, new, 1)
    })
}

/// As a new user would run it, with no database.
async fn bare(site: &Site, arguments: &str) -> Output {
    Output::of(&Process::spawn(site.command(arguments).env_remove("BATCHLINE_DATABASE_URL"))).await
}

fn files(folder: &Path) -> BTreeSet<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = |path: &Path| if path.is_dir() { files(path) } else { BTreeSet::new() };
    paths.flat_map(|path| below(&path).into_iter().chain([path.display().to_string()])).collect()
}

#[tokio::test]
async fn a_good_job_gets_its_guarantees() {
    let site = shop().await;
    assert_eq!(
        site.cli("check job.yaml -p day=2026-01-01").await.exits(0).stdout,
        "load: table settlements in the repository's database, exactly once, in input order\n\
         flag: SQL in the repository's database, exactly once\njob.yaml: no errors\n"
    );
    let report = site.cli("check job.yaml --json").await.exits(0);
    assert_eq!(report.step("flag")["guarantee"], "exactly once");
    assert_eq!(report.json()["unchecked"][0]["message"], "the input and its columns: it needs -p day=...");
}

#[tokio::test]
async fn neither_command_leaves_a_trace() {
    let site = shop().await;
    let more = "  - name: wipe\n    sql: { run: \"DELETE FROM reviews; CREATE TABLE t (n int); SELECT nextval('reviews_id_seq')\" }
  - name: export\n    read: { postgres: { table: reviews } }\n    write: { csv: { path: out/reviews.csv } }
  - name: tidy\n    files: { delete: \"*.csv\" }\n";
    site.write("job.yaml", format!("{JOB}{more}"));
    site.sql("INSERT INTO reviews DEFAULT VALUES").await;
    let state = "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_namespace), last_value,
        (SELECT count(*) FROM reviews), pg_relation_size('settlements') FROM reviews_id_seq";
    let before = (site.row(state).await, files(&site.path("")));
    site.cli("check job.yaml -p day=2026-01-01").await.exits(0).says("file out/reviews.csv");
    site.cli("preview job.yaml -p day=2026-01-01").await.exits(0);
    site.cli("preview job.yaml -p day=2026-01-01 --step export").await.exits(0);
    bare(&site, "check job.yaml -p day=2026-01-01").await.exits(2).says("there is no table settlements");
    bare(&site, "preview job.yaml -p day=2026-01-01").await.exits(0);
    assert_eq!((site.row(state).await, files(&site.path(""))), before);
}

#[tokio::test]
async fn missing_privileges_are_found() {
    let site = shop().await;
    let role = format!("reader_{}", uuid::Uuid::new_v4().simple());
    site.sql(&format!("CREATE ROLE {role} LOGIN")).await;
    let (_, server) = site.url.split_once('@').unwrap();
    let output = site
        .cli(&format!("check job.yaml -p day=2026-01-01 --database-url postgres://{role}@{server}"))
        .await;
    output
        .exits(2)
        .says("GRANT INSERT ON")
        .says("permission denied for table reviews")
        .says("GRANT USAGE ON SCHEMA batchline");
}
