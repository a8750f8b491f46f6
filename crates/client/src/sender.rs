//! Sends a flow of messages over one stream, in batches of whatever is waiting.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use zoneq_proto::v1::{OutgoingMessage, StreamSendRequest};

use crate::{Error, Queue};

/// Past this much that is unconfirmed, `enqueue` waits.
const UNCONFIRMED_BYTES: usize = 32 << 20;
/// What a waiting message costs besides its own bytes. It also keeps a batch within the limit on
/// messages.
const MESSAGE_BYTES: usize = 128;
/// A batch ends with the message that reaches this size.
const BATCH_BYTES: usize = 256 << 10;

/// Messages from one sender and its clones are stored in the order they were given. After the last
/// clone is dropped, those that were given are still sent.
#[derive(Clone)]
pub struct Sender {
    jobs: mpsc::UnboundedSender<(OutgoingMessage, Waiter)>,
    room: Arc<Semaphore>,
}

/// Gives the message's id once it is on disk on a majority of replicas.
pub struct Confirmation(oneshot::Receiver<Result<String, Error>>);

struct Waiter {
    done: oneshot::Sender<Result<String, Error>>,
    room: OwnedSemaphorePermit,
}

struct Batch {
    messages: Vec<OutgoingMessage>,
    waiters: Vec<Waiter>,
}

type Jobs = mpsc::UnboundedReceiver<(OutgoingMessage, Waiter)>;

impl Queue {
    pub fn sender(&self) -> Sender {
        let (jobs, waiting) = mpsc::unbounded_channel();
        tokio::spawn(run(self.clone(), waiting));
        Sender { jobs, room: Semaphore::new(UNCONFIRMED_BYTES).into() }
    }
}

impl Sender {
    pub async fn send(&self, message: OutgoingMessage) -> Result<String, Error> {
        self.enqueue(message).await?.await
    }

    /// Returns as soon as the message has its place in line, so that many can be in flight.
    pub async fn enqueue(&self, message: OutgoingMessage) -> Result<Confirmation, Error> {
        // A bad message would fail the others in its batch.
        message.check()?;
        let room =
            self.room.clone().acquire_many_owned((message.encoded_len() + MESSAGE_BYTES) as u32);
        let (done, confirmed) = oneshot::channel();
        _ = self
            .jobs
            .send((message, Waiter { done, room: room.await.expect("it is never closed") }));
        Ok(Confirmation(confirmed))
    }
}

impl Future for Confirmation {
    type Output = Result<String, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let gone = |_| Err(Error::Unknown("the sender's runtime has stopped".into()));
        self.0.poll_unpin(context).map(|result| result.unwrap_or_else(gone))
    }
}

impl Batch {
    fn gather(first: (OutgoingMessage, Waiter), jobs: &mut Jobs) -> Self {
        let (mut batch, mut bytes) = (Self { messages: Vec::new(), waiters: Vec::new() }, 0);
        for (message, waiter) in
            [first].into_iter().chain(std::iter::from_fn(|| jobs.try_recv().ok()))
        {
            bytes += waiter.room.num_permits();
            batch.messages.push(message);
            batch.waiters.push(waiter);
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        batch
    }

    fn fail(self, error: &Error) {
        self.waiters.into_iter().for_each(|waiter| _ = waiter.done.send(Err(error.clone())));
    }
}

async fn run(queue: Queue, mut jobs: Jobs) {
    let mut unanswered = VecDeque::new();
    loop {
        if unanswered.is_empty() {
            let Some(first) = jobs.recv().await else { return };
            unanswered.push_back(Batch::gather(first, &mut jobs));
        }
        match converse(&queue, &mut jobs, &mut unanswered).await {
            Ok(()) => {}
            // The server has said that it stored none of them, so they go to the next one.
            Err(error) if error.reason() == "STOPPING" => {}
            Err(error) => unanswered.drain(..).for_each(|batch| batch.fail(&error)),
        }
    }
}

/// Opens a stream, and uses it until it breaks, its server proves to be cut off from the cluster,
/// or there is nothing more to send.
async fn converse(
    queue: &Queue,
    jobs: &mut Jobs,
    unanswered: &mut VecDeque<Batch>,
) -> Result<(), Error> {
    let opening =
        queue.client.open_stream(async |mut service, outgoing| service.stream_send(outgoing).await);
    let (requests, mut responses) = opening.await?;
    let send = |batch: &Batch| {
        let (account, queue) = (queue.account.clone(), queue.name.clone());
        _ = requests.send(StreamSendRequest { account, queue, messages: batch.messages.clone() });
    };
    unanswered.iter().for_each(send);
    let mut is_open = true;
    while is_open || !unanswered.is_empty() {
        tokio::select! {
            biased;
            response = responses.message() => {
                let ended = || Error::Unknown("the server ended the stream".into());
                let (response, batch) = response?.and_then(|it| Some((it, unanswered.pop_front()?))).ok_or_else(ended)?;
                match response.failure {
                    Some(failure) => {
                        let error = Error::from(failure);
                        if is_open && matches!(error.reason(), "NO_LEADER" | "") {
                            is_open = false;
                            queue.client.move_on();
                        }
                        batch.fail(&error);
                    }
                    None => batch.waiters.into_iter().zip(response.ids).for_each(|(waiter, id)| _ = waiter.done.send(Ok(id))),
                }
            }
            job = jobs.recv(), if is_open => match job {
                Some(first) => send(unanswered.push_back_mut(Batch::gather(first, jobs))),
                None => is_open = false,
            },
        }
    }
    Ok(())
}
