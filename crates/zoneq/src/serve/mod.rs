//! The commands that run a server.

mod dev;
mod front;
mod member;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use zoneq_peer::Address;
use zoneq_secret::ClusterSecret;
use zoneq_storage::Options;

use self::front::{Front, FrontArgs};
use self::member::{Member, bind, open_disk};
use crate::runtime::{ProcessArgs, termination};

pub use dev::{DevArgs, dev};
pub use front::GRPC_PORT;

/// A smaller log would be cut back all the time.
const MIN_LOG_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The data directory, which is created if it is missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The file that holds the cluster secret
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// Peer addresses of some of the cluster's nodes [default: this node alone]
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    join: Vec<Address>,
    /// The region that the node is in
    #[arg(long, default_value = "default", value_parser = label)]
    region: String,
    /// The zone that the node is in
    #[arg(long, default_value = "default", value_parser = label)]
    zone: String,
    /// The address at which peers reach this node [default: the one it listens on]
    #[arg(long, value_name = "ADDRESS")]
    advertise: Option<Address>,
    /// The port for other nodes and routers
    #[arg(long, value_name = "PORT", default_value_t = zoneq_peer::DEFAULT_PORT)]
    peer_port: u16,
    /// The size at which the Raft log is cut back to half
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = log_size)]
    log_size: u64,
    #[command(flatten)]
    front: FrontArgs,
    #[command(flatten)]
    pub process: ProcessArgs,
}

#[derive(clap::Args)]
pub struct RouterArgs {
    /// The file that holds the cluster secret
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// Peer addresses of some of the cluster's nodes
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',', required = true)]
    join: Vec<Address>,
    #[command(flatten)]
    front: FrontArgs,
    #[command(flatten)]
    pub process: ProcessArgs,
}

/// Strict, since a stray space would make one zone count as two.
fn label(text: &str) -> Result<String> {
    let text = text.trim();
    let is_plain = text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
    ensure!(
        is_plain && (1..=63).contains(&text.len()),
        "use 1 to 63 letters, digits, `-`, `.` and `_`"
    );
    Ok(text.into())
}

fn log_size(text: &str) -> Result<u64> {
    let bytes = parse_size::parse_size(text)?;
    ensure!(bytes >= MIN_LOG_BYTES, "the least is 1MiB");
    Ok(bytes)
}

pub async fn node(args: NodeArgs) -> Result<()> {
    let terminated = termination()?;
    let secret = ClusterSecret::read(&args.secret_file)?;
    ensure!(
        args.advertise.is_some() || !args.front.listen.is_unspecified(),
        "peers cannot reach a node at {}; give its own address with `--advertise`",
        args.front.listen
    );
    let options = Options::new(secret.wrapping_key(), &args.region, &args.zone);
    let disk = open_disk(&args.data, &Options { log_bytes: args.log_size, ..options })?;
    let listener = bind(SocketAddr::new(args.front.listen, args.peer_port), "--peer-port")?;
    let address = args.advertise.unwrap_or_else(|| listener.address().into());
    let seeds = if args.join.is_empty() { vec![listener.address().into()] } else { args.join };
    if disk.charter().is_none() {
        tracing::info!("waiting to join a cluster; if it is a new one, run `zoneq cluster init`");
    }
    let mut member = Member::new(&secret, seeds);
    let front = Front::start(&args.front, &secret, &member, Some(&address.host), None).await?;
    member.host(disk, listener, &address);
    run(member, front, terminated).await
}

pub async fn router(args: RouterArgs) -> Result<()> {
    let terminated = termination()?;
    let secret = ClusterSecret::read(&args.secret_file)?;
    let member = Member::new(&secret, args.join);
    let front = Front::start(&args.front, &secret, &member, None, None).await?;
    run(member, front, terminated).await
}

async fn run(member: Member, front: Front, terminated: impl Future<Output = ()>) -> Result<()> {
    let result = member
        .follow_cluster(async {
            terminated.await;
            tracing::info!("stopping");
            tokio::join!(member.hand_off(), front.drain());
        })
        .await;
    member.stop().await;
    result
}
