//! Runs the binary as a container's definition says, with its paths, hosts and ports moved to this machine.

use std::{collections::BTreeMap, process::Command};

use batchline_testkit::free_port;

use crate::support::Site;

#[derive(Clone, Default)]
pub struct Container {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Text in an argument or a variable, and what stands for it here.
    pub moved: BTreeMap<String, String>,
    /// The folder that stands for `/`.
    pub root: String,
}

impl Container {
    pub fn new(site: &Site, name: &str) -> Container {
        Container { root: site.path(name).display().to_string(), ..Container::default() }
    }

    /// Gives the place of a mount. Its whole top folder moves, since a variable may name a folder above it.
    pub fn mount(&mut self, path: &str) -> std::path::PathBuf {
        let top = format!("/{}", path.split('/').nth(1).unwrap());
        self.moved.insert(top.clone(), format!("{}{top}", self.root));
        let place = std::path::PathBuf::from(format!("{}{path}", self.root));
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    /// Gives the loopback port that stands for one of the container's own.
    pub fn listen(&mut self, port: u64) -> u16 {
        let local = free_port();
        self.moved.insert(format!("0.0.0.0:{port}"), format!("127.0.0.1:{local}"));
        local
    }

    /// Panics at an address that was not moved, so that nothing but loopback is ever reached.
    pub fn here(&self, value: &str) -> String {
        if let Some((flag, value)) = value.split_once('=').filter(|_| value.starts_with("--")) {
            return format!("{flag}={}", self.here(value));
        }
        if let Some((url, path)) = value.split_once("sslrootcert=") {
            return format!("{}sslrootcert={}", self.here(url), self.here(path));
        }
        let (scheme, rest) = value.split_at(value.find("://").map_or(0, |at| at + 3));
        let moved =
            self.moved.iter().find_map(|(from, to)| Some(format!("{to}{}", rest.strip_prefix(from)?)));
        let rest = moved.unwrap_or_else(|| rest.to_owned());
        let host = rest.split_once('@').map_or(&*rest, |(_, host)| host);
        assert!(host.starts_with("127.0.0.1:") || !value.contains(':'), "nothing is known to be at {value}");
        format!("{scheme}{rest}")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_batchline"));
        std::fs::create_dir_all(&self.root).unwrap();
        command.current_dir(&self.root).args(self.args.iter().map(|it| self.here(it)));
        command.env_clear().envs(self.env.iter().map(|(name, value)| (name, self.here(value))));
        command
    }

    #[track_caller]
    pub fn flag(&self, name: &str) -> &str {
        let found = self.args.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        found.unwrap_or_else(|| panic!("no {name} in {:?}", self.args))
    }
}

pub fn seconds(text: &str) -> u64 {
    text.strip_suffix('s').unwrap().parse().unwrap()
}
