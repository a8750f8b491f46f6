use std::sync::Arc;

use zoneq_catalog::AccountView;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{Metadata, outcome};
use zoneq_queue::QueueName;

use crate::queue::expected;
use crate::router::deadline;
use crate::{Error, Queue, Router};

/// An account's queues, for a caller who may use them.
pub struct Account<'a> {
    pub(crate) router: &'a Router,
    pub(crate) view: Arc<AccountView>,
}

/// Where a queue lives. The nodes are named by address.
pub struct Whereabouts {
    pub partition: u32,
    pub leader: String,
    pub replicas: Vec<String>,
}

impl Account<'_> {
    /// Returns false if the queue was there already, with the same metadata.
    pub async fn create_queue(&self, name: QueueName, metadata: Metadata) -> Result<bool, Error> {
        let (account, number) = (self.view.account.id, self.view.partition_of(name.root()));
        if self.router.partition(account, number).is_none() {
            self.router.start_partition(account, number).await?;
        }
        expected!(
            outcome::Kind::Created,
            self.queue(name).await?.command(Action::Create(metadata)).await?
        )
    }

    pub async fn queue(&self, name: QueueName) -> Result<Queue, Error> {
        let (account, number) = (self.view.account.id, self.view.partition_of(name.root()));
        if let Some(partition) = self.router.partition(account, number) {
            return Ok(Queue { name, partition });
        }
        // Only the catalog's leader can say that the partition has never had a queue.
        Box::pin(self.router.directory.refresh(deadline())).await?;
        Ok(Queue {
            name,
            partition: self.router.partition(account, number).ok_or(Error::QueueNotFound)?,
        })
    }

    /// The leader is the replica that last answered this router.
    pub fn locate(&self, queue: &Queue) -> Whereabouts {
        let (partition, leader) =
            (self.view.partition_of(queue.name.root()), queue.partition.route.node());
        let view = self.router.directory.view();
        let address = |node| Some(view.node(node)?.address.clone());
        let replicas =
            view.placement(self.view.account.id, partition).into_iter().flat_map(|at| &at.replicas);
        Whereabouts {
            partition,
            leader: leader.and_then(address).unwrap_or_default(),
            replicas: replicas.filter_map(|replica| address(replica.node)).collect(),
        }
    }
}
