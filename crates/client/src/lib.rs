//! An async client for zoneq's gRPC API. See `examples/worker.rs`.
//!
//! It connects when first used, moves on to the next endpoint when one fails, and repeats a call
//! only where that cannot apply anything twice. An [`Error`] says whether anything may have
//! changed.

mod client;
mod error;
mod process;
mod queue;
mod receiver;
mod sender;

pub use client::{
    Builder, Client, Connection, Credential, DEVELOPMENT_ACCOUNT, DEVELOPMENT_KEY, Repeat,
};
pub use error::Error;
pub use queue::Queue;
pub use receiver::Receiver;
pub use sender::{Confirmation, Sender};
pub use zoneq_proto::limits::MAX_BATCH;
pub use zoneq_proto::v1::{
    self, GetQueueResponse as QueueInfo, ListedQueue, Message, MessageState, MessageUpdate,
    OutgoingMessage, PropertyValue, property_value,
};

/// The longest of times stands in for one that Protobuf cannot hold, and the server refuses it.
fn duration(duration: std::time::Duration) -> Option<prost_types::Duration> {
    Some(duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }))
}
