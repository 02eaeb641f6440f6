//! Serves the records in pages, and the fee on an amount, with a 500 or a 429 now and then.

use batchline_testkit::{MockApi, Reply, Request};
use serde_json::json;

use super::{
    source::{ROWS, fee_of, money},
    target::Target,
    turnstile,
};
use crate::calls::{mishap, number};

const PAGE_ROWS: u64 = 20;
const PAGES: u64 = ROWS / PAGE_ROWS;
/// Late in the input, a splitter waits at the source's gate.
const GATED_PAGE: u64 = 45;

/// `/a` and `/b` each have half of the pages. `database` holds the gates.
pub fn serve(target: Target, database: &str) -> MockApi {
    let database = database.to_owned();
    MockApi::start(move |request| {
        let asked = request.query("page").map_or(1, |_| number(request));
        let (number, pages) = match (mishap(request), request.path()) {
            (Some(mishap), _) => return mishap,
            (_, "/a/pages") => (asked, PAGES / 2),
            (_, "/b/pages") => (PAGES / 2 + asked, PAGES / 2),
            (_, "/pages") => (asked, PAGES),
            (_, path) if path.starts_with("/gate/") => {
                return Reply::json(json!({ "passed": true }))
                    .when(turnstile::pass(database.clone(), "SELECT pass(1)"));
            }
            _ => return fee(request),
        };
        let reply = page(target, number, pages);
        match number {
            GATED_PAGE => reply.when(turnstile::pass(database.clone(), "SELECT pass_row(900)")),
            _ => reply,
        }
    })
}

fn page(target: Target, page: u64, pages: u64) -> Reply {
    let records = (1..=PAGE_ROWS).map(|row| target.record((page - 1) * PAGE_ROWS + row));
    let items: Vec<_> =
        records.map(|it| json!({ "id": it.id, "amount": it.amount(), "status": it.status() })).collect();
    Reply::json(json!({ "items": items, "pages": pages, "next": (page < PAGES).then_some(page + 1) }))
}

/// A negative amount has none.
fn fee(request: &Request) -> Reply {
    let cents = request.path().trim_start_matches("/fees/").replace("%2E", "").replace('.', "").parse();
    cents.map_or(Reply::status(404), |cents| Reply::json(json!({ "fee": money(fee_of(cents)) })))
}
