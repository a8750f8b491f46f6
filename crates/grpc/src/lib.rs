//! The public gRPC API of `proto/zoneq/v1`, in front of a router.

mod admin;
mod endpoint;
mod queues;
mod service;
mod status;

pub use endpoint::RestEndpoint;
pub use service::Service;
