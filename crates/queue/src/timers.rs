//! A queue's timers of one kind, as rows keyed by time and sequence number.
//!
//! Scans start at the set's floor, so they cross a fired timer's tombstone at most once.

use bytes::Bytes;
use zoneq_machine::{Key, Rows};
use zoneq_proto::queue::TimerSet;

use crate::step::Step;

/// Rows read at a time: few enough that little is read in vain when few are due.
pub const SCAN_CHUNK: usize = 64;

pub fn insert(set: &mut TimerSet, rows: &mut dyn Rows, timer: Key) {
    rows.insert(timer, Bytes::new());
    if set.count == 0 || (timer.major, timer.minor) < (set.floor_ms, set.floor_sequence) {
        (set.floor_ms, set.floor_sequence) = (timer.major, timer.minor);
    }
    set.count += 1;
}

pub fn remove(set: &mut TimerSet, rows: &mut dyn Rows, timer: Key) {
    rows.delete(timer);
    set.count -= 1;
}

/// No timer is due before this time.
pub fn earliest(set: &TimerSet) -> Option<u64> {
    (set.count > 0).then_some(set.floor_ms)
}

/// The sequence numbers of some timers that are due. The caller must remove those timers.
pub fn due(set: &mut TimerSet, step: &mut Step, key: impl Fn(u64, u64) -> Key) -> Vec<u64> {
    let mut due = Vec::new();
    if earliest(set).is_none_or(|time| time > step.now_ms) {
        return due;
    }
    let floor = key(set.floor_ms, set.floor_sequence);
    for (timer, _) in step.rows.scan(floor, SCAN_CHUNK.min(set.count as usize)) {
        (set.floor_ms, set.floor_sequence) = (timer.major, timer.minor);
        if timer.major > step.now_ms {
            break;
        }
        due.push(timer.minor);
    }
    step.chores_left = step.chores_left.saturating_sub(due.len() + 1);
    due
}
