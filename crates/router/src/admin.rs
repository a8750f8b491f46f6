use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{Instant, timeout};
use zoneq_catalog::DEFAULT_PARTITIONS;
use zoneq_directory::{Backoff, CannotFound};
use zoneq_peer::{DialError, Lane};
use zoneq_proto::catalog::{Account, CreateAccount, Node, Redundancy, command};
use zoneq_proto::peer::{Nothing, Report, answer, call};

use crate::router::deadline;
use crate::{Error, Router};

/// A status report must come even from a cluster that is in trouble.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// As in Azure.
const KEY_BYTES: usize = 64;

/// The cluster itself, for its administrator.
pub struct Admin<'a> {
    pub(crate) router: &'a Router,
}

pub struct NodeStatus {
    pub node: Node,
    pub replicas: u32,
    /// None if it did not answer.
    pub report: Option<Report>,
}

#[derive(Default)]
pub struct NewAccount {
    pub name: String,
    pub redundancy: Redundancy,
    /// Empty to let the catalog choose.
    pub region: String,
    pub partitions: Option<u32>,
    /// None for two random keys.
    pub keys: Option<Vec<Bytes>>,
}

impl Admin<'_> {
    /// Founds the cluster if need be, waits until it serves, and returns its id.
    pub async fn init(&self) -> Result<u64, Error> {
        let directory = &self.router.directory;
        let (mut backoff, deadline) = (Backoff::default(), deadline());
        // Nodes that were started a moment ago may not be listening yet.
        while let Err(error) = directory.found(None).await {
            let may_pass = matches!(&error, CannotFound::Silent(_, why) if !matches!(why, DialError::WrongSecret));
            if !may_pass || !backoff.wait(deadline).await {
                return Err(Error::Impossible(error.to_string()));
            }
        }
        loop {
            directory.refresh(deadline).await?;
            if directory.view().revision() > 0 {
                break;
            }
            if !backoff.wait(deadline).await {
                return Err(Error::Unavailable);
            }
        }
        // The founders hear of the cluster within moments, but one that is down must not fail this.
        let patience = Instant::now() + REPORT_TIMEOUT;
        while self.nodes().await.iter().any(|node| node.report.is_none())
            && backoff.wait(patience).await
        {}
        self.router.cluster_id().await
    }

    /// The cluster's id, nodes and accounts. While the catalog has no leader they may be out of
    /// date.
    pub async fn status(&self) -> Result<(u64, Vec<NodeStatus>, Vec<Account>), Error> {
        let (id, directory) = (self.router.cluster_id().await?, &self.router.directory);
        _ = directory.refresh(Instant::now() + REPORT_TIMEOUT).await;
        let nodes = self.nodes().await;
        Ok((id, nodes, directory.view().accounts().map(|view| view.account.clone()).collect()))
    }

    async fn nodes(&self) -> Vec<NodeStatus> {
        let directory = &self.router.directory;
        let mut nodes: Vec<_> = directory.view().nodes().cloned().collect();
        nodes.sort_by_cached_key(|node| {
            (node.region.clone(), node.zone.clone(), node.address.clone())
        });
        let status = async |node: Node| {
            let asking = directory
                .peers()
                .link(node.id)
                .call(Lane::Control, call::Request::Report(Nothing {}));
            let report = match timeout(REPORT_TIMEOUT, asking).await {
                Ok(Ok(answer::Response::Report(report))) => Some(report),
                _ => None,
            };
            NodeStatus { replicas: directory.view().load(node.id).replicas, node, report }
        };
        join_all(nodes.into_iter().map(status)).await
    }

    pub async fn create_account(&self, new: NewAccount) -> Result<Account, Error> {
        self.router.cluster_id().await?;
        let random_key = || Bytes::copy_from_slice(&rand::random::<[u8; KEY_BYTES]>());
        let create = CreateAccount {
            name: new.name.clone(),
            redundancy: new.redundancy.into(),
            region: new.region,
            partitions: new.partitions.unwrap_or(DEFAULT_PARTITIONS),
            keys: new.keys.unwrap_or_else(|| vec![random_key(), random_key()]),
        };
        let directory = &self.router.directory;
        directory.command(command::Kind::CreateAccount(create), deadline()).await?;
        self.account(&new.name).await
    }

    pub async fn account(&self, name: &str) -> Result<Account, Error> {
        Ok(self.router.find(name).await?.ok_or(Error::AccountNotFound)?.account.clone())
    }
}
