//! A TCP proxy on loopback that can catch one request on its way.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
};

/// Its routes last as long as the runtime that made them.
#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Option<Trap>>>);

struct Trap {
    texts: &'static [&'static str],
    caught: oneshot::Sender<Caught>,
}

/// A request that the server has not yet seen. Dropping this lets it pass.
pub struct Caught {
    /// The label of its route.
    pub client: usize,
    verdict: oneshot::Sender<(Verdict, oneshot::Sender<()>)>,
}

/// What is lost as the connection is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    LoseRequest,
    LoseReply,
}

impl Caught {
    /// Returns once the connection is cut. Panics if a reply was to be lost and the server gave none.
    pub async fn cut(self, verdict: Verdict) {
        let (done, is_done) = oneshot::channel();
        let _ = self.verdict.send((verdict, done));
        is_done.await.expect("the server to reply");
    }
}

impl Tap {
    /// A new port that leads to `server`.
    pub async fn route(&self, server: u16, client: usize) -> u16 {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("listen on loopback");
        let (port, tap) = (listener.local_addr().expect("a listener's address").port(), self.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(tap.clone().relay(near, server, client));
            }
        });
        port
    }

    /// Catches the first client to send these texts, in this order, as it sends the last.
    pub fn catch(&self, texts: &'static [&'static str]) -> oneshot::Receiver<Caught> {
        let (caught, receiver) = oneshot::channel();
        *self.0.lock().unwrap() = Some(Trap { texts, caught });
        receiver
    }

    async fn relay(self, mut near: TcpStream, server: u16, client: usize) -> io::Result<()> {
        let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, server)).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let (mut request, mut reply, mut seen) = (vec![0; 1 << 16], vec![0; 1 << 16], 0);
        loop {
            let sent = tokio::select! {
                sent = near.read(&mut request) => sent?,
                received = far.read(&mut reply) => match received? {
                    0 => return Ok(()),
                    length => {
                        near.write_all(&reply[..length]).await?;
                        continue;
                    }
                },
            };
            if sent == 0 {
                return Ok(());
            }
            let request = &request[..sent];
            if let Some(trap) = self.spring(request, &mut seen) {
                let (verdict, decided) = oneshot::channel();
                let _ = trap.caught.send(Caught { client, verdict });
                if let Ok((verdict, done)) = decided.await {
                    if verdict == Verdict::LoseReply {
                        far.write_all(request).await?;
                        far.read_u8().await?;
                    }
                    let _ = done.send(());
                    return Ok(());
                }
            }
            far.write_all(request).await?;
        }
    }

    /// `seen` counts the trap's texts that this connection has sent.
    fn spring(&self, request: &[u8], seen: &mut usize) -> Option<Trap> {
        let mut trap = self.0.lock().unwrap();
        let texts = trap.as_ref().map_or(&[][..], |trap| trap.texts);
        match texts.get(*seen) {
            Some(text) => *seen += usize::from(String::from_utf8_lossy(request).contains(text)),
            None => *seen = 0,
        }
        trap.take_if(|trap| *seen == trap.texts.len()).inspect(|_| *seen = 0)
    }
}
