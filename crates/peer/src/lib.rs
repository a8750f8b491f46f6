//! Calls between the processes of one cluster, over long-lived mutual-TLS streams.
//!
//! It carries requests without looking into them, and knows which nodes are up.

mod address;
mod dial;
mod lane;
mod link;
mod peers;
mod server;

use std::time::{Duration, SystemTime};

pub use address::{Address, DEFAULT_PORT};
pub use dial::DialError;
pub use lane::{CallError, Lane};
pub use link::{Health, Link};
pub use peers::Peers;
pub use server::Handler;

// Metadata that ties a call to one node of one cluster, whatever now answers at its address.
const CLUSTER_HEADER: &str = "zoneq-cluster";
const TARGET_HEADER: &str = "zoneq-target";

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// HTTP/2's own check, which ends any connection that has gone dead unnoticed.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// This machine's clock, in milliseconds since 1970.
pub fn wall_clock_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
