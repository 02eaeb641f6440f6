//! The `mongodb` resource, and the only code that calls the driver.

use std::{path::Path, sync::Arc, time::Duration};

use batchline_api::{
    Component, Failure, Kind, Located, Node, Probe, Resource, Result, expand_variables, quote,
};
use bson::{Document, RawDocumentBuf};
use futures::{TryStreamExt, future::BoxFuture};
use mongodb::{
    Client, Database,
    error::{Error, ErrorKind},
    options::{
        ClientOptions, ConnectionString, FindOptions, ReadConcern, ReadPreference, ServerMonitoringMode,
    },
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{error, lag};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(15);
const IDLE_TIME_MAX: Duration = Duration::from_secs(30);

/// A MongoDB database that jobs may use. It connects when first needed, and its clones share their connections.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    name: String,
    url: ConnectionString,
    database: String,
    client: Mutex<Option<Client>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A `mongodb://` or `mongodb+srv://` URL. `${NAME}` comes from the environment.
    url: Located<String>,
    /// Default: the one in the URL.
    database: Option<Located<String>>,
}

impl Resource for Store {
    const KIND: &str = "mongodb";

    type Options = Options;

    fn build(name: &str, options: &Node, _folder: &Path) -> Result<Store> {
        let Options { url, database } = options.read()?;
        let database = database.as_ref().map(expand_variables).transpose()?;
        Store::from_url(name, &expand_variables(&url)?, database).map_err(|failure| failure.on_line(url.line))
    }

    fn probe(&self, probe: &Component) -> Result<Box<dyn Probe>> {
        lag::probe(self, probe)
    }

    /// The driver cannot trim its pool, so the client goes. Its connections close with its last [`Link`].
    fn rest(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.0.client.lock().await.take()) })
    }
}

impl Store {
    /// With no `database`, the URL must name one.
    pub fn from_url(name: &str, url: &str, database: Option<String>) -> Result<Store> {
        // With a bare `?` in a password, its start would be taken for a host and a database, which errors name.
        let is_ambiguous = url.split_once('?').is_some_and(|(_, options)| options.contains('@'));
        // The parser's own message may quote the URL, which holds the password.
        let url = ConnectionString::parse(url).ok().filter(|_| !is_ambiguous).ok_or_else(|| {
            Failure::fatal(format!("the URL of `{name}` is not valid")).advise(
                "write mongodb://USER:PASSWORD@HOST:PORT/ or mongodb+srv://USER:PASSWORD@HOST/, with special \
                 characters percent-encoded",
            )
        })?;
        let database = database.or_else(|| url.default_database.clone()).ok_or_else(|| {
            Failure::fatal(format!("`{name}` names no database")).advise("add `database:` beside `url:`")
        })?;
        if database.is_empty() || database.contains(['/', '\\', '.', ' ', '"', '$', '\0']) {
            return Err(Failure::invalid(format!("{} is not the name of a database", quote(&database))));
        }
        Ok(Store(Arc::new(Shared { name: name.to_owned(), url, database, client: Mutex::default() })))
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) async fn link(&self) -> Result<Link> {
        let mut slot = self.0.client.lock().await;
        let client = match &*slot {
            Some(client) => client.clone(),
            None => slot.insert(self.drive(connect(self.0.url.clone())).await?).clone(),
        };
        Ok(Link { store: self.clone(), database: client.database(&self.0.database) })
    }

    /// A driver future must run to its end, even when the task that waits for it is dropped.
    async fn drive<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T> {
        let done = tokio::spawn(work).await.map_err(|error| self.failure(Kind::Lost, &error.to_string()))?;
        done.map_err(|error| {
            let (kind, message) = error::classify(&error);
            self.failure(kind, &message)
        })
    }

    pub(super) fn failure(&self, kind: Kind, message: &str) -> Failure {
        Failure::new(kind, format!("{}: {}", self.name(), message.replace('\0', "\\0")))
    }
}

async fn connect(url: ConnectionString) -> Result<Client, Error> {
    let mut options = ClientOptions::parse(url).await?;
    options.app_name.get_or_insert_with(|| "batchline".to_owned());
    options.server_selection_timeout.get_or_insert(CONNECT_TIME_MAX);
    options.max_idle_time.get_or_insert(IDLE_TIME_MAX);
    // Streaming would hold a second connection to every server.
    options.server_monitoring_mode.get_or_insert(ServerMonitoringMode::Poll);
    // Each task uses one connection at a time, so slots are the cap.
    options.max_pool_size.get_or_insert(u32::from(u16::MAX));
    Client::with_options(options)
}

/// Keeps a client's connections open while it lives.
#[derive(Clone)]
pub(super) struct Link {
    pub store: Store,
    database: Database,
}

impl Link {
    pub fn admin(&self) -> Link {
        Link { store: self.store.clone(), database: self.database.client().database("admin") }
    }

    pub fn garbled(&self, error: impl std::fmt::Display) -> Failure {
        self.store.failure(Kind::Fatal, &format!("unexpected BSON: {error}"))
    }

    /// Runs a command on the primary.
    pub async fn run(&self, command: Document) -> Result<Document> {
        Ok(self.run_unless(command, None).await?.unwrap_or_default())
    }

    /// Gives `None` if the server answers with the error code `expected`.
    pub async fn run_unless(&self, command: Document, expected: Option<i32>) -> Result<Option<Document>> {
        let database = self.database.clone();
        let is_expected =
            move |error: &Error| matches!(&*error.kind, ErrorKind::Command(it) if Some(it.code) == expected);
        let work = async move {
            match database.run_command(command).await {
                Err(error) if is_expected(&error) => Ok(None),
                reply => reply.map(Some),
            }
        };
        self.store.drive(work).await
    }

    pub async fn run_raw(&self, command: Vec<u8>) -> Result<Document> {
        let command = RawDocumentBuf::from_bytes(command).map_err(|error| self.garbled(error))?;
        let database = self.database.clone();
        self.store.drive(async move { database.run_raw_command(command).await }).await
    }

    /// Reads from wherever the URL prefers.
    pub async fn find(
        &self,
        collection: &str,
        filter: Document,
        options: FindOptions,
    ) -> Result<Vec<RawDocumentBuf>> {
        let collection = self.database.collection::<RawDocumentBuf>(collection);
        let work = async move { collection.find(filter).with_options(options).await?.try_collect().await };
        self.store.drive(work).await
    }

    /// Sees every write so far, whatever the URL prefers.
    pub async fn find_latest(
        &self,
        collection: &str,
        filter: Document,
        mut options: FindOptions,
    ) -> Result<Vec<RawDocumentBuf>> {
        options.selection_criteria = Some(ReadPreference::Primary.into());
        options.read_concern = Some(ReadConcern::local());
        self.find(collection, filter, options).await
    }
}

/// The documents in an array of a reply.
pub(super) fn listed<'a>(reply: &'a Document, field: &str) -> impl Iterator<Item = &'a Document> + use<'a> {
    reply.get_array(field).ok().into_iter().flatten().filter_map(|item| item.as_document())
}

/// What a `list` command found.
pub(super) fn first_batch(reply: &Document) -> impl Iterator<Item = &Document> {
    reply.get_document("cursor").ok().into_iter().flat_map(|cursor| listed(cursor, "firstBatch"))
}
