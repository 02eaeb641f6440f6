//! Brings a run to a fault's cue, strikes, sees that the blow landed, and brings back what it killed.

use std::{fs, path::PathBuf, time::Duration};

use batchline_testkit::{Caught, Verdict};
use tokio::time::sleep;

use super::{
    broker,
    files::Snag,
    fleet::DOCUMENT_WRITES,
    gate::Gate,
    plan::{BEFORE_ASSEMBLY, Cue, Fault, Phase, Strike},
    run::Run,
    target::Target,
};

/// Slow enough that a task which waits for its cue uses up few chunks.
const TICKET_EVERY: Duration = Duration::from_millis(200);
/// Only a report has a tally in it, on the way to a coordinator. The repository gets one with each change to a step.
const TALLY: &str = "\"tally\"";

/// What waits at a cue. Dropping it lets that go on.
enum Held {
    Nothing,
    Task {
        worker: usize,
        _mark: Mark,
    },
    /// Goes on when the strike is over.
    Splitter {
        worker: usize,
    },
    /// Only a kill or a freeze ends its wait.
    Assembler {
        worker: usize,
        _snag: Snag,
    },
    Request(Caught),
}

struct Mark(PathBuf);

impl Drop for Mark {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Run<'_> {
    pub async fn strike(&mut self, strike: &Strike) {
        self.reach(strike.phase).await;
        let held = self.await_cue(strike).await;
        match strike.fault {
            Fault::KillWorker | Fault::FreezeWorker => self.strike_worker(strike, held).await,
            Fault::KillCoordinator => self.kill_coordinators(&[strike.victim % 2], strike, held).await,
            Fault::KillBothCoordinators => self.kill_coordinators(&[0, 1], strike, held).await,
            Fault::FreezeCoordinator => self.fleet.coordinators[strike.victim % 2].freeze(),
            Fault::KillBroker | Fault::WipeBroker | Fault::MemoryAlarm => {
                self.strike_broker(strike, held).await
            }
            Fault::CrashRepository | Fault::CrashTarget => {
                let is_target = strike.fault == Fault::CrashTarget;
                let server = if is_target { &self.target_server } else { &self.repository_server };
                let mongo = self.mongo_server.as_ref().filter(|_| is_target);
                mongo.inspect(|mongo| mongo.kill());
                server.kill();
                drop(held);
                sleep(strike.outage).await;
                server.restart();
                mongo.inspect(|mongo| mongo.restart());
            }
            Fault::CutRepositoryCommit | Fault::CutTargetCommit | Fault::LoseReport => {
                let Held::Request(request) = held else { panic!("{strike:?} caught no request") };
                let is_report = strike.fault == Fault::LoseReport;
                request.cut(if is_report { Verdict::LoseRequest } else { Verdict::LoseReply }).await;
            }
            Fault::PurgeQueues => self.purge(held).await,
            Fault::DeleteQueues => broker::delete_queues(&self.amqp_url).await,
            Fault::DoubleMessages | Fault::LateMessages => self.repeat_messages(strike.fault).await,
            Fault::GarbageMessages => {
                let dropped = || self.fleet.workers.iter().map(|it| it.count_logged("message.dropped")).sum();
                let before: usize = dropped();
                self.publish(&broker::garbage()).await;
                drop(held);
                self.pace_until("a worker to drop garbage", strike.phase, async || dropped() > before).await;
            }
        }
        if strike.cue == Cue::Splitting {
            self.target.open_source().await;
        }
        let is_live = self.repository.finds("SELECT FROM batchline.executions WHERE ended_at IS NULL").await;
        assert!(is_live, "the execution had ended by the end of {strike:?}");
    }

