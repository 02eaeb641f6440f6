//! A listener with or without TLS, for gRPC and for HTTP.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use batchline_model::Failure;
use futures::Stream;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tonic::transport::server::Connected;
use tracing::{info, warn};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 0x16;
const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n\
                           This port serves TLS: write its address with https://\n";

/// A certificate and its key. The files are read for each connection, so that a renewal needs no restart.
#[derive(Clone)]
pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    current: Arc<Mutex<Loaded>>,
}

struct Loaded {
    /// What the files last held, usable or not.
    files: Result<[Vec<u8>; 2], String>,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub async fn load(certificate: &Path, key: &Path) -> Result<Tls, Failure> {
        let files = read(certificate, key).await;
        let acceptor = files.clone().and_then(|files| acceptor(&files)).map_err(|problem| {
            Failure::invalid(problem)
                .advise("give --tls-cert a PEM certificate chain, and --tls-key its PEM key")
        })?;
        let current = Arc::new(Mutex::new(Loaded { files, acceptor }));
        Ok(Tls { certificate: certificate.into(), key: key.into(), current })
    }

    async fn acceptor(&self) -> TlsAcceptor {
        let mut current = self.current.lock().await;
        let files = read(&self.certificate, &self.key).await;
        if files != current.files {
            match files.clone().and_then(|files| acceptor(&files)) {
                Ok(acceptor) => {
                    info!(
                        event = "tls.renewed",
                        "serving the new certificate in {}",
                        self.certificate.display()
                    );
                    current.acceptor = acceptor;
                }
                Err(problem) => warn!(event = "tls.unusable", "keeping the old certificate: {problem}"),
            }
            current.files = files;
        }
        current.acceptor.clone()
    }
}

async fn read(certificate: &Path, key: &Path) -> Result<[Vec<u8>; 2], String> {
    // The path is left out, in case a key was given in place of its file.
    let read = async |flag: &str, path: PathBuf| {
        tokio::fs::read(path).await.map_err(|error| format!("cannot read the file of {flag}: {error}"))
    };
    Ok([read("--tls-cert", certificate.into()).await?, read("--tls-key", key.into()).await?])
}

fn acceptor([certificate, key]: &[Vec<u8>; 2]) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("--tls-cert holds no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "--tls-key holds no unencrypted private key")?;
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("--tls-cert and --tls-key do not go together: {error}"))?;
    // A browser offers both and gets the first. A gRPC client offers only the second.
    config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Give it to `axum::serve`, or its [`Listener::connections`] to [`crate::serve`].
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    /// Each has a task, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<Tls>) -> Result<Listener, Failure> {
        let bound = TcpListener::bind(address).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) =
            bound.map_err(|error| Failure::fatal(format!("cannot listen on {address}: {error}")))?;
        Ok(Listener { socket, address, tls, handshakes: JoinSet::new() })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn connections(self) -> impl Stream<Item = io::Result<Connection>> {
        futures::stream::unfold(self, |mut listener| async { Some((Ok(listener.next().await.0), listener)) })
    }

    async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    let _ = stream.set_nodelay(true);
                    let Some(tls) = self.tls.clone() else {
                        return (Connection { wire: Box::pin(stream), manner: Manner::Expected }, peer);
                    };
                    self.handshakes.spawn(async move {
                        let shaken = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls)).await;
                        Some((shaken.ok()?.ok()?, peer))
                    });
                }
                Some(shaken) = self.handshakes.join_next() => if let Ok(Some(accepted)) = shaken {
                    return accepted;
                },
            }
        }
    }
}

async fn handshake(stream: TcpStream, tls: Tls) -> io::Result<Connection> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match first {
        [HANDSHAKE_RECORD] => Connection {
            wire: Box::pin(tls.acceptor().await.accept(stream).await?),
            manner: Manner::Expected,
        },
        _ => Connection { wire: Box::pin(stream), manner: Manner::LacksTls },
    })
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (mut connection, peer) = self.next().await;
            if connection.manner == Manner::Expected {
                return (connection, peer);
            }
            tokio::spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, async move {
                connection.write_all(USE_HTTPS).await?;
                connection.shutdown().await?;
                // To close with the request unread would reset the connection, and lose the answer.
                tokio::io::copy(&mut connection, &mut tokio::io::sink()).await
            }));
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Expected,
    /// Plain text on a TLS port, which is accepted only to be told so.
    LacksTls,
}

trait Wire: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Wire for T {}

pub struct Connection {
    wire: Pin<Box<dyn Wire>>,
    manner: Manner,
}

impl Connected for Connection {
    type ConnectInfo = Manner;

    fn connect_info(&self) -> Manner {
        self.manner
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.wire.as_mut().poll_read(cx, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.wire.as_mut().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.wire.as_mut().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.wire.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.wire.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.wire.as_mut().poll_shutdown(cx)
    }
}
