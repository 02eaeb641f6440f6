//! What stands in for a transaction, in one collection of the target database.
//!
//! A *record* for each key names the one attempt that may commit it, and then holds the receipt. That attempt takes
//! a short *lease* before each command, and the server refuses an update or delete that comes after its lease.
//! Whoever takes a record over waits the lease out, and undoes the inserts that the record's *intents* list.

use std::time::Duration;

use batchline_api::{Cx, Failure, Key, Receipt, Result};
use bson::{Bson, DateTime, Document, RawDocumentBuf, doc};
use mongodb::options::FindOptions;
use serde::{Deserialize, de::DeserializeOwned};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    command::{change, durable, quick},
    insert::{self, Intent},
};
use crate::mongodb::{
    error::DUPLICATE_KEY,
    store::{Link, listed},
};

pub const COLLECTION: &str = "batchline_ledger";
const LEASE_MILLIS: i32 = 5000;
const POLL: Duration = Duration::from_millis(50);

/// One step run's part of the ledger, for one collection, in the hands of one attempt.
#[derive(Clone)]
pub struct Ledger {
    pub link: Link,
    pub collection: String,
    /// The `_id` of the fence, with which those of records and intents begin.
    scope: String,
    claim: String,
    epoch: i64,
}

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "_id")]
    id: String,
    key: Key,
    receipt: Option<String>,
    lease: Option<Lease>,
    /// The attempts that may have written.
    #[serde(default)]
    writers: Vec<String>,
}

#[derive(Deserialize)]
struct Lease {
    by: String,
    until: DateTime,
}

#[derive(Deserialize)]
struct Fence {
    epoch: i64,
}

/// A record that this attempt has claimed.
pub struct Held {
    pub ledger: Ledger,
    record: String,
    intents: u32,
}

pub enum Claim {
    Fresh(Held),
    Committed(Receipt),
}

fn beginning_with(prefix: &str) -> Document {
    doc! { "$gte": prefix, "$lt": format!("{prefix}~") }
}

fn intents_of(record: &str, writer: &str) -> String {
    format!("{}/{writer}/", record.replacen("/record/", "/undo/", 1))
}

impl Ledger {
    pub fn new(link: Link, collection: &str, cx: &Cx, step_run: Uuid) -> Ledger {
        let scope = format!("{step_run}/{:016x}", xxh3_64(collection.as_bytes()));
        Ledger {
            link,
            collection: collection.to_owned(),
            scope,
            claim: cx.claim.to_string(),
            epoch: cx.epoch,
        }
    }

    pub async fn fence_epoch(&self) -> Result<Option<i64>> {
        Ok(self.find::<Fence>(doc! { "_id": &self.scope }).await?.pop().map(|fence| fence.epoch))
    }

    /// The fence is read after the record is made, so either `fence` sees the record or this sees the fence.
    pub async fn claim(&self, chunk: Key, key: Key) -> Result<Claim> {
        let record = format!("{}/record/{chunk}/{key}", self.scope);
        let claimed = self.take(&record, key).await?;
        if self.fence_epoch().await? != Some(self.epoch) {
            return Err(self.shut_out());
        }
        let Some(claimed) = claimed else {
            let found = self.find::<Record>(doc! { "_id": &record }).await?.pop();
            let receipt = found.and_then(|record| record.receipt).ok_or_else(|| self.shut_out())?;
            self.make_durable().await?;
            return self.read_receipt(&receipt).map(Claim::Committed);
        };
        let held = self.held(record);
        held.undo(&claimed).await?;
        held.forget(&claimed).await?;
        Ok(Claim::Fresh(held))
    }

    async fn raise_fence(&self) -> Result<()> {
        let raise =
            doc! { "q": { "_id": &self.scope }, "u": { "$max": { "epoch": self.epoch } }, "upsert": true };
        self.update(raise, durable()).await.map(drop)
    }

    /// Undoes no half-written chunk, since its documents may by now be another run's.
    pub async fn discard(&self) -> Result<()> {
        self.raise_fence().await?;
        self.finish().await
    }

    pub async fn fence(&self, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        self.raise_fence().await?;
        let records = format!("{}/record/", self.scope);
        self.sweep(doc! { "_id": beginning_with(&records) }).await?;
        let wanted =
            doc! { "_id": beginning_with(&records), "key": { "$in": keys }, "receipt": { "$ne": null } };
        let mut committed = self.find::<Record>(wanted).await?;
        self.make_durable().await?;
        committed.sort_by_key(|record| record.key);
        let receipts = committed.into_iter().filter_map(|record| Some((record.key, record.receipt?)));
        receipts.map(|(key, receipt)| Ok((key, self.read_receipt(&receipt)?))).collect()
    }

