use std::io;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tower::util::BoxCloneService;
use zoneq_proto::peer::peer_client::PeerClient;
use zoneq_secret::PEER_NAME;

use crate::{Address, FRAME_BYTES, KEEP_ALIVE, MAX_MESSAGE_BYTES, WINDOW_BYTES};

pub const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

pub type Client =
    PeerClient<BoxCloneService<http::Request<Body>, http::Response<Incoming>, hyper::Error>>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("it has a different cluster secret")]
    WrongSecret,
    #[error("it did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{}", .0.message())]
    Refused(#[from] tonic::Status),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
}

/// Opens a connection of its own, which closes once the client and its streams are dropped.
pub async fn dial(tls: &TlsConnector, address: &Address) -> Result<Client, DialError> {
    timeout(DIAL_TIMEOUT, async {
        let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
        tcp.set_nodelay(true)?;
        let name = ServerName::try_from(PEER_NAME).expect("the name is valid");
        let stream = tls.connect(name, tcp).await.map_err(explain)?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        let service = tower::service_fn(move |request| sender.clone().send_request(request));
        let origin = format!("https://{PEER_NAME}").parse().expect("the name is valid");
        let client = PeerClient::with_origin(BoxCloneService::new(service), origin);
        Ok(client.max_decoding_message_size(MAX_MESSAGE_BYTES))
    })
    .await?
}

fn explain(error: io::Error) -> DialError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => DialError::WrongSecret,
        _ => error.into(),
    }
}
