//! What the pages show.

use super::{Dashboard, site_with_a_failed_run};
use crate::support::{Site, csv, load_job};

#[tokio::test]
async fn markup_in_a_row_a_parameter_a_file_name_and_an_error_shows_as_text() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n integer)").await;
    site.write("<x-data>\".csv", "n\n<x-row>\n");
    let job = load_job(&["skip: { limit: 1 }"]).replace("in.csv", "'*.csv'");
    let more = "  - name: check\n    sql: { run: \"SELECT '<x-error>'::integer\" }\nparams: { note: { type: text } }\n";
    site.write("<x-job>.yaml", job + more);
    site.cli("run <x-job>.yaml -p note=<x-param>").await.exits(1);
    let ui = Dashboard::ui(&site, "").await;
    for (path, names) in [
        ("/", &["param"][..]),
        ("/?job=%22%3E%3Cx-filter%3E", &["filter"]),
        ("/runs/1", &["param", "job", "error"]),
        ("/runs/1?step=load", &["data"]),
        ("/runs/1/rejects", &["row", "data"]),
    ] {
        let page = ui.page(path).await.lacks("<x-").lacks("\".csv");
        names.iter().fold(page, |page, name| page.says(&format!("&#60;x-{name}&#62;")));
    }
}

#[tokio::test]
async fn rejects_with_different_values_share_a_cause() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n integer UNIQUE CONSTRAINT low CHECK (n < 50) CONSTRAINT high CHECK (n > 2))")
        .await;
    let line = |n| match n {
        10..15 => format!("word {n}"),
        20..24 => (n + 10).to_string(),
        _ => n.to_string(),
    };
    site.write("in.csv", csv("n", 52, line));
    site.write("job.yaml", load_job(&["skip: { limit: unlimited }"]));
    site.cli("run job.yaml").await.exits(0);
    let page =
        Dashboard::ui(&site, "").await.page("/runs/1/rejects").await.says("14 skipped").says("word 10");
    let counts =
        page.body.split("<span class=\"badge\">").skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(counts.collect::<Vec<_>>(), ["5 rows", "4 rows", "3 rows", "2 rows"], "{}", page.body);
}

#[tokio::test]
async fn runs_are_filtered_and_paged() {
    let site = site_with_a_failed_run().await;
    site.sql(
        "INSERT INTO batchline.executions (instance, request, job, definition, file, given, params, scope, status, ended_at)
        SELECT instance, gen_random_uuid(), 'other', definition, file, given, params, scope, 'stopped', ended_at
        FROM batchline.executions, generate_series(1, 31)",
    )
    .await;
    let ui = Dashboard::ui(&site, "").await;
    let row = |id| format!("id=\"run-{id}\"");
    ui.page("/?job=other")
        .await
        .says(&row(32))
        .says(&row(3))
        .lacks(&row(2))
        .says("job=other&amp;status=&amp;before=3");
    ui.page("/?job=other&status=&before=3").await.says(&row(2)).lacks(&row(1)).lacks("Older");
    ui.page("/?status=failed").await.says(&row(1)).lacks(&row(32)).says("<option value=\"other\">");
}

#[tokio::test]
async fn the_map_of_a_large_step_stays_small_and_shows_its_one_failed_chunk() {
    let site = site_with_a_failed_run().await;
    site.sql(
        "SET search_path = batchline;
        INSERT INTO chunks (step_run, partition, position, place, bounds, rows, written, claim)
        SELECT step_run, partition, position[:cardinality(position) - 1] || cut::bigint, 'far', bounds, 1,
            CASE WHEN cut < 12000 THEN 1 END, gen_random_uuid()
        FROM chunks, generate_series(1, 47999) cut;
        UPDATE partitions SET next_cut = 48000 WHERE id = (SELECT partition FROM chunks LIMIT 1)",
    )
    .await;
    let page = Dashboard::ui(&site, "").await.page("/runs/1").await;
    let page = page.says("100 to a square");
    let squares = |class| page.body.matches(&format!("<i class=\"{class}\" title")).count();
    assert_eq!(["broken", "done", "to-do"].map(squares), [1, 119, 360]);
    assert!(page.body.len() < 40_000, "{}", page.body.len());
}
