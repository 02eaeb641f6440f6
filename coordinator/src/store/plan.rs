//! A step run's partitions and chunks.

use batchline_proto::{self as proto, list_staged_reply::Piece};
use serde::Serialize;
use sqlx::{FromRow, query, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::{Db, Position, storable};
use crate::error::{Error, Result};

const PIECES_PER_PAGE: i64 = 1000;

#[derive(FromRow)]
pub struct Partition {
    pub id: i64,
    pub position: Position,
    pub label: String,
    pub spec: String,
    pub cursor: Option<String>,
    pub next_cut: i64,
}

impl Partition {
    pub fn position_of(&self, cut: i64) -> Position {
        [self.position.as_slice(), &[cut]].concat()
    }
}

/// A chunk that has not committed.
#[derive(Clone, FromRow)]
pub struct Pending {
    pub id: i64,
    pub partition: i64,
    pub position: Position,
    pub place: String,
}

#[derive(Serialize)]
struct NewPartition {
    position: Position,
    label: String,
    spec: String,
}

#[derive(Serialize)]
struct NewChunk {
    id: i64,
    position: Position,
    place: String,
    bounds: String,
    rows: u64,
}

fn new_chunks(chunks: Vec<(Position, proto::Chunk)>) -> Json<Vec<NewChunk>> {
    let row = |(position, chunk): (Position, proto::Chunk)| NewChunk {
        id: chunk.key,
        position,
        place: storable(&chunk.place),
        bounds: chunk.bounds_json,
        rows: chunk.rows,
    };
    Json(chunks.into_iter().map(row).collect())
}

pub async fn partition(db: &mut Db, id: i64) -> Result<Partition> {
    query_as("SELECT * FROM partitions WHERE id = $1")
        .bind(id)
        .fetch_optional(db)
        .await?
        .ok_or_else(Error::stale)
}

pub async fn partition_after(db: &mut Db, run: Uuid, after: i64) -> Result<Option<Partition>> {
    let sql = "SELECT * FROM partitions WHERE step_run = $1 AND id > $2 ORDER BY id LIMIT 1";
    Ok(query_as(sql).bind(run).bind(after).fetch_optional(db).await?)
}

pub async fn add_partitions(
    db: &mut Db,
    run: Uuid,
    new: Vec<(Position, proto::Partition)>,
) -> Result<Vec<Partition>> {
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let row = |(position, partition): (Position, proto::Partition)| NewPartition {
        position,
        label: storable(&partition.label),
        spec: partition.spec_json,
    };
    let sql = "INSERT INTO partitions (step_run, position, label, spec)
        SELECT $1, * FROM jsonb_to_recordset($2) AS new (position bigint[], label text, spec text) RETURNING *";
    Ok(query_as(sql).bind(run).bind(Json(new.into_iter().map(row).collect::<Vec<_>>())).fetch_all(db).await?)
}

pub async fn add_chunks(
    db: &mut Db,
    run: Uuid,
    partition: i64,
    new: Vec<(Position, proto::Chunk)>,
) -> Result<Vec<Pending>> {
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "WITH added AS (
            INSERT INTO chunks (step_run, partition, position, place, bounds, rows)
            SELECT $1, $2, * FROM jsonb_to_recordset($3) AS new (position bigint[], place text, bounds text, rows bigint)
            RETURNING id, partition, position, place)
        SELECT * FROM added ORDER BY position";
    Ok(query_as(sql).bind(run).bind(partition).bind(new_chunks(new)).fetch_all(db).await?)
}

pub async fn save_partition(db: &mut Db, partition: &Partition, split: bool) -> Result<()> {
    let sql = "UPDATE partitions SET spec = $2, cursor = $3, next_cut = $4, split = $5 WHERE id = $1";
    let query = query(sql).bind(partition.id).bind(&partition.spec).bind(&partition.cursor);
    query.bind(partition.next_cut).bind(split).execute(db).await?;
    Ok(())
}

/// Drops a partition's chunks that have not committed, and gives the others their new places.
pub async fn keep_committed(
    db: &mut Db,
    run: Uuid,
    partition: &Partition,
    kept: Vec<(Position, proto::Chunk)>,
) -> Result<()> {
    let sql = "WITH dropped AS (
            DELETE FROM chunks WHERE step_run = $1 AND position BETWEEN $3 AND $4 AND partition = $2 AND written IS NULL)
        UPDATE chunks c SET position = new.position, place = new.place, bounds = new.bounds
        FROM jsonb_to_recordset($5) AS new (id bigint, position bigint[], place text, bounds text)
        WHERE c.id = new.id AND c.partition = $2 AND written IS NOT NULL";
    let query = query(sql)
        .bind(run)
        .bind(partition.id)
        .bind(&partition.position)
        .bind(partition.position_of(i64::MAX));
    query.bind(new_chunks(kept)).execute(db).await?;
    Ok(())
}

#[derive(FromRow)]
struct StoredChunk {
    id: i64,
    place: String,
    bounds: String,
    rows: i64,
    written: Option<i64>,
}

impl From<StoredChunk> for proto::Chunk {
    fn from(StoredChunk { id, place, bounds, rows, written }: StoredChunk) -> proto::Chunk {
        proto::Chunk { key: id, place, bounds_json: bounds, rows: rows as u64, committed: written.is_some() }
    }
}

