use std::ops::{Bound, RangeBounds};

use zoneq_proto::disk::log_record::Kind;
use zoneq_proto::raft::{Entry, LogId, Vote};

use super::Log;
use super::index::ReplicaIndex;

/// One replica's part of the log. Writes show at once, and are durable after the next sync.
#[derive(Clone)]
pub struct ReplicaLog {
    pub(super) log: Log,
    pub(super) id: u64,
}

impl ReplicaLog {
    pub fn whole(&self) -> &Log {
        &self.log
    }

    pub fn append(&self, entries: impl IntoIterator<Item = Entry>) {
        self.write(entries.into_iter().map(Kind::Entry));
    }

    pub fn save_vote(&self, vote: Vote) {
        self.write([Kind::Vote(vote)]);
    }

    pub fn truncate_from(&self, index: u64) {
        self.write([Kind::TruncateFrom(index)]);
    }

    pub fn purge_through(&self, id: LogId) {
        self.write([Kind::Purged(id)]);
    }

    /// Rides along with the next frame, and never causes one.
    pub fn save_committed(&self, id: LogId) {
        let state = &mut *self.log.0.state.lock();
        let replica = state.replicas.entry(self.id).or_default();
        replica.committed = Some(id);
        if !std::mem::replace(&mut replica.committed_unsaved, true) {
            state.committed_unsaved.push(self.id);
        }
    }

    pub fn vote(&self) -> Option<Vote> {
        self.read(|index| Some(index.vote?.0))
    }

    pub fn purged(&self) -> Option<LogId> {
        self.read(|index| Some(index.purged?.0))
    }

    pub fn committed(&self) -> Option<LogId> {
        self.read(|index| index.committed)
    }

    pub fn last_index(&self) -> Option<u64> {
        self.read(|index| index.entries.keys().next_back().copied())
    }

    /// The entries in the range, ending early with the one that reaches `max_bytes`.
    pub fn entries(&self, range: impl RangeBounds<u64>, max_bytes: usize) -> Vec<Entry> {
        let mut found = Vec::new();
        let mut bytes = 0;
        let state = self.log.0.state.lock();
        for (_, &place) in state.replicas[&self.id]
            .entries
            .range((range.start_bound(), Bound::Unbounded))
            .take_while(|(index, _)| range.contains(index))
        {
            found.push(state.find(place));
            bytes += place.length as usize;
            if bytes >= max_bytes {
                break;
            }
        }
        drop(state);
        found.into_iter().map(|found| self.log.load(found)).collect()
    }

    fn read<T>(&self, get: impl FnOnce(&ReplicaIndex) -> T) -> T {
        get(&self.log.0.state.lock().replicas[&self.id])
    }

    fn write(&self, changes: impl IntoIterator<Item = Kind>) {
        let mut state = self.log.0.state.lock();
        changes.into_iter().for_each(|change| state.write(self.id, change));
    }
}
