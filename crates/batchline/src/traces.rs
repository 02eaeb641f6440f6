//! Sends the engine's spans to an OpenTelemetry collector, from a thread of its own and through a bounded queue.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use batchline_model::{Failure, Result};
use batchline_proto::trace::{self, Span};
use clap::Args;
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use reqwest::Url;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// A collector that is down must not hold up a shutdown.
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct TraceArgs {
    /// Send traces to this collector by OTLP over HTTP, as in http://localhost:4318
    #[arg(long, env = "BATCHLINE_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true)]
    otlp_endpoint: Option<String>,
}

/// Sends what is left when it is dropped.
pub struct Traces(Arc<BatchSpanProcessor>);

impl Drop for Traces {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(FLUSH_WITHIN);
    }
}

impl TraceArgs {
    pub async fn start(&self, service: &'static str) -> Result<Option<Traces>> {
        let Some(endpoint) = self.otlp_endpoint.as_deref().filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let url = traces_url(endpoint)?;
        // A blocking client may not be made on one of the runtime's own threads.
        let otlp = tokio::task::spawn_blocking(move || exporter(&url)).await.map_err(unable)??;
        let mut processor = BatchSpanProcessor::builder(Watched { otlp, is_lost: false.into() }).build();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let resource = Resource::builder().with_service_name(service).with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", format!("{host}/{}", std::process::id())),
        ]);
        processor.set_resource(&resource.build());
        let processor = Arc::new(processor);
        let traces = Traces(processor.clone());
        trace::send_to(Box::new(move |span| processor.on_end(ended(span))));
        Ok(Some(traces))
    }
}

/// The refusal does not quote it, since it may hold a secret.
fn traces_url(endpoint: &str) -> Result<Url> {
    let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Failure::invalid("--otlp-endpoint is not an HTTP address").advise("write it as http://localhost:4318")
    })?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/v1/traces").to_owned();
    url.set_path(&format!("{base}/v1/traces"));
    Ok(url)
}

fn exporter(url: &Url) -> Result<opentelemetry_otlp::SpanExporter> {
    let client = reqwest::blocking::Client::builder().timeout(ANSWER_WITHIN).no_proxy();
    // A small image may lack the system's certificates.
    let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http().with_endpoint(url.as_str());
    builder
        .with_timeout(ANSWER_WITHIN)
        .with_http_client(client.build().map_err(unable)?)
        .build()
        .map_err(unable)
}

fn unable(error: impl std::error::Error) -> Failure {
    Failure::fatal(format!("cannot send traces: {error}"))
}

fn ended(span: Span) -> SpanData {
    let Span { trace, id, parent, name, began, texts, numbers, has_failed } = span;
    let texts = texts.into_iter().map(|(name, text)| KeyValue::new(format!("batchline.{name}"), text));
    let numbers =
        numbers.into_iter().map(|(name, number)| KeyValue::new(format!("batchline.{name}"), number));
    let (trace, id) = (TraceId::from_bytes(trace), SpanId::from(id));
    SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent.map_or(SpanId::INVALID, SpanId::from),
        parent_span_is_remote: parent.is_some(),
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: began,
        // The start may be by the repository's clock.
        end_time: SystemTime::now().max(began),
        attributes: texts.chain(numbers).collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: if has_failed { Status::error("failed") } else { Status::Unset },
        instrumentation_scope: InstrumentationScope::builder("batchline").build(),
    }
}

/// Logs each outage once, and without the library's error, which quotes the address.
#[derive(Debug)]
struct Watched {
    otlp: opentelemetry_otlp::SpanExporter,
    is_lost: AtomicBool,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.otlp.export(batch).await;
        match (self.is_lost.swap(sent.is_err(), Ordering::Relaxed), &sent) {
            (false, Err(_)) => tracing::warn!(
                event = "collector.lost",
                "spans are being dropped; check that --otlp-endpoint takes OTLP over HTTP, as port 4318 does"
            ),
            (true, Ok(())) => tracing::info!(event = "collector.back", "the collector takes spans again"),
            _ => {}
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
