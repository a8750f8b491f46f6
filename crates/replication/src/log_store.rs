use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use zoneq_proto::raft::{self as proto, entry::Payload};
use zoneq_storage::ReplicaLog;

use crate::types::{Entry, LogId, Types, Vote};
use crate::wire::Wire;

/// One call to a follower ends with the entry that reaches this size.
const APPEND_BYTES: usize = 1 << 20;
/// A leader can commit on its followers' disks alone. This keeps a frozen disk of its own from
/// filling its memory meanwhile.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct LogStore(pub ReplicaLog);

impl LogStore {
    /// Gives a founder that has never run the group's first entry. All founders write the same
    /// one, so any majority of them can elect a leader. Returns false if the replica has run.
    pub fn found(&self, founders: &[u64]) -> bool {
        let log = &self.0;
        let is_new = log.vote().is_none() && log.last_index().is_none() && log.purged().is_none();
        if is_new {
            let configs = vec![proto::Voters { replicas: founders.into() }];
            let payload =
                Payload::Membership(proto::Membership { configs, replicas: founders.into() });
            log.append([proto::Entry {
                id: Some(proto::LogId::default()),
                payload: Some(payload),
            }]);
        }
        is_new
    }

    fn id_at(&self, index: u64) -> Option<proto::LogId> {
        self.0.entries(index..index + 1, usize::MAX).pop()?.id
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let bounds: (Bound<u64>, _) = (range.start_bound().cloned(), range.end_bound().cloned());
        Ok(self.0.entries(bounds, usize::MAX).into_iter().map(Wire::from_proto).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.0.entries(start..end, APPEND_BYTES).into_iter().map(Wire::from_proto).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.vote().map(Wire::from_proto))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.0.purged();
        let last = self.0.last_index().and_then(|index| self.id_at(index)).or(purged);
        Ok(LogState {
            last_purged_log_id: purged.map(Wire::from_proto),
            last_log_id: last.map(Wire::from_proto),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.save_vote(vote.to_proto());
        self.0.whole().sync().await;
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        committed.inspect(|id| self.0.save_committed(id.to_proto()));
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        // A commit can be known before its entry is here, and then there is nothing to apply.
        let held = self.0.committed().filter(|&id| self.id_at(id.index) == Some(id));
        Ok(held.map(Wire::from_proto))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.0.append(entries.into_iter().map(Wire::to_proto));
        let log = self.0.whole();
        let backlog_bytes = log.backlog_bytes();
        log.sync_then(move || flushed.io_completed(Ok(())));
        if backlog_bytes > MAX_BACKLOG_BYTES {
            log.sync().await;
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.truncate_from(last.map_or(0, |id| id.index + 1));
        Ok(())
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        self.0.purge_through(through.to_proto());
        Ok(())
    }
}
