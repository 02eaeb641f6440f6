//! Reading from S3, and what goes wrong with it.

use batchline_api::Kind;
use batchline_testkit::{MockApi, Reply, S3, free_port};

use super::{Inbox, assert_mentions};

/// No two blocks of it are alike.
pub fn counting(bytes: u32) -> Vec<u8> {
    (0..bytes / 4).flat_map(u32::to_le_bytes).collect()
}

fn resource(settings: &str) -> String {
    format!("{{ files: {{ {settings}, access_key_id: {}, secret_access_key: {} }} }}", S3::KEY_ID, S3::SECRET)
}

fn served_by(url: &str) -> Inbox {
    Inbox::declared(&resource(&format!("root: 's3://b/p', endpoint: '{url}'")))
}

#[test]
fn any_range_of_an_object_reads_back() {
    if S3::is_missing() {
        return;
    }
    let ((inbox, prefix), bytes) = (Inbox::in_bucket(&[]), counting(9 << 20));
    prefix.put("big", bytes.clone());
    prefix.put("empty", "");
    let big = inbox.folder().open("big").unwrap();
    for (offset, size) in [(0, 10), (10, 70_000), (5, 1), (bytes.len() - 3, 3), (1, bytes.len() - 1), (7, 0)]
    {
        let mut buffer = vec![0; size];
        big.read_at(&mut buffer, offset as u64).unwrap();
        assert!(buffer == bytes[offset..][..size], "{size} bytes at {offset}");
    }
    assert_mentions(big.read_at(&mut [0; 2], big.len() - 1).unwrap_err(), &["`big` has changed"]);
    assert!(inbox.folder().open("empty").unwrap().is_empty());
}

#[test]
fn an_object_that_changes_or_goes_is_noticed() {
    if S3::is_missing() {
        return;
    }
    let (inbox, prefix) = Inbox::in_bucket(&["a", "dir/b"]);
    let (folder, mut buffer) = (inbox.folder(), [0]);
    let before = folder.open("a").unwrap();
    prefix.put("a", "b");
    let after = folder.open("a").unwrap();
    prefix.delete("a");
    let stale = after.check_version(before.version());
    prefix.put("c", "1");
    let replaced = folder.open("c").unwrap();
    prefix.put("c", "2");
    for failure in
        [stale, after.read_at(&mut buffer, 0), replaced.read_at(&mut buffer, 0)].map(Result::unwrap_err)
    {
        assert_eq!(failure.kind, Kind::Fatal);
        assert_mentions(failure, &["has changed"]);
    }
    assert_mentions(folder.open("a").err().unwrap(), &["this worker cannot see the file `a`"]);
    assert_mentions(folder.open("dir").err().unwrap(), &["is a folder"]);
}

