//! Reading all of a table's rows at one moment, and replacing all of them at once.

use std::sync::Arc;

use bytes::Bytes;
use rocksdb::Snapshot;
use tokio::sync::oneshot;
use zoneq_machine::Key;

use super::checkpoints::Job;
use super::database::{Database, new_generation};
use super::{Store, Table};

self_cell::self_cell!(
    /// The whole database as it was at one moment.
    pub(super) struct Moment {
        owner: Arc<Database>,
        #[covariant]
        dependent: Snapshot,
    }
);

impl Moment {
    pub(super) fn now(database: &Arc<Database>) -> Arc<Self> {
        Arc::new(Self::new(database.clone(), |database| database.rocks.snapshot()))
    }
}

/// A table as of a checkpoint. Holding it copies nothing, but keeps deleted rows on disk.
pub struct RowView {
    moment: Arc<Moment>,
    generation: u64,
}

impl RowView {
    fn of(moment: Arc<Moment>, replica: u64) -> Option<Self> {
        let generation = moment.with_dependent(|db, at| db.generation_of(Some(at), replica))?;
        Some(Self { moment, generation })
    }

    pub fn get(&self, key: Key) -> Option<Bytes> {
        self.moment.with_dependent(|database, at| database.get(Some(at), self.generation, key))
    }

    /// In key order.
    pub fn rows(&self) -> impl Iterator<Item = (Key, Bytes)> {
        let (database, at) = (self.moment.borrow_owner(), self.moment.borrow_dependent());
        database.scan(Some(at), self.generation, Key::first_of(0)..Key::END)
    }
}

/// Rows that will replace a table's. Dropped uninstalled, it deletes them.
pub struct Staging {
    store: Store,
    generation: u64,
    installed: bool,
}

impl Staging {
    pub fn write(&mut self, rows: impl IntoIterator<Item = (Key, Bytes)>) {
        let mut batch = self.store.0.database.batch();
        rows.into_iter().for_each(|(key, value)| batch.put(self.generation, key, &value));
        batch.write();
    }

    pub fn get(&self, key: Key) -> Option<Bytes> {
        self.store.0.database.get(None, self.generation, key)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.installed {
            let mut batch = self.store.0.database.batch();
            batch.delete_generation(self.generation);
            batch.write();
        }
    }
}

impl Table {
    /// The latest checkpoint, which may not be durable yet. None before the first.
    pub fn view(&self) -> Option<RowView> {
        RowView::of(Moment::now(&self.store.0.database), self.replica)
    }

    /// Makes every change so far durable, and returns a view that holds nothing that is not.
    pub async fn checkpoint(&self) -> Option<RowView> {
        let (done, durable) = oneshot::channel();
        self.store.0.submit(Job::Checkpoint(Some(done)));
        RowView::of(durable.await.expect("the store outlives its tables' users"), self.replica)
    }

    pub fn stage(&self) -> Staging {
        Staging { store: self.store.clone(), generation: new_generation(), installed: false }
    }

    /// Replaces every row, durably and in one step.
    pub async fn install(&self, mut staging: Staging) {
        staging.installed = true;
        let (done, installed) = oneshot::channel();
        self.store.0.submit(Job::Install {
            table: self.clone(),
            generation: staging.generation,
            done,
        });
        installed.await.expect("the store outlives its tables' users");
    }
}
