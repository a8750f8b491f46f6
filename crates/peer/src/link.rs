//! The connections to one node, and whether it is up.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{Either, select_all, try_join_all};
use futures::{FutureExt, Stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use zoneq_proto::peer::answer::Response;
use zoneq_proto::peer::call::Request;
use zoneq_proto::peer::{Call, Ping, Pong};
use zoneq_proto::raft::{SnapshotPart, Vote};

use crate::dial::{DIAL_TIMEOUT, dial};
use crate::lane::Caller;
use crate::{Address, CallError, DialError, Handler, Lane, Peers, wall_clock_ms};

const PING_INTERVAL: Duration = Duration::from_millis(200);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const REDIAL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first attempt to connect has not ended.
    Unknown,
    /// The number is new at each start of the node's process.
    Up(u64),
    /// It answers, but its own calls to this node fail.
    OneWay,
    Down,
}

pub struct Link {
    node: u64,
    /// Set if the node is in this process.
    local: Option<Weak<dyn Handler>>,
    state: Mutex<State>,
    redial: Notify,
}

struct State {
    health: Health,
    /// By lane. Calls wait here during a first attempt to connect, and are refused after it fails.
    callers: Option<[Arc<Caller>; 3]>,
    registered: Option<Address>,
    /// What the node itself last said. The catalog lags it after a change of address.
    announced: Option<Address>,
    connected: Option<Address>,
    clock: Option<(Instant, u64)>,
}

type Streams = Vec<(Arc<Caller>, UnboundedReceiverStream<Call>)>;

fn new_streams() -> ([Arc<Caller>; 3], Streams) {
    let mut streams = Vec::new();
    let callers = std::array::from_fn(|_| {
        let (caller, outgoing) = Caller::new();
        let caller = Arc::new(caller);
        streams.push((caller.clone(), outgoing));
        caller
    });
    (callers, streams)
}

impl Link {
    pub(crate) fn local(node: u64, incarnation: u64, handler: Weak<dyn Handler>) -> Arc<Self> {
        Self::new(node, Some(handler), Health::Up(incarnation), None)
    }

    pub(crate) fn remote(node: u64, peers: &Arc<Peers>, address: Option<Address>) -> Arc<Self> {
        let (callers, streams) = new_streams();
        let link = Self::new(node, None, Health::Unknown, address);
        link.state.lock().callers = Some(callers.clone());
        let maintain = link.clone().maintain(peers.clone(), (callers, streams));
        tokio::spawn(peers.stop.clone().run_until_cancelled_owned(maintain));
        link
    }

    fn new(
        node: u64,
        local: Option<Weak<dyn Handler>>,
        health: Health,
        registered: Option<Address>,
    ) -> Arc<Self> {
        let state = State {
            health,
            callers: None,
            registered,
            announced: None,
            connected: None,
            clock: None,
        };
        Arc::new(Self { node, local, state: Mutex::new(state), redial: Notify::new() })
    }

    pub fn node(&self) -> u64 {
        self.node
    }

    pub fn is_local(&self) -> bool {
        self.local.is_some()
    }

    pub fn health(&self) -> Health {
        self.state.lock().health
    }

    /// What the node's clock reads now, judged from its last answer to a ping.
    pub fn clock_ms(&self) -> Option<u64> {
        if self.is_local() {
            return Some(wall_clock_ms());
        }
        self.state.lock().clock.map(|(then, clock_ms)| clock_ms + then.elapsed().as_millis() as u64)
    }

    /// Sends at once, not when first polled, so calls on one lane start in the order they are made.
    pub fn call(
        &self,
        lane: Lane,
        request: Request,
    ) -> impl Future<Output = Result<Response, CallError>> + use<> {
        if let Some(handler) = self.local.as_ref().and_then(Weak::upgrade) {
            return Either::Left(handler.call(request).map(|answer| answer.ok_or(CallError::Lost)));
        }
        let callers = &self.state.lock().callers;
        let answer = callers.as_ref().map(|callers| callers[lane as usize].call(request));
        Either::Right(async { answer.ok_or(CallError::NotSent)?.await.or(Err(CallError::Lost)) })
    }

    pub async fn send_snapshot(
        &self,
        peers: &Peers,
        parts: impl Stream<Item = SnapshotPart> + Send + 'static,
    ) -> Result<Vote, DialError> {
        let address = self.state.lock().connected.clone();
        let address = address.ok_or_else(|| Status::unavailable("the node is down"))?;
        let mut client = dial(&peers.tls, &address).await?;
        Ok(client.snapshot(peers.addressed(self.node, parts)).await?.into_inner())
    }

