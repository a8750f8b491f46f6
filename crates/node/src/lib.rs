//! A node: it runs the replicas that the catalog places on it, and serves routers from them.

mod catalog;
mod clock;
mod node;
mod partition;
mod proposer;
mod waiters;

pub use node::Node;
