//! A router's dealings with one partition.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use zoneq_directory::{Directory, Route};
use zoneq_proto::peer::{group_request, group_response};
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Answer, Command, Message, Nothing, Query, Receive, answer, outcome, query,
};

use crate::Error;
use crate::session::{Job, Session};

/// What a waiting command costs besides its own bytes.
const JOB_BYTES: usize = 1024;

/// Time after a deadline for the session to say whether the command may have been applied.
const VERDICT_GRACE: Duration = Duration::from_millis(250);

pub struct Partition {
    pub route: Arc<Route>,
    directory: Arc<Directory>,
    /// `room` is its bound.
    jobs: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
    /// Queues that had messages left after the last receive.
    stocked: Mutex<HashSet<String>>,
}

impl Partition {
    pub fn start(
        directory: &Arc<Directory>,
        account: u64,
        number: u32,
        room: &Arc<Semaphore>,
        stop: &CancellationToken,
    ) -> Arc<Self> {
        let route = Arc::new(Route::new(account, number));
        let (jobs, waiting) = mpsc::unbounded_channel();
        let (directory, room) = (directory.clone(), room.clone());
        let session = Session::run(directory.clone(), route.clone(), waiting);
        tokio::spawn(stop.clone().run_until_cancelled_owned(session));
        Arc::new(Self { route, directory, jobs, room, stocked: Mutex::default() })
    }

    pub async fn command(
        &self,
        queue: &str,
        action: Action,
        deadline: Instant,
    ) -> Result<outcome::Kind, Error> {
        let command = Command { queue: queue.into(), action: Some(action) };
        let bytes = command.encoded_len();
        let room = self.room.clone().try_acquire_many_owned((bytes + JOB_BYTES) as u32);
        let (done, outcome) = oneshot::channel();
        let job = Job { command, bytes, deadline, done, room: room.or(Err(Error::Busy))? };
        self.jobs.send(job).or(Err(Error::Unavailable))?;
        let outcome =
            timeout_at(deadline + VERDICT_GRACE, outcome).await.or(Err(Error::Unknown))?;
        match outcome.or(Err(Error::Unknown))??.kind.ok_or(Error::Unsupported)? {
            outcome::Kind::Refusal(refusal) => Err(Error::of_refusal(refusal)),
            kind => Ok(kind),
        }
    }

    pub async fn query(
        &self,
        queue: &str,
        kind: query::Kind,
        deadline: Instant,
    ) -> Result<answer::Kind, Error> {
        let query = group_request::Kind::Query(Query { queue: queue.into(), kind: Some(kind) });
        match self.directory.ask(&self.route, query, deadline).await.or(Err(Error::Unavailable))? {
            group_response::Kind::Answer(Answer { kind: Some(kind) }) => match kind {
                answer::Kind::Refusal(refusal) => Err(Error::of_refusal(refusal)),
                kind => Ok(kind),
            },
            _ => Err(Error::Unsupported),
        }
    }

    /// Asks first whether there is anything to receive, so that polling an empty queue writes nothing.
    pub async fn receive(
        &self,
        queue: &str,
        wanted: Receive,
        deadline: Instant,
    ) -> Result<Vec<Message>, Error> {
        if !self.stocked.lock().contains(queue)
            && self.query(queue, query::Kind::Probe(Nothing {}), deadline).await?
                == answer::Kind::HasReady(false)
        {
            return Ok(Vec::new());
        }
        loop {
            let result = self.command(queue, Action::Receive(wanted), deadline).await;
            let more = matches!(&result, Ok(outcome::Kind::Received(taken)) if taken.more);
            self.note_stock(queue, more);
            let outcome::Kind::Received(taken) = result? else { return Err(Error::Unsupported) };
            if !taken.messages.is_empty() || !more {
                return Ok(taken.messages);
            }
        }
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
