//! A step run's partitions and chunks.

use batchline_proto::{self as proto, list_staged_reply::Piece};
use serde::Serialize;
use sqlx::{FromRow, query, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::{Db, Position, storable};
use crate::error::{Error, Result};

const PIECES_PER_PAGE: i64 = 1000;
const UNPLANNED_MAX: i64 = 10_000;

#[derive(FromRow)]
pub struct Partition {
    pub id: i64,
    pub position: Position,
    pub label: String,
    pub spec: String,
    pub cursor: Option<String>,
    pub next_cut: i64,
    pub held: i64,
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
    members: Vec<String>,
    spec: String,
}

#[derive(Serialize)]
struct NewChunk {
    id: i64,
    position: Position,
    place: String,
    bounds: String,
    rows: u64,
    whole: Option<i64>,
}

fn new_chunks(chunks: Vec<(Position, proto::Chunk)>) -> Json<Vec<NewChunk>> {
    let row = |(position, chunk): (Position, proto::Chunk)| NewChunk {
        id: chunk.key,
        position,
        place: storable(&chunk.place),
        bounds: chunk.bounds_json,
        rows: chunk.rows,
        whole: chunk.whole,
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
        members: partition.members.iter().map(|name| storable(name)).collect(),
        spec: partition.spec_json,
    };
    let sql = "INSERT INTO partitions (step_run, position, label, members, spec)
        SELECT $1, * FROM jsonb_to_recordset($2) AS new (position bigint[], label text, members text[], spec text)
        RETURNING *";
    Ok(query_as(sql).bind(run).bind(Json(new.into_iter().map(row).collect::<Vec<_>>())).fetch_all(db).await?)
}

pub async fn add_chunks(
    db: &mut Db,
    run: Uuid,
    partition: i64,
    mut new: Vec<(Position, proto::Chunk)>,
) -> Result<Vec<Pending>> {
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let carried: Vec<_> = new.iter_mut().map(|(_, chunk)| chunk.carried.take()).collect();
    let sql = "WITH added AS (
            INSERT INTO chunks (step_run, partition, position, place, bounds, rows, whole, carried)
            SELECT $1, $2, * FROM ROWS FROM (
                jsonb_to_recordset($3) AS (position bigint[], place text, bounds text, rows bigint, whole bigint),
                unnest($4::bytea[]))
            RETURNING id, partition, position, place)
        SELECT * FROM added ORDER BY position";
    Ok(query_as(sql).bind(run).bind(partition).bind(new_chunks(new)).bind(carried).fetch_all(db).await?)
}

/// The chunks that were stored with no cursor after them yet.
pub async fn held(db: &mut Db, run: Uuid, partition: &Partition) -> Result<Vec<Pending>> {
    let sql = "SELECT id, partition, position, place FROM chunks
        WHERE step_run = $1 AND position BETWEEN $2 AND $3 ORDER BY position";
    let query = query_as(sql).bind(run).bind(partition.position_of(partition.next_cut));
    Ok(query.bind(partition.position_of(i64::MAX)).fetch_all(db).await?)
}

/// Of one partition, or of all.
pub async fn drop_held(db: &mut Db, run: Uuid, partition: Option<i64>) -> Result<()> {
    let sql = "WITH holding AS (
            UPDATE partitions SET held = 0 WHERE step_run = $1 AND held > 0 AND id = coalesce($2, id) RETURNING *)
        DELETE FROM chunks c USING holding p
        WHERE c.step_run = $1 AND c.position BETWEEN p.position || p.next_cut AND p.position || 9223372036854775807";
    query(sql).bind(run).bind(partition).execute(db).await?;
    Ok(())
}

