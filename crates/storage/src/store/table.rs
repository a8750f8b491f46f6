use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use zoneq_machine::{Key, Rows};

use super::layer::{Cell, Layer};
use super::{Shared, Store};

/// One replica's rows: changes in memory, over what RocksDB has.
#[derive(Clone)]
pub struct Table {
    pub(super) store: Store,
    pub(super) replica: u64,
    pub(super) layers: Arc<Mutex<Layers>>,
}

pub struct Layers {
    pub generation: u64,
    pub live: Layer,
    /// What a checkpoint is writing now.
    pub frozen: Option<Arc<Layer>>,
}

/// No checkpoint separates changes that were made through one guard.
pub struct TableGuard<'a> {
    store: &'a Shared,
    layers: MutexGuard<'a, Layers>,
    bytes_before: usize,
}

impl Table {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn lock(&self) -> TableGuard<'_> {
        let layers = self.layers.lock();
        TableGuard { store: &self.store.0, bytes_before: layers.live.bytes, layers }
    }
}

impl Drop for TableGuard<'_> {
    fn drop(&mut self) {
        self.store.resize(self.bytes_before, self.layers.live.bytes);
    }
}

impl TableGuard<'_> {
    fn newest_first(&self) -> impl Iterator<Item = &Layer> {
        [&self.layers.live].into_iter().chain(self.layers.frozen.as_deref())
    }

    fn is_dropped(&self, key: Key) -> bool {
        self.newest_first().any(|layer| layer.dropped_owners.contains(&key.owner()))
    }
}

impl Rows for TableGuard<'_> {
    fn get(&self, key: Key) -> Option<Bytes> {
        if self.is_dropped(key) {
            return None;
        }
        match self.newest_first().find_map(|layer| layer.cells.get(&key)) {
            Some(cell) => cell.value().cloned(),
            None => self.store.database.get(None, self.layers.generation, key),
        }
    }

    fn scan(&self, from: Key, limit: usize) -> Vec<(Key, Bytes)> {
        if limit == 0 || self.is_dropped(from) {
            return Vec::new();
        }
        let keys = from..from.end_of_table();
        let cells =
            |layer| Option::<&Layer>::into_iter(layer).flat_map(|l| l.cells.range(keys.clone()));
        let buffered = cells(Some(&self.layers.live))
            .merge_join_by(cells(self.layers.frozen.as_deref()), |new, old| new.0.cmp(old.0))
            .map(|either| either.reduce(|new, _| new))
            .map(|(&key, cell)| (key, cell.value().cloned()));
        let stored = self.store.database.scan(None, self.layers.generation, keys.clone());
        buffered
            .merge_join_by(stored.map(|(key, value)| (key, Some(value))), |new, old| {
                new.0.cmp(&old.0)
            })
            .map(|either| either.reduce(|new, _| new))
            .filter_map(|(key, value)| Some((key, value?)))
            .take(limit)
            .collect()
    }

    fn insert(&mut self, key: Key, value: Bytes) {
        self.layers.live.write(key, Cell::New(value));
    }

    fn put(&mut self, key: Key, value: Bytes) {
        self.layers.live.write(key, Cell::Changed(value));
    }

    fn delete(&mut self, key: Key) {
        self.layers.live.write(key, Cell::Deleted);
    }

    fn drop_owner(&mut self, owner: u64) {
        self.layers.live.drop_owner(owner);
    }
}
