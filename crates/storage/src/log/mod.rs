//! One Raft log for all of a node's replicas, so that one sync serves them all.

mod frame;
mod index;
mod reclaim;
mod recovery;
mod replica;
mod segment;
mod writer;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot};
use zoneq_proto::disk::LogRecord;
use zoneq_proto::disk::log_record::Kind;
use zoneq_proto::raft::Entry;

use self::frame::{Frame, Place};
use self::index::ReplicaIndex;
use self::segment::Segment;
use crate::fatal::OrExit;
use crate::seal::Sealer;
use crate::{OpenError, fatal};

pub use reclaim::Cut;
pub use replica::ReplicaLog;

const MAX_SEGMENT_BYTES: u64 = 32 << 20;
/// Recent entries stay in memory, for applying and for followers that keep up.
const CACHE_BYTES: usize = 32 << 20;
/// They go sooner once they are this old, so that their memory is used again while it is in the
/// processor's cache.
const CACHE_TIME: Duration = Duration::from_millis(100);

const MIN_CACHE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    directory: PathBuf,
    sealer: Arc<Sealer>,
    limit_bytes: u64,
    segment_bytes: u64,
    state: Mutex<State>,
    work: Condvar,
    grown: Notify,
    writer: Mutex<Option<JoinHandle<()>>>,
}

struct State {
    replicas: HashMap<u64, ReplicaIndex>,
    segments: BTreeMap<u64, Segment>,
    /// Files of old segments, to be used again.
    spares: Vec<PathBuf>,
    floor: u64,
    filling: Frame,
    /// Called once `filling` is synced.
    waiting: Vec<Box<dyn FnOnce() + Send>>,
    /// Replicas with a commit index to put in the next frame.
    committed_unsaved: Vec<u64>,
    /// In order of place. It holds every entry that is not on disk yet.
    cache: VecDeque<(Place, Entry, Instant)>,
    cache_bytes: usize,
    syncs: u64,
    closing: bool,
}

/// An entry, or where to read it once the lock is released.
enum Found {
    Cached(Entry),
    Stored(Arc<File>, Place),
}

impl Log {
    pub(crate) fn open(
        directory: &Path,
        sealer: Arc<Sealer>,
        limit_bytes: u64,
        is_new: bool,
    ) -> Result<Self, OpenError> {
        fs::create_dir_all(directory)?;
        let recovered = recovery::recover(directory, &sealer, is_new)?;
        let state = State {
            replicas: recovered.replicas,
            segments: recovered.segments,
            spares: recovered.spares,
            floor: recovered.floor,
            // A new segment, so that nothing is written over a torn frame.
            filling: Frame::first_of_segment(recovered.next_sequence),
            waiting: Vec::new(),
            committed_unsaved: Vec::new(),
            cache: VecDeque::new(),
            cache_bytes: 0,
            syncs: 0,
            closing: false,
        };
        let log = Self(Arc::new(Shared {
            directory: directory.into(),
            sealer,
            limit_bytes,
            segment_bytes: MAX_SEGMENT_BYTES.min(limit_bytes / 8),
            state: Mutex::new(state),
            work: Condvar::new(),
            grown: Notify::new(),
            writer: Mutex::new(None),
        }));
        let shared = log.0.clone();
        let writer =
            thread::Builder::new().name("log".into()).spawn(move || writer::run(&shared))?;
        *log.0.writer.lock() = Some(writer);
        log.sync_blocking();
        Ok(log)
    }

    pub fn replica(&self, id: u64) -> ReplicaLog {
        self.0.state.lock().replicas.entry(id).or_default();
        ReplicaLog { log: self.clone(), id }
    }

    /// Calls `done`, on the log's own thread, once everything written so far is durable.
    pub fn sync_then(&self, done: impl FnOnce() + Send + 'static) {
        self.0.state.lock().waiting.push(Box::new(done));
        self.0.work.notify_one();
    }

    pub async fn sync(&self) {
        let (done, synced) = oneshot::channel();
        self.sync_then(move || _ = done.send(()));
        synced.await.expect("the log runs every callback");
    }

    pub(crate) fn sync_blocking(&self) {
        let (done, synced) = mpsc::channel();
        self.sync_then(move || _ = done.send(()));
        synced.recv().expect("the log runs every callback");
    }

    /// Bytes that have not been handed to the disk yet.
    pub fn backlog_bytes(&self) -> usize {
        self.0.state.lock().filling.padded_length()
    }

    pub fn bytes(&self) -> u64 {
        self.0.state.lock().segments.values().map(|segment| segment.bytes).sum()
    }

    pub fn syncs(&self) -> u64 {
        self.0.state.lock().syncs
    }

    pub(crate) fn close(&self) {
        self.0.state.lock().closing = true;
        self.0.work.notify_one();
        if let Some(writer) = self.0.writer.lock().take() {
            writer.join().expect("the log's thread does not panic");
        }
    }

    fn load(&self, found: Found) -> Entry {
        let (file, place) = match found {
            Found::Cached(entry) => return entry,
            Found::Stored(file, place) => (file, place),
        };
        let mut sealed = vec![0; place.length as usize];
        file.read_exact_at(&mut sealed, place.offset.into()).or_exit("reading the log");
        match place.open(&self.0.sealer, sealed).or_exit("reading the log").kind {
            Some(Kind::Entry(entry)) => entry,
            _ => fatal("reading the log", "an entry's place holds another kind of record"),
        }
    }
}

impl State {
    fn write(&mut self, replica: u64, change: Kind) {
        let place = self.filling.push(LogRecord { replica, kind: Some(change.clone()) });
        self.replicas.entry(replica).or_default().note(&change, place);
        if let Kind::Entry(entry) = change {
            self.cache_bytes += place.length as usize;
            self.cache.push_back((place, entry, Instant::now()));
        }
    }

    fn save_committed(&mut self) {
        while let Some(id) = self.committed_unsaved.pop() {
            let replica = self.replicas.entry(id).or_default();
            replica.committed_unsaved = false;
            if let Some(committed) = replica.committed {
                self.write(id, Kind::Committed(committed));
            }
        }
    }

    fn synced(&mut self, frame: &Frame, segment: Segment) {
        self.syncs += 1;
        self.segments.insert(frame.segment, segment);
        let unwritten = self.filling.start();
        let now = Instant::now();
        while let Some(&(place, _, added)) = self.cache.front()
            && place < unwritten
            && (self.cache_bytes > CACHE_BYTES
                || self.cache_bytes > MIN_CACHE_BYTES && now - added > CACHE_TIME)
        {
            self.cache.pop_front();
            self.cache_bytes -= place.length as usize;
        }
    }

    fn find(&self, place: Place) -> Found {
        match self.cache.binary_search_by_key(&place, |(place, ..)| *place) {
            Ok(position) => Found::Cached(self.cache[position].1.clone()),
            Err(_) => Found::Stored(self.segments[&place.segment].file.clone(), place),
        }
    }
}
