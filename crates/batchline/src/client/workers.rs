//! The `workers` command.

use std::time::Duration;

use batchline_model::{Result, Span};
use batchline_proto::{Cluster, GetClusterRequest, Link, Pool, Worker};
use serde_json::{Value, json};

use super::{print, session::PATIENCE, show::table};

pub async fn run(link: &Link, json: bool) -> Result<()> {
    let cluster =
        link.admin(PATIENCE, async |mut client| client.get_cluster(GetClusterRequest {}).await).await?;
    print(&if json { format!("{}\n", describe(&cluster)) } else { show(&cluster) })
}

fn show(Cluster { workers, pools }: &Cluster) -> String {
    if pools.is_empty() {
        return "no worker has joined, and no work waits for one\n".to_owned();
    }
    // Workers name themselves, and a terminal obeys control characters.
    let plain = |text: &str| text.replace(char::is_control, " ");
    let worker = |it: &Worker| {
        let (slots, busy) = (it.slots.to_string(), it.busy.to_string());
        [&it.name, &it.pool, &it.status, &slots, &busy, &it.version, &it.last_seen].map(|cell| plain(cell))
    };
    let pool = |it: &Pool| {
        let [workers, slots, busy] = [it.workers, it.slots, it.busy].map(|count| count.to_string());
        let wait = match it.oldest_wait_seconds as u64 {
            0 => "-".to_owned(),
            seconds => Span(Duration::from_secs(seconds)).to_string(),
        };
        [plain(&it.name), workers, slots, busy, it.backlog.to_string(), wait]
    };
    let pools =
        table(["POOL", "WORKERS", "SLOTS", "BUSY", "BACKLOG", "OLDEST WAIT"], pools.iter().map(pool), 1..6);
    if workers.is_empty() {
        return pools;
    }
    let header = ["WORKER", "POOL", "STATUS", "SLOTS", "BUSY", "VERSION", "LAST SEEN"];
    format!("{}\n{pools}", table(header, workers.iter().map(worker), 3..5))
}

fn describe(Cluster { workers, pools }: &Cluster) -> Value {
    let worker = |it: &Worker| {
        json!({
            "name": it.name,
            "pool": it.pool,
            "status": it.status,
            "slots": it.slots,
            "busy": it.busy,
            "version": it.version,
            "last_seen": it.last_seen,
        })
    };
    let pool = |it: &Pool| {
        json!({
            "name": it.name,
            "workers": it.workers,
            "slots": it.slots,
            "busy": it.busy,
            "backlog": it.backlog,
            "oldest_wait_seconds": it.oldest_wait_seconds,
        })
    };
    json!({
        "workers": workers.iter().map(worker).collect::<Value>(),
        "pools": pools.iter().map(pool).collect::<Value>(),
    })
}
