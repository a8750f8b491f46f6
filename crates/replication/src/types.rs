use std::any::Any;
use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias;

use crate::state_machine::StateMachine;

openraft::declare_raft_types!(
    /// A Raft id names a replica. Addresses are the catalog's business, so membership has none.
    pub Types: D = Command, R = Reply, Node = (),
);

/// An entry's payload, encoded once for the log and for all followers.
pub struct Command(pub Bytes);

/// Its type is erased so that openraft is compiled once for all machines.
pub type Reply = Option<Box<dyn Any + Send + Sync>>;

pub type Raft = openraft::Raft<Types, StateMachine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<u64, ()>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

// Only the length, since openraft logs commands and they hold users' messages.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
