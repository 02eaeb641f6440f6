//! The `coordinator` and `worker` commands.

use std::{io::IsTerminal, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use batchline_api::Registry;
use batchline_coordinator::{Coordinator, Role, tls::Listener};
use batchline_model::{Result, Span, Step};
use batchline_queue::Rabbit;
use clap::{Args, ValueEnum};
use tracing::info;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    args::{ClusterArgs, WorkArgs},
    engine,
    exit::Exit,
    signals,
    trust::{self, Trust},
};

/// How long calls in hand get at a shutdown. Their callers would only repeat them elsewhere.
const CALLS_GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct ServerArgs {
    /// The RabbitMQ broker. One virtual host serves one cluster
    #[arg(long, env = "BATCHLINE_AMQP_URL", value_name = "URL", hide_env_values = true)]
    pub amqp_url: String,
    /// The authority that signed an amqps:// broker's certificate, as PEM [default: the system's]
    #[arg(long, env = "BATCHLINE_AMQP_CA", value_name = "FILE")]
    pub amqp_ca: Option<PathBuf>,
    /// How to write the log
    #[arg(long, env = "BATCHLINE_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub traces: crate::traces::TraceArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// The Postgres that holds the repository
    #[arg(long, env = "BATCHLINE_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: String,
    #[command(flatten)]
    pub server: ServerArgs,
    /// Where to serve gRPC
    #[arg(long, env = "BATCHLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7700")]
    pub listen: SocketAddr,
    /// Where to serve the dashboard, /metrics, /livez and /readyz
    #[arg(long, env = "BATCHLINE_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    #[command(flatten)]
    pub trust: crate::trust::TrustArgs,
    /// Remove the history of finished instances once it is this old, as in 90d [default: keep all]
    #[arg(long, env = "BATCHLINE_RETAIN", value_name = "AGE")]
    pub retain: Option<Span>,
    /// The workers' resources file, of which only names and limits are used here
    #[arg(long, env = "BATCHLINE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
#[command(mut_arg("coordinator", |arg| arg.required(true)))]
pub struct WorkerArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub work: WorkArgs,
    /// Take the steps that name this pool
    #[arg(long, env = "BATCHLINE_POOL", value_name = "NAME", default_value = Step::DEFAULT_POOL)]
    pub pool: String,
    /// How long to go on with work in hand after SIGTERM
    #[arg(long, env = "BATCHLINE_GRACE", default_value = "25s")]
    pub grace: Span,
    /// Where to serve /livez, /readyz and /metrics
    #[arg(long, env = "BATCHLINE_HTTP", value_name = "ADDR")]
    pub http: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub async fn coordinator(arguments: CoordinatorArgs) -> Result<Exit> {
    let CoordinatorArgs { database_url, server, listen, http, trust, config, retain } = arguments;
    let trust = Trust::read(&trust, listen).await?;
    let resources = engine::resources(engine::find_config(config.as_deref(), None).as_deref())?;
    let _traces = server.traces.start("batchline-coordinator").await?;
    let queue = start(&server).await?;
    let coordinator = Coordinator::connect(
        &database_url,
        queue,
        Role::Cluster,
        engine::conditions,
        batchline_expr::evaluate,
    )
    .await?;
    coordinator.declare(&resources.limits()).await?;
    let (listener, access) = trust.listen(listen).await?;
    let address = listener.address();
    trust.warn_if_exposed(http.into_iter().chain([listen]));
    if let Some(http) = http {
        let (listener, access) = trust.listen(http).await?;
        tokio::spawn(batchline_coordinator::web::serve(coordinator.clone(), listener, access, None));
    }
    let shutdown = signals::shutdown()?;
    coordinator.start_duties().await?;
    if let Some(age) = retain {
        coordinator.retain(age.0);
    }
    info!(
        event = "coordinator.started",
        "listening on {address}, with the repository in {}",
        coordinator.repository_address()
    );
    let overdue = async {
        shutdown.cancelled().await;
        coordinator.stop();
        tokio::time::sleep(CALLS_GRACE).await;
    };
    tokio::select! {
        served = batchline_coordinator::serve(coordinator.clone(), listener.connections(), access) => served?,
        () = overdue => {}
    }
    info!(event = "coordinator.stopped", "stopped");
    Ok(Exit::Success)
}

pub async fn worker(arguments: WorkerArgs, registry: Registry) -> Result<Exit> {
    let WorkerArgs { cluster, server, work, pool, grace, http } = arguments;
    let resources = engine::resources(engine::find_config(work.config.as_deref(), None).as_deref())?;
    let link = trust::link(&cluster)?;
    let _traces = server.traces.start("batchline-worker").await?;
    let options = engine::worker_options(registry, link, start(&server).await?, resources, &work);
    if options.link.exposes_token {
        tracing::warn!(event = "tls.absent", "{}", trust::TOKEN_EXPOSED);
    }
    let mut options = batchline_worker::Options { pool, grace: grace.0, ..options };
    if let Some(http) = http {
        let monitor = options.monitor.insert(Arc::new(batchline_worker::Monitor::new(options.slots)?));
        tokio::spawn(crate::probes::serve(monitor.clone(), Listener::bind(http, None).await?));
    }
    let shutdown = signals::shutdown()?;
    info!(
        event = "worker.started",
        worker = options.name,
        "in pool `{}`, with {} slots",
        options.pool,
        options.slots
    );
    batchline_worker::work(options, shutdown).await?;
    info!(event = "worker.stopped", "stopped");
    Ok(Exit::Success)
}

/// Starts the log, and reaches the broker.
async fn start(server: &ServerArgs) -> Result<Arc<Rabbit>> {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match server.log_format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter_fn(crate::logged::on_servers)).init();
    Ok(Arc::new(trust::broker(server).await?))
}
