//! Routers' probes that are waiting, at the leader, for a queue to have a message.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Waiters(Mutex<HashMap<String, Vec<oneshot::Sender<()>>>>);

/// A place among the waiters, which is given up when it is dropped.
pub struct Waiter<'a> {
    all: &'a Waiters,
    queue: &'a str,
    woken: oneshot::Receiver<()>,
}

impl Waiters {
    pub fn enter<'a>(&'a self, queue: &'a str) -> Waiter<'a> {
        let (wake, woken) = oneshot::channel();
        self.0.lock().entry(queue.into()).or_default().push(wake);
        Waiter { all: self, queue, woken }
    }

    /// For when entries have been applied whose effects were not seen, as under another leader.
    pub fn wake_all(&self) {
        self.0.lock().clear();
    }

    pub fn wake(&self, queues: &[String]) {
        let mut all = self.0.lock();
        queues.iter().for_each(|queue| drop(all.remove(queue)));
    }
}

impl Waiter<'_> {
    pub async fn woken(&mut self) {
        _ = (&mut self.woken).await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.woken.close();
        let mut all = self.all.0.lock();
        if let Some(others) = all.get_mut(self.queue) {
            others.retain(|wake| !wake.is_closed());
            if others.is_empty() {
                all.remove(self.queue);
            }
        }
    }
}