/// Takes a chunk out of what is to be done, and gives it with the chunk that its reader cut.
pub async fn mark_divided(db: &mut Db, key: i64) -> Result<(Position, i64, i64)> {
    let sql = "UPDATE chunks SET written = 0, carried = NULL WHERE id = $1 AND written IS NULL AND NOT begun
        RETURNING position, partition, coalesce(whole, id)";
    query_as(sql).bind(key).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn mark_begun(db: &mut Db, keys: &[i64]) -> Result<()> {
    query("UPDATE chunks SET begun = true WHERE id = ANY($1)").bind(keys).execute(db).await?;
    Ok(())
}

pub async fn save_partition(db: &mut Db, partition: &Partition, split: bool) -> Result<()> {
    let sql =
        "UPDATE partitions SET spec = $2, cursor = $3, next_cut = $4, split = $5, held = $6 WHERE id = $1";
    let query = query(sql).bind(partition.id).bind(&partition.spec).bind(&partition.cursor);
    query.bind(partition.next_cut).bind(split).bind(partition.held).execute(db).await?;
    Ok(())
}

/// Drops a partition's chunks that have not committed, and gives the others, with their pieces, new places.
pub async fn keep_committed(
    db: &mut Db,
    run: Uuid,
    partition: &Partition,
    kept: Vec<(Position, proto::Chunk)>,
) -> Result<()> {
    let sql = "WITH dropped AS (
            DELETE FROM chunks WHERE step_run = $1 AND position BETWEEN $3 AND $4 AND partition = $2
                AND written IS NULL AND NOT begun AND whole IS NULL),
        new AS (SELECT * FROM jsonb_to_recordset($5) AS new (id bigint, position bigint[], place text, bounds text)),
        pieces AS (
            UPDATE chunks c SET position = new.position || c.position[cardinality(new.position) + 1:]
            FROM new JOIN chunks old USING (id)
            WHERE c.step_run = $1 AND c.position > old.position AND c.position < old.position || 9223372036854775807)
        UPDATE chunks c SET position = new.position, place = new.place, bounds = new.bounds
        FROM new WHERE c.id = new.id AND c.partition = $2 AND (written IS NOT NULL OR begun)";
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
    committed: bool,
    #[sqlx(default)]
    carried: Option<Vec<u8>>,
    #[sqlx(default)]
    whole: Option<i64>,
}

impl From<StoredChunk> for proto::Chunk {
    fn from(StoredChunk { id, place, bounds, rows, committed, carried, whole }: StoredChunk) -> proto::Chunk {
        proto::Chunk { key: id, place, bounds_json: bounds, rows: rows as u64, committed, carried, whole }
    }
}

/// As its reader cut them, and without their records.
pub async fn chunks_of(db: &mut Db, run: Uuid, partition: &Partition) -> Result<Vec<proto::Chunk>> {
    let sql = "SELECT id, place, bounds, rows, written IS NOT NULL OR begun AS committed FROM chunks
        WHERE step_run = $1 AND position BETWEEN $3 AND $4 AND partition = $2 AND whole IS NULL ORDER BY position";
    let query = query_as(sql)
        .bind(run)
        .bind(partition.id)
        .bind(&partition.position)
        .bind(partition.position_of(i64::MAX));
    Ok(query.fetch_all(db).await?.into_iter().map(|chunk: StoredChunk| chunk.into()).collect())
}

