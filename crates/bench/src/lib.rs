//! A load generator. One *cycle* is one message sent and confirmed, received, and acknowledged.
//!
//! The workload, its timing and its checks are the same for every server. A protocol supplies only
//! a [`driver::Driver`].

pub mod connection;
pub mod driver;
mod grpc;
mod ledger;
mod report;
mod rest;
mod run;
mod workload;

pub use grpc::Grpc;
pub use report::Report;
pub use rest::Rest;
pub use run::run;
pub use workload::{Args, Options};
