//! The keys of a partition's rows.

use zoneq_machine::Key;

pub const PARTITION: Key = Key::new(Key::ROOT, 1, 0, 0);

pub const fn queue(id: u64) -> Key {
    Key::new(Key::ROOT, 2, id, 0)
}

pub const fn metadata(queue: u64) -> Key {
    Key::new(Key::ROOT, 3, queue, 0)
}

pub const fn session(id: u64) -> Key {
    Key::new(Key::ROOT, 4, id, 0)
}

pub const fn outcomes(session: u64, batch: u64) -> Key {
    Key::new(Key::ROOT, 5, session, batch)
}

pub const fn message(shelf: u64, sequence: u64) -> Key {
    Key::new(shelf, 1, sequence, 0)
}

pub const fn body(shelf: u64, number: u64) -> Key {
    Key::new(shelf, 2, number, 0)
}

/// Runs are keyed by their last member, so a forward scan finds the run that holds a message.
pub const fn ready_run(shelf: u64, last: u64) -> Key {
    Key::new(shelf, 3, last, 0)
}

pub const fn reappearance(shelf: u64, time_ms: u64, sequence: u64) -> Key {
    Key::new(shelf, 4, time_ms, sequence)
}

pub const fn expiry(shelf: u64, time_ms: u64, sequence: u64) -> Key {
    Key::new(shelf, 5, time_ms, sequence)
}
