//! Finds expired messages with no timer row for each.
//!
//! Nearly all messages of a queue have the same time to live, so they expire in the order they
//! were sent. Only one that expires before an earlier message needs a timer.

use zoneq_machine::decode_row;
use zoneq_proto::queue::{ExpirySweep, MessageRow};

use crate::step::Step;
use crate::tables;
use crate::timers::SCAN_CHUNK;

/// Takes a new message on, or returns false if it is out of order.
pub fn admit(sweep: &mut ExpirySweep, sequence: u64, expires_ms: u64) -> bool {
    if sweep.due_ms.is_none() {
        *sweep = ExpirySweep { latest_ms: expires_ms, due_ms: Some(expires_ms), cursor: sequence };
    }
    sweep.latest_ms = sweep.latest_ms.max(expires_ms);
    sweep.latest_ms == expires_ms
}

/// Some messages that have expired. The caller must remove them.
pub fn due(
    sweep: &mut ExpirySweep,
    step: &mut Step,
    shelf: u64,
    head: u64,
) -> Vec<(u64, MessageRow)> {
    let mut expired = Vec::new();
    if sweep.due_ms.is_none_or(|time| time > step.now_ms) {
        return expired;
    }
    let found = step.rows.scan(tables::message(shelf, sweep.cursor.max(head)), SCAN_CHUNK);
    step.chores_left = step.chores_left.saturating_sub(found.len() + 1);
    if found.len() < SCAN_CHUNK {
        sweep.due_ms = None;
    }
    for (key, value) in found {
        let row: MessageRow = decode_row(value);
        match row.expires_ms.filter(|_| !row.has_expiry_timer) {
            Some(time) if time > step.now_ms => {
                sweep.due_ms = Some(time);
                break;
            }
            Some(_) => expired.push((key.major, row)),
            None => {}
        }
        sweep.cursor = key.major + 1;
    }
    expired
}
