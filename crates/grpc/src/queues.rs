use std::time::Duration;

use tonic::{Request, Response, Status};
use zoneq_proto::queue::{List, Listed};
use zoneq_proto::v1::queue_service_server::QueueService;
use zoneq_proto::v1::{
    CreateQueueRequest, CreateQueueResponse, DeleteQueueRequest, DeleteQueueResponse,
    GetQueueRequest, GetQueueResponse, ListQueuesRequest, ListQueuesResponse, ListedQueue,
    PurgeQueueRequest, PurgeQueueResponse, UpdateQueueRequest, UpdateQueueResponse,
};

use crate::Api;
use crate::caller::{queue_name, split};
use crate::convert::{public_metadata, stored_metadata};
use crate::refusal::respond;

const DEFAULT_PAGE: u32 = 1000;
const MAX_PAGE: u32 = 5000;
/// With one more queue, this stays under the 4 MiB that gRPC clients accept by default.
const PAGE_BYTES: usize = 2 << 20;

#[tonic::async_trait]
impl QueueService for Api {
    async fn create_queue(
        &self,
        request: Request<CreateQueueRequest>,
    ) -> Result<Response<CreateQueueResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let (name, metadata) = (queue_name(&asked.queue)?, stored_metadata(asked.metadata)?);
            let created =
                self.account(&caller, &asked.account).await?.create_queue(name, metadata).await?;
            Ok(CreateQueueResponse { created })
        })
        .await
    }

    async fn get_queue(
        &self,
        request: Request<GetQueueRequest>,
    ) -> Result<Response<GetQueueResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let account = self.account(&caller, &asked.account).await?;
            let queue = account.queue(queue_name(&asked.queue)?).await?;
            let description = queue.describe().await?;
            let (counts, place) = (description.counts.unwrap_or_default(), account.locate(&queue));
            Ok(GetQueueResponse {
                ready: counts.ready,
                leased: counts.leased,
                delayed: counts.delayed,
                bytes: counts.bytes,
                oldest_age: description
                    .oldest_age_ms
                    .and_then(|ms| Duration::from_millis(ms).try_into().ok()),
                metadata: public_metadata(description.metadata),
                partition: place.partition,
                leader: place.leader,
                replicas: place.replicas,
            })
        })
        .await
    }

    async fn update_queue(
        &self,
        request: Request<UpdateQueueRequest>,
    ) -> Result<Response<UpdateQueueResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let metadata = stored_metadata(asked.metadata)?;
            self.queue(&caller, &asked.account, &asked.queue).await?.set_metadata(metadata).await?;
            Ok(UpdateQueueResponse {})
        })
        .await
    }

    async fn list_queues(
        &self,
        request: Request<ListQueuesRequest>,
    ) -> Result<Response<ListQueuesResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            let limit =
                if asked.page_size == 0 { DEFAULT_PAGE } else { asked.page_size.min(MAX_PAGE) };
            let list =
                List { prefix: asked.prefix, from: asked.page_token, limit, with_metadata: true };
            let listing = self.account(&caller, &asked.account).await?.list(list).await?;
            let (mut rest, mut queues, mut bytes) = (listing.queues.into_iter(), Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(listed) = rest.next()
            {
                bytes += prost::Message::encoded_len(&listed);
                let Listed { name, metadata } = listed;
                queues.push(ListedQueue { name, metadata: public_metadata(metadata) });
            }
            let next = rest.next().map(|left_out| left_out.name).or(listing.next);
            Ok(ListQueuesResponse { queues, next_page_token: next.unwrap_or_default() })
        })
        .await
    }

    async fn purge_queue(
        &self,
        request: Request<PurgeQueueRequest>,
    ) -> Result<Response<PurgeQueueResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            self.queue(&caller, &asked.account, &asked.queue).await?.clear().await?;
            Ok(PurgeQueueResponse {})
        })
        .await
    }

    async fn delete_queue(
        &self,
        request: Request<DeleteQueueRequest>,
    ) -> Result<Response<DeleteQueueResponse>, Status> {
        let (caller, asked) = split(request);
        respond(async {
            self.queue(&caller, &asked.account, &asked.queue).await?.delete().await?;
            Ok(DeleteQueueResponse {})
        })
        .await
    }
}
