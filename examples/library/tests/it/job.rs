use batchline::testing::Sandbox;

#[tokio::test]
async fn sales_earn_points_and_points_buy_vouchers() {
    let sandbox = Sandbox::new(loyalty::app()).await;
    let run = sandbox.run("loyalty.yaml", &[("log", "till.log")]).await.completed();

    let earn = run.step("earn");
    assert_eq!((earn.read, earn.filtered, earn.written, earn.skipped), (8, 1, 5, 2));
    assert_eq!(earn.values["points"], "484");
    assert_eq!(run.rejects[0].reason, "a refund earns no points");
    assert_eq!(run.rejects[1].row["member"], "Bad-Name");

    assert_eq!(run.step("reward").values["issued"], "3");
    assert_eq!(sandbox.sql("TABLE balances ORDER BY member").await, ["ada|29", "cy|5", "di|150"]);
}
