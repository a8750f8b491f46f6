//! Rows in RocksDB, with their values sealed.
//!
//! A key is a generation (8 bytes) and a row's `Key`. A replica's rows all belong to one
//! generation, named by its pointer row, so a snapshot is installed by switching the pointer.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, LogLevel, Options, ReadOptions, Snapshot,
    WriteBatch, WriteOptions,
};
use zoneq_machine::Key;

use crate::fatal::OrExit;
use crate::seal::{Damaged, Sealer};

const READING: &str = "reading RocksDB";
/// The generation that holds the pointer rows.
const POINTERS: u64 = 0;
const BLOCK_CACHE_BYTES: usize = 32 << 20;

type FullKey = [u8; 8 + Key::BYTES];

pub struct Database {
    pub rocks: DB,
    sealer: Arc<Sealer>,
}

/// Random, so that no counter has to be durable before rows are written under it.
pub fn new_generation() -> u64 {
    rand::random_range(POINTERS + 1..u64::MAX)
}

fn full_key(generation: u64, key: Key) -> FullKey {
    let mut full = [0; _];
    full[..8].copy_from_slice(&generation.to_be_bytes());
    full[8..].copy_from_slice(&key.to_bytes());
    full
}

fn pointer(replica: u64) -> Key {
    Key::new(0, 0, replica, 0)
}

impl Database {
    pub fn open(path: &Path, sealer: Arc<Sealer>, is_new: bool) -> Result<Self, rocksdb::Error> {
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&Cache::new_lru_cache(BLOCK_CACHE_BYTES));
        blocks.set_block_size(16 << 10);
        // Otherwise indexes stay in memory, and grow with the backlog.
        blocks.set_cache_index_and_filter_blocks(true);
        // The first error must end the process, not be retried.
        let mut options =
            Options::default().get_options_from_string("max_bgerror_resume_count=0")?;
        options.create_if_missing(is_new);
        options.set_block_based_table_factory(&blocks);
        options.set_compression_type(DBCompressionType::None);
        // Large bodies go to files of their own, which compaction does not write again.
        options.set_enable_blob_files(true);
        options.set_min_blob_size(4096);
        options.set_enable_blob_gc(true);
        options.set_max_open_files(512);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(2);
        // A drained queue leaves a run of tombstones, which would otherwise hold its disk space.
        options.add_compact_on_deletion_collector_factory(4096, 2048, 0.5);
        let database = Self { rocks: DB::open(&options, path)?, sealer };
        database.delete_orphans();
        Ok(database)
    }

    /// Deletes generations that an interrupted snapshot transfer left behind.
    fn delete_orphans(&self) {
        let pointers = self.scan(None, POINTERS, pointer(0)..pointer(0).end_of_table());
        let live: HashSet<_> = pointers.map(|(_, mut value)| value.get_u64()).collect();
        let mut batch = self.batch();
        let mut cursor = self.rocks.raw_iterator();
        cursor.seek((POINTERS + 1).to_be_bytes());
        while let Some(generation) = cursor.key().map(|mut key| key.get_u64()) {
            if !live.contains(&generation) {
                batch.delete_generation(generation);
            }
            cursor.seek((generation + 1).to_be_bytes());
        }
        cursor.status().or_exit(READING);
        batch.write();
    }

    pub fn generation_of(&self, at: Option<&Snapshot>, replica: u64) -> Option<u64> {
        self.get(at, POINTERS, pointer(replica)).map(|mut value| value.get_u64())
    }

    pub fn get(&self, at: Option<&Snapshot>, generation: u64, key: Key) -> Option<Bytes> {
        let key = full_key(generation, key);
        let sealed = match at {
            Some(snapshot) => snapshot.get_pinned(key),
            None => self.rocks.get_pinned(key),
        };
        Some(self.sealer.open(&key, sealed.or_exit(READING)?.to_vec()).or_exit(READING))
    }

    pub fn scan<'a>(
        &'a self,
        at: Option<&Snapshot>,
        generation: u64,
        keys: Range<Key>,
    ) -> impl Iterator<Item = (Key, Bytes)> + use<'a> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(full_key(generation, keys.end));
        if let Some(snapshot) = at {
            options.set_snapshot(snapshot);
            options.fill_cache(false);
        }
        let mut cursor = self.rocks.raw_iterator_opt(options);
        let mut start = Some(full_key(generation, keys.start));
        // The cursor moves only when a row is wanted, since the next may be many tombstones away.
        std::iter::from_fn(move || {
            match start.take() {
                Some(key) => cursor.seek(key),
                None => cursor.next(),
            }
            let Some((key, sealed)) = cursor.item() else {
                cursor.status().or_exit(READING);
                return None;
            };
            let value = self.sealer.open(key, sealed.to_vec()).or_exit(READING);
            Some((Key::from_bytes(&key[8..]).ok_or(Damaged).or_exit(READING), value))
        })
        .fuse()
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { database: self, writes: WriteBatch::default(), sealed: Vec::new() }
    }

    /// Makes every written batch durable. RocksDB's own log is off, since Raft's does its job.
    pub fn flush(&self) {
        self.rocks.flush().or_exit("flushing RocksDB");
    }
}

/// Writes that take effect together.
pub struct Batch<'a> {
    database: &'a Database,
    writes: WriteBatch,
    sealed: Vec<u8>,
}

impl Batch<'_> {
    pub fn put(&mut self, generation: u64, key: Key, value: &[u8]) {
        let key = full_key(generation, key);
        self.database.sealer.seal_into(&key, value, &mut self.sealed);
        self.writes.put(key, &self.sealed);
    }

    pub fn delete(&mut self, generation: u64, key: Key) {
        self.writes.delete(full_key(generation, key));
    }

    pub fn delete_owner(&mut self, generation: u64, owner: u64) {
        let [from, to] = [owner, owner + 1].map(|owner| full_key(generation, Key::first_of(owner)));
        self.writes.delete_range(from, to);
    }

    pub fn delete_generation(&mut self, generation: u64) {
        self.writes.delete_range(generation.to_be_bytes(), (generation + 1).to_be_bytes());
    }

    pub fn point(&mut self, replica: u64, generation: u64) {
        self.put(POINTERS, pointer(replica), &generation.to_be_bytes());
    }

    pub fn write(self) {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.database.rocks.write_opt(self.writes, &options).or_exit("writing to RocksDB");
    }
}
