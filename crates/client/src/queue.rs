use std::time::Duration;

use bytes::Bytes;
use zoneq_proto::v1::message_service_client::MessageServiceClient as Messages;
use zoneq_proto::v1::queue_service_client::QueueServiceClient as Queues;
use zoneq_proto::v1::{self, Message, MessageUpdate, OutgoingMessage};

use crate::{Client, Error, QueueInfo, Repeat, duration};

/// A queue, which need not exist yet. Cheap to clone.
#[derive(Clone)]
pub struct Queue {
    pub(crate) client: Client,
    pub(crate) account: String,
    pub(crate) name: String,
}

/// Calls a method with a request that names this queue.
macro_rules! call {
    ($queue:ident, $repeat:ident, $service:ident::$method:ident, $request:ident { $($fields:tt)* }) => {{
        let request = v1::$request { account: $queue.account.clone(), queue: $queue.name.clone(), $($fields)* };
        let call = async |connection, request| $service::new(connection).$method(request).await;
        $queue.client.call(Repeat::$repeat, request, call).await
    }};
}

impl Queue {
    /// Returns false if it was there already, with the same metadata.
    pub async fn create(
        &self,
        metadata: impl IntoIterator<Item = (String, String)>,
    ) -> Result<bool, Error> {
        let metadata = metadata.into_iter().collect();
        Ok(call!(self, Harmless, Queues::create_queue, CreateQueueRequest { metadata })?.created)
    }

    pub async fn info(&self) -> Result<QueueInfo, Error> {
        call!(self, Harmless, Queues::get_queue, GetQueueRequest {})
    }

    pub async fn set_metadata(
        &self,
        metadata: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), Error> {
        let metadata = metadata.into_iter().collect();
        call!(self, OnlyIfFailed, Queues::update_queue, UpdateQueueRequest { metadata }).map(drop)
    }

    pub async fn purge(&self) -> Result<(), Error> {
        call!(self, OnlyIfFailed, Queues::purge_queue, PurgeQueueRequest {}).map(drop)
    }

    pub async fn delete(&self) -> Result<(), Error> {
        call!(self, OnlyIfFailed, Queues::delete_queue, DeleteQueueRequest {}).map(drop)
    }

    /// Stores all of the messages or none, and returns their ids. For a flow of messages, a
    /// [`Self::sender`] is faster.
    pub async fn send_batch(&self, messages: Vec<OutgoingMessage>) -> Result<Vec<String>, Error> {
        Ok(call!(self, OnlyIfFailed, Messages::send_messages, SendMessagesRequest { messages })?
            .ids)
    }

    /// Leases up to `max_messages`, waiting as long as `wait` for the first.
    pub async fn receive(
        &self,
        max_messages: u32,
        lease: Duration,
        wait: Duration,
    ) -> Result<Vec<Message>, Error> {
        let (lease, wait) = (duration(lease), duration(wait));
        Ok(call!(
            self,
            Harmless,
            Messages::receive_messages,
            ReceiveMessagesRequest { max_messages, lease, wait }
        )?
        .messages)
    }

    /// Deletes messages. Returns for each receipt whether it still held, as the next two do.
    pub async fn complete(&self, receipts: Vec<Bytes>) -> Result<Vec<bool>, Error> {
        Ok(call!(
            self,
            OnlyIfFailed,
            Messages::complete_messages,
            CompleteMessagesRequest { receipts }
        )?
        .held)
    }

    pub async fn abandon(&self, receipts: Vec<Bytes>, delay: Duration) -> Result<Vec<bool>, Error> {
        let delay = duration(delay);
        Ok(call!(
            self,
            OnlyIfFailed,
            Messages::abandon_messages,
            AbandonMessagesRequest { receipts, delay }
        )?
        .held)
    }

    pub async fn renew(&self, receipts: Vec<Bytes>, lease: Duration) -> Result<Vec<bool>, Error> {
        let lease = duration(lease);
        Ok(call!(self, Harmless, Messages::renew_leases, RenewLeasesRequest { receipts, lease })?
            .held)
    }

    /// Returns each message's new receipt, or `None` where the old one no longer held.
    pub async fn update(&self, updates: Vec<MessageUpdate>) -> Result<Vec<Option<Bytes>>, Error> {
        let receipts = call!(
            self,
            OnlyIfFailed,
            Messages::update_messages,
            UpdateMessagesRequest { updates }
        )?
        .receipts;
        Ok(receipts.into_iter().map(|receipt| (!receipt.is_empty()).then_some(receipt)).collect())
    }

    /// A page of messages in every state, and the token for the next page if there is one.
    pub async fn browse(
        &self,
        page_size: u32,
        token: Option<String>,
    ) -> Result<(Vec<Message>, Option<String>), Error> {
        let page_token = token.unwrap_or_default();
        let page = call!(
            self,
            Harmless,
            Messages::browse_messages,
            BrowseMessagesRequest { page_size, page_token }
        )?;
        Ok((page.messages, Some(page.next_page_token).filter(|token| !token.is_empty())))
    }

    /// Deletes messages whoever holds them. Returns for each id whether it was there.
    pub async fn delete_messages(&self, ids: Vec<String>) -> Result<Vec<bool>, Error> {
        Ok(call!(self, OnlyIfFailed, Messages::delete_messages, DeleteMessagesRequest { ids })?
            .deleted)
    }
}
