//! One run: start a cluster, submit the job, strike, and compare.

use std::time::Duration;

use batchline_testkit::{Mongo, Postgres, Process, Rabbit, Signal};

use super::{
    PATIENCE, broker,
    files::Buckets,
    fleet::{Fleet, Service},
    gate::{Database, Gate},
    job::{Job, Stores},
    outcome::Outcome,
    plan::{BROKER_OUTAGES, Cue, Fault, Plan},
    servers::{Loan, Servers},
    until,
};
use crate::support::{Output, Site};

/// How long thawed workers have the target to themselves, at the least.
const UNWATCHED: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    pub job: Job,
    pub fleet: Fleet,
    pub client: Process,
    pub repository: Database,
    pub target: Database,
    pub amqp_url: String,
    pub repository_server: Loan<'a, Postgres>,
    pub target_server: Loan<'a, Postgres>,
    pub mongo_server: Option<Loan<'a, Mongo>>,
    /// Only for a run that brings it down.
    pub broker: Option<Loan<'a, Rabbit>>,
    pub stores: Stores,
}

impl<'a> Run<'a> {
    /// `vhost` is the lane's own, on the broker that stays up.
    pub async fn start(
        plan: &Plan,
        servers: &'a Servers,
        vhost: &str,
        expected: Option<&Outcome>,
    ) -> Run<'a> {
        let repository_server = servers.repositories.lend(plan.has_any(&[Fault::CrashRepository]));
        let crashes_target = plan.has_any(&[Fault::CrashTarget]);
        let target_server = servers.targets.lend(crashes_target);
        let mongo_server = plan.job.variant.needs_mongo().then(|| servers.mongos.lend(crashes_target));
        let broker = plan.has_any(&BROKER_OUTAGES).then(|| servers.brokers.lend(true));
        let amqp_url = broker.as_ref().map_or(vhost.to_owned(), |broker| broker.url());
        broker::purge(&amqp_url).await;
        let (site, repository_url) = (Site::on(&target_server).await, repository_server.database().await);
        let mongo = match &mongo_server {
            Some(server) => Some(server.connect(&server.database()).await),
            None => None,
        };
        let (repository, target) = (Database::at(&repository_url), Database::at(&site.url));
        let stores = Stores { site, mongo, buckets: plan.job.variant.is_on_s3.then(Buckets::new) };
        plan.job.install(&stores, plan.chunk, expected).await;
        if !plan.waits_for_any(&[Cue::Splitting]) {
            target.open_source().await;
        }
        let fleet =
            Fleet::start(plan, &stores.site, mongo_server.as_deref(), &repository_url, &amqp_url).await;
        let client = fleet.client("submit job.yaml");
        let run = Run {
            job: plan.job,
            fleet,
            client,
            repository,
            target,
            amqp_url,
            repository_server,
            target_server,
            mongo_server,
            broker,
            stores,
        };
        run.until("the client to follow", async || run.client.stderr().contains("execution 1")).await;
        run
    }

    /// Fails at once if the execution ends first.
    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        until(what, async || {
            assert_eq!(self.client.exit_status(), None, "the client ended before {what}");
            holds().await
        })
        .await;
    }

    pub async fn finish(self, expected: Option<&Outcome>) -> Outcome {
        self.target.open(Gate::Last).await;
        self.client.wait(PATIENCE).await;
        let execution = Output::of(&self.client).await.exits(0).json();
        assert_eq!((&execution["status"], &execution["execution"]), (&"completed".into(), &1.into()));
        self.fleet.coordinators.iter().for_each(|it| it.process().signal(Signal::CONT));
        let outcome = self.outcome(&execution).await;
        outcome.assert_same_as(expected.unwrap_or(&outcome), "at the end");
        self.fleet.coordinators.iter().chain(&self.fleet.workers).for_each(Service::assert_alive);
        if self.thaw().await {
            let execution = Output::of(&self.fleet.client("status 1")).await.exits(0).json();
            self.outcome(&execution).await.assert_same_as(&outcome, "after the thaw");
        }
        assert!(!self.repository.finds("SELECT FROM batchline.executions WHERE id <> 1").await);
        assert!(!self.repository.finds("SELECT FROM batchline.tasks").await, "a task is left");
        outcome
    }

    async fn outcome(&self, execution: &serde_json::Value) -> Outcome {
        let rejects = Output::of(&self.fleet.client("rejects 1")).await.exits(0);
        Outcome::read(self.job, &self.stores, execution, &rejects.stdout).await
    }

    /// Whether any worker was frozen. Returns once those have done all that they will.
    async fn thaw(&self) -> bool {
        let frozen: Vec<_> =
            self.fleet.workers.iter().filter(|it| it.is_frozen).map(Service::process).collect();
        if frozen.is_empty() {
            return false;
        }
        // A coordinator would call them off, and it is the target that must be shown to refuse them.
        let coordinators = || self.fleet.coordinators.iter().map(Service::process);
        coordinators().for_each(Process::freeze);
        frozen.iter().for_each(|worker| worker.signal(Signal::CONT));
        tokio::time::sleep(UNWATCHED).await;
        let is_busy =
            format!("backend_type = 'client backend' AND state_change > now() - interval '{UNWATCHED:?}'");
        until("the target to fall quiet", async || !self.target.has_backend(&is_busy).await).await;
        coordinators().for_each(|coordinator| coordinator.signal(Signal::CONT));
        frozen.iter().for_each(|worker| worker.signal(Signal::TERM));
        for worker in frozen {
            Output::of(worker).await.exits(0);
        }
        true
    }
}
