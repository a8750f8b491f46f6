//! The state machine of one partition: its queues, their messages, and routers' sessions.
//!
//! Nothing here does I/O, reads a clock or draws a random number. Time and a seed come with
//! each entry.

mod commands;
mod expiry;
mod ids;
mod metadata;
mod name;
mod partition;
mod queries;
mod queue;
mod queues;
mod ready;
mod sessions;
mod step;
mod tables;
mod timers;

pub use ids::{Receipt, claim_by_id, id_from_u128, id_to_u128};
pub use metadata::{BadMetadata, check_metadata};
pub use name::{BadName, QueueName};
pub use partition::{Applied, Partition};
pub use sessions::SESSION_IDLE_MS;

/// The last second of the year 9999: the latest time that clients can read, and Azure's "never".
pub const END_OF_TIME_MS: u64 = 253_402_300_799_000;
