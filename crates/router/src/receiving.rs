//! Receives, with or without waiting. Neither writes anything while the queue is empty.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{Message, Messages, Probe, Receive, answer, outcome, query};

use crate::line::Line;
use crate::queue::expected;
use crate::{Error, Queue};

/// How long a leader holds a probe. Asking again checks that it still leads.
const PROBE_WAIT: Duration = Duration::from_secs(10);

/// A receiver that waits for messages.
pub struct Waiting {
    queue: Queue,
    /// None only while it is being dropped.
    line: Option<Arc<Line>>,
    /// It is kept from one wait to the next, since the leader holds it either way.
    probe: Option<BoxFuture<'static, Result<bool, Error>>>,
    /// When a single wait ends. None for a subscription.
    until: Option<Instant>,
}

impl Queue {
    pub async fn receive(&self, wanted: Receive) -> Result<Vec<Message>, Error> {
        while self.is_stocked() || self.probe(0).await? {
            let taken = self.take(wanted).await?;
            if !taken.messages.is_empty() || !taken.more {
                return Ok(taken.messages);
            }
        }
        Ok(Vec::new())
    }

    /// For a single wait, which the caller will give up at `until`.
    pub fn wait(self, until: Instant) -> Waiting {
        self.join_line(Some(until))
    }

    fn join_line(self, until: Option<Instant>) -> Waiting {
        let line = Some(self.partition.receivers.join_line(self.name.as_str()));
        Waiting { queue: self, line, probe: None, until }
    }

    /// For many waits. When this router passes on a send, the receive goes right behind it, in the
    /// same entry. That leaves a probe unanswered, which is why a single wait does not do so.
    pub fn subscribe(self) -> Waiting {
        self.join_line(None)
    }

    fn is_stocked(&self) -> bool {
        self.partition.receivers.is_stocked(self.name.as_str())
    }

    async fn probe(&self, wait_ms: u32) -> Result<bool, Error> {
        expected!(answer::Kind::HasReady, self.query(query::Kind::Probe(Probe { wait_ms })).await?)
    }

    async fn take(&self, wanted: Receive) -> Result<Messages, Error> {
        let result = self.command(Action::Receive(wanted)).await;
        let more = matches!(&result, Ok(outcome::Kind::Received(taken)) if taken.more);
        self.partition.receivers.note_stock(self.name.as_str(), more);
        expected!(outcome::Kind::Received, result?)
    }
}

impl Waiting {
    /// Waits for messages, and returns `None` if `give_up` comes first. That never interrupts a
    /// receive, so no message is left leased to nobody.
    pub async fn receive(
        &mut self,
        wanted: impl Fn() -> Receive,
        give_up: impl Future<Output = ()>,
    ) -> Result<Option<Vec<Message>>, Error> {
        let Self { queue, line, probe, until } = self;
        let (line, mut give_up) = (line.as_ref().expect("it has not been dropped"), pin!(give_up));
        loop {
            let waiting = async {
                let turn = line.turn().await;
                while !queue.is_stocked() {
                    let start = || {
                        let queue = queue.clone();
                        let left = until.map_or(PROBE_WAIT, |until| {
                            until - Instant::now() + Duration::from_millis(5)
                        });
                        let wait_ms = left.min(PROBE_WAIT).as_millis() as u32;
                        // In a task, since a probe that is left unpolled could hold up others'
                        // search for a leader.
                        let task = AbortOnDropHandle::new(tokio::spawn(async move {
                            queue.probe(wait_ms).await
                        }));
                        task.map(|ended| ended.unwrap_or(Err(Error::Unavailable))).boxed()
                    };
                    let is_ready = tokio::select! {
                        biased;
                        is_ready = probe.get_or_insert_with(start) => is_ready,
                        () = line.sent.notified(), if until.is_none() => break,
                    };
                    *probe = None;
                    if is_ready? {
                        break;
                    }
                }
                Ok::<_, Error>(turn)
            };
            let turn = tokio::select! {
                biased;
                turn = waiting => turn?,
                () = &mut give_up => return Ok(None),
            };
            let taken = queue.take(wanted()).await?;
            line.end_turn(turn, taken.more);
            if !taken.messages.is_empty() {
                return Ok(Some(taken.messages));
            }
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(line) = self.line.take() {
            self.queue.partition.receivers.leave_line(self.queue.name.as_str(), line);
        }
    }
}
