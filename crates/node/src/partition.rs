//! Serves a partition from this node's replica of it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use zoneq_proto::peer::Redirect;
use zoneq_proto::queue::{Answer, Proposal, Query, Reply, answer, query};
use zoneq_queue::Partition;
use zoneq_replication::Group;

use crate::clock::Clock;
use crate::proposer::Work;
use crate::waiters::Waiters;

pub struct HostedPartition {
    pub group: Group<Partition>,
    pub waiters: Waiters,
    work: mpsc::Sender<Work>,
    clock: Mutex<Clock>,
}

impl HostedPartition {
    pub fn new(group: Group<Partition>, work: mpsc::Sender<Work>) -> Self {
        Self { group, work, waiters: Waiters::default(), clock: Mutex::default() }
    }

    /// It fails while this node is out of touch with most of the group.
    pub fn now_ms(&self) -> Result<u64, Redirect> {
        let clocks: Vec<_> = self.group.links().map(|link| link.clock_ms()).collect();
        let floor_ms = self.group.read(|partition, _| partition.time_ms())?;
        self.clock.lock().read(&clocks, floor_ms, Instant::now()).ok_or_else(Redirect::default)
    }

    /// Proposals reach the log in the order of these calls.
    pub fn propose(
        &self,
        proposal: Proposal,
    ) -> impl Future<Output = Result<Reply, Redirect>> + use<> {
        self.submit(Some(proposal))
    }

    fn submit(
        &self,
        proposal: Option<Proposal>,
    ) -> impl Future<Output = Result<Reply, Redirect>> + use<> {
        let (done, replied) = oneshot::channel();
        let queued = (self.group.check_leading()).and_then(|()| {
            self.work.try_send(Work { proposal, done }).or(Err(Redirect::default()))
        });
        async move {
            queued?;
            replied.await.unwrap_or(Err(Redirect { leader: None, may_apply: true }))
        }
    }

    async fn becomes_ready(&self, queue: &str, patience: Duration) -> Result<bool, Redirect> {
        let (deadline, mut leading) = (Instant::now() + patience, self.group.leading());
        loop {
            // Entered before looking, so that an entry applied in between still wakes it.
            let waiter = (!patience.is_zero()).then(|| self.waiters.enter(queue));
            let seems_ready = self.group.read(|partition, _| partition.seems_ready(queue))?;
            let (Some(false), Some(mut waiter)) = (seems_ready, waiter) else {
                return Ok(seems_ready == Some(true));
            };
            tokio::select! {
                () = waiter.woken() => {}
                _ = leading.changed() => self.group.check_leading()?,
                () = sleep_until(deadline) => return Ok(false),
            }
        }
    }

    pub async fn query(&self, query: Query) -> Result<Answer, Redirect> {
        self.group.check_leading()?;
        if let Some(query::Kind::Probe(probe)) = query.kind
            && self.becomes_ready(&query.queue, Duration::from_millis(probe.wait_ms.into())).await?
        {
            // It needs no barrier, because the receive that follows goes through the log.
            return Ok(Answer { kind: Some(answer::Kind::HasReady(true)) });
        }
        self.group.read_barrier().await?;
        let now_ms = self.now_ms()?;
        loop {
            if let Some(answer) =
                self.group.read(|partition, rows| partition.query(rows, &query, now_ms))?
            {
                return Ok(answer);
            }
            self.submit(None).await?;
        }
    }
}
