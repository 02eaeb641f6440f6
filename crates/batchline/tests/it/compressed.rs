//! A compressed file, whose chunks the repository carries.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::{Site, csv, load_job};

const TOTALS: &str = "SELECT count(*), count(DISTINCT id), sum(id) FROM t";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

async fn site(chunk: &str) -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (id int, paid_at date)").await;
    site.write("job.yaml", load_job(&[chunk]));
    site
}

#[tokio::test]
async fn a_failed_checksum_fails_every_run_until_the_file_is_whole() {
    let site = site("chunk: 10000").await;
    let whole = gzip(&csv("ID,Paid At", 40_000, |id| format!("{id},2026-01-02")));
    let mut damaged = whole.clone();
    damaged[whole.len() - 6] ^= 1;
    site.write("in.csv", damaged);
    for _ in 0..2 {
        site.cli("run job.yaml").await.exits(1).says("in.csv line 40002").says("damaged");
    }
    site.write("in.csv", whole);
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [40_000, 0, 40_000, 0]);
    assert_eq!(site.row(TOTALS).await, "40000|40000|800020000");
}

#[tokio::test]
async fn a_corrected_row_is_resumed_from() {
    let site = site("chunk: 20").await;
    let file =
        |day| gzip(&csv("id,paid_at", 1000, |id| format!("{id},{}", if id == 567 { day } else { "" })));
    site.write("in.csv", file("soon"));
    site.cli("run job.yaml --slots 4").await.exits(1).says("in.csv line 568");
    site.write("in.csv", file("2026-01-02"));
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(site.row(TOTALS).await, "1000|1000|500500");
}
