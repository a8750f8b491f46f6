//! What a router knows of the receivers of one partition's queues.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

#[derive(Default)]
pub struct Receivers {
    /// Queues that had messages left after the last receive.
    stocked: Mutex<HashSet<String>>,
    lines: Mutex<HashMap<String, Arc<Line>>>,
}

/// The receivers that are waiting for one queue. One at a time asks, so that a single message does
/// not wake them all. Each receive that leaves messages behind lets one more ask.
pub struct Line {
    turns: Semaphore,
    extra_turns: Mutex<usize>,
    /// This router has just passed on a send to the queue.
    pub sent: Notify,
}

impl Receivers {
    pub fn join_line(&self, queue: &str) -> Arc<Line> {
        let new = || {
            Arc::new(Line {
                turns: Semaphore::new(1),
                extra_turns: Mutex::new(0),
                sent: Notify::new(),
            })
        };
        self.lines.lock().entry(queue.into()).or_insert_with(new).clone()
    }

    pub fn leave_line(&self, queue: &str, line: Arc<Line>) {
        let mut lines = self.lines.lock();
        drop(line);
        if lines.get(queue).is_some_and(|line| Arc::strong_count(line) == 1) {
            lines.remove(queue);
        }
    }

    pub fn note_send(&self, queue: &str) {
        self.lines.lock().get(queue).inspect(|line| line.sent.notify_waiters());
    }

    pub fn is_stocked(&self, queue: &str) -> bool {
        self.stocked.lock().contains(queue)
    }

    pub fn note_stock(&self, queue: &str, has_more: bool) {
        let mut stocked = self.stocked.lock();
        if !has_more {
            stocked.remove(queue);
        } else if !stocked.contains(queue) {
            stocked.insert(queue.into());
        }
    }
}

impl Line {
    pub async fn turn(&self) -> SemaphorePermit<'_> {
        self.turns.acquire().await.expect("it is never closed")
    }

    pub fn end_turn(&self, turn: SemaphorePermit, has_more: bool) {
        let mut extra_turns = self.extra_turns.lock();
        if has_more && self.turns.available_permits() == 0 {
            *extra_turns += 1;
            self.turns.add_permits(1);
        } else if !has_more && *extra_turns > 0 {
            *extra_turns -= 1;
            turn.forget();
        }
    }
}
