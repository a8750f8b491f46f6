//! The types generated from `proto/`.

pub mod limits;

use std::fmt;

/// The newest version of the disk and peer formats that this program knows.
pub const FORMAT_VERSION: u32 = 1;

/// The public API.
pub mod v1 {
    tonic::include_proto!("zoneq.v1");

    /// An encoded `FileDescriptorSet` of this package and its imports.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.binpb"));
}

/// Nested as the packages are, since generated code refers from one to another by relative path.
mod internal {
    pub mod catalog {
        tonic::include_proto!("zoneq.internal.catalog");
    }

    pub mod disk {
        tonic::include_proto!("zoneq.internal.disk");
    }

    pub mod peer {
        tonic::include_proto!("zoneq.internal.peer");
    }

    pub mod queue {
        tonic::include_proto!("zoneq.internal.queue");
    }

    pub mod raft {
        tonic::include_proto!("zoneq.internal.raft");
    }
}

pub use internal::{catalog, disk, peer, queue, raft};

impl catalog::GroupId {
    pub fn is_catalog(&self) -> bool {
        self.account == 0
    }
}

impl fmt::Display for catalog::GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_catalog() {
            write!(f, "catalog@{}", self.epoch)
        } else {
            write!(f, "{}/{}@{}", self.account, self.partition, self.epoch)
        }
    }
}

impl catalog::Placement {
    pub fn group_id(&self) -> catalog::GroupId {
        self.group.unwrap_or_default()
    }
}

impl raft::Entry {
    pub fn index(&self) -> u64 {
        self.id.unwrap_or_default().index
    }
}

impl queue::Counts {
    pub fn messages(&self) -> u64 {
        self.ready + self.leased + self.delayed
    }
}