    /// What a later epoch made stays, in case this close wakes after a restart.
    pub async fn finish(&self) -> Result<()> {
        if self.fence_epoch().await? > Some(self.epoch) {
            return Ok(());
        }
        self.delete(
            doc! { "_id": beginning_with(&format!("{}/", self.scope)), "epoch": { "$lte": self.epoch } },
        )
        .await
    }

    /// A receipt that was read may not yet have reached the journal, or a majority. A durable write behind it has.
    async fn make_durable(&self) -> Result<()> {
        let touch = doc! { "q": { "_id": &self.scope }, "u": { "$currentDate": { "at": true } } };
        self.update(touch, durable()).await.map(drop)
    }

    /// Makes a record this attempt's, unless it has a receipt or a later epoch has it.
    async fn take(&self, record: &str, key: Key) -> Result<Option<Record>> {
        let command = doc! {
            "findAndModify": COLLECTION,
            "query": { "_id": record, "receipt": { "$exists": false }, "epoch": { "$lte": self.epoch } },
            "update": { "$set": { "key": key, "claim": &self.claim, "epoch": self.epoch } },
            "upsert": true,
            "new": true,
            "writeConcern": quick(),
        };
        self.link
            .run_unless(command, Some(DUPLICATE_KEY))
            .await?
            .map_or(Ok(None), |reply| self.modified(reply))
    }

    /// Takes over the uncommitted records that match, and undoes their work.
    async fn sweep(&self, mut filter: Document) -> Result<()> {
        filter.extend(doc! { "receipt": null, "epoch": { "$lte": self.epoch } });
        let mut taken = Vec::new();
        for record in self.find::<Record>(filter).await? {
            taken.extend(self.take(&record.id, record.key).await?);
        }
        for record in taken {
            let held = self.held(record.id.clone());
            let may_repeat = held.undo(&record).await?;
            // A frozen attempt's insert may yet land, and under a new plan only a later fence would remove it.
            if may_repeat {
                held.release().await?;
            } else {
                held.forget(&record).await?;
                self.delete(held.filter()).await?;
            }
        }
        Ok(())
    }

    fn held(&self, record: String) -> Held {
        Held { ledger: self.clone(), record, intents: 0 }
    }

    async fn find<T: DeserializeOwned>(&self, filter: Document) -> Result<Vec<T>> {
        let found = self.link.find_latest(COLLECTION, filter, FindOptions::default()).await?;
        let read = |it: &RawDocumentBuf| bson::deserialize_from_slice(it.as_bytes());
        found.iter().map(|document| read(document).map_err(|error| self.link.garbled(error))).collect()
    }

    fn modified(&self, mut reply: Document) -> Result<Option<Record>> {
        let value = reply.remove("value").unwrap_or(Bson::Null);
        bson::deserialize_from_bson(value).map_err(|error| self.link.garbled(error))
    }

    /// Whether the statement matched.
    async fn update(&self, statement: Document, concern: Document) -> Result<bool> {
        let command = doc! { "update": COLLECTION, "updates": [statement], "writeConcern": concern };
        Ok(change(&self.link, command).await?.get_i32("n").is_ok_and(|matched| matched > 0))
    }

    async fn delete(&self, filter: Document) -> Result<()> {
        let command =
            doc! { "delete": COLLECTION, "deletes": [{ "q": filter, "limit": 0 }], "writeConcern": quick() };
        change(&self.link, command).await.map(drop)
    }

    fn read_receipt(&self, text: &str) -> Result<Receipt> {
        serde_json::from_str(text).map_err(|error| self.link.garbled(error))
    }

    fn shut_out(&self) -> Failure {
        Failure::lost(format!("a later attempt in {} has shut this one out", self.link.store.name()))
    }
}

impl Held {
    fn filter(&self) -> Document {
        doc! { "_id": &self.record, "claim": &self.ledger.claim, "receipt": { "$exists": false } }
    }

