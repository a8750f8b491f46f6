use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use zoneq_client::{Builder, Client, Credential, DEVELOPMENT_KEY, Error};
use zoneq_secret::{API_NAME, ClusterSecret};

use crate::serve::GRPC_PORT;

#[derive(clap::Args)]
pub struct ClientArgs {
    /// The gRPC port of any node or router
    #[arg(long, value_name = "URL", default_value_t = format!("http://127.0.0.1:{GRPC_PORT}"))]
    pub endpoint: String,
    /// The file that holds the cluster secret. The local `zoneq dev` needs none
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

impl ClientArgs {
    pub fn secret(&self) -> Result<Option<ClusterSecret>> {
        Ok(self.secret_file.as_deref().map(ClusterSecret::read).transpose()?)
    }

    /// The administrator's client, still without an endpoint.
    pub fn builder(&self, account: &str) -> Result<Builder> {
        let Some(secret) = self.secret()? else {
            ensure!(
                !self.endpoint.trim().starts_with("https"),
                "an https endpoint needs `--secret-file`"
            );
            return Ok(Client::builder(Credential::administrator(DEVELOPMENT_KEY, account)));
        };
        let builder = Client::builder(Credential::administrator(&secret.admin_token(), account));
        Ok(builder.authority(&secret.client_authority().certificate_pem()).server_name(API_NAME))
    }

    /// A router has held a request for long enough before it fails it, so this client tries once.
    pub fn client(&self, account: &str) -> Result<Client> {
        self.patient_client(account, Duration::ZERO)
    }

    pub fn patient_client(&self, account: &str, patience: Duration) -> Result<Client> {
        Ok(self.builder(account)?.endpoint(&self.endpoint).patience(patience).build()?)
    }

    /// Adds what to do about an error.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        match (error.reason(), &self.secret_file) {
            ("UNAUTHENTICATED", Some(path)) => {
                anyhow!("the secret in {path:?} is not this cluster's")
            }
            ("UNAUTHENTICATED", None) => {
                anyhow!("this cluster needs its secret: pass `--secret-file`")
            }
            ("UNREACHABLE" | "", _) => anyhow!(
                "{error}. Is zoneq's gRPC port at {}, with this secret? Off loopback it is https, \
                 unless the server has `--allow-http`. See `--endpoint`",
                self.endpoint
            ),
            _ => error.into(),
        }
    }
}

/// Makes one of the administrator's calls.
macro_rules! admin_call {
    ($args:expr, $client:expr, $method:ident, $request:expr) => {{
        use zoneq_proto::v1::admin_service_client::AdminServiceClient;
        let call =
            async |connection, request| AdminServiceClient::new(connection).$method(request).await;
        let result = $client.call(zoneq_client::Repeat::OnlyIfFailed, $request, call).await;
        result.map_err(|error| $args.explain(error))
    }};
}
pub(super) use admin_call;