#[test]
fn small_reads_in_order_share_requests() {
    const LENGTH: usize = 4 << 20;
    let server = MockApi::start(|request| {
        let reply = |status| {
            Reply::status(status)
                .header("etag", "\"1\"")
                .header("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        };
        let Some(range) = request.header("range") else { return reply(200).header("content-length", LENGTH) };
        let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
        let size = last.parse::<usize>().unwrap() + 1 - first.parse::<usize>().unwrap();
        let reply = reply(206).header("content-range", format!("bytes {first}-{last}/{LENGTH}"));
        reply.header("content-length", size).body(vec![7; size])
    });
    let stored = served_by(server.url()).folder().open("a").unwrap();
    (0..LENGTH).step_by(4096).for_each(|offset| stored.read_at(&mut [0; 4096], offset as u64).unwrap());
    let reads = server.requests().split_off(1);
    assert_eq!(reads.len(), 7);
    assert!(reads.iter().all(|request| request.header("if-match") == Some("\"1\"")));
}

fn entry(key: &str, size: u64) -> String {
    let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
    format!("<Contents><Key>{key}</Key><Size>{size}</Size>{time}</Contents>")
}

fn listing(content: String) -> Reply {
    Reply::status(200).body(format!("<ListBucketResult>{content}</ListBucketResult>"))
}

#[test]
fn ten_thousand_objects_take_ten_requests() {
    let server = MockApi::start(|request| {
        assert_eq!(request.query("prefix").as_deref(), Some("p/in/day-"));
        let first = request.query("continuation-token").map_or(0, |token| token.parse().unwrap());
        let next = first + 1000;
        let token = (next < 10_000).then(|| format!("<NextContinuationToken>{next}</NextContinuationToken>"));
        listing((first..next).map(|n| entry(&format!("p/in/day-{n:04}"), 1)).chain(token).collect())
    });
    let found = served_by(server.url()).find("in/day-*", false).unwrap();
    assert!(found.into_iter().eq((0..10_000).map(|n| format!("in/day-{n:04}"))));
    assert_eq!(server.requests().len(), 10);
}

#[test]
fn the_mark_of_a_folder_is_no_file() {
    let server = MockApi::start(|request| {
        let Some(prefix) = request.query("prefix") else { return Reply::status(404) };
        assert_eq!(prefix, "p/in/");
        listing(
            [("p/in/", 0), ("p/in/sub/", 0), ("p/in/sub/a", 1)].map(|(key, size)| entry(key, size)).concat(),
        )
    });
    assert_eq!(served_by(server.url()).find("in/**", false).unwrap(), ["in/sub/a"]);
}

#[test]
fn a_missing_bucket_and_a_refusal_are_fatal() {
    if S3::is_missing() {
        return;
    }
    let good = S3::shared().prefix().resource();
    for (resource, part) in [
        (good.replace("s3://tests", "s3://absent"), "create the bucket"),
        (good.replace(S3::SECRET, "mistyped-secret"), "credentials"),
        (good.replace(S3::KEY_ID, "mistyped-id"), "credentials"),
    ] {
        for path in ["a.csv", "*.csv"] {
            let failure = Inbox::declared(&resource).find(path, true).unwrap_err();
            assert_eq!(failure.kind, Kind::Fatal, "{failure}");
            assert!(!failure.to_string().contains("mistyped"), "{failure}");
            assert_mentions(failure, &[part]);
        }
    }
}

#[test]
fn a_reply_decides_the_kind_of_failure_and_is_not_quoted() {
    for (status, code, kind, part) in [
        (503, "SlowDown", Kind::Transient, "503 SlowDown"),
        (403, "SignatureDoesNotMatch", Kind::Fatal, "credentials"),
        (400, "AuthorizationHeaderMalformed", Kind::Fatal, "`region`"),
        (301, "PermanentRedirect", Kind::Fatal, "`region`"),
    ] {
        let body =
            format!("<Error><Code>{code}</Code><AWSAccessKeyId>{}</AWSAccessKeyId></Error>", S3::KEY_ID);
        let server = MockApi::start(move |_| Reply::status(status).body(body.clone()));
        let failure = served_by(server.url()).find("*", true).unwrap_err();
        assert_eq!((failure.kind, failure.to_string().contains(S3::KEY_ID)), (kind, false), "{failure}");
        assert_mentions(failure, &[part]);
    }
    let failure = served_by(&format!("http://127.0.0.1:{}", free_port())).find("a", true).unwrap_err();
    assert_eq!(failure.kind, Kind::Transient);
    assert_mentions(failure, &["no answer", "`endpoint`"]);
}

#[test]
fn wrong_settings_are_refused_and_not_quoted() {
    let address = format!("127.0.0.1:{}", free_port());
    let good = resource(&format!("root: 's3://b/p', endpoint: 'http://{address}', region: here"));
    for (right, wrong, part) in [
        ("s3://b/p", "s3://me:hush@b/p", "bucket and a prefix"),
        ("s3://b/p", "s3://b/../hush", "bucket and a prefix"),
        ("s3://b/p", "s3://", "bucket and a prefix"),
        ("s3://b/p", "inbox", "is for a bucket"),
        ("http://", "http://me:hush@", "plain HTTP"),
        ("http://", "", "plain HTTP"),
        ("here", "hush/", "region"),
        (S3::KEY_ID, "\"hush\\nhush\"", "`access_key_id`"),
        (S3::SECRET, "'${BATCHLINE_NOT_SET}'", "BATCHLINE_NOT_SET"),
        ("secret_access_key", "session_token", "go together"),
    ] {
        let inbox = Inbox::declared(&good.replace(right, wrong));
        let failure = inbox.resources.get::<super::files::Folder>(None).unwrap_err();
        assert!(!failure.to_string().contains("hush"), "{failure}");
        assert_mentions(failure, &[part]);
    }
    assert!(!format!("{:?}", Inbox::declared(&good).folder()).contains(S3::SECRET));
}
