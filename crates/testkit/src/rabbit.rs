use std::{
    fs,
    process::Command,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use crate::{
    Authority, Process, free_port,
    wait::{listens, wait_until},
    watchdog::Folder,
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/rabbitmq.sh");
/// Enough for the largest test program, since each further one takes seconds of `rabbitmqctl`.
const SHARED_VHOSTS: u32 = 100;

/// A RabbitMQ node on loopback, with the user `guest`.
pub struct Rabbit {
    node: Mutex<Option<Process>>,
    folder: Folder,
    /// AMQP, Erlang distribution and epmd.
    ports: [u16; 3],
    tls_port: Option<u16>,
    vhosts_at_boot: u32,
    vhosts_taken: AtomicU32,
}

impl Rabbit {
    /// The one broker of this test binary. A test that kills its broker uses [`Rabbit::start`].
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Rabbit> = OnceLock::new();
        SHARED.get_or_init(|| Self::with_vhosts(SHARED_VHOSTS, Some(free_port())))
    }

    /// A broker of the caller's own.
    pub fn start() -> Self {
        Self::with_vhosts(4, None)
    }

    fn with_vhosts(vhosts_at_boot: u32, tls_port: Option<u16>) -> Self {
        let rabbit = Self {
            node: Mutex::new(None),
            folder: Folder::new(),
            ports: [free_port(), free_port(), free_port()],
            tls_port,
            vhosts_at_boot,
            vhosts_taken: AtomicU32::new(0),
        };
        if tls_port.is_some() {
            Authority::shared().issue(rabbit.folder.path());
        }
        rabbit.restart();
        rabbit
    }

    /// The URL of the default virtual host.
    pub fn url(&self) -> String {
        self.url_of("%2f")
    }

    /// The URL of a virtual host that nobody else is given. Its name is the URL's last segment.
    pub fn vhost(&self) -> String {
        let number = self.vhosts_taken.fetch_add(1, Ordering::Relaxed) + 1;
        let name = format!("v{number}");
        if number > self.vhosts_at_boot {
            self.ctl(&["add_vhost", &name]);
            self.ctl(&["set_permissions", "-p", &name, "guest", ".*", ".*", ".*"]);
        }
        self.url_of(&name)
    }

    /// One of the shared broker's URLs, by its TLS port. The certificate is from [`Authority::shared`].
    pub fn over_tls(&self, url: &str) -> String {
        let port = self.tls_port.expect("the shared broker");
        url.replace("amqp:", "amqps:").replace(&format!(":{}/", self.ports[0]), &format!(":{port}/"))
    }

    /// Crashes the broker.
    pub fn kill(&self) {
        self.node.lock().unwrap().take();
        wait_until("RabbitMQ to die", || !self.ports.into_iter().any(listens));
    }

    /// Crashes the broker if it is running, and starts it on the same port and data.
    pub fn restart(&self) {
        self.kill();
        let vhosts = self.vhosts_at_boot.max(self.vhosts_taken.load(Ordering::Relaxed));
        let node = Process::spawn(
            self.script()
                .args(["start", &vhosts.to_string()])
                .args(self.tls_port.map(|port| port.to_string())),
        );
        wait_until("RabbitMQ to start", || {
            assert_eq!(node.exit_status(), None, "RabbitMQ ended");
            listens(self.ports[0]) && self.tls_port.is_none_or(listens)
        });
        *self.node.lock().unwrap() = Some(node);
    }

    /// Crashes the broker and starts it with no queues or messages. Its URLs stay valid.
    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.folder.path().join("data")).expect("erase the broker's data");
        self.restart();
    }

    /// Runs `rabbitmqctl` on this node and returns what it printed. Panics if it fails.
    pub fn ctl(&self, arguments: &[&str]) -> String {
        let output = self.script().arg("ctl").args(arguments).output().expect("run rabbitmqctl");
        assert!(
            output.status.success(),
            "rabbitmqctl {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn url_of(&self, vhost: &str) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/{vhost}", self.ports[0])
    }

    fn script(&self) -> Command {
        let mut script = Command::new(SCRIPT);
        script.arg(self.folder.path()).args(self.ports.map(|port| port.to_string()));
        script
    }
}
