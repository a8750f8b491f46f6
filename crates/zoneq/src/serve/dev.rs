//! A real three-zone cluster in one process.

use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::{join_all, select_all};
use zoneq_client::{DEVELOPMENT_ACCOUNT, DEVELOPMENT_KEY};
use zoneq_peer::Address;
use zoneq_proto::catalog::Redundancy;
use zoneq_router::{NewAccount, Principal};
use zoneq_secret::ClusterSecret;
use zoneq_storage::Options;

use super::front::{Front, FrontArgs};
use super::member::{Member, bind, open_disk};
use crate::runtime::{ProcessArgs, termination};

const ZONES: [&str; 3] = ["a", "b", "c"];
const LOG_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct DevArgs {
    /// Where the data is kept [default: ~/.local/share/zoneq/dev]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Accept Azure's public development key on an address that is not loopback
    #[arg(long)]
    allow_development_key: bool,
    #[command(flatten)]
    front: FrontArgs,
    #[command(flatten)]
    pub process: ProcessArgs,
}

pub async fn dev(args: DevArgs) -> Result<()> {
    let terminated = termination()?;
    let listen = args.front.listen;
    ensure!(
        listen.is_loopback() || args.allow_development_key,
        "the development key is public, so anyone who can reach {listen} could use the queues; \
         if that is meant, pass `--allow-development-key`"
    );
    let in_home = || Some(std::env::home_dir()?.join(".local/share/zoneq/dev"));
    let data =
        args.data.or_else(in_home).context("there is no home directory, so pass `--data`")?;
    let secret = kept_secret(&data).with_context(|| format!("cannot keep a secret in {data:?}"))?;

    let mut stores = Vec::new();
    for zone in ZONES {
        let options =
            Options { log_bytes: LOG_BYTES, ..Options::new(secret.wrapping_key(), "dev", zone) };
        stores.push((
            open_disk(&data.join(zone), &options)?,
            bind((Ipv4Addr::LOCALHOST, 0).into(), "--data")?,
        ));
    }
    let seeds: Vec<Address> =
        stores.iter().map(|(_, listener)| listener.address().into()).collect();
    let mut members = ZONES.map(|_| Member::new(&secret, seeds.clone()));
    // With no configuration, the command line offers this key as the administrator's token.
    let token = listen.is_loopback().then_some(DEVELOPMENT_KEY);
    let front = Front::start(&args.front, &secret, &members[0], None, token).await?;
    for ((member, (disk, listener)), address) in members.iter_mut().zip(stores).zip(&seeds) {
        member.host(disk, listener, address);
    }

    let following = members.iter().map(|member| Box::pin(member.directory.run()));
    let serving = async {
        let connection_string = prepare(&front, listen).await?;
        eprintln!("zoneq is running three zones, with its data in {}.", data.display());
        eprintln!("Give Azure Queue clients this connection string, and press Ctrl-C to stop.\n");
        println!("{connection_string}");
        terminated.await;
        front.drain().await;
        Ok(())
    };
    let result = tokio::select! {
        (stranger, ..) = select_all(following) => Err(stranger.into()),
        result = serving => result,
    };
    join_all(members.iter().map(Member::stop)).await;
    result
}

/// Founds the cluster and its account, unless an earlier run did, and returns the connection
/// string.
async fn prepare(front: &Front, listen: IpAddr) -> Result<String> {
    let key = BASE64_STANDARD.decode(DEVELOPMENT_KEY)?;
    let admin = front.router.admin(Principal::Administrator)?;
    admin.init().await?;
    let (name, keys) = (DEVELOPMENT_ACCOUNT.into(), Some(vec![key.clone().into()]));
    admin
        .create_account(NewAccount {
            name,
            keys,
            redundancy: Redundancy::Zrs,
            ..Default::default()
        })
        .await?;
    let host = match listen {
        any if any.is_unspecified() => Ipv4Addr::LOCALHOST.to_string(),
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    };
    Ok(front.rest.connection_string(&host, DEVELOPMENT_ACCOUNT, &key))
}

fn kept_secret(data: &Path) -> Result<ClusterSecret> {
    let path = data.join("secret");
    if !path.try_exists()? {
        fs::create_dir_all(data)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(zoneq_secret::generate().as_bytes())?;
        file.sync_all()?;
    }
    Ok(ClusterSecret::read(&path)?)
}
