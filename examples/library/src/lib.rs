//! The `batchline` command with four components of its own, which `loyalty.yaml` uses.

mod credit;
mod till_log;
mod vouchers;

use batchline::{App, Error, NoOptions, Result};
use serde::{Deserialize, Serialize};

use crate::{credit::Credit, till_log::TillLog, vouchers::Vouchers};

/// Shared by `main` and the tests.
pub fn app() -> App {
    App::new()
        .reader::<TillLog>("till_log")
        .processor("points", points)
        .postgres_writer("credit", |_: NoOptions| Ok(Credit))
        .postgres_tasklet("vouchers", |vouchers: Vouchers| Ok(vouchers))
}

#[derive(Serialize, Deserialize)]
struct Sale {
    member: String,
    cents: i64,
}

#[derive(Serialize, Deserialize)]
struct Earned {
    member: String,
    points: i64,
}

/// A point for each 100 cents. A sale that earns none is filtered out.
fn points(Sale { member, cents }: Sale) -> Result<Option<Earned>> {
    if cents < 0 {
        return Err(Error::row("a refund earns no points"));
    }
    Ok((cents >= 100).then_some(Earned { member, points: cents / 100 }))
}
