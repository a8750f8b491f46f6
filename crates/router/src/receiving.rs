//! Receives, with or without waiting. Neither writes anything while the queue is empty.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{Message, Messages, Probe, Receive, answer, outcome, query};

use crate::queue::expected;
use crate::router::deadline;
use crate::{Error, Queue};

/// How long a leader holds a probe. Asking again checks that it still leads.
const PROBE_WAIT_MS: u32 = 10_000;

/// What a router knows of the receivers of one partition's queues.
#[derive(Default)]
pub struct Receivers {
    /// Queues that had messages left after the last receive.
    stocked: Mutex<HashSet<String>>,
    lines: Mutex<HashMap<String, Arc<Line>>>,
}

/// The receivers that are waiting for one queue. One at a time asks, so that a single message does
/// not wake them all. Each receive that leaves messages behind lets one more ask.
struct Line {
    turns: Semaphore,
    extra_turns: Mutex<usize>,
}

struct PlaceInLine<'a> {
    receivers: &'a Receivers,
    queue: &'a str,
    line: Arc<Line>,
}

impl Receivers {
    fn join_line<'a>(&'a self, queue: &'a str) -> PlaceInLine<'a> {
        let new = || Arc::new(Line { turns: Semaphore::new(1), extra_turns: Mutex::new(0) });
        let line = self.lines.lock().entry(queue.into()).or_insert_with(new).clone();
        PlaceInLine { receivers: self, queue, line }
    }

    fn is_stocked(&self, queue: &str) -> bool {
        self.stocked.lock().contains(queue)
    }

    fn note_stock(&self, queue: &str, has_more: bool) {
        let mut stocked = self.stocked.lock();
        if !has_more {
            stocked.remove(queue);
        } else if !stocked.contains(queue) {
            stocked.insert(queue.into());
        }
    }
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        let mut lines = self.receivers.lines.lock();
        let is_last = Arc::strong_count(&self.line) == 2;
        if is_last {
            lines.remove(self.queue);
        }
    }
}

impl Queue {
    pub async fn receive(&self, wanted: Receive) -> Result<Vec<Message>, Error> {
        while self.is_worth_receiving(0).await? {
            let taken = self.take(wanted).await?;
            if !taken.messages.is_empty() || !taken.more {
                return Ok(taken.messages);
            }
        }
        Ok(Vec::new())
    }

    /// Waits for messages, and returns `None` if `give_up` comes first. That never interrupts a
    /// receive, so no message is left leased to nobody.
    pub async fn receive_when_ready(
        &self,
        wanted: impl Fn() -> Receive,
        give_up: impl Future<Output = ()>,
    ) -> Result<Option<Vec<Message>>, Error> {
        let place = self.partition.receivers.join_line(self.name.as_str());
        let Line { turns, extra_turns } = &*place.line;
        let mut give_up = pin!(give_up);
        loop {
            let waiting = async {
                let turn = turns.acquire().await.expect("it is never closed");
                while !self.is_worth_receiving(PROBE_WAIT_MS).await? {}
                Ok::<_, Error>(turn)
            };
            let turn = tokio::select! {
                biased;
                turn = waiting => turn?,
                () = &mut give_up => return Ok(None),
            };
            let taken = self.take(wanted()).await?;
            let mut extra_turns = extra_turns.lock();
            if taken.more && turns.available_permits() == 0 {
                *extra_turns += 1;
                turns.add_permits(1);
            } else if !taken.more && *extra_turns > 0 {
                *extra_turns -= 1;
                turn.forget();
            }
            if !taken.messages.is_empty() {
                return Ok(Some(taken.messages));
            }
        }
    }

    async fn is_worth_receiving(&self, wait_ms: u32) -> Result<bool, Error> {
        if self.partition.receivers.is_stocked(self.name.as_str()) {
            return Ok(true);
        }
        let probe = query::Kind::Probe(Probe { wait_ms });
        expected!(
            answer::Kind::HasReady,
            self.partition.query(self.name.as_str(), probe, deadline()).await?
        )
    }

    async fn take(&self, wanted: Receive) -> Result<Messages, Error> {
        let result = self.command(Action::Receive(wanted)).await;
        let more = matches!(&result, Ok(outcome::Kind::Received(taken)) if taken.more);
        self.partition.receivers.note_stock(self.name.as_str(), more);
        expected!(outcome::Kind::Received, result?)
    }
}
