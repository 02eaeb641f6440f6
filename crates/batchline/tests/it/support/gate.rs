//! Holds a job at a chosen point, for as long as a test likes.

use sqlx::{Connection, PgConnection};

use super::Site;

/// The work of a step that waits at the gate.
pub const WAIT: &str = "sql: { run: 'SELECT true AS passed FROM pg_advisory_xact_lock_shared(7, 7)' }";

/// A table `t`, whose row 55 waits at the gate.
pub const GATED_TABLE: &str = "CREATE TABLE t (n bigint);
    CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7, 7); RETURN NEW; END';
    CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 55) EXECUTE FUNCTION wait()";

pub struct Gate<'a> {
    site: &'a Site,
    holder: PgConnection,
}

impl<'a> Gate<'a> {
    pub async fn shut(site: &'a Site) -> Gate<'a> {
        let mut holder = site.connect().await;
        sqlx::raw_sql("SELECT pg_advisory_lock(7, 7)").execute(&mut holder).await.unwrap();
        Gate { site, holder }
    }

    pub async fn holds(&self, waiters: usize) {
        let query = format!(
            "SELECT count(*) = {waiters} FROM pg_locks l JOIN pg_database d ON d.oid = l.database
             WHERE datname = current_database() AND (classid, objid, objsubid) = (7, 7, 2) AND NOT granted"
        );
        self.site.until(&query).await;
    }

    pub async fn open(self) {
        self.holder.close().await.unwrap();
    }
}
