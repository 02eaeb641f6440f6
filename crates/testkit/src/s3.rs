use std::{
    fs,
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    process::Command,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::{
    Error, ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use crate::{Process, free_port, is_missing, wait::wait_until, watchdog::Folder};

/// The parts of the server. Each has a port for HTTP and one for gRPC.
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];

/// SeaweedFS on loopback, with one bucket. It checks signatures and heeds `If-Match` and `If-None-Match`.
pub struct S3 {
    server: Process,
    _folder: Folder,
    port: u16,
    client: AmazonS3,
    runtime: Runtime,
    prefixes: AtomicU32,
}

impl S3 {
    pub const BUCKET: &str = "tests";
    pub const KEY_ID: &str = "test-key-id";
    pub const SECRET: &str = "test-secret-key";

    /// Whether `scripts/with.sh` found that SeaweedFS cannot be had. A test that needs it then returns at once.
    pub fn is_missing() -> bool {
        is_missing("weed")
    }

    /// The one server of this test binary.
    pub fn shared() -> &'static S3 {
        static SHARED: OnceLock<S3> = OnceLock::new();
        SHARED.get_or_init(S3::start)
    }

    fn start() -> S3 {
        let ports = PARTS.map(|part| (part, free_port(), free_port()));
        let [.., (_, filer, _), (_, port, _)] = ports;
        // No option moves these sockets.
        let sockets = ports.map(|(part, _, grpc)| format!("/tmp/seaweedfs-{part}-grpc-{grpc}.sock"));
        let folder = Folder::with_last_act(&format!("rm -f {}", sockets.join(" ")));
        let credentials = [json!({ "accessKey": S3::KEY_ID, "secretKey": S3::SECRET })];
        let user =
            json!({ "name": "tests", "credentials": credentials, "actions": ["Read", "Write", "List"] });
        fs::write(folder.path().join("s3.json"), json!({ "identities": [user] }).to_string())
            .expect("write the server's users");
        let mut command = Command::new("weed");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(folder.path()).args(["server", "-dir=.", "-s3", "-s3.config=s3.json"]);
        command.args([
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
        ]);
        command.args(["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        command.args(["-volume.max=100", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=1024"]);
        for (part, http, grpc) in ports {
            command.args([format!("-{part}.port={http}"), format!("-{part}.port.grpc={grpc}")]);
        }
        let client = AmazonS3Builder::new()
            .with_endpoint(format!("http://127.0.0.1:{port}"))
            .with_allow_http(true)
            .with_bucket_name(S3::BUCKET)
            .with_access_key_id(S3::KEY_ID)
            .with_secret_access_key(S3::SECRET);
        let s3 = S3 {
            server: Process::spawn(command),
            _folder: folder,
            port,
            client: client.build().expect("an S3 client"),
            runtime: Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime"),
            prefixes: AtomicU32::new(0),
        };
        s3.wait_for("SeaweedFS to make a bucket", || make_bucket(filer).unwrap_or(false));
        s3.wait_for("SeaweedFS to take an object", || {
            s3.wait(s3.client.put(&"ready".into(), "1".into())).is_ok()
        });
        s3
    }

    fn wait_for(&self, what: &str, done: impl Fn() -> bool) {
        wait_until(what, || {
            assert_eq!(self.server.exit_status(), None, "weed ended: {}", self.server.stderr());
            done()
        });
    }

    /// On a thread of its own, so that tests with a runtime and without can both call it.
    fn wait<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        thread::scope(|scope| scope.spawn(|| self.runtime.block_on(future)).join()).expect("an S3 call")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// An empty root that nobody else is given.
    pub fn prefix(&'static self) -> Prefix {
        Prefix { s3: self, name: format!("test-{}", self.prefixes.fetch_add(1, Ordering::Relaxed)) }
    }
}

/// To the filer a bucket is a folder.
fn make_bucket(filer: u16) -> io::Result<bool> {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, filer))?, String::new());
    write!(stream, "POST /buckets/{}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n", S3::BUCKET)?;
    stream.read_to_string(&mut reply)?;
    Ok(reply.starts_with("HTTP/1.0 201"))
}

/// One test's part of the bucket. Its calls block, and take paths that are relative to it.
#[derive(Clone)]
pub struct Prefix {
    s3: &'static S3,
    name: String,
}

impl Prefix {
    /// What follows a resource's name in `batchline.yaml`: `{ files: { root: ... } }`.
    pub fn resource(&self) -> String {
        self.resource_at(self.s3.port)
    }

    /// The same, by way of a proxy on loopback.
    pub fn resource_at(&self, port: u16) -> String {
        let place = format!("root: 's3://{}/{}', endpoint: 'http://127.0.0.1:{port}'", S3::BUCKET, self.name);
        format!(
            "{{ files: {{ {place}, access_key_id: {}, secret_access_key: {} }} }}",
            S3::KEY_ID,
            S3::SECRET
        )
    }

    fn key(&self, path: &str) -> Path {
        Path::parse(format!("{}/{path}", self.name)).expect("a key")
    }

    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.put_all([(path.to_owned(), bytes.into())]);
    }

    pub fn put_all(&self, objects: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let put = |(path, bytes): (String, Vec<u8>)| async move {
            self.s3.client.put(&self.key(&path), bytes.into()).await
        };
        let puts: Vec<_> = objects.into_iter().map(put).collect();
        self.s3
            .wait(stream::iter(puts).buffer_unordered(16).try_collect::<Vec<_>>().boxed())
            .expect("put objects");
    }

    pub fn get(&self, path: &str) -> Option<Vec<u8>> {
        match self.s3.wait(async { self.s3.client.get(&self.key(path)).await?.bytes().await }) {
            Err(Error::NotFound { .. }) => None,
            bytes => Some(bytes.expect("get an object").into()),
        }
    }

    pub fn delete(&self, path: &str) {
        self.s3.wait(self.s3.client.delete(&self.key(path))).expect("delete an object");
    }

    /// Every object's path, at any depth, in order.
    pub fn paths(&self) -> Vec<String> {
        let found = self.s3.client.list(Some(&self.key("")));
        let paths = found.map_ok(|it| it.location.as_ref()[self.name.len() + 1..].to_owned());
        let mut paths: Vec<_> = self.s3.wait(paths.try_collect()).expect("list objects");
        paths.sort();
        paths
    }
}
