use std::{
    net::{Ipv4Addr, UdpSocket},
    sync::Mutex,
};

/// A free TCP port on loopback that stays free while a server on it restarts.
///
/// It lies below the range of outgoing connections. Holding the UDP port of the same number keeps it from every
/// other caller, in any process, until this process ends.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let first = 20_000 + (std::process::id() % 200) as u16 * 50;
    let claim = |port| {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        // A child forked by another thread shares the probe until it execs, so the probe must not listen.
        let probe = tokio::net::TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, port).into()).ok()?;
        CLAIMS.lock().unwrap().push(claim);
        Some(port)
    };
    (first..32_768).find_map(claim).expect("a free port")
}
