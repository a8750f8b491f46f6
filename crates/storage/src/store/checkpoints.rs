//! The one thread that moves buffered rows into RocksDB.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use tokio::sync::oneshot;

use super::layer::Layer;
use super::transfer::Moment;
use super::{Shared, Table};
use crate::fatal::OrExit;
use crate::watchdog::Watchdog;

/// Bounds how much of the log a restart has to apply again.
const INTERVAL: Duration = Duration::from_secs(30);

/// Long, since RocksDB holds writes back while it catches up on compaction.
const HUNG_SECONDS: u32 = 300;

pub enum Job {
    Checkpoint(Option<oneshot::Sender<Arc<Moment>>>),
    Install { table: Table, generation: u64, done: oneshot::Sender<()> },
    Stop,
}

pub fn run(store: &Shared, jobs: &Receiver<Job>) {
    let watchdog =
        Watchdog::start("writing a checkpoint", HUNG_SECONDS).or_exit("starting a thread");
    loop {
        let first = jobs.recv_timeout(INTERVAL).unwrap_or(Job::Checkpoint(None));
        let mut waiting = Vec::new();
        // One checkpoint serves all who have asked for one.
        for job in [first].into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Checkpoint(done) => waiting.push(done),
                Job::Install { table, generation, done } => {
                    watchdog.watch(|| install(store, &table, generation));
                    _ = done.send(());
                }
                Job::Stop => return,
            }
        }
        if !waiting.is_empty() {
            watchdog.watch(|| checkpoint(store));
            let durable = Moment::now(&store.database);
            waiting.into_iter().flatten().for_each(|done| _ = done.send(durable.clone()));
        }
    }
}

fn checkpoint(store: &Shared) {
    let tables: Vec<_> =
        store.tables.lock().iter().map(|(&id, table)| (id, table.clone())).collect();
    let mut changed = Vec::new();
    for (replica, table) in tables {
        let mut layers = table.lock();
        if layers.live.bytes > 0 {
            let frozen = Arc::new(std::mem::take(&mut layers.live));
            layers.frozen = Some(frozen.clone());
            changed.push((replica, layers.generation, frozen, table.clone()));
        }
    }
    if !changed.is_empty() {
        // An entry can be applied before this node has synced it, or the truncation that made room
        // for it. Rows that got ahead of such a truncation would contradict the log after a crash.
        store.log.sync_blocking();
    }
    for (replica, generation, frozen, table) in changed {
        write_layer(store, replica, generation, &frozen);
        table.lock().frozen = None;
        store.resize(frozen.bytes, 0);
    }
    store.checkpoint_requested.store(false, Ordering::Relaxed);
    store.freed.notify_waiters();
    store.database.flush();
}

fn write_layer(store: &Shared, replica: u64, generation: u64, layer: &Layer) {
    let mut batch = store.database.batch();
    batch.point(replica, generation);
    layer.dropped_owners.iter().for_each(|&owner| batch.delete_owner(generation, owner));
    for (&key, cell) in &layer.cells {
        match cell.value() {
            Some(value) => batch.put(generation, key, value),
            None => batch.delete(generation, key),
        }
    }
    batch.write();
}

fn install(store: &Shared, table: &Table, generation: u64) {
    store.log.sync_blocking();
    let mut layers = table.layers.lock();
    let mut batch = store.database.batch();
    batch.point(table.replica, generation);
    batch.delete_generation(std::mem::replace(&mut layers.generation, generation));
    batch.write();
    store.resize(std::mem::take(&mut layers.live).bytes, 0);
    drop(layers);
    store.database.flush();
}
