use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use prost::Message as _;
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;
use zoneq_proto::limits::{self, DEFAULT_LEASE_MS, MAX_BATCH, Violation};
use zoneq_proto::queue::{Body, Browse, Change, Intent};
use zoneq_proto::v1::message_service_server::MessageService;
use zoneq_proto::v1::{
    AbandonMessagesRequest, AbandonMessagesResponse, BrowseMessagesRequest, BrowseMessagesResponse,
    CompleteMessagesRequest, CompleteMessagesResponse, DeleteMessagesRequest,
    DeleteMessagesResponse, MessageUpdate, ReceiveMessagesRequest, ReceiveMessagesResponse,
    RenewLeasesRequest, RenewLeasesResponse, SendMessagesRequest, SendMessagesResponse,
    StreamReceiveRequest, StreamReceiveResponse, StreamSendRequest, StreamSendResponse,
    UpdateMessagesRequest, UpdateMessagesResponse,
};
use zoneq_queue::{claim_by_id, id_from_u128};
use zoneq_router::Queue;

use crate::caller::split;
use crate::refusal::{Refusal, respond};
use crate::{Api, convert, streams};

const MAX_WAIT: Duration = Duration::from_secs(300);
/// A wait ends this long before the call's deadline, so that the caller is still there for the
/// answer.
const DEADLINE_MARGIN: Duration = Duration::from_millis(250);
const DEFAULT_PAGE: u32 = 100;

#[tonic::async_trait]
impl MessageService for Api {
    type StreamSendStream = BoxStream<'static, Result<StreamSendResponse, Status>>;
    type StreamReceiveStream = BoxStream<'static, Result<StreamReceiveResponse, Status>>;

