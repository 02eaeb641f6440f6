//! The `mongodb` writer.

mod command;
mod insert;
mod layout;
mod ledger;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, KeySpan, Located, Node, Receipt, Result, Rows, Setup, Sink, Target,
    Terms, Write, async_trait, is_unique_on,
};
use bson::{Document, doc};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;
use uuid::Uuid;

use self::{
    layout::{Encoder, Layout},
    ledger::{Claim, Held, Ledger},
};
use super::{Store, check_collection, error::NO_SUCH_COLLECTION, store::first_batch};

const INSERTS_AT_ONCE: usize = 25_000;
const UPSERTS_AT_ONCE: usize = 5000;
/// A validator explains every field of every refusal, and all that must fit in one reply.
const VALIDATED_AT_ONCE: usize = 1000;
const VALIDATED_FIELDS_AT_ONCE: usize = 20_000;
const UNAUTHORIZED: i32 = 13;
/// MongoDB 5.0, the first whose writes take variables.
const WIRE_VERSION_MIN: i32 = 13;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `mongodb` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// The collection to write to. It is made if it is missing.
    collection: Located<String>,
    /// Update the document with these keys, or insert it.
    upsert: Option<Located<Vec<Located<String>>>>,
    /// With `truncate`, times are cut to milliseconds.
    timestamps: Option<Timestamps>,
    /// Text columns that hold Extended JSON, to be stored as values.
    #[serde(default)]
    json: Vec<Located<String>>,
    /// A text column that holds a JSON object, whose fields join the document.
    spread: Option<Located<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Timestamps {
    Truncate,
}

impl Options {
    fn keys(&self) -> &[Located<String>] {
        self.upsert.as_ref().map_or(&[], |keys| &keys.value)
    }

    fn is_key(&self, name: &str) -> bool {
        self.keys().iter().any(|key| key.value == name)
    }
}

pub fn writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let options: Options = options.read()?;
    check_collection(&options.collection)?;
    if let Some(keys) = options.upsert.as_ref().filter(|keys| keys.is_empty()) {
        return Err(Failure::invalid("`upsert` names no column")
            .on_line(keys.line)
            .advise("write `upsert: [_id]`"));
    }
    let store = Store::clone(&*setup.resources.get(options.resource.as_ref())?);
    Ok(Box::new(Writer {
        store,
        options: Arc::new(options),
        unique: OnceCell::new(),
        is_validated: OnceCell::new(),
    }))
}

struct Writer {
    store: Store,
    options: Arc<Options>,
    unique: OnceCell<Vec<UniqueIndex>>,
    is_validated: OnceCell<bool>,
}

/// Any but that of `_id`.
struct UniqueIndex {
    fields: Vec<String>,
    is_partial: bool,
    is_collated: bool,
}

impl UniqueIndex {
    fn read(index: &Document) -> Option<UniqueIndex> {
        index.get_bool("unique").ok().filter(|unique| *unique)?;
        Some(UniqueIndex {
            fields: index.get_document("key").ok()?.keys().cloned().collect(),
            is_partial: index.contains_key("partialFilterExpression"),
            is_collated: index.contains_key("collation"),
        })
        .filter(|index| index.fields != ["_id"])
    }

    fn is_on_keys(&self, options: &Options) -> bool {
        self.fields.len() == options.keys().len() && self.fields.iter().all(|field| options.is_key(field))
    }
}

impl Writer {
    async fn ledger(&self, cx: &Cx, step_run: Uuid) -> Result<Ledger> {
        Ok(Ledger::new(self.store.link().await?, &self.options.collection, cx, step_run))
    }

    async fn unique_indexes(&self) -> Result<Vec<UniqueIndex>> {
        let list = doc! { "listIndexes": &self.options.collection.value };
        let reply = self.store.link().await?.run_unless(list, Some(NO_SUCH_COLLECTION)).await?;
        Ok(reply.iter().flat_map(first_batch).filter_map(UniqueIndex::read).collect())
    }

    async fn may_have_validator(&self) -> Result<bool> {
        let filter =
            doc! { "name": &self.options.collection.value, "options.validator": { "$exists": true } };
        let list = doc! { "listCollections": 1, "filter": filter };
        let reply = self.store.link().await?.run_unless(list, Some(UNAUTHORIZED)).await?;
        Ok(reply.is_none_or(|reply| first_batch(&reply).next().is_some()))
    }

    /// Whether rows with different keys can still refuse each other.
    fn collides_elsewhere(&self, unique: &[UniqueIndex]) -> bool {
        unique.iter().any(|index| index.is_collated || !index.is_on_keys(&self.options))
    }

