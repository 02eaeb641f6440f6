//! A restart goes on in the same places, or not at all.

use crate::support::{Site, load_job};

/// Fails at the third row, with the first two in `shop`, which only `prod.yaml` names.
async fn half_loaded() -> (Site, Site) {
    let (site, shop) = (Site::new().await, Site::new().await);
    for database in [&site, &shop] {
        database.sql("CREATE TABLE t (n int)").await;
    }
    name_shop(&site, &shop);
    site.write("job.yaml", load_job(&["chunk: 1", "ordered: true"]).replace("in.csv", "'in*.csv'"));
    site.write("in.csv", "n\n1\n2\nx\n4\n");
    site.cli("run job.yaml --config prod.yaml").await.exits(1);
    site.write("in.csv", "n\n1\n2\n3\n4\n");
    (site, shop)
}

fn name_shop(site: &Site, shop: &Site) {
    site.write("prod.yaml", format!("resources: {{ shop: {{ postgres: {{ url: '{}' }} }} }}", shop.url));
}

#[tokio::test]
async fn restart_finds_the_resources_file_again_and_warns_of_files_that_it_does_not_read() {
    let (site, shop) = half_loaded().await;
    site.write("in-late.csv", "n\n100\n");
    site.cli("restart 1").await.exits(0).says("warning in step load: not read").says("in-late.csv");
    assert_eq!(shop.row("SELECT count(*), sum(n) FROM t").await, "4|10");
}

#[tokio::test]
async fn a_restart_that_would_write_to_another_database_is_refused() {
    let (site, shop) = half_loaded().await;
    site.cli("run job.yaml").await.exits(2).says("wrote to table t in shop").says("--config");
    name_shop(&site, &site);
    site.cli("run job.yaml --config prod.yaml")
        .await
        .exits(1)
        .says("is not where this step's earlier work went");
    assert_eq!(site.row("SELECT count(*) FROM t").await, "0");
    name_shop(&site, &shop);
    site.cli("run job.yaml --config prod.yaml").await.exits(0);
    assert_eq!(shop.row("SELECT count(*), sum(n) FROM t").await, "4|10");
}

#[tokio::test]
async fn a_url_in_the_wrong_place_is_not_quoted() {
    let site = Site::new().await;
    site.write("job.yaml", load_job(&[]));
    let url = "postgres://me:hunter2@127.0.0.1:1/shop";
    for resource in
        [format!("{{ postgres: '{url}' }}"), format!("{{ postgres: {{ '{url}' }} }}"), format!("'{url}'")]
    {
        site.write("batchline.yml", format!("resources: {{ shop: {resource} }}"));
        let output = site.cli("run job.yaml --json").await.exits(2).says("batchline.yml line 1").says("url");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
}
