//! Takes typed requests from the front ends to the leaders of their partitions.
//!
//! It holds a request through an election, and its retries never apply anything twice.

mod account;
mod admin;
mod error;
mod line;
mod listing;
mod partition;
mod queue;
mod receiving;
mod router;
mod session;

pub use account::{Account, Whereabouts};
pub use admin::{Admin, NewAccount, NodeStatus};
pub use error::Error;
pub use queue::Queue;
pub use receiving::Waiting;
pub use router::{Principal, Router};
