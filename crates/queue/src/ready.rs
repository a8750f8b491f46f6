//! The set of messages that can be received, as runs of consecutive sequence numbers.
//!
//! A plain backlog is a single run in the queue's own row, however long it is. Delays and
//! redeliveries split it, and no operation ever steps over a hidden message.

use std::ops::Range;

use zoneq_machine::{Rows, decode_row};
use zoneq_proto::queue::{ReadySet, Run};

use crate::tables;

pub fn insert(set: &mut ReadySet, rows: &mut dyn Rows, shelf: u64, sequence: u64) {
    if sequence < set.tail_start {
        return store_run(set, rows, shelf, sequence..sequence + 1);
    }
    if sequence != set.tail_end {
        store_run(set, rows, shelf, set.tail_start..set.tail_end);
        set.tail_start = sequence;
    }
    set.tail_end = sequence + 1;
}

/// Removes a message that is in the set.
pub fn remove(set: &mut ReadySet, rows: &mut dyn Rows, shelf: u64, sequence: u64) {
    if sequence >= set.tail_start {
        store_run(set, rows, shelf, set.tail_start..sequence);
        set.tail_start = sequence + 1;
        return;
    }
    let run = stored_runs(rows, shelf, sequence, 1).next().expect("a ready message is in a run");
    shorten_run(set, rows, shelf, sequence + 1..run.end);
    store_run(set, rows, shelf, run.start..sequence);
}

/// The oldest `limit` members.
pub fn first(set: &ReadySet, rows: &dyn Rows, shelf: u64, limit: usize) -> Vec<u64> {
    let stored = stored_runs(rows, shelf, set.floor, limit.min(set.stored_runs as usize));
    stored.flatten().chain(set.tail_start..set.tail_end).take(limit).collect()
}

/// Removes the oldest members, up to and including `last`.
pub fn remove_through(set: &mut ReadySet, rows: &mut dyn Rows, shelf: u64, last: u64, most: usize) {
    let stored = stored_runs(rows, shelf, set.floor, most.min(set.stored_runs as usize));
    for run in stored.take_while(|run| run.start <= last) {
        shorten_run(set, rows, shelf, (last + 1).min(run.end)..run.end);
    }
    set.floor = last + 1;
    set.tail_start = set.tail_start.max(last + 1);
}

fn stored_runs(
    rows: &dyn Rows,
    shelf: u64,
    from: u64,
    limit: usize,
) -> impl Iterator<Item = Range<u64>> + use<> {
    let found = rows.scan(tables::ready_run(shelf, from), limit);
    found.into_iter().map(|(key, value)| decode_row::<Run>(value).start..key.major + 1)
}

fn store_run(set: &mut ReadySet, rows: &mut dyn Rows, shelf: u64, run: Range<u64>) {
    if run.is_empty() {
        return;
    }
    let last = run.end - 1;
    rows.store_new(tables::ready_run(shelf, last), &Run { start: run.start });
    set.floor = if set.stored_runs == 0 { last } else { set.floor.min(last) };
    set.stored_runs += 1;
}

/// Leaves only `rest` of the stored run that has the same end.
fn shorten_run(set: &mut ReadySet, rows: &mut dyn Rows, shelf: u64, rest: Range<u64>) {
    let key = tables::ready_run(shelf, rest.end - 1);
    if rest.is_empty() {
        rows.delete(key);
        set.stored_runs -= 1;
    } else {
        rows.store(key, &Run { start: rest.start });
    }
}
