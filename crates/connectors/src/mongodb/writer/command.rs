//! Write commands, and what their replies say.

use std::io::Write;

use batchline_api::{Kind, Result};
use bson::{Document, doc, spec::ElementType};

use crate::mongodb::{
    cells::{framed, put_fields, put_name},
    error,
    store::{Link, listed},
};

/// Survives a crash and an election. On a standalone server it waits for the journal.
pub fn durable() -> Document {
    doc! { "w": "majority" }
}

/// For what matters only if a later durable write survives, which it then survives too.
pub fn quick() -> Document {
    doc! { "w": 1 }
}

/// One document or statement that the server would not take.
pub struct Refusal {
    pub at: usize,
    pub code: i32,
    pub reason: String,
}

/// Sends `command` with ready documents as its array `list`.
pub async fn send<'a>(
    link: &Link,
    command: &Document,
    list: &str,
    documents: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<Refusal>> {
    let (mut bytes, mut count) = (Vec::new(), 0);
    let built = framed(&mut bytes, |out| {
        put_fields(out, command)?;
        put_name(out, ElementType::Array, list);
        framed(out, |out| {
            for document in documents {
                out.push(ElementType::EmbeddedDocument as u8);
                let _ = write!(out, "{count}\0");
                out.extend_from_slice(document);
                count += 1;
            }
        });
        Ok::<_, String>(())
    });
    built.map_err(|error| link.garbled(error))?;
    let refusals = refusals(link, &link.run_raw(bytes).await?)?;
    match refusals.iter().all(|refusal| refusal.at < count) {
        true => Ok(refusals),
        false => Err(link.garbled("a refusal of a document that was not sent")),
    }
}

/// Runs a write that has no row to blame, and gives its reply.
pub async fn change(link: &Link, command: Document) -> Result<Document> {
    let reply = link.run(command).await?;
    match refusals(link, &reply)?.first() {
        Some(refusal) => Err(link.store.failure(Kind::Fatal, &refusal.reason)),
        None => Ok(reply),
    }
}

/// Fails for any error that is not one document's fault.
fn refusals(link: &Link, reply: &Document) -> Result<Vec<Refusal>> {
    let read = |error: &Document| {
        let at = error.get_i32("index").unwrap_or(0).unsigned_abs() as usize;
        let code = error.get_i32("code").unwrap_or(0);
        // A server that has many errors to tell leaves the later messages empty.
        let message = error.get_str("errmsg").ok().filter(|message| !message.is_empty());
        let mut reason =
            message.map_or_else(|| format!("MongoDB refused it with error {code}"), str::to_owned);
        if let Ok(details) = error.get_document("errInfo").and_then(|info| info.get_document("details")) {
            reason = format!("{reason}: {details}");
        }
        Refusal { at, code, reason: reason.replace('\0', "\\0").chars().take(600).collect() }
    };
    let refusals: Vec<_> = listed(reply, "writeErrors").map(read).collect();
    let unconfirmed = reply.get_document("writeConcernError").ok().map(read);
    match refusals.iter().find(|it| !error::is_of_one_document(it.code)).or(unconfirmed.as_ref()) {
        Some(it) if it.code == error::LEASE_OVER => {
            Err(link.store.failure(Kind::Transient, "a write reached the server after its lease was over"))
        }
        Some(it) => Err(link.store.failure(error::kind_of_code(it.code), &it.reason)),
        None => Ok(refusals),
    }
}
