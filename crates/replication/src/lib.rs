//! Runs a node's Raft groups on openraft: their stores, their traffic, and their sleep.
//!
//! It replicates any `Machine`, and knows nothing of what the entries mean.

mod group;
mod groups;
mod inbound;
mod log_store;
mod network;
mod pacing;
mod purge;
mod replica;
mod snapshot;
mod state_machine;
mod steward;
#[cfg(test)]
mod suite;
mod types;
mod wire;

pub use group::Group;
pub use groups::Groups;
