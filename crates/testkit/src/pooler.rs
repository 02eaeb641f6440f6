use std::{env, fs, process::Command};

use crate::{Process, free_port, watchdog::Folder};

/// PgBouncer in transaction mode, before one database of a [`crate::Postgres`].
pub struct Pooler {
    pub url: String,
    _process: Process,
    _folder: Folder,
}

impl Pooler {
    /// Its two backends take transactions in turn, so that state left in a session shows.
    pub async fn before(url: &str) -> Self {
        let (_, place) = url.rsplit_once(':').expect("a URL with a port");
        let (server_port, database) = place.split_once('/').expect("a URL with a database");
        let (folder, port) = (Folder::new(), free_port());
        let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
        let settings = format!(
            "[databases]\n{database} = host=127.0.0.1 port={server_port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n{user}\n"
        );
        let file = folder.path().join("pgbouncer.ini");
        fs::write(&file, settings).expect("write PgBouncer's settings");
        let path = format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default());
        let process = Process::spawn(Command::new("pgbouncer").arg(file).env("PATH", path));
        process.wait_for_log("process up").await;
        Self {
            url: format!("postgres://postgres@127.0.0.1:{port}/{database}"),
            _process: process,
            _folder: folder,
        }
    }
}
