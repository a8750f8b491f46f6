use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;
use zoneq_proto::limits::MAX_REQUEST_BYTES;
use zoneq_proto::v1::DESCRIPTORS;
use zoneq_proto::v1::admin_service_server::AdminServiceServer;
use zoneq_proto::v1::message_service_server::MessageServiceServer;
use zoneq_proto::v1::queue_service_server::QueueServiceServer;
use zoneq_router::Router;

use crate::refusal::Refusal;
use crate::{RestEndpoint, json};

const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// Each waiting receive is a stream.
const MAX_STREAMS: u32 = 16_384;
/// A caller that has vanished is noticed within twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// What the calls need.
#[derive(Clone)]
pub struct Api {
    pub router: Arc<Router>,
    /// Bearer tokens that make a caller the administrator.
    pub admin_tokens: Arc<[String]>,
    pub rest: Arc<RestEndpoint>,
    pub stop: CancellationToken,
}

pub struct Service {
    api: Api,
    routes: Routes,
}

impl Service {
    pub async fn new(api: Api) -> Arc<Self> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<AdminServiceServer<Api>>().await;
        reporter.set_serving::<QueueServiceServer<Api>>().await;
        reporter.set_serving::<MessageServiceServer<Api>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(AdminServiceServer::new(api.clone()))
            .add_service(QueueServiceServer::new(api.clone()))
            .add_service(
                MessageServiceServer::new(api.clone()).max_decoding_message_size(MAX_REQUEST_BYTES),
            )
            .add_service(health)
            .add_service(reflection().build_v1().expect("the descriptors are whole"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are whole"));
        Arc::new(Self { api, routes: routes.prepare() })
    }

    /// Serves a connection until it closes, or is idle once the service has been told to stop.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let stop = self.api.stop.clone();
        let service = hyper::service::service_fn(move |request| self.clone().answer(request));
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        builder
            .http2()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if stop.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let content_type = request.headers().get(CONTENT_TYPE);
        let is_grpc =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        let result = self.call(request, is_grpc).await;
        Ok(result.unwrap_or_else(
            |status| if is_grpc { status.into_http() } else { json::error(&status) },
        ))
    }

    async fn call(
        &self,
        request: Request<Incoming>,
        is_grpc: bool,
    ) -> Result<Response<Body>, Status> {
        let (mut head, body) = request.into_parts();
        // First, so that a caller with no credential cannot make this process hold a body.
        let caller = self.api.authenticate(&head).await?;
        let deadline = caller.deadline;
        head.extensions.insert(caller);
        let (routes, request) = (self.routes.clone(), Request::from_parts(head, body));
        let calling = async {
            if !is_grpc {
                return Box::pin(json::call(routes, request)).await;
            }
            let Ok(response) = routes.oneshot(request).await;
            Ok(response)
        };
        match deadline {
            Some(deadline) => {
                timeout_at(deadline, calling).await.map_err(|_| Refusal::deadline_passed())?
            }
            None => calling.await,
        }
    }
}
