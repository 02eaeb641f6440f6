use std::{
    fs,
    process::Command,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use mongodb::{Client, Database, bson::doc};

use crate::{
    Process, eventually, free_port, is_missing,
    wait::{listens, wait_until},
    watchdog::Folder,
};

/// A MongoDB server on loopback that asks for no password. It accepts fail points.
pub struct Mongo {
    server: Mutex<Option<Process>>,
    folder: Folder,
    port: u16,
    replicates: bool,
    databases: AtomicU32,
}

impl Mongo {
    /// Whether `scripts/with.sh` found that mongod cannot be had. A test that needs it then returns at once.
    pub fn is_missing() -> bool {
        is_missing("mongod")
    }

    /// The one standalone server of this test binary. A test that kills its server uses [`Mongo::start`].
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Mongo> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// A standalone server of the caller's own.
    pub fn start() -> Self {
        Self::launch(false)
    }

    /// A replica set of one node, of the caller's own.
    pub async fn replica_set() -> Self {
        let mongo = Self::launch(true);
        let admin = mongo.connect("admin").await;
        let set = doc! { "_id": "tests", "members": [{ "_id": 0, "host": mongo.address() }] };
        admin.run_command(doc! { "replSetInitiate": set }).await.expect("initiate a replica set");
        eventually("a primary", async || {
            let hello = admin.run_command(doc! { "hello": 1 }).await.ok()?;
            hello.get_bool("isWritablePrimary").ok()?.then_some(())
        })
        .await;
        mongo
    }

    fn launch(replicates: bool) -> Self {
        let (server, databases) = Default::default();
        let mongo = Self { server, folder: Folder::new(), port: free_port(), replicates, databases };
        mongo.restart();
        mongo
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// It names no database, and stays valid with the port of a proxy in place of the server's.
    pub fn url(&self) -> String {
        format!("mongodb://{}/?directConnection=true", self.address())
    }

    /// The name of a database that nobody else is given.
    pub fn database(&self) -> String {
        format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed))
    }

    /// A client of the caller's own, which lives on the caller's runtime.
    pub async fn connect(&self, database: &str) -> Database {
        Client::with_uri_str(self.url()).await.expect("a MongoDB client").database(database)
    }

    /// Crashes the server.
    pub fn kill(&self) {
        self.server.lock().unwrap().take();
    }

    /// Crashes the server if it is running, and starts it on the same port and data.
    pub fn restart(&self) {
        self.kill();
        let data = self.folder.path().join("data");
        fs::create_dir_all(&data).expect("create the data folder");
        let mut command = Command::new("mongod");
        command.arg("--dbpath").arg(data).args(["--port", &self.port.to_string()]);
        command.args(["--bind_ip=127.0.0.1", "--nounixsocket", "--quiet", "--wiredTigerCacheSizeGB=0.25"]);
        for parameter in ["enableTestCommands=1", "diagnosticDataCollectionEnabled=false"] {
            command.args(["--setParameter", parameter]);
        }
        command.args(self.replicates.then_some("--replSet=tests"));
        let server = Process::spawn(command);
        wait_until("mongod to start", || {
            assert_eq!(server.exit_status(), None, "mongod ended");
            listens(self.port)
        });
        *self.server.lock().unwrap() = Some(server);
    }
}
