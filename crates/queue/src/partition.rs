use bytes::Bytes;
use prost::Message as _;
use zoneq_machine::{Machine, Rows, Unreadable, check_version};
use zoneq_proto::queue::{
    Answer, Entry, Nothing, PartitionRow, Proposal, Query, Reply, answer, proposal, reply,
};

use crate::queues::Queues;
use crate::sessions::Sessions;
use crate::step::Step;
use crate::{commands, queries, tables};

pub struct Partition {
    row: PartitionRow,
    queues: Queues,
    sessions: Sessions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    /// One for each of the entry's proposals.
    pub replies: Vec<Reply>,
    /// Queues that the entry has deleted, or has touched and left with ready messages.
    pub woken: Vec<String>,
}

impl Machine for Partition {
    type Reply = Applied;

    fn load(rows: &dyn Rows) -> Result<Self, Unreadable> {
        let row: PartitionRow = rows.load(tables::PARTITION).unwrap_or_default();
        check_version(row.version)?;
        Ok(Self { row, queues: Queues::load(rows), sessions: Sessions::load(rows) })
    }

    fn apply(
        &mut self,
        rows: &mut dyn Rows,
        entry: Bytes,
        awaited: bool,
    ) -> Result<Applied, Unreadable> {
        let entry = Entry::decode(entry)?;
        check_version(entry.version)?;
        let Self { row, queues, sessions } = self;
        let mut step = Step::begin(rows, row, &entry, awaited);
        queues.run_timers(&mut step);
        let run = |proposal: Proposal| match proposal.kind {
            Some(proposal::Kind::OpenSession(_)) => {
                reply::Kind::SessionOpened(sessions.open(&mut step))
            }
            Some(proposal::Kind::Batch(batch)) => {
                let execute = |step: &mut Step, command| commands::execute(queues, step, command);
                sessions.run_once(&mut step, batch, execute)
            }
            None => reply::Kind::Malformed(Nothing {}),
        };
        let replies = entry.proposals.into_iter().map(run).map(|kind| Reply { kind: Some(kind) });
        let replies = replies.collect();
        let woken = queues.finish(rows);
        rows.store(tables::PARTITION, row);
        Ok(Applied { replies, woken })
    }
}

impl Partition {
    /// The time of the latest entry. It never runs backwards.
    pub fn time_ms(&self) -> u64 {
        self.row.time_ms
    }

    /// When the partition next needs an entry, if only a tick, to run its timers.
    pub fn next_due(&self) -> Option<u64> {
        self.queues.next_due()
    }

    /// Whether a receive is worth proposing, or `None` if there is no such queue. Only a yes needs
    /// no query to confirm it.
    pub fn seems_ready(&self, queue: &str) -> Option<bool> {
        self.queues.find(queue).map(|(_, queue)| queue.counts.ready > 0)
    }

    /// The answer as of `now_ms`, or `None` while the queue has timers to run first.
    pub fn query(&self, rows: &dyn Rows, query: &Query, now_ms: u64) -> Option<Answer> {
        if self.queues.find(&query.queue).is_some_and(|(_, queue)| queue.has_timers_due(now_ms)) {
            return None;
        }
        let kind = queries::answer(&self.queues, rows, query, now_ms);
        Some(Answer { kind: Some(kind.unwrap_or_else(|why| answer::Kind::Refusal(why.into()))) })
    }
}
