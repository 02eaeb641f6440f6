use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use crate::watchdog::Folder;

/// A certificate authority, made with the `openssl` program.
pub struct Authority(Folder);

impl Authority {
    /// The one that signs for this test binary's servers.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Authority> = OnceLock::new();
        SHARED.get_or_init(|| Self::named("shared"))
    }

    pub fn named(name: &str) -> Self {
        let authority = Self(Folder::new());
        authority.make(
            authority.0.path(),
            "ca",
            &format!("-subj /CN={name} -addext basicConstraints=CA:TRUE"),
        );
        authority
    }

    pub fn certificate(&self) -> PathBuf {
        self.0.path().join("ca.crt")
    }

    /// Writes `server.crt` and `server.key`, good for 127.0.0.1 and so not for the name `localhost`.
    pub fn issue(&self, folder: &Path) {
        let extensions = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        self.make(folder, "server", &format!("-subj /CN=server -CA ca.crt -CAkey ca.key {extensions}"));
    }

    fn make(&self, folder: &Path, name: &str, arguments: &str) {
        let common = "req -config /dev/null -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let mut openssl = Command::new("openssl");
        openssl.current_dir(self.0.path()).args(common.split(' ')).args(arguments.split(' '));
        openssl.arg("-out").arg(folder.join(format!("{name}.crt")));
        let output =
            openssl.arg("-keyout").arg(folder.join(format!("{name}.key"))).output().expect("run openssl");
        assert!(output.status.success(), "openssl: {}", String::from_utf8_lossy(&output.stderr));
    }
}
