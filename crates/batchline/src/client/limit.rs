//! The `limit` command.

use batchline_model::{Concurrency, Limit, Rate, Result};
use batchline_proto::{self as proto, Link, ListLimitsRequest, ResourceLimit, SetLimitRequest};
use clap::{Args, builder::BoolishValueParser};
use serde_json::{Value, json};

use super::{print, session::PATIENCE, show::table};
use crate::args::Place;

#[derive(Args)]
pub struct LimitArgs {
    /// Its name in batchline.yaml [default: show all]
    pub resource: Option<String>,
    /// Rows over all workers and jobs, as 5000/s, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_ROWS", value_name = "RATE", requires = "resource")]
    pub rows: Option<Rate>,
    /// Requests or transactions, as 600/min, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_REQUESTS", value_name = "RATE", requires = "resource")]
    pub requests: Option<Rate>,
    /// Connections or calls at once, or `unlimited`
    #[arg(long, env = "BATCHLINE_LIMIT_CONCURRENCY", value_name = "N", requires = "resource")]
    pub concurrency: Option<Concurrency>,
    /// Go back to what batchline.yaml says
    #[arg(long, env = "BATCHLINE_LIMIT_RESET", value_parser = BoolishValueParser::new(), requires = "resource")]
    pub reset: bool,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(link: &Link, arguments: LimitArgs, json: bool) -> Result<()> {
    let LimitArgs { resource, rows, requests, concurrency, reset, .. } = arguments;
    let limit = Limit { rows, requests, concurrency };
    let shown = match resource {
        Some(resource) if reset || limit != Limit::default() => {
            let request = SetLimitRequest { resource, limit: Some(limit.into()), reset };
            link.admin(PATIENCE, async |mut client| client.set_limit(request.clone()).await).await?
        }
        resource => {
            let request = ListLimitsRequest { resource };
            link.admin(PATIENCE, async |mut client| client.list_limits(request.clone()).await).await?
        }
    };
    let resources = shown.resources.iter();
    print(&match json {
        true => format!("{}\n", json!({ "resources": resources.map(describe).collect::<Value>() })),
        false => table(
            ["RESOURCE", "ROWS", "REQUESTS", "CONCURRENCY", "IN USE", "WORK WAITS FOR"],
            resources.map(row),
            0..0,
        ),
    })
}

fn parts(limit: Option<&proto::Limit>) -> [Option<String>; 3] {
    let proto::Limit { rows, requests, concurrency } = limit.cloned().unwrap_or_default();
    [rows, requests, concurrency]
}

fn row(it: &ResourceLimit) -> [String; 6] {
    let (holding, set) = (parts(it.limit.as_ref()), parts(it.set.as_ref()));
    let [rows, requests, concurrency] = std::array::from_fn(|at| match &set[at] {
        Some(set) => format!("{set} (set)"),
        None => holding[at].clone().unwrap_or_else(|| "-".to_owned()),
    });
    [
        it.resource.clone(),
        rows,
        requests,
        concurrency,
        it.in_use.to_string(),
        it.holding_back.clone().unwrap_or_default(),
    ]
}

fn describe(it: &ResourceLimit) -> Value {
    let limit = |[rows, requests, concurrency]: [Option<String>; 3]| json!({ "rows": rows, "requests": requests, "concurrency": concurrency });
    json!({
        "resource": it.resource,
        "limit": limit(parts(it.limit.as_ref())),
        "set": limit(parts(it.set.as_ref())),
        "in_use": it.in_use,
        "waiting_for": it.holding_back,
    })
}
