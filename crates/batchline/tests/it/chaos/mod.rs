//! Jobs under seeded faults, on real processes and servers. Each must end by itself, as an undisturbed run does.

mod api;
mod broker;
mod files;
mod fleet;
mod gate;
mod job;
mod limit;
mod outcome;
mod plan;
mod run;
mod servers;
mod source;
mod strike;
mod target;
mod turnstile;

use std::{
    collections::{BTreeMap, HashMap},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use batchline_testkit::{Mongo, Postgres, Rabbit, S3};

use self::{
    job::{VARIANTS, Variant},
    outcome::Outcome,
    plan::{BROKER_OUTAGES, Cue, Fault, MOMENTS, Phase, Plan},
    run::Run,
    servers::Servers,
};
use crate::support::Site;

/// Room for several leases to run out in turn, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(150);
/// Many runs wait at once, so they look seldom.
const POLL: Duration = Duration::from_millis(50);
const SEEDS_MAX: u64 = 1_000_000;

#[test]
fn a_few_seeds() {
    let kills = MOMENTS[1..].iter().map(|moment| (Fault::KillWorker, Cue::Moment(moment)));
    let others = [
        (Fault::FreezeWorker, Cue::Moment("before_begin")),
        (Fault::FreezeWorker, Cue::InCopy),
        (Fault::CrashRepository, Cue::Moment("before_ack")),
        (Fault::CutTargetCommit, Cue::TargetCommit),
    ];
    let plans: Vec<_> =
        others.into_iter().chain(kills).map(|it| first_quick_plan_with("append", it)).collect();
    play_all(&plans, 4);
}

#[test]
fn a_seed_of_each_connector() {
    let lost_report = (Fault::KillWorker, Cue::Moment("after_commit"));
    let names = ["table-upsert", "debit", "pair", "mongo-read", "mongo-insert", "mongo-upsert", "limit"];
    let mut plans = names.map(|name| first_quick_plan_with(name, lost_report)).to_vec();
    plans.push(first_quick_plan_with("snapshot", (Fault::KillWorker, Cue::Splitting)));
    plans.insert(0, first_quick_plan_with("http-pipeline", (Fault::KillWorker, Cue::InCall)));
    plans.insert(0, first_quick_plan_with("file", (Fault::KillWorker, Cue::Assembling)));
    plans.retain(can_be_played);
    play_all(&plans, 4);
}

#[test]
#[ignore = "takes minutes: run `make chaos`"]
fn many_seeds() {
    let [first, runs, lanes] = ["CHAOS_SEED", "CHAOS_RUNS", "CHAOS_LANES"].map(|name| {
        let number = std::env::var(name).ok().and_then(|text| text.parse::<u64>().ok());
        number.unwrap_or_else(|| panic!("set {name} to a whole number, as `make chaos` does"))
    });
    let version = block_on(async { Site::on(Postgres::shared()).await.row("SHOW server_version").await });
    println!(
        "Postgres {version}, RabbitMQ {}",
        Rabbit::shared().ctl(&["eval", "list_to_atom(rabbit_misc:version())."]).trim()
    );
    let names = std::env::var("CHAOS_VARIANT").unwrap_or_default();
    let named: Vec<_> = names.split_whitespace().map(Variant::named).collect();
    let variants = if named.is_empty() { VARIANTS } else { &named };
    let plan = |seed| Plan::of(seed, variants[seed as usize % variants.len()]);
    // Words from a plan as it is printed, such as `FreezeWorker at COPY`.
    let having = std::env::var("CHAOS_HAVING").unwrap_or_default();
    let plans = (first..first + SEEDS_MAX).map(plan).filter(|plan| plan.to_string().contains(&having));
    let plans: Vec<_> = plans.take(runs as usize).collect();
    assert_eq!(plans.len() as u64, runs, "too few plans have {having:?}");
    play_all(&plans.into_iter().filter(can_be_played).collect::<Vec<_>>(), lanes.max(1));
}

fn can_be_played(plan: &Plan) -> bool {
    let variant = plan.job.variant;
    !(variant.needs_mongo() && Mongo::is_missing() || variant.is_on_s3 && S3::is_missing())
}

fn first_quick_plan_with(variant: &str, (fault, cue): (Fault, Cue)) -> Plan {
    let variant = Variant::named(variant);
    let phase = match cue {
        Cue::Splitting => Phase::Start,
        Cue::Assembling => Phase::Close,
        _ => Phase::Load,
    };
    // The engine's own faults are tried on the plain append, so the other variants are spared the slow ones.
    let is_plain = |plan: &Plan| {
        !plan.job.staged
            && plan.strikes.len() == plan.count(Fault::KillWorker) + plan.count(Fault::CutTargetCommit)
    };
    let suits = |plan: &Plan| {
        (variant.name == "append" || is_plain(plan))
            && !plan.has_any(&BROKER_OUTAGES)
            && !plan.has_any(&[Fault::FreezeCoordinator, Fault::DeleteQueues])
            && plan.count(Fault::FreezeWorker) == usize::from(fault == Fault::FreezeWorker)
            && plan.strikes.iter().any(|it| (it.fault, it.cue, it.phase) == (fault, cue, phase))
    };
    (1..).map(|seed| Plan::of(seed, variant)).find(suits).unwrap()
}

/// Plays `lanes` of them at once, and fails if any did.
fn play_all(plans: &[Plan], lanes: u64) {
    let servers = Servers::new();
    let undisturbed: HashMap<_, _> = plans.iter().map(|plan| (plan.job, OnceLock::new())).collect();
    let (waiting, passed, failed) =
        (Mutex::new(plans.iter()), Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let lane = || {
        let vhost = Rabbit::shared().vhost();
        while let Some(plan) = next() {
            let began = Instant::now();
            let played = catch_unwind(AssertUnwindSafe(|| {
                let expected = undisturbed[&plan.job].get_or_init(|| {
                    let outcome = play(&Plan::undisturbed(plan.job), &servers, &vhost, None);
                    outcome.assert_right(plan.job);
                    outcome
                });
                play(plan, &servers, &vhost, Some(expected))
            }));
            let (word, list) = if played.is_ok() { ("ok", &passed) } else { ("FAILED", &failed) };
            println!("{word} in {:.0?}, {plan}", began.elapsed());
            list.lock().unwrap().push(plan);
        }
    };
    thread::scope(|scope| (0..lanes).for_each(|_| drop(scope.spawn(lane))));

    let (passed, failed) = (passed.into_inner().unwrap(), failed.into_inner().unwrap());
    let mut fired = BTreeMap::<_, u32>::new();
    passed.iter().flat_map(|plan| &plan.strikes).for_each(|it| *fired.entry(it.fault).or_default() += 1);
    println!("{} of {} runs ended right, through {fired:?}", passed.len(), plans.len());
    let again = |plan: &&Plan| {
        format!("\n{plan}\n  again: make chaos SEED={} RUNS=1 VARIANT={}", plan.seed, plan.job.variant.name)
    };
    assert!(failed.is_empty(), "{}", failed.iter().map(again).collect::<String>());
}

/// Panics if it goes wrong, and each process then prints the end of its log.
fn play(plan: &Plan, servers: &Servers, vhost: &str, expected: Option<&Outcome>) -> Outcome {
    block_on(async {
        let mut run = Run::start(plan, servers, vhost, expected).await;
        let is_limited = plan.job.variant.is_limited && !plan.strikes.is_empty();
        for phase in [Phase::Start, Phase::Load, Phase::Close, Phase::Tasklet] {
            match phase {
                Phase::Load if is_limited => run.lower_limit().await,
                Phase::Close if is_limited => run.raise_limit().await,
                _ => {}
            }
            for strike in plan.strikes.iter().filter(|strike| strike.phase == phase) {
                run.strike(strike).await;
            }
        }
        run.finish(expected).await
    })
}

/// The taps have a thread of their own, and go on while `work` waits for a server to start.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap().block_on(work)
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(POLL).await;
    }
}
