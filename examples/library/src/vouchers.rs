//! A Postgres tasklet that trades points for vouchers, a few members in each transaction.

use batchline::{Context, Outcome, PostgresTasklet, Result, sqlx};
use serde::{Deserialize, Serialize};

/// The job's `with`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vouchers {
    cost: i64,
    at_once: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    last_member: String,
    issued: u64,
}

impl PostgresTasklet for Vouchers {
    type State = Progress;

    const HANDS_ON: &[&str] = &["issued"];

    async fn run(
        &self,
        db: &mut sqlx::PgConnection,
        state: Option<Progress>,
        _: &Context,
    ) -> Result<Outcome<Progress>> {
        let Progress { last_member, issued } = state.unwrap_or_default();
        let trade = sqlx::query_as(
            "WITH paid AS (
                 UPDATE balances SET points = points - $1 WHERE member IN (
                     SELECT member FROM balances WHERE member > $2 AND points >= $1 ORDER BY member LIMIT $3)
                 RETURNING member),
             issued AS (INSERT INTO vouchers (member) SELECT member FROM paid)
             SELECT max(member), count(*) FROM paid",
        );
        let (last, count): (Option<String>, i64) =
            trade.bind(self.cost).bind(last_member).bind(self.at_once).fetch_one(db).await?;
        let count = count.unsigned_abs();
        Ok(match last {
            Some(last_member) => {
                Outcome::again(Progress { last_member, issued: issued + count }).changed(count)
            }
            None => Outcome::done().hand_on("issued", issued),
        })
    }
}