    /// Takes a lease, and gives the start of a durable, unordered command on the target that others can wait for.
    pub async fn command(&self, verb: &str) -> Result<Document> {
        let Ledger { link, claim, collection, .. } = &self.ledger;
        let renew = doc! {
            "findAndModify": COLLECTION,
            "query": self.filter(),
            "update": [{ "$set": {
                "lease": { "by": claim, "until": { "$add": ["$$NOW", LEASE_MILLIS] } },
                "writers": { "$setUnion": [{ "$ifNull": ["$writers", []] }, [claim]] },
            } }],
            "new": true,
            "writeConcern": quick(),
        };
        let record = self.ledger.modified(link.run(renew).await?)?;
        let until = record.and_then(|record| record.lease).ok_or_else(|| self.ledger.shut_out())?.until;
        let mut command =
            doc! { verb: collection, "ordered": false, "comment": claim, "writeConcern": durable() };
        // The server works out variables before it writes, and fails on this one once the time is past.
        if verb != "insert" {
            command.insert(
                "let",
                doc! { "lease": { "$toInt": { "$cond": [{ "$lt": ["$$NOW", until] }, "1", "over"] } } },
            );
        }
        Ok(command)
    }

    /// Says that no command is on its way, so that a successor need not wait.
    pub async fn release(&self) -> Result<()> {
        let mine = doc! { "_id": &self.record, "lease.by": &self.ledger.claim };
        self.ledger.update(doc! { "q": mine, "u": { "$unset": { "lease": true } } }, quick()).await.map(drop)
    }

    /// Comes before the lease of the insert that it announces, so that whoever takes over afterwards finds it.
    pub async fn announce(&mut self, intent: &Intent) -> Result<()> {
        let Ledger { link, claim, epoch, .. } = &self.ledger;
        self.intents += 1;
        let mut document = bson::serialize_to_document(intent).map_err(|error| link.garbled(error))?;
        document.extend(
            doc! { "_id": format!("{}{}", intents_of(&self.record, claim), self.intents), "epoch": epoch },
        );
        change(link, doc! { "insert": COLLECTION, "documents": [document], "writeConcern": quick() })
            .await
            .map(drop)
    }

    /// A lost connection leaves the outcome unknown, and is transient: the next attempt finds the receipt or not.
    pub async fn commit(self, receipt: &Receipt) -> Result<()> {
        let set = doc! { "$set": { "receipt": serde_json::json!(receipt).to_string() } };
        if !self.ledger.update(doc! { "q": self.filter(), "u": set }, durable()).await? {
            return Err(self.ledger.shut_out());
        }
        // The chunk has committed whatever becomes of this, and `finish` takes what it leaves.
        if self.intents > 0 {
            let _ = self.forget_intents(&self.ledger.claim).await;
        }
        Ok(())
    }

    async fn forget_intents(&self, writer: &str) -> Result<()> {
        self.ledger.delete(doc! { "_id": beginning_with(&intents_of(&self.record, writer)) }).await
    }

    /// Gives whether it can safely be done again later, which holds for ids that no other chunk can use.
    async fn undo(&self, record: &Record) -> Result<bool> {
        if record.writers.is_empty() {
            return Ok(false);
        }
        self.outwait().await?;
        let mut may_repeat = true;
        for writer in &record.writers {
            let intents = doc! { "_id": beginning_with(&intents_of(&self.record, writer)) };
            for intent in self.ledger.find::<Intent>(intents).await? {
                insert::undo(self, &intent).await?;
                may_repeat &= intent.is_derived();
            }
        }
        Ok(may_repeat)
    }

    async fn forget(&self, record: &Record) -> Result<()> {
        if record.writers.is_empty() {
            return Ok(());
        }
        let clear = doc! { "q": self.filter(), "u": { "$unset": { "writers": true, "lease": true } } };
        if !self.ledger.update(clear, quick()).await? {
            return Err(self.ledger.shut_out());
        }
        for writer in &record.writers {
            self.forget_intents(writer).await?;
        }
        Ok(())
    }

    /// Waits until the last lease is given back, or is over with no command of its own still running.
    async fn outwait(&self) -> Result<()> {
        let admin = self.ledger.link.admin();
        loop {
            let record = self.ledger.find::<Record>(self.filter()).await?.pop();
            let Some(Lease { by, until }) = record.ok_or_else(|| self.ledger.shut_out())?.lease else {
                return Ok(());
            };
            if admin.run(doc! { "hello": 1 }).await?.get_datetime("localTime").is_ok_and(|now| *now > until) {
                let running =
                    admin.run(doc! { "currentOp": 1, "$ownOps": true, "command.comment": by }).await?;
                if listed(&running, "inprog").next().is_none() {
                    return Ok(());
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
