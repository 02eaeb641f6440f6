use serde_json::json;

use super::shop;
use crate::support::Site;

#[tokio::test]
async fn shows_the_rows_after_each_processor() {
    let site = shop().await;
    insta::assert_snapshot!(site.cli("preview job.yaml -p day=2026-01-01").await.exits(0).stdout);
    let views =
        &site.cli("preview job.yaml -p day=2026-01-01 --rows 2 --json").await.exits(0).json()["views"];
    assert_eq!(views[0]["refused"], json!([]));
    assert_eq!(views[1]["filtered"], json!([{ "number": 2, "place": "payments-2026-01-01.csv line 3" }]));
    assert_eq!(views[3]["rows"][0]["values"]["fee"], "0.29");
    site.cli("preview job.yaml").await.exits(2).says("add -p day=");
    site.cli("preview job.yaml -p day=2026-01-01 --step flag").await.exits(2).says("only a step with `read`");
}

#[tokio::test]
async fn reads_only_the_start_and_follows_a_stage() {
    let site = Site::new().await;
    site.write(
        "job.yaml",
        "job: huge\nsteps:
  - { name: make, read: { range: { from: 1, to: 1000000000000 } }, write: { stage: made } }
  - { name: use, read: { stage: made }, process: [require: n <> 2, custom: send], write: { discard: {} } }",
    );
    let output = site.cli("preview job.yaml --step use --rows 3").await.exits(0);
    assert!(!output.stdout.contains("\n4 "), "{}", output.stdout);
    output.says("refused: #2").says("stopped before the `custom` on line 4");
}

#[tokio::test]
async fn wide_and_unruly_data_stays_readable() {
    let site = Site::new().await;
    let names: Vec<_> = (1..=30).map(|number| format!("column_{number}")).collect();
    let values = ["\x1b[2Jgone".to_owned(), "\"two\nlines\"".to_owned(), "long".repeat(500)];
    let row: Vec<_> = values.iter().cycle().take(30).cloned().collect();
    site.write("in.csv", format!("{}\n{}\n", names.join(","), row.join(",")));
    site.write(
        "job.yaml",
        "job: wide\nsteps: [{ name: a, read: { csv: { path: in.csv } }, write: { discard: {} } }]",
    );
    let output = site
        .cli("preview job.yaml")
        .await
        .exits(0)
        .says("column_30")
        .says("\\u{1b}[2Jgone")
        .says("two\\nlines");
    assert!(
        output.stdout.lines().all(|line| line.chars().count() <= 120 && !line.contains(char::is_control))
    );
}

#[tokio::test]
async fn does_not_search_a_json_file_for_keys() {
    let site = Site::new().await;
    site.write("in.jsonl", "{\"early\":1}\n".repeat(10_000) + "{\"late\":1}\n");
    let step = "{ name: a, read: { jsonl: { path: in.jsonl } }, write: { discard: {} } }";
    site.write("job.yaml", format!("job: keys\nsteps: [{step}]"));
    let preview = site.cli("preview job.yaml --json").await.exits(0).json();
    assert_eq!(preview["views"][0]["columns"], json!({ "early": "text" }));
}
