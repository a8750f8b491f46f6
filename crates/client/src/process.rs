use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::{Error, Message, Queue};

/// How long a message whose handler failed waits, for each time it has been delivered.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

impl Queue {
    /// Runs `handler` on up to `concurrency` messages at a time, renewing their leases meanwhile.
    /// `Ok` completes a message, and `Err` abandons it for a pause that grows with its deliveries.
    /// A message that cannot be settled is simply delivered again.
    ///
    /// Once `stop` finishes or the queue can no longer be read, it waits for running handlers and
    /// returns.
    pub async fn process<E, F: Future<Output = Result<(), E>>>(
        &self,
        concurrency: u32,
        lease: Duration,
        handler: impl Fn(Message) -> F,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let (mut receiver, mut running, mut stop) =
            (self.receiver(concurrency, lease), FuturesUnordered::new(), pin!(stop));
        let result = loop {
            tokio::select! {
                biased;
                () = &mut stop => break Ok(()),
                Some(()) = running.next() => receiver.grant(1),
                received = receiver.next() => match received {
                    Ok(messages) => running.extend(messages.into_iter().map(|it| self.handle(it, lease, &handler))),
                    Err(error) => break Err(error),
                },
            }
        };
        let (closed, ()) = tokio::join!(receiver.close(), running.collect());
        result.and(closed)
    }

    async fn handle<E, F: Future<Output = Result<(), E>>>(
        &self,
        message: Message,
        lease: Duration,
        handler: impl Fn(Message) -> F,
    ) {
        let (receipt, delay) =
            (message.receipt.clone(), MAX_RETRY_DELAY.min(RETRY_DELAY * message.deliveries));
        let is_done = tokio::select! {
            result = handler(message) => result.is_ok(),
            never = self.keep_lease(&receipt, lease) => never,
        };
        _ = if is_done {
            self.complete(vec![receipt]).await
        } else {
            self.abandon(vec![receipt], delay).await
        };
    }

    /// A handler is left to finish even if its lease is lost, since it may not be safe to cancel.
    async fn keep_lease(&self, receipt: &Bytes, lease: Duration) -> ! {
        loop {
            sleep(lease / 3).await;
            _ = self.renew(vec![receipt.clone()], lease).await;
        }
    }
}
