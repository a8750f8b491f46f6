use tonic::{Request, Response, Status};
use zoneq_proto::v1::queue_service_server::QueueService;
use zoneq_proto::v1::{GetQueueRequest, GetQueueResponse};
use zoneq_queue::{BadName, QueueName};

use zoneq_router::Principal;

use crate::Service;
use crate::status::status;

#[tonic::async_trait]
impl QueueService for Service {
    async fn get_queue(
        &self,
        request: Request<GetQueueRequest>,
    ) -> Result<Response<GetQueueResponse>, Status> {
        let GetQueueRequest { account, queue } = request.into_inner();
        let queue: QueueName =
            queue.parse().map_err(|bad: BadName| Status::invalid_argument(bad.to_string()))?;
        let account =
            self.router.account(Principal::Administrator, &account).await.map_err(status)?;
        let description = account.describe(&queue).await.map_err(status)?;
        let place = account.locate(&queue).await.map_err(status)?;
        let counts = description.counts.unwrap_or_default();
        let pairs = description.metadata.unwrap_or_default().pairs.into_iter();
        Ok(Response::new(GetQueueResponse {
            ready: counts.ready,
            leased: counts.leased,
            delayed: counts.delayed,
            bytes: counts.bytes,
            oldest_age_ms: description.oldest_age_ms,
            metadata: pairs
                .map(|pair| (pair.name, String::from_utf8_lossy(&pair.value).into()))
                .collect(),
            partition: place.partition,
            leader: place.leader,
            replicas: place.replicas,
        }))
    }
}
