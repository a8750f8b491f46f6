use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use zoneq_catalog::AccountView;
use zoneq_directory::Directory;
use zoneq_peer::Health;
use zoneq_proto::catalog::{StartPartition, command};

use crate::partition::Partition;
use crate::{Account, Admin, Error};

/// How long a request is held while its partition has no leader. Azure's clients allow 30 seconds.
const HOLD: Duration = Duration::from_secs(20);
/// A process that has just started needs a moment to find its cluster.
const JOIN_GRACE: Duration = Duration::from_secs(2);
/// The most that waiting commands may hold, over all partitions.
const WAITING_BYTES: usize = 256 << 20;

/// Who a front end has found the caller to be.
#[derive(Clone, Copy, Debug)]
pub enum Principal<'a> {
    Administrator,
    /// The holder of one of this account's keys.
    AccountKey(&'a str),
}

pub struct Router {
    pub(crate) directory: Arc<Directory>,
    /// By account and partition.
    partitions: RwLock<HashMap<(u64, u32), Arc<Partition>>>,
    room: Arc<Semaphore>,
    stop: CancellationToken,
}

pub(crate) fn deadline() -> Instant {
    Instant::now() + HOLD
}

impl Router {
    pub fn new(directory: Arc<Directory>, stop: CancellationToken) -> Arc<Self> {
        let room = Semaphore::new(WAITING_BYTES).into();
        Arc::new(Self { directory, partitions: RwLock::default(), room, stop })
    }

    /// Whether an account's keys pass a front end's test. It is false if there is no such
    /// account, so that a caller with no key cannot tell which accounts exist.
    pub async fn check_keys(
        &self,
        account: &str,
        test: impl FnOnce(&[Bytes]) -> bool,
    ) -> Result<bool, Error> {
        Ok(self.find(account).await?.is_some_and(|view| test(&view.account.keys)))
    }

    pub async fn account(
        &self,
        principal: Principal<'_>,
        name: &str,
    ) -> Result<Account<'_>, Error> {
        match principal {
            Principal::AccountKey(own) if own != name => Err(Error::Forbidden),
            Principal::AccountKey(_) | Principal::Administrator => Ok(Account {
                router: self,
                view: self.find(name).await?.ok_or(Error::AccountNotFound)?,
            }),
        }
    }

    pub fn admin(&self, principal: Principal<'_>) -> Result<Admin<'_>, Error> {
        match principal {
            Principal::Administrator => Ok(Admin { router: self }),
            Principal::AccountKey(_) => Err(Error::Forbidden),
        }
    }

    pub(crate) async fn cluster_id(&self) -> Result<u64, Error> {
        let joined = timeout(JOIN_GRACE, self.directory.joined()).await;
        Ok(joined.or(Err(Error::NoCluster))?.cluster)
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<Arc<AccountView>>, Error> {
        let cached = || self.directory.view().account(name).cloned();
        if let Some(account) = cached() {
            return Ok(Some(account));
        }
        self.cluster_id().await?;
        // The watch can bring the account while the catalog has no leader to confirm its absence.
        let mut revisions = self.directory.revisions();
        let appeared = async { while cached().is_none() && revisions.changed().await.is_ok() {} };
        tokio::select! {
            refreshed = Box::pin(self.directory.refresh(deadline())) => refreshed?,
            () = appeared => {}
        }
        Ok(cached())
    }

    /// None if the view has no such partition.
    pub(crate) fn partition(&self, account: u64, number: u32) -> Option<Arc<Partition>> {
        if let Some(partition) = self.partitions.read().get(&(account, number)) {
            return Some(partition.clone());
        }
        self.directory.view().placement(account, number)?;
        let start = || Partition::start(&self.directory, account, number, &self.room, &self.stop);
        Some(self.partitions.write().entry((account, number)).or_insert_with(start).clone())
    }

    pub(crate) async fn start_partition(&self, account: u64, partition: u32) -> Result<(), Error> {
        let nodes: Vec<_> = self.directory.view().nodes().map(|node| node.id).collect();
        let is_down = |&node: &u64| self.directory.peers().link(node).health() == Health::Down;
        let start = StartPartition {
            account,
            partition,
            avoid: nodes.into_iter().filter(is_down).collect(),
        };
        let started =
            self.directory.command(command::Kind::StartPartition(start), deadline()).await;
        // Whether or not the partition was started, the caller's queue has not been created.
        started
            .map_err(Error::from)
            .map_err(|e| if e == Error::Unknown { Error::Unavailable } else { e })
    }
}
