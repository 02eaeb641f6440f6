//! `steady_api MILLISECONDS` prints its URL, and answers `GET /N` with `{"double": 2N}` after that long.
//! `GET /seen` tells what it has served since the last such request.
//!
//! A thread for each connection sleeps to within microseconds, where a runtime's timer adds a millisecond.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Write},
    mem,
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

#[derive(Default)]
struct Seen {
    calls: u64,
    waited: Duration,
    at_once: u64,
    most_at_once: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let latency = std::env::args().nth(1).ok_or("usage: steady_api MILLISECONDS")?;
    let (latency, seen) = (Duration::from_millis(latency.parse()?), &Mutex::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // The default of 128 would make the rest of a burst of connections wait for a second.
    rustix::net::listen(&listener, 1024)?;
    println!("http://{}", listener.local_addr()?);
    thread::scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            scope.spawn(move || serve(&stream, latency, seen));
        }
    })
}

fn serve(mut stream: &TcpStream, latency: Duration, seen: &Mutex<Seen>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut lines = BufReader::new(stream).lines();
    while let Some(first) = lines.next().transpose()? {
        let began = Instant::now();
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let body = match first.split([' ', '/']).nth(2).and_then(|path| path.parse::<u32>().ok()) {
            Some(number) => {
                wait(began, latency, seen);
                format!("{{\"double\":{}}}", 2 * u64::from(number))
            }
            None => {
                let Seen { calls, waited, most_at_once, .. } = mem::take(&mut *seen.lock().unwrap());
                json!({ "calls": calls, "seconds": waited.as_secs_f64(), "most_at_once": most_at_once })
                    .to_string()
            }
        };
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length:";
        stream.write_all(format!("{head} {}\r\n\r\n{body}", body.len()).as_bytes())?;
    }
    Ok(())
}

fn wait(began: Instant, latency: Duration, seen: &Mutex<Seen>) {
    {
        let mut seen = seen.lock().unwrap();
        seen.at_once += 1;
        seen.most_at_once = seen.most_at_once.max(seen.at_once);
    }
    thread::sleep(latency.saturating_sub(began.elapsed()));
    let mut seen = seen.lock().unwrap();
    seen.at_once = seen.at_once.saturating_sub(1);
    seen.calls += 1;
    seen.waited += began.elapsed();
}
