use std::time::Duration;

use batchline_proto::{JobFile, Link, SubmitRequest};
use tonic::Code;

use super::*;
use crate::support::load_job;

#[tokio::test]
async fn an_oversized_request_is_refused_with_its_limit_and_the_server_stays_up() {
    let cluster = Guarded::start().await;
    let pem = std::fs::read_to_string(authority()).unwrap();
    let link = Link::trusting(&cluster.address, Some(SUBMITTER), Some(&pem)).unwrap();
    let job = load_job(&[]) + "params: { p: { type: text, default: a } }\n";
    let request = |text: String, path: String, params: Vec<(String, String)>| SubmitRequest {
        job: Some(JobFile { text, path, config: None }),
        params: params.into_iter().collect(),
        request_id: uuid::Uuid::new_v4().to_string(),
        again: false,
    };
    let long = |bytes: usize| "#".repeat(bytes);
    let with_params = |params| request(job.clone(), long(1), params);
    for (request, words) in [
        (request(long((1 << 20) + 1), long(1), vec![]), "larger than 1048576 bytes"),
        (request(long(33 << 20), long(1), vec![]), "the limit is: 33554432 bytes"),
        (request(job.clone(), long(1025), vec![]), "path is longer than 1024 bytes"),
        (with_params(vec![("p".into(), long(65537))]), "`p` is longer than 65536 bytes"),
        (with_params(vec![(long(1025), long(1))]), "name is longer than 1024 bytes"),
        (with_params((0..17).map(|n| (format!("p{n}"), long(65536))).collect()), "together are larger"),
    ] {
        let sent = link.jobs(Duration::ZERO, async |mut client| client.submit(request.clone()).await).await;
        let failure = sent.unwrap_err();
        assert!(
            failure.kind == batchline_model::Kind::Invalid && failure.message.contains(words),
            "{failure}"
        );
    }

    // A message begins with its length. These claim 2 GB and send none of it, so nothing waited to read them.
    let claim = "\0\x7f\0\0\0";
    let bearer = format!("Bearer {ADMINISTRATOR}");
    let token = ("authorization", bearer.as_str());
    for (call, limit) in [("Jobs/Replay", 32 << 20), ("Admin/SetLimit", 4 << 20), ("Work/Report", 512 << 20)]
    {
        let path = format!("/batchline.v1.{call}");
        let status = cluster.call(&path, &[token], claim).await;
        assert!(
            status.code() == Code::OutOfRange && status.message().contains(&limit.to_string()),
            "{status}"
        );
        assert_eq!(cluster.call(&path, &[], claim).await.code(), Code::Unauthenticated);
    }
    let status = cluster.call("/batchline.v1.Jobs/List", &[token, ("note", &long(17 << 10))], "").await;
    assert!(status.message().contains("metadata is larger than 16384 bytes"), "{status}");

    assert_eq!(cluster.site.row("SELECT count(*) FROM batchline.executions").await, "0");
    let _worker = cluster.worker();
    cluster.site.write("job.yaml", &job);
    cluster.cli(SUBMITTER, &format!("submit job.yaml -p p={}", long(65536))).await.exits(0);
    cluster.site.write("rows.csv", long((8 << 20) + 1));
    cluster.cli(SUBMITTER, "replay 1 --step load --rows rows.csv").await.exits(2).says("larger than 8388608");
}
