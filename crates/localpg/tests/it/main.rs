use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use batchline_localpg::{Cluster, Durability, Listen, LocalPostgres};
use rustix::process::{Pid, Signal, kill_process};

fn query(postgres: &LocalPostgres, sql: &str) -> String {
    let output = postgres.psql().args(["-XqAt", "-c", sql]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn server_pid(folder: &Path) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(folder.join("data/postmaster.pid")).ok()?.lines().next()?.parse().ok()?)
}

#[test]
fn users_share_one_private_server_until_the_last_leaves() {
    let temp = tempfile::tempdir().unwrap();
    fs::set_permissions(temp.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let folder = temp.path().join("it's a \"deep\" $folder ".repeat(8)).join(".batchline");
    fs::create_dir_all(folder.join("initdb-1/base")).unwrap();
    assert!(!LocalPostgres::exists(&folder));

    let mut users: Vec<_> = thread::scope(|scope| {
        let opening = [(); 4].map(|()| scope.spawn(|| LocalPostgres::open(&folder).unwrap()));
        opening.map(|user| user.join().unwrap()).into()
    });
    assert!(LocalPostgres::exists(&folder) && !folder.join("initdb-1").exists());
    assert_eq!(fs::read_to_string(folder.join(".gitignore")).unwrap(), "*\n");
    assert_eq!(fs::metadata(temp.path()).unwrap().mode() & 0o777, 0o700);

    users.drain(..3);
    assert_eq!(query(&users[0], "SHOW fsync"), "on");
    assert_eq!(query(&users[0], "SHOW listen_addresses"), "");
    assert_eq!(query(&users[0], "SELECT upper('é'), length('é')"), "É|1");
    let sockets = PathBuf::from(query(&users[0], "SHOW unix_socket_directories"));
    assert_eq!(fs::metadata(&sockets).unwrap().mode() & 0o777, 0o700);
    users.clear();
    assert!(server_pid(&folder).is_none() && !sockets.exists());

    fs::create_dir(&sockets).unwrap();
    fs::set_permissions(&sockets, fs::Permissions::from_mode(0o755)).unwrap();
    let refusal = LocalPostgres::open(&folder).unwrap_err().to_string();
    fs::remove_dir(&sockets).unwrap();
    assert!(refusal.contains("is not a folder private to"), "{refusal}");
}

/// Runs itself again as the user to be killed.
#[test]
fn survives_a_killed_user_and_a_killed_server() {
    if let Some(folder) = env::var_os("VICTIM") {
        let postgres = LocalPostgres::open(folder.as_ref()).unwrap();
        query(&postgres, "CREATE TABLE kept AS SELECT 42");
        eprintln!("open");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let temp = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["survives_a_killed_user", "--nocapture"]).env("VICTIM", temp.path());
    let mut victim =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut printed, mut line) = (BufReader::new(victim.stderr.take().unwrap()), String::new());
    printed.read_line(&mut line).unwrap();
    victim.kill().unwrap();
    victim.wait().unwrap();
    // This would never end if the server held the pipe.
    printed.read_to_string(&mut line).unwrap();
    assert_eq!(line, "open\n");

    let pid = server_pid(temp.path()).unwrap();
    let first = LocalPostgres::open(temp.path()).unwrap();
    assert_eq!(server_pid(temp.path()), Some(pid));

    kill_process(pid, Signal::KILL).unwrap();
    while first.psql().args(["-c", ""]).output().unwrap().status.success() {}
    let _second = LocalPostgres::open(temp.path()).unwrap();
    assert_eq!(query(&first, "TABLE kept"), "42");
}

#[test]
fn a_failed_start_quotes_the_log() {
    let temp = tempfile::tempdir().unwrap();
    let cluster = Cluster::init(temp.path(), Listen::Socket, Durability::Throwaway).unwrap();
    let failure = cluster.start(&["no_such_setting=1"]).unwrap_err().to_string();
    cluster.stop().unwrap();
    assert!(failure.contains("did not start") && failure.contains("no_such_setting"), "{failure}");
}

#[test]
fn data_of_a_missing_version_names_the_package() {
    let temp = tempfile::tempdir().unwrap();
    fs::create_dir(temp.path().join("data")).unwrap();
    fs::write(temp.path().join("data/PG_VERSION"), "99\n").unwrap();
    let failure = LocalPostgres::open(temp.path()).unwrap_err().to_string();
    assert!(failure.contains("apt-get install postgresql-99"), "{failure}");
}
