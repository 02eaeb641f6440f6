//! Paces the job from inside the target, so that no fault can come too late.
//!
//! A chunk needs a ticket to commit, and each later step waits for its own gate. All of it is in tables, which
//! outlive a crash of the server where a lock would not. A reader sees no change to a table through its snapshot,
//! so the gate at which it waits, late in its input, is a sequence.

use sqlx::{AssertSqlSafe, PgPool, postgres::PgPoolOptions};

pub const SCHEMA: &str = "CREATE TABLE gates (opened integer); INSERT INTO gates VALUES (0);
    CREATE TABLE tickets (id serial); CREATE SEQUENCE arrivals; CREATE SEQUENCE source_gate;
    CREATE FUNCTION pass(gate integer) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        PERFORM nextval('arrivals');
        WHILE (SELECT opened < gate FROM gates) LOOP
            IF gate = 1 THEN
                EXIT WHEN current_setting('chaos.ticket', true) = 'taken';
                DELETE FROM tickets WHERE id = (SELECT id FROM tickets LIMIT 1 FOR UPDATE SKIP LOCKED);
                EXIT WHEN FOUND;
            END IF;
            PERFORM pg_sleep(0.1);
        END LOOP;
        RETURN set_config('chaos.ticket', 'taken', true) IS NOT NULL;
    END $$;
    CREATE FUNCTION pass_row(line integer) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        WHILE line = 900 AND NOT (SELECT is_called FROM source_gate) LOOP
            PERFORM pg_sleep(0.1);
        END LOOP;
        RETURN true;
    END $$;
    CREATE FUNCTION pass_chunk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pass(1); RETURN NULL; END';
    CREATE FUNCTION pass_audit() RETURNS boolean LANGUAGE sql AS 'SELECT pass(2)';
    CREATE FUNCTION pass_last() RETURNS boolean LANGUAGE sql AS 'SELECT pass(3)'";

#[derive(Clone, Copy)]
pub enum Gate {
    Load = 1,
    Audit,
    Last,
}

/// One connection of the harness's own, made again after a crash.
pub struct Database(pub PgPool);

impl Database {
    pub fn at(url: &str) -> Database {
        Database(PgPoolOptions::new().max_connections(1).connect_lazy(url).unwrap())
    }

    /// Whether the query gives any row.
    pub async fn finds(&self, query: &str) -> bool {
        let rows = sqlx::raw_sql(AssertSqlSafe(query)).fetch_all(&self.0).await;
        !rows.unwrap_or_else(|error| panic!("{query}: {error}")).is_empty()
    }

    /// Whether a backend of this database meets a condition on `pg_stat_activity`.
    pub async fn has_backend(&self, condition: &str) -> bool {
        let ours = "datname = current_database() AND pid <> pg_backend_pid()";
        self.finds(&format!("SELECT FROM pg_stat_activity WHERE {ours} AND {condition}")).await
    }

    /// Opens it and those before it.
    pub async fn open(&self, gate: Gate) {
        self.finds(&format!("UPDATE gates SET opened = {0} WHERE opened < {0}", gate as u8)).await;
    }

    pub async fn open_source(&self) {
        self.finds("SELECT nextval('source_gate')").await;
    }

    /// Tops the unused tickets up to this many.
    pub async fn admit(&self, chunks: u32) {
        self.finds(&format!(
            "INSERT INTO tickets SELECT FROM generate_series(
                 1 + (SELECT count(*) FROM (SELECT FROM tickets FOR UPDATE SKIP LOCKED) unused), {chunks})"
        ))
        .await;
    }
}