    fn check_key_index(&self, unique: &[UniqueIndex]) -> Result<()> {
        let Some(keys) = &self.options.upsert else { return Ok(()) };
        if self.options.is_key("_id")
            || unique.iter().any(|it| !it.is_partial && it.is_on_keys(&self.options))
        {
            return Ok(());
        }
        let collection = &self.options.collection.value;
        let index: Document = keys.iter().map(|key| (key.value.clone(), 1.into())).collect();
        Err(Failure::fatal(format!("collection `{collection}` has no unique index on the keys of `upsert`"))
            .on_line(keys.line)
            .advise(format!("run db.getCollection({collection:?}).createIndex({index}, {{ unique: true }})")))
    }
}

#[async_trait]
impl Target for Writer {
    fn terms(&self) -> Terms {
        let target = format!("collection {} in {}", self.options.collection.value, self.store.name());
        let upserts = self.options.upsert.is_some();
        Terms { ordered: upserts, appends: !upserts, ..Terms::once(target) }
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        // With no schemas, nothing is known of the keys.
        let mut keys_may_repeat = schemas.is_empty();
        for schema in schemas {
            let layout = Layout::new(&self.options, schema)?;
            let keys = layout.identifying();
            let intact = keys.iter().filter(|key| !layout.truncates(**key)).map(|key| schema.field(*key));
            keys_may_repeat |= !keys.is_empty() && !is_unique_on(intact);
        }
        let hello = self.store.link().await?.run(doc! { "isMaster": 1 }).await?;
        if hello.get_i32("maxWireVersion").is_ok_and(|version| version < WIRE_VERSION_MIN) {
            return Err(Failure::fatal(format!("{} is older than MongoDB 5.0", self.store.name())));
        }
        let unique = self.unique_indexes().await?;
        self.check_key_index(&unique)?;
        let may_refuse = cx.skip_limit > 0 || self.options.upsert.is_some();
        Ok(Terms {
            ordered: keys_may_repeat || may_refuse && self.collides_elsewhere(&unique),
            ..self.terms()
        })
    }

    async fn knows(&self, cx: &Cx, step_run: Uuid) -> Result<bool> {
        Ok(self.ledger(cx, step_run).await?.fence_epoch().await?.is_some())
    }

    async fn fence(&self, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        self.ledger(cx, cx.step_run).await?.fence(keys).await
    }

    async fn finish(&self, cx: &Cx) -> Result<()> {
        self.ledger(cx, cx.step_run).await?.finish().await
    }

    async fn discard(&self, cx: &Cx) -> Result<()> {
        self.ledger(cx, cx.step_run).await?.discard().await
    }
}

#[async_trait]
impl Sink for Writer {
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun> {
        let is_validated = *self.is_validated.get_or_try_init(|| self.may_have_validator()).await?;
        Ok(match self.ledger(cx, cx.step_run).await?.claim(cx.chunk, key).await? {
            Claim::Fresh(held) => {
                Begun::Fresh(Box::new(Load { held, options: self.options.clone(), is_validated }))
            }
            Claim::Committed(receipt) => Begun::Committed(Box::new(receipt)),
        })
    }

    async fn key_span(&self, cx: &Cx, rows: &Rows) -> Result<Option<KeySpan>> {
        if self.collides_elsewhere(self.unique.get_or_try_init(|| self.unique_indexes()).await?) {
            return Ok(None);
        }
        let layout = Layout::new(&self.options, rows.batch.schema_ref())?;
        Ok(Encoder::new(&layout, cx, rows, &layout.columns(rows)).span())
    }
}

struct Load {
    held: Held,
    options: Arc<Options>,
    is_validated: bool,
}

#[async_trait]
impl Write for Load {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let layout = Layout::new(&self.options, rows.batch.schema_ref())?;
        let (columns, mut bad) = (layout.columns(rows), Vec::new());
        let mut encoder = Encoder::new(&layout, cx, rows, &columns);
        let inserts = layout.keys.is_empty();
        let at_once = match (self.is_validated, inserts) {
            (true, _) => (VALIDATED_FIELDS_AT_ONCE / columns.len().max(1)).clamp(1, VALIDATED_AT_ONCE),
            (false, true) => INSERTS_AT_ONCE,
            (false, false) => UPSERTS_AT_ONCE,
        };
        while bad.len() as u64 <= cx.skip_limit
            && let Some(batch) = encoder.batch(at_once, &mut bad)
        {
            let refusals = if inserts {
                insert::insert(&mut self.held, &batch, layout.id.is_none()).await?
            } else {
                let update = self.held.command("update").await?;
                command::send(&self.held.ledger.link, &update, "updates", batch.documents()).await?
            };
            bad.extend(
                refusals.into_iter().map(|refusal| rows.bad_row(batch.row(refusal.at), refusal.reason)),
            );
        }
        self.held.release().await?;
        bad.sort_by_key(|row| row.origin);
        Ok(bad)
    }

    async fn commit(self: Box<Self>, _cx: &Cx, receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        self.held.commit(receipt).await.map(|()| None)
    }
}
