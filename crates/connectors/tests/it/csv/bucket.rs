use batchline_api::Resources;
use batchline_connectors::files::Folder;
use batchline_testkit::{Prefix, S3};

use super::{Reader, load};
use crate::assert_mentions;

fn reader(prefix: &Prefix) -> Reader {
    let config = format!("resources: {{ inbox: {} }}", prefix.resource());
    let mut resources = Resources::parse(&config, "batchline.yaml".as_ref()).unwrap();
    resources.offer::<Folder>();
    Reader::with(&resources, "path: input.csv", 3000, 4096).unwrap()
}

#[test]
fn an_object_gives_what_a_file_gives_and_only_to_a_worker_that_sees_it() {
    if S3::is_missing() {
        return;
    }
    let text: String = (0..10_000).map(|n| format!("{n},\"name, {n}\"\n")).collect();
    let (text, ours, theirs) = (format!("id,name\n{text}"), S3::shared().prefix(), S3::shared().prefix());
    ours.put("input.csv", text.clone());
    let (splitter, other) = (reader(&ours), reader(&theirs));
    let loaded = splitter.load().unwrap();
    assert_eq!(loaded.rows.len(), 10_000);
    assert!(loaded == load(&text, "").unwrap());
    let spec = splitter.spec().unwrap();
    let (chunks, _) = splitter.split(&spec, None);
    assert_mentions(other.read(&spec, [&chunks[0].0]).unwrap_err(), &["this worker cannot see"]);
    theirs.put("input.csv", text.replace("name, 7", "name, 8"));
    assert_mentions(other.read(&spec, [&chunks[0].0]).unwrap_err(), &["another copy"]);
}
