use std::sync::Arc;
use std::task::Poll;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tonic::{Request, Response, Status, Streaming};
use zoneq_listener::Listener;
use zoneq_proto::peer::peer_server::{Peer, PeerServer};
use zoneq_proto::peer::{Answer, Call, Greeting, Nothing, Ping, Pong, answer, call};
use zoneq_proto::raft::{SnapshotPart, Vote};

use crate::{
    CLUSTER_HEADER, FRAME_BYTES, Health, KEEP_ALIVE, MAX_MESSAGE_BYTES, Peers, TARGET_HEADER,
    WINDOW_BYTES, wall_clock_ms,
};

/// Past this, a stream's calls are left unread until some have finished. Each queue that has a
/// waiting receiver keeps one running.
const MAX_RUNNING: usize = 262_144;

/// What a node does for its peers.
#[tonic::async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Called in the order that calls were made, so it must do whatever depends on that order
    /// before it returns. The answer is `None` for a request that it does not know.
    fn call(
        self: Arc<Self>,
        request: call::Request,
    ) -> BoxFuture<'static, Option<answer::Response>>;

    fn greeting(&self) -> Greeting;

    async fn found(&self) -> Result<Greeting, Status>;

    async fn snapshot(&self, parts: Streaming<SnapshotPart>) -> Result<Vote, Status>;
}

#[derive(Clone)]
struct Service {
    peers: Arc<Peers>,
    handler: Arc<dyn Handler>,
}

impl Peers {
    pub async fn serve(self: Arc<Self>, listener: Listener, handler: Arc<dyn Handler>) {
        let (tls, stop) = (self.server_tls.clone(), self.stop.clone());
        let service = PeerServer::new(Service { peers: self, handler });
        let service =
            TowerToHyperService::new(service.max_decoding_message_size(MAX_MESSAGE_BYTES));
        let serving = listener.run(Some(tls), stop.clone(), move |connection| {
            let served = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .max_frame_size(FRAME_BYTES)
                .timer(TokioTimer::new())
                .keep_alive_interval(KEEP_ALIVE)
                .keep_alive_timeout(KEEP_ALIVE)
                .serve_connection(TokioIo::new(connection), service.clone());
            stop.clone().run_until_cancelled_owned(served).map(drop)
        });
        serving.await;
    }
}

impl Service {
    fn admit<T>(&self, request: Request<T>) -> Result<T, Status> {
        let number = |name| request.metadata().get(name)?.to_str().ok()?.parse::<u64>().ok();
        let Some(&cluster) = self.peers.cluster.get() else {
            return Err(Status::unavailable("it has not joined a cluster yet"));
        };
        if number(CLUSTER_HEADER) != Some(cluster) {
            return Err(Status::failed_precondition("it belongs to another cluster"));
        }
        if number(TARGET_HEADER) != self.peers.local_node().map(|node| node.id) {
            return Err(Status::failed_precondition("another node has its address now"));
        }
        Ok(request.into_inner())
    }

    fn start(&self, Call { id, request }: Call) -> impl Future<Output = Answer> + use<> {
        let response = match request {
            Some(call::Request::Ping(ping)) => std::future::ready(Some(self.pong(ping))).boxed(),
            Some(request) => self.handler.clone().call(request),
            None => std::future::ready(None).boxed(),
        };
        response.map(move |response| Answer { id, response })
    }

    fn pong(&self, ping: Ping) -> answer::Response {
        let back = ping.caller.map(|caller| self.peers.meet(&caller).health());
        answer::Response::Pong(Pong {
            incarnation: self.peers.incarnation,
            clock_ms: wall_clock_ms(),
            cannot_reach_caller: back == Some(Health::Down),
        })
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type CallsStream = BoxStream<'static, Result<Answer, Status>>;

    async fn hello(&self, _: Request<Nothing>) -> Result<Response<Greeting>, Status> {
        Ok(Response::new(self.handler.greeting()))
    }

    async fn found(&self, _: Request<Nothing>) -> Result<Response<Greeting>, Status> {
        self.handler.found().await.map(Response::new)
    }

    async fn calls(
        &self,
        request: Request<Streaming<Call>>,
    ) -> Result<Response<Self::CallsStream>, Status> {
        let mut calls = self.admit(request)?;
        let service = self.clone();
        let mut running = FuturesUnordered::new();
        let answers = stream::poll_fn(move |context| {
            while running.len() < MAX_RUNNING
                && let Poll::Ready(call) = calls.poll_next_unpin(context)
            {
                let Some(Ok(call)) = call else { return Poll::Ready(None) };
                running.push(service.start(call));
            }
            match running.poll_next_unpin(context) {
                Poll::Ready(Some(answer)) => Poll::Ready(Some(Ok(answer))),
                _ => Poll::Pending,
            }
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn snapshot(
        &self,
        request: Request<Streaming<SnapshotPart>>,
    ) -> Result<Response<Vote>, Status> {
        self.handler.snapshot(self.admit(request)?).await.map(Response::new)
    }
}
