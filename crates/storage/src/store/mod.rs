//! Every replica's rows, behind a write-back buffer.
//!
//! A row that is inserted and deleted between two checkpoints never reaches RocksDB, and that is
//! the life of most messages.

mod checkpoints;
mod database;
mod layer;
mod table;
mod transfer;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use self::checkpoints::Job;
use self::database::{Database, new_generation};
use self::layer::Layer;
use self::table::Layers;
use crate::seal::Sealer;
use crate::{Log, OpenError};

pub use table::{Table, TableGuard};
pub use transfer::{RowView, Staging};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    log: Log,
    tables: Mutex<HashMap<u64, Arc<Mutex<Layers>>>>,
    budget_bytes: usize,
    buffered_bytes: AtomicUsize,
    checkpoint_requested: AtomicBool,
    freed: Notify,
    jobs: mpsc::Sender<Job>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Store {
    pub(crate) fn open(
        path: &Path,
        sealer: Arc<Sealer>,
        log: Log,
        budget_bytes: usize,
        is_new: bool,
    ) -> Result<Self, OpenError> {
        let (jobs, queue) = mpsc::channel();
        let store = Self(Arc::new(Shared {
            database: Database::open(path, sealer, is_new)?.into(),
            log,
            tables: Mutex::default(),
            budget_bytes,
            buffered_bytes: AtomicUsize::new(0),
            checkpoint_requested: AtomicBool::new(false),
            freed: Notify::new(),
            jobs,
            thread: Mutex::new(None),
        }));
        let shared = store.0.clone();
        let thread = thread::Builder::new().name("checkpoint".into());
        *store.0.thread.lock() = Some(thread.spawn(move || checkpoints::run(&shared, &queue))?);
        Ok(store)
    }

    pub fn table(&self, replica: u64) -> Table {
        let open = || {
            let generation = self.0.database.generation_of(None, replica);
            let generation = generation.unwrap_or_else(new_generation);
            Arc::new(Mutex::new(Layers { generation, live: Layer::default(), frozen: None }))
        };
        let layers = self.0.tables.lock().entry(replica).or_insert_with(open).clone();
        Table { store: self.clone(), replica, layers }
    }

    /// Waits until the buffer is within its budget.
    pub async fn room(&self) {
        let is_full = || self.0.buffered_bytes.load(Ordering::Relaxed) > self.0.budget_bytes;
        while is_full() {
            let freed = self.0.freed.notified();
            self.0.submit(Job::Checkpoint(None));
            freed.await;
        }
    }

    /// Makes every change so far durable.
    pub async fn checkpoint(&self) {
        let (done, durable) = oneshot::channel();
        self.0.submit(Job::Checkpoint(Some(done)));
        _ = durable.await;
    }

    /// Buffered rows are dropped, as in a crash. The log has what is needed to make them again.
    pub(crate) fn close(&self) {
        self.0.submit(Job::Stop);
        if let Some(thread) = self.0.thread.lock().take() {
            thread.join().expect("the checkpoint thread does not panic");
        }
    }
}

impl Shared {
    fn submit(&self, job: Job) {
        // After `close` the job is dropped, and whoever waits on it is told so.
        _ = self.jobs.send(job);
    }

    /// Notes that a layer's size has changed. At half the budget a checkpoint starts, so that the
    /// other half can fill while it runs.
    fn resize(&self, before: usize, after: usize) {
        if after < before {
            self.buffered_bytes.fetch_sub(before - after, Ordering::Relaxed);
        } else if after > before
            && self.buffered_bytes.fetch_add(after - before, Ordering::Relaxed)
                > self.budget_bytes / 2
            && !self.checkpoint_requested.swap(true, Ordering::Relaxed)
        {
            self.submit(Job::Checkpoint(None));
        }
    }
}
