//! Streaming send and receive. Each works only while its responses are being read, so a caller that
//! has stalled holds no more than its window.

use std::future::pending;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use futures::stream::{self, BoxStream, FuturesOrdered};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use prost::Message as _;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};
use zoneq_proto::queue::{Message, Receive};
use zoneq_proto::v1::{
    StreamReceiveRequest, StreamReceiveResponse, StreamSendRequest, StreamSendResponse,
};
use zoneq_router::{Queue, Waiting};

use crate::caller::Caller;
use crate::refusal::Refusal;
use crate::{Api, convert};

/// While a stream has this much unanswered, its further requests are left unread.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_BATCHES: usize = 4096;

/// A stream receives this much at a time, so that it keeps up with a sender's whole window.
const TAKE_BYTES: u32 = WINDOW_BYTES as u32;
/// A response ends with the message that reaches this size.
const RESPONSE_BYTES: usize = 256 << 10;
/// What a message takes besides its body. It also keeps a response within the limit on receipts.
const MESSAGE_BYTES: usize = 128;

type Responses<T> = BoxStream<'static, Result<T, Status>>;

/// Reads the first request, and the queue that it names. None if there is no request.
async fn open<T>(
    api: &Api,
    caller: &Caller,
    requests: &mut Streaming<T>,
    names: fn(&T) -> (&str, &str),
) -> Result<Option<(T, Queue)>, Status> {
    let first =
        api.stop.run_until_cancelled(requests.message()).await.ok_or_else(Refusal::stopping)??;
    let Some(first) = first else { return Ok(None) };
    let (account, queue) = names(&first);
    let queue = api.queue(caller, account, queue).await?;
    Ok(Some((first, queue)))
}

pub fn send(
    api: Api,
    caller: Caller,
    mut requests: Streaming<StreamSendRequest>,
) -> Responses<StreamSendResponse> {
    let opening = async move {
        let Some((first, queue)) =
            open(&api, &caller, &mut requests, |it| (&it.account, &it.queue)).await?
        else {
            return Ok(stream::empty().boxed());
        };
        let names = (first.account.clone(), first.queue.clone());
        let stop = api.stop.clone();
        let farewell = std::iter::from_fn(move || {
            stop.is_cancelled().then(|| Err(Refusal::stopping().into()))
        });
        let later = requests.take_until(api.stop.cancelled_owned()).chain(stream::iter(farewell));
        let requests = stream::iter([Ok(first)]).chain(later);
        let start = move |request: StreamSendRequest| {
            let differs = |given: &str, first: &str| !given.is_empty() && given != first;
            let sending =
                if differs(&request.account, &names.0) || differs(&request.queue, &names.1) {
                    Err(Refusal::invalid("queue", "a stream sends to one queue only"))
                } else {
                    let messages =
                        convert::new_messages(request.messages, caller.traceparent.as_deref());
                    messages.map(|messages| queue.send(messages)).map_err(Refusal::from)
                };
            async { Ok(sending?.await?.iter().map(convert::id).collect()) }
        };
        Ok::<_, Status>(pipeline(requests.boxed(), start))
    };
    opening.try_flatten_stream().boxed()
}

/// Starts each request as it comes, and answers them in order. However the requests end, those that
/// were started are answered first.
fn pipeline<F: Future<Output = Result<Vec<String>, Refusal>> + Send + 'static>(
    requests: Responses<StreamSendRequest>,
    start: impl Fn(StreamSendRequest) -> F + Send + 'static,
) -> Responses<StreamSendResponse> {
    let (mut requests, mut fault) = (Some(requests), None);
    let (mut running, mut running_bytes) = (FuturesOrdered::new(), 0);
    let responses = stream::poll_fn(move |context| {
        while running_bytes < WINDOW_BYTES
            && running.len() < WINDOW_BATCHES
            && let Some(Poll::Ready(next)) =
                requests.as_mut().map(|open| open.poll_next_unpin(context))
        {
            match next {
                Some(Ok(request)) => {
                    let bytes = request.encoded_len() + request.messages.len() * MESSAGE_BYTES;
                    running_bytes += bytes;
                    running.push_back(start(request).map(move |result| (bytes, result)));
                }
                end => (requests, fault) = (None, end.and_then(Result::err)),
            }
        }
        match ready!(running.poll_next_unpin(context)) {
            Some((bytes, result)) => {
                running_bytes -= bytes;
                Poll::Ready(Some(Ok(match result {
                    Ok(ids) => StreamSendResponse { ids, failure: None },
                    Err(refusal) => {
                        StreamSendResponse { ids: Vec::new(), failure: Some(refusal.into()) }
                    }
                })))
            }
            None if requests.is_some() => Poll::Pending,
            None => Poll::Ready(fault.take().map(Err)),
        }
    });
    responses.boxed()
}

