//! The processes of one run, and their supervisor.

use std::{env, path::PathBuf, process::Command};

use batchline_testkit::{MockApi, Mongo, Process, S3, Tap, free_port};

use super::{
    api,
    plan::{Cue, Plan},
    turnstile, until,
};
use crate::support::Site;

const UNREACHABLE: i32 = 5;
/// How the commands begin that insert into, and update, the collection `t`.
pub const DOCUMENT_WRITES: [&str; 2] = ["insert\0\x02\0\0\0t\0", "update\0\x02\0\0\0t\0"];

/// A coordinator or a worker, through all its lives.
pub struct Service {
    command: Command,
    /// The earlier ones are kept for their logs.
    lives: Vec<Process>,
    pub is_frozen: bool,
}

impl Service {
    fn new(command: Command) -> Service {
        Service { command, lives: Vec::new(), is_frozen: false }
    }

    pub fn process(&self) -> &Process {
        self.lives.last().unwrap()
    }

    /// Tries again, as a supervisor would, while a server that it needs does not answer.
    pub async fn start(&mut self) {
        self.is_frozen = false;
        self.lives.push(Process::spawn(&mut self.command));
        until("a process to start", async || {
            let Some(status) = self.process().exit_status() else {
                return self.process().stderr().contains(".started");
            };
            assert_eq!(status.code(), Some(UNREACHABLE));
            self.lives.push(Process::spawn(&mut self.command));
            false
        })
        .await;
    }

    pub fn kill(&self) {
        self.assert_alive();
        self.process().kill();
    }

    pub fn freeze(&mut self) {
        self.process().freeze();
        self.is_frozen = true;
    }

    pub fn assert_alive(&self) {
        assert_eq!(self.process().exit_status(), None, "{:?} ended by itself", self.command);
    }

    pub fn count_logged(&self, text: &str) -> usize {
        self.lives.iter().map(|life| life.stderr().matches(text).count()).sum()
    }
}

/// On the ways to the repository, the target and the coordinators. A way that no cue watches is direct.
#[derive(Default)]
pub struct Taps {
    pub repository: Tap,
    pub target: Tap,
    pub coordinators: Tap,
}

pub struct Fleet {
    pub coordinators: Vec<Service>,
    pub workers: Vec<Service>,
    pub taps: Taps,
    /// Where workers look for a moment at which to hold a task.
    pub holds: PathBuf,
    folder: PathBuf,
    ports: [u16; 2],
    api: Option<MockApi>,
}

impl Fleet {
    pub async fn start(
        plan: &Plan,
        site: &Site,
        mongo: Option<&Mongo>,
        repository: &str,
        amqp_url: &str,
    ) -> Fleet {
        let mut fleet = Fleet {
            coordinators: Vec::new(),
            workers: Vec::new(),
            taps: Taps::default(),
            holds: site.path("holds"),
            folder: site.path(""),
            ports: [free_port(), free_port()],
            api: plan.job.variant.needs_api().then(|| api::serve(plan.job.variant.target, &site.url)),
        };
        std::fs::create_dir(&fleet.holds).unwrap();
        for (number, port) in fleet.ports.into_iter().enumerate() {
            let url = match plan.waits_for_any(&[Cue::RepositoryCommit]) {
                true => through(&fleet.taps.repository, repository, number).await,
                false => repository.to_owned(),
            };
            let flags = format!("--database-url {url} --amqp-url {amqp_url} --listen 127.0.0.1:{port}");
            fleet.coordinators.push(Service::new(fleet.command(&format!("coordinator {flags}"))));
        }
        for (number, slots) in plan.slots.iter().enumerate() {
            let target = match plan.waits_for_any(&[Cue::InCopy, Cue::TargetCommit, Cue::DroppingReceipts]) {
                true => through(&fleet.taps.target, &site.url, number).await,
                false => site.url.clone(),
            };
            // So that both coordinators have workers.
            let mut ports = fleet.ports;
            ports.rotate_left(number % 2);
            if plan.waits_for_any(&[Cue::Report]) {
                for port in &mut ports {
                    *port = fleet.taps.coordinators.route(*port, number).await;
                }
            }
            let flags = format!("--coordinator {} --amqp-url {amqp_url} --slots {slots}", addresses(ports));
            let mut command = fleet.command(&format!("worker {flags}"));
            command.env("SHOP_URL", target).env("BATCHLINE_HOLD", &fleet.holds);
            if let Some(mongo) = mongo {
                let tapped = fleet.taps.target.route(mongo.port(), number).await;
                let port = turnstile::route(tapped, &DOCUMENT_WRITES, &site.url).await;
                command.env("MONGO_URL", mongo.url().replace(&mongo.address(), &format!("127.0.0.1:{port}")));
            }
            if plan.job.variant.is_on_s3 {
                command
                    .env("S3_PORT", fleet.taps.target.route(S3::shared().port(), number).await.to_string());
            }
            if let Some(api) = &fleet.api {
                let port = fleet
                    .taps
                    .target
                    .route(api.url().rsplit(':').next().unwrap().parse().unwrap(), number)
                    .await;
                command.env("API_URL", format!("http://127.0.0.1:{port}"));
            }
            fleet.workers.push(Service::new(command));
        }
        futures::future::join_all(
            fleet.coordinators.iter_mut().chain(&mut fleet.workers).map(Service::start),
        )
        .await;
        fleet
    }

    pub fn client(&self, arguments: &str) -> Process {
        Process::spawn(self.command(&format!("{arguments} --json --coordinator {}", addresses(self.ports))))
    }

    /// `CHAOS_BINARY` names another debug build to test.
    fn command(&self, arguments: &str) -> Command {
        let binary = env::var_os("CHAOS_BINARY").unwrap_or(env!("CARGO_BIN_EXE_batchline").into());
        let mut command = Command::new(binary);
        command.args(arguments.split_whitespace()).current_dir(&self.folder).env_clear();
        command
    }
}

fn addresses([first, second]: [u16; 2]) -> String {
    format!("127.0.0.1:{first},127.0.0.1:{second}")
}

/// The URL of the same database by way of a tap.
async fn through(tap: &Tap, url: &str, client: usize) -> String {
    let (host, rest) = url.rsplit_once(':').unwrap();
    let (port, database) = rest.split_once('/').unwrap();
    format!("{host}:{}/{database}", tap.route(port.parse().unwrap(), client).await)
}
