//! The ports that clients use.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::Uri;
use rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use zoneq_grpc::RestEndpoint;
use zoneq_router::Router;
use zoneq_secret::ClusterSecret;

use super::member::{Member, bind};

pub const GRPC_PORT: u16 = 10010;

#[derive(clap::Args)]
#[command(next_help_heading = "Ports")]
pub struct FrontArgs {
    /// The address for all ports
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub listen: IpAddr,
    /// The port for Azure Queue clients. Some of them recognize path-style URLs only on the default
    #[arg(long, value_name = "PORT", default_value_t = 10001)]
    rest_port: u16,
    /// The port for gRPC, JSON and this command line
    #[arg(long, value_name = "PORT", default_value_t = GRPC_PORT)]
    grpc_port: u16,
    /// Serve clients without TLS on an address that is not loopback
    #[arg(long)]
    allow_http: bool,
    /// The URL at which clients reach the REST port, for connection strings and certificates
    #[arg(long, value_name = "URL", value_parser = origin)]
    public_url: Option<Uri>,
}

fn origin(text: &str) -> Result<Uri> {
    let url: Uri = text.trim().parse()?;
    let is_origin = url.path() == "/" && url.query().is_none() && !text.contains([';', '@']);
    ensure!(
        is_origin && matches!(url.scheme_str(), Some("http" | "https")),
        "expected http(s)://HOST[:PORT]"
    );
    Ok(url)
}

pub struct Front {
    pub router: Arc<Router>,
    pub rest: Arc<RestEndpoint>,
    listeners: TaskTracker,
    stop: CancellationToken,
}

impl Front {
    /// `own_host` is one more name for the certificate, and `extra_token` one more for the
    /// administrator.
    pub async fn start(
        args: &FrontArgs,
        secret: &ClusterSecret,
        member: &Member,
        own_host: Option<&str>,
        extra_token: Option<&str>,
    ) -> Result<Self> {
        let rest_listener = bind(SocketAddr::new(args.listen, args.rest_port), "--rest-port")?;
        let grpc_listener = bind(SocketAddr::new(args.listen, args.grpc_port), "--grpc-port")?;
        let tls = tls(args, secret, own_host)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (rest_address, grpc_address) = (rest_listener.address(), grpc_listener.address());
        tracing::info!(
            "serving REST at {scheme}://{rest_address} and gRPC at {scheme}://{grpc_address}"
        );
        if tls.is_some() {
            tracing::info!(
                "off loopback, clients must use TLS and trust `zoneq secret authority`; \
                 for plain HTTP, pass `--allow-http`"
            );
        }

        let router = Router::new(member.directory.clone(), member.stop.clone());
        let stop = CancellationToken::new();
        let public_url =
            args.public_url.as_ref().map(|url| url.to_string().trim_end_matches('/').to_owned());
        let rest = Arc::new(zoneq_azure::Service {
            router: router.clone(),
            public_url: public_url.clone(),
            scheme,
            stop: stop.clone(),
        });
        let endpoint = Arc::new(RestEndpoint { public_url, scheme, port: rest_address.port() });
        let grpc = zoneq_grpc::Service::new(zoneq_grpc::Api {
            router: router.clone(),
            admin_tokens: extra_token
                .map(String::from)
                .into_iter()
                .chain([secret.admin_token()])
                .collect(),
            rest: endpoint.clone(),
            stop: stop.clone(),
        })
        .await;
        let speaking = |protocols: &[&str]| {
            let mut tls = tls.clone()?;
            tls.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            Some(tls)
        };
        let listeners = TaskTracker::new();
        listeners.spawn(
            rest_listener
                .run(speaking(&["http/1.1"]), stop.clone(), move |io| rest.clone().serve(io)),
        );
        listeners.spawn(grpc_listener.run(
            speaking(&["h2", "http/1.1"]),
            stop.clone(),
            move |io| grpc.clone().serve(io),
        ));
        listeners.close();
        Ok(Self { router, rest: endpoint, listeners, stop })
    }

    /// Stops taking requests, and waits for those that have begun.
    pub async fn drain(&self) {
        self.stop.cancel();
        self.listeners.wait().await;
    }
}

fn tls(
    args: &FrontArgs,
    secret: &ClusterSecret,
    own_host: Option<&str>,
) -> Result<Option<ServerConfig>> {
    if args.listen.is_loopback() || args.allow_http {
        return Ok(None);
    }
    let listen = args.listen.to_string();
    let public_host =
        args.public_url.as_ref().and_then(Uri::host).map(|host| host.trim_matches(['[', ']']));
    let hosts = [&listen, "localhost", "127.0.0.1"].into_iter().chain(own_host).chain(public_host);
    let config = secret.client_authority().server(hosts.map(String::from).collect());
    config.map(Some).context("cannot make a certificate for the client ports")
}
