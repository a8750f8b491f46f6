use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::Streaming;
use zoneq_proto::v1::{Message, StreamReceiveRequest, StreamReceiveResponse};

use crate::{Error, Queue, duration};

const REOPEN_PAUSE: Duration = Duration::from_millis(50);

/// A stream of leased messages, one for each unit of credit. It reopens itself when it breaks.
pub struct Receiver {
    queue: Queue,
    lease: Duration,
    /// Granted, and not yet paid for with a message.
    credit: u32,
    stream: Option<(mpsc::UnboundedSender<StreamReceiveRequest>, Streaming<StreamReceiveResponse>)>,
}

impl Queue {
    pub fn receiver(&self, credit: u32, lease: Duration) -> Receiver {
        Receiver { queue: self.clone(), lease, credit, stream: None }
    }
}

impl Receiver {
    /// Lets this many more messages come.
    pub fn grant(&mut self, credit: u32) {
        self.credit = self.credit.saturating_add(credit);
        if let Some((requests, _)) = &self.stream {
            _ = requests.send(StreamReceiveRequest { credit, ..Default::default() });
        }
    }

    /// Waits for at least one message. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Message>, Error> {
        loop {
            let (_, responses) = match &mut self.stream {
                Some(stream) => stream,
                None => {
                    self.open().await?;
                    continue;
                }
            };
            let ended = match responses.message().await {
                Ok(Some(StreamReceiveResponse { messages })) => {
                    self.credit = self.credit.saturating_sub(messages.len() as u32);
                    return Ok(messages);
                }
                Ok(None) => None,
                Err(status) => Some(Error::from(status).harmless()),
            };
            self.stream = None;
            if let Some(lasting) = ended.filter(|error| !error.is_passing()) {
                return Err(lasting);
            }
            self.queue.client.move_on();
            sleep(REOPEN_PAUSE).await;
        }
    }

    /// Ends the stream, and abandons any messages that were on their way.
    pub async fn close(self) -> Result<(), Error> {
        let Some((requests, mut responses)) = self.stream else { return Ok(()) };
        _ = requests.send(StreamReceiveRequest { stop: true, ..Default::default() });
        while let Ok(Some(StreamReceiveResponse { messages })) = responses.message().await {
            self.queue
                .abandon(
                    messages.into_iter().map(|message| message.receipt).collect(),
                    Duration::ZERO,
                )
                .await?;
        }
        Ok(())
    }

    async fn open(&mut self) -> Result<(), Error> {
        let opening = self
            .queue
            .client
            .open_stream(async |mut service, outgoing| service.stream_receive(outgoing).await);
        let (requests, responses) = opening.await?;
        let (account, queue) = (self.queue.account.clone(), self.queue.name.clone());
        let (credit, lease) = (self.credit, duration(self.lease));
        _ = requests.send(StreamReceiveRequest { account, queue, credit, lease, stop: false });
        self.stream = Some((requests, responses));
        Ok(())
    }
}
