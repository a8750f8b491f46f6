use std::future::ready;
use std::pin::pin;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::Routes;
use tower::ServiceExt;
use zoneq_proto::v1::admin_service_server::AdminServiceServer;
use zoneq_proto::v1::queue_service_server::QueueServiceServer;
use zoneq_router::Router;

use crate::RestEndpoint;

pub struct Service {
    pub router: Arc<Router>,
    /// Bearer tokens that make a caller the administrator.
    pub admin_tokens: Vec<String>,
    pub rest: RestEndpoint,
    pub stop: CancellationToken,
}

impl Service {
    /// Serves a connection until it closes, or is idle once the service has been told to stop.
    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let routes = Routes::new(AdminServiceServer::from_arc(self.clone()))
            .add_service(QueueServiceServer::from_arc(self.clone()))
            .prepare();
        let this = self.clone();
        let service = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
            // First, so that a caller with no credential cannot make this process hold a body.
            if let Err(status) = this.check_token(request.headers()) {
                return Either::Left(ready(Ok(status.into_http())));
            }
            // tonic does not pass the URI on, and connection strings name its host.
            let uri = request.uri().clone();
            request.extensions_mut().insert(uri);
            Either::Right(routes.clone().oneshot(request))
        });
        let builder = http2::Builder::new(TokioExecutor::new());
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.stop.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }

    fn check_token(&self, headers: &http::HeaderMap) -> Result<(), Status> {
        let header = headers.get("authorization");
        let token = header.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let token = token.ok_or_else(|| Status::unauthenticated("the call has no credential"))?;
        if self
            .admin_tokens
            .iter()
            .any(|own| verify_slices_are_equal(own.as_bytes(), token).is_ok())
        {
            Ok(())
        } else {
            Err(Status::unauthenticated("the credential does not come from this cluster's secret"))
        }
    }
}
