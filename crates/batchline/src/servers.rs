//! The `coordinator` and `worker` commands.

use std::{io::IsTerminal, sync::Arc, time::Duration};

use batchline_api::Registry;
use batchline_coordinator::{Coordinator, Role, tls::Listener};
use batchline_model::Result;
use batchline_queue::Rabbit;
use tracing::info;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    args::{CoordinatorArgs, LogFormat, ServerArgs, WorkerArgs},
    engine,
    exit::Exit,
    signals,
    trust::{self, Trust},
};

/// How long calls in hand get at a shutdown. Their callers would only repeat them elsewhere.
const CALLS_GRACE: Duration = Duration::from_secs(3);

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
