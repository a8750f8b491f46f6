use std::collections::BTreeMap;

use zoneq_proto::disk::log_record::Kind;
use zoneq_proto::raft::{LogId, Vote};

use super::frame::Place;

/// What the log holds for one replica. Writing and recovery both change it through `note` alone.
#[derive(Default)]
pub struct ReplicaIndex {
    pub entries: BTreeMap<u64, Place>,
    pub vote: Option<(Vote, Place)>,
    pub purged: Option<(LogId, Place)>,
    pub committed: Option<LogId>,
    /// `committed` is newer than what is on disk.
    pub committed_unsaved: bool,
}

impl ReplicaIndex {
    pub fn note(&mut self, change: &Kind, place: Place) {
        match change {
            // It implies no truncation, so that an entry can be copied forward by itself.
            Kind::Entry(entry) => drop(self.entries.insert(entry.index(), place)),
            Kind::Vote(vote) => self.vote = Some((*vote, place)),
            Kind::Committed(id) => self.committed = Some(*id),
            Kind::TruncateFrom(index) => drop(self.entries.split_off(index)),
            Kind::Purged(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some((*id, place));
            }
        }
    }

    pub fn entries_before(&self, segment: u64) -> impl Iterator<Item = (u64, Place)> {
        let all = self.entries.iter().map(|(&index, &place)| (index, place));
        all.filter(move |(_, place)| place.segment < segment)
    }
}