    pub(crate) fn register(&self, address: Option<Address>) {
        self.state.lock().registered = address;
    }

    pub(crate) fn announce(&self, address: Option<Address>) {
        let mut state = self.state.lock();
        state.announced = address;
        if state.health == Health::Down {
            self.redial.notify_one();
        }
    }

    async fn maintain(self: Arc<Self>, peers: Arc<Peers>, mut next: ([Arc<Caller>; 3], Streams)) {
        for attempt in 0_u64.. {
            let address = {
                let state = self.state.lock();
                let (first, second) = (&state.announced, &state.registered);
                let (first, second) =
                    if attempt % 2 == 0 { (first, second) } else { (second, first) };
                state.connected.as_ref().or(first.as_ref()).or(second.as_ref()).cloned()
            };
            let mut was_up = false;
            let error = match address {
                Some(address) => self.converse(&peers, address, next, &mut was_up).await,
                None => Status::unavailable("its address is not known").into(),
            };
            next = new_streams();
            // One broken connection proves little, so the node is down only if redialling fails.
            self.state.lock().callers = was_up.then(|| next.0.clone());
            if was_up {
                tracing::debug!(node = %format_args!("{:016x}", self.node), %error, "redialling");
            } else {
                self.set_down(&peers, &error);
                _ = timeout(REDIAL_INTERVAL, self.redial.notified()).await;
            }
        }
    }

    /// Connects, and carries calls until anything fails.
    async fn converse(
        &self,
        peers: &Peers,
        address: Address,
        (callers, streams): ([Arc<Caller>; 3], Streams),
        was_up: &mut bool,
    ) -> DialError {
        let open = async |(caller, outgoing): (Arc<Caller>, _)| {
            let mut client = dial(&peers.tls, &address).await?;
            let answers = timeout(DIAL_TIMEOUT, client.calls(peers.addressed(self.node, outgoing)));
            let answers = answers.await??.into_inner();
            Ok::<_, DialError>(async move { caller.deliver(answers).await }.boxed())
        };
        let opening: Vec<_> = streams.into_iter().map(|stream| open(stream).boxed()).collect();
        let deliveries = match try_join_all(opening).await {
            Ok(deliveries) => deliveries,
            Err(error) => return error,
        };
        let pinging = async {
            loop {
                let caller = peers.local_node();
                let sent = Instant::now();
                let pong = callers[Lane::Control as usize].call(Request::Ping(Ping { caller }));
                let pong = await_pong(pong).await?;
                self.state.lock().clock = Some((sent + sent.elapsed() / 2, pong.clock_ms));
                if !std::mem::replace(was_up, true) {
                    let mut state = self.state.lock();
                    (state.callers, state.connected) =
                        (Some(callers.clone()), Some(address.clone()));
                }
                self.set_up(peers, &address, &pong);
                sleep(PING_INTERVAL).await;
            }
        };
        tokio::select! {
            (status, ..) = select_all(deliveries) => status.into(),
            Err::<(), _>(error) = pinging => error,
        }
    }

    fn set_up(&self, peers: &Peers, address: &Address, pong: &Pong) {
        let health =
            if pong.cannot_reach_caller { Health::OneWay } else { Health::Up(pong.incarnation) };
        let before = std::mem::replace(&mut self.state.lock().health, health);
        if before == Health::Down {
            tracing::info!(%address, "a node is up");
        }
        if before != health {
            peers.changes.send_replace(());
        }
    }

    fn set_down(&self, peers: &Peers, error: &DialError) {
        let mut state = self.state.lock();
        let address = state.connected.take().or_else(|| state.registered.clone());
        state.clock = None;
        if std::mem::replace(&mut state.health, Health::Down) != Health::Down {
            drop(state);
            tracing::warn!(
                address = address.map(tracing::field::display),
                "a node is down: {error}"
            );
            peers.changes.send_replace(());
        }
    }
}

async fn await_pong(pong: oneshot::Receiver<Response>) -> Result<Pong, DialError> {
    match timeout(PING_TIMEOUT, pong).await? {
        Ok(Response::Pong(pong)) => Ok(pong),
        _ => Err(Status::unavailable("it did not answer a ping").into()),
    }
}
