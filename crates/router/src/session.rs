//! Sends one partition's commands in numbered batches, again and again if need be.
//!
//! The partition applies a session's batches once each and in order, and keeps their outcomes until
//! it hears that they have arrived. So after any failure, all unanswered batches are sent again.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::Instant;
use zoneq_directory::{Backoff, Directory, Miss, Route};
use zoneq_proto::peer::{group_request, group_response};
use zoneq_proto::queue::{Batch, Command, Commands, Nothing, Outcome, Proposal, proposal, reply};

use crate::Error;

/// While these are in flight, the next batch fills.
const SMALL_WINDOW: usize = 2;
/// Waiting would gain little for batches of this size, so more of them may be in flight.
const LARGE_BATCH_BYTES: usize = 128 << 10;
const WINDOW: usize = 16;
/// A burst of requests is over once this many polls in a row have brought none.
const QUIET_POLLS: usize = 3;
/// A batch ends with the command that reaches one of these limits.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_COMMANDS: usize = 1024;

type Done = oneshot::Sender<Result<Outcome, Error>>;

pub struct Job {
    pub command: Command,
    pub bytes: usize,
    pub deadline: Instant,
    pub done: Done,
    pub room: OwnedSemaphorePermit,
}

struct Unanswered {
    commands: Bytes,
    waiters: Vec<(Done, OwnedSemaphorePermit)>,
    deadline: Instant,
    /// An attempt at it may have reached the log, and its result is not known.
    in_doubt: bool,
}

pub struct Session<'a> {
    directory: &'a Directory,
    route: &'a Route,
    id: Option<u64>,
    /// The number of the window's first batch.
    first_number: u64,
    window: VecDeque<Unanswered>,
    backoff: Backoff,
}

impl<'a> Session<'a> {
    pub async fn run(
        directory: Arc<Directory>,
        route: Arc<Route>,
        mut jobs: mpsc::UnboundedReceiver<Job>,
    ) {
        let (window, backoff) = Default::default();
        let (directory, route) = (&*directory, &*route);
        let mut session = Session { directory, route, id: None, first_number: 0, window, backoff };
        // Attempts at the window's first batches, in order.
        let mut attempts = FuturesOrdered::new();
        loop {
            tokio::select! {
                            biased;
                            Some(result) = attempts.next() => {
                                if let Err(miss) = session.settle(result) {
                                    session.note_miss(miss, attempts.len());
                                    attempts = FuturesOrdered::new();
                                    session.pause().await;
                                }
                            }
                            Some(job) = jobs.recv(), if session.has_room() => {
                                if job.bytes < LARGE_BATCH_BYTES {
            let_burst_arrive(&jobs).await;
            }
                                session.window.extend(pack(job, &mut jobs));
                            }
                            else => return,
                        }
            if let Some(id) = session.open().await {
                for position in attempts.len()..session.window.len() {
                    attempts.push_back(session.send(id, position));
                }
            }
        }
    }

    fn has_room(&self) -> bool {
        let small = self.window.iter().filter(|batch| batch.commands.len() < LARGE_BATCH_BYTES);
        self.window.len() < WINDOW && small.count() < SMALL_WINDOW
    }

    /// The session's id. None if there is nothing to send, as after a failure to open one.
    async fn open(&mut self) -> Option<u64> {
        if self.id.is_none() {
            let open = proposal(proposal::Kind::OpenSession(Nothing {}));
            let answer = self.directory.ask(self.route, open, self.deadline()?).await;
            match answer.map(reply_of) {
                Ok(Some(reply::Kind::SessionOpened(id))) => {
                    (self.id, self.first_number) = (Some(id), 0)
                }
                _ => self.give_up(),
            }
        }
        self.id
    }

