//! A Postgres writer. Adding to a balance twice would show, and the chunk's transaction rules it out.

use batchline::{Context, PostgresWriter, Result, sqlx};

use crate::Earned;

pub(crate) struct Credit;

impl PostgresWriter for Credit {
    type Row = Earned;

    async fn write(&self, db: &mut sqlx::PgConnection, rows: &[Earned], _: &Context) -> Result<()> {
        let (members, points): (Vec<_>, Vec<_>) = rows.iter().map(|row| (&*row.member, row.points)).unzip();
        let credit = sqlx::query(
            "INSERT INTO balances (member, points)
             SELECT member, sum(points) FROM unnest($1, $2) AS earned(member, points) GROUP BY member
             ON CONFLICT (member) DO UPDATE SET points = balances.points + excluded.points",
        );
        // If a row breaks a constraint, `?` has the engine find that row and reject it.
        credit.bind(members).bind(points).execute(db).await?;
        Ok(())
    }
}
