mod bucket;
mod objects;
mod patterns;

use std::{
    fs,
    os::unix::fs::symlink,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use batchline_api::{Cx, Json, Kind, Node, Progress, Receipt, Resources, Result, Scope, Setup, Tally, Value};
use batchline_connectors::{files, offer_resources};
use batchline_testkit::{Prefix, S3};
use tempfile::TempDir;

use crate::{assert_mentions, build};

/// A root named `inbox`, with `outside/kept` beside it. Each file holds its own first path.
struct Inbox {
    dir: TempDir,
    resources: Resources,
    cx: Cx,
}

impl Inbox {
    fn declared(resource: &str) -> Inbox {
        let dir = TempDir::new().unwrap();
        let config = format!("resources: {{ inbox: {resource} }}");
        let mut resources = Resources::parse(&config, &dir.path().join("batchline.yaml")).unwrap();
        offer_resources(&mut resources);
        let values =
            [("day", "02"), ("up", "..")].map(|(name, it)| (name.to_owned(), Value::text(it))).into();
        Inbox { dir, resources, cx: Cx::detached(Scope { values, ..Scope::default() }) }
    }

    fn with(paths: &[&str]) -> Inbox {
        let inbox = Inbox::declared("{ files: { root: inbox } }");
        paths.iter().chain(&["../outside/kept"]).for_each(|path| inbox.write(path, path));
        inbox
    }

    fn in_bucket(paths: &[&str]) -> (Inbox, Prefix) {
        let prefix = S3::shared().prefix();
        prefix.put_all(paths.iter().map(|path| (path.to_string(), path.as_bytes().to_vec())));
        (Inbox::declared(&prefix.resource()), prefix)
    }

    fn folder(&self) -> Arc<files::Folder> {
        self.resources.get(None).unwrap()
    }

    fn find(&self, path: &str, allow_empty: bool) -> Result<Vec<String>> {
        let path = Node::parse(&format!("'{path}'"))?.read()?;
        let input = files::Input::new(None, &path, &Setup { resources: &self.resources, known: None })?;
        input.find(&self.cx.scope, allow_empty)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join("inbox").join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).unwrap();
        let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    async fn call(&self, options: &str, state: Option<&Json>) -> Result<Receipt> {
        build(files::tasklet, &self.resources, options)?.call(&self.cx, 1, state.cloned()).await
    }

    /// The state and `waiting` of a call that asks for another.
    async fn again(&self, options: &str, state: Option<&Json>) -> (Json, Option<String>) {
        let Receipt { tally, progress, .. } = self.call(options, state).await.unwrap();
        assert_eq!(tally, Tally::default());
        let Progress::Again { state, waiting, .. } = progress else { panic!("{options} is done") };
        (state, waiting)
    }

    /// Makes every call twice, as if each first report were lost.
    async fn finish(&self, options: &str, mut state: Option<Json>) -> Result<Tally> {
        let deadline = Instant::now() + Duration::from_secs(20);
        while Instant::now() < deadline {
            let first = self.call(options, state.as_ref()).await?;
            let Progress::Again { state: next, after, .. } = first.progress else {
                assert_eq!(self.call(options, state.as_ref()).await?, first);
                return Ok(first.tally);
            };
            self.call(options, state.as_ref()).await?;
            tokio::time::sleep(after).await;
            state = Some(next);
        }
        panic!("{options} does not end");
    }

    async fn run(&self, options: &str) -> u64 {
        let tally = self.finish(options, None).await.unwrap();
        assert_eq!(tally.read, tally.written);
        tally.written
    }

    async fn refuses(&self, options: &str, part: &str) {
        let failure = self.finish(options, None).await.unwrap_err();
        assert!(matches!(failure.kind, Kind::Fatal | Kind::Invalid), "{failure}");
        assert_mentions(failure, &[part, "line 1"]);
    }
}

#[tokio::test]
async fn files_move_to_a_name_or_into_a_new_folder() {
    let inbox = Inbox::with(&["a.csv", "b.csv", "c.txt", "d.csv/e"]);
    assert_eq!(inbox.run("move: { from: '*.csv', to: 'done/{day}/' }").await, 2);
    assert_eq!(inbox.run("move: { from: c.txt, to: 'c-{day}.txt' }").await, 1);
    assert_eq!(inbox.run("move: { from: '*.xml', to: xml/, allow_empty: true }").await, 0);
    assert_eq!(inbox.names(""), ["c-02.txt", "d.csv", "done"]);
    assert_eq!([inbox.read("done/02/a.csv"), inbox.read("done/02/b.csv")], ["a.csv", "b.csv"]);
}

#[tokio::test]
async fn mistakes_are_refused_and_lose_nothing() {
    let inbox = Inbox::with(&["a", "b", "x/a", "y/a"]);
    symlink("a", inbox.path("link")).unwrap();
    for (options, part) in [
        ("{}", "exactly one"),
        ("{ delete: a, wait_for: { path: a } }", "exactly one"),
        ("move: { from: none, to: b }", "no file `none`"),
        ("move: { from: '*.xml', to: z/ }", "no file matches"),
        ("move: { from: a, to: b }", "overwrite: true"),
        ("move: { from: a, to: x }", "`/` at its end"),
        ("move: { from: a, to: b/ }", "not a folder"),
        ("move: { from: a, to: '*' }", "pattern"),
        ("move: { from: a, to: ./, overwrite: true }", "same file"),
        ("move: { from: link, to: a, overwrite: true }", "same file"),
        ("move: { from: '?', to: z }", "both become"),
        ("move: { from: '*/a', to: z/ }", "both become"),
        ("move: { from: x, to: z }", "is a folder"),
        ("delete: x", "is a folder"),
        ("wait_for: { path: a, stable_for: 2s, up_to: 1s }", "longer"),
    ] {
        inbox.refuses(options, part).await;
    }
    assert_eq!(inbox.names(""), ["a", "b", "link", "x", "y"]);
    assert_eq!(["a", "b", "x/a"].map(|path| inbox.read(path)), ["a", "b", "x/a"]);
    assert_eq!(inbox.run("move: { from: a, to: b, overwrite: true }").await, 1);
    assert_eq!(inbox.read("b"), "a");
}

#[tokio::test]
async fn a_move_goes_on_from_wherever_it_was_killed() {
    let (inbox, options) =
        (Inbox::with(&["copied", "moved", "replaced", "waiting"]), "move: { from: '*', to: done/ }");
    let (state, _) = inbox.again(options, None).await;
    inbox.write("done/copied", "copied");
    inbox.write(&format!("done/.batchline-{}-half", inbox.cx.step_run), "wai");
    for name in ["moved", "replaced"] {
        fs::rename(inbox.path(name), inbox.path("done").join(name)).unwrap();
    }
    inbox.write("replaced", "the next delivery");
    inbox.write("late", "");
    assert_eq!(inbox.finish(options, Some(state.clone())).await.unwrap().written, 4);
    assert_eq!(inbox.names(""), ["done", "late", "replaced"]);
    assert_eq!(inbox.names("done"), ["copied", "moved", "replaced", "waiting"]);
    fs::remove_file(inbox.path("done/moved")).unwrap();
    assert_mentions(inbox.finish(options, Some(state)).await.unwrap_err(), &["`moved` is gone"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_move_crosses_file_systems() {
    use std::os::unix::fs::MetadataExt;
    let (mut inbox, other) = (Inbox::with(&["a"]), TempDir::new_in("/dev/shm").unwrap());
    let (text, far) = ("0123456789".repeat(500_000), other.path().join("new"));
    inbox.write("a", &text);
    symlink("nowhere", inbox.path("link")).unwrap();
    let before = inbox.path("a").metadata().unwrap();
    assert_ne!(before.dev(), other.path().metadata().unwrap().dev());
    inbox.resources = Resources::default();
    inbox.resources.set_default(files::Folder::unconfined(inbox.path("")));
    assert_eq!(inbox.run(&format!("move: {{ from: '*', to: '{}/' }}", far.display())).await, 2);
    let after = far.join("a").metadata().unwrap();
    assert_eq!((after.mode(), after.modified().unwrap()), (before.mode(), before.modified().unwrap()));
    assert!(fs::read_to_string(far.join("a")).unwrap() == text);
    assert_eq!(fs::read_link(far.join("link")).unwrap(), PathBuf::from("nowhere"));
    assert_eq!((inbox.names("").len(), fs::read_dir(far).unwrap().count()), (0, 2));
}

#[tokio::test]
async fn delete_takes_only_the_files_that_it_listed() {
    let (inbox, options) = (Inbox::with(&["a.tmp", "b.tmp", "c.tmp/d", "e.csv"]), "delete: '*.tmp'");
    let (state, _) = inbox.again(options, None).await;
    inbox.write("b.tmp", "the next delivery");
    let tally = inbox.finish(options, Some(state.clone())).await.unwrap();
    assert_eq!((tally.read, tally.written, tally.filtered), (2, 1, 1));
    assert_eq!(inbox.finish("delete: e.csv", Some(state)).await.unwrap().written, 1);
    assert_eq!(inbox.names(""), ["b.tmp", "c.tmp"]);
    assert_eq!([inbox.run("delete: none/a").await, inbox.run("delete: '*.xml'").await], [0, 0]);
    fs::remove_dir_all(inbox.path("")).unwrap();
    inbox.refuses(options, "`root` does not exist").await;
}

#[tokio::test]
async fn nothing_outside_the_root_is_touched() {
    let inbox = Inbox::with(&["a"]);
    for (link, leads_to) in [("out", "../outside"), ("kept", "../outside/kept"), ("broken", "../outside/new")]
    {
        symlink(leads_to, inbox.path(link)).unwrap();
    }
    for (options, part) in [
        ("delete: ../outside/kept", "leaves its folder"),
        ("delete: out/kept", "leaves its folder"),
        ("delete: 'out/*'", "leaves its folder"),
        ("move: { from: out/kept, to: b }", "leaves its folder"),
        ("move: { from: a, to: ../outside/ }", "leaves its folder"),
        ("move: { from: a, to: out/new/ }", "leaves its folder"),
        ("move: { from: a, to: broken/ }", "not a folder"),
        ("move: { from: a, to: '{up}/outside/' }", "not part of a name"),
        ("wait_for: { path: kept }", "leaves its folder"),
    ] {
        inbox.refuses(options, part).await;
    }
    assert_eq!(inbox.run("move: { from: a, to: kept, overwrite: true }").await, 1);
    assert_eq!(inbox.run("move: { from: out, to: renamed }").await, 1);
    assert_eq!(inbox.run("delete: '*'").await, 3);
    assert_eq!(inbox.names("../outside"), ["kept"]);
    assert_eq!(inbox.read("../outside/kept"), "../outside/kept");
}

#[tokio::test]
async fn a_wait_ends_once_the_files_have_settled() {
    let (inbox, options) = (Inbox::with(&[]), "wait_for: { path: 'in/{day}-*', stable_for: 50ms }");
    let (state, waiting) = inbox.again(options, None).await;
    assert_eq!(waiting.unwrap(), "the file in/02-*");
    inbox.write("in/02-b", "");
    inbox.write("in/02-a", "half");
    let (state, waiting) = inbox.again(options, Some(&state)).await;
    assert_mentions(waiting.unwrap(), &["unchanged for 50ms"]);
    inbox.finish(options, Some(state.clone())).await.unwrap();
    inbox.write("in/02-a", "half and half");
    let (state, _) = inbox.again(options, Some(&state)).await;
    let tally = inbox.finish(options, Some(state)).await.unwrap();
    assert_eq!(tally.totals["path"].value, Value::text("in/02-a"));
    assert_eq!((&tally.totals["files"].value, tally.read), (&Value::count(2), 0));
}

#[tokio::test]
async fn a_wait_gives_up_and_begins_again_at_a_restart() {
    let (mut inbox, options) = (Inbox::with(&[]), "wait_for: { path: 'x-{day}.csv', up_to: 30ms }");
    let (state, _) = inbox.again(options, None).await;
    let failure = inbox.finish(options, Some(state.clone())).await.unwrap_err();
    assert_eq!(failure.kind, Kind::Fatal);
    assert_mentions(failure, &["30ms", "x-02.csv"]);
    inbox.cx.epoch += 1;
    inbox.again(options, Some(&state)).await;
}
