//! The `coordinator` and `worker` commands.

use std::{io::IsTerminal, net::SocketAddr, sync::Arc, time::Duration};

use batchline_api::Registry;
use batchline_coordinator::{Coordinator, Role};
use batchline_model::{Failure, Result};
use batchline_proto::Link;
use batchline_queue::Rabbit;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tracing::info;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    args::{CoordinatorArgs, LogFormat, ServerArgs, WorkerArgs},
    engine,
    exit::Exit,
    signals,
};

/// How long calls in hand get at a shutdown. Their callers would only repeat them elsewhere.
const CALLS_GRACE: Duration = Duration::from_secs(3);

pub async fn coordinator(arguments: CoordinatorArgs) -> Result<Exit> {
    let CoordinatorArgs { database_url, server, listen, http, token, config } = arguments;
    let token = token.filter(|token| !token.is_empty());
    if !listen.ip().is_loopback() && token.is_none() {
        return Err(Failure::invalid(format!("anyone who can reach {listen} could run jobs"))
            .advise("set BATCHLINE_TOKEN here, on the workers and on clients"));
    }
    let resources = engine::resources(engine::find_config(config.as_deref(), None).as_deref())?;
    let queue = start(&server).await?;
    let coordinator = Coordinator::connect(&database_url, queue, Role::Cluster, engine::conditions).await?;
    coordinator.declare(&resources.limits()).await?;
    let (listener, address) = bind(listen).await?;
    if let Some(http) = http {
        tokio::spawn(batchline_coordinator::serve_probes(coordinator.clone(), bind(http).await?.0));
    }
    let shutdown = signals::shutdown()?;
    coordinator.start_duties().await?;
    info!(
        event = "coordinator.started",
        "listening on {address}, with the repository in {}",
        coordinator.repository_address()
    );
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let overdue = async {
        shutdown.cancelled().await;
        coordinator.stop();
        tokio::time::sleep(CALLS_GRACE).await;
    };
    tokio::select! {
        served = batchline_coordinator::serve(coordinator.clone(), connections, token.as_deref()) => served?,
        () = overdue => {}
    }
    info!(event = "coordinator.stopped", "stopped");
    Ok(Exit::Success)
}

pub async fn worker(arguments: WorkerArgs, registry: Registry) -> Result<Exit> {
    let WorkerArgs { cluster, server, work, pool, grace } = arguments;
    let resources = engine::resources(engine::find_config(work.config.as_deref(), None).as_deref())?;
    let link = Link::new(cluster.coordinator.as_deref().unwrap_or_default(), cluster.token.as_deref())?;
    let options = engine::worker_options(registry, link, start(&server).await?, resources, &work);
    let options = batchline_worker::Options { pool, grace: grace.0, ..options };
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
    let rabbit = Rabbit::connect(&server.amqp_url).await.map_err(|error| {
        let failure = if error.is_refusal() { Failure::invalid } else { Failure::transient };
        failure(error.to_string()).advise("check --amqp-url, and that RabbitMQ runs there")
    })?;
    Ok(Arc::new(rabbit))
}

async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) =
        bound.map_err(|error| Failure::fatal(format!("cannot listen on {address}: {error}")))?;
    Ok((listener, address))
}
