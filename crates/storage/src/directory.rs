use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message as _;
use zoneq_machine::{Unreadable, check_version};
use zoneq_proto::FORMAT_VERSION;
use zoneq_proto::catalog::Charter;
use zoneq_proto::disk::{Identity, IdentityFile};

use crate::fatal::OrExit;
use crate::seal::Sealer;
use crate::{Log, Store};

const IDENTITY: &str = "identity";
/// The identity under this name marks a directory whose creation has not finished.
const UNBORN_IDENTITY: &str = "identity.first";
const LOG: &str = "log";
const ROWS: &str = "rows";

#[derive(Clone)]
pub struct Options {
    pub wrapping_key: [u8; 32],
    pub region: String,
    pub zone: String,
    /// The size at which the log should be cut back.
    pub log_bytes: u64,
    /// The most memory that changed rows take before they are written out.
    pub buffer_bytes: usize,
}

impl Options {
    pub const DEFAULT_LOG_BYTES: u64 = 512 << 20;

    pub fn new(wrapping_key: [u8; 32], region: &str, zone: &str) -> Self {
        let (region, zone) = (region.into(), zone.into());
        Self {
            wrapping_key,
            region,
            zone,
            log_bytes: Self::DEFAULT_LOG_BYTES,
            buffer_bytes: 96 << 20,
        }
    }
}

pub struct DataDirectory {
    pub log: Log,
    pub store: Store,
    path: PathBuf,
    identity: Mutex<Identity>,
    wrapper: Sealer,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another zoneq process is using it")]
    InUse,
    #[error(
        "this cluster secret does not open it: either the secret is wrong, or the directory \
         belongs to another cluster"
    )]
    WrongSecret,
    #[error(
        "it was made in region `{region}`, zone `{zone}`, and replicas were placed on it as such; \
         start the node with that region and zone, or with an empty directory"
    )]
    Moved { region: String, zone: String },
    #[error(
        "it is damaged: {0}. Starting could lose acknowledged messages, so start this node with \
         an empty directory instead"
    )]
    Damaged(String),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    RocksDb(#[from] rocksdb::Error),
}

impl DataDirectory {
    /// Creates the directory if it is missing or empty. One that is refused for its secret, zone
    /// or version is left untouched.
    pub fn open(path: &Path, options: &Options) -> Result<Self, OpenError> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let wrapper = Sealer::new(&options.wrapping_key);
        let is_new = !path.join(IDENTITY).try_exists()?;
        let identity =
            if is_new { begin(path, options, &wrapper)? } else { read_identity(path, &wrapper)? };
        if (&identity.region, &identity.zone) != (&options.region, &options.zone) {
            return Err(OpenError::Moved { region: identity.region, zone: identity.zone });
        }
        if let Some(part) = [LOG, ROWS].iter().find(|part| !is_new && !path.join(part).exists()) {
            return Err(OpenError::Damaged(format!("its folder `{part}` is missing")));
        }
        let sealer = Arc::new(Sealer::new(&identity.data_key));
        let log = Log::open(&path.join(LOG), sealer.clone(), options.log_bytes, is_new)?;
        let store =
            Store::open(&path.join(ROWS), sealer, log.clone(), options.buffer_bytes, is_new)
                .inspect_err(|_| log.close())?;
        if is_new {
            lock.sync_all()?;
            fs::rename(path.join(UNBORN_IDENTITY), path.join(IDENTITY))?;
            lock.sync_all()?;
            File::open(path.join(".."))?.sync_all()?;
        }
        let identity = Mutex::new(identity);
        Ok(Self { log, store, path: path.into(), identity, wrapper, _lock: lock })
    }

    /// Random, and made with the directory: a wiped disk is a new node.
    pub fn node_id(&self) -> u64 {
        self.identity.lock().node
    }

    pub fn region_and_zone(&self) -> (String, String) {
        let identity = self.identity.lock();
        (identity.region.clone(), identity.zone.clone())
    }

    pub fn charter(&self) -> Option<Charter> {
        self.identity.lock().charter.clone()
    }

    /// Ties the directory to a cluster, unless it has one. Returns the one it is now tied to.
    pub fn join(&self, charter: Charter) -> Charter {
        let mut identity = self.identity.lock();
        if identity.charter.is_none() {
            identity.charter = Some(charter);
            let next = self.path.join("identity.next");
            write_identity(&next, &identity, &self.wrapper)
                .and_then(|()| fs::rename(&next, self.path.join(IDENTITY)))
                .and_then(|()| File::open(&self.path)?.sync_all())
                .or_exit("saving the node's identity");
        }
        identity.charter.clone().unwrap_or_default()
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        self.store.close();
        self.log.close();
    }
}

fn begin(path: &Path, options: &Options, wrapper: &Sealer) -> Result<Identity, OpenError> {
    let unfinished = path.join(UNBORN_IDENTITY).try_exists()?;
    for part in [LOG, ROWS].into_iter().filter(|part| path.join(part).exists()) {
        if !unfinished {
            return Err(OpenError::Damaged(format!("it has `{part}` but no file `{IDENTITY}`")));
        }
        fs::remove_dir_all(path.join(part))?;
    }
    let identity = Identity {
        node: rand::random_range(1..=u64::MAX),
        data_key: rand::random::<[u8; 32]>().to_vec().into(),
        region: options.region.clone(),
        zone: options.zone.clone(),
        charter: None,
    };
    write_identity(&path.join(UNBORN_IDENTITY), &identity, wrapper)?;
    File::open(path)?.sync_all()?;
    Ok(identity)
}

fn read_identity(path: &Path, wrapper: &Sealer) -> Result<Identity, OpenError> {
    let damaged = || OpenError::Damaged(format!("its file `{IDENTITY}` cannot be decoded"));
    let file = IdentityFile::decode(&*fs::read(path.join(IDENTITY))?).map_err(|_| damaged())?;
    check_version(file.version)?;
    if file.sealed.is_empty() {
        return Err(damaged());
    }
    let plain = wrapper.open(IDENTITY.as_bytes(), file.sealed.into());
    Identity::decode(plain.or(Err(OpenError::WrongSecret))?).map_err(|_| damaged())
}

fn write_identity(path: &Path, identity: &Identity, wrapper: &Sealer) -> io::Result<()> {
    let sealed = wrapper.seal(IDENTITY.as_bytes(), &identity.encode_to_vec()).into();
    let mut file = File::create(path)?;
    file.write_all(&IdentityFile { version: FORMAT_VERSION, sealed }.encode_to_vec())?;
    file.sync_all()
}
