//! The public API of `proto/zoneq/v1`, as gRPC and as JSON, in front of a router.

mod admin;
mod caller;
mod convert;
mod endpoint;
mod json;
mod messages;
mod queues;
mod refusal;
mod service;
mod streams;

pub use endpoint::RestEndpoint;
pub use service::{Api, Service};