pub async fn uncommitted_among(db: &mut Db, keys: &[i64]) -> Result<Vec<proto::Chunk>> {
    let sql = "SELECT id, place, bounds, rows, begun AS committed, carried, whole FROM chunks
        WHERE id = ANY($1) AND written IS NULL ORDER BY position";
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

pub async fn pending_among(db: &mut Db, keys: &[i64]) -> Result<Vec<Pending>> {
    let sql = "SELECT id, partition, position, place FROM chunks WHERE id = ANY($1) AND written IS NULL ORDER BY position";
    Ok(query_as(sql).bind(keys).fetch_all(db).await?)
}

pub async fn unsplit(db: &mut Db, run: Uuid) -> Result<Vec<Partition>> {
    Ok(query_as("SELECT * FROM partitions WHERE step_run = $1 AND NOT split ORDER BY position")
        .bind(run)
        .fetch_all(db)
        .await?)
}

/// The first of the partitions in `found`, or of their members, that the plan lacks.
pub async fn unplanned(db: &mut Db, run: Uuid, found: &[proto::Partition]) -> Result<Vec<String>> {
    let names =
        found.iter().flat_map(|it| it.members.iter().chain(it.members.is_empty().then_some(&it.label)));
    let labels: Vec<_> = names.map(|name| storable(name)).collect();
    let sql =
        "SELECT unnest($2::text[]) EXCEPT SELECT unnest(members || label) FROM partitions WHERE step_run = $1
        ORDER BY 1 LIMIT $3";
    Ok(query_scalar(sql).bind(run).bind(labels).bind(UNPLANNED_MAX).fetch_all(db).await?)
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
            UPDATE chunks c SET written = new.written, claim = new.claim, output = new.output, carried = NULL
            FROM unnest($2::bigint[], $3::uuid[], $4::bigint[], $5::bytea[]) AS new (id, claim, written, output)
            WHERE c.id = new.id AND (c.step_run = $1) IS TRUE AND c.written IS NULL RETURNING c.id, new.claim),
        kept AS (UPDATE rejects r SET state = 'skipped' FROM marked m WHERE r.chunk = m.id AND r.claim = m.claim),
        dropped AS (DELETE FROM rejects r USING marked m WHERE r.chunk = m.id AND r.claim <> m.claim)
        SELECT id FROM marked";
    let query = query_scalar(sql).bind(run).bind(commits.keys).bind(commits.claims).bind(commits.written);
    Ok(query.bind(commits.outputs).fetch_all(db).await?)
}

pub async fn staged(db: &mut Db, instance: i64, step: &str, after: Option<i64>) -> Result<Vec<Piece>> {
    let sql = "SELECT id, written, substring(output FOR 8) FROM chunks
        WHERE step_run = (SELECT id FROM step_runs WHERE instance = $1 AND step = $2 AND current)
            AND position > coalesce((SELECT position FROM chunks WHERE id = $3), '{}')
            AND (written > 0 OR output IS NOT NULL)
        ORDER BY position LIMIT $4";
    let pieces: Vec<(i64, i64, Option<[u8; 8]>)> =
        query_as(sql).bind(instance).bind(step).bind(after).bind(PIECES_PER_PAGE).fetch_all(db).await?;
    let piece = |(piece, rows, kind): (_, i64, Option<_>)| Piece {
        piece,
        rows: rows as u64,
        kind: kind.map_or(0, u64::from_be_bytes),
    };
    Ok(pieces.into_iter().map(piece).collect())
}

pub async fn committed(db: &mut Db, run: Uuid, after: Option<i64>) -> Result<Vec<(i64, Uuid)>> {
    let sql = "SELECT id, claim FROM chunks
        WHERE step_run = $1 AND position > coalesce((SELECT position FROM chunks WHERE id = $2), '{}') AND claim IS NOT NULL
        ORDER BY position LIMIT $3";
    Ok(query_as(sql).bind(run).bind(after).bind(PIECES_PER_PAGE).fetch_all(db).await?)
}

pub async fn output(db: &mut Db, chunk: i64) -> Result<Option<Vec<u8>>> {
    Ok(query_scalar("SELECT output FROM chunks WHERE id = $1 AND output IS NOT NULL")
        .bind(chunk)
        .fetch_optional(db)
        .await?)
}

pub async fn drop_outputs(db: &mut Db, run: Uuid) -> Result<()> {
    query("UPDATE chunks SET output = NULL, carried = NULL WHERE step_run = $1 AND (output IS NOT NULL OR carried IS NOT NULL)")
        .bind(run)
        .execute(db)
        .await?;
    Ok(())
}
