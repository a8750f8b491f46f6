//! zoneq's gRPC API, through its Rust client.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::FutureExt;
use http::Uri;
use tokio::task::JoinSet;
use tokio::time::timeout;
use zoneq_client::{
    Builder, Client, Confirmation, Error, MAX_BATCH, OutgoingMessage, Receiver, Sender,
};

use crate::Options;
use crate::driver::{Consumer, Driver, IDLE, Producer, Queue};

pub struct Grpc {
    /// Without an endpoint.
    builder: Builder,
    endpoint: Uri,
    client: Client,
    is_direct: bool,
    options: Rc<Options>,
}

impl Grpc {
    /// With `is_direct`, a queue's clients connect to its leader's node, on the endpoint's port.
    pub fn new(
        builder: Builder,
        endpoint: &str,
        is_direct: bool,
        options: Rc<Options>,
    ) -> Result<Self> {
        let client = builder.clone().endpoint(endpoint).build()?;
        Ok(Self { builder, endpoint: endpoint.trim().parse()?, client, is_direct, options })
    }

    /// `url`, with the host that the queue's clients should use.
    pub(crate) async fn entry(&self, queue: &Queue, url: &Uri) -> Result<Uri> {
        if !self.is_direct {
            return Ok(url.clone());
        }
        let leader = self.client.queue(&queue.name).info().await?.leader;
        // An IPv6 address with no port comes without brackets.
        let leader: http::uri::Authority =
            leader.parse().or_else(|_| format!("[{leader}]").parse())?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Ok(format!(
            "{}://{}{port}{}",
            url.scheme_str().unwrap_or("http"),
            leader.host(),
            url.path()
        )
        .parse()?)
    }

    /// Each has a connection of its own, which is open before the clock starts.
    async fn connect(&self, queue: &Queue) -> Result<zoneq_client::Queue> {
        let url = self.entry(queue, &self.endpoint).await?.to_string();
        let queue = self.builder.clone().endpoint(&url).build()?.queue(&queue.name);
        queue.info().await?;
        Ok(queue)
    }
}

impl Driver for Grpc {
    type Producer = GrpcProducer;
    type Consumer = GrpcConsumer;

    async fn create(&self, queue: &Queue) -> Result<()> {
        Ok(self.client.queue(&queue.name).create([]).await.map(drop)?)
    }

    async fn producer(&self, queue: &Queue) -> Result<GrpcProducer> {
        let (unsent, unconfirmed) = Default::default();
        Ok(GrpcProducer { sender: self.connect(queue).await?.sender(), unsent, unconfirmed })
    }

    async fn consumer(&self, queue: &Queue) -> Result<GrpcConsumer> {
        let queue = self.connect(queue).await?;
        let receiver = queue.receiver(self.options.prefetch.into(), self.options.lease);
        let batch = self.options.ack_batch as usize;
        Ok(GrpcConsumer { queue, receiver, batch, due: Vec::new(), completing: JoinSet::new() })
    }

    async fn depth(&self, queue: &Queue) -> Result<u64> {
        let info = self.client.queue(&queue.name).info().await?;
        Ok(info.ready + info.leased + info.delayed)
    }

    async fn delete(&self, queue: &Queue) -> Result<()> {
        Ok(self.client.queue(&queue.name).delete().await?)
    }
}

pub struct GrpcProducer {
    sender: Sender,
    unsent: VecDeque<(usize, Bytes)>,
    unconfirmed: VecDeque<(usize, Confirmation)>,
}

impl Producer for GrpcProducer {
    fn send(&mut self, id: usize, body: &[u8]) {
        self.unsent.push_back((id, Bytes::copy_from_slice(body)));
    }

    async fn answers(&mut self, out: &mut Vec<(usize, bool)>) -> Result<()> {
        // Unconstrained, so that the whole window is handed over before the sender makes its
        // batches.
        let answering = async {
            while let Some((id, body)) = self.unsent.front() {
                let message = OutgoingMessage { body: body.clone(), ..Default::default() };
                self.unconfirmed.push_back((*id, self.sender.enqueue(message).await?));
                self.unsent.pop_front();
            }
            let mut result =
                Some((&mut self.unconfirmed.front_mut().context("nothing was sent")?.1).await);
            while let Some(answer) = result {
                out.extend(self.unconfirmed.pop_front().map(|(id, _)| (id, answer.is_ok())));
                result = self.unconfirmed.front_mut().and_then(|(_, next)| next.now_or_never());
            }
            Ok(())
        };
        tokio::task::unconstrained(answering).await
    }
}

pub struct GrpcConsumer {
    queue: zoneq_client::Queue,
    receiver: Receiver,
    batch: usize,
    due: Vec<Bytes>,
    completing: JoinSet<Result<Vec<bool>, Error>>,
}

impl GrpcConsumer {
    fn acknowledge(&mut self) {
        self.receiver.grant(self.due.len() as u32);
        while !self.due.is_empty() {
            let receipts = self.due.drain(..self.due.len().min(MAX_BATCH)).collect();
            let queue = self.queue.clone();
            self.completing.spawn(async move { queue.complete(receipts).await });
        }
    }
}

/// An unknown outcome is no fault here: the message comes again if need be, and counts as a
/// duplicate.
fn check(completed: Result<Vec<bool>, Error>) -> Result<()> {
    ensure!(!matches!(completed, Err(Error::Failed { .. })), "completing failed: {completed:?}");
    Ok(())
}

impl Consumer for GrpcConsumer {
    async fn receive(&mut self, mut seen: impl FnMut(&[u8])) -> Result<()> {
        let received = timeout(IDLE, self.receiver.next()).await.ok().transpose()?;
        let is_quiet = received.is_none();
        for message in received.into_iter().flatten() {
            seen(&message.body);
            self.due.push(message.receipt);
        }
        if self.due.len() >= if is_quiet { 1 } else { self.batch } {
            self.acknowledge();
        }
        while let Some(completed) = self.completing.try_join_next() {
            check(completed?)?;
        }
        Ok(())
    }

    async fn close(mut self) -> Result<()> {
        self.acknowledge();
        self.completing.join_all().await.into_iter().try_for_each(check)?;
        Ok(self.receiver.close().await?)
    }
}
