use std::sync::Arc;

use zoneq_catalog::AccountView;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Change, Claim, Complete, Description, Message, Metadata, NewMessage, Nothing, Receive, Send,
    Update, answer, outcome, query,
};
use zoneq_queue::QueueName;

use crate::partition::Partition;
use crate::router::deadline;
use crate::{Error, Router};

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

/// Takes the one kind of result that a request has when it succeeds.
macro_rules! expected {
    ($kind:path, $result:expr) => {
        match $result {
            $kind(value) => Ok(value),
            _ => Err(Error::Unsupported),
        }
    };
}
pub(crate) use expected;

impl<'a> Account<'a> {
    pub(crate) fn new(router: &'a Router, view: Arc<AccountView>) -> Self {
        Self { router, view }
    }

    /// Returns false if the queue was there already, with the same metadata.
    pub async fn create_queue(&self, queue: &QueueName, metadata: Metadata) -> Result<bool, Error> {
        let (account, number) = (self.view.account.id, self.view.partition_of(queue.root()));
        if self.router.partition(account, number).is_none() {
            self.router.start_partition(account, number).await?;
        }
        expected!(outcome::Kind::Created, self.command(queue, Action::Create(metadata)).await?)
    }

    pub async fn delete_queue(&self, queue: &QueueName) -> Result<(), Error> {
        self.command(queue, Action::Delete(Nothing {})).await.map(drop)
    }

    pub async fn set_metadata(&self, queue: &QueueName, metadata: Metadata) -> Result<(), Error> {
        self.command(queue, Action::SetMetadata(metadata)).await.map(drop)
    }

    pub async fn clear(&self, queue: &QueueName) -> Result<(), Error> {
        self.command(queue, Action::Clear(Nothing {})).await.map(drop)
    }

    pub async fn send(
        &self,
        queue: &QueueName,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Message>, Error> {
        let outcome = self.command(queue, Action::Send(Send { messages })).await?;
        Ok(expected!(outcome::Kind::Sent, outcome)?.messages)
    }

    pub async fn receive(&self, queue: &QueueName, wanted: Receive) -> Result<Vec<Message>, Error> {
        self.partition_of(queue).await?.receive(queue.as_str(), wanted, deadline()).await
    }

    /// Deletes messages, and says for each claim whether it held.
    pub async fn complete(
        &self,
        queue: &QueueName,
        claims: Vec<Claim>,
    ) -> Result<Vec<bool>, Error> {
        let outcome = self.command(queue, Action::Complete(Complete { claims })).await?;
        Ok(expected!(outcome::Kind::Completed, outcome)?.held)
    }

    /// Returns each message as it now is, or `None` where the claim did not hold.
    pub async fn update(
        &self,
        queue: &QueueName,
        changes: Vec<Change>,
    ) -> Result<Vec<Option<Message>>, Error> {
        let outcome = self.command(queue, Action::Update(Update { changes })).await?;
        let renewals = expected!(outcome::Kind::Updated, outcome)?.renewals;
        Ok(renewals.into_iter().map(|renewal| renewal.message).collect())
    }

    pub async fn peek(&self, queue: &QueueName, limit: u32) -> Result<Vec<Message>, Error> {
        Ok(expected!(answer::Kind::Peeked, self.query(queue, query::Kind::Peek(limit)).await?)?
            .messages)
    }

    pub async fn describe(&self, queue: &QueueName) -> Result<Description, Error> {
        expected!(
            answer::Kind::Description,
            self.query(queue, query::Kind::Describe(Nothing {})).await?
        )
    }

    /// The leader is the replica that last answered this router.
    pub async fn locate(&self, queue: &QueueName) -> Result<Whereabouts, Error> {
        let leader = self.partition_of(queue).await?.route.node();
        let partition = self.view.partition_of(queue.root());
        let view = self.router.directory.view();
        let address = |node| Some(view.node(node)?.address.clone());
        let replicas =
            view.placement(self.view.account.id, partition).into_iter().flat_map(|at| &at.replicas);
        Ok(Whereabouts {
            partition,
            leader: leader.and_then(address).unwrap_or_default(),
            replicas: replicas.filter_map(|replica| address(replica.node)).collect(),
        })
    }

    async fn command(&self, queue: &QueueName, action: Action) -> Result<outcome::Kind, Error> {
        self.partition_of(queue).await?.command(queue.as_str(), action, deadline()).await
    }

    async fn query(&self, queue: &QueueName, kind: query::Kind) -> Result<answer::Kind, Error> {
        self.partition_of(queue).await?.query(queue.as_str(), kind, deadline()).await
    }

    async fn partition_of(&self, queue: &QueueName) -> Result<Arc<Partition>, Error> {
        let (account, number) = (self.view.account.id, self.view.partition_of(queue.root()));
        if let Some(partition) = self.router.partition(account, number) {
            return Ok(partition);
        }
        // Only the catalog's leader can say that the partition has never had a queue.
        Box::pin(self.router.directory.refresh(deadline())).await?;
        self.router.partition(account, number).ok_or(Error::QueueNotFound)
    }
}