    pub async fn reach(&self, phase: Phase) {
        let what = format!("the job to reach {phase:?}");
        match phase {
            Phase::Start => {}
            Phase::Load | Phase::Close => {
                self.until(&what, async || self.target.finds("SELECT FROM arrivals WHERE is_called").await)
                    .await;
            }
            Phase::Tasklet => {
                self.target.open(Gate::Load).await;
                self.until(&what, async || self.sleeps_in("pass_audit").await).await;
            }
        }
    }

    async fn sleeps_in(&self, function: &str) -> bool {
        self.target.has_backend(&format!("wait_event = 'PgSleep' AND query LIKE '%{function}%'")).await
    }

    /// The worker whose splitter waits at the source's gate.
    async fn splitter(&self) -> Option<usize> {
        for (number, worker) in self.fleet.workers.iter().enumerate() {
            let splits = format!(
                "SELECT FROM batchline.tasks WHERE kind = 'split' AND state = 'running' AND worker_name LIKE '%/{}'",
                worker.process().pid()
            );
            if self.repository.finds(&splits).await && self.sleeps_in("pass_row").await {
                return Some(number);
            }
        }
        None
    }

    /// Lets the job go on, but not out of this phase.
    async fn let_go(&self, phase: Phase, chunks: u32) {
        match phase {
            Phase::Start | Phase::Load => self.target.admit(chunks).await,
            Phase::Close => self.target.open(Gate::Load).await,
            Phase::Tasklet => self.target.open(Gate::Audit).await,
        }
    }

    pub async fn pace_until(&self, what: &str, phase: Phase, holds: impl AsyncFnMut() -> bool) {
        let pace = async {
            loop {
                sleep(TICKET_EVERY).await;
                self.let_go(phase, 1).await;
            }
        };
        tokio::select! {
            () = self.until(what, holds) => {}
            () = pace => {}
        }
    }

    /// Gives the worker of the next task to reach this moment.
    async fn hold(&self, moment: &str, phase: Phase, chunks: u32) -> (usize, Mark) {
        fs::write(self.fleet.holds.join(moment), "").unwrap();
        self.let_go(phase, chunks).await;
        let mark =
            |worker: usize| self.fleet.holds.join(self.fleet.workers[worker].process().pid().to_string());
        let holder = || (0..self.fleet.workers.len()).find(|worker| mark(*worker).exists());
        self.pace_until(&format!("a process to reach {moment}"), phase, async || holder().is_some()).await;
        let worker = holder().unwrap();
        (worker, Mark(mark(worker)))
    }

    async fn await_cue(&self, &Strike { cue, phase, chunks, .. }: &Strike) -> Held {
        let (taps, what) = (&self.fleet.taps, format!("a process to reach {cue}"));
        let mut caught = match cue {
            Cue::After(delay) => {
                self.let_go(phase, chunks).await;
                sleep(delay).await;
                return Held::Nothing;
            }
            Cue::Moment(moment) => {
                let (worker, _mark) = self.hold(moment, phase, chunks).await;
                return Held::Task { worker, _mark };
            }
            Cue::Assembling if !self.job.variant.is_on_s3 => {
                let (worker, mark) = self.hold(BEFORE_ASSEMBLY, phase, chunks).await;
                let snag = Snag::set(&self.stores);
                drop(mark);
                self.until(&what, async || snag.has_draft()).await;
                return Held::Assembler { worker, _snag: snag };
            }
            Cue::Splitting => {
                self.until(&what, async || self.splitter().await.is_some()).await;
                return Held::Splitter { worker: self.splitter().await.unwrap() };
            }
            Cue::InCopy => taps.target.catch(&["FROM STDIN"]),
            Cue::Put => taps.target.catch(&["PUT /"]),
            Cue::Assembling => taps.target.catch(&["<CompleteMultipartUpload"]),
            Cue::InCall => taps.target.catch(&["GET /fees/"]),
            Cue::Documents => match self.job.variant.target {
                Target::DocumentUpsert => taps.target.catch(&DOCUMENT_WRITES[1..]),
                _ => taps.target.catch(&DOCUMENT_WRITES[..1]),
            },
            Cue::DroppingReceipts => taps.target.catch(&["DELETE FROM batchline.receipts WHERE step_run"]),
            Cue::TargetCommit => taps.target.catch(&["; COMMIT"]),
            Cue::RepositoryCommit => taps.repository.catch(&[TALLY, "COMMIT"]),
            Cue::Report => taps.coordinators.catch(&[TALLY]),
        };
        self.let_go(phase, chunks).await;
        self.pace_until(&what, phase, async || !caught.is_empty()).await;
        Held::Request(caught.try_recv().unwrap())
    }