    async fn send_messages(
        &self,
        request: Request<SendMessagesRequest>,
    ) -> Result<Response<SendMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let messages = convert::new_messages(asked.messages, caller.traceparent.as_deref())?;
            let sent =
                self.queue(&caller, &asked.account, &asked.queue).await?.send(messages).await?;
            Ok(SendMessagesResponse { ids: sent.iter().map(convert::id).collect() })
        })
        .await
    }

    async fn stream_send(
        &self,
        request: Request<Streaming<StreamSendRequest>>,
    ) -> Result<Response<Self::StreamSendStream>, Status> {
        let (caller, requests) = split(request);
        Ok(Response::new(streams::send(self.clone(), caller, requests)))
    }

    async fn receive_messages(
        &self,
        request: Request<ReceiveMessagesRequest>,
    ) -> Result<Response<ReceiveMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let wanted = convert::wanted(asked.max_messages, convert::lease_ms(asked.lease)?);
            let wait =
                Duration::from_millis(limits::milliseconds("wait", asked.wait)?.unwrap_or(0));
            let latest = caller.deadline.map(|deadline| deadline - DEADLINE_MARGIN);
            let until = latest.into_iter().fold(Instant::now() + wait.min(MAX_WAIT), Instant::min);
            let queue = self.queue(&caller, &asked.account, &asked.queue).await?;
            let mut messages = None;
            if until > Instant::now() {
                let give_up = async { _ = self.stop.run_until_cancelled(sleep_until(until)).await };
                messages = queue.clone().wait(until).receive(|| wanted, give_up).await?;
            }
            // Only this can say for certain that the queue is empty.
            let messages = match messages {
                Some(messages) => messages,
                None => queue.receive(wanted).await?,
            };
            Ok(ReceiveMessagesResponse {
                messages: messages.into_iter().map(convert::received).collect(),
            })
        })
        .await
    }

    async fn stream_receive(
        &self,
        request: Request<Streaming<StreamReceiveRequest>>,
    ) -> Result<Response<Self::StreamReceiveStream>, Status> {
        let (caller, requests) = split(request);
        Ok(Response::new(streams::receive(self.clone(), caller, requests)))
    }

    async fn complete_messages(
        &self,
        request: Request<CompleteMessagesRequest>,
    ) -> Result<Response<CompleteMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let claims = convert::claims(&asked.receipts)?;
            let held =
                self.queue(&caller, &asked.account, &asked.queue).await?.complete(claims).await?;
            Ok(CompleteMessagesResponse { held })
        })
        .await
    }

    async fn abandon_messages(
        &self,
        request: Request<AbandonMessagesRequest>,
    ) -> Result<Response<AbandonMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let delay_ms = limits::hide_ms("delay", asked.delay, 0)?;
            let queue = self.queue(&caller, &asked.account, &asked.queue).await?;
            Ok(AbandonMessagesResponse {
                held: hide(&queue, &asked.receipts, Intent::Abandon, delay_ms).await?,
            })
        })
        .await
    }

    async fn renew_leases(
        &self,
        request: Request<RenewLeasesRequest>,
    ) -> Result<Response<RenewLeasesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let lease_ms = convert::lease_ms(asked.lease)?;
            let queue = self.queue(&caller, &asked.account, &asked.queue).await?;
            Ok(RenewLeasesResponse {
                held: hide(&queue, &asked.receipts, Intent::Renew, lease_ms).await?,
            })
        })
        .await
    }

    async fn update_messages(
        &self,
        request: Request<UpdateMessagesRequest>,
    ) -> Result<Response<UpdateMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            convert::check_batch("updates", &asked.updates)?;
            let changes = asked.updates.into_iter().map(change).collect::<Result<_, _>>()?;
            let updated =
                self.queue(&caller, &asked.account, &asked.queue).await?.update(changes).await?;
            let receipts = updated
                .iter()
                .map(|message| message.as_ref().map(convert::receipt).unwrap_or_default());
            Ok(UpdateMessagesResponse { receipts: receipts.collect() })
        })
        .await
    }

    async fn browse_messages(
        &self,
        request: Request<BrowseMessagesRequest>,
    ) -> Result<Response<BrowseMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let from_sequence = match asked.page_token.as_str() {
                "" => 0,
                token => token
                    .parse()
                    .or(Err(Violation("page_token", "must come from an earlier page")))?,
            };
            let max_messages = if asked.page_size == 0 {
                DEFAULT_PAGE
            } else {
                asked.page_size.min(MAX_BATCH as u32)
            };
            let wanted = Browse { from_sequence, max_messages, max_bytes: convert::RESPONSE_BYTES };
            let page =
                self.queue(&caller, &asked.account, &asked.queue).await?.browse(wanted).await?;
            let next = page
                .messages
                .last()
                .filter(|_| page.more)
                .map(|last| (last.sequence + 1).to_string());
            let messages = page.messages.into_iter().map(convert::browsed).collect();
            Ok(BrowseMessagesResponse { messages, next_page_token: next.unwrap_or_default() })
        })
        .await
    }

    async fn delete_messages(
        &self,
        request: Request<DeleteMessagesRequest>,
    ) -> Result<Response<DeleteMessagesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            convert::check_batch("ids", &asked.ids)?;
            let claim =
                |id: &String| Uuid::try_parse(id).map(|id| claim_by_id(id_from_u128(id.as_u128())));
            let claims = asked.ids.iter().map(claim).collect::<Result<_, _>>();
            let claims = claims.or(Err(Violation("ids", "must each be a GUID")))?;
            let deleted =
                self.queue(&caller, &asked.account, &asked.queue).await?.complete(claims).await?;
            Ok(DeleteMessagesResponse { deleted })
        })
        .await
    }
}

/// Returns for each receipt whether it held.
async fn hide(
    queue: &Queue,
    receipts: &[Bytes],
    intent: Intent,
    hide_ms: u64,
) -> Result<Vec<bool>, Refusal> {
    let change =
        |claim| Change { claim: Some(claim), hide_ms, intent: intent.into(), ..Change::default() };
    let changed =
        queue.update(convert::claims(receipts)?.into_iter().map(change).collect()).await?;
    Ok(changed.iter().map(Option::is_some).collect())
}

fn change(update: MessageUpdate) -> Result<Change, Violation> {
    limits::check_content(&update.body, &update.properties)?;
    Ok(Change {
        claim: Some(convert::claim(&update.receipt)?),
        hide_ms: limits::hide_ms("lease", update.lease, DEFAULT_LEASE_MS)?,
        body: Some(
            Body { data: update.body, properties: update.properties }.encode_to_vec().into(),
        ),
        ..Change::default()
    })
}
