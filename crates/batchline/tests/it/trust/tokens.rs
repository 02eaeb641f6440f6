use batchline_proto::DESCRIPTORS;
use batchline_testkit::free_port;
use prost::Message;
use tonic::Code;

use super::*;
use crate::support::load_job;

/// Who may make a call, by its name alone, so that a new one is held to the same rule.
fn holders(service: &str, method: &str) -> &'static [&'static str] {
    match service {
        "Work" => &[ADMINISTRATOR, WORKER],
        _ if ["Get", "List", "Watch"].iter().any(|verb| method.starts_with(verb)) => {
            &[ADMINISTRATOR, SUBMITTER, VIEWER]
        }
        _ => &[ADMINISTRATOR, SUBMITTER],
    }
}

#[tokio::test]
async fn every_call_needs_its_right() {
    let cluster = Guarded::start().await;
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services: Vec<_> = files.iter().flat_map(|file| &file.service).collect();
    assert!(services.len() >= 3);
    for service in services {
        for method in &service.method {
            let path = format!("/batchline.v1.{}/{}", service.name(), method.name());
            let code = cluster.call(&path, &[], "").await.code();
            assert_eq!(code, Code::Unauthenticated, "{path} needs a row in the guard's table");
            for token in [ADMINISTRATOR, WORKER, SUBMITTER, VIEWER, WRONG] {
                let code =
                    cluster.call(&path, &[("authorization", &format!("Bearer {token}"))], "").await.code();
                let expected: &[Code] = match token {
                    WRONG => &[Code::Unauthenticated],
                    // Let in, it fails for want of a message, or opens its stream.
                    _ if holders(service.name(), method.name()).contains(&token) => {
                        &[Code::Internal, Code::Ok]
                    }
                    _ => &[Code::PermissionDenied],
                };
                assert!(expected.contains(&code), "{path} with {token}: {code:?}");
            }
        }
    }
}

#[tokio::test]
async fn missing_wrong_and_insufficient_tokens_are_told_apart() {
    let cluster = Guarded::start().await;
    cluster.site.write("job.yaml", load_job(&[]));
    for (token, command, words, mend) in [
        ("", "list", "none was given", "--viewer-token"),
        (WRONG, "list", "refused the token", "--viewer-token"),
        (WORKER, "list", "may not see jobs", "--viewer-token"),
        (WORKER, "submit job.yaml", "may not start", "--submitter-token"),
        (VIEWER, "submit job.yaml", "may not start", "--submitter-token"),
        (WRONG, "worker", "refused the token", "--worker-token"),
        (SUBMITTER, "worker", "may not do a worker's part", "--worker-token"),
    ] {
        let output =
            cluster.cli(token, command).await.exits(1).says(words).says("set BATCHLINE_TOKEN").says(mend);
        assert!(!format!("{output:?}").contains(PLANTED), "{output:?}");
    }
    let _worker = cluster.worker();
    assert_eq!(cluster.cli(SUBMITTER, "submit job.yaml --json").await.exits(0).counts("load"), [2, 0, 2, 0]);
    for token in [VIEWER, NEXT_VIEWER] {
        cluster.cli(token, "status 1").await.exits(0).says("completed");
    }
    assert!(!cluster.coordinator.stderr().contains("tls.absent"));
}

#[tokio::test]
async fn beyond_loopback_http_without_a_token_answers_only_probes_and_one_without_tls_warns() {
    let (site, amqp_url) = (Site::new().await, vhost().await);
    for (flags, warnings) in [("", 0), ("--viewer-token sesame", 1)] {
        let port = free_port();
        let coordinator = site.spawn(&format!(
            "coordinator --amqp-url {amqp_url} --listen 127.0.0.1:0 --http 0.0.0.0:{port} {flags}"
        ));
        coordinator.wait_for_log("coordinator.started").await;
        for (path, statuses) in
            [("livez", [200; 2]), ("readyz", [200; 2]), ("metrics", [401, 403]), ("", [401, 403])]
        {
            let (status, text) = plain_get(format!("http://127.0.0.1:{port}/{path}")).await;
            assert!(statuses.contains(&status), "/{path}: {status} {text}");
        }
        assert_eq!(coordinator.stderr().matches("tls.absent").count(), warnings);
    }
}