    async fn strike_worker(&mut self, strike: &Strike, held: Held) {
        let workers = &mut self.fleet.workers;
        let victim = match &held {
            Held::Task { worker, .. } | Held::Splitter { worker } | Held::Assembler { worker, .. } => *worker,
            Held::Request(request) => request.client,
            Held::Nothing => {
                (0..workers.len()).filter(|at| !workers[*at].is_frozen).cycle().nth(strike.victim).unwrap()
            }
        };
        let worker = &mut workers[victim];
        if strike.fault == Fault::KillWorker {
            worker.kill();
            drop(held);
            sleep(strike.outage).await;
            return worker.start().await;
        }
        worker.freeze();
        drop(held);
        if strike.cue == Cue::InCopy {
            let starved = "state = 'active' AND query LIKE 'COPY%' AND wait_event = 'ClientRead'";
            self.until("a COPY to wait for its rows", async || self.target.has_backend(starved).await).await;
        }
    }

    async fn kill_coordinators(&mut self, victims: &[usize], strike: &Strike, held: Held) {
        victims.iter().for_each(|victim| self.fleet.coordinators[*victim].kill());
        drop(held);
        self.let_go(strike.phase, 2).await;
        sleep(strike.outage).await;
        for victim in victims {
            self.fleet.coordinators[*victim].start().await;
        }
    }

    async fn strike_broker(&self, strike: &Strike, held: Held) {
        let server = self.broker.as_ref().unwrap();
        let limit_memory = |share| drop(server.ctl(&["set_vm_memory_high_watermark", share]));
        if strike.fault == Fault::MemoryAlarm {
            limit_memory("0");
        } else {
            server.kill();
        }
        drop(held);
        self.let_go(strike.phase, 4).await;
        let probe = [broker::message(0)];
        self.until("the broker to refuse a message", async || !broker::publish(&self.amqp_url, &probe).await)
            .await;
        sleep(strike.outage).await;
        match strike.fault {
            Fault::MemoryAlarm => limit_memory("0.4"),
            Fault::WipeBroker => server.wipe(),
            _ => server.restart(),
        }
    }

    /// A purge of nothing is no fault.
    async fn purge(&self, held: Held) {
        let purged = broker::purge(&self.amqp_url).await;
        drop(held);
        if purged == 0 {
            self.until("a message to purge", async || broker::purge(&self.amqp_url).await > 0).await;
        }
    }

    /// Doubles are for the tasks that are out now. Late ones are for every task there has been, done or not.
    async fn repeat_messages(&self, fault: Fault) {
        let query = match fault {
            Fault::DoubleMessages => {
                "SELECT id FROM batchline.tasks, generate_series(1, 2) WHERE published_at IS NOT NULL"
            }
            _ => "SELECT generate_series(1, max(id)) FROM batchline.tasks",
        };
        let mut tasks: Vec<i64> = Vec::new();
        self.until("a task to repeat", async || {
            tasks = sqlx::query_scalar(query).fetch_all(&self.repository.0).await.unwrap();
            !tasks.is_empty()
        })
        .await;
        self.publish(&tasks.into_iter().map(broker::message).collect::<Vec<_>>()).await;
    }

    async fn publish(&self, messages: &[Vec<u8>]) {
        self.until("the broker to confirm", async || broker::publish(&self.amqp_url, messages).await).await;
    }
}
