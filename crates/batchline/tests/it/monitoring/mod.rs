//! What an operator sees of a cluster: workers, backlog, metrics, traces and the log.

mod backlog;
mod log;
mod metrics;
mod traces;

use std::fs;

use crate::support::{Site, project_file};

fn manual() -> String {
    fs::read_to_string(project_file("docs/monitoring.md")).unwrap()
}

/// The status and the body.
async fn get(address: &str, path: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// `shop` is the site's database, with these further keys, and `inbox` its folder.
fn write_resources(site: &Site, keys: &str) {
    let shop = format!("shop: {{ postgres: {{ url: '{}' }}, {keys} }}", site.url);
    site.write("batchline.yaml", format!("resources: {{ {shop}, inbox: {{ files: {{ root: . }} }} }}"));
}

/// Writes `load.yaml`, whose one step appends `path` to the table `t`. `keys` are more of the step's.
fn write_job(site: &Site, path: &str, keys: &str) {
    let read = format!("read: {{ csv: {{ use: inbox, path: '{path}' }} }}");
    let write = "write: { postgres: { use: shop, table: t } }";
    site.write("load.yaml", format!("job: load\nsteps: [{{ name: load, {read}, {write}, {keys} }}]"));
}