    fn send(
        &self,
        session: u64,
        position: usize,
    ) -> impl Future<Output = Result<group_response::Kind, Miss>> + use<'a> {
        let deadline = self.deadline().expect("the window has a batch");
        let batch = Batch {
            session,
            number: self.first_number + position as u64,
            answered_below: self.first_number,
            commands: self.window[position].commands.clone(),
        };
        self.directory.attempt(self.route, proposal(proposal::Kind::Batch(batch)), deadline)
    }

    /// Takes the result of an attempt at the first batch.
    fn settle(&mut self, result: Result<group_response::Kind, Miss>) -> Result<(), Miss> {
        match reply_of(result?) {
            Some(reply::Kind::Outcomes(batch)) => {
                let waiters = self.window.pop_front().into_iter().flat_map(|first| first.waiters);
                waiters
                    .zip(batch.outcomes)
                    .for_each(|((done, _), outcome)| _ = done.send(Ok(outcome)));
                self.first_number += 1;
                self.backoff = Backoff::default();
                return Ok(());
            }
            // With nothing in doubt, the batches can go to a new session.
            Some(reply::Kind::SessionExpired(_)) if !self.is_in_doubt() => self.id = None,
            Some(reply::Kind::SessionExpired(_)) => self.give_up(),
            _ => {}
        }
        Err(Miss::default())
    }

    /// `abandoned` later attempts are being dropped unheard, and might still succeed.
    fn note_miss(&mut self, miss: Miss, abandoned: usize) {
        for (position, batch) in self.window.iter_mut().enumerate().take(abandoned + 1) {
            batch.in_doubt |= miss.may_apply || position > 0;
        }
    }

    /// The first batch decides, since no other applies before it does.
    fn is_in_doubt(&self) -> bool {
        self.window.front().is_some_and(|first| first.in_doubt)
    }

    /// The latest of any job's, since giving up fails them all. Callers with earlier ones leave.
    fn deadline(&self) -> Option<Instant> {
        self.window.iter().map(|batch| batch.deadline).max()
    }

    async fn pause(&mut self) {
        if let Some(deadline) = self.deadline()
            && !self.backoff.wait(deadline).await
        {
            self.give_up();
        }
    }

    /// Fails the whole window. The session goes too, since its next number is no longer known.
    fn give_up(&mut self) {
        let error = if self.is_in_doubt() { Error::Unknown } else { Error::Unavailable };
        for (done, _) in self.window.drain(..).flat_map(|batch| batch.waiters) {
            _ = done.send(Err(error.clone()));
        }
        (self.id, self.backoff) = (None, Backoff::default());
    }
}

fn proposal(kind: proposal::Kind) -> group_request::Kind {
    group_request::Kind::Proposal(Proposal { kind: Some(kind) })
}

fn reply_of(response: group_response::Kind) -> Option<reply::Kind> {
    let group_response::Kind::Reply(reply) = response else { return None };
    reply.kind
}

/// Clients that were answered together come back together. Each yield reads the sockets once, so
/// this lasts only as long as requests keep coming.
async fn let_burst_arrive(jobs: &mpsc::UnboundedReceiver<Job>) {
    let mut idle = 0;
    while idle < QUIET_POLLS && jobs.len() < BATCH_COMMANDS {
        let seen = jobs.len();
        tokio::task::yield_now().await;
        idle = if jobs.len() == seen { idle + 1 } else { 0 };
    }
}

/// None if nobody is waiting for any of the jobs any more.
fn pack(first: Job, jobs: &mut mpsc::UnboundedReceiver<Job>) -> Option<Unanswered> {
    let (mut commands, mut waiters) = (Vec::new(), Vec::new());
    let mut bytes = 0;
    let (now, mut deadline) = (Instant::now(), None);
    for job in [first].into_iter().chain(std::iter::from_fn(|| jobs.try_recv().ok())) {
        if job.done.is_closed() || job.deadline <= now {
            _ = job.done.send(Err(Error::Unavailable));
            continue;
        }
        bytes += job.bytes;
        deadline = deadline.max(Some(job.deadline));
        commands.push(job.command);
        waiters.push((job.done, job.room));
        if bytes >= BATCH_BYTES || commands.len() >= BATCH_COMMANDS {
            break;
        }
    }
    let commands = Commands { commands }.encode_to_vec().into();
    Some(Unanswered { commands, waiters, deadline: deadline?, in_doubt: false })
}
