//! Retires old segments, oldest first.

use std::fs::{self, File};
use std::sync::Arc;

use zoneq_proto::disk::log_record::Kind;

use super::Log;
use super::segment::{SPARE_EXTENSION, segment_path};
use crate::fatal::OrExit;

/// The part of the log that should go, and who has entries in it.
pub struct Cut {
    /// The first segment to keep.
    segment: u64,
    /// Replicas, each with the index that it should purge through.
    pub purges: Vec<(u64, u64)>,
}

impl Log {
    pub fn limit_bytes(&self) -> u64 {
        self.0.limit_bytes
    }

    /// Waits until the log is over its limit, and says how to bring it down to half of that.
    pub async fn oversize(&self) -> Cut {
        while self.bytes() <= self.0.limit_bytes {
            self.0.grown.notified().await;
        }
        let state = self.0.state.lock();
        let mut kept = 0;
        let newest_first = state.segments.iter().rev();
        let mut within_half = newest_first.skip_while(|(_, segment)| {
            kept += segment.bytes;
            kept < self.0.limit_bytes / 2
        });
        let segment = within_half.next().map_or(state.floor, |(&name, _)| name);
        let purges = (state.replicas.iter())
            .filter_map(|(&id, replica)| Some((id, replica.entries_before(segment).last()?.0)));
        Cut { segment, purges: purges.collect() }
    }

    /// Copies forward what is still needed from before the cut, and retires those segments.
    /// Does nothing, and returns false, if too many entries there have not been purged.
    pub fn release(&self, cut: &Cut) -> bool {
        let state = self.0.state.lock();
        let mut tails = Vec::new();
        for (&id, replica) in &state.replicas {
            let entries = replica.entries_before(cut.segment);
            tails.extend(entries.map(|(index, place)| (id, index, place, state.find(place))));
        }
        drop(state);
        let bytes: u64 = tails.iter().map(|(_, _, place, _)| u64::from(place.length)).sum();
        if bytes > self.0.segment_bytes {
            return false;
        }
        for (id, index, place, found) in tails {
            let entry = self.load(found);
            let mut state = self.0.state.lock();
            // It may have been truncated or purged while it was being read.
            if state.replicas[&id].entries.get(&index) == Some(&place) {
                state.write(id, Kind::Entry(entry));
            }
        }
        self.raise_floor(cut.segment);
        self.sync_blocking();
        self.retire_segments_before(cut.segment);
        true
    }

    fn raise_floor(&self, floor: u64) {
        let mut state = self.0.state.lock();
        let mut copies = Vec::new();
        for (&id, replica) in &state.replicas {
            let vote = replica.vote.map(|(vote, place)| (Kind::Vote(vote), place));
            let purged = replica.purged.map(|(id, place)| (Kind::Purged(id), place));
            let old = vote.into_iter().chain(purged).filter(|(_, place)| place.segment < floor);
            copies.extend(old.map(|(change, _)| (id, change)));
        }
        copies.into_iter().for_each(|(id, change)| state.write(id, change));
        state.floor = state.floor.max(floor);
    }

    fn retire_segments_before(&self, floor: u64) {
        let old: Vec<_> = self.0.state.lock().segments.extract_if(..floor, |_, _| true).collect();
        let most_spares = (self.0.limit_bytes / 2 / self.0.segment_bytes) as usize + 1;
        for (name, segment) in old {
            let path = segment_path(&self.0.directory, name);
            let spare = path.with_extension(SPARE_EXTENSION);
            // One that is still being read must not be written over.
            let keeps = Arc::into_inner(segment.file).is_some()
                && self.0.state.lock().spares.len() < most_spares;
            let retired = if keeps { fs::rename(path, &spare) } else { fs::remove_file(path) };
            // Synced one at a time, so that a crash cannot leave a gap between segments.
            retired
                .and_then(|()| File::open(&self.0.directory)?.sync_all())
                .or_exit("cutting the log back");
            self.0.state.lock().spares.extend(keeps.then_some(spare));
        }
    }
}
