use super::{each, rejects_of};
use crate::support::{Site, project_file};

#[tokio::test]
async fn the_trades_example_loads_skips_and_debits() {
    let site = Site::new().await;
    for name in ["trades.yaml", "trades.csv"] {
        site.write(name, std::fs::read(project_file(&format!("examples/trades/{name}"))).unwrap());
    }
    let output = site.cli("run trades.yaml --json").await.exits(0);
    assert_eq!(
        (output.counts("load"), &output.step("load")["totals"]["cost"]),
        ([8, 0, 5, 3], &"3168.85".into())
    );
    assert_eq!(
        each(&rejects_of(&site, 1).await, "place"),
        [4, 6, 8].map(|line| format!("trades.csv line {line}"))
    );
    let balances = "SELECT * FROM accounts ORDER BY name";
    assert_eq!(site.sql(balances).await, ["ines|9144.40", "kofi|8711.75", "mei|8975.00"]);
    assert_eq!(site.cli("replay 1 --step load --json").await.exits(0).counts("load"), [3, 0, 0, 3]);
}
