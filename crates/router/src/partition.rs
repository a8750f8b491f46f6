//! A router's dealings with one partition.

use std::sync::Arc;
use std::time::Duration;

use prost::Message as _;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use zoneq_directory::{Directory, Route};
use zoneq_proto::peer::{group_request, group_response};
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{Answer, Command, Query, answer, outcome, query};

use crate::Error;
use crate::line::Receivers;
use crate::router::deadline;
use crate::session::{Job, Session};

/// What a waiting command costs besides its own bytes.
const JOB_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 128;

/// Time after a deadline for the session to say whether the command may have been applied.
const VERDICT_GRACE: Duration = Duration::from_millis(250);

pub struct Partition {
    pub route: Arc<Route>,
    directory: Arc<Directory>,
    /// `room` is its bound.
    jobs: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
    pub receivers: Receivers,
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
        Arc::new(Self { route, directory, jobs, room, receivers: Receivers::default() })
    }

    /// Commands apply in the order of these calls, not in the order that they are awaited.
    pub fn command(
        &self,
        queue: &str,
        action: Action,
    ) -> impl Future<Output = Result<outcome::Kind, Error>> + use<> {
        let messages = if let Action::Send(send) = &action { send.messages.len() } else { 0 };
        let command = Command { queue: queue.into(), action: Some(action) };
        let (bytes, deadline) = (command.encoded_len(), deadline());
        let (done, outcome) = oneshot::channel();
        let room = self
            .room
            .clone()
            .try_acquire_many_owned((bytes + JOB_BYTES + messages * MESSAGE_BYTES) as u32)
            .or(Err(Error::Busy));
        let queued = room.and_then(|room| {
            self.jobs.send(Job { command, bytes, deadline, done, room }).or(Err(Error::Unavailable))
        });
        async move {
            queued?;
            let outcome =
                timeout_at(deadline + VERDICT_GRACE, outcome).await.or(Err(Error::Unknown))?;
            match outcome.or(Err(Error::Unknown))??.kind.ok_or(Error::Unsupported)? {
                outcome::Kind::Refusal(refusal) => Err(Error::of_refusal(refusal)),
                kind => Ok(kind),
            }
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
}
