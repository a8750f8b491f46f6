//! The state machine of one partition: its queues, their messages, and routers' sessions.
//!
//! Nothing here does I/O, reads a clock or draws a random number. Time and a seed come with
//! each entry.

mod commands;
mod expiry;
mod ids;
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

pub use ids::{Receipt, id_from_u128, id_to_u128};
pub use name::{BadName, QueueName};
pub use partition::Partition;
pub use sessions::SESSION_IDLE_MS;
