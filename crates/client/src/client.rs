use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};
use zoneq_proto::v1::message_service_client::MessageServiceClient;
use zoneq_proto::v1::queue_service_client::QueueServiceClient;
use zoneq_proto::v1::{ListQueuesRequest, ListedQueue};

use crate::{Error, Queue};

/// The account that `zoneq dev` makes.
pub const DEVELOPMENT_ACCOUNT: &str = "devstoreaccount1";
/// The key that Azure's clients use for `UseDevelopmentStorage=true`. It is public.
pub const DEVELOPMENT_KEY: &str =
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that has vanished is noticed within twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const WINDOW_BYTES: u32 = 8 << 20;
const MAX_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Credential {
    account: String,
    token: String,
}

impl Credential {
    /// `key` is in base64, as in a connection string.
    pub fn account_key(account: &str, key: &str) -> Self {
        Self { account: account.into(), token: format!("{account}:{}", key.trim()) }
    }

    /// The token that `zoneq secret token` prints, and the account whose queues it will be used on.
    pub fn administrator(token: &str, account: &str) -> Self {
        Self { account: account.into(), token: token.trim().into() }
    }

    pub fn development() -> Self {
        Self::account_key(DEVELOPMENT_ACCOUNT, DEVELOPMENT_KEY)
    }
}

#[derive(Clone)]
pub struct Builder {
    credential: Credential,
    endpoints: Vec<String>,
    tls: ClientTlsConfig,
    patience: Duration,
}

impl Builder {
    /// Adds the gRPC port of a node or router, such as `https://queues.example.com:10010`.
    pub fn endpoint(mut self, url: &str) -> Self {
        self.endpoints.push(url.trim().into());
        self
    }

    /// Trusts a certificate authority, such as the one that `zoneq secret authority` prints.
    pub fn authority(self, pem: &str) -> Self {
        Self { tls: self.tls.ca_certificate(Certificate::from_pem(pem)), ..self }
    }

    /// The name to expect in certificates, if it is not the endpoint's host.
    pub fn server_name(self, name: &str) -> Self {
        Self { tls: self.tls.domain_name(name), ..self }
    }

    /// How long a call goes on trying while no server can take it. The default is 30 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// It needs a Tokio runtime, but does not connect yet.
    pub fn build(self) -> Result<Client, Error> {
        let header = format!("Bearer {}", self.credential.token).parse();
        let mut header: AsciiMetadataValue =
            header.or(Err(Error::invalid("the credential is not plain text")))?;
        header.set_sensitive(true);
        let connect = |url: &String| {
            let malformed = || {
                Error::invalid(format_args!(
                    "the endpoint {url:?} should look like http://127.0.0.1:10010"
                ))
            };
            let endpoint = Endpoint::from_shared(url.clone()).map_err(|_| malformed())?;
            let endpoint = match endpoint.uri().scheme_str() {
                Some("http") => endpoint,
                Some("https") => endpoint.tls_config(self.tls.clone()).map_err(Error::invalid)?,
                _ => return Err(malformed()),
            };
            let channel = (endpoint.connect_timeout(CONNECT_TIMEOUT))
                .http2_keep_alive_interval(KEEP_ALIVE)
                .keep_alive_timeout(KEEP_ALIVE)
                .initial_stream_window_size(WINDOW_BYTES)
                // So that streams which are not being read can never block the other calls.
                .initial_connection_window_size(i32::MAX as u32)
                .max_frame_size(1 << 20)
                .connect_lazy();
            Ok(InterceptedService::new(channel, Authorization(header.clone())))
        };
        let connections = self.endpoints.iter().map(connect).collect::<Result<Vec<_>, _>>()?;
        if connections.is_empty() {
            return Err(Error::invalid("a client needs an endpoint"));
        }
        let (account, patience) = (self.credential.account, self.patience);
        Ok(Client(Arc::new(Shared {
            account,
            connections,
            current: AtomicUsize::new(0),
            patience,
        })))
    }
}

#[derive(Clone)]
pub struct Authorization(AsciiMetadataValue);

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// What the generated clients of [`crate::v1`] are made from.
pub type Connection = InterceptedService<Channel, Authorization>;

/// Cheap to clone. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    account: String,
    connections: Vec<Connection>,
    current: AtomicUsize,
    patience: Duration,
}

/// Whether a call may be made again when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    Harmless,
    OnlyIfFailed,
}

impl Client {
    pub fn builder(credential: Credential) -> Builder {
        Builder {
            credential,
            endpoints: Vec::new(),
            tls: ClientTlsConfig::new(),
            patience: Duration::from_secs(30),
        }
    }

    pub fn queue(&self, name: &str) -> Queue {
        Queue { client: self.clone(), account: self.0.account.clone(), name: name.into() }
    }

    /// All the queues whose names start with `prefix`, in name order.
    pub async fn list_queues(&self, prefix: &str) -> Result<Vec<ListedQueue>, Error> {
        let (account, prefix) = (self.0.account.clone(), prefix.into());
        let mut request = ListQueuesRequest { account, prefix, ..Default::default() };
        let mut queues = Vec::new();
        loop {
            let list = async |connection, request| {
                QueueServiceClient::new(connection).list_queues(request).await
            };
            let page = self.call(Repeat::Harmless, request.clone(), list).await?;
            queues.extend(page.queues);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(queues);
            }
        }
    }

    /// Opens a stream with nothing sent on it yet, so a failure to open it has changed nothing.
    pub(crate) async fn open_stream<R, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        start: impl Fn(MessageServiceClient<Connection>, UnboundedReceiverStream<R>) -> F,
    ) -> Result<(mpsc::UnboundedSender<R>, T), Error> {
        let open = |connection, ()| {
            let (requests, outgoing) = mpsc::unbounded_channel();
            let opening = start(MessageServiceClient::new(connection), outgoing.into());
            async { Ok(opening.await?.map(|responses| (requests, responses))) }
        };
        self.call(Repeat::Harmless, (), open).await.map_err(Error::harmless)
    }

    /// Makes later calls go to the next endpoint.
    pub(crate) fn move_on(&self) {
        let Shared { connections, current, .. } = &*self.0;
        current.store((current.load(Relaxed) + 1) % connections.len(), Relaxed);
    }

    /// Makes any call of [`crate::v1`], trying the endpoints in turn while none can take it.
    pub async fn call<R: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        repeat: Repeat,
        request: R,
        call: impl Fn(Connection, R) -> F,
    ) -> Result<T, Error> {
        let Shared { connections, current, patience, .. } = &*self.0;
        let (started, mut pause, mut in_doubt) = (Instant::now(), Duration::from_millis(10), None);
        loop {
            let position = current.load(Relaxed);
            let error = match call(connections[position].clone(), request.clone()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => Error::from(status),
            };
            let is_unknown = matches!(error, Error::Unknown(_));
            if is_unknown || error.is_passing() {
                _ = current.compare_exchange(
                    position,
                    (position + 1) % connections.len(),
                    Relaxed,
                    Relaxed,
                );
            }
            if is_unknown && repeat == Repeat::Harmless {
                in_doubt = Some(error.clone());
            } else if !error.is_passing() {
                return Err(in_doubt.unwrap_or(error));
            }
            if started.elapsed() + pause > *patience {
                return Err(in_doubt.unwrap_or(error));
            }
            sleep(pause).await;
            pause = MAX_BACKOFF.min(pause * 2);
        }
    }
}