pub async fn chunks_of(db: &mut Db, run: Uuid, partition: &Partition) -> Result<Vec<proto::Chunk>> {
    let sql = "SELECT id, place, bounds, rows, written FROM chunks
        WHERE step_run = $1 AND position BETWEEN $3 AND $4 AND partition = $2 ORDER BY position";
    let query = query_as(sql)
        .bind(run)
        .bind(partition.id)
        .bind(&partition.position)
        .bind(partition.position_of(i64::MAX));
    Ok(query.fetch_all(db).await?.into_iter().map(|chunk: StoredChunk| chunk.into()).collect())
}

pub async fn uncommitted_among(db: &mut Db, keys: &[i64]) -> Result<Vec<proto::Chunk>> {
    let sql = "SELECT id, place, bounds, rows, written FROM chunks WHERE id = ANY($1) AND written IS NULL ORDER BY position";
    Ok(query_as(sql)
        .bind(keys)
        .fetch_all(db)
        .await?
        .into_iter()
        .map(|chunk: StoredChunk| chunk.into())
        .collect())
}

pub async fn pending(db: &mut Db, run: Uuid) -> Result<Vec<Pending>> {
    let sql = "SELECT id, partition, position, place FROM chunks WHERE step_run = $1 AND written IS NULL ORDER BY position";
    Ok(query_as(sql).bind(run).fetch_all(db).await?)
}

pub async fn unsplit(db: &mut Db, run: Uuid) -> Result<Vec<Partition>> {
    Ok(query_as("SELECT * FROM partitions WHERE step_run = $1 AND NOT split ORDER BY position")
        .bind(run)
        .fetch_all(db)
        .await?)
}

/// The first few of `labels` that no partition has.
pub async fn unplanned(db: &mut Db, run: Uuid, labels: &[String]) -> Result<Vec<String>> {
    let sql = "SELECT unnest($2::text[]) EXCEPT SELECT label FROM partitions WHERE step_run = $1 ORDER BY 1 LIMIT 20";
    Ok(query_scalar(sql).bind(run).bind(labels).fetch_all(db).await?)
}

pub async fn is_done(db: &mut Db, run: Uuid) -> Result<bool> {
    let sql = "SELECT NOT EXISTS (SELECT FROM partitions WHERE step_run = $1 AND NOT split)
        AND NOT EXISTS (SELECT FROM chunks WHERE step_run = $1 AND written IS NULL)";
    Ok(query_scalar(sql).bind(run).fetch_one(db).await?)
}

pub async fn discard(db: &mut Db, run: Uuid) -> Result<()> {
    let sql =
        "WITH gone AS (DELETE FROM chunks WHERE step_run = $1) DELETE FROM partitions WHERE step_run = $1";
    query(sql).bind(run).execute(db).await?;
    Ok(())
}

#[derive(Default)]
pub struct Commits {
    pub keys: Vec<i64>,
    pub claims: Vec<Uuid>,
    pub written: Vec<i64>,
    pub outputs: Vec<Option<Vec<u8>>>,
}

/// Gives the keys that were not marked before. Of their rejects, only the committed attempt's are kept.
pub async fn mark_committed(db: &mut Db, run: Uuid, commits: Commits) -> Result<Vec<i64>> {
    let sql = "WITH marked AS (
            UPDATE chunks c SET written = new.written, output = new.output
            FROM unnest($2::bigint[], $3::uuid[], $4::bigint[], $5::bytea[]) AS new (id, claim, written, output)
            WHERE c.id = new.id AND (c.step_run = $1) IS TRUE AND c.written IS NULL RETURNING c.id, new.claim),
        kept AS (UPDATE rejects r SET state = 'skipped' FROM marked m WHERE r.chunk = m.id AND r.claim = m.claim),
        dropped AS (DELETE FROM rejects r USING marked m WHERE r.chunk = m.id AND r.claim <> m.claim)
        SELECT id FROM marked";
    let query = query_scalar(sql).bind(run).bind(commits.keys).bind(commits.claims).bind(commits.written);
    Ok(query.bind(commits.outputs).fetch_all(db).await?)
}

pub async fn staged(db: &mut Db, instance: i64, step: &str, after: Option<i64>) -> Result<Vec<Piece>> {
    let sql = "SELECT id, written FROM chunks
        WHERE step_run = (SELECT id FROM step_runs WHERE instance = $1 AND step = $2 AND current)
            AND position > coalesce((SELECT position FROM chunks WHERE id = $3), '{}') AND written > 0
        ORDER BY position LIMIT $4";
    let pieces: Vec<(i64, i64)> =
        query_as(sql).bind(instance).bind(step).bind(after).bind(PIECES_PER_PAGE).fetch_all(db).await?;
    Ok(pieces.into_iter().map(|(piece, rows)| Piece { piece, rows: rows as u64 }).collect())
}

pub async fn output(db: &mut Db, chunk: i64) -> Result<Option<Vec<u8>>> {
    Ok(query_scalar("SELECT output FROM chunks WHERE id = $1 AND output IS NOT NULL")
        .bind(chunk)
        .fetch_optional(db)
        .await?)
}

pub async fn drop_outputs(db: &mut Db, run: Uuid) -> Result<()> {
    query("UPDATE chunks SET output = NULL WHERE step_run = $1 AND output IS NOT NULL")
        .bind(run)
        .execute(db)
        .await?;
    Ok(())
}
