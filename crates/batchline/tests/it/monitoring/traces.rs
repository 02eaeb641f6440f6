use std::{collections::BTreeSet, future::pending};

use batchline_testkit::{DEADLINE, MockApi, Process, Rabbit, Reply, Signal, free_port};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::any_value::Value,
    trace::v1::{Span, status::StatusCode},
};
use prost::Message;

use super::{write_job, write_resources};
use crate::support::{Output, Site, csv};

const ROW_VALUE: &str = "a-private-value";

/// A site with `load.yaml`, whose servers send traces. Row 45 of its 50 is bad.
struct Traced {
    site: Site,
    amqp_url: String,
    endpoint: String,
}

impl Traced {
    async fn new(endpoint: &str, keys: &str) -> Traced {
        let site = Site::new().await;
        site.sql("CREATE TABLE t (n bigint)").await;
        write_resources(&site, "");
        site.write("in.csv", csv("n", 50, |n| if n == 45 { ROW_VALUE.into() } else { n.to_string() }));
        write_job(&site, "in.csv", keys);
        let amqp_url = tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap();
        Traced { site, amqp_url, endpoint: endpoint.to_owned() }
    }

    fn spawn(&self, arguments: &str) -> Process {
        let mut command = self.site.command(arguments);
        command.env("BATCHLINE_AMQP_URL", &self.amqp_url).env("BATCHLINE_OTLP_ENDPOINT", &self.endpoint);
        Process::spawn(command.env("OTEL_BSP_SCHEDULE_DELAY", "50"))
    }

    /// With the flag that names it.
    async fn coordinator(&self) -> (Process, String) {
        let listen = format!("127.0.0.1:{}", free_port());
        let coordinator = self.spawn(&format!("coordinator --listen {listen}"));
        coordinator.wait_for_log("coordinator.started").await;
        (coordinator, format!("--coordinator http://{listen}"))
    }
}

async fn shut_down(process: &Process) {
    process.signal(Signal::TERM);
    assert!(process.wait(DEADLINE).await.success(), "{}", process.stderr());
}

fn number(span: &Span, name: &str) -> i64 {
    let attribute = span.attributes.iter().find(|it| it.key == name);
    match attribute.and_then(|it| it.value.clone()?.value) {
        Some(Value::IntValue(number)) => number,
        _ => 0,
    }
}

#[tokio::test]
async fn one_trace_leads_from_submit_to_each_chunk_across_processes() {
    let collector = MockApi::start(|_| Reply::status(200));
    let traced = Traced::new(collector.url(), "chunk: 10").await;
    let ((first, at_first), (second, at_second)) = (traced.coordinator().await, traced.coordinator().await);
    let worker = traced.spawn(&format!("worker {at_second}"));
    Output::of(&traced.spawn(&format!("submit load.yaml {at_first}"))).await.exits(1).says(ROW_VALUE);
    for process in [&worker, &first, &second] {
        shut_down(process).await;
    }

    let (mut spans, mut senders) = (Vec::new(), BTreeSet::new());
    for request in collector.requests() {
        assert_eq!(
            (request.path(), request.header("content-type")),
            ("/v1/traces", Some("application/x-protobuf"))
        );
        let text = String::from_utf8_lossy(&request.body).into_owned();
        assert!(!text.contains(ROW_VALUE) && !text.contains("postgres://"), "{text}");
        for batch in ExportTraceServiceRequest::decode(request.body).unwrap().resource_spans {
            let sender =
                batch.resource.unwrap().attributes.into_iter().find(|it| it.key == "service.instance.id");
            senders.insert(format!("{:?}", sender.unwrap()));
            spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    }
    assert_eq!(senders.len(), 3);
    assert!(spans.iter().all(|it| it.trace_id == spans[0].trace_id), "{spans:#?}");
    assert_eq!(spans.iter().map(|it| &it.span_id).collect::<BTreeSet<_>>().len(), spans.len());
    let path_to = |span: &Span| {
        let parent = |child: &&Span| spans.iter().find(|it| it.span_id == child.parent_span_id);
        let ancestry: Vec<_> = std::iter::successors(Some(span), parent).map(|it| it.name.clone()).collect();
        ancestry.join(" < ")
    };
    for span in &spans {
        assert!(path_to(span).ends_with("submit load"), "{} has no root", path_to(span));
    }
    let chunks = spans.iter().filter(|it| path_to(it) == "chunk < step load < execution load < submit load");
    let written: Vec<_> = chunks.map(|it| number(it, "batchline.written")).collect();
    assert_eq!((written.len(), written.iter().sum()), (5, 40), "{spans:#?}");
    let failed =
        spans.iter().filter(|it| it.status.as_ref().is_some_and(|it| it.code() == StatusCode::Error));
    let failed: BTreeSet<_> = failed.map(|it| it.name.as_str()).collect();
    assert_eq!(failed, ["chunk", "execution load", "step load"].into());
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_nothing_up() {
    let collector = MockApi::start(|_| Reply::status(200).when(pending()));
    let traced = Traced::new(collector.url(), "chunk: 10, skip: { limit: 1 }").await;
    let (coordinator, at) = traced.coordinator().await;
    let worker = traced.spawn(&format!("worker {at}"));
    Output::of(&traced.spawn(&format!("submit load.yaml {at}"))).await.exits(0);
    shut_down(&worker).await;
    shut_down(&coordinator).await;
    assert!(!collector.requests().is_empty());
}

#[tokio::test]
async fn a_wrong_collector_is_told_of_without_its_address() {
    let collector = MockApi::start(|_| Reply::status(404));
    let mut traced = Traced::new(&format!("{}/s3cret", collector.url()), "").await;
    let (coordinator, at) = traced.coordinator().await;
    Output::of(&traced.spawn(&format!("submit load.yaml --detach {at}"))).await.exits(0);
    coordinator.wait_for_log("collector.lost").await;
    assert!(!coordinator.stderr().contains("s3cret"));

    traced.endpoint = "s3cret:4318".to_owned();
    let refused = Output::of(&traced.spawn("coordinator")).await.exits(2).says("http://localhost:4318");
    assert!(!refused.stderr.contains("s3cret"));
}
