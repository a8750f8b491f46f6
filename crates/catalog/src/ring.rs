//! Maps a queue's name to one of its account's partitions.
//!
//! The mapping is stored data: if it changed, queues would seem to vanish.

use std::hash::{Hash, Hasher};

use consistent_hash::{Node, RingHash, StaticHashRing};
use siphasher::sip::SipHasher13;

/// Enough that no partition owns much more than its share of the ring.
const POINTS_PER_PARTITION: usize = 128;

pub struct Ring(StaticHashRing<'static, PartitionNumber, (), FixedHash>);

impl Ring {
    pub fn new(partitions: u32) -> Self {
        let node = |number| Node::new(PartitionNumber(number)).quantity(POINTS_PER_PARTITION);
        Self(StaticHashRing::new(FixedHash, (0..partitions).map(node)))
    }

    pub fn partition_of(&self, root_name: &str) -> u32 {
        let owner = self.0.calc_candidates(&Name(root_name)).next();
        owner.expect("an account has a partition").key.0
    }
}

// The standard `Hash` of integers and strings may differ between platforms and Rust versions,
// so these two feed the hasher explicit bytes.

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PartitionNumber(u32);

impl Hash for PartitionNumber {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0.to_be_bytes());
    }
}

struct Name<'a>(&'a str);

impl Hash for Name<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.0.as_bytes());
    }
}

struct FixedHash;

impl RingHash for FixedHash {
    fn hash_item<T: Hash>(&self, item: &T) -> u64 {
        let mut hasher = SipHasher13::new();
        item.hash(&mut hasher);
        hasher.finish()
    }

    fn hash_vnode<K: Hash>(&self, node: &K, point: usize) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(1, point as u64);
        node.hash(&mut hasher);
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mapping_never_changes() {
        let names = ["orders", "jobs", "abc", "queue-0", "queue-1", "thumbnails-2027", "9z9"];
        let mapped = |partitions| {
            let ring = Ring::new(partitions);
            names.map(|name| ring.partition_of(name))
        };
        assert_eq!(mapped(1), [0; 7]);
        assert_eq!(mapped(16), [0, 0, 7, 0, 3, 15, 12]);
        assert_eq!(mapped(1024), [673, 915, 983, 288, 464, 571, 602]);
    }

    #[test]
    fn queues_spread_evenly() {
        let ring = Ring::new(16);
        let mut counts = [0; 16];
        (0..16_000).for_each(|n| counts[ring.partition_of(&format!("queue-{n}")) as usize] += 1);
        assert!(counts.iter().all(|count| (750..1250).contains(count)), "{counts:?}");
    }
}
