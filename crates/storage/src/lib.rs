//! A node's data directory: its identity, one Raft log for all replicas, and their rows.
//!
//! Everything is sealed on its way to disk here, and nowhere else.

mod directory;
mod fatal;
mod log;
mod seal;
mod store;
mod watchdog;

pub use directory::{DataDirectory, OpenError, Options};
pub use fatal::fatal;
pub use log::{Cut, Log, ReplicaLog};
pub use store::{RowView, Staging, Store, Table, TableGuard};
