//! The example of a daily settlement.

use std::fs;

use batchline_testkit::eventually;

use crate::support::{Output, Site, project_file};

const RUN: &str = "run settlement.yaml -p day=2026-01-02 --json";
const BANK_FILE: &str = "inbox/bank-20260102.txt";
const DIFFERENCES: &str = "day,reference,ours,theirs
2026-01-02,PAY-1003,99.90,99.00
2026-01-02,PAY-1004,15.00,
2026-01-02,PAY-9999,,19.99
";

fn example(name: &str) -> String {
    fs::read_to_string(project_file(&format!("examples/settlement/{name}"))).unwrap()
}

async fn shop() -> Site {
    let site = Site::new().await;
    site.sql(&example("shop.sql")).await;
    site.write("settlement.yaml", example("settlement.yaml"));
    site
}

async fn assert_settled(site: &Site) {
    let read = |name| fs::read_to_string(site.path(name)).unwrap();
    assert_eq!(site.row("SELECT count(*), sum(amount) FROM bank_lines").await, "5|2784.49");
    assert_eq!(read("outbox/differences-2026-01-02.csv"), DIFFERENCES);
    assert_eq!(read("archive/2026/01/bank-20260102.txt"), example(BANK_FILE));
    let files = |folder| fs::read_dir(site.path(folder)).unwrap().count();
    assert_eq!((files("inbox"), files("outbox")), (0, 1));
}

#[tokio::test]
async fn it_waits_for_the_file_and_settles_the_day() {
    let site = shop().await;
    let run = site.spawn(RUN);
    eventually("the job to wait", async || run.stderr().contains(BANK_FILE).then_some(())).await;
    site.write(BANK_FILE, example(BANK_FILE));
    assert_eq!(Output::of(&run).await.exits(0).counts("load"), [5, 0, 5, 0]);
    assert_settled(&site).await;
}

#[tokio::test]
async fn a_wrong_trailer_loads_nothing_until_the_file_is_sent_again() {
    let site = shop().await;
    site.write(BANK_FILE, example(BANK_FILE).replace("T000000005", "T000000006"));
    site.cli(RUN).await.exits(1).says(":check.trailer.count");
    site.write(BANK_FILE, example(BANK_FILE).replace("278449", "278450"));
    site.cli("restart 1 --from arrival").await.exits(1).says("2784.49").says("2784.50");
    assert_eq!(site.row("SELECT count(*) FROM bank_lines").await, "0");
    assert!(!site.path("outbox").exists() && !site.path("archive").exists());

    site.write(BANK_FILE, example(BANK_FILE));
    site.cli("restart 2 --from arrival").await.exits(0);
    assert_settled(&site).await;
}
