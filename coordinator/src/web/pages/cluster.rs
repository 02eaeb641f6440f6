//! Workers, limits and schedules.

use askama::Template;
use axum::{Extension, extract::State};
use batchline_proto::{Cluster, ResourceLimit, Schedule};

use super::{Frame, Page, render};
use crate::{
    store::apart,
    web::{Web, guard::Visitor, text},
};

#[derive(Template)]
#[template(path = "workers.html")]
struct Workers {
    frame: Frame,
    cluster: Cluster,
}

#[derive(Template)]
#[template(path = "limits.html")]
struct Limits {
    frame: Frame,
    resources: Vec<ResourceLimit>,
}

#[derive(Template)]
#[template(path = "schedules.html")]
struct Schedules {
    frame: Frame,
    schedules: Vec<Schedule>,
}

pub async fn workers(State(web): State<Web>, Extension(visitor): Extension<Visitor>) -> Page {
    let cluster = apart(async move { crate::cluster::get(&web.coordinator).await }).await?;
    render(&Workers { frame: Frame::new(visitor, "Workers", 2), cluster })
}

pub async fn limits(State(web): State<Web>, Extension(visitor): Extension<Visitor>) -> Page {
    let resources = apart(async move { crate::limits::show(&web.coordinator, None).await }).await?.resources;
    render(&Limits { frame: Frame::new(visitor, "Limits", 2), resources })
}

pub async fn schedules(State(web): State<Web>, Extension(visitor): Extension<Visitor>) -> Page {
    let schedules = apart(async move { crate::schedules::list(&web.coordinator).await }).await?.schedules;
    render(&Schedules { frame: Frame::new(visitor, "Schedules", 5), schedules })
}

/// Rows, requests and concurrency, each with whether a command has set it.
fn bounds(resource: &ResourceLimit) -> [(String, bool); 3] {
    let [holding, set] = [&resource.limit, &resource.set].map(|limit| {
        let limit = limit.clone().unwrap_or_default();
        [limit.rows, limit.requests, limit.concurrency]
    });
    std::array::from_fn(|at| {
        (holding[at].clone().unwrap_or_else(|| "unlimited".to_owned()), set[at].is_some())
    })
}

fn capacity(resource: &ResourceLimit) -> Option<u32> {
    resource.limit.as_ref()?.concurrency.as_ref()?.parse().ok()
}
