use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{Instant, sleep};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};
use zoneq_secret::{API_NAME, ClusterSecret};

use crate::serve::{DEVELOPMENT_KEY, GRPC_PORT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a router holds a request.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The gRPC port of any node or router
    #[arg(long, value_name = "URL", default_value_t = format!("http://127.0.0.1:{GRPC_PORT}"))]
    endpoint: String,
    /// The file that holds the cluster secret. The local `zoneq dev` needs none
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone)]
pub struct Credential(AsciiMetadataValue);

impl Interceptor for Credential {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub type Connection = InterceptedService<Channel, Credential>;

impl ClientArgs {
    pub async fn connect(&self) -> Result<Connection> {
        self.connect_within(Duration::ZERO).await
    }

    /// Keeps trying for a while, for a process that may have only just been started.
    pub async fn connect_within(&self, patience: Duration) -> Result<Connection> {
        let secret = self.secret_file.as_deref().map(ClusterSecret::read).transpose()?;
        let url = self.endpoint.trim();
        let endpoint = Endpoint::from_shared(url.to_owned()).ok();
        let endpoint =
            match (endpoint.as_ref().and_then(|it| it.uri().scheme_str()), &endpoint, &secret) {
                (Some("http"), Some(endpoint), _) => endpoint.clone(),
                (Some("https"), Some(endpoint), Some(secret)) => {
                    let authority =
                        Certificate::from_pem(secret.client_authority().certificate_pem());
                    endpoint.clone().tls_config(
                        ClientTlsConfig::new().ca_certificate(authority).domain_name(API_NAME),
                    )?
                }
                (Some("https"), ..) => bail!("an https endpoint needs `--secret-file`"),
                _ => bail!(
                    "`--endpoint` is {url:?}, but should look like http://127.0.0.1:{GRPC_PORT}"
                ),
            };
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        let deadline = Instant::now() + patience;
        let channel = loop {
            match endpoint.connect().await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                result => break result.map_err(|error| root_cause(error.into())),
            }
        };
        let channel = channel.with_context(|| {
            format!("cannot connect to {url}; is zoneq running there, with this secret? See `--endpoint`")
        })?;
        let token = secret.map_or(DEVELOPMENT_KEY.into(), |secret| secret.admin_token());
        Ok(InterceptedService::new(channel, Credential(format!("Bearer {token}").parse()?)))
    }

    /// A call's result, or an error that says what to do about it.
    pub fn explain<T>(&self, result: Result<Response<T>, Status>) -> Result<T> {
        result.map(Response::into_inner).map_err(|status| match (status.code(), &self.secret_file) {
            (Code::Unauthenticated, Some(path)) => anyhow!("the secret in {path:?} is not this cluster's"),
            (Code::Unauthenticated, None) => anyhow!("this cluster needs its secret: pass `--secret-file`"),
            _ if std::error::Error::source(&status).is_some() => root_cause(status.into()).context(format!(
                "the call to {} failed; it must be a gRPC port, and off loopback it is https unless \
                 the server has `--allow-http`",
                self.endpoint
            )),
            _ => anyhow!("{}", status.message()),
        })
    }
}

fn root_cause(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{}", error.root_cause())
}
