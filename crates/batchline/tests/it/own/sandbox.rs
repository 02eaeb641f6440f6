//! The test helper itself.

use batchline::{
    App,
    testing::{Sandbox, Status},
};

use crate::support::Site;

const COPY: &str = "job: copy\nsteps:
  - name: copy
    read: { csv: { use: inbox, path: in/a.csv } }
    write: { jsonl: { use: inbox, path: out.jsonl } }";

#[tokio::test]
async fn on_a_given_server_it_leaves_nothing_behind() {
    let site = Site::new().await;
    let sandbox = Sandbox::on_server(App::new(), &site.url).await.with_resources(&[], &["inbox"]);
    sandbox.write("in/a.csv", "a\nx\n");
    assert_eq!(sandbox.run_text("job: [", &[]).await.failed_with("not valid YAML").status, Status::Refused);
    for _ in 0..2 {
        assert_eq!(sandbox.run_text(COPY, &[]).await.completed().step("copy").counts(), [1, 0, 1, 0]);
    }
    let (output, name) =
        (sandbox.path("out.jsonl"), sandbox.sql("SELECT current_database()").await.remove(0));
    assert_eq!(std::fs::read_to_string(&output).unwrap(), "{\"a\":\"x\"}\n");
    assert_eq!(site.row("SELECT count(*) FROM pg_namespace WHERE nspname = 'batchline'").await, "0");
    drop(sandbox);
    assert!(!output.parent().unwrap().exists());
    assert_eq!(site.row(&format!("SELECT count(*) FROM pg_database WHERE datname = '{name}'")).await, "0");
}
