use std::sync::Arc;

use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Browse, Change, Claim, Complete, Description, Message, Messages, Metadata, NewMessage, Nothing,
    Send, Update, answer, outcome, query,
};
use zoneq_queue::QueueName;

use crate::Error;
use crate::partition::Partition;
use crate::router::deadline;

/// A queue's name and partition, for a caller who may use it. The queue itself may not exist.
#[derive(Clone)]
pub struct Queue {
    pub(crate) name: QueueName,
    pub(crate) partition: Arc<Partition>,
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

impl Queue {
    pub async fn delete(&self) -> Result<(), Error> {
        self.command(Action::Delete(Nothing {})).await.map(drop)
    }

    pub async fn set_metadata(&self, metadata: Metadata) -> Result<(), Error> {
        self.command(Action::SetMetadata(metadata)).await.map(drop)
    }

    pub async fn clear(&self) -> Result<(), Error> {
        self.command(Action::Clear(Nothing {})).await.map(drop)
    }

    /// Batches are stored in the order of these calls, not in the order that they are awaited.
    pub fn send(
        &self,
        messages: Vec<NewMessage>,
    ) -> impl Future<Output = Result<Vec<Message>, Error>> + use<> {
        let is_ready = messages.iter().any(|message| message.delay_ms == 0);
        let outcome = self.command(Action::Send(Send { messages }));
        if is_ready {
            self.partition.receivers.note_send(self.name.as_str());
        }
        async { Ok(expected!(outcome::Kind::Sent, outcome.await?)?.messages) }
    }

    /// Deletes messages, and says for each claim whether it held.
    pub async fn complete(&self, claims: Vec<Claim>) -> Result<Vec<bool>, Error> {
        let outcome = self.command(Action::Complete(Complete { claims })).await?;
        Ok(expected!(outcome::Kind::Completed, outcome)?.held)
    }

    /// Returns each message as it now is, or `None` where the claim did not hold.
    pub async fn update(&self, changes: Vec<Change>) -> Result<Vec<Option<Message>>, Error> {
        let outcome = self.command(Action::Update(Update { changes })).await?;
        let renewals = expected!(outcome::Kind::Updated, outcome)?.renewals;
        Ok(renewals.into_iter().map(|renewal| renewal.message).collect())
    }

    pub async fn peek(&self, limit: u32) -> Result<Vec<Message>, Error> {
        Ok(expected!(answer::Kind::Peeked, self.query(query::Kind::Peek(limit)).await?)?.messages)
    }

    pub async fn browse(&self, wanted: Browse) -> Result<Messages, Error> {
        expected!(answer::Kind::Peeked, self.query(query::Kind::Browse(wanted)).await?)
    }

    pub async fn describe(&self) -> Result<Description, Error> {
        expected!(answer::Kind::Description, self.query(query::Kind::Describe(Nothing {})).await?)
    }

    pub(crate) fn command(
        &self,
        action: Action,
    ) -> impl Future<Output = Result<outcome::Kind, Error>> + use<> {
        self.partition.command(self.name.as_str(), action)
    }

    pub(crate) async fn query(&self, kind: query::Kind) -> Result<answer::Kind, Error> {
        self.partition.query(self.name.as_str(), kind, deadline()).await
    }
}
