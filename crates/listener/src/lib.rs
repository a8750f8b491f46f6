//! The accept loop that every port shares.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 65_536;
/// Room for a fleet of workers that all reconnect at once.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long open connections get to finish, once the listener has stopped. It is longer than a
/// request is held, and shorter than Kubernetes waits.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(22);

pub type Connection = Either<TcpStream, TlsStream<TcpStream>>;

tokio::task_local!(static IN_CONNECTION: ());

/// Whether the running code is a connection's own task, whose failure costs only that connection.
pub fn in_connection() -> bool {
    IN_CONNECTION.try_with(|()| ()).is_ok()
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs `serve` in a task for each connection. It should watch `stop` too, and end soon after.
    pub async fn run<F: Future<Output = ()> + Send>(
        self,
        tls: Option<ServerConfig>,
        stop: CancellationToken,
        serve: impl Fn(Connection) -> F + Send + Sync + 'static,
    ) {
        let (tls, serve) = (tls.map(|config| TlsAcceptor::from(Arc::new(config))), Arc::new(serve));
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            };
            match accepted {
                Ok((tcp, from)) => {
                    let (tls, serve) = (tls.clone(), serve.clone());
                    connections.spawn(async move {
                        match secure(tcp, tls).await {
                            Ok(connection) => IN_CONNECTION.scope((), serve(connection)).await,
                            Err(error) => tracing::debug!(%from, %error, "handshake failed"),
                        }
                    });
                }
                Err(error) => {
                    // Most likely there are no file descriptors left, which trying again at once
                    // would not change.
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.socket);
        _ = timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} })
            .await;
        connections.shutdown().await;
    }
}

async fn secure(tcp: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Connection> {
    tcp.set_nodelay(true)?;
    Ok(match tls {
        None => Either::Left(tcp),
        Some(tls) => Either::Right(timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp)).await??),
    })
}
