use siphasher::sip::SipHasher24;
use zoneq_machine::Rows;
use zoneq_proto::queue::{Entry, PartitionRow};

/// How many timers and expired messages one entry deals with, so that it never stalls a group.
const CHORES_PER_ENTRY: usize = 2048;

/// What the commands of one entry share.
pub struct Step<'a> {
    pub rows: &'a mut dyn Rows,
    pub now_ms: u64,
    pub epoch: u32,
    /// Whether anybody will read the replies.
    pub awaited: bool,
    pub chores_left: usize,
    /// What the current batch's receives may still take.
    pub reply_bytes_left: u64,
    last_id: &'a mut u64,
    generator: SipHasher24,
    drawn: u64,
}

impl<'a> Step<'a> {
    pub fn begin(
        rows: &'a mut dyn Rows,
        partition: &'a mut PartitionRow,
        entry: &Entry,
        awaited: bool,
    ) -> Self {
        partition.version = partition.version.max(entry.version);
        partition.time_ms = partition.time_ms.max(entry.time_ms);
        Self {
            rows,
            now_ms: partition.time_ms,
            epoch: entry.epoch,
            awaited,
            chores_left: CHORES_PER_ENTRY,
            reply_bytes_left: 0,
            last_id: &mut partition.last_id,
            generator: SipHasher24::new_with_keys(entry.seed_high, entry.seed_low),
            drawn: 0,
        }
    }

    pub fn new_id(&mut self) -> u64 {
        *self.last_id += 1;
        *self.last_id
    }

    /// The same on every replica, and unpredictable without the entry's seed.
    pub fn random(&mut self) -> u64 {
        self.drawn += 1;
        self.generator.hash(&self.drawn.to_le_bytes())
    }

    pub fn after(&self, duration_ms: u64) -> u64 {
        self.now_ms.saturating_add(duration_ms)
    }
}