/// What a caller has asked of a receive stream so far.
struct Demand {
    /// None once the caller has closed its side.
    requests: Option<Streaming<StreamReceiveRequest>>,
    is_stopped: bool,
}

impl Demand {
    /// Takes in one request. It never finishes once there can be no more.
    async fn read(&mut self, credit: &AtomicU32) {
        let Some(requests) = &mut self.requests else { return pending().await };
        match requests.message().await {
            Ok(Some(request)) => {
                credit.store(credit.load(Relaxed).saturating_add(request.credit), Relaxed);
                self.is_stopped |= request.stop;
            }
            Ok(None) => self.requests = None,
            Err(_) => (self.requests, self.is_stopped) = (None, true),
        }
    }
}

struct Consumer {
    api: Api,
    queue: Waiting,
    demand: Demand,
    lease_ms: u64,
    /// Atomic only because one future of this task reads it while another raises it.
    credit: AtomicU32,
}

pub fn receive(
    api: Api,
    caller: Caller,
    mut requests: Streaming<StreamReceiveRequest>,
) -> Responses<StreamReceiveResponse> {
    let opening = async move {
        let Some((first, queue)) =
            open(&api, &caller, &mut requests, |it| (&it.account, &it.queue)).await?
        else {
            return Ok(stream::empty().boxed());
        };
        let lease_ms = convert::lease_ms(first.lease).map_err(Refusal::from)?;
        let demand = Demand { requests: Some(requests), is_stopped: first.stop };
        let consumer = Consumer {
            api,
            queue: queue.subscribe(),
            demand,
            lease_ms,
            credit: first.credit.into(),
        };
        // In a task, since hyper stops polling a stream whose reader has stalled, and a receive
        // that was left half done would hold up the queue's other receivers.
        let next = async |mut consumer: Consumer| {
            let taking =
                async move { Ok::<_, Status>(consumer.next().await?.map(|next| (next, consumer))) };
            AbortOnDropHandle::new(tokio::spawn(taking)).await.unwrap_or(Ok(None))
        };
        Ok::<_, Status>(
            stream::try_unfold(consumer, next)
                .map_ok(|taken| stream::iter(responses(taken)).map(Ok))
                .try_flatten()
                .boxed(),
        )
    };
    opening.try_flatten_stream().boxed()
}

fn responses(taken: Vec<Message>) -> impl Iterator<Item = StreamReceiveResponse> {
    let mut rest = taken.into_iter();
    std::iter::from_fn(move || {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while bytes < RESPONSE_BYTES
            && let Some(message) = rest.next()
        {
            bytes += MESSAGE_BYTES + message.body.len();
            messages.push(convert::received(message));
        }
        (!messages.is_empty()).then_some(StreamReceiveResponse { messages })
    })
}

impl Consumer {
    async fn next(&mut self) -> Result<Option<Vec<Message>>, Refusal> {
        let Self { api, queue, demand, lease_ms, credit } = self;
        let credit = &*credit;
        loop {
            // All that has arrived is read first, so that nothing is leased to a caller who has
            // left.
            while demand.read(credit).now_or_never().is_some() {}
            let has_credit = credit.load(Relaxed) > 0;
            if demand.is_stopped || !has_credit && demand.requests.is_none() {
                return Ok(None);
            }
            if api.stop.is_cancelled() {
                return Err(Refusal::stopping());
            }
            if !has_credit {
                api.stop.run_until_cancelled(demand.read(credit)).await;
                continue;
            }
            let stopped = async {
                while !demand.is_stopped {
                    demand.read(credit).await;
                }
            };
            let wanted = || Receive {
                max_messages: credit.load(Relaxed),
                max_bytes: TAKE_BYTES,
                lease_ms: *lease_ms,
            };
            match queue.receive(wanted, api.stop.run_until_cancelled(stopped).map(drop)).await {
                Ok(Some(messages)) => {
                    credit.fetch_sub(messages.len() as u32, Relaxed);
                    return Ok(Some(messages));
                }
                Ok(None) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
