//! Many calls on one stream. Those that wait while it is busy go out in one write.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};
use zoneq_proto::peer::answer::Response;
use zoneq_proto::peer::call::Request;
use zoneq_proto::peer::{Answer, Call};

/// Each has a connection of its own, so that small urgent calls never wait behind large ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Pings, votes and heartbeats.
    Control,
    /// Raft entries.
    Entries,
    /// What routers ask of leaders.
    Requests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the node is down")]
    NotSent,
    #[error("the connection broke, and the call may have been carried out")]
    Lost,
}

/// The calling end. It has no bound of its own, since each caller limits its calls in flight.
pub struct Caller {
    calls: mpsc::UnboundedSender<Call>,
    pending: Mutex<Pending>,
}

#[derive(Default)]
struct Pending {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Response>>,
}

impl Caller {
    pub fn new() -> (Self, UnboundedReceiverStream<Call>) {
        let (calls, outgoing) = mpsc::unbounded_channel();
        (Self { calls, pending: Mutex::default() }, outgoing.into())
    }

    pub fn call(&self, request: Request) -> oneshot::Receiver<Response> {
        let (answer, answered) = oneshot::channel();
        let mut pending = self.pending.lock();
        pending.last_id += 1;
        let id = pending.last_id;
        if self.calls.send(Call { id, request: Some(request) }).is_ok() {
            pending.waiting.insert(id, answer);
        }
        answered
    }

    /// Hands answers to their callers until the stream ends, and returns why it did.
    pub async fn deliver(&self, mut answers: Streaming<Answer>) -> Status {
        loop {
            match answers.message().await {
                Ok(Some(Answer { id, response })) => {
                    if let Some((caller, response)) =
                        self.pending.lock().waiting.remove(&id).zip(response)
                    {
                        _ = caller.send(response);
                    }
                }
                Ok(None) => return Status::unavailable("it closed the connection"),
                Err(status) => return status,
            }
        }
    }
}
