//! The commands that an administrator types.

mod account;
mod bench;
mod client;
mod cluster;
mod output;
mod queue;
mod secret;

pub use account::{AccountCommand, account};
pub use bench::{BenchArgs, bench};
pub use cluster::{ClusterCommand, cluster};
pub use queue::{QueueCommand, queue};
pub use secret::{SecretCommand, secret};
